//! Tests that every feature works behind the stand-in proxy, and that the stand-in refuses what the vendors do.

use std::{collections::BTreeSet, process::Command, thread};

use super::{rules::Refusal, *};

/// Two strategies that compete for one place in a reply.
const ONE_REPLY_SLOT: &str = r#"
max_strategies_per_reply = 1
caps.first = { count = "bid", limit = 1, per = "day" }
caps.second = { count = "bid", limit = 1, per = "week" }
strategies.first = { ids.bytedance = 11, caps = ["first"], bid.weight = 2 }
strategies.second = { ids.bytedance = 12, caps = ["second"] }
"#;

#[test]
fn the_stand_in_refuses_what_breaks_each_rule_and_runs_the_rest() {
    let proxy = Proxy::start(Options::default());
    let send = |words: &[&str]| {
        let output = Command::new("redis-cli").args(["-p", &proxy.port.to_string()]).args(words).output().unwrap();
        (String::from_utf8(output.stdout).unwrap().trim().to_owned(), proxy.take_record().refusals)
    };
    let assert_refused = |words: &[&str], refusal: Refusal| {
        assert_eq!(send(words), (refusal.to_string(), vec![refusal]), "{words:?}");
    };
    for (script, refusal) in [
        ("local key = KEYS[1] return redis.call('GET', key)", Refusal::KeyNotLiteral),
        ("for i = 1, 1 do redis.call('GET', KEYS[i]) end", Refusal::KeyNotLiteral),
        ("return redis.call('GET', KEYS[1] .. 'x')", Refusal::KeyNotLiteral),
        ("return redis.pcall('GET', 'a')", Refusal::KeyNotLiteral),
        ("KEYS[1] = 'b' return redis.call('GET', KEYS[1])", Refusal::KeyNotLiteral),
        ("return redis.call(ARGV[1], KEYS[1])", Refusal::CommandNotLiteral),
        ("return redis.call('G' .. 'ET', KEYS[1])", Refusal::CommandNotLiteral),
        ("local call = redis.call return call('GET', KEYS[1])", Refusal::CommandNotLiteral),
        ("return redis.call('HMGET', KEYS[1], unpack(ARGV))", Refusal::Unpack),
        ("return redis.call('SET', KEYS[1], (redis.call('PTTL', KEYS[1])))", Refusal::NestedCall),
        ("return redis.call('PUBLISH', KEYS[1], 1)", Refusal::UnknownCommand("publish".into())),
    ] {
        assert_refused(&["eval", script, "1", "a", "GET"], refusal);
    }
    assert_refused(&["eval", "return 1", "0"], Refusal::NoKey);
    assert_refused(&["eval", "return 1", "2", "a", "b"], Refusal::SeveralSlots("EVAL".into()));
    assert_refused(&["del", "a", "b"], Refusal::SeveralSlots("DEL".into()));
    assert_refused(&["scan", "0"], Refusal::UnknownCommand("scan".into()));
    assert_refused(&["script", "load", "return 1"], Refusal::UnknownCommand("script".into()));

    let script = "redis.call('SET', KEYS[1], 7) return redis.call('GET', KEYS[1])";
    assert_eq!(send(&["eval", script, "2", "{a}1", "{a}2"]), ("7".into(), vec![]));
    let digest = proxy.servers[2].cli(&["script", "load", script]);
    assert_eq!(send(&["evalsha", &digest, "1", "a"]).0, "7");
    assert_mentions(&send(&["evalsha", &digest, "1", "b"]).0, &["NOSCRIPT"]);
}

#[test]
fn a_cap_is_exact_across_nodes_and_shards_even_if_the_shards_lose_their_scripts() {
    let proxy = Proxy::start(Options::default());
    let policy =
        "caps.c = { count = 'bid', limit = 5, per = 'day' }\nstrategies.s = { ids.tencent = 's', caps = ['c'] }";
    let nodes = [(); 2].map(|()| Node::new(&proxy.setup(), policy).started());
    for round in 0..2 {
        let race =
            |mut medium: Medium| (0..20).map(|n| medium.count_bids(&format!("{round}-{n}"), "s", 2)).sum::<usize>();
        let bids: usize = thread::scope(|scope| {
            let racers = Vec::from_iter(nodes.iter().cycle().take(8).map(|node| scope.spawn(|| race(node.connect()))));
            racers.into_iter().map(|racer| racer.join().unwrap()).sum()
        });
        assert_eq!(proxy.take_record().refusals, []);
        assert_eq!(bids, 20 * 5);
        proxy.servers.iter().for_each(|server| assert_eq!(server.cli(&["script", "flush"]), "OK"));
    }
    assert!(proxy.servers.iter().all(|server| server.cli(&["dbsize"]) != "0"));
    assert!(nodes.iter().all(|node| node.metric("rta_fallbacks_total", &[]) == 0));
}

#[test]
fn every_feature_works_with_nothing_refused_and_check_runs_all_that_they_send() {
    let proxy = Proxy::start(Options { has_slot_map: true, ..Options::default() });
    let mut nodes = [(); 2].map(|()| fleet_node(&proxy.setup()));
    import_remote(&nodes[0], "big", "replace", (0..500).map(|n| format!("listed-{n}")));
    push(&nodes[0], "shop", EVERY_FEATURE);
    push(&nodes[0], "other", ONE_REPLY_SLOT);
    nodes = nodes.map(Node::started);
    thread::scope(|scope| {
        // These wait for old generations to fall out of use, so the rest goes on meanwhile.
        scope.spawn(|| update_a_remote_audience(&nodes[1]));
        scope.spawn(|| delete_a_remote_audience(&nodes[0]));
        count_and_explain(&nodes);
        track_and_write_live_audiences(&nodes);
    });
    refund_a_bid(&proxy, &nodes[0]);
    share_hot_devices_and_pauses(&nodes);
    for node in &mut nodes {
        assert_eq!(node.metric("rta_fallbacks_total", &[]), 0, "{}", node.log());
        node.stop(Signal::TERM);
    }
    let served = proxy.take_record();
    let served_commands = take_commands(&proxy);
    assert_eq!(served.refusals, []);

    assert_eq!(refusals(&nodes[0]), [""; 0]);
    let checked = proxy.take_record();
    assert_eq!(checked.refusals, []);
    assert_eq!(served_commands, take_commands(&proxy));
    assert_eq!(Vec::from_iter(served.scripts.difference(&checked.scripts)), [""; 0]);
}

/// Returns the commands that the proxy's servers have run since the last call, including those inside scripts.
fn take_commands(proxy: &Proxy) -> BTreeSet<String> {
    let mut commands = BTreeSet::new();
    for server in &proxy.servers {
        let counts = server.cli(&["info", "commandstats"]);
        commands
            .extend(counts.lines().filter_map(|line| Some(line.strip_prefix("cmdstat_")?.split_once(':')?.0.into())));
        server.cli(&["config", "resetstat"]);
    }
    // The test itself sends these.
    commands.retain(|name: &String| !["config", "info", "ping"].iter().any(|own| name.starts_with(own)));
    commands
}

fn update_a_remote_audience(node: &Node) {
    let mut medium = node.connect();
    assert!((0..30).all(|n| medium.bytedance(&format!("listed-{n}"), &[5]) == [5]));
    assert_eq!(medium.bytedance("late", &[5]), [0; 0]);
    import_remote(node, "big", "add", ["late"]);
    wait_for("the new member", || medium.bytedance("late", &[5]) == [5]);
}

fn delete_a_remote_audience(node: &Node) {
    import_remote(node, "spare", "replace", ["d"]);
    node.run_ok(&["audience", "delete", "--tenant", "shop", "spare"]);
    assert!(!node.run_ok(&["audience", "list", "--tenant", "shop"]).stdout.contains("spare"));
}

fn count_and_explain(nodes: &[Node; 2]) {
    let mut mediums = nodes.each_ref().map(Node::connect);
    for device in (0..10).map(|n| format!("counted-{n}")) {
        let bids = [0, 1, 0].map(|node| BTreeSet::from_iter(mediums[node].bytedance(&device, &[1, 2, 11, 12])));
        assert_eq!(bids, [[1, 2, 11].into(), [1, 12].into(), [].into()]);
    }
    let explanation = nodes[1].run_ok(&["explain", "bytedance", "oaid=counted-0"]).stdout;
    assert_mentions(&explanation, &["daily 2 of 2", "weekly 2 of 3"]);
}

fn track_and_write_live_audiences(nodes: &[Node; 2]) {
    let click = format!("bytedance/click?key=k&strategy=4&event=1&oaid_md5={}", md5("d"));
    nodes.iter().for_each(|node| assert_eq!(node.connect().track(&click), 0));
    let mut medium = nodes[0].connect();
    wait_for("the click", || medium.bytedance("d", &[3, 4]) == [3]);
    nodes.iter().for_each(|node| wait_for("the total", || node.metric("rta_goal_delivered_events", &[]) == 1));
    nodes[0].write_live("shop", "clicked/remove", ["d"]);
    nodes[0].write_live("shop", "clicked/add", ["e"]);
    assert_eq!([medium.bytedance("d", &[3]), medium.bytedance("e", &[3])], [vec![], vec![3]]);
}

fn refund_a_bid(proxy: &Proxy, node: &Node) {
    proxy.servers.iter().for_each(|server| server.process.signal(Signal::STOP));
    let mut medium = node.connect();
    medium.send(http_post("bytedance", &bytedance_request("refunded", &[1, 2]).encode()));
    wait_for("a waiting request", || node.metric("rta_waiting_requests", &[]) == 1);
    medium.reset();
    proxy.servers.iter().for_each(|server| server.process.signal(Signal::CONT));
    wait_for("the refund", || node.metric("rta_store_refunds_total", &["made"]) == 1);
    assert_eq!([(); 3].map(|()| node.connect().bytedance("refunded", &[1, 2]).len()), [2, 1, 0]);
}

fn share_hot_devices_and_pauses(nodes: &[Node; 2]) {
    wait_for("both nodes' hot devices", || nodes[0].api("", "GET /v1/hot", "").1["nodes"] == 2);
    assert_eq!(nodes[0].api("", "POST /v1/blocked/add", md5("listed-1")).0, 200);
    wait_for("the block", || nodes[1].connect().bytedance("listed-1", &[5]).is_empty());
    nodes[0].run_ok(&["status"]);
    nodes[0].run_ok(&["pause", "--tenant", "shop"]);
    wait_for("the pause", || nodes[1].connect().bytedance("listed-2", &[5]).is_empty());
}

//! Tests of finding and following a primary through Sentinel. The drills test its failovers under load.

use std::time::Duration;

use super::*;

const IMPORT: [&str; 7] = ["audience", "import", "--tenant", "shop", "--remote", "big", "ids.txt"];

fn node_at(url: &str) -> Node {
    node_with(&format!("url = '{url}'"))
}

fn node_with(store: &str) -> Node {
    let node = Node::new(&Setup { store: store.into(), ..Setup::default() }, POLICY);
    node.write("ids.txt", md5("d"));
    node
}

/// Asserts that a command and the server both reach Redis.
#[track_caller]
fn assert_works(node: Node) {
    node.run_ok(&["audience", "import", "--tenant", "shop", "--remote", &format!("a{}", node.port), "ids.txt"]);
    let node = node.started();
    assert_eq!(node.connect().count_bids(&format!("d{}", node.port), "wary", 5), 3, "{}", node.log());
}

/// Asserts that a command, `check` and the server all give this cause, and none gives the password.
#[track_caller]
fn assert_all_say(node: Node, parts: &[&str]) {
    let import = node.run(&IMPORT);
    assert!(!import.ok, "{import:?}");
    let check = node.run(&["check"]);
    let node = node.started();
    assert_eq!(node.connect().tencent("d"), FALLBACK);
    for said in [import.stderr, check.stderr, node.log()] {
        assert_mentions(&said, parts);
        assert!(!said.contains("hunter2"), "{said}");
    }
}

#[track_caller]
fn wait_until_it_uses(node: &Node, primary: &Redis) {
    let series = format!("rta_store_up{{shard=\"127.0.0.1:{}\"}} 1", primary.port);
    wait_for("the new primary to be used", || node.admin("GET", "/metrics").1.contains(&series));
}

/// Has the Sentinel watch another server under the same name.
fn point_at(sentinel: &Redis, primary: &Redis) {
    assert_eq!(sentinel.cli(&["sentinel", "remove", "m"]), "OK");
    assert_eq!(sentinel.cli(&["sentinel", "monitor", "m", "127.0.0.1", &primary.port.to_string(), "2"]), "OK");
}

#[test]
fn sentinels_may_have_no_password_the_primarys_or_their_own() {
    let primary =
        Redis::start(&Vec::from_iter("--requirepass p@ss/word# --user rta on >p@ss/word# ~* +@all".split(' ')));
    let watch = primary.monitored_as("m", 2);
    let user = "user default off\nuser watcher on >own +sentinel|get-master-addr-by-name +sentinel|master";
    for (lines, user, options) in [
        ("", "", ""),
        ("", "rta", "/0"),
        ("requirepass p@ss/word#", "", "/"),
        ("requirepass p@ss/word#", "rta", "/2"),
        ("requirepass own&", "", "?sentinel_password=own%26"),
        (user, "rta", "/0?sentinel_username=watcher&sentinel_password=own"),
    ] {
        let sentinel = Redis::sentinel(&format!("{watch}{lines}\n"));
        let port = sentinel.port;
        assert_works(node_at(&format!("redis+sentinel://{user}:p%40ss%2Fword%23@localhost:{port}/m{options}")));
    }
}

#[test]
fn a_sentinel_that_refuses_the_login_is_named_with_the_option_to_set() {
    let primary = Redis::start(&["--requirepass", "hunter2"]);
    let sentinel = Redis::sentinel(&(primary.monitored_as("m", 2) + "requirepass own\n"));
    let node = node_at(&format!("redis+sentinel://:hunter2@127.0.0.1:{}/m", sentinel.port));
    assert_all_say(node, &["Sentinel refuses the login", "WRONGPASS", "?sentinel_password="]);
}

#[test]
fn dead_and_hung_sentinels_are_passed_over_in_a_url_from_a_file() {
    let primary = Redis::start(&[]);
    let [hung, live] = [(); 2].map(|()| Redis::sentinel(&primary.monitored_as("m", 2)));
    hung.process.signal(Signal::STOP);
    let node = node_with("url = { file = 'redis.url' }");
    node.write("redis.url", format!("redis+sentinel://[::1]:{},{}/m\n", free_port(), address_list([&hung, &live])));
    assert_works(node);
}

#[test]
fn a_manual_failover_is_followed_and_a_stale_sentinel_is_not_believed() {
    let old = Redis::start(&["--requirepass", "pw"]);
    let new = old.new_replica("pw");
    // Without the password, this Sentinel never hears of the other or of its failover.
    let stale = Redis::sentinel(&old.monitored_as("m", 2));
    let mut leader = Redis::sentinel(&(old.monitored_as("m", 2) + "sentinel auth-pass m pw\n"));
    let url = format!("redis+sentinel://:pw@{}/m", address_list([&stale, &leader]));
    let node = node_at(&url).started();
    assert_eq!(node.connect().tencent("d"), DECIDED);
    wait_for("the replica to have the counts", || new.cli_as("pw", &["dbsize"]) == old.cli_as("pw", &["dbsize"]));

    wait_for("a failover", || leader.cli(&["sentinel", "failover", "m"]) == "OK");
    wait_until_it_uses(&node, &new);
    assert!(old.cli_as("pw", &["role"]).starts_with("master"), "the old primary still takes writes");
    assert_eq!(node.connect().count_bids("d", "wary", 5), 2);

    let later = node_at(&url).started();
    assert_eq!(later.connect().count_bids("d", "wary", 5), 0, "{}", later.log());
    later.run_ok(&IMPORT);
    assert_eq!([&old, &new].map(|redis| redis.cli_as("pw", &["keys", "*:catalog"]).is_empty()), [true, false]);

    leader.kill();
    wait_for("the loss in the log", || node.log().contains(&format!("Sentinel at 127.0.0.1:{}", leader.port)));
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(node.log().matches("Sentinel names").count(), 2, "{}", node.log());
}

#[test]
fn a_sentinel_that_names_a_replica_is_passed_over_and_a_node_outlasts_all_sentinels() {
    let primary = Redis::start(&[]);
    let replica = primary.new_replica("");
    let sentinels = [&replica, &primary].map(|server| Redis::sentinel(&server.monitored_as("m", 3)));
    let node = node_at(&format!("redis+sentinel://{}/m", address_list(&sentinels))).started();
    assert_eq!(node.connect().tencent("d"), DECIDED, "{}", node.log());
    drop(sentinels);
    wait_for("the loss in the log", || node.log().contains(&format!("staying with 127.0.0.1:{}", primary.port)));
    assert_eq!(node.connect().count_bids("d", "wary", 5), 2);
}

#[test]
fn a_refund_is_dropped_once_sentinel_has_named_another_primary() {
    let policy = "live.seen.expires = '1h'\n\
                  caps.daily = { count = 'bid', limit = 3, per = 'day' }\n\
                  strategies.capped = { ids.bytedance = 1, caps = ['daily'] }\n\
                  strategies.reading = { ids.bytedance = 2, audience = 'seen' }";
    let [first, second, third] = [(); 3].map(|()| Redis::start(&[]));
    let sentinel = Redis::sentinel(&first.monitored_as("m", 2));
    let store = format!("url = 'redis+sentinel://127.0.0.1:{}/m'", sentinel.port);
    let node = Node::new(&Setup { store, ..Setup::default() }, policy).started();
    // A lookup waits for the frozen first primary, and holds back the reply to a bid that the second grants.
    first.process.signal(Signal::STOP);
    let mut medium = node.connect();
    let commands = node.metric("rta_store_commands_total", &[]);
    medium.send(http_post("bytedance", &bytedance_request("ahead", &[2]).encode()));
    wait_for("the lookup", || node.metric("rta_store_commands_total", &[]) > commands);
    point_at(&sentinel, &second);
    wait_until_it_uses(&node, &second);
    medium.send(http_post("bytedance", &bytedance_request("d", &[1]).encode()));
    wait_for("the grant", || second.cli(&["dbsize"]) != "0");

    point_at(&sentinel, &third);
    wait_until_it_uses(&node, &third);
    assert_eq!(node.connect().bytedance("d", &[1]), [1]);
    medium.reset();
    first.process.signal(Signal::CONT);
    wait_for("the refund", || node.metric("rta_store_refunds_total", &[]) == 1);
    assert_eq!(node.metric("rta_store_refunds_total", &["lost"]), 1);
    assert_eq!((0..5).flat_map(|_| node.connect().bytedance("d", &[1])).count(), 2);
}

#[test]
fn tls_reaches_the_sentinels_and_a_primary_with_their_certificate_or_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, pem: String| {
        std::fs::write(folder.path().join(name), pem).unwrap();
        folder.path().join(name).display().to_string()
    };
    let names = ["localhost", "127.0.0.1"];
    let certificates = names.map(|name| {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut parameters = rcgen::CertificateParams::new([name.into()]).unwrap();
        parameters.distinguished_name.push(rcgen::DnType::CommonName, name);
        let pem = parameters.self_signed(&key).unwrap().pem();
        let certificate = file(&format!("{name}.pem"), pem.clone());
        let key = file(&format!("{name}.key"), key.serialize_pem());
        (pem, format!("tls-cert-file {certificate}\ntls-key-file {key}\ntls-auth-clients no\n"))
    });
    let roots = file("roots.pem", certificates.iter().map(|(pem, _)| pem.as_str()).collect());
    for (_, primarys_lines) in &certificates {
        let [primary_port, sentinel_port] = [free_port(), free_port()];
        let included = file("primary.conf", format!("tls-port {primary_port}\n{primarys_lines}"));
        let _primary = Redis::start(&["--include", &included]);
        let _sentinel = Redis::sentinel(&format!(
            "sentinel monitor m 127.0.0.1 {primary_port} 2\ntls-port {sentinel_port}\ntls-replication yes\n\
             tls-ca-cert-file {roots}\n{}",
            certificates[0].1
        ));
        assert_works(node_with(&format!("url = 'rediss+sentinel://localhost:{sentinel_port}/m'\nca_file = {roots:?}")));
    }
}

#[test]
fn an_unknown_service_is_answered_with_the_known_ones() {
    let primary = Redis::start(&[]);
    let sentinel = Redis::sentinel(&(primary.monitored_as("caps", 2) + &primary.monitored_as("cache", 2)));
    let node = node_at(&format!("redis+sentinel://127.0.0.1:{},127.0.0.1:{}/mymaster", free_port(), sentinel.port));
    assert_all_say(node, &["no service named `mymaster`", "it watches `cache`, `caps`"]);
}

#[test]
fn a_sentinel_given_as_a_server_is_answered_with_the_url_to_write() {
    let primary = Redis::start(&[]);
    let sentinel = Redis::sentinel(&primary.monitored_as("caps", 2));
    let address = address_list([&sentinel]);
    for (given, wanted) in [
        (format!("redis://{address}"), format!("\"redis+sentinel://{address}/caps\"")),
        (format!("redis://rta:hunter2@{address}/2"), format!("\"redis+sentinel://USER:PASSWORD@{address}/caps/2\"")),
    ] {
        assert_all_say(node_at(&given), &["it is a Sentinel", &wanted]);
    }
}

#[test]
fn a_server_given_as_a_sentinel_is_told_apart() {
    let redis = Redis::start(&[]);
    assert_all_say(node_at(&format!("redis+sentinel://127.0.0.1:{}/m", redis.port)), &["not a Sentinel", "redis://"]);
}

#[test]
fn a_malformed_sentinel_url_is_refused_with_its_form_and_without_its_password() {
    for (url, cause) in [
        ("redis+sentinel://:hunter2@127.0.0.1", "lacks the service name"),
        ("redis+sentinel://:hunter2/x@127.0.0.1/m", "must be escaped"),
        ("redis+sentinel://127.0.0.1/m?password=hunter2", "sentinel_password"),
        ("redis://:hunter2@127.0.0.1:1,127.0.0.1:2/m", "For Sentinel"),
    ] {
        let ran = node_at(url).run(&["check"]);
        assert!(!ran.ok && !ran.stderr.contains("hunter2"), "{ran:?}");
        assert_mentions(&ran.stderr, &["rta-edge.toml", cause, "/SERVICE[/DATABASE]"]);
    }
}

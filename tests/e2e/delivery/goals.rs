//! Tests of daily goals, of the pacing towards them, and of the hours in which a strategy bids.

use serde_json::json;

use super::*;

const POLICY: &str = r#"
track_keys = ["k"]
strategies.s = { ids.own = "s", goal = { count = "impression", per_day = 100, pace = "asap" } }
"#;

fn wait_until_delivered(node: &Node, events: u64) {
    wait_for("the totals", || node.metric("rta_goal_delivered_events", &["strategy=\"s\""]) >= events);
    assert_eq!(node.metric("rta_goal_delivered_events", &["strategy=\"s\""]), events);
}

fn a_goal_stops_its_strategy_until_midnight(setup: &Setup) {
    let node = Node::new(setup, POLICY).with_json_and_regions().started_at("2026-12-28 20:00:00");
    assert_eq!(bids_among(&node, "s", 20), 20);
    show(&node, "s", 99);
    assert_eq!(node.connect().track("own/click?key=k&strategy=s"), 0);
    wait_until_delivered(&node, 99);
    assert_eq!(bids_among(&node, "s", 20), 20);
    show(&node, "s", 1);
    wait_for("it to stop", || bids_among(&node, "s", 20) == 0);
    assert_eq!(node.connect().json(json!({"uid": "u", "test": true})), json!({"bids": [], "cache_time_s": 4 * 3600}));

    node.write("tenants/shop.toml", POLICY.replace("100", "101"));
    node.run_ok(&["reload"]);
    assert_eq!(bids_among(&node, "s", 20), 20, "a higher goal acts at once");
    show(&node, "s", 1);
    wait_until_delivered(&node, 101);
    node.set_clock("2026-12-29 00:00:01");
    wait_for("the new day", || bids_among(&node, "s", 20) == 20);
    assert_eq!(node.metric("rta_goal_delivered_events", &[]), 0);
}

fn totals_carry_over_a_stop_and_a_takeover_to_the_last_event(setup: &Setup) {
    let mut node = Node::new(setup, POLICY).with_json_and_regions().started();
    show(&node, "s", 30);
    node.stop(Signal::TERM);
    node.start(node.command(&["serve"]));
    assert_eq!(node.metric("rta_goal_delivered_events", &[]), 30);

    let mut old = node.process.take().unwrap();
    let mut events = 30;
    node.process = Some(Process(node.command(&["serve", "--takeover"]).spawn().unwrap()));
    wait_for("the old server to leave", || {
        show(&node, "s", 5);
        events += 5;
        old.0.try_wait().unwrap().is_some()
    });
    wait_until_delivered(&node, events);
}

fn a_surge_gets_no_more_than_the_plan_allows_before_any_impression_is_reported(setup: &Setup) {
    let policy = POLICY.replace("100, pace = \"asap\"", "2400");
    let node = Node::new(setup, &policy).with_json_and_regions().started_at("2026-12-28 00:00:00");
    let mut medium = node.connect();
    let mut bids = 0;
    let mut device = 0;
    wait_for("the pace to fall", || {
        bids += (0..200).map(|n| medium.json_bids(json!({"uid": format!("u{device}-{n}")})).len()).sum::<usize>();
        device += 1;
        device >= 10 && node.metric_f64("rta_pace_ratio", &[]) < 0.01
    });
    // The plan allows 100 impressions an hour, and the clock is stopped.
    assert!((1..=50).contains(&bids), "{bids}");
    node.set_clock("2026-12-28 06:00:00");
    wait_for("the plan to move on", || node.metric("rta_goal_planned_events", &[]) == 600);
}

#[test]
fn pauses_blocks_and_reloads_do_not_renew_the_allowance_of_a_pace() {
    // The plan allows one request in each second, however many come.
    let policy = POLICY.replace("100, pace = \"asap\"", "2400");
    for calls in [["pause?channel=tencent", "resume?channel=tencent"], ["blocked/add", "blocked/remove"], ["reload"; 2]]
    {
        let node = Node::new(&Setup::default(), &policy).with_json_and_regions().started_at("2026-12-28 00:00:00");
        let mut medium = node.connect();
        let began = std::time::Instant::now();
        let mut bids = 0;
        for (round, call) in calls.repeat(15).into_iter().enumerate() {
            assert_eq!(node.try_admin("POST", &format!("/v1/{call}"), b"").unwrap().0, 200);
            bids += (0..3).map(|n| medium.json_bids(json!({"uid": format!("u{round}-{n}")})).len()).sum::<usize>();
        }
        assert!((1..=2 + began.elapsed().as_secs() as usize).contains(&bids), "{calls:?}: {bids}");
    }
}

crate::on_both_stores!(
    a_goal_stops_its_strategy_until_midnight,
    totals_carry_over_a_stop_and_a_takeover_to_the_last_event,
    a_surge_gets_no_more_than_the_plan_allows_before_any_impression_is_reported,
);

#[test]
fn three_nodes_keep_one_goal_and_count_once_through_a_frozen_redis() {
    let cluster = redis_cluster();
    let nodes = [(); 3].map(|()| Node::new(&cluster[0].setup(), POLICY).with_json_and_regions().started());
    nodes.iter().for_each(|node| show(node, "s", 10));
    nodes.iter().for_each(|node| wait_until_delivered(node, 30));

    // What the nodes send now runs when Redis resumes, by which time they have timed out and sent it again.
    cluster.iter().for_each(|redis| redis.process.signal(Signal::STOP));
    nodes.iter().for_each(|node| show(node, "s", 25));
    let now = || jiff::Timestamp::now().as_second() as u64;
    let frozen_at = now();
    wait_for("a few rounds", || now() >= frozen_at + 4);
    assert!(nodes.iter().all(|node| node.metric("rta_delivery_timestamp_seconds", &[]) <= frozen_at));
    cluster.iter().for_each(|redis| redis.process.signal(Signal::CONT));
    nodes.iter().for_each(|node| wait_for("it to stop", || bids_among(node, "s", 20) == 0));
    let thawed_at = now();
    for node in &nodes {
        wait_for("a later round", || node.metric("rta_delivery_timestamp_seconds", &[]) > thawed_at + 1);
        wait_until_delivered(node, 105);
    }
}

#[test]
fn without_fresh_totals_a_paced_strategy_takes_its_fallback() {
    let mut redis = Redis::start(&[]);
    let policy = format!(
        "{POLICY}strategies.t = {{ ids.own = 't', goal = {{ count = 'click', per_day = 9 }}, fallback = 'bid' }}"
    );
    let node = Node::new(&redis.setup(), &policy).with_json_and_regions().started_at("2026-12-28 12:00:00");
    redis.kill();
    wait_for("the node to notice", || node.metric("rta_store_partitions_up", &[]) == 0);
    for (time, bids) in [("12:02:00", [9, 9]), ("12:02:01", [0, 9])] {
        node.set_clock(&format!("2026-12-28 {time}"));
        assert_eq!(["s", "t"].map(|strategy| bids_among(&node, strategy, 9)), bids);
    }
    assert_eq!(node.metric_f64("rta_pace_ratio", &["strategy=\"s\""]), 0.0);
    redis.restart(&[]);
    wait_for("it to go on", || bids_among(&node, "s", 9) == 9);
}

#[test]
fn bidding_stops_early_enough_that_no_cached_answer_runs_past_the_hours() {
    let policy =
        "strategies.s = { ids = { tencent = 's', own = 's' }, hours = ['9-12', '22:00-01:30'], weekdays = ['Mon'] }";
    let node = Node::new(&Setup::default(), policy).with_json_and_regions().started_at("2026-12-28 00:00:00");
    let mut medium = node.connect();
    for (time, on_tencent, on_our_own, cache_time_s) in [
        ("28 08:59:00", false, false, 60),
        ("28 09:00:00", true, true, 3 * 3600 - 1),
        ("28 10:59:59", true, true, 3600),
        ("28 11:00:00", false, true, 3599),
        ("28 12:00:00", false, false, 10 * 3600),
        ("29 00:29:59", true, true, 3600),
        ("29 01:30:00", false, false, 6 * 86_400 + 7 * 3600 + 1800),
    ] {
        node.set_clock(&format!("2026-12-{time}"));
        let reply = medium.json(json!({"uid": "u"}));
        let found = (medium.tencent("d") == ["s"], reply["bids"][0].is_object(), reply["cache_time_s"].as_u64());
        assert_eq!(found, (on_tencent, on_our_own, Some(cache_time_s)), "{time}");
    }
    node.write("tenants/shop.toml", policy.replace("9-12", "9-10"));
    assert_mentions(&node.run_ok(&["check"]).stderr, &["warning", "channel `tencent` caches", "never starts"]);
}

#[test]
fn bad_goals_and_hours_are_refused_with_their_cause() {
    let strategy = |rest: &str| format!("track_keys = ['k']\n[strategies.s]\nids.tencent = 's'\n{rest}");
    Node::new(&Setup::default(), "").assert_refuses_each(&[
        ("strategies.s = { ids.tencent = 's', goal = { count = 'click', per_day = 1 } }", "this needs tracking"),
        (&strategy("goal = { count = 'bid', per_day = 1 }"), "unknown count `bid`"),
        (&strategy("goal = { count = 'click', per_day = 0 }"), "shop.toml:4: must be from 1"),
        (&strategy("hours = ['9am-5pm']"), "`9am-5pm` is not a span of hours"),
        (&strategy("hours = []"), "hours is empty"),
        (&strategy("weekdays = ['mno']"), "unknown weekday `mno`"),
    ]);
}

#[test]
fn a_redis_that_comes_back_empty_does_not_start_the_day_again() {
    let mut redis = Redis::start(&[]);
    let node = Node::new(&redis.setup(), POLICY).with_json_and_regions().started();
    show(&node, "s", 60);
    wait_until_delivered(&node, 60);
    redis.restart(&[]);
    let restarted_at = jiff::Timestamp::now().as_second() as u64;
    wait_for("a round", || node.metric("rta_delivery_timestamp_seconds", &[]) > restarted_at);
    show(&node, "s", 40);
    wait_until_delivered(&node, 100);
}

#[test]
fn a_goal_hears_of_events_that_wait_for_another_shard() {
    let mut cluster = redis_cluster();
    let node = Node::new(&cluster[0].setup(), POLICY).with_json_and_regions().started();
    show(&node, "s", 1);
    wait_until_delivered(&node, 1);
    cluster.iter_mut().find(|redis| redis.cli(&["dbsize"]) == "0").unwrap().kill();
    wait_for("the node to notice", || node.metric("rta_store_partitions_up", &[]) < 1024);
    let mut medium = node.connect();
    (0..90).for_each(|event| assert_eq!(medium.track(&format!("own/impression?key=k&strategy=s&event={event}")), 0));
    wait_until_delivered(&node, 91);
    assert!(node.metric("rta_impressions_total", &[]) < 80);
}

#[test]
fn while_redis_is_down_neither_a_new_goal_nor_a_sudden_start_gets_past_the_pace() {
    let mut redis = Redis::start(&[]);
    let policy = |goal: &str| {
        format!("{POLICY}shares.targets.c = 100\nstrategies.t = {{ ids.own = 't', category = 'c'{goal} }}")
    };
    let node = Node::new(&redis.setup(), &policy("").replace("100,", "100000,")).with_json_and_regions();
    let node = node.started_at("2026-12-28 12:00:00");
    redis.kill();
    let mut medium = node.connect();
    let mut bids = |strategy: &str| {
        (0..200).flat_map(|n| medium.json_bids(json!({"uid": n + 1}))).filter(|bid| bid == strategy).count()
    };
    wait_for("a round without Redis", || (1..=10).contains(&bids("s")));
    node.write("tenants/shop.toml", policy(", goal = { count = 'click', per_day = 9 }"));
    node.run_ok(&["reload"]);
    assert_eq!(bids("t"), 0);
}

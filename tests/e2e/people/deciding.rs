//! Tests of the decisions that depend on a person, and of `explain`, `replay` and `check` for them.

use super::*;

crate::on_both_stores!(
    a_cap_and_a_gap_count_a_person_across_ids_and_media,
    a_bid_that_a_device_cap_refuses_uses_up_none_of_the_persons_cap,
    signing_up_keeps_the_count_of_the_device,
    an_impression_on_one_id_caps_the_other_and_a_live_audience_reaches_it,
    a_rolling_cap_frees_each_bid_when_it_leaves_the_window_and_the_cache_time_ends_then,
);

fn a_cap_and_a_gap_count_a_person_across_ids_and_media(setup: &Setup) {
    let policy = "caps.c = { count = 'bid', limit = 3, per = 'day', by = 'person', scope = 'all' }
         strategies.s = { ids = { tencent = 's', bytedance = 1, own = 's' }, audience = '*', caps = ['c'] }
         strategies.gap = { ids = { bytedance = 2, own = 'gap' }, audience = '*', repeat_gap = '1h', repeat_gap_scope = 'all' }";
    let node = shop(setup, policy).started();
    let mut medium = node.connect();
    assert_eq!(medium.tencent("ann-phone"), ["s"]);
    assert_eq!(medium.bytedance("ann-tablet", &[1, 2]).len(), 2);
    assert_eq!(medium.json_bids(json!({"uid": "ann"})), ["s"]);
    assert_eq!(["ann-phone", "ann-tablet"].map(|it| medium.count_bids(it, "s", 2)), [0, 0]);
    assert_eq!(["bob-phone", "stranger"].map(|it| medium.count_bids(it, "s", 5)), [3, 3]);
    assert_mentions(&run(&node, "people show uid=ann"), &["c is 3 for the person on "]);
}

fn a_bid_that_a_device_cap_refuses_uses_up_none_of_the_persons_cap(setup: &Setup) {
    let policy = "caps.person = { count = 'bid', limit = 3, per = 'day', by = 'person' }
         caps.device = { count = 'bid', limit = 1, per = 'day' }
         strategies.s = { ids.tencent = 's', audience = '*', caps = ['person', 'device'] }";
    let node = Node::new(setup, policy);
    let devices = ["a", "b", "c", "d", "e"].map(|name| format!("device-{name}"));
    import_people(&node, "", &format!("uid,oaid\n{}", String::from_iter(devices.iter().map(|it| format!("u,{it}\n")))));
    let node = node.started();
    // Each connection may reach another worker, which does not know yet that the device's cap is reached.
    let bids = devices.map(|device| (0..6).map(|_| node.connect().count_bids(&device, "s", 1)).sum::<usize>());
    assert_eq!(bids, [1, 1, 1, 0, 0]);
}

fn signing_up_keeps_the_count_of_the_device(setup: &Setup) {
    let policy = "caps.c = { count = 'bid', limit = 3, per = '72h', by = 'person' }
         strategies.s = { ids.tencent = 's', audience = '*', caps = ['c'] }";
    let node = Node::new(setup, policy).started();
    assert_eq!(node.connect().count_bids("phone", "s", 2), 2);
    import_people(&node, "", "uid,oaid\ndan,phone\n");
    import_people(&node, "--mode update", "uid,oaid\ndan,newer-phone\n");
    node.run_ok(&["reload"]);
    assert_eq!(node.connect().count_bids("newer-phone", "s", 3), 1);
}

fn an_impression_on_one_id_caps_the_other_and_a_live_audience_reaches_it(setup: &Setup) {
    let policy = "track_keys = ['k']\nlive.bought.expires = '1d'
        caps.shown = { count = 'impression', limit = 2, per = '24h', by = 'person' }
        strategies.s = { ids.own = 's', audience = 'not bought', caps = ['shown'] }";
    let node = shop(setup, policy).started();
    let used = || show(&node, "uid=ann")["store"]["counts"][0]["used"].take();
    let track = |event: &str| assert_eq!(node.connect().track(&format!("own/impression?key=k&strategy=s&{event}")), 0);
    track("event=1&oaid=ann-phone&uid=ann");
    wait_for("an event with two ids to count once", || used() == 1);
    assert_eq!(bids(&node, "ann-tablet"), ["s"]);
    track("event=2&uid=ann");
    wait_for("the cap", || bids(&node, "ann-tablet").is_empty());

    assert_eq!(bids(&node, "bob-phone"), ["s"]);
    node.write_live("shop", "bought/add", ["bob"]);
    wait_for("the live audience", || bids(&node, "bob-phone").is_empty());
}

fn a_rolling_cap_frees_each_bid_when_it_leaves_the_window_and_the_cache_time_ends_then(setup: &Setup) {
    let policy = "caps.c = { count = 'bid', limit = 2, per = '72h', by = 'person' }
        strategies.s = { ids.own = 's', audience = '*', caps = ['c'] }";
    let node = shop(setup, policy).started_at("2027-03-01 10:00:00");
    for (time, oaid, is_bid_on, cache_time_s) in [
        ("2027-03-01 10:00:00", "ann-phone", true, None),
        ("2027-03-02 23:00:00", "ann-tablet", true, None),
        ("2027-03-03 10:00:00", "ann-phone", false, Some(86_400)),
        ("2027-03-04 09:59:59", "ann-tablet", false, Some(1)),
        ("2027-03-04 10:00:00", "ann-tablet", true, None),
        ("2027-03-04 11:00:00", "ann-phone", false, Some(36 * 3600)),
    ] {
        node.set_clock(time);
        let reply = node.connect().json(json!({"oaid": oaid}));
        assert_eq!((reply["bids"][0].is_object(), reply["cache_time_s"].as_u64()), (is_bid_on, cache_time_s), "{time}");
    }
}

#[test]
fn imported_and_remote_audiences_reach_all_of_a_persons_ids_but_no_other_tenant() {
    let redis = Redis::start(&[]);
    let node = shop(&redis.setup(), "strategies.s = { ids.own = 's', audience = 'users and not buyers and not far' }");
    node.import("shop", "users", ["ann", "bob", "cy"]);
    node.import("shop", "buyers", ["ann-phone"]);
    node.write("far.txt", md5("wx1:bob"));
    run(&node, "audience import --remote far far.txt");
    node.import("other", "users", ["cy"]);
    node.write("tenants/other.toml", "strategies.s = { ids.own = 'other', audience = 'users' }");
    let node = node.started();
    assert_eq!(["ann-tablet", "bob-phone", "cy-phone"].map(|it| bids(&node, it)), [&[][..], &[], &["s"]]);
    // A device that is shared is in the audiences of the people of all of its ids.
    assert!(node.connect().json_bids(json!({"oaid": "cy-phone", "uid": "ann"})).is_empty());
}

#[test]
fn a_holdout_by_person_holds_out_all_of_their_ids_and_keeps_the_arm_of_their_device() {
    let policy = "experiments.e = { by = 'person', arms = [{ name = 'off', percent = 50, holdout = true }] }
        strategies.s = { ids.own = 's', audience = '*', experiment = 'e' }";
    let node = Node::new(&Setup::default(), policy).with_json_and_regions().started();
    let are_bid_on = |key: &str, prefix: &str| {
        let mut medium = node.connect();
        Vec::from_iter((0..200).map(|it| !medium.json_bids(json!({key: format!("{prefix}-{it}")})).is_empty()))
    };
    let as_devices = are_bid_on("oaid", "phone");
    assert_ne!(are_bid_on("uid", "user"), as_devices);
    import_people(
        &node,
        "",
        &format!("uid,oaid\n{}", String::from_iter((0..200).map(|it| format!("user-{it},phone-{it}\n")))),
    );
    node.run_ok(&["reload"]);
    assert_eq!([are_bid_on("oaid", "phone"), are_bid_on("uid", "user")], [as_devices.clone(), as_devices]);
}

const PRICED: &str = r#"
max_cpa_fen = 3500
[strategies.s]
ids = { own = "s", tencent = "s" }
audience = "*"
bid = { cpa_fen = "max(ltv * 30, 2000)" }
tiers = [{ audience = "'hats' in likes and level != 'gold'", bid = { cpa_fen = "ltv - 50" } }]
"#;

#[test]
fn a_formula_sets_the_price_within_the_maximum_and_explain_and_check_show_how() {
    let node = shop(&Setup::default(), PRICED);
    import_people(&node, "--mode update --column ltv=number", "oaid,ltv\ndan-phone,100.02\neve-phone,1\n");
    let node = node.started();
    let price = |name| node.connect().json(json!({"oaid": format!("{name}-phone")}))["bids"][0]["cpa_fen"].as_u64();
    let names = ["ann", "dan", "eve", "bob", "cy", "stranger"];
    assert_eq!(names.map(price), [Some(3500), Some(3001), Some(2000), None, None, None]);

    let explain = |id| node.run_ok(&["explain", "tencent", id]).stdout;
    assert_mentions(
        &explain("oaid=ann-tablet"),
        &["who has 3 ids", "ltv = 120.5", "max(120.5 * 30, 2000) = 3615, held at 3500", "cpa_fen 3500"],
    );
    assert_mentions(&explain("oaid=bob-phone"), &["skips", "40 - 50 = -10, which is not positive"]);
    let check = node.run_ok(&["check"]);
    assert_mentions(
        &(check.stdout + &check.stderr),
        &["of 5 people, it is missing for 20.0% and held at a bound for 20.0%"],
    );
}

#[test]
fn a_replay_tries_a_new_formula_on_logged_traffic() {
    let node = shop(&Setup::default(), PRICED).with_settings("", "[interaction_log]\nsample = 1").started();
    ["ann-phone", "ann-tablet", "bob-phone", "cy-phone"].iter().for_each(|it| drop(bids(&node, it)));
    let log = || std::fs::read_to_string(node.path("data/interactions.jsonl")).unwrap_or_default();
    wait_for("the log", || log().lines().count() == 4);
    node.write("candidate.toml", PRICED.replace("ltv * 30", "coalesce(ltv, 1) * 20"));
    let report = node.run_ok(&["replay", "--tenant", "shop", "candidate.toml"]).stdout;
    let row = report.lines().find(|line| line.ends_with("  s")).map(|line| Vec::from_iter(line.split_whitespace()));
    assert_eq!(row.unwrap(), ["2", "3", "1", "0", "2", "s"], "{report}");
    assert_mentions(&report, &["cpa_fen 3500 -> cpa_fen 2410"]);
}

#[test]
fn an_answer_that_depends_on_days_since_lasts_until_midnight_and_changes_then() {
    let policy = "strategies.s = { ids.own = 's', audience = 'days_since(last_order) > 30' }";
    let node = shop(&Setup::default(), policy).started_at("2027-02-04 22:00:00");
    let answer = |oaid| {
        let reply = node.connect().json(json!({"oaid": oaid}));
        (reply["bids"][0].is_object(), reply["cache_time_s"].as_u64().unwrap())
    };
    assert_eq!(["ann-phone", "bob-phone", "cy-phone"].map(answer), [(false, 7200), (true, 7200), (false, 7 * 86_400)]);
    node.set_clock("2027-02-05 00:00:00");
    assert_eq!(answer("ann-phone"), (true, 86_400));
}

#[test]
fn a_model_has_terms_for_attributes() {
    let node = shop(&Setup::default(), "model = 'cvr.json'\nstrategies.s = { ids.own = 's', audience = '*' }");
    let terms = json!({"ltv / 100": 0.5, "level = 'gold'": 1.0});
    node.write(
        "tenants/shop/cvr.json",
        json!({"version": 1, "intercept": -3.0, "base_rate": 0.1, "attributes": terms}).to_string(),
    );
    let node = node.started();
    for (oaid, sum) in [("ann-tablet", -3.0 + 0.6025 + 1.0), ("bob-phone", -3.0 + 0.2), ("stranger", -3.0f64)] {
        let rate = node.connect().json(json!({"oaid": oaid}))["bids"][0]["rate"].as_f64().unwrap();
        assert!((rate - 1.0 / (1.0 + (-sum).exp())).abs() < 1e-6, "{oaid}: {rate}");
    }
}

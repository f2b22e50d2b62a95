//! Tests of conversions through the admin API, and of the reports on them.

use super::*;

crate::on_both_stores!(
    a_purchase_is_credited_through_its_person_and_survives_a_kill,
    a_month_of_purchases_is_taken_in_any_order_and_a_bad_line_refuses_its_batch,
    an_erased_person_earns_no_credit_and_converts_no_more,
);

const PURCHASES: [&str; 3] = ["/strategy", "/events/purchase/count", "/events/purchase/value_fen"];

fn a_purchase_is_credited_through_its_person_and_survives_a_kill(setup: &Setup) {
    let mut node = shop(setup, POLICY).started();
    assert_eq!(node.connect().tencent("ann-phone"), ["brand", "winback"]);
    let purchase = [json!({"event": "purchase", "id": "order-1", "uid": "ann", "value_fen": 9900})];
    track(&node, &format!("tencent/impression?strategy=brand&event=1&oaid=ann-phone&impression_time={}", now_s() - 60));
    assert_eq!(post(&node, &purchase).1["new"], 1);
    expect_rows(&node, "strategy", &PURCHASES, json!([["brand", 1, 9900], ["winback", 0, 0]]));
    assert_eq!(node.connect().tencent("ann-tablet"), ["brand"]);

    // This click was before the purchase, on another medium and device, and is reported twice.
    for _ in 0..2 {
        track(
            &node,
            &format!("bytedance/click?strategy=1&event=2&oaid=ann-tablet&cost_fen=35&time={}000", now_s() - 600),
        );
    }
    expect_rows(&node, "strategy", &PURCHASES, json!([["brand", 0, 0], ["winback", 1, 9900]]));
    assert_eq!(post(&node, &[json!({"event": "purchase", "id": "order-2", "uid": "cy", "value_fen": 1})]).0, 200);
    node.stop(Signal::KILL);
    let node = node.started();
    assert_eq!(post(&node, &purchase).1["repeated"], 1);
    expect_rows(&node, "strategy", &PURCHASES, json!([["brand", 0, 0], ["winback", 1, 9900], [null, 1, 1]]));
    let wanted = json!({
        "strategy": "winback", "bids": 1, "impressions": 0, "clicks": 1, "cost_fen": 35,
        "events": {"purchase": {"count": 1, "value_fen": 9900}},
        "cost_per_conversion_fen": {"purchase": 35.0}, "return_on_spend": {"purchase": 282.8571},
    });
    assert_eq!(report(&node, "")["rows"][1], wanted);
    assert_mentions(
        &node.run_ok(&words("report --tenant shop")).stdout,
        &["unknown", "0.35 + unknown", "99.00", "(none)"],
    );
    assert_mentions(
        &node.run_ok(&words("report --tenant shop --csv --by channel")).stdout,
        &["\nbytedance,0,0,1,35,1,9900,35,"],
    );
    assert_eq!(post(&node, &[json!({"event": "purchase", "id": "order-1", "cancel": true})]).1["cancelled"], 1);
    assert_eq!(report(&node, "")["total"]["events"]["purchase"], json!({"count": 1, "value_fen": 1}));
}

fn a_month_of_purchases_is_taken_in_any_order_and_a_bad_line_refuses_its_batch(setup: &Setup) {
    let node = shop(setup, POLICY).started();
    let now = now_s();
    track(&node, &format!("tencent/click?strategy=winback&oaid=bob-phone&click_time={}", now - 30 * 86_400 - 60));
    let purchase = |n: i64| json!({"event": "purchase", "id": n, "uid": if n < 30 { "bob".into() } else { format!("u{n}") }, "time": now - (1 + n % 30) * 86_400, "value_fen": 1});
    let mut lines = Vec::from_iter((0..900).map(purchase));
    lines[700]["value_fen"] = 0.5.into();
    let (status, reply) = post(&node, &lines);
    assert!(status == 400 && reply["error"].as_str().unwrap().starts_with("line 701: value_fen"), "{reply}");
    expect_rows(&node, "strategy", &PURCHASES, json!([["winback", 0, 0]]));
    lines[700] = purchase(700);
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| assert_eq!(post(&node, &lines).0, 200))));
    expect_rows(&node, "strategy", &PURCHASES, json!([["winback", 7, 7], [null, 893, 893]]));
    let days = Vec::from_iter((1..=30).rev().map(|days_ago| json!([day(days_ago), 30])));
    expect_rows(&node, "day", &["/day", "/events/purchase/count"], days.into());
}

fn an_erased_person_earns_no_credit_and_converts_no_more(setup: &Setup) {
    let policy = format!("{POLICY}\nexperiments.e.arms = [{{ name = 'on', percent = 100 }}]");
    let node = shop(setup, &policy.replace("audience = '*'", "audience = '*', experiment = 'e'")).started();
    let entered = || node.api("", "GET /v1/tenants/shop/report/lift", "").1["arms"][0]["people"].take();
    for oaid in ["ann-phone", "bob-phone"] {
        node.connect().tencent(oaid);
        track(&node, &format!("tencent/click?strategy=winback&oaid={oaid}"));
    }
    expect_rows(&node, "strategy", &["/clicks"], json!([[0], [2]]));
    assert_eq!(entered(), 2);
    node.run_ok(&words("people erase --tenant shop uid=ann"));
    assert_eq!(entered(), 1);
    let purchases = ["ann", "bob"].map(|uid| json!({"event": "purchase", "id": uid, "uid": uid}));
    let (_, reply) = post(&node, &purchases);
    assert_eq!((&reply["new"], &reply["erased"]), (&json!(1), &json!(1)));
    expect_rows(&node, "strategy", &PURCHASES, json!([["brand", 0, 0], ["winback", 1, 0]]));
}

#[test]
fn a_report_covers_every_node_and_an_outage_loses_nothing() {
    let mut redis = Redis::start(&["--appendonly", "yes", "--appendfsync", "always"]);
    let nodes = [(); 2].map(|()| shop(&redis.setup(), POLICY).started());
    track(&nodes[0], "tencent/click?strategy=winback&event=1&oaid=ann-phone&cost_fen=10");
    expect_rows(&nodes[1], "channel", &["/clicks"], json!([[1]]));
    redis.kill();
    track(&nodes[1], "tencent/click?strategy=brand&event=2&oaid=bob-phone&cost_fen=20");
    let purchases = ["ann", "bob"].map(|uid| json!({"event": "purchase", "id": uid, "uid": uid, "time": now_s()}));
    let (status, reply) = post(&nodes[0], &purchases);
    assert!(status == 503 && reply["error"].as_str().unwrap().contains("safe to send"), "{reply}");
    redis.restart(&["--appendonly", "yes"]);
    wait_for("Redis", || post(&nodes[0], &purchases).0 == 200);
    for node in &nodes {
        expect_rows(node, "strategy", &["/cost_fen", "/events/purchase/count"], json!([[20, 1], [10, 1]]));
    }
    let ids = || redis.cli(&["keys", "*:o1:*:id:*"]).lines().filter(|line| !line.is_empty()).count();
    assert_eq!(ids(), 5);
    nodes[0].run_ok(&words("people erase --tenant shop uid=ann"));
    assert_eq!(ids(), 2);
}

#[test]
fn a_tenants_token_reaches_only_its_own_results_and_a_stop_keeps_the_last_bids() {
    let tokens = "[tenants.shop]\ntoken = 'the-token-of-the-shop'\n[tenants.other]\ntoken = 'the-token-of-the-other'";
    let node = shop(&Setup::default(), POLICY).with_settings("", tokens);
    node.edit_settings(|it| it.replace("[admin]", "[admin]\ntoken = 'the-token-of-the-operator'"));
    node.write("tenants/other.toml", "");
    let mut node = node.answering();
    node.connect().tencent("any");
    node.stop(Signal::TERM);
    let node = node.answering();
    let call = |token: &str, call: &str| node.api(&format!("the-token-of-the-{token}"), call, "");
    assert_eq!(call("shop", "GET /v1/tenants/shop/report").1["total"]["bids"], 2);
    for route in [
        "GET /v1/tenants/shop/report",
        "GET /v1/tenants/shop/report/lift",
        "POST /v1/tenants/shop/events",
        "POST /v1/tenants/shop/cost",
    ] {
        assert_eq!(call("other", route).0, 403, "{route}");
    }
    assert_eq!(call("other", "GET /v1/tenants/other/report").0, 409);
    node.assert_fails(&words("report --tenant shop --by day,stratgy"), &["did you mean `strategy`?"]);
}

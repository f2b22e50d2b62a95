//! Tests of goals in money and in conversions, and of dates, on a running server. The simulation tests how exact they are.

use super::*;

crate::on_both_stores!(a_budget_stops_its_strategy_and_a_report_corrects_it);

fn strategy(keys: &str) -> String {
    format!("track_keys = ['k']\n[events.purchase]\n[strategies.s]\nids.tencent = 's'\naudience = '*'\n{keys}")
}

fn wait_for_goal(node: &Node, delivered: u64, is_open: bool) {
    wait_for("the first round", || node.admin("GET", "/metrics").1.contains("rta_pace_ratio{"));
    wait_for("the goal", || {
        node.metric("rta_goal_delivered_events", &[]) == delivered
            && (node.metric_f64("rta_pace_ratio", &[]) > 0.0) == is_open
    });
    assert!(is_open || node.connect().tencent("any").is_empty());
}

fn import_cost(node: &Node, days_ago: i64, yuan: u64) {
    node.write("cost.csv", format!("date,campaign,cost\n{},s,{yuan}\n", day(days_ago)));
    node.run_ok(&words("cost import --tenant shop cost.csv"));
}

fn a_budget_stops_its_strategy_and_a_report_corrects_it(setup: &Setup) {
    let goal = "goal = { count = 'cost', per_day = 10_000, total = 50_000, pace = 'asap', estimate.click_fen = 5000 }";
    let mut node = Node::new(setup, &strategy(goal)).started();
    wait_for_goal(&node, 0, true);
    (0..10).for_each(|_| track(&node, &format!("tencent/click?strategy=s&click_time={}", now_s() - 86_400)));
    (0..2).for_each(|_| track(&node, "tencent/click?strategy=s"));
    wait_for_goal(&node, 10_000, false);
    import_cost(&node, 1, 100);
    wait_for_goal(&node, 2000, true);
    import_cost(&node, 2, 390);
    wait_for_goal(&node, 2000, false);
    assert_eq!(node.metric("rta_goal_events", &[]), 1000);
    node.stop(Signal::KILL);
    assert!(node.started().connect().tencent("any").is_empty());
}

#[test]
fn a_budget_stops_after_a_hundred_clicks_without_a_cost() {
    let node = Node::new(&Setup::default(), &strategy("goal = { count = 'cost', per_day = 1_000_000 }")).started();
    (0..99).for_each(|_| track(&node, "tencent/click?strategy=s&cost_fen=__COST__"));
    expect_rows(&node, "strategy", &["/clicks", "/cost_fen"], json!([[99, null]]));
    wait_for_goal(&node, 0, true);
    track(&node, "tencent/click?strategy=s");
    wait_for_goal(&node, 0, false);
    assert_eq!(node.metric("rta_goal_lacks_cost", &[]), 1);
}

#[test]
fn a_goal_in_conversions_counts_those_that_are_credited() {
    let node = Node::new(&Setup::default(), &strategy("goal = { count = 'purchase', total = 1 }")).started();
    let purchase = |uid: &str| assert_eq!(post(&node, &[json!({"event": "purchase", "id": uid, "uid": uid})]).0, 200);
    track(&node, "tencent/click?strategy=s&uid=ann");
    purchase("bob");
    wait_for_goal(&node, 0, true);
    purchase("ann");
    wait_for_goal(&node, 1, false);
}

#[test]
fn a_strategy_bids_only_between_its_dates_and_no_cached_bid_outlasts_them() {
    let node = Node::new(&Setup::default(), &strategy("starts = 2027-03-02\nends = '2027-03-03'"));
    let node = node.started_at("2027-03-01 10:00:00");
    for (time, bids) in
        [("01 23:59:59", 0), ("02 00:00:00", 1), ("03 22:59:00", 1), ("03 23:00:00", 0), ("04 10:00:00", 0)]
    {
        node.set_clock(&format!("2027-03-{time}"));
        assert_eq!(node.connect().tencent("any").len(), bids, "{time}");
    }
    assert_mentions(&node.run_ok(&words("explain tencent oaid=any")).stdout, &["outside its dates"]);
}

#[test]
fn mistakes_in_events_goals_and_dates_are_named() {
    let cases = [
        ("goal = { count = 'purchse', per_day = 1 }", "did you mean `purchase`?"),
        ("goal = { count = 'cost' }", "`per_day`, `total` or both"),
        ("goal = { count = 'click', total = 1, estimate.click_fen = 1 }", "only a goal with count"),
        ("starts = 2027-01-10T09:00:00", "a date with no time"),
        ("starts = 2027-01-10\nends = 2027-01-09", "would never run"),
        ("campaigns.bytedance = ['x']", "no id on channel `bytedance`"),
        ("[events.cost]", "rename this event"),
        ("[events.buy]\nadd_to = ['buyers']", "unknown live audience"),
        (
            "forward.tencent.click = 'https://vendor.example/c'",
            "shop.toml:6: calls may not be forwarded to vendor.example",
        ),
    ];
    let policies = cases.map(|(keys, error)| (strategy(keys), error));
    Node::new(&Setup::default(), "")
        .assert_refuses_each(&policies.each_ref().map(|(policy, error)| (policy.as_str(), *error)));
}

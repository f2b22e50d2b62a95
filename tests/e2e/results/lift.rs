//! Tests of who enters an experiment, and of the lift report.

use super::*;

crate::on_both_stores!(the_holdout_enters_as_the_other_arm_does_and_only_later_purchases_count);

fn the_holdout_enters_as_the_other_arm_does_and_only_later_purchases_count(setup: &Setup) {
    let policy = "track_keys = ['k']\nlive.visitors.expires = '1d'\n[events.purchase]
        [experiments.e]\narms = [{ name = 'off', percent = 50, holdout = true }, { name = 'on', percent = 50 }]
        [caps.once]\ncount = 'bid'\nlimit = 1\nper = 'day'
        [strategies.s]\nids.tencent = 's'\naudience = 'visitors'\nexperiment = 'e'\ncaps = ['once']";
    let mut node = Node::new(setup, policy).started();
    let devices = Vec::from_iter((0..300).map(|number| format!("device-{number}")));
    node.write_live("shop", "visitors/add", &devices[..200]);
    let mut medium = node.connect();
    let (on, off): (Vec<_>, Vec<_>) = devices[..200].iter().partition(|it| !medium.tencent(it).is_empty());
    devices.iter().for_each(|device| assert!(medium.tencent(device).is_empty()));
    on.iter()
        .for_each(|it| assert_eq!(medium.track(&format!("tencent/click?key=k&strategy=s&oaid={it}&cost_fen=100")), 0));
    let purchase = |device: &String, time: i64| json!({"event": "purchase", "id": format!("{device}-{time}"), "oaid": device, "time": time});
    let later = on[..60].iter().chain(&off[..20]).copied().chain(&devices[250..]);
    let later = later.flat_map(|device| [purchase(device, now_s()), purchase(device, now_s() + 10)]);
    let lines = Vec::from_iter(later.chain(devices.iter().map(|device| purchase(device, now_s() - 3600))));
    assert_eq!(post(&node, &lines).0, 200);
    node.stop(Signal::TERM);

    let node = node.started();
    let lift = node.run_ok(&words("report lift --tenant shop e --event purchase --json")).stdout;
    let lift: Value = serde_json::from_str(&lift).unwrap();
    let [holdout, arm] = [0, 1].map(|index| &lift["arms"][index]);
    let counts = [holdout, arm].map(|it| json!([it["people"], it["converted"]]));
    assert_eq!(counts, [json!([off.len(), 20]), json!([on.len(), 60])]);
    assert!(["lift", "low", "high"].iter().all(|key| holdout.get(key).is_none()), "{holdout}");
    let extra = 60.0 - 20.0 * on.len() as f64 / off.len() as f64;
    let number = |key: &str| arm[key].as_f64().unwrap();
    assert!(
        (number("lift") - extra / (60.0 - extra)).abs() < 1e-3 && (number("extra_conversions") - extra).abs() < 0.1,
        "{arm}"
    );
    assert!((number("cost_per_extra_conversion_fen") - 100.0 * on.len() as f64 / extra).abs() < 1.0, "{arm}");
    assert_eq!(arm["attributed"], 120);
    assert_mentions(&node.run_ok(&words("report lift --tenant shop e")).stdout, &["on: The ads raised conversions"]);
    expect_rows(&node, "arm", &["/arm", "/bids", "/clicks"], json!([["on", on.len(), on.len()], [null, 0, 0]]));
}

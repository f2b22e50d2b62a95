//! Tests of the answers on a channel with a contract: caps, prices, cache times, fallbacks, signatures and tracking.

use super::*;

crate::on_both_stores!(a_cap_is_shared_by_media_of_all_three_wires);

fn a_cap_is_shared_by_media_of_all_three_wires(setup: &Setup) {
    let node = shop(setup).started();
    let reply = node.connect().call("acme", &acme_request("phone", &[7, 8, 99]));
    let results = Vec::from_iter(
        reply.messages(4).iter().map(|result| (result.number(1).unwrap() / 2, result.number(2).unwrap())),
    );
    assert_eq!((reply.texts(1), reply.number(2), results), (vec!["r1".into()], Some(1), vec![(7, 1), (8, 1), (99, 0)]));
    assert_eq!(reply.messages(4)[0].all(3).collect::<Vec<_>>(), [&Field::Float(1.25)]);
    assert_eq!(ask_oppo(&node, "phone", KEY, 0), json!([7, 8]));
    let plans = json!({"7": {"run": 1, "percent": 125, "yuan": 12.5}, "8": {"run": 0}});
    let reply = ask_form(&node, "7,8", &form_parameters("r2", "phone", KEY));
    assert_eq!((&reply["rid"], &reply["state"], &reply["plans"]), (&json!("r2"), &json!("go"), &plans));
    assert_eq!(node.connect().call("acme", &acme_request("stranger", &[7])).number(2), Some(2));
}

#[test]
fn a_cache_time_goes_out_in_the_mediums_unit() {
    let node = shop(&Setup::default());
    node.write("tenants/shop.toml", "strategies.s = { ids = { acme = 7, form = 7 }, audience = 'known' }");
    let node = node.started();
    assert_eq!(node.connect().call("acme", &acme_request("phone", &[7])).number(9), Some(7200));
    assert_eq!(ask_form(&node, "7", &form_parameters("r", "phone", KEY))["ttl_min"], 120);
}

#[test]
fn without_the_store_each_strategy_takes_its_fallback() {
    let setup = Setup { store: format!("url = 'redis://127.0.0.1:{}'", free_port()), ..Setup::default() };
    let node = shop(&setup).answering();
    let reply = ask_form(&node, "8,9", &form_parameters("r", "phone", KEY));
    assert_eq!(reply["plans"], json!({"8": {"run": 1}, "9": {"run": 0}}));
    assert_eq!(node.metric("rta_fallbacks_total", &["form"]), 1);
}

#[test]
fn a_request_that_does_not_decode_or_is_wrongly_signed_gets_the_contracts_no_bid_and_uses_up_no_cap() {
    let node = shop(&Setup::default()).started();
    assert_eq!(
        [("another-key", 0), (KEY, 600)].map(|(key, age_s)| ask_oppo(&node, "phone", key, age_s)),
        [json!([]), json!([])]
    );
    let refused = json!({"rid": "r", "state": "bad", "plans": {"7": {"run": 0}, "8": {"run": 0}}});
    assert_eq!(ask_form(&node, "7,8", &form_parameters("r", "phone", "another-key")), refused);
    assert_eq!(ask_form(&node, "7,8", "rid=r&mode=ping"), refused);
    assert_eq!(ask_form(&node, "7", "ids=%5B"), json!({"state": "bad", "plans": {}}));
    let mut medium = node.connect();
    medium.send(http_post("acme", b"\xff"));
    assert_eq!(medium.receive_message().number(2), Some(2));
    assert_eq!(
        [node.metric("rta_wrong_signatures_total", &[]), node.metric("rta_requests_total", &["invalid"])],
        [4, 6]
    );
    assert_eq!(
        [(); 3].map(|()| ask_oppo(&node, "phone", "the-next-key", 0)),
        [json!([7, 8]), json!([7, 8]), json!([7])]
    );
}

#[test]
fn the_url_and_the_headers_are_read_over_http2_and_if_the_body_comes_late() {
    let node = shop(&Setup::default()).started();
    node.write("tenants/shop.toml", "strategies.s = { ids.form = 7, audience = 'known', os = ['ios'] }");
    node.run_ok(&["reload"]);
    let parameters = form_parameters("r", "phone", KEY);
    let (query, body) = parameters.split_once("&ids").map(|(query, rest)| (query, format!("ids{rest}"))).unwrap();
    let mut medium = node.connect();
    let length = body.len();
    medium.send(format!(
        "POST /rta/form/7?{query} HTTP/1.1\r\nx-os: 2\r\nExpect: 100-continue\r\nContent-Length: {length}\r\n\r\n"
    ));
    assert_eq!(medium.receive().status, 100);
    medium.send(&body);
    assert_eq!(json_reply(&mut medium)["state"], "go");
    for (os, state) in [("X-Os: 2", "go"), ("X-Os: 1", "stop")] {
        let url = format!("http://127.0.0.1:{}/rta/form/7?{query}", node.port);
        let words = ["-sS", "--noproxy", "*", "--http2-prior-knowledge", "-H", os, "-d", &body, &url];
        let output = std::process::Command::new("curl").args(words).output().unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["state"], state);
    }
}

#[test]
fn a_link_has_the_mediums_macros_and_one_that_is_not_replaced_is_no_value() {
    let node = shop(&Setup::default()).started();
    let links = node.run_ok(&["links", "--tenant", "shop", "https://rta.example.com"]);
    let query = "key=k&strategy=${PLAN}&event=[EVENT]&oaid={{OAID}}&idfa_md5=[IDFA5]";
    assert_mentions(
        &links.stdout,
        &[&format!("/track/form/impression?{query}\n"), &format!("/track/form/click?{query}&cb=[CALLBACK]\n")],
    );
    assert_mentions(&links.stderr, &["channel `acme` has no links: contract `proto2.toml` lacks a [links] table"]);
    node.assert_fails(
        &["links", "--tenant", "shop", "--channel", "acme", "https://rta.example.com"],
        &["lacks a [links] table"],
    );
    // If the macro were taken for the event's id, the second call would be a repeat of the first.
    let call = format!("form/impression?{}", query.replace("${PLAN}", "9").replace("{{OAID}}", "phone"));
    assert_eq!([(); 2].map(|()| node.connect().track(&call)), [0, 0]);
    wait_for("the impressions to reach the cap", || {
        ask_form(&node, "9", &form_parameters("r", "phone", KEY))["state"] == "stop"
    });
}

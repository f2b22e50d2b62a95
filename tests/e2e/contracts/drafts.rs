//! Tests of `rta-edge contract draft`: each draft, once its open points are filled in, serves its medium.

use super::*;

/// Drafts a contract, checks that it has these open points and no others, fills them in, and serves it as channel `new`.
fn served(node: Node, arguments: &[&str], answers: &[(&str, &str)]) -> Node {
    let mut draft = node.run_ok(&[&["contract", "draft"], arguments].concat()).stdout;
    for (open, answer) in answers {
        node.write("new.toml", &draft);
        node.assert_fails(&["contract", "check", "new.toml"], &["new.toml:", "replace $todo"]);
        let line = format!("{open} = \"$todo\"");
        assert!(draft.contains(&line), "{draft}");
        draft = draft.replace(&line, &format!("{open} = {answer}"));
    }
    node.write("new.toml", &draft);
    node.import("shop", "known", ["phone"]);
    node.with_settings("", "[channels.new]\nprotocol = 'custom'\ncontract = 'new.toml'").started()
}

fn node() -> Node {
    Node::new(&Setup::default(), "strategies.s = { ids.new = 7, audience = 'known', os = ['android'] }")
}

fn with_proto(name: &str) -> Node {
    let node = node();
    node.write(name, fs::read(Path::new(ROOT).join("proto").join(name)).unwrap());
    node
}

#[test]
fn a_draft_from_bytedances_proto_lacks_only_its_codes() {
    let answers = [("status_code", "0"), ("bid_type", "{ bid = 0, no_bid = 1 }")];
    let node = served(with_proto("bytedance.proto"), &["bytedance.proto"], &answers);
    for (oaid, bids) in [("phone", &[7][..]), ("other", &[])] {
        let reply = node.connect().call("new", &bytedance_request(oaid, &[7, 8]));
        assert_eq!((&bytedance_bids(&reply)[..], reply.messages(7).len()), (bids, 2));
    }
}

#[test]
fn a_draft_from_tencents_proto_does_not_guess_the_code_that_runs_every_ad() {
    let node =
        served(with_proto("tencent.proto"), &["tencent.proto"], &[("code", "{ bid = 0, no_bid = 1, ping = 0 }")]);
    let bids = ["phone", "other"].map(|oaid| tencent_bids(&node.connect().call("new", &tencent_request(oaid))));
    assert_eq!(bids, [vec!["7"], vec![]]);
    node.assert_fails(
        &["contract", "draft", "tencent.proto", "--reply", "Rsp"],
        &["no message `Rsp`; it has `tencent.ad.rta.RtaRequest`"],
    );
}

#[test]
fn a_draft_from_json_samples_keeps_the_mediums_names_as_text() {
    let node = node();
    let mut request = json!({"reqId": "r", "rtaIds": "7,8", "device": {"os": "Android", "oaidMd5": md5("phone"), "a\"\nb": 1}, "sign": "x"});
    node.write("request.json", format!("\u{feff}{request:#}"));
    node.write("reply.json", json!({"code": 0, "msg": "ok", "结果": {"reqId": "r", "list": [{"rtaId": "7", "accept": true, "weight": 1.5}]}}).to_string());
    node.assert_fails(
        &["contract", "draft", "rta-edge.toml"],
        &["it is not JSON, and its name does not end in .proto"],
    );
    let node = served(node, &["request.json", "--reply", "reply.json"], &[("code", "0")]);
    request["reqId"] = "r2".into();
    let mut medium = node.connect();
    medium.send(http_post("new", request.to_string().as_bytes()));
    let list = json!([{"rtaId": "7", "accept": true}, {"rtaId": "8", "accept": false}]);
    assert_eq!(json_reply(&mut medium), json!({"code": 0, "msg": "ok", "结果": {"reqId": "r2", "list": list}}));
}

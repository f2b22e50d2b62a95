//! Tests of a channel's options for its medium: fixed headers, and ByteDance's experiments and Pangle's coefficient.

use super::*;

#[test]
fn a_request_needs_each_fixed_header_with_one_of_its_values() {
    let channels = "deadline = '10s'\nheaders = { X-Account = 'a1', X-Token = ['old', { file = 'token' }] }".into();
    let node =
        with_tls(&Setup { channels, ..Setup::default() }, "strategies.s = { ids.tencent = 's', audience = '*' }");
    node.write("token", "new\n");
    node.write("request", tencent_request("d").encode());
    node.write("ping", Message::default().with_number(2, 1).encode());
    let node = node.started();
    for (scheme, wire, _) in WIRES {
        let code =
            |words: &str| Message::decode(&curl(&node, scheme, &format!("{wire} {words}"), "/rta/tencent").1).number(2);
        for (headers, wanted) in [
            ("x-account:a1 -H X-TOKEN:old", 0),
            ("X-Account:a1 -H X-Token:new", 0),
            ("X-Account:a1 -H X-Token:NEW", 1),
            ("X-Token:new", 1),
        ] {
            assert_eq!(code(&format!("-H {headers} --data-binary @request")), Some(wanted), "{wire} {headers}");
        }
        assert_eq!(code("--data-binary @ping"), Some(1), "code 0 would run every ad");
    }
    assert_eq!(node.metric("rta_wrong_signatures_total", &["tencent"]), 3 * WIRES.len() as u64);
}

#[test]
fn bytedance_is_sent_tags_and_pangles_coefficient_only_where_the_channel_says_so() {
    let policy = "
        experiments.e.arms = [{ name = 'a', ids = { bytedance = [3], cus = [3], rta = [0] }, tag = 4 }, { name = 'b', ids.cus = [5], tag = 11 }]
        strategies.s = { ids = { bytedance = 7, cus = 7, rta = 7 }, audience = '*', experiment = 'e', bid.weight = 2 }";
    let channels = "[channels.cus]\nprotocol = 'bytedance'\nsend_tags_as = 'cus_vid'\npangle = true
        [channels.rta]\nprotocol = 'bytedance'\nsend_tags_as = 'rta_vid'\nread_enable_strategy = true";
    let node = Node::new(&Setup::default(), policy).with_settings("", channels).started();
    let ask = |channel: &str, field: u32, experiment: u64| {
        let reply = node.connect().call(channel, &bytedance_request("d", &[7]).with_number(field, experiment));
        let info = reply.messages(7).remove(0);
        (info.messages(2)[0].number(1).unwrap(), info.number(9), reply.number(13), reply.texts(12).pop())
    };
    assert_eq!(ask("bytedance", 10, 3), (1, None, None, None));
    assert_eq!(
        [ask("cus", 10, 3), ask("cus", 10, 5), ask("cus", 15, 3)],
        [(8, Some(4), Some(4), None), (8, None, None, None), (8, None, None, None)]
    );
    assert_eq!([ask("rta", 10, 3), ask("rta", 15, 1)], [(1, None, None, Some("4".into())), (1, None, None, None)]);
    assert_mentions(&node.run_ok(&["check"]).stderr, &["the tag of arm `b` does not reach channel `cus`; use 1 to 10"]);
    node.edit_settings(|settings| settings.replace("protocol = \"tencent\"", "protocol = \"tencent\"\npangle = true"));
    node.assert_fails(&["check"], &["pangle is only for protocol = \"bytedance\""]);
}

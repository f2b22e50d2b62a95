//! Checks that each kind of mistake in a contract is refused, with its line and its remedy.

use super::*;

/// Asserts that the contract with one line replaced, or with more at its end, is refused with this message.
#[track_caller]
fn assert_refuses(lines: &[&str], cases: &[(usize, &str, &str)]) {
    try_contract(&lines.join("\n")).unwrap();
    for &(number, line, wanted) in cases {
        let mut lines = lines.to_vec();
        lines.resize(lines.len().max(number), "");
        lines[number - 1] = line;
        let error = try_contract(&lines.join("\n")).err().unwrap_or_else(|| panic!("{line} is accepted"));
        assert!(error.contains(&format!("test.toml:{wanted}")), "{line}\n{error}");
    }
}

#[test]
fn a_contract_is_checked_against_its_proto() {
    let lines = [
        "wire = 'protobuf'",
        "proto = 'acme.proto'",
        "messages = { request = 'Ask', reply = 'acme.Answer' }",
        "[request]",
        "id = 'req_id'",
        "ids = { oaid = 'device.oaid.raw' }",
        "strategies = 'rta_ids'",
        "[reply]",
        "req_id = '$id'",
        "status = { bid = 1, no_bid = 'REFUSED' }",
    ];
    assert_refuses(
        &lines,
        &[
            (2, "proto = 'nothing.proto'", "2: there is no file"),
            (
                3,
                "messages = { request = 'Req', reply = 'Answer' }",
                "3: the proto has no message `Req`; it has `acme.common.Oaid`, ",
            ),
            (
                5,
                "id = 'reqid'",
                "5: `acme.Ask` has no field `reqid`; its fields are `req_id`, `device`, `rta_ids`, `is_test`, `request_time`",
            ),
            (5, "id = 'rta_ids'", "5: `rta_ids` is a list, and one value is needed here"),
            (5, "", "9: `$id` needs an `id` under [request]"),
            (5, "os = 'device.os'", "5: the field is a number; say what its codes mean"),
            (
                5,
                "os = { field = 'device.os', codes = { APPLE = 'ios' } }",
                "5: `Os` has no value `APPLE`; it has `ANDROID`, `IOS`",
            ),
            (
                6,
                "ids = { oaid = 'device.oaid' }",
                "6: `device.oaid` is a message; name one of its fields, which are `raw`",
            ),
            (6, "ids = { oaid = 'device.imei_md5.x' }", "6: `imei_md5` has no fields"),
            (6, "ids = { oaid = 'device.unknown' }", "6: `device.unknown` is a fraction"),
            (6, "ids = { oiad = 'device.oaid.raw' }", "6: unknown id type `oiad`; did you mean `oaid`?"),
            (7, "strategies = { field = 'rta_ids', separator = ',' }", "7: the field is a number"),
            (9, "", "8: `Answer` requires `req_id` too"),
            (10, "status = { bid = 1 }", "10: `status` is required, so it needs a constant for a bid and for a no-bid"),
            (10, "status = 'OK'", "10: `Status` has no value `OK`; it has `ACCEPTED`, `REFUSED`"),
            (10, "status = 1", "8: nothing in the reply tells a bid from a no-bid"),
            (
                11,
                "cache = 1",
                "11: `acme.Answer` has no field `cache`; its fields are `req_id`, `status`, `accepted`, ",
            ),
            (11, "cache_s = -1", "11: the field is of type uint32, and cannot be -1"),
            (11, "cache_s = '$id'", "11: the field is of type uint32, and cannot hold `$id`"),
            (11, "cache_s = '$weight'", "11: a whole number would lose this value's fraction"),
            (11, "cache_s = '$bids'", "11: `cache_s` takes one value here, and this is a list"),
            (11, "cache_s = { a = 1 }", "11: the field is of type uint32, and has no fields"),
            (11, "results = '$bids'", "11: the field is a message of type `Result`, and cannot hold `$strategy`"),
            (11, "results = { each = 'bids', fields = { rta_id = '$strategy' } }", "11: `Result` requires `ok` too"),
            (
                11,
                "results = { each = 'asked', fields = { rta_id = '$strategy', ok = true } }",
                "11: this lists the strategies that do not bid too",
            ),
            (11, "yes = 'a'\nno = { no_bid = 'b' }", "8: `yes` and `no` are in one oneof"),
            (11, "[medium]\nstrategy_ids = 'text'", "12: the request or the reply has the strategies' ids as numbers"),
            (11, "[[cases]]\nrequest = { reqid = 1 }\nreply = {}", "12: this is not a `Ask`"),
        ],
    );
}

#[test]
fn a_mistake_in_any_table_names_its_line() {
    let lines = ["wire = 'json'", "[request]", "ids.oaid = 'oaid'", "[reply]", "bids = '$bids'"];
    let signature = |rest: &str| format!("[signature]\nfield = 'sign'\n{rest}").leak() as &str;
    let case = |rest: &str| format!("[[cases]]\nname = 'n'\nrequest = {{ oaid = 'a' }}\n{rest}").leak() as &str;
    assert_refuses(
        &lines,
        &[
            (1, "wire = 'xml'", "1: unknown wire `xml`"),
            (1, "version = 2\nwire = 'xml'", "1: this release reads contracts of version 1"),
            (1, "wire = 'json'\nproto = 'acme.proto'", "2: this is only for wire = \"protobuf\""),
            (3, "id = 'id'", "2: missing key `ids`"),
            (3, "ids.oaid = 'a..b'", "3: `a..b` is not a path"),
            (3, "ids.oaid = 'path:0'", "3: number the part of the path"),
            (3, "ids.oaid = '$todo'", "3: replace $todo"),
            (3, "ids = [{ field = 'a' }]", "3: missing key `type`"),
            (
                3,
                "ids = [{ field = 'a', type = 'oaid', raw = 'b' }]",
                "3: `raw` is only for an id with the type of an MD5",
            ),
            (3, "ids = [{ field = 'a[].id', type_field = 'b[].type', types.1 = 'oaid' }]", "3: `b` is a list"),
            (3, "ids.oaid = 'a'\nstratgies = 'b'", "4: unknown key `stratgies`; did you mean `strategies`?"),
            (5, "bids = '$bid'", "5: unknown value `$bid`; did you mean `$bids`?"),
            (5, "ok = { bid = 1, no_bid = 1 }", "5: `bid` and `no_bid` are the same"),
            (5, "all = { each = 'asked', fields.ok.bid = 1 }", "5: [request] has no `strategies`"),
            (5, "all = { each = 'bids', fields.more = '$bids' }", "5: inside another list, only a strategy's products"),
            (6, "code = { bid = 0, nobid = 1 }", "6: unknown key `nobid`; did you mean `no_bid`?"),
            (6, "price = { value = '$cpa_fen', units = 'yuan' }", "6: unknown key `units`; did you mean `unit`?"),
            (6, "price = { value = '$cpa_fen', unit = 'euro' }", "6: unknown unit `euro`"),
            (6, "[medium]\nweights = [5, 1]", "7: write the least and the most"),
            (6, "[links]\nids.oaid = 'a&b'", "7: a macro is ASCII"),
            (6, "[links]\nids.oaid = '__A__'\nothers.imei = '__B__'", "8: the server reads `imei`"),
            (6, signature("method = 'md5'\ntext = '{id}'"), "9: anyone could make this signature"),
            (6, signature("method = 'md5'\ntext = '{$body}{$key}'"), "9: this text has the signature itself"),
            (6, signature("method = 'md5'\ntext = '{$secret}'"), "9: unknown part `$secret`"),
            (
                6,
                case("bids = ['s']\nreply.bids = []"),
                r#"6: case `n` fails: `bids` differs; it expects {"bids":[]}, and the reply is {"bids":["s"]}"#,
            ),
            (6, case("ids.oaid = 'b'\nreply.bids = []"), "6: case `n` fails: the request's ids lack oaid `b`"),
            (6, case("os = 'ios'\nreply.bids = []"), "6: case `n` fails: the request's os is read as unknown"),
        ],
    );
}

#[test]
fn all_the_mistakes_are_listed_at_once() {
    let error =
        try_contract("wire = 'json'\n[request]\nids.x = 'a'\nos = 1\n[reply]\na = '$x'\nb = '$y'").err().unwrap();
    assert_eq!(error.lines().count(), 4, "{error}");
}

#[test]
fn a_zero_does_not_mark_a_bid_in_proto3() {
    let head =
        "wire = 'protobuf'\nproto = '../../proto/bytedance.proto'\nmessages = { request = 'Req', reply = 'Rsp' }";
    let lines = [head, "[request]", "ids.untyped = 'did'", "[reply]", "status_code = { bid = 0, no_bid = 1 }"];
    assert_refuses(&lines, &[(5, "status_code = { bid = 0 }", "7: proto3 sends no zero")]);
}

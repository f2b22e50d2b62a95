//! Tests of the limits on one request from a medium.

use super::*;

const POST: &str = "POST /rta/tencent HTTP/1.1\r\n";
const CHUNKED: &str = "POST /rta/tencent HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";

fn filled(start: &str, end: &str, bytes: usize) -> String {
    format!("{start}{}{end}", "x".repeat(bytes - start.len() - end.len()))
}

#[test]
fn http_is_answered_at_each_limit_and_refused_and_closed_one_past_it() {
    let node = serving(&one_worker(), POLICY);
    let cases: [TextCase<u16>; _] = [
        (32 << 10, |bytes| filled(&format!("{POST}A: "), "\r\n\r\n", bytes), 431),
        (256, |headers| format!("{POST}{}\r\n", "A: b\r\n".repeat(headers)), 431),
        (256 << 10, |bytes| format!("{POST}Content-Length: {bytes}\r\n\r\n{}", "x".repeat(bytes)), 413),
        (
            256 << 10,
            |bytes| format!("{CHUNKED}1\r\nx\r\n{:x}\r\n{}\r\n0\r\n\r\n", bytes - 1, "x".repeat(bytes - 1)),
            413,
        ),
        (1 << 10, |bytes| format!("{CHUNKED}{}\r\n", filled("0;", "\r\n", bytes)), 400),
        (1 << 10, |bytes| format!("{CHUNKED}0\r\n{}\r\n", filled("A: ", "\r\n", bytes)), 400),
        (
            32 << 10,
            |bytes| format!("{CHUNKED}0\r\n{}{}\r\n", "A: bcd\r\n".repeat(4000), filled("A: ", "\r\n", bytes - 32_000)),
            431,
        ),
    ];
    for (place, (limit, request, status)) in cases.into_iter().enumerate() {
        let mut medium = node.connect();
        medium.send(request(limit));
        assert_eq!(medium.receive().status, 200, "case {place}");
        medium.send(request(limit + 1));
        assert_eq!(medium.receive().status, status, "case {place}");
        medium.assert_closed();
    }
    assert_still_answers(&node);
}

fn tencent(more: Vec<u8>) -> Vec<u8> {
    [tencent_request("d").encode(), more].concat()
}

fn bytedance(more: Vec<u8>) -> Vec<u8> {
    [bytedance_request("d", &[1]).encode(), more].concat()
}

fn text(tag: u32, bytes: usize) -> Vec<u8> {
    Message::default().with_bytes(tag, "r".repeat(bytes)).encode()
}

/// Returns groups inside each other, as field 100, which neither medium has.
fn groups(depth: usize) -> Vec<u8> {
    [[0xa3, 0x06].repeat(depth), [0xa4, 0x06].repeat(depth)].concat()
}

/// Returns a request that lists this many ids, alternating between CAIDs and openids.
fn listed_ids(ids: usize) -> Vec<u8> {
    let id = |number: usize| Message::default().with_bytes(2, format!("i{number}"));
    let device = (0..ids).fold(Message::default(), |device, n| device.with_message(13 + n as u32 % 2, id(n)));
    tencent(Message::default().with_message(5, device).encode())
}

fn ads(ads: usize) -> Vec<u8> {
    tencent([&b"\x42\x02\x08\x02"[..], &b"\x5a\x00".repeat(ads)].concat())
}

fn rta_ids(ids: usize) -> Vec<u8> {
    bytedance_request("d", &Vec::from_iter(1..=ids as u64)).encode()
}

/// A channel, a limit, a function that makes a body with a given count of the limited thing, and the count that fills
/// the largest body.
type Case = (&'static str, usize, fn(usize) -> Vec<u8>, usize);

#[test]
fn a_body_is_decided_at_each_limit_and_gets_the_no_bid_past_it() {
    let node = serving(&one_worker(), POLICY);
    let cases: [Case; _] = [
        ("tencent", 64, |depth| tencent(groups(depth)), 65_000),
        ("bytedance", 64, |depth| bytedance(groups(depth)), 65_000),
        ("tencent", 4096, |bytes| tencent(text(1, bytes)), 262_000),
        ("bytedance", 4096, |bytes| bytedance(text(12, bytes)), 262_000),
        ("tencent", 32, listed_ids, 27_000),
        ("tencent", 4096, ads, 131_000),
        ("bytedance", 4096, rta_ids, 69_000),
    ];
    let mut medium = node.connect();
    for (place, (channel, limit, body, most)) in cases.into_iter().enumerate() {
        let mut call = |body: &[u8]| {
            medium.send(http_post(channel, body));
            medium.receive_message()
        };
        let no_bid = call(b"\xff");
        let decided = call(&body(limit));
        let is_yes = if channel == "tencent" { decided.number(2) == Some(0) } else { bytedance_bids(&decided) == [1] };
        assert!(is_yes, "case {place}");
        assert_eq!([call(&body(limit + 1)), call(&body(most))], [no_bid.clone(), no_bid], "case {place}");
    }
    assert_eq!(node.metric("rta_requests_total", &["invalid"]), 3 * cases.len() as u64);
    assert_still_answers(&node);
}

#[test]
fn the_last_id_of_a_full_request_still_excludes_its_device() {
    let mut node = Node::new(&one_worker(), &format!("{POLICY}audience = 'not blocked'"));
    node.import("shop", "blocked", [":i31"]);
    node.start(capped(&node, &["serve"]));
    let bids = |ids| tencent_bids(&node.connect().call("tencent", &Message::decode(&listed_ids(ids)))).len();
    assert_eq!([31, 32, 33].map(bids), [1, 0, 0]);
}

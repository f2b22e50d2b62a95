//! Fuzzes the load generator's framing of replies. A reply is complete at its last byte and not before, and no chunked
//! body is accepted that the server would refuse.

use std::path::Path;

use rta_edge::internals::{
    config::MediaId,
    framing::{self, FramingError},
    http::{self, Event, Framer, Persistence},
    limits, media,
};

use super::Target;
use crate::input::{choices, chunked, repeating, stretched};

pub const TARGET: Target = Target {
    name: "reply",
    check,
    seeds,
    words: "HTTP/1.1 200 OK\r\n~HTTP/1.0 ~100~204~304~\r\n~\r\n\r\n~Content-Length: ~262144~40000\r\n~0\r\n\r\n~;x=y~, ~\
            Transfer-Encoding: chunked\r\n~Connection: ~close~keep-alive",
    longest_input: 1024,
};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

fn seeds() -> Vec<Vec<u8>> {
    vec![
        "HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\n\x0a\x01r\x10\x00\x52\x01s".into(),
        "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 9\r\n\r\n\x32\x01r\x3a\x02\x08\x01\x4a\x00"
            .into(),
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n".into(),
        format!("{CHUNKED}1\r\na\r\n2;x=y\r\nbc\r\n0\r\nSum: 1\r\n\r\n").into(),
        repeating("HTTP/1.1 200\r\n\r\n", "12345678", limits::LOAD_REPLY_BYTES / 8 - 2, ""),
        repeating("HTTP/1.1 200\r\n", "a:b\r\n", limits::HEADERS, "\r\n"),
    ]
}

/// Frames a reply, and returns its status, its body and whether the connection closes.
fn frame(bytes: &[u8], has_ended: bool) -> Result<Option<(u16, Vec<u8>, bool)>, FramingError> {
    let mut chunks = b"of an earlier reply".into();
    Ok(framing::frame(bytes, has_ended, &mut chunks)?.map(|reply| (reply.status, reply.body.into(), reply.closes)))
}

fn check(input: &[u8], _: &Path) -> bool {
    let bytes = stretched(input, limits::LOAD_REPLY_BYTES);
    let mut choices = choices(input);
    let open = frame(&bytes, false);
    let ended = frame(&bytes, true);
    if open != Ok(None) {
        assert_eq!(ended, open.clone().map(|reply| reply.map(|(status, body, _)| (status, body, true))));
    }
    for cut in [1, 2, choices.usize(1..20), choices.usize(1..=bytes.len() + 1)] {
        let Some(end) = bytes.len().checked_sub(cut) else { continue };
        assert!(frame(&bytes[..end], false) == Ok(None) || open.is_err(), "decided {cut} bytes early");
    }
    if let Ok(Some((status, body, _))) = &ended {
        assert!(!(100..200).contains(status) && body.len() < limits::LOAD_REPLY_BYTES);
        if let Some(chunks) = bytes.strip_prefix(CHUNKED.as_bytes()) {
            assert_the_server_reads_the_same(chunks, body);
        }
        for adapter in media::protocols().into_iter().filter_map(|rules| media::adapter_named(rules.name)) {
            if let Ok(bids) = adapter.check_reply(body, b"r", &[MediaId::Number(0)]) {
                assert_eq!(bids, !adapter.read_reply(body, &[]).unwrap().bids.is_empty());
            }
        }
    }

    let mut stated = Vec::new();
    http::write_ok(input, http::Style { persistence: Persistence::Implied, is_json: false }, &mut stated);
    for written in [stated, [CHUNKED.as_bytes(), &chunked(input, &mut choices)].concat()] {
        assert_eq!(frame(&written, false), Ok(Some((200, input.into(), false))));
    }
    matches!(ended, Ok(Some(_)))
}

fn assert_the_server_reads_the_same(chunks: &[u8], body: &[u8]) {
    // Only the server limits a line's length, and refuses one that ends in a bare line feed.
    let lines = chunks.split_inclusive(|&byte| byte == b'\n');
    if chunks.len() < limits::CHUNK_LINE_BYTES && lines.into_iter().all(|line| line.ends_with(b"\r\n")) {
        let request = [b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", chunks].concat();
        let event = Framer::default().next(&mut &request[..]);
        assert!(matches!(&event, Ok(Some(Event::Request(_, read))) if **read == *body), "{event:?}");
    }
}

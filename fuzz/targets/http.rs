//! Fuzzes the server's HTTP/1 framing and routing. A stream gives the same requests and routes however it is split, and
//! the server buffers only a bounded part of it.

use std::path::Path;

use rta_edge::internals::{
    edge::{ChannelRoute, Route, RouteError, route},
    framing,
    http::{Event, Framer, Method, Persistence, RequestError, STATUSES},
    limits,
};

use super::Target;
use crate::input::{choices, chunked, pieces, repeating, stretched};

pub const TARGET: Target = Target {
    name: "http",
    check,
    seeds,
    words: "POST ~GET ~HEAD ~/track/a/click~/sync/t/p~/rta/a~http://h~?~ HTTP/1.1\r\n~ HTTP/1.0\r\n~\r\n~\r\n\r\n~Content-Length: ~262144~40000\r\n~\
            Transfer-Encoding: chunked\r\n~Connection: ~close~keep-alive~Expect: 100-continue\r\n~0\r\n\r\n~;x=y~, ",
    longest_input: 1024,
};

const POST: &str = "POST /rta/a HTTP/1.1\r\n";
const CHUNKED: &str = "POST /rta/a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";

fn seeds() -> Vec<Vec<u8>> {
    vec![
        format!("{POST}Content-Length: 3\r\n\r\none\r\n{POST}Connection: TE, close\r\n\r\n").into(),
        format!("{POST}Expect: 100-continue\r\nContent-Length: 1, 1\r\n\r\n1GET /rta/b?x HTTP/1.1\n\n").into(),
        format!("{CHUNKED}2;x=y\r\nab\r\nA\r\n0123456789\r\n0\r\nTrailer: t\r\n\r\n").into(),
        "GET /track/b/impression?key=k HTTP/1.1\r\n\r\n".into(),
        "HEAD http://host:1/rta/b/ HTTP/1.0\r\nConnection: keep-alive\r\n\r\n".into(),
        repeating(POST, "a:b\r\n", limits::HEADERS, "\r\n"),
        repeating(format!("{POST}a:"), "b", limits::HEAD_BYTES - POST.len() - 6, "\r\n\r\n"),
        repeating(format!("{POST}Content-Length: 262144\r\n\r\n"), "12345678", limits::BODY_BYTES / 8, ""),
        repeating(CHUNKED, format!("80\r\n{:128}\r\n", ""), limits::BODY_BYTES / 128, "0\r\n\r\n"),
        repeating(format!("{CHUNKED}0;"), "x", limits::CHUNK_LINE_BYTES - 4, "\r\n\r\n"),
        repeating(format!("{CHUNKED}0\r\n"), "a: bcd\r\n", limits::HEAD_BYTES / 8, "\r\n"),
    ]
}

#[derive(Debug, PartialEq)]
struct Request {
    route: Result<Route, RouteError>,
    method: Method,
    path: String,
    query: String,
    authorization: Option<Vec<u8>>,
    cookies: Vec<Vec<u8>>,
    persistence: Persistence,
    has_body: bool,
    body: Vec<u8>,
    /// The offset in the stream at which the request ends.
    end: usize,
}

/// Frames the pieces as one stream. Returns its requests, and then either the refusal that ended it or whether a
/// further request has begun.
fn frame(pieces: &[&[u8]], keeps_whole_heads: bool) -> (Vec<Request>, Result<bool, RequestError>) {
    let channels = [("a", false), ("b", true)].map(|(name, is_custom)| ChannelRoute { name: name.into(), is_custom });
    let mut framer = Framer::new(keeps_whole_heads);
    let mut kept = Vec::new();
    let mut requests = Vec::new();
    let mut received = 0;
    let mut has_continued = false;
    for piece in pieces {
        received += piece.len();
        kept.extend_from_slice(piece);
        let mut input = &kept[..];
        while !input.is_empty() {
            match framer.next(&mut input) {
                Ok(Some(Event::Request(head, body))) => {
                    assert!(body.len() <= limits::BODY_BYTES && !framer.is_within_a_request());
                    let request = head.request(&body);
                    requests.push(Request {
                        route: route(&request, &channels),
                        method: request.method,
                        path: request.path.into(),
                        query: request.query.into(),
                        authorization: request.headers.first("authorization").map(Vec::from),
                        cookies: request.headers.all("cookie").into_iter().map(Vec::from).collect(),
                        persistence: head.persistence,
                        has_body: request.body.is_some(),
                        body: body.to_vec(),
                        end: received - input.len(),
                    });
                    has_continued = false;
                }
                // A `100 Continue` depends on the split, since a body that has already arrived needs none.
                Ok(Some(Event::Continue)) => assert!(!std::mem::replace(&mut has_continued, true), "a second 100"),
                Ok(None) => break,
                Err(refusal) => return (requests, Err(refusal)),
            }
        }
        assert!(input.len() < limits::BODY_BYTES && framer.gathered_bytes() <= 2 * limits::BODY_BYTES);
        assert!(input.is_empty() || framer.is_within_a_request(), "bytes are kept with no time limit");
        kept.drain(..kept.len() - input.len());
    }
    (requests, Ok(framer.is_within_a_request()))
}

fn check(input: &[u8], _: &Path) -> bool {
    let mut stream = stretched(input, limits::BODY_BYTES + (32 << 10));
    let mut choices = choices(input);
    // A head that arrives in pieces is checked only at the ends of its lines, so the stream must end with one.
    stream.push(b'\n');
    let keeps_whole_heads = choices.bool();
    let frame = |pieces: &[&[u8]]| frame(pieces, keeps_whole_heads);
    let whole = frame(&[&stream]);
    assert_eq!(frame(&pieces(&stream, &mut choices)), whole);
    let (first, second) = stream.split_at(choices.usize(..stream.len()));
    assert_eq!(frame(&[first, second]), whole);

    let (requests, ending) = whole;
    if let Some(request) = requests.first() {
        assert_eq!(frame(&[&stream[..request.end - 1]]), (vec![], Ok(true)), "a request was complete too early");
        let (later, later_ending) = frame(&[&stream[request.end..]]);
        let later = later.into_iter().map(|later| Request { end: later.end + request.end, ..later });
        assert_eq!((&Vec::from_iter(later)[..], later_ending), (&requests[1..], ending), "a request left a trace");
    }
    if let Err(refusal) = ending {
        assert_is_one_reply(refusal);
    }
    assert_any_body_arrives_whole(input, &mut choices);
    !requests.is_empty()
}

fn assert_is_one_reply(refusal: RequestError) {
    let mut written = Vec::new();
    let mut chunks = Vec::new();
    refusal.reply().write(Persistence::Close, true, &mut written);
    let reply = framing::frame(&written, false, &mut chunks).unwrap().unwrap();
    assert_eq!((&*reply.status.to_string(), reply.closes), (STATUSES[refusal.status() as usize].0, true));
}

/// Asserts that nothing in a body, chunked or not, is taken for the start of another request.
fn assert_any_body_arrives_whole(body: &[u8], choices: &mut fastrand::Rng) {
    let stated = format!("{POST}Content-Length: {}\r\n\r\n", body.len());
    let (requests, ending) = frame(&[CHUNKED.as_bytes(), &chunked(body, choices), stated.as_bytes(), body], false);
    assert_eq!((Vec::from_iter(requests.iter().map(|request| &request.body[..])), ending), (vec![body; 2], Ok(false)));
}

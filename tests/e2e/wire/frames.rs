//! HTTP/2 frame by frame, for what a well-behaved client never does.

use std::io::{Read, Write};

use super::*;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// POST, http, and the path as a literal.
fn head(stream: u32) -> Vec<u8> {
    frame(HEADERS, END_HEADERS, stream, b"\x83\x86\x04\x0c/rta/tencent\x01\x01a")
}

fn request(stream: u32, device: &str) -> Vec<u8> {
    [head(stream), frame(DATA, END_STREAM, stream, &tencent_request(device).encode())].concat()
}

fn connect(node: &Node) -> Medium {
    let mut medium = node.connect();
    // The first bytes alone could be those of a POST.
    for piece in [&PREFACE[..1], &PREFACE[1..3], &PREFACE[3..], &frame(SETTINGS, 0, 0, b"")] {
        medium.send(piece);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    medium
}

/// The stream and the payload of the next frame of this kind.
fn next(medium: &mut Medium, kind: u8) -> (u32, Vec<u8>) {
    loop {
        let mut head = [0; 9];
        medium.0.read_exact(&mut head).unwrap();
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        medium.0.read_exact(&mut payload).unwrap();
        if head[3] == kind {
            return (u32::from_be_bytes(*head.last_chunk().unwrap()), payload);
        }
    }
}

#[test]
fn a_stream_that_waits_holds_up_no_other_and_one_that_is_reset_is_refunded() {
    let redis = Redis::start(&[]);
    let node = Node::new(&redis.setup(), &POLICY.replace("1000", "1")).started();
    let mut medium = connect(&node);
    redis.process.signal(Signal::STOP);
    medium.send([request(1, "d"), request(3, "")].concat());
    assert_eq!(next(&mut medium, DATA).0, 3);
    medium.send([frame(RESET, 0, 1, &[0, 0, 0, 8]), frame(PING, 0, 0, &[0; 8])].concat());
    next(&mut medium, PING);
    redis.process.signal(Signal::CONT);
    wait_for("the refund", || node.metric("rta_store_refunds_total", &["made"]) == 1);
    for (stream, bids) in [(5, 2), (7, 1)] {
        medium.send(request(stream, "d"));
        assert_eq!(tencent_bids(&Message::decode(&next(&mut medium, DATA).1)).len(), bids);
    }
}

#[test]
fn an_unfinished_handshake_or_body_is_closed_in_time_and_so_are_garbage_and_a_peer_that_never_reads() {
    let node = with_tls(&Setup::default(), POLICY).started();
    let [mut hello, mut garbage] = [(); 2].map(|()| node.connect());
    let [mut body, mut deaf, mut broken, mut idle] = [(); 4].map(|()| connect(&node));
    hello.send(b"\x16\x03\x01\x02\x00\x01");
    garbage.send(b"\x16this is not TLS");
    body.send([head(1), frame(DATA, 0, 1, b"x")].concat());
    broken.send(frame(DATA, 0, 0, b"x"));
    // It stops being read, and then its send times out.
    let pings = frame(PING, 0, 0, &[0; 8]).repeat(4096);
    assert!((0..10_000).any(|_| deaf.0.get_mut().write_all(&pings).is_err()));
    for mut medium in [hello, garbage, body, broken] {
        medium.0.read_to_end(&mut Vec::new()).unwrap();
    }
    wait_for("all but one to close", || node.metric("rta_connections", &[]) == 1);
    idle.send(request(1, "d"));
    assert_eq!(next(&mut idle, DATA).0, 1);
}

#[test]
fn a_stream_past_the_limit_is_refused_and_the_others_go_on() {
    let node = Node::new(&Setup::default(), POLICY).started();
    let mut medium = connect(&node);
    medium.send(Vec::from_iter((0..129).flat_map(|place| head(2 * place + 1))));
    assert_eq!(next(&mut medium, RESET), (257, vec![0, 0, 0, 7]));
    medium.send(frame(DATA, END_STREAM, 255, &tencent_request("d").encode()));
    assert_eq!(next(&mut medium, DATA).0, 255);
}

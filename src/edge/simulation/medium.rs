//! One worker's clients and their sockets. Bytes arrive split anywhere, and a connection may be reset at any time.

use std::sync::Arc;
use std::{
    collections::VecDeque,
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use fastrand::Rng;

use crate::{
    config::MediaId,
    device::{IdKind, IdType},
    edge::traffic::Traffic,
    media::{Adapter, MockRequest},
    net::{Key, Shutdown, Streams},
};

struct Request {
    id: String,
    device: u32,
    /// The bytes of the request that the worker has yet to receive.
    unread: Vec<u8>,
    read_at: Option<Instant>,
}

/// One simulated connection, as its client sees it.
#[derive(Default)]
struct Client {
    unanswered: VecDeque<Request>,
    sending: Option<(Vec<u8>, Instant)>,
    is_reset: bool,
    is_closed: bool,
}

/// A reply that its client got whole.
pub struct ReceivedReply {
    pub device: u32,
    pub bids: Vec<String>,
    pub took: Duration,
}

/// Plays a medium's clients, and stands in for the worker's sockets.
pub struct Medium {
    adapter: Arc<dyn Adapter>,
    clients: Vec<Client>,
    now: Instant,
    requests_made: usize,
    pub delivered: Vec<ReceivedReply>,
}

impl Medium {
    pub fn new(adapter: Arc<dyn Adapter>, now: Instant) -> Self {
        Self { adapter, clients: Vec::new(), now, requests_made: 0, delivered: Vec::new() }
    }

    fn open(&self) -> Vec<Key> {
        (0..self.clients.len()).filter(|&key| !self.clients[key].is_reset).collect()
    }

    pub fn is_idle(&self) -> bool {
        self.clients.iter().all(|client| if client.is_reset { client.is_closed } else { client.unanswered.is_empty() })
    }

    /// Opens a connection with the first free key, as the real sockets do.
    pub fn connect(&mut self, traffic: &mut Traffic) {
        let key = self.clients.iter().position(|client| client.is_closed).unwrap_or(self.clients.len());
        self.clients.resize_with(self.clients.len().max(key + 1), Client::default);
        self.clients[key] = Client::default();
        traffic.add(key, || None);
    }

    pub fn reset_one(&mut self, traffic: &mut Traffic, random: &mut Rng) {
        let key = random.choice(self.open()).unwrap();
        self.clients[key].is_reset = true;
        traffic.peer_finished(key, true);
        self.connect(traffic);
    }

    /// Queues a request about the device on a random open connection.
    pub fn ask(&mut self, device: u32, random: &mut Rng) {
        self.requests_made += 1;
        let id = self.requests_made.to_string();
        let ids = vec![(IdType::Raw(IdKind::Oaid), format!("device-{device}"))];
        let body = self
            .adapter
            .write_request(&MockRequest { request_id: id.clone(), ids, ..MockRequest::default() })
            .unwrap()
            .body;
        let head = format!("POST /rta/tencent HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
        let key = random.choice(self.open()).unwrap();
        let unread = [head.as_bytes(), &body].concat();
        self.clients[key].unanswered.push_back(Request { id, device, unread, read_at: None });
    }

    /// Gives the worker one round's events.
    pub fn exchange(&mut self, traffic: &mut Traffic, now: Instant, random: &mut Rng) {
        self.now = now;
        for key in 0..self.clients.len() {
            if let Some((bytes, sent_at)) = self.clients[key].sending.take() {
                let length = if self.clients[key].is_reset { random.usize(..=bytes.len()) } else { bytes.len() };
                self.read_replies(key, &bytes[..length], sent_at);
                traffic.sent(key, bytes, length);
            }
            let client = &mut self.clients[key];
            let mut bytes = Vec::new();
            let mut allowance = if client.is_reset { 0 } else { random.usize(..600) };
            for request in &mut client.unanswered {
                let length = allowance.min(request.unread.len());
                bytes.extend(request.unread.drain(..length));
                allowance -= length;
                if request.unread.is_empty() {
                    request.read_at.get_or_insert(now);
                }
            }
            if !bytes.is_empty() {
                traffic.receive(key, &bytes);
            }
        }
    }

    fn read_replies(&mut self, key: Key, mut bytes: &[u8], sent_at: Instant) {
        loop {
            let mut headers = [httparse::EMPTY_HEADER; 1];
            let mut reply = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(head) = reply.parse(bytes).unwrap() else { return };
            let length: usize = str::from_utf8(reply.headers[0].value).unwrap().parse().unwrap();
            let Some(whole) = bytes.split_off(..head + length) else { return };
            let request = self.clients[key].unanswered.pop_front().expect("a reply to no request");
            self.adapter.check_reply(&whole[head..], request.id.as_bytes(), &[]).expect("valid, and in order");
            let bids =
                self.adapter.read_reply(&whole[head..], &[]).unwrap().bids.iter().map(MediaId::to_string).collect();
            self.delivered.push(ReceivedReply {
                device: request.device,
                bids,
                took: sent_at - request.read_at.unwrap(),
            });
        }
    }
}

impl Streams for Medium {
    fn set_receiving(&mut self, _: Key, is_wanted: bool) {
        assert!(is_wanted, "no pipeline here is deep enough to be held back");
    }

    fn send(&mut self, key: Key, bytes: Vec<u8>) {
        assert!(self.clients[key].sending.replace((bytes, self.now)).is_none(), "two sends at once");
    }

    fn shut_down(&self, _: Key, _: Shutdown) {
        panic!("no client here gives cause to be shut out");
    }

    fn close(&mut self, key: Key) {
        assert!(self.clients[key].is_reset, "closed under a client");
        self.clients[key].is_closed = true;
    }

    fn release(&mut self, _: Key) -> Option<OwnedFd> {
        panic!("nothing is handed over here");
    }
}

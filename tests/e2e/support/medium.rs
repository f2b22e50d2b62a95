//! A client that calls the server as a medium (an ad platform) does, and helpers for the media's requests and replies.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    time::Duration,
};

use super::{Message, md5};

/// One HTTP/1.1 connection to the server.
pub struct Medium(pub BufReader<TcpStream>);

#[derive(Debug)]
pub struct HttpReply {
    pub status: u16,
    /// The lines after the status line.
    pub headers: Vec<String>,
    pub body: Vec<u8>,
}

pub fn http_post(channel: &str, body: &[u8]) -> Vec<u8> {
    [format!("POST /rta/{channel} HTTP/1.1\r\nHost: rta\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(), body]
        .concat()
}

/// Returns a request about an Android device with this raw OAID. The request's id is the OAID too.
pub fn tencent_request(oaid: &str) -> Message {
    let device = Message::default().with_number(1, 2).with_bytes(6, md5(oaid));
    Message::default().with_bytes(1, oaid).with_message(5, device)
}

pub fn bytedance_request(oaid: &str, rta_ids: &[u64]) -> Message {
    let request = Message::default().with_number(1, 1).with_bytes(12, oaid);
    let request = rta_ids.iter().fold(request, |request, &id| request.with_number(14, id));
    request.with_message(17, Message::default().with_bytes(3, oaid))
}

/// Returns the strategies that bid, sorted. It also asserts that the code is 0 if any bids, and 1 otherwise.
pub fn tencent_bids(reply: &Message) -> Vec<String> {
    let mut bids = reply.texts(10);
    assert_eq!(reply.number(2), Some(bids.is_empty().into()), "{reply:?}");
    bids.sort();
    bids
}

/// Returns the strategies that bid, in the reply's order. It also asserts that the status and the bid type agree with
/// them.
pub fn bytedance_bids(reply: &Message) -> Vec<u64> {
    let interested = reply.messages(7).into_iter().filter(|info| info.number(1) == Some(1));
    let bids: Vec<u64> = interested.map(|info| info.number(3).unwrap_or(0)).collect();
    assert_eq!(reply.number(1).unwrap_or(0), 0, "{reply:?}");
    assert_eq!(reply.messages(9)[0].number(1).unwrap_or(0), u64::from(bids.is_empty()), "{reply:?}");
    bids
}

impl Medium {
    pub fn connect(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        Self(BufReader::new(stream))
    }

    /// Resets the connection at once. Closing the socket would not, while a child that another test has forked holds it.
    pub fn reset(self) {
        rustix::net::connect_unspec(self.0.get_ref()).unwrap();
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    pub fn receive(&mut self) -> HttpReply {
        let mut lines = (&mut self.0).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let status = lines.next().expect("the server closed the connection")[9..12].parse().unwrap();
        let headers: Vec<String> = lines.collect();
        let length = headers
            .iter()
            .find_map(|line| line.strip_prefix("Content-Length: ").or(line.strip_prefix("content-length: ")));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body).unwrap();
        HttpReply { status, headers, body }
    }

    pub fn receive_message(&mut self) -> Message {
        let reply = self.receive();
        assert_eq!(reply.status, 200, "{reply:?}");
        Message::decode(&reply.body)
    }

    pub fn call(&mut self, channel: &str, request: &Message) -> Message {
        self.send(http_post(channel, &request.encode()));
        self.receive_message()
    }

    /// Asks about the device as Tencent, and returns the strategies that bid.
    pub fn tencent(&mut self, oaid: &str) -> Vec<String> {
        tencent_bids(&self.call("tencent", &tencent_request(oaid)))
    }

    /// Asks about the device and these strategies as ByteDance, and returns those that bid.
    pub fn bytedance(&mut self, oaid: &str, rta_ids: &[u64]) -> Vec<u64> {
        bytedance_bids(&self.call("bytedance", &bytedance_request(oaid, rta_ids)))
    }

    /// Sends a JSON request on channel `own`, and returns the reply.
    pub fn json(&mut self, request: serde_json::Value) -> serde_json::Value {
        self.send(http_post("own", request.to_string().as_bytes()));
        let reply = self.receive();
        assert_eq!(reply.status, 200, "{reply:?}");
        serde_json::from_slice(&reply.body).unwrap()
    }

    /// Sends a JSON request, and returns the strategies that bid, in the reply's order.
    pub fn json_bids(&mut self, request: serde_json::Value) -> Vec<String> {
        let reply = self.json(request);
        assert!(reply["error"].is_null(), "{reply}");
        reply["bids"].as_array().unwrap().iter().map(|bid| bid["strategy"].as_str().unwrap().into()).collect()
    }

    /// Makes a tracking call to what follows `/track/`, and returns the reply's `ret`.
    pub fn track(&mut self, target: &str) -> u64 {
        self.send(format!("GET /track/{target} HTTP/1.1\r\nHost: rta\r\n\r\n"));
        let reply = self.receive();
        assert_eq!(reply.status, 200, "{reply:?}");
        serde_json::from_slice::<serde_json::Value>(&reply.body).unwrap()["ret"].as_u64().unwrap()
    }

    /// Asks about the device this many times as Tencent, and returns how often the strategy bids.
    pub fn count_bids(&mut self, oaid: &str, strategy: &str, times: usize) -> usize {
        (0..times).filter(|_| self.tencent(oaid).iter().any(|bid| bid == strategy)).count()
    }
}

//! A relay in front of an S3 server, which stands in for a bad network, or for storage that has no conditional writes.

use std::{
    collections::BTreeSet,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use super::S3;

/// What the relay does to one request.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// The connection is closed, and the server hears nothing.
    Drop,
    /// The server gets the request, and the connection is then closed.
    LoseReply,
    /// The request waits until the rule says something else.
    Hold,
    /// The connection is closed after this many bytes of the reply's body.
    Cut(usize),
    /// One byte of the reply's body is changed.
    Corrupt,
    /// The reply comes in small pieces, with a pause after each.
    Slow,
    /// The request gets this status, and the server hears nothing.
    Refuse(u16),
    /// A write whose condition fails is answered as if it had succeeded.
    IgnoreConditions,
}

/// Chooses the fault, given the request's head.
type Rule = Box<dyn FnMut(&str) -> Fault + Send>;

struct State {
    rule: Rule,
    /// The first line of each request so far.
    requests: BTreeSet<String>,
}

pub struct S3Relay {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl S3Relay {
    pub fn start(s3: &S3) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { rule: Box::new(|_| Fault::None), requests: BTreeSet::new() }));
        let relay = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        let s3_port = s3.port;
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let state = state.clone();
                thread::spawn(move || relay_one(client, s3_port, &state));
            }
        });
        relay
    }

    pub fn set_rule(&self, rule: impl FnMut(&str) -> Fault + Send + 'static) {
        self.state.lock().unwrap().rule = Box::new(rule);
    }

    pub fn forget_requests(&self) {
        self.state.lock().unwrap().requests.clear();
    }

    /// Returns the number of different requests so far whose first line has both texts. A retry does not count.
    pub fn count(&self, method: &str, path: &str) -> usize {
        let state = self.state.lock().unwrap();
        state.requests.iter().filter(|line| line.starts_with(method) && line.contains(path)).count()
    }
}

/// Reads the head of a request or a reply, and returns it with its `Content-Length`.
fn read_head(reader: &mut impl BufRead) -> io::Result<(String, Option<usize>)> {
    let mut head = String::new();
    while reader.read_line(&mut head)? > 2 {}
    let length = head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    Ok((head, length))
}

/// Relays one request and its reply. Both sides are told that the connection then closes.
fn relay_one(mut client: TcpStream, s3_port: u16, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(client.try_clone()?);
    let (head, length) = read_head(&mut reader)?;
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    state.lock().unwrap().requests.insert(head.lines().next().unwrap_or_default().into());
    let fault = loop {
        let fault = (state.lock().unwrap().rule)(&head);
        if fault != Fault::Hold {
            break fault;
        }
        thread::sleep(Duration::from_millis(10));
    };
    let empty_reply =
        |status| format!("HTTP/1.1 {status} X\r\nETag: \"0\"\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    match fault {
        Fault::Drop => return Ok(()),
        Fault::Refuse(status) => return client.write_all(empty_reply(status).as_bytes()),
        _ => {}
    }
    let mut server = TcpStream::connect(("127.0.0.1", s3_port))?;
    server.write_all(&[head.trim_end().as_bytes(), b"\r\nconnection: close\r\n\r\n", &body].concat())?;
    // SeaweedFS sometimes leaves the connection open after a whole reply, so a stated length ends the reply too.
    let mut server = BufReader::new(server);
    let (reply_head, length) = read_head(&mut server)?;
    let mut reply = reply_head.into_bytes();
    let body_start = reply.len();
    server.take(length.map_or(u64::MAX, |length| length as u64)).read_to_end(&mut reply)?;
    let middle = body_start.midpoint(reply.len());
    match fault {
        Fault::LoseReply => reply.clear(),
        Fault::Cut(bytes) => reply.truncate(body_start + bytes),
        Fault::Corrupt => reply.get_mut(middle).into_iter().for_each(|byte| *byte ^= 1),
        Fault::IgnoreConditions if reply.starts_with(b"HTTP/1.1 412") => reply = empty_reply(200).into(),
        _ => {}
    }
    for piece in reply.chunks(if fault == Fault::Slow { 4096 } else { usize::MAX }) {
        client.write_all(piece)?;
        thread::sleep(Duration::from_millis(if fault == Fault::Slow { 10 } else { 0 }));
    }
    Ok(())
}

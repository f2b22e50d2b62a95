//! Sockets on epoll, made to look like io_uring's: a wait does the reading, and a send reports in the next wait.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use rustix::{
    buffer::spare_capacity,
    event::epoll::{self, CreateFlags, EventData, EventFlags},
    io::Errno,
    net::{RecvFlags, SendFlags, recv, send},
};
use slab::Slab;

use super::{Chunk, Event, Key};
use crate::limits::{RECEIVE_BUFFER_BYTES, RECEIVE_BUFFERS};

/// Added to a listener's number, to tell it from a key.
const LISTENER: u64 = 1 << 63;
const EVENTS_PER_WAIT: usize = 128;
/// The most that one socket is read in a round.
const READ_BYTES: usize = RECEIVE_BUFFERS * RECEIVE_BUFFER_BYTES / EVENTS_PER_WAIT;

struct Socket {
    fd: OwnedFd,
    wants_to_receive: bool,
    has_ended: bool,
    /// A buffer that did not fit, and how much of it has gone.
    sending: Option<(Vec<u8>, usize)>,
    /// What epoll has been asked to report. With nothing, the socket is left out, or a hang-up would wake us forever.
    interest: EventFlags,
}

pub struct Epoll {
    epoll: OwnedFd,
    sockets: Slab<Socket>,
    ready: Vec<epoll::Event>,
    received: Box<[u8]>,
    /// What has happened since the last wait.
    news: Vec<(Key, Event)>,
    closed: Vec<Key>,
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            sockets: Slab::new(),
            ready: Vec::with_capacity(EVENTS_PER_WAIT),
            received: vec![0; EVENTS_PER_WAIT * READ_BYTES].into(),
            news: Vec::new(),
            closed: Vec::new(),
        })
    }

    pub fn add(&mut self, fd: OwnedFd) -> Key {
        let interest = EventFlags::empty();
        let key = self.sockets.insert(Socket { fd, wants_to_receive: true, has_ended: false, sending: None, interest });
        self.update_interest(key);
        key
    }

    pub fn watch(&mut self, listener: BorrowedFd, number: usize) -> io::Result<()> {
        let (data, once) = (EventData::new_u64(LISTENER + number as u64), EventFlags::IN | EventFlags::ONESHOT);
        Ok(epoll::modify(&self.epoll, listener, data, once)
            .or_else(|_| epoll::add(&self.epoll, listener, data, once))?)
    }

    pub fn set_receiving(&mut self, key: Key, is_wanted: bool) {
        self.sockets[key].wants_to_receive = is_wanted;
        self.update_interest(key);
    }

    pub fn send(&mut self, key: Key, bytes: Vec<u8>) {
        let unsent = self.sockets[key].sending.replace((bytes, 0));
        assert!(unsent.is_none(), "a socket sends one buffer at a time");
        self.go_on_sending(key);
        self.update_interest(key);
    }

    pub fn socket(&self, key: Key) -> BorrowedFd<'_> {
        self.sockets[key].fd.as_fd()
    }

    pub fn close(&mut self, key: Key) {
        self.sockets[key].sending = None;
        self.set_receiving(key, false);
        self.closed.push(key);
    }

    pub fn release(&mut self, key: Key) -> Option<OwnedFd> {
        let is_quiet = self.sockets[key].interest.is_empty() && self.news.iter().all(|(other, _)| *other != key);
        is_quiet.then(|| self.sockets.remove(key).fd)
    }

    pub fn bytes(&self, chunk: Chunk) -> &[u8] {
        &self.received[chunk.start..][..chunk.length]
    }

    pub fn wait(&mut self, timeout: Duration, events: &mut Vec<Event>) -> io::Result<()> {
        self.closed.drain(..).for_each(|key| drop(self.sockets.remove(key)));
        self.news.retain(|(key, _)| self.sockets.contains(*key));
        let timeout = if self.news.is_empty() { timeout } else { Duration::ZERO };
        self.ready.clear();
        match epoll::wait(&self.epoll, spare_capacity(&mut self.ready), timeout.try_into().ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut filled = 0;
        for place in 0..self.ready.len() {
            let name = self.ready[place].data.u64();
            if let Some(number) = name.checked_sub(LISTENER) {
                events.push(Event::Acceptable(number as usize));
                continue;
            }
            self.go_on_sending(name as Key);
            filled += self.receive(name as Key, filled);
            self.update_interest(name as Key);
        }
        events.extend(self.news.drain(..).map(|(_, event)| event));
        Ok(())
    }

    /// Returns the number of bytes.
    fn receive(&mut self, key: Key, start: usize) -> usize {
        let socket = &mut self.sockets[key];
        if !socket.interest.contains(EventFlags::IN) {
            return 0;
        }
        let ending = match recv(&socket.fd, &mut self.received[start..][..READ_BYTES], RecvFlags::DONTWAIT) {
            Ok((0, _)) => Ok(()),
            Ok((length, _)) => {
                self.news.push((key, Event::Received(key, Chunk { start, length, round: 0 })));
                return length;
            }
            Err(Errno::AGAIN | Errno::INTR) => return 0,
            Err(error) => Err(error.into()),
        };
        socket.has_ended = true;
        self.news.push((key, Event::Ended(key, ending)));
        0
    }

    fn go_on_sending(&mut self, key: Key) {
        let socket = &mut self.sockets[key];
        let Some((bytes, sent)) = &mut socket.sending else { return };
        while *sent < bytes.len() {
            match send(&socket.fd, &bytes[*sent..], SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(length) => *sent += length,
                Err(Errno::AGAIN | Errno::INTR) => return,
                Err(_) => break,
            }
        }
        self.news.extend(socket.sending.take().map(|(bytes, sent)| (key, Event::Sent(key, bytes, sent))));
    }

    fn update_interest(&mut self, key: Key) {
        let socket = &mut self.sockets[key];
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, socket.wants_to_receive && !socket.has_ended);
        interest.set(EventFlags::OUT, socket.sending.is_some());
        let data = EventData::new_u64(key as u64);
        let told = match (socket.interest.is_empty(), interest.is_empty()) {
            _ if interest == socket.interest => return,
            (true, _) => epoll::add(&self.epoll, &socket.fd, data, interest),
            (_, true) => epoll::delete(&self.epoll, &socket.fd),
            _ => epoll::modify(&self.epoll, &socket.fd, data, interest),
        };
        match told {
            Ok(()) => socket.interest = interest,
            // The kernel is short of memory. To the caller, this connection is broken.
            Err(error) => {
                self.news.extend(socket.sending.take().map(|(bytes, sent)| (key, Event::Sent(key, bytes, sent))));
                if !std::mem::replace(&mut socket.has_ended, true) {
                    self.news.push((key, Event::Ended(key, Err(error.into()))));
                }
            }
        }
    }
}

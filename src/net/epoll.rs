//! The fallback for sockets where io_uring is blocked. It gives epoll the same completion-based interface: `wait` does
//! the reading, and a send reports its result in the next `wait`.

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

/// This bit is added to a listener's number in epoll's user data, to tell it from a socket's key.
const LISTENER: u64 = 1 << 63;
const EVENTS_PER_WAIT: usize = 128;
/// The most bytes that are read from one socket in a round.
const READ_BYTES: usize = RECEIVE_BUFFERS * RECEIVE_BUFFER_BYTES / EVENTS_PER_WAIT;

struct Socket {
    fd: OwnedFd,
    wants_to_receive: bool,
    has_ended: bool,
    /// A buffer that could not be sent at once, and how many of its bytes have been sent.
    sending: Option<(Vec<u8>, usize)>,
    /// The events that epoll has been asked to report. With none, the socket is removed from epoll, because a hang-up
    /// would otherwise end every wait.
    interest: EventFlags,
}

/// The epoll back end of `Sockets`, where its methods are documented.
pub struct Epoll {
    epoll: OwnedFd,
    sockets: Slab<Socket>,
    ready: Vec<epoll::Event>,
    /// The buffer that holds all the bytes received in this round.
    received: Box<[u8]>,
    /// The events that the next `wait` will return.
    pending_events: Vec<(Key, Event)>,
    /// The sockets to drop at the start of the next `wait`.
    closed: Vec<Key>,
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            sockets: Slab::new(),
            ready: Vec::with_capacity(EVENTS_PER_WAIT),
            received: vec![0; EVENTS_PER_WAIT * READ_BYTES].into(),
            pending_events: Vec::new(),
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
        let data = EventData::new_u64(LISTENER + number as u64);
        let once = EventFlags::IN | EventFlags::ONESHOT;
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
        self.continue_sending(key);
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
        let is_idle =
            self.sockets[key].interest.is_empty() && self.pending_events.iter().all(|(other, _)| *other != key);
        is_idle.then(|| self.sockets.remove(key).fd)
    }

    pub fn bytes(&self, chunk: Chunk) -> &[u8] {
        &self.received[chunk.start..][..chunk.length]
    }

    pub fn wait(&mut self, timeout: Duration, events: &mut Vec<Event>) -> io::Result<()> {
        self.closed.drain(..).for_each(|key| drop(self.sockets.remove(key)));
        self.pending_events.retain(|(key, _)| self.sockets.contains(*key));
        let timeout = if self.pending_events.is_empty() { timeout } else { Duration::ZERO };
        self.ready.clear();
        match epoll::wait(&self.epoll, spare_capacity(&mut self.ready), timeout.try_into().ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let mut filled = 0;
        for index in 0..self.ready.len() {
            let token = self.ready[index].data.u64();
            if let Some(number) = token.checked_sub(LISTENER) {
                events.push(Event::Acceptable(number as usize));
                continue;
            }
            self.continue_sending(token as Key);
            filled += self.receive(token as Key, filled);
            self.update_interest(token as Key);
        }
        events.extend(self.pending_events.drain(..).map(|(_, event)| event));
        Ok(())
    }

    /// Reads once from the socket into the shared buffer at `start`, and returns the number of bytes read.
    fn receive(&mut self, key: Key, start: usize) -> usize {
        let socket = &mut self.sockets[key];
        if !socket.interest.contains(EventFlags::IN) {
            return 0;
        }
        let ending = match recv(&socket.fd, &mut self.received[start..][..READ_BYTES], RecvFlags::DONTWAIT) {
            Ok((0, _)) => Ok(()),
            Ok((length, _)) => {
                self.pending_events.push((key, Event::Received(key, Chunk { start, length, round: 0 })));
                return length;
            }
            Err(Errno::AGAIN | Errno::INTR) => return 0,
            Err(error) => Err(error.into()),
        };
        socket.has_ended = true;
        self.pending_events.push((key, Event::Ended(key, ending)));
        0
    }

    /// Sends as much as the socket takes. Queues `Sent` once the whole buffer is sent or the connection has broken.
    fn continue_sending(&mut self, key: Key) {
        let socket = &mut self.sockets[key];
        let Some((bytes, sent)) = &mut socket.sending else { return };
        while *sent < bytes.len() {
            match send(&socket.fd, &bytes[*sent..], SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(length) => *sent += length,
                Err(Errno::AGAIN | Errno::INTR) => return,
                Err(_) => break,
            }
        }
        self.pending_events.extend(socket.sending.take().map(|(bytes, sent)| (key, Event::Sent(key, bytes, sent))));
    }

    /// Registers with epoll the events that the socket now needs.
    fn update_interest(&mut self, key: Key) {
        let socket = &mut self.sockets[key];
        let mut interest = EventFlags::empty();
        interest.set(EventFlags::IN, socket.wants_to_receive && !socket.has_ended);
        interest.set(EventFlags::OUT, socket.sending.is_some());
        let data = EventData::new_u64(key as u64);
        let result = match (socket.interest.is_empty(), interest.is_empty()) {
            _ if interest == socket.interest => return,
            (true, _) => epoll::add(&self.epoll, &socket.fd, data, interest),
            (_, true) => epoll::delete(&self.epoll, &socket.fd),
            _ => epoll::modify(&self.epoll, &socket.fd, data, interest),
        };
        match result {
            Ok(()) => socket.interest = interest,
            // The kernel is short of memory. To the caller, this connection is broken.
            Err(error) => {
                self.pending_events
                    .extend(socket.sending.take().map(|(bytes, sent)| (key, Event::Sent(key, bytes, sent))));
                if !std::mem::replace(&mut socket.has_ended, true) {
                    self.pending_events.push((key, Event::Ended(key, Err(error.into()))));
                }
            }
        }
    }
}

//! One thread's connections. Each has at most one request in flight, as the media's have, and is replaced when it ends.

use std::{
    collections::VecDeque,
    io, mem,
    net::SocketAddr,
    time::{Duration, Instant},
};

use super::{
    dialer::Dialer,
    framing::{self, Reply},
    reply_stats::ConnectionCounts,
};
use crate::{
    media::Fault,
    net::{Driver, Event, Key, Sockets, Streams},
};

const BROKEN: Fault = "the connection ended before the reply";

#[derive(Default)]
struct Slot {
    is_open: bool,
    is_queued: bool,
    has_answered: bool,
    /// The request's place in the lane, and when it was sent.
    in_flight: Option<(u64, Instant)>,
    /// `None` while it is being sent.
    outgoing: Option<Vec<u8>>,
    /// The start of a reply that has not all arrived.
    incoming: Vec<u8>,
}

impl Slot {
    fn is_free(&self) -> bool {
        self.is_open && self.in_flight.is_none() && self.outgoing.is_some()
    }
}

pub struct Connections {
    sockets: Sockets,
    dialer: Dialer,
    wanted: usize,
    open: usize,
    in_flight: usize,
    slots: Vec<Slot>,
    /// The longest idle first, so that all are used. One that has closed since is skipped when its turn comes.
    queue: VecDeque<Key>,
    events: Vec<Event>,
    chunks: Vec<u8>,
    pub counts: ConnectionCounts,
}

impl Connections {
    pub fn new(address: SocketAddr, wanted: usize) -> io::Result<(Self, Driver)> {
        let (sockets, driver) = Sockets::new()?;
        let (slots, queue, events, chunks, counts) = Default::default();
        let dialer = Dialer::new(address);
        Ok((Self { sockets, dialer, wanted, open: 0, in_flight: 0, slots, queue, events, chunks, counts }, driver))
    }

    pub fn open(&self) -> usize {
        self.open
    }

    pub fn are_all_open(&self) -> bool {
        self.open == self.wanted
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn open_more(&mut self, now: Instant) {
        if self.are_all_open() {
            return;
        }
        for attempt in self.dialer.advance(self.wanted - self.open, now) {
            match attempt {
                Ok(socket) => {
                    let key = self.sockets.add(socket);
                    self.slots.resize_with(self.slots.len().max(key + 1), Slot::default);
                    let is_queued = self.slots[key].is_queued;
                    self.slots[key] = Slot { is_open: true, is_queued, outgoing: Some(Vec::new()), ..Slot::default() };
                    self.open += 1;
                    self.counts.opened += 1;
                    self.queue_if_free(key);
                }
                Err(error) => self.counts.note_failure(&error),
            }
        }
        self.counts.most_open = self.counts.most_open.max(self.open);
    }

    /// Sends what `write` writes, and returns true, if a connection is free.
    pub fn try_send(&mut self, place: u64, now: Instant, write: impl FnOnce(&mut Vec<u8>)) -> bool {
        while let Some(key) = self.queue.pop_front() {
            let slot = &mut self.slots[key];
            slot.is_queued = false;
            if slot.is_free() {
                let mut bytes = slot.outgoing.take().unwrap_or_default();
                bytes.clear();
                write(&mut bytes);
                slot.in_flight = Some((place, now));
                self.in_flight += 1;
                self.sockets.send(key, bytes);
                return true;
            }
        }
        false
    }

    /// Waits once, and hands over each request that has ended, with its reply and the time of that.
    pub fn wait(
        &mut self,
        timeout: Duration,
        gather: bool,
        mut ended: impl FnMut(u64, Result<Reply, Fault>, Instant),
    ) -> io::Result<()> {
        let mut events = mem::take(&mut self.events);
        self.sockets.wait(timeout, gather, &mut events)?;
        let now = Instant::now();
        for event in events.drain(..) {
            match event {
                Event::Received(key, _) | Event::Ended(key, _) if self.slots[key].is_open => {
                    self.receive(key, &event, now, &mut ended);
                }
                // A send that fell short needs nothing: the connection is broken, so its `Ended` follows.
                Event::Sent(key, bytes, _) => {
                    self.slots[key].outgoing = Some(bytes);
                    self.queue_if_free(key);
                }
                _ => {}
            }
        }
        self.events = events;
        Ok(())
    }

    /// Closes the connections that have waited too long, since their next reply would be to the old request.
    pub fn give_up(&mut self, now: Instant, timeout: Duration, mut unanswered: impl FnMut(u64)) {
        for key in 0..self.slots.len() {
            if let Some((place, _)) = self.slots[key].in_flight.take_if(|(_, sent)| now - *sent >= timeout) {
                self.in_flight -= 1;
                self.close(key, now);
                unanswered(place);
            }
        }
    }

    fn receive(
        &mut self,
        key: Key,
        event: &Event,
        now: Instant,
        ended: &mut impl FnMut(u64, Result<Reply, Fault>, Instant),
    ) {
        let slot = &mut self.slots[key];
        let Some((place, _)) = slot.in_flight else { return self.close(key, now) };
        let framed = match *event {
            Event::Received(_, chunk) if slot.incoming.is_empty() => {
                let bytes = self.sockets.bytes(chunk);
                let framed = framing::frame(bytes, false, &mut self.chunks);
                if let Ok(None) = framed {
                    slot.incoming.extend_from_slice(bytes);
                }
                framed
            }
            Event::Received(_, chunk) => {
                slot.incoming.extend_from_slice(self.sockets.bytes(chunk));
                framing::frame(&slot.incoming, false, &mut self.chunks)
            }
            Event::Ended(_, Ok(())) => {
                framing::frame(&slot.incoming, true, &mut self.chunks).and_then(|reply| reply.ok_or(BROKEN)).map(Some)
            }
            _ => Err(BROKEN),
        };
        let Some(reply) = framed.transpose() else { return };
        slot.has_answered |= reply.is_ok();
        let stays_open = reply.as_ref().is_ok_and(|reply| !reply.closes);
        ended(place, reply, now);
        slot.incoming.clear();
        slot.in_flight = None;
        self.in_flight -= 1;
        if stays_open { self.queue_if_free(key) } else { self.close(key, now) }
    }

    fn queue_if_free(&mut self, key: Key) {
        let slot = &mut self.slots[key];
        if slot.is_free() && !mem::replace(&mut slot.is_queued, true) {
            self.queue.push_back(key);
        }
    }

    fn close(&mut self, key: Key, now: Instant) {
        let slot = &mut self.slots[key];
        if !slot.has_answered {
            self.dialer.rest(now);
        }
        slot.is_open = false;
        self.open -= 1;
        self.counts.closed += 1;
        self.sockets.close(key);
    }
}

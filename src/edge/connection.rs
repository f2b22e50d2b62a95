//! What a worker keeps of one connection between rounds. An idle one holds no buffer.

use std::{os::fd::OwnedFd, time::Instant};

use super::{
    http::Framer,
    layers::{Http2, Wire},
    outbox::{Grants, Outbox},
};
use crate::limits;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Reading,
    /// The outbox has no room, or the connection is to be handed over. Whatever arrives is kept unframed, and the
    /// socket is not read.
    Held,
    /// Its last request has been taken. What else arrives is thrown away.
    Finishing,
    /// All is sent. Closing with bytes unread resets a connection, which can destroy our last reply before the
    /// peer reads it, so the peer gets a moment to close first.
    Lingering,
    /// The peer is gone, so replies are dropped and their grants refunded.
    Broken,
}

/// A connection on its way from one server to another, between two requests.
pub struct DetachedConnection {
    pub socket: OwnedFd,
    /// What was read from it and not answered.
    pub unframed: Vec<u8>,
}

pub struct Connection {
    pub stage: Stage,
    pub wire: Wire,
    /// The channels that do not allow its peer's address.
    pub barred: Box<[usize]>,
    pub peer_has_finished: bool,
    /// Something has changed in this round.
    pub is_touched: bool,
    pub framer: Framer,
    /// The start of a request, or all that came while the connection was held.
    pub unframed: Vec<u8>,
    /// `kept_bytes`, as the worker last added it to its total.
    pub counted_bytes: usize,
    pub outbox: Outbox,
    /// While a send is under way: when it must be done, and the grants of its replies.
    pub sending: Option<(Instant, Grants)>,
    pub read_by: Instant,
    /// When it was accepted, or last stopped being held.
    pub read_since: Instant,
}

impl Connection {
    pub fn new(barred: Box<[usize]>, now: Instant) -> Self {
        Self {
            wire: Wire::Unknown,
            barred,
            stage: Stage::Reading,
            peer_has_finished: false,
            is_touched: false,
            framer: Framer::default(),
            unframed: Vec::new(),
            counted_bytes: 0,
            outbox: Outbox::default(),
            sending: None,
            read_by: now + limits::IDLE_TIME,
            read_since: now,
        }
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        let is_late = now >= self.read_by || self.sending.as_ref().is_some_and(|(sent_by, _)| now >= *sent_by);
        let has_slow_stream = self.wire.unfinished_since().is_some_and(|since| now >= since + limits::TRANSFER_TIME);
        (is_late || has_slow_stream) && self.stage != Stage::Broken
    }

    /// The memory of what has arrived and is not yet a request, and of replies that HTTP/2 holds back.
    pub fn kept_bytes(&self) -> usize {
        self.unframed.capacity() + self.framer.gathered_bytes() + self.wire.kept_bytes()
    }

    /// First frees what can no longer become a request.
    pub fn count_kept_bytes(&mut self) -> usize {
        let may_grow = self.stage == Stage::Held || (self.stage == Stage::Reading && !self.peer_has_finished);
        if !may_grow {
            (self.unframed, self.framer) = Default::default();
        }
        self.counted_bytes = self.kept_bytes();
        self.counted_bytes
    }

    pub fn owes_nothing(&self) -> bool {
        self.sending.is_none() && self.outbox.is_empty() && self.wire.http2().is_none_or(Http2::owes_nothing)
    }

    pub fn wants_bytes(&self) -> bool {
        self.stage != Stage::Held && self.wire.http2().is_none_or(Http2::has_room)
    }
}

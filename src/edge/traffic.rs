//! One worker's connections: from received bytes to requests, and from replies to sends.
//!
//! Requests are decided a few at a time, whichever connections they came on, so that their reads of the audience
//! table overlap. A connection is read on while a request of its waits for the store, so a pipelined request's
//! deadline runs from its own arrival or, if its connection was held, from when that is read again.

use std::{sync::Arc, time::Instant};

use super::{
    Figures, Shared,
    bidder::{Arrival, Bidder, Handled},
    connection::{Connection, Stage},
    http::{self, Event, Persistence, Refusal},
    outbox::{Grants, Spares},
};
use crate::{
    limits,
    net::{Key, Shutdown, Sockets},
};

/// Enough ids to keep main memory busy, and few enough that the requests stay in the nearest cache.
const DECIDED_TOGETHER: usize = 16;

pub struct Traffic {
    shared: Arc<Shared>,
    worker: usize,
    channel_names: Vec<String>,
    pub bidder: Bidder,
    connections: Vec<Option<Connection>>,
    open: usize,
    /// The sum of the connections' `counted_bytes`.
    kept_bytes: usize,
    undecided: Vec<(Arrival, Persistence)>,
    /// The channels of the requests just answered.
    answered: Vec<usize>,
    touched: Vec<Key>,
    /// Held connections that have room again.
    released: Vec<Key>,
    reply: Vec<u8>,
    spares: Spares,
    /// The arrival time of this round's requests. Their bytes were there when it began.
    round_start: Instant,
}

impl Traffic {
    pub fn new(shared: Arc<Shared>, worker: usize, now: Instant) -> Self {
        Self {
            channel_names: shared.settings.channels.iter().map(|channel| channel.name.clone()).collect(),
            bidder: Bidder::new(shared.clone(), worker, now),
            shared,
            worker,
            connections: Vec::new(),
            open: 0,
            kept_bytes: 0,
            undecided: Vec::new(),
            answered: Vec::new(),
            touched: Vec::new(),
            released: Vec::new(),
            reply: Vec::new(),
            spares: Spares::default(),
            round_start: now,
        }
    }

    pub fn figures(&self) -> &Figures {
        self.shared.figures.of(self.worker)
    }

    pub fn open(&self) -> usize {
        self.open
    }

    /// Whether the next round has work even if no event comes.
    pub fn is_behind(&self) -> bool {
        !self.released.is_empty()
    }

    pub fn add(&mut self, key: Key) {
        if key >= self.connections.len() {
            self.connections.resize_with(key + 1, || None);
        }
        self.connections[key] = Some(Connection::new(self.round_start));
        self.open += 1;
        self.figures().connections_open.set(self.open as u64);
    }

    /// The connection, which `end_round` will now look at.
    fn touch(&mut self, key: Key) -> Option<&mut Connection> {
        let connection = self.connections.get_mut(key)?.as_mut()?;
        if !std::mem::replace(&mut connection.is_touched, true) {
            self.touched.push(key);
        }
        Some(connection)
    }

    pub fn start_round(&mut self, now: Instant) {
        self.round_start = now;
        self.bidder.take_newest_snapshot();
        while let Some(key) = self.released.pop() {
            if let Some(connection) = self.touch(key).filter(|connection| connection.stage == Stage::Held) {
                connection.stage = Stage::Reading;
                self.receive(key, &[]);
            }
        }
    }

    pub fn receive(&mut self, key: Key, bytes: &[u8]) {
        let Some(connection) = self.touch(key) else { return };
        let unframed = match connection.stage {
            Stage::Held => return connection.unframed.extend_from_slice(bytes),
            Stage::Reading if connection.unframed.is_empty() => self.frame(key, bytes).to_vec(),
            Stage::Reading => {
                let mut all = std::mem::take(&mut connection.unframed);
                all.extend_from_slice(bytes);
                let used = all.len() - self.frame(key, &all).len();
                all.drain(..used);
                all
            }
            Stage::Finishing | Stage::Lingering | Stage::Broken => return,
        };
        if !unframed.is_empty()
            && let Some(connection) = &mut self.connections[key]
        {
            connection.unframed = unframed;
        }
    }

    /// Returns the bytes to keep. The framer bounds them, unless the connection is now held.
    fn frame<'a>(&mut self, key: Key, mut input: &'a [u8]) -> &'a [u8] {
        while !input.is_empty()
            && let Some(connection) = &mut self.connections[key]
        {
            if self.undecided.len() == DECIDED_TOGETHER || !connection.outbox.has_room(self.undecided.len()) {
                if self.undecided.is_empty() {
                    connection.stage = Stage::Held;
                    break;
                }
                self.decide();
                continue;
            }
            let was_within_a_request = connection.framer.is_within_a_request();
            let event = connection.framer.next(&mut input, &self.channel_names);
            // A request that trickles in does not get more time with each byte.
            if !connection.framer.is_within_a_request() {
                connection.read_by = self.round_start + limits::IDLE_TIME;
            } else if !was_within_a_request {
                connection.read_by = self.round_start + limits::TRANSFER_TIME;
            }
            let persistence = match &event {
                Ok(None) => break,
                Ok(Some(Event::Continue)) => Persistence::Implied,
                Ok(Some(Event::Request(head, _))) => head.persistence,
                Err(_) => Persistence::Close,
            };
            if persistence == Persistence::Close {
                (connection.stage, input) = (Stage::Finishing, &[]);
            }
            match event {
                Ok(Some(Event::Request(head, body))) => match head.channel {
                    Ok(channel) => self.undecided.push((self.bidder.read(key, channel, &body), persistence)),
                    Err(refusal) => self.refuse(key, refusal, persistence, head.takes_reply_body),
                },
                Ok(_) => self.say(key, |out| out.extend_from_slice(http::CONTINUE)),
                Err(refusal) => self.refuse(key, refusal, persistence, true),
            }
        }
        input
    }

    fn refuse(&mut self, key: Key, refusal: Refusal, persistence: Persistence, with_body: bool) {
        self.figures().http_errors[refusal.status()].add(1);
        self.say(key, |out| refusal.write(persistence, with_body, out));
    }

    /// Appends a reply that needs no decision, after those that do.
    fn say(&mut self, key: Key, write: impl FnOnce(&mut Vec<u8>)) {
        self.decide();
        if let Some(connection) = &mut self.connections[key] {
            write(connection.outbox.end(&mut self.spares));
        }
    }

    fn decide(&mut self) {
        if self.undecided.is_empty() {
            return;
        }
        self.undecided.iter().for_each(|(arrival, _)| self.bidder.prefetch(arrival));
        for (arrival, persistence) in &mut self.undecided {
            let Some(Connection { outbox, .. }) = &mut self.connections[arrival.connection] else { continue };
            self.reply.clear();
            match self.bidder.handle(arrival, self.round_start, &mut self.reply) {
                Handled::Answered(grant) => {
                    outbox.add(&self.reply, grant, *persistence, &mut self.spares);
                    self.answered.push(arrival.channel);
                }
                Handled::Waiting(ticket) => outbox.add_waiting(ticket, *persistence),
            }
        }
        self.undecided.clear();
    }

    pub fn peer_finished(&mut self, key: Key, is_broken: bool) {
        let Some(connection) = self.touch(key) else { return };
        connection.peer_has_finished = true;
        if is_broken {
            connection.stage = Stage::Broken;
        }
    }

    pub fn sent(&mut self, key: Key, bytes: Vec<u8>, length: usize) {
        let is_whole = length == bytes.len();
        self.spares.keep(bytes);
        let Some(connection) = self.touch(key) else { return };
        let Some((_, grants)) = connection.sending.take() else { return };
        if !is_whole {
            connection.stage = Stage::Broken;
            refund_unsent(&mut self.bidder, grants, length);
        }
    }

    /// Gives up on the connections that have run out of time.
    pub fn sweep(&mut self, sockets: &Sockets) {
        for key in 0..self.connections.len() {
            if self.connections[key].as_ref().is_some_and(|connection| connection.is_overdue(self.round_start)) {
                // This fails a send that is under way, which then reports how much of it went.
                sockets.shut_down(key, Shutdown::Both);
                self.peer_finished(key, true);
                self.figures().connections_timed_out.add(1);
            }
        }
    }

    /// Each connection still gets what has arrived, and then the end of the stream.
    pub fn stop_reading(&self, sockets: &Sockets) {
        let open = self.connections.iter().enumerate().filter(|(_, connection)| connection.is_some());
        open.for_each(|(key, _)| sockets.shut_down(key, Shutdown::Read));
    }

    pub fn end_round(&mut self, sockets: &mut Sockets, clock: impl FnOnce() -> Instant) {
        self.decide();
        // No reply leaves before the round ends, so this is when they were all answered.
        let now = clock();
        for channel in self.answered.drain(..) {
            self.shared.channel_figures[channel].of(self.worker).duration.record(now - self.round_start);
        }
        self.bidder.catch_up(now);
        while let Some(key) = self.bidder.settled.pop() {
            self.touch(key);
        }
        for place in 0..self.touched.len() {
            self.tend(self.touched[place], sockets, now);
        }
        self.touched.clear();
        self.bidder.wake_shards();
    }

    /// Sends what is ready, and moves the connection on to its next stage.
    fn tend(&mut self, key: Key, sockets: &mut Sockets, now: Instant) {
        let Some(connection) = &mut self.connections[key] else { return };
        connection.is_touched = false;
        self.kept_bytes -= connection.counted_bytes;
        if connection.kept_bytes() > limits::ORDINARY_KEPT_BYTES
            && self.kept_bytes + connection.kept_bytes() > limits::KEPT_BYTES_PER_WORKER
        {
            sockets.shut_down(key, Shutdown::Both);
            connection.stage = Stage::Broken;
            self.shared.figures.of(self.worker).connections_dropped.add(1);
        }
        self.kept_bytes += connection.count_kept_bytes();
        if connection.sending.is_none()
            && let Some(run) = connection.outbox.take(&mut self.spares)
        {
            if connection.stage == Stage::Broken {
                refund_unsent(&mut self.bidder, run.grants, 0);
            } else {
                connection.sending = Some((now + limits::TRANSFER_TIME, run.grants));
                sockets.send(key, run.bytes);
            }
        }
        let is_over = connection.peer_has_finished || connection.stage == Stage::Broken;
        match connection.stage {
            Stage::Held if connection.outbox.has_room(0) => self.released.push(key),
            Stage::Held => {}
            _ if !connection.owes_nothing() => {}
            _ if is_over => return self.close(key, sockets),
            Stage::Finishing => {
                sockets.shut_down(key, Shutdown::Write);
                (connection.stage, connection.read_by) = (Stage::Lingering, now + limits::LINGER_TIME);
            }
            _ => {}
        }
        sockets.set_receiving(key, connection.stage != Stage::Held);
    }

    fn close(&mut self, key: Key, sockets: &mut Sockets) {
        sockets.close(key);
        self.connections[key] = None;
        self.open -= 1;
        self.figures().connections_open.set(self.open as u64);
    }
}

fn refund_unsent(bidder: &mut Bidder, grants: Grants, sent_bytes: usize) {
    grants.into_iter().filter(|(end, _)| *end > sent_bytes).for_each(|(_, grant)| bidder.refund(*grant));
}

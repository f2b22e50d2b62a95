//! A connection's replies, kept in the order of its requests although some wait for the store and some do not.

use std::{
    collections::VecDeque,
    rc::Rc,
    task::{Context, Poll},
};

use super::{
    caps::Grant,
    http::{self, Persistence},
    ticket::Ticket,
};
use crate::limits;

/// Replies that follow one another with no gap.
#[derive(Default)]
pub struct Run {
    pub bytes: Vec<u8>,
    /// Each with the place in `bytes` where its reply ends.
    pub grants: Vec<(usize, Box<Grant>)>,
}

impl Run {
    fn add(&mut self, body: &[u8], grant: Option<Box<Grant>>, persistence: Persistence) {
        http::write_ok(body, persistence, &mut self.bytes);
        self.grants.extend(grant.map(|grant| (self.bytes.len(), grant)));
    }
}

#[derive(Default)]
pub struct Outbox {
    ready: Run,
    /// Each waiting request, with the replies that are ready behind it.
    waiting: VecDeque<(Rc<Ticket>, Persistence, Run)>,
    /// The bytes in all runs but the last.
    earlier_bytes: usize,
}

impl Outbox {
    fn last_run(&mut self) -> &mut Run {
        self.waiting.back_mut().map_or(&mut self.ready, |(_, _, run)| run)
    }

    /// Where to append a reply that has no grant.
    pub fn end(&mut self) -> &mut Vec<u8> {
        &mut self.last_run().bytes
    }

    pub fn add(&mut self, body: &[u8], grant: Option<Box<Grant>>, persistence: Persistence) {
        self.last_run().add(body, grant, persistence);
    }

    pub fn add_waiting(&mut self, ticket: Rc<Ticket>, persistence: Persistence) {
        self.earlier_bytes += self.end().len();
        self.waiting.push_back((ticket, persistence, Run::default()));
    }

    pub fn has_room(&mut self) -> bool {
        self.waiting.len() < limits::PIPELINED_WAITS && self.earlier_bytes + self.end().len() < limits::UNSENT_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.ready.bytes.is_empty()
    }

    /// Swaps all that can be sent now for the caller's empty run. Returns false if there is nothing yet.
    pub fn take(&mut self, empty: &mut Run, context: &Context) -> bool {
        if self.waiting.is_empty() {
            std::mem::swap(&mut self.ready, empty);
            return !empty.bytes.is_empty();
        }
        while let Some(Poll::Ready((body, grant))) = self.waiting.front().map(|(ticket, ..)| ticket.poll_reply(context))
            && let Some((_, persistence, behind)) = self.waiting.pop_front()
        {
            self.ready.add(&body, grant, persistence);
            let offset = self.ready.bytes.len();
            self.ready.bytes.extend(behind.bytes);
            self.ready.grants.extend(behind.grants.into_iter().map(|(end, grant)| (offset + end, grant)));
        }
        std::mem::swap(&mut self.ready, empty);
        self.earlier_bytes = self.waiting.iter().rev().skip(1).map(|(_, _, run)| run.bytes.len()).sum();
        !empty.bytes.is_empty()
    }
}

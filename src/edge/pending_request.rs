//! A request in the making, and what its connection holds while it waits for the store.

use std::{cell::Cell, rc::Rc, sync::Arc, time::Instant};

use smallvec::SmallVec;

use super::{
    Snapshot,
    caps::{FallbackKeys, Grant},
    sample::Sample,
    wheel::TimerKey,
};
use crate::{
    decide::{Decision, Query},
    net::Key,
    store::Cause,
};

/// A worker's requests share one hold on a snapshot, so that they do not all write to its count, which every core has.
pub type HeldSnapshot = Rc<Arc<Snapshot>>;

pub struct Request {
    pub snapshot: HeldSnapshot,
    pub channel: usize,
    pub arrived: Instant,
    pub query: Query,
    pub decision: Decision,
    /// On the whole fleet.
    pub is_hot: bool,
    pub lookups_out: usize,
    /// Why a lookup went unanswered. The request falls back only if the answer turns out to matter.
    pub lookup_failure: Option<Cause>,
    pub counting: Counting,
    pub fallback: Option<Cause>,
    pub grant: Option<Box<Grant>>,
    pub sample: Option<Box<Sample>>,
}

/// A request makes at most one claim.
#[derive(Clone, Copy, PartialEq)]
pub enum Counting {
    NotYet,
    /// With Redis, or held back behind another of the same device.
    Waiting,
    Done,
}

impl Request {
    pub fn deadline(&self) -> Instant {
        self.arrived + self.snapshot.plan.channels[self.channel].channel.deadline
    }

    /// Applies the facts that have arrived. Strategies that still lack one take their fallback.
    pub fn close_facts(&mut self) {
        if !self.decision.close_facts(&self.snapshot.plan.channels[self.channel], &self.query) {
            self.fallback = self.lookup_failure.or(Some(Cause::Deadline));
        }
    }
}

/// A reply's body, and what it used up.
type Reply = (SmallVec<[u8; 128]>, Option<Box<Grant>>);

#[derive(Default)]
pub struct PendingRequest {
    pub connection: Key,
    /// Until it is settled.
    pub request: Cell<Option<Request>>,
    pub timer: Cell<Option<TimerKey>>,
    /// For when Redis's answer comes after all.
    pub fallback_keys: Cell<Option<Rc<FallbackKeys>>>,
    pub reply: Cell<Option<Reply>>,
}

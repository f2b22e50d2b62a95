//! What each worker counts.

use std::sync::Arc;

use super::{RECEIPTS, http::STATUSES};
use crate::{
    decide::Outcome,
    delivery::Seen,
    store::{Cause, Events},
    telemetry::{Counter, Histogram, PerWorker},
};

pub const DEGRADED: [&str; 3] = ["none", "store", "shed"];

#[derive(Default)]
pub struct ChannelMetrics {
    /// In the order of `Outcome::NAMES` and `DEGRADED`.
    pub requests: [[Counter; DEGRADED.len()]; Outcome::NAMES.len()],
    pub fallbacks: [Counter; Cause::ALL.len()],
    pub duration: Histogram,
    pub wrong_signatures: Counter,
    /// In the order of `RECEIPTS`.
    pub tracking_calls: [Counter; RECEIPTS.len()],
}

impl ChannelMetrics {
    pub(super) fn count(&self, outcome: Outcome, fallback: Option<Cause>) {
        let degraded = match fallback {
            None => 0,
            Some(Cause::QueueFull | Cause::Overload) => 2,
            Some(_) => 1,
        };
        self.requests[outcome as usize][degraded].add(1);
        if let Some(cause) = fallback {
            self.fallbacks[cause as usize].add(1);
        }
    }
}

#[derive(Default)]
pub struct WorkerMetrics {
    pub connections_open: Counter,
    pub connections_accepted: Counter,
    pub connections_timed_out: Counter,
    pub connections_dropped: Counter,
    pub accept_errors: Counter,
    pub handshakes: Counter,
    pub failed_handshakes: Counter,
    pub http2_requests: Counter,
    /// By `Standing`.
    pub watched_requests: [Counter; 4],
    /// In the order of `STATUSES`.
    pub http_errors: [Counter; STATUSES.len()],
    pub cache_hits: Counter,
    pub cache_misses: Counter,
    pub cache_entries: Counter,
    pub waiting: Counter,
    /// Rises for as long as the worker goes round its loop.
    pub rounds: Counter,
    /// 1 once a worker that is handing over has no connection left.
    pub has_handed_over: Counter,
}

#[derive(Default)]
pub struct ArmMetrics {
    pub requests: Counter,
    pub bids: Counter,
}

/// What the delivery controllers learn of one strategy on one channel.
pub struct FlowMetrics {
    /// Offered, and let through.
    requests: PerWorker<[Counter; 2]>,
    events: Arc<Events>,
    reported: [Counter; 4],
    /// The number of requests that had been admitted when the pace allowance was last renewed.
    admitted_at_renewal: Counter,
}

impl FlowMetrics {
    /// Events so far may be of any day, so they are left out.
    pub(super) fn new(events: Arc<Events>, workers: usize) -> Self {
        let metrics = Self {
            requests: PerWorker::new(workers),
            events,
            reported: Default::default(),
            admitted_at_renewal: Counter::default(),
        };
        metrics.take_news();
        metrics
    }

    pub(super) fn count(&self, worker: usize, is_admitted: bool) {
        let [offered, admitted] = self.requests.of(worker);
        offered.add(1);
        admitted.add(is_admitted.into());
    }

    fn admitted(&self) -> u64 {
        self.requests.sum(|[_, admitted]| admitted)
    }

    /// Starts a new interval of the pace allowance. Only the clock may cause this, or the allowance would bound nothing.
    pub fn renew_allowance(&self) {
        self.admitted_at_renewal.set(self.admitted());
    }

    /// Returns how much of the current interval's allowance the workers have used, all together.
    pub(super) fn allowance_used(&self) -> u32 {
        let at_renewal = self.admitted_at_renewal.get();
        self.admitted().saturating_sub(at_renewal).try_into().unwrap_or(u32::MAX)
    }

    /// What has happened since the last call. Only one thread at a time may make it.
    pub fn take_news(&self) -> Seen {
        let requests = |place: usize| self.requests.sum(|each| &each[place]);
        let totals = [requests(0), requests(1), self.events.delivered[0].get(), self.events.delivered[1].get()];
        std::array::from_fn(|place| {
            let news = totals[place] - self.reported[place].get();
            self.reported[place].set(totals[place]);
            news
        })
    }
}

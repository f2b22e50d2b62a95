//! Takes impressions, clicks and partners' tags from the workers to the store, so that no call waits for it.
//!
//! An event is first noted under its own id, which finds repeats across nodes. Only a new one is then counted, and put
//! in live audiences, under each of its device's ids. Those are on different shards, so each is a step of its own.

mod backlog;
mod step;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use backlog::Backlog;
use crossbeam_queue::SegQueue;
use futures_util::{StreamExt, stream::FuturesUnordered};
use smallvec::SmallVec;
pub use step::LOSSES;
use step::{Outcome, Step};
use tokio::{sync::Notify, task::coop::consume_budget, time::sleep_until};

use super::{Store, WriteQuota, redis};
use crate::{
    config::{EventKind, Expiry, Settings},
    decide::{Tracked, Windows},
    limits,
    telemetry::Counter,
};

/// A strategy on a channel.
pub struct Target {
    pub strategy: Arc<Tracked>,
    /// It outlasts a reload.
    pub events: Arc<Events>,
    /// Its tenant's.
    pub quota: Option<Arc<WriteQuota>>,
}

/// Of each kind.
#[derive(Default)]
pub struct Events {
    /// Without repeats.
    pub counted: [Counter; 2],
    /// Those, and at once any that must wait to be told from a repeat. A goal that did not hear of them while one
    /// shard is down would look behind, and spend more.
    pub delivered: [Counter; 2],
}

pub struct Event {
    pub target: Arc<Target>,
    pub kind: EventKind,
    /// `None` if the medium gave it no id. It then cannot be told from a repeat, and counts.
    pub key: Option<u64>,
    pub ids: SmallVec<[u64; 4]>,
    /// When it arrived, which decides its windows however long it waits.
    pub unix_ms: i64,
}

impl Event {
    fn deliver(&self) {
        self.target.events.delivered[self.kind as usize].add(1);
    }

    /// One for itself, and those for each of its ids.
    pub fn writes(&self) -> usize {
        1 + self.ids.len() * self.target.strategy.writes_per_id(self.kind)
    }
}

/// One user, and the live audiences that a partner's tags put it in.
pub struct Tagging {
    pub tenant: &'static str,
    pub id: u64,
    pub audiences: Vec<(u64, Expiry)>,
    pub unix_ms: i64,
}

enum Arrival {
    Event(Event),
    Tagging(Tagging),
}

#[derive(Default)]
pub struct Tracker {
    arrivals: SegQueue<Arrival>,
    /// The writes of all events that have been taken, whether or not they have become steps yet.
    pending: AtomicUsize,
    waker: Notify,
    pub repeats: Counter,
    /// In the order of `LOSSES`.
    pub losses: [Counter; LOSSES.len()],
}

impl Tracker {
    /// Returns whether there was room.
    pub fn offer(&self, mut event: Event) -> bool {
        event.ids.sort_unstable();
        event.ids.dedup();
        self.admit(event.writes(), Arrival::Event(event))
    }

    /// Returns whether there was room.
    pub fn offer_tags(&self, mut tagging: Tagging) -> bool {
        tagging.audiences.sort_unstable_by_key(|&(audience, _)| audience);
        tagging.audiences.dedup();
        tagging.audiences.is_empty() || self.admit(tagging.audiences.len(), Arrival::Tagging(tagging))
    }

    fn admit(&self, writes: usize, arrival: Arrival) -> bool {
        let has_room = self.pending() + writes <= limits::TRACKING_BACKLOG;
        if has_room {
            self.pending.fetch_add(writes, Relaxed);
            self.arrivals.push(arrival);
            self.waker.notify_one();
        }
        has_room
    }

    pub fn pending(&self) -> usize {
        self.pending.load(Relaxed)
    }
}

impl Store {
    /// Never returns, and sleeps while there are no events.
    pub async fn track(&self, settings: &Settings) {
        let (tracker, mut running) = (&self.tracker, FuturesUnordered::new());
        let mut steps = Steps { tracker, backlog: Backlog::new(), windows: Windows::new(settings.timezone.clone()) };
        loop {
            while let Some(arrival) = tracker.arrivals.pop() {
                match arrival {
                    Arrival::Event(event) => steps.begin(event, self, settings.store.repeat_window.as_secs() as i64),
                    Arrival::Tagging(it) => steps.join(it.tenant, it.id, &it.audiences, it.unix_ms),
                }
                // The Redis clients share this thread.
                consume_budget().await;
            }
            let now = Instant::now();
            while running.len() < limits::TRACKING_WRITES
                && let Some(step) = steps.backlog.take(now)
            {
                let claim = step.claim(&mut steps.windows);
                running.push(async { (step.run(self, claim).await, step) });
            }
            let wake = steps.backlog.next_wake().filter(|_| running.len() < limits::TRACKING_WRITES);
            tokio::select! {
                biased;
                Some((outcome, step)) = running.next() => steps.end(step, outcome),
                () = tracker.waker.notified() => {}
                () = sleep_until(wake.unwrap_or(now).into()), if wake.is_some() => {}
            }
            consume_budget().await;
        }
    }
}

struct Steps<'a> {
    tracker: &'a Tracker,
    backlog: Backlog<Step>,
    windows: Windows,
}

impl Steps<'_> {
    fn add(&mut self, step: Step) {
        self.backlog.add(redis::partition(step.fingerprint()), step);
    }

    fn begin(&mut self, event: Event, store: &Store, repeat_window_s: i64) {
        let until = event.unix_ms / 1000 + 1 + repeat_window_s;
        match event.key {
            Some(key) => {
                // Its partition's line may be resting, and then does not try it at all.
                let has_waited = !store.redis().is_none_or(|redis| redis.is_up_for_device(key));
                if has_waited {
                    event.deliver();
                }
                self.add(Step::Note { event: event.into(), key, until, mark: fastrand::u32(..), has_waited });
            }
            None => {
                event.deliver();
                self.count(event);
                self.tracker.pending.fetch_sub(1, Relaxed);
            }
        }
    }

    fn count(&mut self, Event { target, kind, ids, unix_ms, .. }: Event) {
        target.events.counted[kind as usize].add(1);
        for id in ids {
            if target.strategy.has_caps(kind) {
                self.add(Step::Count { strategy: target.strategy.clone(), kind, id, unix_ms });
            }
            self.join(target.strategy.tenant, id, target.strategy.live_audiences(kind), unix_ms);
        }
    }

    fn join(&mut self, tenant: &'static str, id: u64, audiences: &[(u64, Expiry)], unix_ms: i64) {
        for &(audience, expiry) in audiences {
            let expiry_ms = self.windows.expiry_ms(expiry, unix_ms);
            self.add(Step::Live { tenant, audience, id, expiry_ms });
        }
    }

    fn end(&mut self, mut step: Step, outcome: Outcome) {
        if let Step::Note { event, has_waited, .. } = &mut step
            && !matches!(outcome, Outcome::Repeat)
            && !std::mem::replace(has_waited, true)
        {
            event.deliver();
        }
        match (outcome, step) {
            (Outcome::TryAgain, step) => return self.backlog.put_back(redis::partition(step.fingerprint()), step),
            (Outcome::Repeat, Step::Note { event, .. }) => {
                self.tracker.repeats.add(1);
                self.tracker.pending.fetch_sub(event.writes() - 1, Relaxed);
            }
            (outcome, step) => {
                if let Outcome::Lost(loss) = outcome {
                    self.tracker.losses[loss as usize].add(1);
                }
                // One that could not be noted counts too: a repeat costs a bid, where a missed event costs money.
                if let Step::Note { event, .. } = step {
                    self.count(*event);
                }
            }
        }
        self.tracker.pending.fetch_sub(1, Relaxed);
    }
}

//! Takes one worker's requests from body to reply. Most are answered on the spot. The rest get a ticket, which is
//! settled by Redis's answers or by the wheel, whichever comes first.
//!
//! A request sends all its lookups at once, and its claim with them unless the claim depends on their answers.

use std::{
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use slab::Slab;
use smallvec::SmallVec;

use super::{
    Shared, Snapshot,
    caps::{Caps, Grant, Version},
    facts::Facts,
    metrics::WorkerMetrics,
    pending_request::{Counting, HeldSnapshot, PendingRequest, Request},
    sample::Sample,
    wheel::Wheel,
};
use crate::{
    decide::{Claim, Conditions, Counts, Decision, DeviceStatus, Kind, Outcome, PacingState, Query, Scratch},
    device::DigestKey,
    hot::SingleFlight,
    limits,
    media::{self, Adapter},
    net::Key,
    store::{Answer, Ask, Cause, Inbox, Question, redis::Receipt},
};

/// An answer is used if the worker comes to it this soon after the deadline. Later than that, as after a stall, the
/// medium has probably stopped listening, and the grant is refunded.
const ANSWER_GRACE: Duration = Duration::from_millis(5);
/// Held requests of one device that each answer lets through to the store.
const RELEASED_PER_ANSWER: usize = 2;

/// A request that has been read and not yet decided.
pub struct Arrival {
    pub connection: Key,
    pub channel: usize,
    /// `None` if the body is not a request.
    query: Option<Query>,
    /// The reply to such a body.
    refusal: Vec<u8>,
    sample: Option<Box<Sample>>,
}

impl Arrival {
    pub fn new(connection: Key, channel: usize) -> Self {
        Self { connection, channel, query: None, refusal: Vec::new(), sample: None }
    }
}

pub enum Handled {
    /// The reply's body is in the caller's buffer.
    Answered(Option<Box<Grant>>),
    Waiting(Rc<PendingRequest>),
}

/// A question with Redis, and the versions as they were when it left.
struct Asked {
    pending_request: Rc<PendingRequest>,
    counts_version: Version,
    live_version: u32,
}

pub struct Bidder {
    shared: Arc<Shared>,
    worker: usize,
    inbox: Arc<Inbox>,
    adapters: Vec<&'static dyn Adapter>,
    snapshot: HeldSnapshot,
    /// The snapshot's, with what is left of this worker's part of the allowances.
    pacing_states: Vec<PacingState>,
    /// Those that the census has not been given yet.
    device_samples: Vec<DigestKey>,
    scratch: Scratch,
    reply: Vec<u8>,
    caps: Caps,
    facts: Facts,
    wheel: Wheel<Rc<PendingRequest>>,
    gate: SingleFlight<Rc<PendingRequest>>,
    /// Asks that Redis has not answered. They outlive their deadline, since a late grant must be refunded.
    asks: Slab<Asked>,
    /// The connections whose tickets have got their replies. The caller empties it.
    pub settled: Vec<Key>,
    /// As of the latest call that gave the time.
    now: Instant,
    /// Only windows and live audiences follow the wall clock, which may be stepped. Deadlines never do.
    unix_ms: i64,
}

impl Bidder {
    pub fn new(shared: Arc<Shared>, worker: usize, now: Instant) -> Self {
        let snapshot = shared.snapshot.load_full();
        Self {
            adapters: shared.settings.channels.iter().map(|channel| media::adapter(channel.rules)).collect(),
            caps: Caps::new(shared.clone(), worker),
            facts: Facts::new(shared.clone()),
            inbox: shared.inboxes[worker].clone(),
            pacing_states: snapshot.pacing_states.clone(),
            snapshot: snapshot.into(),
            shared,
            worker,
            device_samples: Vec::new(),
            scratch: Scratch::default(),
            reply: Vec::new(),
            wheel: Wheel::new(now),
            gate: SingleFlight::new(),
            asks: Slab::new(),
            settled: Vec::new(),
            now,
            unix_ms: 0,
        }
    }

    pub fn start_round(&mut self, now: Instant, unix_ms: i64) {
        (self.now, self.unix_ms) = (now, unix_ms);
        self.caps.windows.move_to_ms(unix_ms);
        let newest = self.shared.snapshot.load();
        if !Arc::ptr_eq(&newest, &self.snapshot) {
            self.snapshot = Arc::clone(&newest).into();
            self.pacing_states.clear();
            self.pacing_states.extend(newest.unused_pacing_states());
            let is_busy = |metrics: &&WorkerMetrics| metrics.connections_open.get() > 0;
            let busy = |workers: usize| self.shared.metrics.iter().take(workers).filter(is_busy).count() as u32;
            let (workers, turn) = (busy(usize::MAX).max(1), busy(self.worker).wrapping_add((unix_ms / 1000) as u32));
            self.pacing_states.iter_mut().for_each(|steer| steer.pace.share_out(workers, turn));
        }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Fills it in where it lies, since a query is large to move.
    pub fn read(&self, arrival: &mut Arrival, body: &[u8], authorization: Option<&[u8]>) {
        let channel = arrival.channel;
        arrival.query = self.adapters[channel].decode(body);
        arrival.sample = Sample::pick(&self.shared, channel, body, arrival.query.as_ref(), self.unix_ms);
        match &arrival.query {
            Some(query) if self.is_signed(channel, body, authorization) => {
                self.snapshot.plan.table.prefetch_places(query.ids.all());
            }
            _ => {
                arrival.query = None;
                self.adapters[channel].refuse(body, &mut arrival.refusal);
            }
        }
    }

    /// Or needs no signature.
    fn is_signed(&self, channel: usize, body: &[u8], authorization: Option<&[u8]>) -> bool {
        let Some(keys @ [_, ..]) = self.shared.credentials.signing_keys.get(channel).map(Vec::as_slice) else {
            return true;
        };
        let is_signed =
            authorization.is_some_and(|it| keys.iter().any(|key| self.adapters[channel].is_signed(body, it, key)));
        self.shared.channel_metrics[channel].of(self.worker).wrong_signatures.add((!is_signed).into());
        is_signed
    }

    /// Call for each request of a batch before any is handled.
    pub fn prefetch(&self, arrival: &Arrival) {
        arrival.query.iter().for_each(|query| self.snapshot.plan.table.prefetch_rows(query.ids.all()));
    }

    pub fn handle(&mut self, arrival: &mut Arrival, arrived: Instant, reply: &mut Vec<u8>) -> Handled {
        let (channel, snapshot) = (arrival.channel, &self.snapshot);
        let (plan, paused) = (&snapshot.plan.channels[channel], &snapshot.paused[channel]);
        let Some(query) = &mut arrival.query else {
            reply.append(&mut arrival.refusal);
            self.shared.channel_metrics[channel].of(self.worker).count(Outcome::Invalid, None);
            arrival.sample.iter_mut().for_each(|it| it.log(&self.shared, snapshot, reply, self.now - arrived));
            return Handled::Answered(None);
        };
        if self.shared.settings.hot_devices.is_some() && query.kind == Kind::Normal {
            self.device_samples.extend(query.ids.counted_key());
        }
        let device_status = snapshot.watchlist.device_status(&query.ids);
        self.shared.metrics.of(self.worker).watched_requests[device_status as usize].add(1);
        let conditions =
            Conditions { paused, pacing_states: &self.pacing_states, windows: &self.caps.windows, device_status };
        let mut decision = Decision::from_memory(&snapshot.plan, channel, conditions, query, &mut self.scratch);
        if let Some(sample) = &mut arrival.sample {
            sample.note_conditions(&plan.strategies, conditions, &self.scratch.gate_results);
            decision.notes = Some(Box::default());
        }
        if query.kind == Kind::Normal {
            snapshot.count_gate_results(channel, &self.scratch.gate_results, self.worker, &mut self.pacing_states);
        }
        if !decision.waits_for_facts() && !decision.involves_caps(plan) && arrival.sample.is_none() {
            self.conclude(snapshot, channel, query, &decision, None, reply);
            return Handled::Answered(None);
        }
        let mut request = Request {
            snapshot: snapshot.clone(),
            channel,
            arrived,
            query: std::mem::take(query),
            decision,
            is_hot: device_status == DeviceStatus::Hot,
            lookups_out: 0,
            lookup_failure: None,
            counting: Counting::NotYet,
            fallback: None,
            grant: None,
            sample: arrival.sample.take(),
        };
        let lookups = self.look_up_on_the_node(&mut request);
        let claim_can_go =
            lookups.is_empty() || !request.decision.claim_depends_on_facts(&request.snapshot.plan.channels[channel]);
        let claim = if claim_can_go { self.count_on_the_node(&mut request) } else { None };

        if !lookups.is_empty() || claim.is_some() {
            match self.reason_to_shed(&request) {
                Some(cause) => self.give_up(&mut request, cause),
                None => return Handled::Waiting(self.wait(arrival.connection, request, lookups, claim)),
            }
        }
        self.conclude_and_log(&mut request, reply);
        Handled::Answered(request.grant)
    }

    /// Waiting costs the worker more than deciding does. So one that is behind, with requests that have spent two thirds
    /// of their time in the kernel's queues, catches up by answering them from memory.
    fn reason_to_shed(&self, request: &Request) -> Option<Cause> {
        if request.deadline().saturating_duration_since(self.now) * 2 < self.now - request.arrived {
            return Some(Cause::Overload);
        }
        (self.wheel.len() >= limits::WAITS_PER_WORKER).then_some(Cause::QueueFull)
    }

    /// Takes in Redis's answers, then lets the deadlines that have passed fire.
    pub fn catch_up(&mut self, now: Instant) {
        self.now = now;
        if self.inbox.check() {
            self.expire(now.checked_sub(ANSWER_GRACE).unwrap_or(now));
            while let Some(answer) = self.inbox.take() {
                self.take_answer(answer);
            }
        }
        self.expire(now);
        self.shared.metrics.of(self.worker).waiting.set(self.wheel.len() as u64);
    }

    fn expire(&mut self, now: Instant) {
        let mut late = Vec::new();
        self.wheel.turn(now, &mut late);
        for pending_request in late {
            pending_request.timer.take();
            let Some(mut request) = pending_request.request.take() else { continue };
            if let Some(device) = request.query.ids.counted() {
                self.gate.withdraw(device, |held| Rc::ptr_eq(held, &pending_request));
            }
            self.give_up(&mut request, Cause::Deadline);
            pending_request.fallback_keys.set(request.grant.as_mut().and_then(|grant| grant.expect_late_answer()));
            self.deliver(&pending_request, request);
        }
    }

    /// Waking the shards only now is what makes batches.
    pub fn end_round(&mut self) {
        self.caps.pending_wakeups.wake();
        if !self.device_samples.is_empty() {
            // The census holds this worker's lock only to swap the list for an empty one.
            let mut given = self.shared.device_samples.of(self.worker).lock();
            self.device_samples.truncate(limits::DEVICE_SAMPLES_PER_WORKER.saturating_sub(given.len()));
            given.append(&mut self.device_samples);
        }
    }

    pub fn next_tick(&self) -> Option<Instant> {
        (self.wheel.len() > 0).then(|| self.wheel.next_tick())
    }

    /// Whether anything is waiting for the store.
    pub fn is_busy(&self) -> bool {
        self.wheel.len() > 0 || !self.asks.is_empty()
    }

    pub fn refund(&mut self, grant: Grant) {
        self.caps.refund(grant);
    }

    fn recall(&mut self, request: &mut Request) {
        let Request { snapshot, decision, query, .. } = request;
        self.caps.recall(decision, &snapshot.plan.channels[request.channel], query, snapshot.generation);
    }

    /// Returns the lookups that need Redis, and that it is worth sending there.
    fn look_up_on_the_node(&mut self, request: &mut Request) -> Vec<Question> {
        self.recall(request);
        if !request.decision.waits_for_facts() {
            return Vec::new();
        }
        let questions = self.facts.look_up(request, self.unix_ms);
        if questions.is_empty() {
            request.close_facts();
        }
        questions
    }

    /// Returns the claim, if the node cannot settle it and Redis is worth asking.
    fn count_on_the_node(&mut self, request: &mut Request) -> Option<Claim> {
        request.counting = Counting::Done;
        let claim =
            self.caps.claim(&request.decision, &request.snapshot.plan.channels[request.channel], &request.query)?;
        let version = self.caps.version(request.snapshot.generation, claim.device);
        match self.shared.store.redis() {
            Some(redis) if redis.is_up_for_device(claim.device) => {
                request.counting = Counting::Waiting;
                return Some(claim);
            }
            Some(_) => self.fall_back(request, Cause::Unavailable),
            None => match self.shared.store.local.claim(&claim) {
                Some(before) => request.grant = self.caps.settle(&mut request.decision, claim, &before, version, None),
                None => self.fall_back(request, Cause::StoreFull),
            },
        }
        None
    }

    /// Settles the counts without the store.
    fn fall_back(&mut self, request: &mut Request, cause: Cause) {
        let plan = &request.snapshot.plan.channels[request.channel];
        request.grant = self.caps.fall_back(&mut request.decision, plan, &request.query);
        (request.fallback, request.counting) = (Some(cause), Counting::Done);
    }

    /// Settles all that is still open without the store.
    fn give_up(&mut self, request: &mut Request, cause: Cause) {
        request.lookup_failure.get_or_insert(cause);
        request.close_facts();
        if request.counting != Counting::Done && request.decision.waits_for_counts() {
            self.fall_back(request, cause);
        }
    }

    fn wait(
        &mut self,
        connection: Key,
        mut request: Request,
        lookups: Vec<Question>,
        claim: Option<Claim>,
    ) -> Rc<PendingRequest> {
        let pending_request = Rc::new(PendingRequest { connection, ..PendingRequest::default() });
        pending_request.timer.set(Some(self.wheel.arm(request.deadline(), pending_request.clone())));
        for lookup in lookups {
            match self.ask(&pending_request, &request, lookup) {
                Ok(()) => request.lookups_out += 1,
                Err(cause) => request.lookup_failure = Some(cause),
            }
        }
        if let Some(claim) = claim {
            self.send_or_hold(&pending_request, &mut request, claim);
        }
        self.proceed(&pending_request, request);
        pending_request
    }

    /// Takes a waiting request as far as it can go now.
    fn proceed(&mut self, pending_request: &Rc<PendingRequest>, mut request: Request) {
        if request.lookups_out == 0 {
            request.close_facts();
            if request.counting == Counting::NotYet
                && let Some(claim) = self.count_on_the_node(&mut request)
            {
                self.send_or_hold(pending_request, &mut request, claim);
            }
            if request.counting == Counting::Done {
                return self.deliver(pending_request, request);
            }
        }
        pending_request.request.set(Some(request));
    }

    fn send_or_hold(&mut self, pending_request: &Rc<PendingRequest>, request: &mut Request, claim: Claim) {
        if self.gate.is_closed(claim.device) {
            self.gate.hold(claim.device, pending_request.clone());
        } else {
            self.send(pending_request, request, claim);
        }
    }

    fn send(&mut self, pending_request: &Rc<PendingRequest>, request: &mut Request, claim: Claim) {
        let device = claim.device;
        match self.ask(pending_request, request, Question::Claim(claim)) {
            Ok(()) => self.gate.sent(device),
            Err(cause) => self.fall_back(request, cause),
        }
    }

    fn ask(
        &mut self,
        pending_request: &Rc<PendingRequest>,
        request: &Request,
        question: Question,
    ) -> Result<(), Cause> {
        let id = question.fingerprint();
        let counts_version = self.caps.version(request.snapshot.generation, id);
        let live_version = self.shared.store.live_versions.get(id);
        let ask = Ask { question, deadline: request.deadline(), worker: self.worker, token: self.asks.vacant_key() };
        let redis = self.shared.store.redis().filter(|_| self.asks.len() < limits::WAITS_PER_WORKER);
        redis.ok_or(Cause::QueueFull)?.ask(Box::new(ask), &mut self.caps.pending_wakeups)?;
        self.asks.insert(Asked { pending_request: pending_request.clone(), counts_version, live_version });
        Ok(())
    }

    fn take_answer(&mut self, Answer { ask, numbers, receipt }: Answer) {
        let Some(Asked { pending_request, counts_version, live_version }) = self.asks.try_remove(ask.token) else {
            return;
        };
        match ask.question {
            Question::Claim(claim) => self.take_counts(&pending_request, claim, numbers, counts_version, receipt),
            lookup => {
                let Some(mut request) = pending_request.request.take() else { return };
                match numbers {
                    Ok(answers) => self.facts.learn(&mut request, &lookup, &answers, live_version),
                    Err(cause) => request.lookup_failure = Some(cause),
                }
                request.lookups_out -= 1;
                self.proceed(&pending_request, request);
            }
        }
    }

    fn take_counts(
        &mut self,
        pending_request: &Rc<PendingRequest>,
        claim: Claim,
        counts: Result<Counts, Cause>,
        version: Version,
        receipt: Receipt,
    ) {
        let device = claim.device;
        match (pending_request.request.take(), counts) {
            (Some(mut request), counts) => {
                request.counting = Counting::Done;
                match counts {
                    Ok(before) => {
                        request.grant = self.caps.settle(&mut request.decision, claim, &before, version, Some(receipt));
                    }
                    Err(cause) => self.fall_back(&mut request, cause),
                }
                self.proceed(pending_request, request);
            }
            (None, Ok(before)) => {
                self.caps.settle_late(claim, &before, version, receipt, pending_request.fallback_keys.take())
            }
            (None, Err(_)) => {}
        }

        let mut released = 0;
        while released < RELEASED_PER_ANSWER
            && let Some(held) = self.gate.release(device)
        {
            let Some(mut request) = held.request.take() else { continue };
            self.recall(&mut request);
            if let Some(claim) = self.count_on_the_node(&mut request) {
                self.send(&held, &mut request, claim);
            }
            released += usize::from(request.counting == Counting::Waiting);
            self.proceed(&held, request);
        }
        self.gate.answered(device);
    }

    fn deliver(&mut self, pending_request: &PendingRequest, mut request: Request) {
        if let Some(timer) = pending_request.timer.take() {
            self.wheel.cancel(timer);
        }
        let mut body = std::mem::take(&mut self.reply);
        body.clear();
        self.conclude_and_log(&mut request, &mut body);
        pending_request.reply.set(Some((SmallVec::from_slice(&body), request.grant)));
        self.reply = body;
        self.settled.push(pending_request.connection);
        self.shared.channel_metrics[request.channel].of(self.worker).duration.record(self.now - request.arrived);
    }

    fn conclude_and_log(&self, request: &mut Request, reply: &mut Vec<u8>) {
        let Request { snapshot, channel, arrived, query, decision, fallback, sample, .. } = request;
        self.conclude(snapshot, *channel, query, decision, *fallback, reply);
        if let Some(sample) = sample {
            sample.note_decision(snapshot, *channel, query, decision, *fallback);
            sample.log(&self.shared, snapshot, reply, self.now - *arrived);
        }
    }

    /// Encodes the reply and counts the request.
    fn conclude(
        &self,
        snapshot: &Snapshot,
        channel: usize,
        query: &Query,
        decision: &Decision,
        fallback: Option<Cause>,
        reply: &mut Vec<u8>,
    ) {
        let plan = &snapshot.plan.channels[channel];
        let verdict = decision.verdict(plan, &snapshot.paused[channel], query);
        self.adapters[channel].encode(query, &verdict, plan.channel.echo_id, reply);
        snapshot.funnels[channel].count(self.worker, query, decision, &verdict);
        self.shared.channel_metrics[channel].of(self.worker).count(Outcome::of(query, &verdict), fallback);
    }
}

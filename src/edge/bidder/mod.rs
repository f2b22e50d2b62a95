//! Takes one worker's bid requests from body to reply. Most are answered at once. The rest become a `PendingRequest`,
//! which is settled by Redis's answers or by its deadline, whichever comes first.
//!
//! The decision says what it needs. This file supplies that from the node where it can, and `waiting.rs` asks Redis
//! for the rest.

mod waiting;

use std::{rc::Rc, sync::Arc, time::Instant};

use slab::Slab;
use waiting::AskInFlight;

use super::{
    Credentials, DeviceSamples, EdgeMetrics, Published, Shared, Snapshots,
    caps::{Caps, Grant},
    facts::FactSource,
    metrics::WorkerMetrics,
    pending_request::{BidRequest, HeldSnapshot, PendingRequest},
    sample::{Sample, Sampler},
    tenant_shares::{Admitted, TenantShares},
    wheel::Wheel,
};
use crate::{
    audience::Row,
    decide::{
        BatchLookup, Cause, ChannelPlan, Claim, Conditions, Decision, DeviceStatus, Kind, Need, Outcome, PacingState,
        Query, Scratch, Verdict,
    },
    device::{DigestKey, Ids},
    hot::SingleFlight,
    limits,
    media::{self, Adapter, MediumRequest},
    net::Key,
    results::EntrantQueues,
    store::{ClaimAttempt, Inbox, Question, Store},
};

/// A request that has been read and not yet decided.
pub struct Arrival {
    pub connection: Key,
    pub channel: usize,
    /// `None` if the body is not a valid request, or lacks a signature that the channel requires.
    query: Option<Query>,
    /// The reply to send when `query` is `None`.
    refusal: Vec<u8>,
    sample: Option<Box<Sample>>,
}

impl Arrival {
    pub fn new(connection: Key, channel: usize) -> Self {
        Self { connection, channel, query: None, refusal: Vec::new(), sample: None }
    }
}

/// Whether a request was answered at once, or waits for the store.
pub enum Handled {
    /// The reply's body is in the caller's buffer.
    Answered(Option<Box<Grant>>),
    Waiting(Rc<PendingRequest>),
}

/// What a decision needs that only Redis can answer.
#[derive(Default)]
struct ForRedis {
    lookups: Vec<Question>,
    person_claims: Vec<Claim>,
    device_claim: Option<Claim>,
}

impl ForRedis {
    fn is_empty(&self) -> bool {
        self.lookups.is_empty() && self.person_claims.is_empty() && self.device_claim.is_none()
    }
}

/// Decides one worker's bid requests, and keeps those that wait for the store.
pub struct Bidder {
    snapshots: Arc<Snapshots>,
    store: Arc<dyn Store>,
    metrics: Arc<EdgeMetrics>,
    credentials: Arc<Credentials>,
    sampler: Sampler,
    /// Where the hot key detector takes the requests' devices from, or `None` if it is not in use.
    shared_device_samples: Option<Arc<DeviceSamples>>,
    entrant_queues: Arc<EntrantQueues>,
    worker: usize,
    inbox: Arc<Inbox>,
    /// The adapter of each channel. A contract is taken from the snapshot instead, since a reload may replace it.
    adapters: Vec<Arc<dyn Adapter>>,
    published: HeldSnapshot,
    /// A copy of the snapshot's pacing states, in which each allowance is what remains of this worker's part.
    pacing_states: Vec<PacingState>,
    /// The devices of this round's requests, not yet passed to the hot key detector.
    device_samples: Vec<DigestKey>,
    scratch: Scratch,
    reply: Vec<u8>,
    caps: Caps,
    fact_source: FactSource,
    tenant_shares: TenantShares,
    wheel: Wheel<Rc<PendingRequest>>,
    /// Queues a device's claims while an earlier one for the same device is with Redis.
    single_flight: SingleFlight<Rc<PendingRequest>>,
    /// Asks that Redis has not answered. They outlive their deadline, since a late grant must be refunded.
    asks: Slab<AskInFlight>,
    /// The connections whose pending requests have got their replies. The caller empties this list.
    pub settled: Vec<Key>,
    /// The time given to the latest `start_round` or `catch_up`.
    now: Instant,
    /// The wall clock, which may be stepped. Only windows and live audiences follow it. Deadlines never do.
    unix_ms: i64,
}

impl Bidder {
    pub fn new(shared: &Shared, worker: usize, now: Instant) -> Self {
        let published = shared.snapshots.current();
        Self {
            adapters: published.snapshot.plan.channels.iter().map(|plan| media::adapter(&plan.channel)).collect(),
            caps: Caps::new(shared, worker),
            fact_source: FactSource::new(shared.store.clone(), shared.settings.hot_cache_entries),
            inbox: shared.worker_control.inboxes[worker].clone(),
            pacing_states: published.snapshot.pacing_states.clone(),
            published: published.into(),
            snapshots: shared.snapshots.clone(),
            store: shared.store.clone(),
            metrics: shared.metrics.clone(),
            credentials: shared.credentials.clone(),
            sampler: Sampler { settings: shared.settings.clone(), log: shared.interaction_log.clone() },
            shared_device_samples: shared.settings.hot_devices.map(|_| shared.device_samples.clone()),
            entrant_queues: shared.entrant_queues.clone(),
            worker,
            device_samples: Vec::new(),
            scratch: Scratch::default(),
            reply: Vec::new(),
            tenant_shares: TenantShares::new(now),
            wheel: Wheel::new(now),
            single_flight: SingleFlight::new(),
            asks: Slab::new(),
            settled: Vec::new(),
            now,
            unix_ms: 0,
        }
    }

    /// Sets the time and switches to the newest snapshot. With a new snapshot, the unused pace allowances are divided
    /// among the workers that have connections.
    pub fn start_round(&mut self, now: Instant, unix_ms: i64) {
        self.now = now;
        self.unix_ms = unix_ms;
        self.caps.windows.move_to_ms(unix_ms);
        let newest = self.snapshots.peek();
        if !Arc::ptr_eq(&newest, &self.published) {
            self.published = Arc::clone(&newest).into();
            self.pacing_states.clear();
            self.pacing_states.extend(newest.usage.deduct_from(&newest.snapshot.pacing_states));
            let is_busy = |metrics: &&WorkerMetrics| metrics.connections_open.get() > 0;
            let busy = |workers: usize| self.metrics.workers.iter().take(workers).filter(is_busy).count() as u32;
            let workers = busy(usize::MAX).max(1);
            let rotation = busy(self.worker).wrapping_add((unix_ms / 1000) as u32);
            self.pacing_states
                .iter_mut()
                .for_each(|pacing_state| pacing_state.pace.divide_among_workers(workers, rotation));
        }
    }

    pub fn published(&self) -> &Published {
        &self.published
    }

    #[inline]
    fn adapter<'a>(&'a self, plan: &'a ChannelPlan, channel: usize) -> &'a dyn Adapter {
        match &plan.channel.contract {
            Some(contract) => &**contract,
            None => &*self.adapters[channel],
        }
    }

    /// Decodes the request and checks its signature. It fills in `arrival` in place, since a query is large to move.
    pub fn read(&self, arrival: &mut Arrival, request: &MediumRequest) {
        let channel = arrival.channel;
        let plan = &self.published.snapshot.plan;
        let adapter = self.adapter(&plan.channels[channel], channel);
        arrival.query = adapter.decode_with(request, Ids::default());
        arrival.sample = self.sampler.pick(channel, adapter, request, arrival.query.as_ref(), self.unix_ms);
        if arrival.query.is_none() || !self.is_authentic(channel, adapter, request) {
            arrival.query = None;
            adapter.encode_invalid(request, &mut arrival.refusal);
        }
    }

    /// Returns true if the request has the fixed headers and the signature that the channel requires, if any.
    fn is_authentic(&self, channel: usize, adapter: &dyn Adapter, request: &MediumRequest) -> bool {
        let Some(secrets) = self.credentials.channels.get(channel).filter(|secrets| !secrets.is_empty()) else {
            return true;
        };
        let keys = &secrets.signing_keys;
        let is_authentic = request.has_headers(&secrets.headers)
            && (keys.is_empty() || adapter.is_signed(request, keys, self.unix_ms));
        self.metrics.channels[channel].of(self.worker).wrong_signatures.add((!is_authentic).into());
        is_authentic
    }

    /// Returns a row of audiences for each request of the batch, in order, to pass to `handle`.
    pub fn look_up<'a>(&self, batch: &[Arrival], lookup: &'a mut BatchLookup) -> &'a mut [Row] {
        let no_ids = Ids::default();
        let requests = batch.iter().map(|it| (it.channel, it.query.as_ref().map_or(&no_ids, |query| &query.ids)));
        lookup.rows(&self.published.snapshot.plan, requests)
    }

    /// Decides a request, given its row from `look_up` in the same round. Either appends its reply's body to `reply`,
    /// or sends its questions to Redis and returns it as pending.
    pub fn handle(&mut self, arrival: &mut Arrival, row: &mut Row, arrived: Instant, reply: &mut Vec<u8>) -> Handled {
        let channel = arrival.channel;
        let Published { snapshot, usage } = &**self.published;
        let plan = &snapshot.plan.channels[channel];
        let paused = &snapshot.paused[channel];
        let Some(query) = &mut arrival.query else {
            reply.append(&mut arrival.refusal);
            self.metrics.channels[channel].of(self.worker).count(Outcome::Invalid, None);
            arrival.sample.iter_mut().for_each(|it| self.sampler.log(it, snapshot, reply, self.now - arrived));
            return Handled::Answered(None);
        };
        if self.shared_device_samples.is_some() && query.kind == Kind::Normal {
            self.device_samples.extend(query.ids.cap_key());
        }
        let device_status = snapshot.watchlist.device_status(&query.ids);
        self.metrics.workers.of(self.worker).watched_requests[device_status as usize].add(1);
        let erased_by = &snapshot.watchlist.erased_by(query.ids.all());
        let windows = &self.caps.windows;
        let conditions = Conditions { paused, pacing_states: &self.pacing_states, windows, device_status, erased_by };
        let mut decision = Decision::default();
        decision.start(&snapshot.plan, channel, conditions, query, row, &mut self.scratch);
        if let Some(sample) = &mut arrival.sample {
            sample.note_conditions(&plan.strategies, conditions, &self.scratch.gate_results);
            decision.notes = Some(Box::default());
        }
        if query.kind == Kind::Normal {
            usage.count_gate_results(channel, &self.scratch.gate_results, self.worker, &mut self.pacing_states);
        }
        if !decision.needs_the_store(plan) && arrival.sample.is_none() {
            self.conclude(&self.published, channel, query, &decision, reply);
            return Handled::Answered(None);
        }
        let mut request = BidRequest {
            published: self.published.clone(),
            channel,
            arrived,
            query: std::mem::take(query),
            decision,
            is_hot: device_status == DeviceStatus::Hot,
            grant: None,
            sample: arrival.sample.take(),
        };
        let for_redis = self.supply_from_the_node(&mut request);
        if !for_redis.is_empty() {
            match self.reason_to_shed(&request) {
                Some(cause) => self.settle_without_store(&mut request, cause),
                None => return Handled::Waiting(self.wait(arrival.connection, request.into(), for_redis)),
            }
        }
        self.conclude_and_log(&mut request, reply);
        Handled::Answered(request.grant)
    }

    /// Returns why the request must not wait for the store, if there is a reason. Waiting costs the worker more than
    /// deciding does. So a worker that is behind, with requests that have spent two thirds of their time in the
    /// kernel's queues, catches up by answering them from memory.
    fn reason_to_shed(&self, request: &BidRequest) -> Option<Cause> {
        if request.deadline().saturating_duration_since(self.now) * 2 < self.now - request.arrived {
            return Some(Cause::Overload);
        }
        (self.wheel.len() >= limits::WAITS_PER_WORKER).then_some(Cause::QueueFull)
    }

    /// Wakes the shards that were asked something, and passes on the device samples. Waking the shards only once a
    /// round lets them send the questions in batches.
    pub fn end_round(&mut self, is_busy: bool) {
        self.caps.pending_wakeups.wake(is_busy);
        if let Some(all_samples) = self.shared_device_samples.as_ref().filter(|_| !self.device_samples.is_empty()) {
            // The hot key detector holds this worker's lock only to swap the list for an empty one.
            let mut shared_samples = all_samples.of(self.worker).lock();
            self.device_samples.truncate(limits::DEVICE_SAMPLES_PER_WORKER.saturating_sub(shared_samples.len()));
            shared_samples.append(&mut self.device_samples);
        }
    }

    pub fn refund(&mut self, grant: Grant) {
        self.caps.refund(grant);
    }

    /// Supplies all that the decision needs and the node has, and returns the new needs that are left for Redis.
    fn supply_from_the_node(&mut self, request: &mut BidRequest) -> ForRedis {
        let mut for_redis = ForRedis::default();
        loop {
            let BidRequest { published, channel, query, decision, grant, .. } = request;
            let snapshot = &published.snapshot;
            let plan = &snapshot.plan.channels[*channel];
            match decision.poll(plan, query, &self.caps.windows) {
                Need::ReachedCaps { device } => {
                    self.caps.reject_reached_caps(decision, plan, device, snapshot.generation)
                }
                Need::Facts(lookups) => for_redis.lookups = self.fact_source.look_up(request, lookups, self.unix_ms),
                Need::Counts(claim) if Some(claim.device) == query.ids.cap_fingerprint() => {
                    for_redis.device_claim = self.count_on_the_node(request, claim);
                }
                Need::Counts(claim) => for_redis.person_claims.extend(self.count_on_the_node(request, claim)),
                Need::FallbackCounts(claim) => Grant::add(grant, self.caps.count_fallback(decision, claim)),
                Need::Refunds(ids) => self.caps.refund_unused(grant.as_deref_mut(), &ids),
                Need::Answers | Need::Nothing => return for_redis,
            }
        }
    }

    /// Settles or fails the claim on the node if it can. Otherwise returns it, to be sent to Redis.
    fn count_on_the_node(&mut self, request: &mut BidRequest, mut claim: Claim) -> Option<Claim> {
        self.metrics.workers.of(self.worker).cache_misses.add(1);
        let version = self.caps.version(request.published.snapshot.generation, claim.device);
        match self.store.claim(&mut claim) {
            ClaimAttempt::MustAsk(pressure) => match self.tenant_shares.admit(&claim, pressure, self.now) {
                Admitted::All => return Some(Claim { is_recheck: self.caps.is_recheck(&claim, version), ..claim }),
                Admitted::Part => {
                    let plan = &request.published.snapshot.plan.channels[request.channel];
                    request.decision.shed_tenants(claim.device, plan, |tenant| self.tenant_shares.is_heavy(tenant));
                }
                Admitted::Nothing => request.decision.fail_claim(claim.device, Cause::QueueFull),
            },
            ClaimAttempt::Failed(cause) => request.decision.fail_claim(claim.device, cause),
            ClaimAttempt::Answered(before) => {
                Grant::add(&mut request.grant, self.caps.settle(&mut request.decision, claim, &before, version, None));
            }
        }
        None
    }

    /// Finishes the decision with its fallback for all that is still open.
    fn settle_without_store(&mut self, request: &mut BidRequest, cause: Cause) {
        request.give_up(cause);
        self.supply_from_the_node(request);
    }

    fn conclude_and_log(&self, request: &mut BidRequest, reply: &mut Vec<u8>) {
        let BidRequest { published, channel, arrived, query, decision, sample, .. } = request;
        self.conclude(published, *channel, query, decision, reply);
        if let Some(sample) = sample {
            sample.note_decision(&published.snapshot, *channel, query, decision);
            self.sampler.log(sample, &published.snapshot, reply, self.now - *arrived);
        }
    }

    /// Encodes the reply and counts the request.
    fn conclude(&self, published: &Published, channel: usize, query: &Query, decision: &Decision, reply: &mut Vec<u8>) {
        let Published { snapshot, usage } = published;
        let plan = &snapshot.plan.channels[channel];
        let mut verdict = Verdict::default();
        decision.fill_verdict(plan, &mut verdict);
        self.adapter(plan, channel).encode(query, &verdict, plan.channel.echo_id, reply);
        usage.funnels[channel].count(self.worker, query, decision, &verdict);
        decision.each_entry(plan, query, self.caps.windows.now(), |entry| self.entrant_queues.push(self.worker, entry));
        self.metrics.channels[channel].of(self.worker).count(Outcome::of(query, &verdict), decision.fallback());
    }
}

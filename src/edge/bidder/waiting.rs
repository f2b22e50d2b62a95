//! Follows a request that waits for Redis: sends its questions, applies the answers, and ends the wait at the deadline.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use smallvec::SmallVec;

use super::{Bidder, ForRedis};
use crate::{
    decide::{Cause, Claim, Counts},
    edge::{
        caps::Grant,
        pending_request::{BidRequest, PendingRequest},
        reached_caps::Version,
    },
    limits,
    net::Key,
    store::{Answer, Ask, ClaimReceipt, Question},
};

/// An answer is used if the worker comes to it this soon after the deadline. Later than that, as after a stall, the
/// medium has probably stopped listening, and the grant is refunded.
const ANSWER_GRACE: Duration = Duration::from_millis(5);
/// How many of a device's queued claims are sent to the store each time one of its claims is answered.
const RELEASED_PER_ANSWER: usize = 2;

/// A question that Redis has yet to answer, with the versions of the id's data at the time it was sent.
pub(super) struct AskInFlight {
    pending_request: Rc<PendingRequest>,
    counts_version: Version,
    live_version: u32,
    /// True for the claim of the request's device, behind which others for that device are queued.
    is_single_flight: bool,
}

impl Bidder {
    /// Takes in Redis's answers, then lets the deadlines that have passed fire.
    pub fn catch_up(&mut self, now: Instant) {
        self.now = now;
        if self.inbox.take_notification() {
            self.expire(now.checked_sub(ANSWER_GRACE).unwrap_or(now));
            while let Some(answer) = self.inbox.take() {
                self.take_answer(answer);
            }
        }
        self.expire(now);
        self.metrics.workers.of(self.worker).waiting.set(self.wheel.len() as u64);
    }

    /// Answers the pending requests whose deadline has passed with their fallback.
    fn expire(&mut self, now: Instant) {
        let mut late = Vec::new();
        self.wheel.advance(now, &mut late);
        for pending_request in late {
            pending_request.timer.take();
            let Some(mut request) = pending_request.request.take() else { continue };
            if let Some(device) = request.query.ids.cap_fingerprint() {
                self.single_flight.withdraw(device, |held| Rc::ptr_eq(held, &pending_request));
            }
            self.settle_without_store(&mut request, Cause::Deadline);
            pending_request.fallback_counts.set(Grant::expect_late_answers(request.grant.as_deref_mut()));
            self.deliver(&pending_request, request);
        }
    }

    /// Returns when deadlines must next be checked, or `None` if no request is pending.
    pub fn next_tick(&self) -> Option<Instant> {
        (self.wheel.len() > 0).then(|| self.wheel.next_tick())
    }

    /// Returns true if a request is pending, or if Redis has yet to answer a question.
    pub fn is_busy(&self) -> bool {
        self.wheel.len() > 0 || !self.asks.is_empty()
    }

    /// Makes the request pending: arms its deadline, and sends its lookups and its claim.
    pub(super) fn wait(
        &mut self,
        connection: Key,
        mut request: Box<BidRequest>,
        for_redis: ForRedis,
    ) -> Rc<PendingRequest> {
        let pending_request = Rc::new(PendingRequest { connection, ..PendingRequest::default() });
        pending_request.timer.set(Some(self.wheel.arm(request.deadline(), pending_request.clone())));
        self.send_all(&pending_request, &mut request, for_redis);
        self.proceed(&pending_request, request);
        pending_request
    }

    /// Takes a pending request as far as it can go now, and delivers its reply if its decision is finished.
    fn proceed(&mut self, pending_request: &Rc<PendingRequest>, mut request: Box<BidRequest>) {
        loop {
            let for_redis = self.supply_from_the_node(&mut request);
            if for_redis.is_empty() {
                break;
            }
            self.send_all(pending_request, &mut request, for_redis);
        }
        if request.decision.is_finished() {
            self.deliver(pending_request, request);
        } else {
            pending_request.request.set(Some(request));
        }
    }

    fn send_all(&mut self, pending_request: &Rc<PendingRequest>, request: &mut BidRequest, for_redis: ForRedis) {
        for lookup in for_redis.lookups {
            if let Err(cause) = self.ask(pending_request, request, lookup) {
                request.decision.fail_lookup(cause);
            }
        }
        for claim in for_redis.person_claims {
            let key = claim.device;
            if let Err(cause) = self.ask(pending_request, request, Question::Claim(claim)) {
                request.decision.fail_claim(key, cause);
            }
        }
        if let Some(claim) = for_redis.device_claim {
            self.send_or_hold(pending_request, request, claim);
        }
    }

    /// Sends the claim to Redis, or queues the request if it must wait for another claim for the same device.
    fn send_or_hold(&mut self, pending_request: &Rc<PendingRequest>, request: &mut BidRequest, claim: Claim) {
        if self.single_flight.is_in_flight(claim.device) {
            self.single_flight.hold(claim.device, pending_request.clone());
        } else {
            self.send(pending_request, request, claim);
        }
    }

    /// Returns true if the claim is on its way. If not, it has failed.
    fn send(&mut self, pending_request: &Rc<PendingRequest>, request: &mut BidRequest, claim: Claim) -> bool {
        let device = claim.device;
        let sent = self.ask(pending_request, request, Question::Claim(claim));
        match sent {
            Ok(()) => self.single_flight.sent(device),
            Err(cause) => request.decision.fail_claim(device, cause),
        }
        sent.is_ok()
    }

    /// Queues a question for its Redis shard, and records which request the answer is for.
    fn ask(
        &mut self,
        pending_request: &Rc<PendingRequest>,
        request: &BidRequest,
        question: Question,
    ) -> Result<(), Cause> {
        let id = question.fingerprint();
        let counts_version = self.caps.version(request.published.snapshot.generation, id);
        let live_version = self.store.cache_versions().memberships.get(id);
        let is_single_flight = question.claim().is_some() && Some(id) == request.query.ids.cap_fingerprint();
        let token = self.asks.vacant_key();
        let ask = Ask { question, asked: self.now, deadline: request.deadline(), worker: self.worker, token };
        if self.asks.len() >= limits::WAITS_PER_WORKER {
            return Err(Cause::QueueFull);
        }
        self.store.ask(Box::new(ask), &mut self.caps.pending_wakeups)?;
        let pending_request = pending_request.clone();
        self.asks.insert(AskInFlight { pending_request, counts_version, live_version, is_single_flight });
        Ok(())
    }

    /// Applies an answer from Redis to the request that asked for it.
    fn take_answer(&mut self, Answer { ask, numbers, receipt }: Answer) {
        let Some(AskInFlight { pending_request, counts_version, live_version, is_single_flight }) =
            self.asks.try_remove(ask.token)
        else {
            return;
        };
        match ask.question {
            Question::Claim(claim) => {
                let device = claim.device;
                self.take_counts(&pending_request, claim, numbers, counts_version, receipt);
                if is_single_flight {
                    self.release_queued(device);
                }
            }
            lookup => {
                let Some(mut request) = pending_request.request.take() else { return };
                match numbers {
                    Ok(answers) => self.fact_source.learn(&mut request, &lookup, &answers, live_version),
                    Err(cause) => request.decision.fail_lookup(cause),
                }
                self.proceed(&pending_request, request);
            }
        }
    }

    /// Applies Redis's answer to a claim, whether on time or late.
    fn take_counts(
        &mut self,
        pending_request: &Rc<PendingRequest>,
        claim: Claim,
        counts: Result<Counts, Cause>,
        version: Version,
        receipt: ClaimReceipt,
    ) {
        match (pending_request.request.take(), counts) {
            (Some(mut request), counts) => {
                match counts {
                    Ok(before) => {
                        let grant = self.caps.settle(&mut request.decision, claim, &before, version, Some(receipt));
                        Grant::add(&mut request.grant, grant);
                    }
                    Err(cause) => request.decision.fail_claim(claim.device, cause),
                }
                self.proceed(pending_request, request);
            }
            (None, Ok(before)) => {
                let mut fallbacks = pending_request.fallback_counts.take();
                let own = fallbacks.extract_if(.., |fallback| fallback.key == claim.device).next();
                pending_request.fallback_counts.set(fallbacks);
                self.caps.settle_late(claim, &before, version, receipt, own);
            }
            (None, Err(_)) => {}
        }
    }

    /// Lets the next requests go on that were queued behind a device's claim, which has been answered.
    fn release_queued(&mut self, device: u64) {
        let mut released = 0;
        while released < RELEASED_PER_ANSWER
            && let Some(held) = self.single_flight.release(device)
        {
            let Some(mut request) = held.request.take() else { continue };
            // The answer may have shown a cap to be reached, so the held claim is made anew.
            request.decision.withdraw_claim();
            if let Some(claim) = self.supply_from_the_node(&mut request).device_claim {
                released += usize::from(self.send(&held, &mut request, claim));
            }
            self.proceed(&held, request);
        }
        self.single_flight.answered(device);
    }

    /// Stores the finished reply in the pending request, and lists its connection in `settled`.
    fn deliver(&mut self, pending_request: &PendingRequest, mut request: Box<BidRequest>) {
        if let Some(timer) = pending_request.timer.take() {
            self.wheel.cancel(timer);
        }
        let mut body = std::mem::take(&mut self.reply);
        body.clear();
        self.conclude_and_log(&mut request, &mut body);
        pending_request.reply.set(Some((SmallVec::from_slice(&body), request.grant)));
        self.reply = body;
        self.settled.push(pending_request.connection);
        self.metrics.channels[request.channel].of(self.worker).duration.record(self.now - request.arrived);
    }
}

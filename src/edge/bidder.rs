//! Takes one worker's requests from body to reply. Most are answered on the spot. The rest get a ticket, which is
//! settled by Redis's answers or by the wheel, whichever comes first.
//!
//! A request sends all its lookups at once, and its claim with them unless the claim depends on their answers.

use std::{
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::Guard;
use slab::Slab;

use super::{
    Shared,
    caps::{Caps, Grant, Version},
    figures::Outcome,
    ticket::{Counting, Request, Ticket},
    wheel::Wheel,
};
use crate::{
    decide::{Claim, Counts, Decision, Kind, Lookup, Scratch},
    hot::Gate,
    limits,
    media::{self, Adapter},
    store::{Answer, Ask, Backend, Cause, Inbox, Question, unix_now_ms},
};

/// In a long round of requests, shards are woken this often and not only at its end.
const WAKE_INTERVAL: Duration = Duration::from_micros(500);
/// Held requests of one device that each answer lets through to the store.
const RELEASED_PER_ANSWER: usize = 2;

pub enum Handled {
    /// The reply's body is in the caller's buffer.
    Answered(Option<Box<Grant>>),
    Waiting(Rc<Ticket>),
}

pub struct Bidder {
    shared: Arc<Shared>,
    worker: usize,
    inbox: Arc<Inbox>,
    adapters: Vec<&'static dyn Adapter>,
    scratch: Scratch,
    caps: Caps,
    wheel: Wheel<Rc<Ticket>>,
    gate: Gate<Rc<Ticket>>,
    /// Asks that Redis has not answered. They outlive their deadline, since a late grant must be refunded.
    asks: Slab<(Rc<Ticket>, Version)>,
    next_wake: Instant,
}

impl Bidder {
    pub fn new(shared: Arc<Shared>, worker: usize, inbox: Arc<Inbox>, now: Instant) -> Self {
        Self {
            adapters: shared.settings.channels.iter().map(|channel| media::adapter(channel.terms)).collect(),
            caps: Caps::new(shared.clone(), worker),
            shared,
            worker,
            inbox,
            scratch: Scratch::default(),
            wheel: Wheel::new(now),
            gate: Gate::new(),
            asks: Slab::new(),
            next_wake: now,
        }
    }

    pub fn handle(&mut self, channel: usize, body: &[u8], arrived: Instant, reply: &mut Vec<u8>) -> Handled {
        let snapshot = self.shared.snapshot.load();
        let query = self.adapters[channel].decode(body);
        let (is_valid, query) = (query.is_some(), query.unwrap_or_default());
        let (plan, paused) = (&snapshot.plan.channels[channel], &snapshot.paused[channel]);
        let decision = match is_valid {
            true => Decision::from_memory(plan, paused, &snapshot.plan.table, &query, &mut self.scratch),
            false => Decision::default(),
        };
        let mut request = Request {
            snapshot,
            channel,
            arrived,
            is_valid,
            query,
            decision,
            lookups_out: 0,
            lookup_failure: None,
            counting: Counting::NotYet,
            fallback: None,
            grant: None,
        };
        let lookups = self.look_up_on_the_node(&mut request);
        let claim_can_go = lookups.is_empty() || !request.decision.claim_depends_on_facts();
        let claim = if claim_can_go { self.count_on_the_node(&mut request) } else { None };

        let must_wait = !lookups.is_empty() || claim.is_some();
        let (handled, now) = if must_wait && self.wheel.len() < limits::WAITS_PER_WORKER {
            (Handled::Waiting(self.wait(request, lookups, claim)), Instant::now())
        } else {
            if must_wait {
                self.give_up(&mut request, Cause::QueueFull);
            }
            let now = self.conclude(&request, reply);
            (Handled::Answered(request.grant), now)
        };
        // monoio's own timers fire only when a worker has nothing else to run.
        if self.is_busy() {
            self.catch_up(now);
        }
        handled
    }

    /// Takes in Redis's answers, then lets the deadlines that have passed fire.
    pub fn catch_up(&mut self, now: Instant) {
        if self.inbox.check() {
            while let Some(answer) = self.inbox.take() {
                self.take_answer(answer);
            }
        }
        let mut late = Vec::new();
        self.wheel.turn(now, &mut late);
        for ticket in late {
            ticket.timer.take();
            let Some(mut request) = ticket.request.take() else { continue };
            if let Some(device) = request.query.ids.counted() {
                self.gate.withdraw(device, |held| Rc::ptr_eq(held, &ticket));
            }
            self.give_up(&mut request, Cause::Deadline);
            ticket.fallback_keys.set(request.grant.as_ref().map(|grant| grant.count_keys()).unwrap_or_default());
            self.deliver(&ticket, request);
        }
        if !self.caps.unwoken.is_empty() && now >= self.next_wake {
            self.wake_shards(now);
        }
        self.shared.figures.of(self.worker).waiting.set(self.wheel.len() as u64);
    }

    pub fn wake_shards(&mut self, now: Instant) {
        self.caps.unwoken.wake();
        self.next_wake = now + WAKE_INTERVAL;
    }

    /// Call when a round of requests starts, so that its first ask does not go out alone.
    pub fn start_round(&mut self, now: Instant) {
        self.next_wake = now + WAKE_INTERVAL;
    }

    pub fn next_tick(&self) -> Option<Instant> {
        (self.wheel.len() > 0).then(|| self.wheel.next_tick())
    }

    /// Whether anything is waiting for the store, or to be sent to it.
    pub fn is_busy(&self) -> bool {
        self.wheel.len() > 0 || !self.asks.is_empty() || !self.caps.unwoken.is_empty()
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
        let mut questions = Vec::new();
        if !request.decision.waits_for_facts() {
            return questions;
        }
        let lookups = request.decision.lookups(&request.snapshot.plan.channels[request.channel], &request.query);
        match &self.shared.store.backend {
            Backend::Embedded(embedded) => {
                let now_ms = unix_now_ms();
                lookups
                    .iter()
                    .for_each(|lookup| request.decision.learn(lookup, &embedded.live.look_up(lookup, now_ms)));
            }
            Backend::Redis(redis) => {
                // Read once, so that all of the device's ids are looked up in the same generation.
                let generations = redis.generations.load();
                let question = |lookup: Lookup| match generations.get(&lookup.audiences[0].1) {
                    _ if lookup.is_live => Ok(Question::Live(lookup)),
                    Some(&generation) => Ok(Question::Remote(lookup, generation)),
                    None => Err(Cause::AudienceMissing),
                };
                for question in lookups.into_iter().map(question) {
                    match question {
                        Ok(question) if redis.is_up_for(&question) => questions.push(question),
                        unsent => request.lookup_failure = unsent.err().or(Some(Cause::Unavailable)),
                    }
                }
            }
        }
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
                Some(before) => request.grant = self.caps.settle(&mut request.decision, claim, &before, version),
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

    fn wait(&mut self, mut request: Request, lookups: Vec<Question>, claim: Option<Claim>) -> Rc<Ticket> {
        // A thread has only a few of arc-swap's cheap guards, and the requests that do not wait need them.
        request.snapshot = Guard::from_inner(Guard::into_inner(request.snapshot));
        let ticket = Rc::new(Ticket::default());
        ticket.timer.set(Some(self.wheel.arm(request.deadline(), ticket.clone())));
        for lookup in lookups {
            match self.ask(&ticket, &request, lookup) {
                Ok(()) => request.lookups_out += 1,
                Err(cause) => request.lookup_failure = Some(cause),
            }
        }
        if let Some(claim) = claim {
            self.send_or_hold(&ticket, &mut request, claim);
        }
        self.proceed(&ticket, request);
        ticket
    }

    /// Takes a waiting request as far as it can go now.
    fn proceed(&mut self, ticket: &Rc<Ticket>, mut request: Request) {
        if request.lookups_out == 0 {
            request.close_facts();
            if request.counting == Counting::NotYet
                && let Some(claim) = self.count_on_the_node(&mut request)
            {
                self.send_or_hold(ticket, &mut request, claim);
            }
            if request.counting == Counting::Done {
                return self.deliver(ticket, request);
            }
        }
        ticket.request.set(Some(request));
    }

    fn send_or_hold(&mut self, ticket: &Rc<Ticket>, request: &mut Request, claim: Claim) {
        if self.gate.is_closed(claim.device) {
            self.gate.hold(claim.device, ticket.clone());
        } else {
            self.send(ticket, request, claim);
        }
    }

    fn send(&mut self, ticket: &Rc<Ticket>, request: &mut Request, claim: Claim) {
        let device = claim.device;
        match self.ask(ticket, request, Question::Claim(claim)) {
            Ok(()) => self.gate.sent(device),
            Err(cause) => self.fall_back(request, cause),
        }
    }

    fn ask(&mut self, ticket: &Rc<Ticket>, request: &Request, question: Question) -> Result<(), Cause> {
        let version = self.caps.version(request.snapshot.generation, request.query.ids.counted().unwrap_or(0));
        let ask = Ask { question, deadline: request.deadline(), worker: self.worker, token: self.asks.vacant_key() };
        let redis = self.shared.store.redis().filter(|_| self.asks.len() < limits::WAITS_PER_WORKER);
        redis.ok_or(Cause::QueueFull)?.ask(Box::new(ask), &mut self.caps.unwoken)?;
        self.asks.insert((ticket.clone(), version));
        Ok(())
    }

    fn take_answer(&mut self, Answer { ask, numbers }: Answer) {
        let Some((ticket, version)) = self.asks.try_remove(ask.token) else { return };
        match ask.question {
            Question::Claim(claim) => self.take_counts(&ticket, claim, numbers, version),
            Question::Live(lookup) | Question::Remote(lookup, _) => {
                let Some(mut request) = ticket.request.take() else { return };
                match numbers {
                    Ok(answers) => request.decision.learn(&lookup, &answers),
                    Err(cause) => request.lookup_failure = Some(cause),
                }
                request.lookups_out -= 1;
                self.proceed(&ticket, request);
            }
        }
    }

    fn take_counts(&mut self, ticket: &Rc<Ticket>, claim: Claim, counts: Result<Counts, Cause>, version: Version) {
        let device = claim.device;
        match (ticket.request.take(), counts) {
            (Some(mut request), counts) => {
                request.counting = Counting::Done;
                match counts {
                    Ok(before) => request.grant = self.caps.settle(&mut request.decision, claim, &before, version),
                    Err(cause) => self.fall_back(&mut request, cause),
                }
                self.proceed(ticket, request);
            }
            (None, Ok(before)) => self.caps.settle_late(claim, &before, version, &ticket.fallback_keys.take()),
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

    fn deliver(&mut self, ticket: &Ticket, request: Request) {
        if let Some(timer) = ticket.timer.take() {
            self.wheel.cancel(timer);
        }
        let mut body = Vec::with_capacity(128);
        self.conclude(&request, &mut body);
        ticket.set_reply((body, request.grant));
    }

    /// Encodes the reply and counts the request. Returns the time.
    fn conclude(&self, request: &Request, reply: &mut Vec<u8>) -> Instant {
        let Request { snapshot, channel, query, .. } = request;
        let plan = &snapshot.plan.channels[*channel];
        let verdict = request.decision.verdict(plan, &snapshot.paused[*channel], query);
        self.adapters[*channel].encode(query, &verdict, plan.channel.echo_id, reply);

        for bid in &verdict.bids {
            snapshot.bids[*channel][bid.strategy].of(self.worker).add(1);
        }
        let outcome = match query.kind {
            _ if !request.is_valid => Outcome::Invalid,
            Kind::Ping => Outcome::Ping,
            _ if verdict.bids.is_empty() && verdict.ad_prices.iter().all(Option::is_none) => Outcome::NoBid,
            _ => Outcome::Bid,
        };
        let (figures, now) = (self.shared.channel_figures[*channel].of(self.worker), Instant::now());
        figures.count(outcome, request.fallback);
        figures.duration.record(now.saturating_duration_since(request.arrived));
        now
    }
}

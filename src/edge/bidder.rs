//! Takes one worker's requests from body to reply. Most are answered on the spot. The rest get a ticket, which is
//! settled by Redis's answer or by the wheel, whichever comes first.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use arc_swap::Guard;
use slab::Slab;

use super::{
    Shared, Snapshot,
    caps::{Caps, Grant, Version},
    figures::Outcome,
    wheel::{TimerKey, Wheel},
};
use crate::{
    decide::{Claim, Decision, Kind, Query, Scratch},
    hot::Gate,
    limits,
    media::{self, Adapter},
    store::{Answer, Ask, Cause, Inbox},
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

/// A reply's body, and what it used up.
type Reply = (Vec<u8>, Option<Box<Grant>>);

#[derive(Default)]
pub struct Ticket {
    /// Until it is settled.
    request: Cell<Option<Request>>,
    timer: Cell<Option<TimerKey>>,
    /// The keys of the counts under which its fallback bid, for when Redis's answer comes after all.
    fallback_keys: Cell<Vec<u64>>,
    reply: RefCell<Option<Reply>>,
    waker: Cell<Option<Waker>>,
}

impl Ticket {
    pub fn poll_reply(&self, context: &Context) -> Poll<Reply> {
        self.reply.take().map(Poll::Ready).unwrap_or_else(|| {
            self.waker.set(Some(context.waker().clone()));
            Poll::Pending
        })
    }
}

struct Request {
    snapshot: Guard<Arc<Snapshot>>,
    channel: usize,
    arrived: Instant,
    is_valid: bool,
    query: Query,
    decision: Decision,
    fallback: Option<Cause>,
    grant: Option<Box<Grant>>,
}

impl Request {
    fn deadline(&self) -> Instant {
        self.arrived + self.snapshot.plan.channels[self.channel].channel.deadline
    }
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
        let mut request =
            Request { snapshot, channel, arrived, is_valid, query, decision, fallback: None, grant: None };

        let mut claim = self.settle_on_the_node(&mut request);
        if claim.is_some() && self.wheel.len() >= limits::WAITS_PER_WORKER {
            claim = None;
            self.fall_back(&mut request, Cause::QueueFull);
        }
        let (handled, now) = match claim {
            Some(claim) => (Handled::Waiting(self.wait(request, claim)), Instant::now()),
            None => {
                let now = self.conclude(&request, reply);
                (Handled::Answered(request.grant), now)
            }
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
            self.fall_back(&mut request, Cause::Deadline);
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

    /// Returns what Redis must be asked, if the node cannot settle the request and Redis is worth asking.
    fn settle_on_the_node(&mut self, request: &mut Request) -> Option<Claim> {
        let (plan, generation) = (&request.snapshot.plan.channels[request.channel], request.snapshot.generation);
        let claim = self.caps.recall(&mut request.decision, plan, &request.query, generation)?;
        let version = self.caps.version(generation, claim.device);
        match &self.shared.store.redis {
            Some(redis) if redis.is_up_for(claim.device) => return Some(claim),
            Some(_) => self.fall_back(request, Cause::Unavailable),
            None => match self.shared.store.local.claim(&claim) {
                Some(before) => request.grant = self.caps.settle(&mut request.decision, claim, &before, version),
                None => self.fall_back(request, Cause::StoreFull),
            },
        }
        None
    }

    fn fall_back(&mut self, request: &mut Request, cause: Cause) {
        let plan = &request.snapshot.plan.channels[request.channel];
        request.grant = self.caps.fall_back(&mut request.decision, plan, &request.query);
        request.fallback = Some(cause);
    }

    fn wait(&mut self, mut request: Request, claim: Claim) -> Rc<Ticket> {
        // A thread has only a few of arc-swap's cheap guards, and the requests that do not wait need them.
        request.snapshot = Guard::from_inner(Guard::into_inner(request.snapshot));
        let ticket = Rc::new(Ticket::default());
        ticket.timer.set(Some(self.wheel.arm(request.deadline(), ticket.clone())));
        if self.gate.is_closed(claim.device) {
            ticket.request.set(Some(request));
            self.gate.hold(claim.device, ticket.clone());
        } else {
            self.ask(&ticket, request, claim);
        }
        ticket
    }

    /// Returns false if the ask could not be queued, and the ticket has its fallback.
    fn ask(&mut self, ticket: &Rc<Ticket>, mut request: Request, claim: Claim) -> bool {
        let device = claim.device;
        let version = self.caps.version(request.snapshot.generation, device);
        let ask = Ask { claim, deadline: request.deadline(), worker: self.worker, token: self.asks.vacant_key() };
        let redis = self.shared.store.redis.as_ref().filter(|_| self.asks.len() < limits::WAITS_PER_WORKER);
        match redis.ok_or(Cause::QueueFull).and_then(|redis| redis.ask(Box::new(ask), &mut self.caps.unwoken)) {
            Ok(()) => {
                ticket.request.set(Some(request));
                self.asks.insert((ticket.clone(), version));
                self.gate.sent(device);
                true
            }
            Err(cause) => {
                self.fall_back(&mut request, cause);
                self.deliver(ticket, request);
                false
            }
        }
    }

    fn take_answer(&mut self, Answer { ask, counts }: Answer) {
        let Some((ticket, version)) = self.asks.try_remove(ask.token) else { return };
        let device = ask.claim.device;
        match (ticket.request.take(), counts) {
            (Some(mut request), counts) => {
                match counts {
                    Ok(before) => request.grant = self.caps.settle(&mut request.decision, ask.claim, &before, version),
                    Err(cause) => self.fall_back(&mut request, cause),
                }
                self.deliver(&ticket, request);
            }
            (None, Ok(before)) => self.caps.settle_late(ask.claim, &before, version, &ticket.fallback_keys.take()),
            (None, Err(_)) => {}
        }

        let mut released = 0;
        while released < RELEASED_PER_ANSWER
            && let Some(held) = self.gate.release(device)
        {
            let Some(mut request) = held.request.take() else { continue };
            match self.settle_on_the_node(&mut request) {
                Some(claim) => released += usize::from(self.ask(&held, request, claim)),
                None => self.deliver(&held, request),
            }
        }
        self.gate.answered(device);
    }

    fn deliver(&mut self, ticket: &Ticket, request: Request) {
        if let Some(timer) = ticket.timer.take() {
            self.wheel.cancel(timer);
        }
        let mut body = Vec::with_capacity(128);
        self.conclude(&request, &mut body);
        ticket.reply.replace(Some((body, request.grant)));
        if let Some(waker) = ticket.waker.take() {
            waker.wake();
        }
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

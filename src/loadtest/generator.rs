//! One thread's open loop: it sends each request of its lane when that is due, and judges the reply.
//!
//! Requests go out in order, so those that wait for a connection are only a range of numbers, and a stalled server
//! costs no memory.

use std::{
    io, mem,
    net::SocketAddr,
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    MEDIA_DEADLINE, Pool, Progress, Schedule, Target,
    connections::Connections,
    pool::request_id,
    reply_stats::{ConnectionCounts, ReplyStats, Wrong},
    schedule::Lane,
    thread_time::{Shares, ThreadTime},
};
use crate::{limits, net::Driver};

/// A request that the generator gets to later than this was delayed by the generator, whatever the server did.
pub const TOLERATED_LAG: Duration = Duration::from_millis(5);
/// How often timeouts are looked for, and progress is published.
const BACKGROUND_TASKS: Duration = Duration::from_millis(20);
/// Waking for each request would cost more than sending it. The delay that this adds counts as latency.
const SHORTEST_SLEEP: Duration = Duration::from_micros(100);
const SLEEP_WHILE_DIALLING: Duration = Duration::from_millis(1);

pub struct Load {
    pub target: Target,
    pub schedule: Schedule,
    pub connections: usize,
    pub threads: usize,
    /// Added to each latency before it is held against the media's deadline.
    pub network: Duration,
    /// For the wait for a connection, and again for the reply.
    pub timeout: Duration,
}

/// What the threads of a run have in common.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub load: &'a Load,
    pub pool: &'a Pool,
    pub address: SocketAddr,
    /// Keeps request ids apart from those of other runs.
    pub id: u64,
    pub is_interrupted: &'a AtomicBool,
}

/// Of the requests after the ramp.
#[derive(Debug)]
pub struct Outcome {
    pub reply_stats: ReplyStats,
    pub connections: ConnectionCounts,
    /// From the end of the ramp to that of the schedule, or to the last reply if that is later.
    pub elapsed: Duration,
    pub is_interrupted: bool,
    /// Requests that the generator got to later than `TOLERATED_LAG`.
    pub lagged: u64,
    pub longest_lag: Duration,
    /// The busiest thread's.
    pub time: Shares,
    pub driver: Option<Driver>,
}

impl Outcome {
    pub fn new(load: &Load) -> Self {
        let (connections, elapsed, is_interrupted, lagged, longest_lag, time, driver) = Default::default();
        let reply_stats = ReplyStats::new(MEDIA_DEADLINE.saturating_sub(load.network));
        Self { reply_stats, connections, elapsed, is_interrupted, lagged, longest_lag, time, driver }
    }

    pub fn add(&mut self, other: Self) {
        self.reply_stats.add(&other.reply_stats);
        self.connections.add(other.connections);
        self.elapsed = self.elapsed.max(other.elapsed);
        self.is_interrupted |= other.is_interrupted;
        self.lagged += other.lagged;
        self.longest_lag = self.longest_lag.max(other.longest_lag);
        self.time = if other.time.busy() > self.time.busy() { other.time } else { self.time };
        self.driver = self.driver.take().or(other.driver);
    }
}

pub struct Generator<'a> {
    run: Run<'a>,
    progress: &'a Mutex<Progress>,
    lane: Lane,
    first_measured: u64,
    end: u64,
    /// Due, and not yet sent.
    unsent: Range<u64>,
    connections: Connections,
    /// Shown as progress, and left out of the figures.
    ramp: ReplyStats,
    outcome: Outcome,
}

impl<'a> Generator<'a> {
    /// Opens this thread's connections, or as many as the server will take.
    pub fn connect(run: Run<'a>, thread: usize, progress: &'a Mutex<Progress>) -> io::Result<Self> {
        let Load { schedule, connections, threads, .. } = *run.load;
        let (connections, driver) = Connections::new(run.address, (connections - thread).div_ceil(threads))?;
        let lane = schedule.lane(thread, threads);
        let mut generator = Self {
            run,
            progress,
            lane,
            first_measured: lane.first_measured(),
            end: lane.total(),
            unsent: 0..0,
            connections,
            ramp: Outcome::new(run.load).reply_stats,
            outcome: Outcome { driver: Some(driver), ..Outcome::new(run.load) },
        };
        let (connections, mut last_gain) = (&mut generator.connections, Instant::now());
        while !connections.are_all_open()
            && last_gain.elapsed() < limits::LOAD_CONNECT_TIME
            && !run.is_interrupted.load(Relaxed)
        {
            let before = connections.counts.most_open;
            connections.open_more(Instant::now());
            if connections.counts.most_open > before {
                last_gain = Instant::now();
            }
            progress.lock().open = connections.open();
            connections.wait(SLEEP_WHILE_DIALLING, false, |_, _, _| {})?;
        }
        Ok(generator)
    }

    /// Ends at most two timeouts after the schedule does.
    pub fn run(&mut self, start: Instant) -> io::Result<Outcome> {
        let Schedule { ramp, duration, .. } = self.run.load.schedule;
        let (mut next_background_tasks, mut thread_time, mut last_due) = (start, None, ramp + duration);
        loop {
            let now = Instant::now();
            let elapsed = now - start;
            if thread_time.is_none() && elapsed >= ramp {
                thread_time = Some(ThreadTime::now());
            }
            self.notice_due(elapsed);
            if self.unsent.end < self.end && self.run.is_interrupted.load(Relaxed) {
                (self.end, last_due, self.outcome.is_interrupted) = (self.unsent.end, elapsed, true);
            }
            if now >= next_background_tasks {
                self.give_up(now, elapsed);
                self.publish(elapsed);
                next_background_tasks = now + BACKGROUND_TASKS;
            }
            self.connections.open_more(now);
            self.send(now);
            if self.unsent.start == self.end && self.connections.in_flight() == 0 {
                break;
            }
            self.wait(start, elapsed)?;
        }
        let elapsed = self.outcome.elapsed.max(last_due.saturating_sub(ramp));
        let time = thread_time.map(ThreadTime::shares_since).unwrap_or_default();
        let connections = mem::take(&mut self.connections.counts);
        Ok(Outcome { connections, elapsed, time, ..mem::replace(&mut self.outcome, Outcome::new(self.run.load)) })
    }

    /// The loop wakes for a request even when no connection is free, so any delay in noticing one is its own.
    fn notice_due(&mut self, elapsed: Duration) {
        let noticed = self.unsent.end;
        if noticed == self.end || self.lane.due(noticed) > elapsed {
            return;
        }
        self.unsent.end = self.lane.due_by(elapsed);
        let first = noticed.max(self.first_measured);
        if first < self.unsent.end {
            let lag = elapsed - self.lane.due(first);
            self.outcome.longest_lag = self.outcome.longest_lag.max(lag);
            if lag >= TOLERATED_LAG {
                self.outcome.lagged += self.lane.due_by(elapsed - TOLERATED_LAG) - first;
            }
        }
    }

    fn send(&mut self, now: Instant) {
        let Run { load, pool, id, .. } = self.run;
        while !self.unsent.is_empty() {
            let request = self.lane.request(self.unsent.start);
            let write = |out: &mut _| load.target.write_request(&pool.body(request), &request_id(id, request), out);
            if !self.connections.try_send(self.unsent.start, now, write) {
                break;
            }
            self.unsent.start += 1;
        }
    }

    fn wait(&mut self, start: Instant, elapsed: Duration) -> io::Result<()> {
        let Run { load, pool, id, .. } = self.run;
        let longest = if self.connections.are_all_open() { BACKGROUND_TASKS } else { SLEEP_WHILE_DIALLING };
        let until_due = match self.unsent.end < self.end {
            true => self.lane.due(self.unsent.end).saturating_sub(elapsed),
            false => longest,
        };
        let gather = until_due < SHORTEST_SLEEP && self.unsent.is_empty();
        self.connections.wait(until_due.clamp(SHORTEST_SLEEP, longest), gather, |place, reply, now| {
            let outcome = reply.map_err(Wrong::Connection).and_then(|reply| match reply.status {
                200 => pool.check_reply(reply.body, &request_id(id, self.lane.request(place))).map_err(Wrong::Reply),
                status => Err(Wrong::Status(status)),
            });
            let elapsed = now - start;
            let reply_stats = if place < self.first_measured { &mut self.ramp } else { &mut self.outcome.reply_stats };
            reply_stats.ended(elapsed - self.lane.due(place), outcome);
            self.outcome.elapsed = elapsed.saturating_sub(load.schedule.ramp);
        })
    }

    fn give_up(&mut self, now: Instant, elapsed: Duration) {
        let timeout = self.run.load.timeout;
        self.connections.give_up(now, timeout, |place| {
            let reply_stats = if place < self.first_measured { &mut self.ramp } else { &mut self.outcome.reply_stats };
            reply_stats.not_answered(elapsed - self.lane.due(place));
        });
        let expired = elapsed.checked_sub(timeout).map_or(0, |time| self.lane.due_by(time));
        let (from, to) = (self.unsent.start, expired.clamp(self.unsent.start, self.unsent.end));
        let ramp_end = self.first_measured.clamp(from, to);
        self.ramp.not_sent(timeout, ramp_end - from);
        self.outcome.reply_stats.not_sent(timeout, to - ramp_end);
        self.unsent.start = to;
    }

    fn publish(&self, elapsed: Duration) {
        let mut counts = self.ramp.counts;
        counts.add(self.outcome.reply_stats.counts);
        let waiting = self.unsent.end - counts.requests;
        *self.progress.lock() = Progress { elapsed: Some(elapsed), counts, open: self.connections.open(), waiting };
    }
}

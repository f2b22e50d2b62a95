//! What became of the requests.

use std::{collections::BTreeMap, fmt, io, time::Duration};

use hdrhistogram::Histogram;

use super::dialer;
use crate::media::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wrong {
    Status(u16),
    Reply(Fault),
    Connection(Fault),
}

impl fmt::Display for Wrong {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "HTTP status {status}"),
            Self::Reply(fault) | Self::Connection(fault) => f.write_str(fault),
        }
    }
}

/// Requests that have ended. None is both late and wrong, so the two add up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub requests: u64,
    pub replies: u64,
    pub bids: u64,
    pub late: u64,
    pub wrong: u64,
}

impl Counts {
    pub fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.replies += other.replies;
        self.bids += other.bids;
        self.late += other.late;
        self.wrong += other.wrong;
    }
}

#[derive(Debug, Default)]
pub struct ConnectionCounts {
    pub most_open: usize,
    pub opened: u64,
    pub closed: u64,
    pub failed: u64,
    pub first_failure: Option<String>,
    pub local_remedy: Option<&'static str>,
}

impl ConnectionCounts {
    pub fn note_failure(&mut self, error: &io::Error) {
        self.failed += 1;
        self.first_failure.get_or_insert_with(|| error.to_string());
        self.local_remedy = self.local_remedy.or(dialer::local_remedy(error));
    }

    pub fn add(&mut self, other: Self) {
        self.most_open += other.most_open;
        self.opened += other.opened;
        self.closed += other.closed;
        self.failed += other.failed;
        self.first_failure = self.first_failure.take().or(other.first_failure);
        self.local_remedy = self.local_remedy.or(other.local_remedy);
    }
}

#[derive(Debug)]
pub struct ReplyStats {
    /// The longest latency that is not late.
    allowed: Duration,
    pub counts: Counts,
    /// Of the late requests, those that were sent and got no reply, and those that found no connection.
    pub unanswered: u64,
    pub unsent: u64,
    pub faults: BTreeMap<Wrong, u64>,
    pub latency_us: Histogram<u64>,
}

impl ReplyStats {
    pub fn new(allowed: Duration) -> Self {
        let latency_us = Histogram::new(3).expect("3 significant digits are allowed");
        Self { allowed, counts: Counts::default(), unanswered: 0, unsent: 0, faults: BTreeMap::new(), latency_us }
    }

    /// The outcome says whether a right reply bids.
    pub fn ended(&mut self, latency: Duration, outcome: Result<bool, Wrong>) {
        self.record(latency, 1);
        self.counts.replies += u64::from(!matches!(outcome, Err(Wrong::Connection(_))));
        match outcome {
            Ok(bids) => {
                self.counts.bids += u64::from(bids);
                self.counts.late += u64::from(latency > self.allowed);
            }
            Err(wrong) => {
                self.counts.wrong += 1;
                *self.faults.entry(wrong).or_default() += 1;
            }
        }
    }

    pub fn not_answered(&mut self, waited: Duration) {
        self.record(waited, 1);
        self.counts.late += 1;
        self.unanswered += 1;
    }

    pub fn not_sent(&mut self, waited: Duration, requests: u64) {
        if requests > 0 {
            self.record(waited, requests);
            self.counts.late += requests;
            self.unsent += requests;
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.add(other.counts);
        self.unanswered += other.unanswered;
        self.unsent += other.unsent;
        other.faults.iter().for_each(|(&wrong, count)| *self.faults.entry(wrong).or_default() += count);
        self.latency_us.add(&other.latency_us).expect("the histogram grows as needed");
    }

    fn record(&mut self, latency: Duration, requests: u64) {
        self.counts.requests += requests;
        self.latency_us.record_n(latency.as_micros() as u64, requests).expect("the histogram grows as needed");
    }
}

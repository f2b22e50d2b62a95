//! One primary, as workers see it: a bounded queue, whether it is worth asking, and its figures.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crossbeam_queue::ArrayQueue;
use tokio::sync::Notify;

use super::{connection::Address, error::Code, job::Job};
use crate::{
    limits,
    telemetry::{Counter, Histogram},
};

/// The `kind` label of errors. Those in capitals here are Redis's own codes.
pub const ERROR_KINDS: [&str; 18] = [
    "connection",
    "stall",
    "other",
    "MOVED",
    "ASK",
    "TRYAGAIN",
    "NOSCRIPT",
    "OOM",
    "LOADING",
    "READONLY",
    "CLUSTERDOWN",
    "BUSY",
    "NOPERM",
    "NOAUTH",
    "WRONGPASS",
    "MASTERDOWN",
    "MISCONF",
    "NOREPLICAS",
];

pub struct Shard {
    pub address: Address,
    pub(super) queue: ArrayQueue<Job>,
    /// How long the queue may be when a request joins it. Refunds and retries may use all of it.
    pub(super) room: AtomicUsize,
    pub(super) wake: Notify,
    /// Connected, with its breaker closed.
    pub(super) up: AtomicBool,
    /// No longer a primary.
    pub(super) retired: AtomicBool,
    pub metrics: ShardMetrics,
}

/// Written by the shard's link alone.
#[derive(Default)]
pub struct ShardMetrics {
    pub batch_latency: Histogram,
    pub commands: Counter,
    pub errors: [Counter; ERROR_KINDS.len()],
    pub bucket_fields: Counter,
}

impl Shard {
    pub(super) fn new(address: Address) -> Self {
        Self {
            address,
            queue: ArrayQueue::new(limits::SHARD_QUEUE),
            room: AtomicUsize::new(limits::SHARD_QUEUE),
            wake: Notify::new(),
            up: AtomicBool::new(false),
            retired: AtomicBool::new(false),
            metrics: ShardMetrics::default(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.up.load(Relaxed)
    }

    pub fn queued(&self) -> usize {
        self.queue.len()
    }
}

impl ShardMetrics {
    /// Counts an error under Redis's code, if that is one of `ERROR_KINDS`, or else under `otherwise`.
    pub(super) fn count_error(&self, code: Option<Code>, otherwise: &str) {
        let place = |kind: &str| ERROR_KINDS.iter().position(|known| *known == kind);
        if let Some(place) = code.and_then(Code::name).and_then(place).or(place(otherwise)) {
            self.errors[place].add(1);
        }
    }
}

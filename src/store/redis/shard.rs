//! One Redis primary, as workers see it: a bounded queue, whether it is worth asking, and its metrics.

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

/// The state of one primary that the workers and its link share.
pub struct Shard {
    pub address: Address,
    pub(super) queue: ArrayQueue<Job>,
    /// An ask is refused once the queue is this long. Refunds and retries may use the queue's whole capacity.
    pub(super) queue_limit: AtomicUsize,
    /// Wakes the shard's link.
    pub(super) wake: Notify,
    /// True while the shard is connected and its breaker is closed.
    pub(super) up: AtomicBool,
    /// True once the server is no longer a primary.
    pub(super) retired: AtomicBool,
    pub metrics: ShardMetrics,
}

/// One shard's metrics, which only its link writes.
#[derive(Default)]
pub struct ShardMetrics {
    pub batch_latency: Histogram,
    pub commands: Counter,
    pub errors: [Counter; ERROR_KINDS.len()],
    /// The number of fields in the bucket of counts that was sampled last.
    pub bucket_fields: Counter,
}

impl Shard {
    pub(super) fn new(address: Address) -> Self {
        Self {
            address,
            queue: ArrayQueue::new(limits::SHARD_QUEUE),
            queue_limit: AtomicUsize::new(limits::SHARD_QUEUE),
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
        let index_of = |kind: &str| ERROR_KINDS.iter().position(|known| *known == kind);
        if let Some(index) = code.and_then(Code::name).and_then(index_of).or(index_of(otherwise)) {
            self.errors[index].add(1);
        }
    }
}

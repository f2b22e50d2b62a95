//! Where caps are counted: on the node, or in Redis.

mod breaker;
mod inbox;
mod local;
pub mod redis;
mod refunds;

use std::{sync::Arc, time::Instant};

pub use inbox::{Answer, Inbox};
pub use local::LocalCounts;
pub use refunds::Refunds;

use crate::decide::Claim;

pub struct Store {
    /// All counts for the embedded store; with Redis, those of fallback bids.
    pub local: LocalCounts,
    pub refunds: Arc<Refunds>,
    pub redis: Option<Arc<redis::Cluster>>,
}

/// A claim on its way to Redis and back.
#[derive(Debug)]
pub struct Ask {
    pub claim: Claim,
    pub deadline: Instant,
    pub worker: usize,
    /// The worker's own name for it.
    pub token: usize,
}

/// Why a request took its fallback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// No answer by the deadline.
    Deadline,
    /// The shard has no connection, or its breaker is open.
    Unavailable,
    /// Redis refused the command, or the connection broke under it.
    Error,
    /// Too many requests are waiting already.
    QueueFull,
    /// The embedded store holds `max_local_counts`.
    StoreFull,
}

impl Cause {
    pub const ALL: [(Self, &str); 5] = [
        (Self::Deadline, "deadline"),
        (Self::Unavailable, "unavailable"),
        (Self::Error, "error"),
        (Self::QueueFull, "queue_full"),
        (Self::StoreFull, "store_full"),
    ];
}

pub fn unix_now() -> i64 {
    jiff::Timestamp::now().as_second()
}

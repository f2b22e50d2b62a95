//! The reasons for which the store may leave a decision without an answer.

/// Why a request took its fallback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// No answer came by the deadline.
    Deadline,
    /// The shard has no connection, or its breaker is open.
    Unavailable,
    /// Redis refused the command, or the connection broke under it.
    Error,
    /// Too many requests are waiting already.
    QueueFull,
    /// The request could not have had its answer in time, so it did not ask.
    Overload,
    /// The embedded store already holds `max_local_counts` counts.
    StoreFull,
    /// Redis has lost a remote audience, or part of it.
    AudienceMissing,
}

impl Cause {
    /// Every cause with its name, in the order of the variants.
    pub const ALL: [(Self, &str); 7] = [
        (Self::Deadline, "deadline"),
        (Self::Unavailable, "unavailable"),
        (Self::Error, "error"),
        (Self::QueueFull, "queue_full"),
        (Self::Overload, "overload"),
        (Self::StoreFull, "store_full"),
        (Self::AudienceMissing, "audience_missing"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

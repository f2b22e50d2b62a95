//! Where counts, live audiences and remote audiences are: on the node, or in Redis.

mod admission;
mod breaker;
mod embedded;
mod inbox;
mod local;
mod quota;
pub mod redis;
mod tracker;
mod versions;

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result, ensure};
pub use embedded::Embedded;
pub use inbox::{Answer, Inbox};
pub use local::{Entry, LiveFull, LocalCounts, Table};
pub use quota::WriteQuota;
pub use tracker::{Event, Events, LOSSES, Tagging, Target, Tracker};
pub use versions::Versions;

use crate::{
    decide::{Claim, Lookup, Window, audience_id},
    delivery::{Exchange, kept_until},
    device::mix,
};

pub struct Store {
    /// All counts for the embedded store; with Redis, those of fallback bids.
    pub local: LocalCounts,
    /// Raised by refunds.
    pub count_versions: Arc<Versions>,
    /// Raised by this node's writes to live audiences.
    pub live_versions: Versions,
    pub tracker: Tracker,
    pub backend: Backend,
}

pub enum Backend {
    Embedded(Box<Embedded>),
    Redis(Arc<redis::Cluster>),
}

/// Ids to add to one live audience, or to remove from it.
pub struct LiveWrite<'a> {
    pub tenant: &'a str,
    pub audience: &'a str,
    /// Sorted and distinct.
    pub fingerprints: &'a [u64],
    /// Unix time. `None` removes them.
    pub expiry_ms: Option<i64>,
}

impl Store {
    pub fn redis(&self) -> Option<&Arc<redis::Cluster>> {
        if let Backend::Redis(cluster) = &self.backend { Some(cluster) } else { None }
    }

    pub fn embedded(&self) -> Option<&Embedded> {
        if let Backend::Embedded(embedded) = &self.backend { Some(embedded) } else { None }
    }

    /// Blocks until Redis has the write, or it is on disk. After an error it is safe to send it again.
    pub fn write_live(&self, write: &LiveWrite) -> Result<()> {
        let embedded = match &self.backend {
            Backend::Redis(cluster) => {
                let written = cluster.write_live(write);
                write.fingerprints.iter().for_each(|&id| self.live_versions.raise(id));
                return written;
            }
            Backend::Embedded(embedded) => embedded,
        };
        let audience = audience_id(write.tenant, write.audience);
        let members: Vec<u64> = write.fingerprints.iter().map(|&id| live_member(audience, id)).collect();
        match write.expiry_ms {
            Some(expiry_ms) => embedded.live.add(&members, expiry_ms, unix_now_ms())?,
            None => embedded.live.remove(&members),
        }
        // Checked last: if the seal comes after this, the write is among the changes that are handed over.
        ensure!(!embedded.live.table.is_sealed(), "this server is being replaced");
        embedded.save(&self.local)
    }

    /// Makes each tenant's additions, and reads the lines that it wants. May block on Redis. Do not seal the tables
    /// while it runs.
    pub fn exchange_totals(&self, exchanges: &[Exchange], now: i64) -> Vec<Option<Vec<Vec<u64>>>> {
        // The embedded store saves it, so it can never change.
        let key = |page: &Window, line: u64| mix(line ^ mix((page.start << 32 | page.end) as u64));
        let on_the_node = |Exchange { additions, wanted, .. }: &Exchange| {
            for (page, lines) in additions {
                lines
                    .iter()
                    .for_each(|(&line, &amount)| self.local.add_to_total(key(page, line), amount, kept_until(page)));
            }
            wanted
                .iter()
                .map(|(page, lines)| lines.iter().map(|&line| self.local.total(key(page, line))).collect())
                .collect()
        };
        match self.redis() {
            Some(cluster) => cluster.exchange_totals(exchanges, now),
            None => exchanges.iter().map(|exchange| (!self.is_sealed()).then(|| on_the_node(exchange))).collect(),
        }
    }

    /// The counts on the node and, with the embedded store, the live audiences.
    pub fn tables(&self) -> Vec<&Table> {
        [&self.local.table].into_iter().chain(self.embedded().map(|embedded| &embedded.live.table)).collect()
    }

    pub fn is_sealed(&self) -> bool {
        self.local.table.is_sealed()
    }

    /// Takes in a predecessor's entries for one of `tables`.
    pub fn restore(&self, table: usize, entries: impl Iterator<Item = Entry>) -> Result<()> {
        let table = *self.tables().get(table).context("there is no such table")?;
        entries.for_each(|entry| table.shard_of(entry.key).restore(entry));
        self.local.mark_used();
        Ok(())
    }

    /// Frees what has expired.
    pub fn sweep(&self, now: i64) {
        self.tables().iter().for_each(|table| table.sweep(now));
    }
}

/// Names one id in one live audience. Both stores keep it, so it can never change.
fn live_member(audience_id: u64, fingerprint: u64) -> u64 {
    mix(fingerprint ^ audience_id)
}

/// A question on its way to Redis and back.
#[derive(Debug)]
pub struct Ask {
    pub question: Question,
    pub deadline: Instant,
    pub worker: usize,
    /// The worker's own name for it.
    pub token: usize,
}

#[derive(Debug)]
pub enum Question {
    Claim(Claim),
    Live(Lookup),
    Remote(Lookup, redis::Generation),
}

impl Question {
    /// The id that it is about.
    pub fn fingerprint(&self) -> u64 {
        match self {
            Self::Claim(claim) => claim.device,
            Self::Live(lookup) | Self::Remote(lookup, _) => lookup.fingerprint,
        }
    }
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
    /// It could not have had its answer in time, so it did not ask.
    Overload,
    /// The embedded store holds `max_local_counts`.
    StoreFull,
    /// Redis has lost a remote audience, or part of it.
    AudienceMissing,
}

impl Cause {
    pub const ALL: [(Self, &str); 7] = [
        (Self::Deadline, "deadline"),
        (Self::Unavailable, "unavailable"),
        (Self::Error, "error"),
        (Self::QueueFull, "queue_full"),
        (Self::Overload, "overload"),
        (Self::StoreFull, "store_full"),
        (Self::AudienceMissing, "audience_missing"),
    ];
}

pub fn unix_now() -> i64 {
    jiff::Timestamp::now().as_second()
}

pub fn unix_now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

//! Keeps the state that outlasts a request: counts, live audiences, remote audiences and delivery totals. It is held
//! either on the node (the embedded store) or in Redis.
//!
//! A count is how much of a frequency cap one device has used in one time window, and a repeat gap is the least time
//! between two bids for a device. A claim checks a device's counts and raises them in one atomic step; the part that
//! was raised is its grant, and a refund takes a grant back if no bid was sent. A lookup asks whether an id is in some
//! audiences. Live audiences change an id at a time and their members expire, while remote audiences are imported whole
//! and are too large for a node's memory. A fingerprint is the 64-bit hash of an id. A fallback bid is one that was
//! made without an answer from Redis.

mod admission;
mod breaker;
mod embedded;
mod inbox;
mod local;
mod question;
mod quota;
pub mod redis;
mod tracker;
mod versions;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use embedded::Embedded;
pub use inbox::{Answer, Inbox};
pub use local::{Entry, LiveFull, LocalCounts, Table};
pub use question::{Ask, Question};
pub use quota::WriteQuota;
pub use tracker::{Event, Events, LOSSES, Tagging, Target, Tracker};
pub use versions::Versions;

pub use crate::decide::Cause;
use crate::{
    clock::unix_now_ms,
    decide::{Claim, Count, Counts, Lookup, Window, audience_id},
    delivery::{Exchange, kept_until},
    device::mix,
};

/// The store as the rest of the server uses it, whichever backend is configured.
pub struct Store {
    /// The counts in this node's memory: all of them with the embedded store, or those of fallback bids with Redis.
    pub local: LocalCounts,
    /// Invalidates workers' cached counts. A refund raises its device's version.
    pub count_versions: Arc<Versions>,
    /// Invalidates workers' cached memberships. This node's writes to live audiences raise the id's version.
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
    /// The ids, which must be sorted and distinct.
    pub fingerprints: &'a [u64],
    /// The Unix time at which the ids expire, or `None` to remove them.
    pub expiry_ms: Option<i64>,
}

impl Store {
    pub fn redis(&self) -> Option<&Arc<redis::Cluster>> {
        if let Backend::Redis(cluster) = &self.backend { Some(cluster) } else { None }
    }

    pub fn embedded(&self) -> Option<&Embedded> {
        if let Backend::Embedded(embedded) = &self.backend { Some(embedded) } else { None }
    }

    /// Returns the number of fallback bids that this node has made against the count. Redis has not heard of them, but
    /// they use up a cap on bids too.
    pub fn fallback_bids(&self, device: u64, count: &Count) -> u32 {
        if self.redis().is_some() && !count.is_only_checked { self.local.get(device, count) } else { 0 }
    }

    /// Lowers the limit of each of the claim's windowed counts by the fallback bids made against it.
    pub fn allow_for_fallback_bids(&self, claim: &mut Claim) {
        for count in claim.counts.iter_mut().filter(|count| count.window().is_some()) {
            count.limit = count.limit.saturating_sub(self.fallback_bids(claim.device, count));
        }
    }

    /// Adapts a claim to be counted on the node. With Redis, events are never counted on the node, so the claim raises
    /// the counts of events too, with bids standing in for them.
    pub fn to_fallback_claim(&self, mut claim: Claim) -> Claim {
        if self.redis().is_some() {
            claim.counts.iter_mut().for_each(|count| count.is_only_checked = false);
        }
        claim
    }

    /// Answers the lookups for `explain`. May block on Redis.
    pub fn peek_at_facts(&self, lookups: &[Lookup], now_ms: i64) -> Vec<Result<Counts, Cause>> {
        match &self.backend {
            Backend::Embedded(embedded) => lookups.iter().map(|it| Ok(embedded.live.look_up(it, now_ms))).collect(),
            Backend::Redis(cluster) => {
                let generations = cluster.generations.load();
                cluster.peek(lookups.iter().map(|lookup| Question::about(lookup.clone(), &generations)).collect())
            }
        }
    }

    /// Reads a claim's counts for `explain`, without raising any. May block on Redis.
    pub fn peek_at_counts(&self, claim: &Claim) -> Result<Counts, Cause> {
        match self.redis() {
            Some(cluster) => {
                cluster.peek(vec![Ok(Question::Claim(Claim { read_only: true, ..claim.clone() }))]).remove(0)
            }
            None => self.local.peek(claim).ok_or(Cause::StoreFull),
        }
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

    /// Adds to each tenant's delivery totals, and returns the totals that it wants, or `None` for a tenant whose
    /// exchange failed. May block on Redis. Do not seal the tables while it runs.
    pub fn exchange_totals(&self, exchanges: &[Exchange], now: i64) -> Vec<Option<Vec<Vec<u64>>>> {
        // The embedded store saves these keys, so the formula can never change.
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

    /// Returns the table of the node's counts and, with the embedded store, that of the live audiences.
    pub fn tables(&self) -> Vec<&Table> {
        [&self.local.table].into_iter().chain(self.embedded().map(|embedded| &embedded.live.table)).collect()
    }

    /// Returns true if the tables refuse writes because a successor is taking them over.
    pub fn is_sealed(&self) -> bool {
        self.local.table.is_sealed()
    }

    /// Loads entries from the server that this one replaces. `table` is an index into `tables`.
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

/// Returns the key of one id in one live audience. Both backends store it, so the formula can never change.
pub fn live_member(audience_id: u64, fingerprint: u64) -> u64 {
    mix(fingerprint ^ audience_id)
}

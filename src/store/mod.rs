//! Where counts, live audiences and remote audiences are: on the node, or in Redis.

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
pub use question::{Ask, Cause, Question};
pub use quota::WriteQuota;
pub use tracker::{Event, Events, LOSSES, Tagging, Target, Tracker};
pub use versions::Versions;

use crate::{
    clock::unix_now_ms,
    decide::{Claim, Count, Counts, Lookup, Window, audience_id},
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

    /// Those that Redis has not heard of use up a cap on bids too.
    pub fn fallback_bids(&self, device: u64, count: &Count) -> u32 {
        if self.redis().is_some() && !count.is_only_checked { self.local.get(device, count) } else { 0 }
    }

    pub fn allow_for_fallback_bids(&self, claim: &mut Claim) {
        for count in claim.counts.iter_mut().filter(|count| count.window().is_some()) {
            count.limit = count.limit.saturating_sub(self.fallback_bids(claim.device, count));
        }
    }

    /// Events go to Redis alone, so on the node the bids stand in for them.
    pub fn as_a_fallback(&self, mut claim: Claim) -> Claim {
        if self.redis().is_some() {
            claim.counts.iter_mut().for_each(|count| count.is_only_checked = false);
        }
        claim
    }

    /// For an explanation. May block on Redis.
    pub fn peek_at_facts(&self, lookups: &[Lookup], now_ms: i64) -> Vec<Result<Counts, Cause>> {
        match &self.backend {
            Backend::Embedded(embedded) => lookups.iter().map(|it| Ok(embedded.live.look_up(it, now_ms))).collect(),
            Backend::Redis(cluster) => {
                let generations = cluster.generations.load();
                cluster.peek(lookups.iter().map(|lookup| Question::about(lookup.clone(), &generations)).collect())
            }
        }
    }

    /// The same for a claim, of which nothing is counted.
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
pub fn live_member(audience_id: u64, fingerprint: u64) -> u64 {
    mix(fingerprint ^ audience_id)
}

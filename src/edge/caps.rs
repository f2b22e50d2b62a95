//! A worker's dealings with counts: its hot cache, the node's own table, and giving back what was not used.

use std::sync::Arc;

use super::Shared;
use crate::{
    decide::{ChannelPlan, Claim, Count, Decision, Query, Windows},
    hot::Lfu,
    store::{Store, redis::Unwoken},
};

/// Counts that were raised for a reply, to be lowered again if it is never sent.
pub struct Grant {
    claim: Claim,
    in_redis: bool,
}

impl Grant {
    fn new(claim: Claim, before: &[u32], in_redis: bool) -> Option<Box<Self>> {
        let claim = claim.into_grant(before);
        (!claim.counts.is_empty()).then(|| Box::new(Self { claim, in_redis }))
    }

    pub fn count_keys(&self) -> Vec<u64> {
        self.claim.counts.iter().map(|count| count.key(self.claim.device)).collect()
    }
}

/// What is learnt about a device holds while this stays the same. Take it before asking the store.
#[derive(Clone, Copy, PartialEq)]
pub struct Version {
    policy: u32,
    refunds: u32,
}

pub struct Caps {
    shared: Arc<Shared>,
    worker: usize,
    /// The counts known to have reached their limit. A key names its window, so none outlives it.
    reached: Lfu<Version>,
    generation: u32,
    windows: Windows,
    pub unwoken: Unwoken,
}

impl Caps {
    pub fn new(shared: Arc<Shared>, worker: usize) -> Self {
        let (reached, zone) = (Lfu::new(shared.settings.hot_cache_entries), shared.settings.timezone.clone());
        Self { shared, worker, reached, generation: 0, windows: Windows::new(zone), unwoken: Unwoken::default() }
    }

    pub fn set_time(&mut self, unix_s: i64) {
        self.windows.move_to(unix_s);
    }

    pub fn version(&self, generation: u32, device: u64) -> Version {
        Version { policy: generation, refunds: self.shared.store.count_versions.get(device) }
    }

    /// Rules out the strategies whose caps the node knows to be reached.
    pub fn recall(&mut self, decision: &mut Decision, plan: &ChannelPlan, query: &Query, generation: u32) {
        let Some(device) = query.ids.counted().filter(|_| decision.involves_caps(plan)) else { return };
        if generation > self.generation {
            self.generation = generation;
            self.reached.clear();
        }
        let (version, store, mut hit) = (self.version(generation, device), &self.shared.store, false);
        decision.refuse_reached(plan, &self.windows, |count| {
            let cached = self.reached.get(count.key(device)) == Some(&version);
            hit |= cached;
            cached || fallback_bids(store, device, count) >= count.limit
        });
        self.shared.figures.of(self.worker).cache_hits.add((hit && !decision.waits_for_counts()).into());
    }

    /// What the store must still be asked, after `recall`.
    pub fn claim(&self, decision: &Decision, plan: &ChannelPlan, query: &Query) -> Option<Claim> {
        let mut claim = decision.waits_for_counts().then(|| decision.claim(plan, query, &self.windows))??;
        for count in &mut claim.counts {
            count.limit = count.limit.saturating_sub(fallback_bids(&self.shared.store, claim.device, count));
        }
        self.shared.figures.of(self.worker).cache_misses.add(1);
        Some(claim)
    }

    /// Applies the store's answer.
    pub fn settle(
        &mut self,
        decision: &mut Decision,
        claim: Claim,
        before: &[u32],
        version: Version,
    ) -> Option<Box<Grant>> {
        decision.settle(&claim, before, &self.windows);
        self.learn(&claim, before, version);
        Grant::new(claim, before, self.shared.store.redis().is_some())
    }

    fn learn(&mut self, claim: &Claim, before: &[u32], version: Version) {
        for ((count, &before), added) in claim.counts.iter().zip(before).zip(claim.additions(before)) {
            if before.saturating_add(added.into()) >= count.limit {
                self.reached.offer(count.key(claim.device), version);
            }
        }
        self.shared.figures.of(self.worker).cache_entries.set(self.reached.len() as u64);
    }

    /// Settles without the store. A fallback bid that the node's table has no room to count is not made.
    pub fn fall_back(&mut self, decision: &mut Decision, plan: &ChannelPlan, query: &Query) -> Option<Box<Grant>> {
        decision.fall_back(plan);
        let claim = decision.claim(plan, query, &self.windows)?;
        let before = self.shared.store.local.claim(&claim)?;
        decision.settle(&claim, &before, &self.windows);
        Grant::new(claim, &before, false)
    }

    /// Deals with an answer from Redis whose request has already taken its fallback, and bid under the given counts.
    pub fn settle_late(&mut self, claim: Claim, before: &[u32], version: Version, fallback_keys: &[u64]) {
        if !claim.additions(before).contains(&true) {
            return self.learn(&claim, before, version);
        }
        let mut unused = claim.into_grant(before);
        let device = unused.device;
        // Where the fallback did bid, the count in Redis is right, and every node can see it there.
        let used: Vec<_> = unused.counts.iter().filter(|c| fallback_keys.contains(&c.key(device))).cloned().collect();
        self.shared.store.local.take_back(device, &used);
        // Until now another worker may have seen that bid in both places.
        self.shared.store.count_versions.raise(device);
        unused.counts.retain(|count| !fallback_keys.contains(&count.key(device)));
        if !unused.counts.is_empty() {
            self.refund(Grant { claim: unused, in_redis: true });
        }
    }

    pub fn refund(&mut self, grant: Grant) {
        let store = &self.shared.store;
        match store.redis().filter(|_| grant.in_redis) {
            Some(redis) => redis.refund(grant.claim, &mut self.unwoken),
            None => {
                store.local.take_back(grant.claim.device, &grant.claim.counts);
                store.count_versions.raise(grant.claim.device);
            }
        }
    }
}

/// Fallback bids that Redis has not heard of use up the cap too.
fn fallback_bids(store: &Store, device: u64, count: &Count) -> u32 {
    if store.redis().is_some() { store.local.get(device, count) } else { 0 }
}

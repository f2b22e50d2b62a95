//! Finds out whether a device is in live and remote audiences. Each such answer is a fact. It comes from the embedded
//! store, from the worker's cache of answers for hot ids, or from Redis.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Shared, pending_request::Request};
use crate::{
    decide::{Counts, Lookup},
    device::mix,
    hot::Lfu,
    store::{Backend, Cause, Question, redis::Cluster},
};

/// How stale a hot id's live answer may be, counted from before it was asked. Writes must show within a second.
const LIVE_TIME: Duration = Duration::from_millis(400);
/// Replaces `LIVE_TIME` for a device that the fleet has found hot.
const HOT_LIVE_TIME: Duration = Duration::from_secs(1);
/// Only ids asked about this often of late are cached, so ordinary devices always get a fresh answer.
const HOT_FREQUENCY: u64 = 8;

/// A cached answer to whether one id is in one audience.
struct CachedMembership {
    is_member: bool,
    /// For a live audience, when the answer expires and the id's version that it is valid for. `None` for a remote
    /// audience, since a generation of one never changes.
    validity: Option<(Instant, u32)>,
}

/// One worker's source of facts, with its cache.
pub struct Facts {
    shared: Arc<Shared>,
    hot: Lfu<CachedMembership>,
}

/// Returns the question's lookup and the cache key for each of its audiences, or `None` for a claim.
fn keys(question: &Question) -> Option<(&Lookup, impl Iterator<Item = u64>)> {
    let (lookup, generation) = match question {
        Question::Claim(_) => return None,
        Question::Live(lookup) => (lookup, 0),
        Question::Remote(lookup, generation) => (lookup, generation.number),
    };
    Some((lookup, lookup.audiences.iter().map(move |(_, audience)| mix(lookup.fingerprint ^ audience) ^ generation)))
}

impl Facts {
    pub fn new(shared: Arc<Shared>) -> Self {
        // The embedded store is as fast as a cache, so it needs none.
        let entries = if shared.store.redis().is_some() { shared.settings.hot_cache_entries } else { 1 };
        Self { hot: Lfu::new(entries), shared }
    }

    /// Answers the lookups that the node can, and returns those that it is worth sending to Redis.
    pub fn look_up(&mut self, request: &mut Request, lookups: Vec<Lookup>, now_ms: i64) -> Vec<Question> {
        match &self.shared.store.backend {
            Backend::Embedded(embedded) => {
                lookups
                    .iter()
                    .for_each(|lookup| request.decision.supply_facts(lookup, &embedded.live.look_up(lookup, now_ms)));
                Vec::new()
            }
            Backend::Redis(redis) => questions(redis, &mut self.hot, &self.shared, lookups, request),
        }
    }

    /// Applies Redis's answers to the request, and caches them if the id is hot. `version` is the id's version from
    /// before the question was sent.
    pub fn learn(&mut self, request: &mut Request, question: &Question, answers: &[u32], version: u32) {
        let Some((lookup, keys)) = keys(question) else { return };
        request.decision.supply_facts(lookup, answers);
        let validity = lookup
            .is_live
            .then_some((request.arrived + if request.is_hot { HOT_LIVE_TIME } else { LIVE_TIME }, version));
        for (key, &answer) in keys.zip(answers) {
            if request.is_hot || self.hot.frequency(key) >= HOT_FREQUENCY {
                self.hot.offer(key, CachedMembership { is_member: answer != 0, validity });
            }
        }
    }
}

/// Answers lookups from the cache, and returns the rest as questions for Redis. One that cannot be sent fails at once.
fn questions(
    redis: &Cluster,
    hot: &mut Lfu<CachedMembership>,
    shared: &Shared,
    lookups: Vec<Lookup>,
    request: &mut Request,
) -> Vec<Question> {
    // Read once, so that all of the device's ids are looked up in the same generation.
    let generations = redis.generations.load();
    let mut questions = Vec::new();
    for lookup in lookups {
        let version = shared.store.live_versions.get(lookup.fingerprint);
        let question = Question::about(lookup, &generations);
        let Ok(question) = question.inspect_err(|&cause| request.decision.fail_lookup(cause)) else { continue };
        let Some((lookup, keys)) = keys(&question) else { continue };
        let is_fresh = |entry: &&CachedMembership| {
            entry.validity.is_none_or(|(until, cached_version)| request.arrived < until && cached_version == version)
        };
        let cached: Counts = keys.filter_map(|key| Some(u32::from(hot.get(key).filter(is_fresh)?.is_member))).collect();
        if cached.len() == lookup.audiences.len() {
            request.decision.supply_facts(lookup, &cached);
        } else if redis.is_up_for(&question) {
            questions.push(question);
        } else {
            request.decision.fail_lookup(Cause::Unavailable);
        }
    }
    questions
}

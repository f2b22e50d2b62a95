//! A worker's dealings with live and remote audiences: the embedded store, and its cache of hot ids' answers.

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
/// The same for a device that the fleet has found hot.
const HOT_LIVE_TIME: Duration = Duration::from_secs(1);
/// Only ids asked about this often of late are cached, so ordinary devices always get a fresh answer.
const HOT_FREQUENCY: u64 = 8;

struct Known {
    is_member: bool,
    /// For a live audience, until when this holds, and the id's version. A remote generation never changes.
    holds: Option<(Instant, u32)>,
}

pub struct Facts {
    shared: Arc<Shared>,
    hot: Lfu<Known>,
}

/// A lookup, and for each of its audiences the key of the answer.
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
        // The embedded store is as near as a cache would be.
        let entries = if shared.store.redis().is_some() { shared.settings.hot_cache_entries } else { 1 };
        Self { hot: Lfu::new(entries), shared }
    }

    /// Answers the lookups that the node can, and returns those that it is worth sending to Redis.
    pub fn look_up(&mut self, request: &mut Request, now_ms: i64) -> Vec<Question> {
        let lookups = request.decision.lookups(&request.snapshot.plan.channels[request.channel], &request.query);
        match &self.shared.store.backend {
            Backend::Embedded(embedded) => {
                lookups
                    .iter()
                    .for_each(|lookup| request.decision.learn(lookup, &embedded.live.look_up(lookup, now_ms)));
                Vec::new()
            }
            Backend::Redis(redis) => questions(redis, &mut self.hot, &self.shared, lookups, request),
        }
    }

    /// `version` is the id's, as it was before the question was sent.
    pub fn learn(&mut self, request: &mut Request, question: &Question, answers: &[u32], version: u32) {
        let Some((lookup, keys)) = keys(question) else { return };
        request.decision.learn(lookup, answers);
        let holds = lookup
            .is_live
            .then_some((request.arrived + if request.is_hot { HOT_LIVE_TIME } else { LIVE_TIME }, version));
        for (key, &answer) in keys.zip(answers) {
            if request.is_hot || self.hot.frequency(key) >= HOT_FREQUENCY {
                self.hot.offer(key, Known { is_member: answer != 0, holds });
            }
        }
    }
}

fn questions(
    redis: &Cluster,
    hot: &mut Lfu<Known>,
    shared: &Shared,
    lookups: Vec<Lookup>,
    request: &mut Request,
) -> Vec<Question> {
    // Read once, so that all of the device's ids are looked up in the same generation.
    let (generations, mut questions) = (redis.generations.load(), Vec::new());
    for lookup in lookups {
        let version = shared.store.live_versions.get(lookup.fingerprint);
        let question = Question::about(lookup, &generations);
        let Ok(question) = question.inspect_err(|&cause| request.lookup_failure = Some(cause)) else { continue };
        let Some((lookup, keys)) = keys(&question) else { continue };
        let is_fresh =
            |known: &&Known| known.holds.is_none_or(|(until, then)| request.arrived < until && then == version);
        let cached: Counts = keys.filter_map(|key| Some(u32::from(hot.get(key).filter(is_fresh)?.is_member))).collect();
        if cached.len() == lookup.audiences.len() {
            request.decision.learn(lookup, &cached);
        } else if redis.is_up_for(&question) {
            questions.push(question);
        } else {
            request.lookup_failure = Some(Cause::Unavailable);
        }
    }
    questions
}

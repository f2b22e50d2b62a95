//! The single writes that an event or a tag needs, and how each is made on the embedded store and on Redis.

use std::sync::Arc;

use super::Event;
use crate::{
    clock::unix_now_ms,
    config::EventKind,
    decide::{Claim, Tracked, Windows},
    store::{
        Backend, Store, live_member,
        redis::{Code, Failure},
    },
};

/// One write to the store.
pub enum Step {
    /// Stores the event's id until the Unix time `until`, and finds out whether it is a repeat. `mark` is a random
    /// number that tells this call from its repeats, so the step can be tried again. `has_waited` is true once the
    /// event is in the `delivered` counter.
    CheckRepeat { event: Box<Event>, key: u64, until: i64, mark: u32, has_waited: bool },
    /// Raises a strategy's counts for one id. The claim is many times as large as this, so it is made only when the
    /// step runs.
    Count { strategy: Arc<Tracked>, kind: EventKind, id: u64, unix_ms: i64 },
    /// Adds one id to one live audience.
    Live { tenant: &'static str, audience: u64, id: u64, expiry_ms: i64 },
}

/// How one try of a step ended.
pub enum Outcome {
    Done,
    Repeat,
    /// The step has had no effect, or can safely have it twice.
    TryAgain,
    Lost(Loss),
}

/// Why a write was dropped.
#[derive(Clone, Copy)]
pub enum Loss {
    /// Redis may have counted it, so it is not sent again.
    InDoubt,
    Refused,
    StoreFull,
}

/// The name of each `Loss`, in the order of the variants.
pub const LOSSES: [&str; 3] = ["in_doubt", "refused", "store_full"];

impl Step {
    /// Returns the hash that picks the step's partition in Redis.
    pub fn fingerprint(&self) -> u64 {
        match self {
            Self::CheckRepeat { key, .. } => *key,
            Self::Count { id, .. } | Self::Live { id, .. } => *id,
        }
    }

    /// Returns the claim of a `Count` step, or an empty one for any other step.
    pub fn claim(&self, windows: &mut Windows) -> Claim {
        let Self::Count { strategy, kind, id, unix_ms } = self else { return Claim::default() };
        strategy.claim(*kind, *id, windows.move_to_ms(*unix_ms))
    }

    /// Tries the step once. `claim` is what `Step::claim` returned.
    pub async fn run(&self, store: &Store, claim: Claim) -> Outcome {
        // The membership has expired already. Written now, it could only undo a later addition.
        if matches!(self, Self::Live { expiry_ms, .. } if *expiry_ms <= unix_now_ms()) {
            return Outcome::Done;
        }
        let was_new = match &store.backend {
            Backend::Embedded(embedded) => {
                let written = match self {
                    Self::CheckRepeat { event, key, until, .. } => {
                        store.local.note_event(*key, *until, event.unix_ms / 1000)
                    }
                    Self::Count { .. } => store.local.claim(&claim).map(|_| true),
                    Self::Live { audience, id, expiry_ms, .. } => {
                        embedded.live.add_one(live_member(*audience, *id), *expiry_ms).then_some(true)
                    }
                };
                // A sealed table is worth another try, because a takeover that fails lifts the seal.
                written
                    .ok_or_else(|| if store.is_sealed() { Outcome::TryAgain } else { Outcome::Lost(Loss::StoreFull) })
            }
            Backend::Redis(redis) => {
                let written = match self {
                    Self::CheckRepeat { event, key, until, mark, .. } => {
                        redis.note_event(*key, *until, *mark, event.unix_ms / 1000).await
                    }
                    Self::Count { .. } => redis.count(claim).await.map(|()| true),
                    Self::Live { tenant, audience, id, expiry_ms } => {
                        let added = redis.add_live(tenant, *audience, *id, *expiry_ms).await;
                        store.live_versions.raise(*id);
                        added.map(|()| true)
                    }
                };
                written.map_err(|failure| self.outcome_of_failure(&failure))
            }
        };
        was_new.map_or_else(|outcome| outcome, |was_new| if was_new { Outcome::Done } else { Outcome::Repeat })
    }

    /// Decides whether the step is tried again or dropped after this failure.
    fn outcome_of_failure(&self, failure: &Failure) -> Outcome {
        match failure {
            Failure::Unanswered if matches!(self, Self::Count { .. }) => Outcome::Lost(Loss::InDoubt),
            // OOM is safe to retry, because a full server refuses a script at its first write.
            Failure::Refused(refusal) if !refusal.code.is_transient() && refusal.code != Code::Oom => {
                Outcome::Lost(Loss::Refused)
            }
            _ => Outcome::TryAgain,
        }
    }
}

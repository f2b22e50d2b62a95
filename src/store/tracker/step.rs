//! One write that an event needs, on either store.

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

pub enum Step {
    /// Finds out whether the event is a repeat. The mark tells this call from those, so it can be tried again.
    Note {
        event: Box<Event>,
        key: u64,
        until: i64,
        mark: u32,
        has_waited: bool,
    },
    /// Its claim, which is many times as large, is made when its turn comes.
    Count {
        strategy: Arc<Tracked>,
        kind: EventKind,
        id: u64,
        unix_ms: i64,
    },
    Live {
        tenant: &'static str,
        audience: u64,
        id: u64,
        expiry_ms: i64,
    },
}

pub enum Outcome {
    Done,
    Repeat,
    /// It has had no effect, or can safely have it twice.
    TryAgain,
    Lost(Loss),
}

#[derive(Clone, Copy)]
pub enum Loss {
    /// Redis may have counted it, so it is not sent again.
    InDoubt,
    Refused,
    StoreFull,
}

pub const LOSSES: [&str; 3] = ["in_doubt", "refused", "store_full"];

impl Step {
    /// What places it in Redis.
    pub fn fingerprint(&self) -> u64 {
        match self {
            Self::Note { key, .. } => *key,
            Self::Count { id, .. } | Self::Live { id, .. } => *id,
        }
    }

    /// Empty unless it counts.
    pub fn claim(&self, windows: &mut Windows) -> Claim {
        let Self::Count { strategy, kind, id, unix_ms } = self else { return Claim::default() };
        strategy.claim(*kind, *id, windows.move_to_ms(*unix_ms))
    }

    pub async fn run(&self, store: &Store, claim: Claim) -> Outcome {
        // Written now, it could only undo a later addition.
        if matches!(self, Self::Live { expiry_ms, .. } if *expiry_ms <= unix_now_ms()) {
            return Outcome::Done;
        }
        let was_new = match &store.backend {
            Backend::Embedded(embedded) => {
                let written = match self {
                    Self::Note { event, key, until, .. } => store.local.note_event(*key, *until, event.unix_ms / 1000),
                    Self::Count { .. } => store.local.claim(&claim).map(|_| true),
                    Self::Live { audience, id, expiry_ms, .. } => {
                        embedded.live.add_one(live_member(*audience, *id), *expiry_ms).then_some(true)
                    }
                };
                // A takeover that fails lifts the seal.
                written
                    .ok_or_else(|| if store.is_sealed() { Outcome::TryAgain } else { Outcome::Lost(Loss::StoreFull) })
            }
            Backend::Redis(redis) => {
                let written = match self {
                    Self::Note { event, key, until, mark, .. } => {
                        redis.note_event(*key, *until, *mark, event.unix_ms / 1000).await
                    }
                    Self::Count { .. } => redis.count(claim).await.map(|()| true),
                    Self::Live { tenant, audience, id, expiry_ms } => {
                        let added = redis.add_live(tenant, *audience, *id, *expiry_ms).await;
                        store.live_versions.raise(*id);
                        added.map(|()| true)
                    }
                };
                written.map_err(|failure| self.after(&failure))
            }
        };
        was_new.map_or_else(|outcome| outcome, |was_new| if was_new { Outcome::Done } else { Outcome::Repeat })
    }

    fn after(&self, failure: &Failure) -> Outcome {
        match failure {
            Failure::Unanswered if matches!(self, Self::Count { .. }) => Outcome::Lost(Loss::InDoubt),
            // A full server refuses a script at its first write.
            Failure::Refused(refusal) if !refusal.code.is_transient() && refusal.code != Code::Oom => {
                Outcome::Lost(Loss::Refused)
            }
            _ => Outcome::TryAgain,
        }
    }
}

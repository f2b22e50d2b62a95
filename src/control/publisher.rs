//! Changes what a running server decides by, one whole snapshot at a time.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64},
};

use arc_swap::ArcSwap;
use hashbrown::HashSet;
use parking_lot::Mutex;

use super::{
    Loaded,
    fleet::{Follower, Hottest, List},
    remote,
    steering::Controllers,
};
use crate::{
    audience::Listed,
    clock::unix_now,
    config::{Settings, Tokens},
    decide::{PacingState, Pause, Watchlist},
    delivery::Status,
    device::Digest,
    edge::{Shared, Snapshot},
    net::Driver,
    telemetry::Counter,
};

pub struct Control {
    pub shared: Arc<Shared>,
    pub drivers: Vec<Driver>,
    /// Held only for a moment, and never during I/O or logging, so that a pause or a health check never waits.
    pub(super) state: Mutex<State>,
    pub(super) one_reload_at_a_time: Mutex<()>,
    pub(super) one_edit_at_a_time: Mutex<()>,
    pub(super) one_sharing_at_a_time: Mutex<()>,
    /// Held while the files of pauses and blocked ids are written. It is true once they belong to a successor.
    pub(super) switch_files: Mutex<bool>,
    pub(super) follower: Mutex<Follower>,
    pub tokens: ArcSwap<Tokens>,
    pub hottest: ArcSwap<Hottest>,
    /// True once the node has had something to serve. It stays so, or deleting a tenant would take every node away.
    pub(super) has_been_ready: AtomicBool,
    /// It is then not ready, although it may go on answering.
    pub is_stopping: AtomicBool,
    pub reloads: ReloadMetrics,
    /// Removed, and added.
    pub live_ids_written: [AtomicU64; 2],
    /// Held through a round of steering.
    pub(super) controllers: Mutex<Controllers>,
    /// By tenant.
    pub delivery_status: ArcSwap<Vec<(&'static str, Status)>>,
}

#[derive(Clone)]
pub struct State {
    pub loaded: Arc<Loaded>,
    pub pauses: List<Pause>,
    pub blocked: List<Digest>,
    pub(super) replacement: Replacement,
    /// True if `loaded` takes account of the policies in Redis.
    pub(super) has_read_redis: bool,
}

/// How far a successor has come. It would never hear of a change to what it has read already.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Replacement {
    None,
    /// It reads the policies and audiences.
    Loading,
    /// It is about to be sent the pauses.
    Imminent,
}

impl State {
    pub(super) fn new(loaded: Loaded, pauses: List<Pause>, blocked: List<Digest>, has_read_redis: bool) -> Self {
        Self { loaded: Arc::new(loaded), pauses, blocked, replacement: Replacement::None, has_read_redis }
    }

    pub(super) fn snapshot(&self, previous: Option<&Snapshot>, settings: &Settings) -> Snapshot {
        let watchlist = Watchlist {
            hot: previous.map(|old| old.watchlist.hot.clone()).unwrap_or_default(),
            action: settings.hot_devices.map(|hot| hot.action).unwrap_or_default(),
            blocked: Arc::new(self.blocked.items.iter().map(|id| id.fingerprint()).collect()),
        };
        Snapshot {
            watchlist: watchlist.into(),
            ..Snapshot::new(self.loaded.plan.clone(), &self.pauses.items, previous, settings)
        }
    }
}

/// The start counts as a load in the last two.
#[derive(Default)]
pub struct ReloadMetrics {
    pub succeeded: Counter,
    pub failed: Counter,
    pub last_was_clean: Counter,
    pub last_clean_at: Counter,
}

impl ReloadMetrics {
    pub(super) fn count(&self, clean: bool) {
        if clean { &self.succeeded } else { &self.failed }.add(1);
        self.note(clean);
    }

    fn note(&self, clean: bool) {
        self.last_was_clean.set(clean.into());
        if clean {
            self.last_clean_at.set(unix_now() as u64);
        }
    }
}

impl Control {
    pub(super) fn new(
        shared: Arc<Shared>,
        drivers: Vec<Driver>,
        state: State,
        follower: Follower,
        tokens: Tokens,
    ) -> Self {
        let reloads = ReloadMetrics::default();
        reloads.note(state.loaded.outcome.refused.is_empty());
        Self {
            shared,
            drivers,
            switch_files: Mutex::new(false),
            has_been_ready: AtomicBool::new(false),
            state: Mutex::new(state),
            one_reload_at_a_time: Mutex::new(()),
            one_edit_at_a_time: Mutex::new(()),
            one_sharing_at_a_time: Mutex::new(()),
            follower: Mutex::new(follower),
            tokens: ArcSwap::from_pointee(tokens),
            hottest: ArcSwap::default(),
            is_stopping: AtomicBool::new(false),
            reloads,
            live_ids_written: Default::default(),
            controllers: Mutex::default(),
            delivery_status: ArcSwap::default(),
        }
    }

    pub fn state(&self) -> State {
        self.state.lock().clone()
    }

    pub(super) fn set_replacement(&self, replacement: Replacement) {
        self.state.lock().replacement = replacement;
    }

    /// May block on Redis.
    pub fn stored_audiences(&self, tenant: &str) -> Vec<Listed> {
        let (catalog, loaded) =
            (remote::catalog_for_serving(&self.shared.store, &self.shared.settings), self.state().loaded);
        let live = loaded.tenants.get(tenant).into_iter().flat_map(|tenant| tenant.policy.live.keys());
        remote::stored_audiences(tenant, live, &catalog)
    }

    pub(super) fn publish(&self, state: &State) {
        self.shared.publish(state.snapshot(Some(&self.shared.snapshot.load_full()), &self.shared.settings));
    }

    pub(super) fn publish_hot(&self, hot: HashSet<u64>) {
        let _turn = self.state.lock();
        let current = self.shared.snapshot.load_full();
        let watchlist = Watchlist { hot, action: current.watchlist.action, blocked: current.watchlist.blocked.clone() };
        self.shared.publish(Snapshot { watchlist: watchlist.into(), ..Snapshot::clone(&current) });
    }

    /// Unless the plan that they were made for has been replaced.
    pub(super) fn publish_pacing_states(&self, generation: u32, pacing_states: Vec<PacingState>) {
        let _turn = self.state.lock();
        let current = self.shared.snapshot.load_full();
        if current.generation == generation {
            self.shared.publish(Snapshot { pacing_states, ..Snapshot::clone(&current) });
        }
    }
}

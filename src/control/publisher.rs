//! Holds the control plane's state, and publishes each change to the workers as a whole new snapshot.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64},
};

use arc_swap::ArcSwap;
use hashbrown::HashSet;
use parking_lot::{Condvar, Mutex};

use super::{
    Loaded,
    fleet::{Follower, Hottest, List},
    pacing::Controllers,
    remote,
};
use crate::{
    audience::AudienceSummary,
    clock::unix_now,
    config::{Settings, Tokens},
    decide::{PacingState, Pause, Watchlist},
    delivery::Status,
    device::Digest,
    edge::{Shared, Snapshot},
    net::Driver,
    telemetry::Counter,
};

/// The handle through which the admin API, signals and background threads inspect and change a running server.
pub struct Control {
    pub shared: Arc<Shared>,
    /// The I/O driver of each worker.
    pub drivers: Vec<Driver>,
    /// Held only for a moment, and never during I/O or logging, so that a pause or a health check never waits.
    pub(super) state: Mutex<State>,
    pub(super) reload_lock: Mutex<()>,
    pub(super) edit_lock: Mutex<()>,
    /// Held while the pauses or the blocked ids are synchronized with Redis.
    pub(super) sync_lock: Mutex<()>,
    /// Held while the files of pauses and blocked ids are written. It is true once they belong to a successor.
    pub(super) switch_files: Mutex<bool>,
    /// Wakes the thread that saves those files. It is used with the lock on `state`.
    pub(super) switches_changed: Condvar,
    pub(super) follower: Mutex<Follower>,
    pub tokens: ArcSwap<Tokens>,
    /// The devices with the highest request rates, as of the last round of hot device detection.
    pub hottest: ArcSwap<Hottest>,
    /// True once the node has had something to serve. It stays true, or deleting the last tenant would make every node
    /// unready.
    pub(super) has_been_ready: AtomicBool,
    /// True once the server has begun to stop. It is then not ready, although it may go on answering.
    pub is_stopping: AtomicBool,
    pub reloads: ReloadMetrics,
    /// The number of ids removed from live audiences (index 0) and added to them (index 1).
    pub live_ids_written: [AtomicU64; 2],
    /// The delivery controllers. The lock is held through a whole round of pacing.
    pub(super) controllers: Mutex<Controllers>,
    /// Each tenant's name and delivery status, as of the last round of pacing.
    pub delivery_status: ArcSwap<Vec<(&'static str, Status)>>,
}

/// What snapshots are built from: the last load, the pauses and the blocked ids.
#[derive(Clone)]
pub struct State {
    pub loaded: Arc<Loaded>,
    pub pauses: List<Pause>,
    pub blocked: List<Digest>,
    pub(super) takeover_phase: TakeoverPhase,
    /// True if `loaded` takes account of the policies in Redis.
    pub(super) has_read_redis: bool,
}

/// How far a takeover of this server has come. Changes to what the successor has already read are refused, since it
/// would never learn of them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TakeoverPhase {
    None,
    /// The successor is reading the policies and audiences, so reloads are refused.
    Loading,
    /// The successor is about to be sent the pauses, so changes to pauses and blocked ids are refused too.
    Imminent,
}

impl State {
    /// Returns true if the files have the pauses and blocked ids that are in force.
    pub fn are_switches_saved(&self) -> bool {
        self.pauses.is_saved() && self.blocked.is_saved()
    }

    pub(super) fn new(loaded: Loaded, pauses: List<Pause>, blocked: List<Digest>, has_read_redis: bool) -> Self {
        Self { loaded: Arc::new(loaded), pauses, blocked, takeover_phase: TakeoverPhase::None, has_read_redis }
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

/// Counts reloads. A load is clean if it refused no tenant. `last_was_clean` and `last_clean_at` also take account of
/// the load at startup.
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
        self.record_last(clean);
    }

    fn record_last(&self, clean: bool) {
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
        reloads.record_last(state.loaded.outcome.refused.is_empty());
        Self {
            shared,
            drivers,
            switch_files: Mutex::new(false),
            switches_changed: Condvar::new(),
            has_been_ready: AtomicBool::new(false),
            state: Mutex::new(state),
            reload_lock: Mutex::new(()),
            edit_lock: Mutex::new(()),
            sync_lock: Mutex::new(()),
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

    pub(super) fn set_takeover_phase(&self, takeover_phase: TakeoverPhase) {
        self.state.lock().takeover_phase = takeover_phase;
    }

    /// Lists a tenant's live and remote audiences. May block on Redis.
    pub fn stored_audiences(&self, tenant: &str) -> Vec<AudienceSummary> {
        let catalog = remote::catalog_for_serving(&self.shared.store, &self.shared.settings);
        let loaded = self.state().loaded;
        let live = loaded.tenants.get(tenant).into_iter().flat_map(|tenant| tenant.policy.live.keys());
        remote::stored_audiences(tenant, live, &catalog)
    }

    pub(super) fn publish(&self, state: &State) {
        self.shared.publish(state.snapshot(Some(&self.shared.snapshot.load_full()), &self.shared.settings));
    }

    /// Publishes a snapshot with a new set of hot devices, given as fingerprints.
    pub(super) fn publish_hot(&self, hot: HashSet<u64>) {
        let _guard = self.state.lock();
        let current = self.shared.snapshot.load_full();
        let watchlist = Watchlist { hot, action: current.watchlist.action, blocked: current.watchlist.blocked.clone() };
        self.shared.publish(Snapshot { watchlist: watchlist.into(), ..Snapshot::clone(&current) });
    }

    /// Publishes a snapshot with new pacing states, unless the plan that they were made for has been replaced.
    pub(super) fn publish_pacing_states(&self, generation: u32, pacing_states: Vec<PacingState>) {
        let _guard = self.state.lock();
        let current = self.shared.snapshot.load_full();
        if current.generation == generation {
            self.shared.publish(Snapshot { pacing_states, ..Snapshot::clone(&current) });
        }
    }
}

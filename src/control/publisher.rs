//! Changes what a running server decides by, one whole snapshot at a time.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
    thread,
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::{Loaded, Outcome, remote, saved, steering::Controllers};
use crate::{
    audience::Listed,
    config::Settings,
    decide::{Pause, Steer},
    delivery::Status,
    edge::{self, Shared, Snapshot},
    net::Driver,
    store::{Store, redis::Catalog, unix_now},
    telemetry::Tally,
    text::{self, quoted},
};

pub struct Control {
    pub shared: Arc<Shared>,
    pub drivers: Vec<Driver>,
    /// Held only for a moment, so that a pause never waits for audiences to load.
    state: Mutex<State>,
    one_reload_at_a_time: Mutex<()>,
    /// It is then not ready, although it may go on answering.
    pub is_stopping: AtomicBool,
    pub reloads: ReloadFigures,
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
    pub pauses: BTreeSet<Pause>,
    replacement: Replacement,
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
    pub(super) fn new(loaded: Loaded, pauses: BTreeSet<Pause>) -> Self {
        Self { loaded: Arc::new(loaded), pauses, replacement: Replacement::None }
    }
}

/// The start counts as a load in the last two.
#[derive(Default)]
pub struct ReloadFigures {
    pub succeeded: Tally,
    pub failed: Tally,
    pub last_was_clean: Tally,
    pub last_clean_at: Tally,
}

impl ReloadFigures {
    fn note(&self, clean: bool) {
        self.last_was_clean.set(clean.into());
        if clean {
            self.last_clean_at.set(unix_now() as u64);
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum PauseError {
    #[error("{0}")]
    Unknown(String),
    #[error("this is in force, but a restart will undo it, because it could not be saved in data_dir: {0}")]
    Unsaved(std::io::Error),
    #[error("this server is being replaced; try again")]
    BeingReplaced,
}

impl Control {
    pub(super) fn new(shared: Arc<Shared>, drivers: Vec<Driver>, state: State) -> Self {
        let reloads = ReloadFigures::default();
        reloads.note(state.loaded.outcome.refused.is_empty());
        Self {
            shared,
            drivers,
            state: Mutex::new(state),
            one_reload_at_a_time: Mutex::new(()),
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

    pub(super) fn inherit_pauses(&self, pauses: BTreeSet<Pause>) {
        let mut state = self.state.lock();
        state.pauses = pauses;
        self.publish(&state);
    }

    /// A predecessor may have had another `data_dir`, or have failed to save them.
    pub(super) fn save_pauses(&self) {
        if let Err(error) = saved::write_pauses(&self.shared.settings.data_dir, &self.state.lock().pauses) {
            tracing::error!("cannot save the pauses, so a restart would change them: {error}");
        }
    }

    /// May block on Redis.
    pub fn stored_audiences(&self, tenant: &str) -> Vec<Listed> {
        let (catalog, loaded) = (catalog(&self.shared.settings, &self.shared.store), self.state().loaded);
        let live = loaded.tenants.get(tenant).into_iter().flat_map(|tenant| tenant.policy.live.keys());
        remote::stored_audiences(tenant, live, &catalog)
    }

    /// Blocks while the files are read. An error means that nothing changed.
    pub fn reload(&self) -> Result<Outcome, String> {
        let _turn = self.one_reload_at_a_time.lock();
        let State { loaded: old, replacement, .. } = self.state();
        if replacement != Replacement::None {
            let reason = "another server is taking over; reload once it is ready";
            tracing::error!("nothing was reloaded: {reason}");
            return Err(reason.into());
        }
        let loaded = load(&self.shared.settings, &self.shared.store, Some(&old));
        let clean = loaded.as_ref().is_ok_and(|loaded| loaded.outcome.refused.is_empty());
        if clean { &self.reloads.succeeded } else { &self.reloads.failed }.add(1);
        self.reloads.note(clean);
        let mut loaded = loaded.inspect_err(|reason| tracing::error!("nothing was reloaded: {reason}"))?;
        loaded.outcome.warnings.extend(self.shared.settings.change_warning().map(|warning| warning.to_string()));
        let outcome = loaded.outcome.clone();
        {
            let mut state = self.state.lock();
            state.loaded = Arc::new(loaded);
            self.publish(&state);
        }
        // A new or changed goal stops its strategy until the totals are read.
        self.steer();
        log(&outcome);

        // Be the last to hold the old plan: freeing gigabytes would stall whichever worker did it.
        let plan = old.plan.clone();
        drop(old);
        while Arc::strong_count(&plan) > 1 {
            thread::sleep(Duration::from_millis(1));
        }
        Ok(outcome)
    }

    /// Returns every pause now in force.
    pub fn set_paused(&self, target: Pause, paused: bool) -> Result<BTreeSet<Pause>, PauseError> {
        let mut state = self.state.lock();
        if state.replacement == Replacement::Imminent {
            return Err(PauseError::BeingReplaced);
        }
        // What was paused can be resumed even after it has left the files.
        if !state.pauses.contains(&target) {
            self.check_exists(&target, &state.loaded).map_err(PauseError::Unknown)?;
        }
        tracing::info!("{} {target}", if paused { "paused" } else { "resumed" });
        if paused {
            state.pauses.insert(target);
        } else {
            state.pauses.remove(&target);
        }
        self.publish(&state);
        saved::write_pauses(&self.shared.settings.data_dir, &state.pauses).map_err(PauseError::Unsaved)?;
        Ok(state.pauses.clone())
    }

    fn check_exists(&self, target: &Pause, loaded: &Loaded) -> Result<(), String> {
        let among = |what: &str, name: &str, known: Vec<&str>| match known.contains(&name) {
            true => Ok(()),
            false => Err(text::unknown(what, name, known)),
        };
        let tenants = loaded.tenants.keys().chain(loaded.outcome.refused.keys()).map(String::as_str).collect();
        match target {
            Pause::Channel { channel } => self.shared.settings.channel(channel).map(drop),
            Pause::Tenant { tenant } => among("tenant", tenant, tenants),
            Pause::Strategy { tenant, strategy } => {
                among("tenant", tenant, tenants)?;
                let strategies = loaded.tenants.get(tenant).into_iter().flat_map(|tenant| &tenant.policy.strategies);
                among("strategy", strategy, strategies.map(|strategy| strategy.name.as_str()).collect())
            }
        }
    }

    fn publish(&self, state: &State) {
        let previous = self.shared.snapshot.load_full();
        self.shared.publish(Snapshot::new(
            state.loaded.plan.clone(),
            &state.pauses,
            Some(&previous),
            &self.shared.settings,
        ));
    }

    /// Unless the plan that they were made for has been replaced.
    pub(super) fn publish_steers(&self, generation: u32, steers: Vec<Steer>) {
        let _turn = self.state.lock();
        let current = self.shared.snapshot.load_full();
        if current.generation == generation {
            self.shared.publish(Snapshot { steers, ..Snapshot::clone(&current) });
        }
    }
}

/// It runs on a thread that gives way to the workers, this server's or its predecessor's.
pub(super) fn load(settings: &Settings, store: &Store, previous: Option<&Loaded>) -> Result<Loaded, String> {
    thread::scope(|scope| {
        // TOML's parser lets a policy nest 6,400 deep. We refuse that, but freeing it takes a frame for each level.
        let loader = thread::Builder::new().name("load".into()).stack_size(16 << 20).spawn_scoped(scope, || {
            edge::give_way();
            Loaded::load(settings, previous, || catalog(settings, store))
        });
        let loader = loader.map_err(|error| format!("cannot start a thread to load on: {error}"))?;
        loader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn catalog(settings: &Settings, store: &Store) -> Catalog {
    store.redis().map(|redis| remote::catalog_for_serving(redis, settings)).unwrap_or_default()
}

pub(super) fn log(outcome: &Outcome) {
    outcome.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    for (tenant, reason) in &outcome.refused {
        reason.lines().for_each(|line| tracing::error!("tenant {} is refused: {line}", quoted(tenant)));
    }
    tracing::info!("tenants loaded: {}, refused: {}", outcome.applied.len(), outcome.refused.len());
}

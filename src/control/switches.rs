//! The switches: pauses and blocked ids, which an operator changes at once, apart from any policy.
//!
//! A change takes two steps. The first puts it in force on this node, and touches nothing but memory. The second sends
//! it to Redis and saves it. Whatever the second step could not do is tried again in the background until it works.

use std::{
    collections::{BTreeMap, BTreeSet},
    io, thread,
    time::Duration,
};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Control, Loaded,
    fleet::{List, fleet_store},
    publisher::{State, TakeoverPhase},
};
use crate::{
    config::{PolicySource, Settings},
    decide::Pause,
    device::Digest,
    limits, text,
};

/// The reason why a change to the pauses or blocked ids was refused, or is not yet shared or saved.
#[derive(Debug, thiserror::Error)]
pub enum SwitchError {
    #[error(transparent)]
    Unknown(text::UnknownWord),
    #[error("at most {} ids can be blocked; an audience has room for more", limits::BLOCKED_IDS)]
    TooMany,
    #[error(
        "this is in force, but it could not be saved in data_dir: {0}; the server keeps trying, and until that works \
         a restart will undo it"
    )]
    Unsaved(io::Error),
    #[error("this is in force on this node alone; the others get it once Redis answers: {0:#}")]
    Unshared(anyhow::Error),
    #[error("this server is being replaced; try again")]
    BeingReplaced,
}

/// Selects one of the two lists in the state: the pauses or the blocked ids.
type ListSelector<T> = fn(&mut State) -> &mut List<T>;

/// Reads the saved pauses. They are kept on disk so that a restart does not start bidding again.
pub fn read_pauses(settings: &Settings) -> Result<List<Pause>> {
    List::read("paused", &settings.data_dir, settings.policies == PolicySource::Redis)
}

pub(super) fn read_blocked(settings: &Settings) -> Result<List<Digest>> {
    List::read("blocked", &settings.data_dir, settings.is_in_a_fleet())
}

impl Control {
    /// Puts a pause in force on this node, or ends it, without blocking. Follow it with `persist_pauses`.
    pub fn set_paused(&self, target: Pause, paused: bool) -> Result<(), SwitchError> {
        self.apply_changes(
            |state| &mut state.pauses,
            |state| {
                // What was paused can be resumed even after it has left the files.
                if !state.pauses.items.contains(&target) {
                    self.check_exists(&target, &state.loaded).map_err(SwitchError::Unknown)?;
                }
                Ok([(target, paused)].into())
            },
        )
    }

    /// Blocks until the fleet and the disk have the pauses that are in force on this node.
    pub fn persist_pauses(&self) -> Result<(), SwitchError> {
        self.persist(|state| &mut state.pauses)
    }

    /// Blocks or unblocks the ids, and waits until the fleet and the disk have the change too.
    pub fn set_blocked(&self, ids: &[Digest], blocked: bool) -> Result<(), SwitchError> {
        self.apply_changes(
            |state| &mut state.blocked,
            |state| {
                let new = ids.iter().filter(|id| blocked && !state.blocked.items.contains(id)).count();
                if state.blocked.items.len() + new > limits::BLOCKED_IDS && new > 0 || ids.len() > limits::BLOCKED_IDS {
                    return Err(SwitchError::TooMany);
                }
                Ok(ids.iter().map(|&id| (id, blocked)).collect())
            },
        )?;
        tracing::info!("{} {} ids", if blocked { "blocked" } else { "unblocked" }, ids.len());
        self.persist(|state| &mut state.blocked)
    }

    /// Applies the changes to one list in memory, and publishes them to the workers.
    fn apply_changes<T: Ord + Clone + Serialize + DeserializeOwned>(
        &self,
        list: ListSelector<T>,
        changes: impl FnOnce(&State) -> Result<BTreeMap<T, bool>, SwitchError>,
    ) -> Result<(), SwitchError> {
        let mut state = self.state.lock();
        if state.takeover_phase == TakeoverPhase::Imminent {
            return Err(SwitchError::BeingReplaced);
        }
        let changes = changes(&state)?;
        list(&mut state).change(changes);
        self.publish(&state);
        Ok(())
    }

    /// Shares and saves one list. Redis comes first, so that a slow disk does not keep the change from the other nodes.
    fn persist<T: Ord + Clone + Serialize + DeserializeOwned>(&self, list: ListSelector<T>) -> Result<(), SwitchError> {
        let shared = self.share(list).map_err(SwitchError::Unshared);
        let saved = self.save(list).map_err(SwitchError::Unsaved);
        shared.and(saved)
    }

    /// Synchronizes the pauses and blocked ids with the fleet, where they are shared. Blocks on Redis.
    pub(super) fn share_switches(&self) -> Result<()> {
        let shared = self.share(|state| &mut state.pauses).and_then(|()| self.share(|state| &mut state.blocked));
        shared.context("cannot follow the fleet's pauses and blocked ids")
    }

    fn share<T: Ord + Clone + Serialize + DeserializeOwned>(&self, list: ListSelector<T>) -> Result<()> {
        let Some(fleet_store) = fleet_store(&self.shared.store).filter(|_| list(&mut self.state.lock()).is_shared())
        else {
            return Ok(());
        };
        let _guard = self.sync_lock.lock();
        let copy = list(&mut self.state.lock()).clone();
        let Some(synced) = copy.sync(fleet_store)? else { return Ok(()) };
        let mut state = self.state.lock();
        let before = state.pauses.items.clone();
        list(&mut state).adopt(synced);
        self.publish(&state);
        let after = state.pauses.items.clone();
        drop(state);
        self.switches_changed.notify_one();
        after.difference(&before).for_each(|pause| tracing::info!("paused {pause}, as the fleet has"));
        before.difference(&after).for_each(|pause| tracing::info!("resumed {pause}, as the fleet has"));
        Ok(())
    }

    /// Writes each list that has changed since it was last saved.
    pub(super) fn save_switches(&self) -> io::Result<()> {
        let pauses = self.save(|state| &mut state.pauses);
        let blocked = self.save(|state| &mut state.blocked);
        pauses.and(blocked)
    }

    /// Waits up to `interval` for a change from the fleet, and saves at once whatever is unsaved. After a failure it
    /// waits that long too, so it can be called in a loop.
    pub(super) fn save_switches_when_changed(&self, interval: Duration) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.are_switches_saved() || state.takeover_phase == TakeoverPhase::Imminent {
            self.switches_changed.wait_for(&mut state, interval);
        }
        drop(state);
        self.save_switches().inspect_err(|_| thread::sleep(interval))
    }

    fn save<T: Ord + Clone + Serialize + DeserializeOwned>(&self, list: ListSelector<T>) -> io::Result<()> {
        let is_handed_over = self.switch_files.lock();
        if *is_handed_over { Ok(()) } else { self.write_if_changed(list) }
    }

    /// Saves one list if it has changed. The caller holds `switch_files`. The state is not locked during the write.
    fn write_if_changed<T: Ord + Clone + Serialize + DeserializeOwned>(&self, list: ListSelector<T>) -> io::Result<()> {
        let copy = list(&mut self.state.lock()).clone();
        if !copy.is_saved() {
            copy.save(&self.shared.settings.data_dir)?;
            list(&mut self.state.lock()).mark_saved(&copy);
        }
        Ok(())
    }

    /// Refuses further changes, and leaves the files complete for a successor, which reads and then writes them.
    pub(super) fn hand_over_switches(&self) {
        let mut is_handed_over = self.switch_files.lock();
        self.set_takeover_phase(TakeoverPhase::Imminent);
        let pauses = self.write_if_changed(|state| &mut state.pauses);
        let blocked = self.write_if_changed(|state| &mut state.blocked);
        if let Err(error) = pauses.and(blocked) {
            tracing::error!("cannot save the pauses and blocked ids for the successor: {error}");
        }
        *is_handed_over = true;
    }

    /// Undoes `hand_over_switches` after a takeover has failed.
    pub(super) fn take_back_switches(&self) {
        *self.switch_files.lock() = false;
    }

    /// Adopts the predecessor's pauses at a takeover, and reads both lists from the disk again. The files have the
    /// predecessor's last changes, unless it had another `data_dir` or failed to save them.
    pub(super) fn inherit_pauses(&self, pauses: BTreeSet<Pause>) {
        let settings = &self.shared.settings;
        let earlier = self.state();
        let mut inherited = read_pauses(settings).unwrap_or_else(|_| earlier.pauses.clone());
        let mut blocked = read_blocked(settings).unwrap_or_else(|_| earlier.blocked.clone());
        let differences = inherited.items.symmetric_difference(&pauses);
        inherited.change(differences.map(|pause| (pause.clone(), pauses.contains(pause))).collect());
        inherited.continue_from(&earlier.pauses);
        blocked.continue_from(&earlier.blocked);
        let mut state = self.state.lock();
        state.pauses = inherited;
        state.blocked = blocked;
        self.publish(&state);
    }

    fn check_exists(&self, target: &Pause, loaded: &Loaded) -> Result<(), text::UnknownWord> {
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
}

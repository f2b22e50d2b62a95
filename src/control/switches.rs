//! What an operator changes at once, apart from any policy: pauses and blocked ids.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Control, Loaded,
    fleet::{List, board},
    publisher::{Replacement, State},
};
use crate::{
    config::{PolicySource, Settings},
    decide::Pause,
    device::Digest,
    limits, text,
};

#[derive(Debug, thiserror::Error)]
pub enum SwitchError {
    #[error("{0}")]
    Unknown(String),
    #[error("at most {} ids can be blocked; an audience has room for more", limits::BLOCKED_IDS)]
    TooMany,
    #[error("this is in force, but a restart will undo it, because it could not be saved in data_dir: {0}")]
    Unsaved(std::io::Error),
    #[error("this is in force on this node alone; the others get it once Redis answers: {0:#}")]
    Unshared(anyhow::Error),
    #[error("this server is being replaced; try again")]
    BeingReplaced,
}

type Pick<T> = fn(&mut State) -> &mut List<T>;

/// They are kept so that a restart does not start bidding again.
pub fn read_pauses(settings: &Settings) -> Result<List<Pause>> {
    List::read("paused", &settings.data_dir, settings.policies == PolicySource::Redis)
}

pub(super) fn read_blocked(settings: &Settings) -> Result<List<Digest>> {
    List::read("blocked", &settings.data_dir, settings.is_in_a_fleet())
}

impl Control {
    /// Returns every pause now in force.
    pub fn set_paused(&self, target: Pause, paused: bool) -> Result<BTreeSet<Pause>, SwitchError> {
        self.switch(
            |state| &mut state.pauses,
            |state| {
                // What was paused can be resumed even after it has left the files.
                if !state.pauses.items.contains(&target) {
                    self.check_exists(&target, &state.loaded).map_err(SwitchError::Unknown)?;
                }
                tracing::info!("{} {target}", if paused { "paused" } else { "resumed" });
                Ok([(target, paused)].into())
            },
        )?;
        Ok(BTreeSet::clone(&self.state().pauses.items))
    }

    pub fn set_blocked(&self, ids: &[Digest], blocked: bool) -> Result<(), SwitchError> {
        self.switch(
            |state| &mut state.blocked,
            |state| {
                let new = ids.iter().filter(|id| blocked && !state.blocked.items.contains(id)).count();
                if state.blocked.items.len() + new > limits::BLOCKED_IDS && new > 0 || ids.len() > limits::BLOCKED_IDS {
                    return Err(SwitchError::TooMany);
                }
                tracing::info!("{} {} ids", if blocked { "blocked" } else { "unblocked" }, ids.len());
                Ok(ids.iter().map(|&id| (id, blocked)).collect())
            },
        )
    }

    fn switch<T: Ord + Clone + Serialize + DeserializeOwned>(
        &self,
        list: Pick<T>,
        changes: impl FnOnce(&State) -> Result<BTreeMap<T, bool>, SwitchError>,
    ) -> Result<(), SwitchError> {
        let saved = {
            let mut state = self.state.lock();
            if state.replacement == Replacement::Imminent {
                return Err(SwitchError::BeingReplaced);
            }
            let changes = changes(&state)?;
            list(&mut state).change(changes);
            self.publish(&state);
            list(&mut state).save(&self.shared.settings.data_dir)
        };
        self.share(list).map_err(SwitchError::Unshared)?;
        saved.map_err(SwitchError::Unsaved)
    }

    /// Blocks on Redis, where the lists are shared.
    pub(super) fn share_switches(&self) -> Result<()> {
        let shared = self.share(|state| &mut state.pauses).and_then(|()| self.share(|state| &mut state.blocked));
        shared.context("cannot follow the fleet's pauses and blocked ids")
    }

    fn share<T: Ord + Clone + Serialize + DeserializeOwned>(&self, list: Pick<T>) -> Result<()> {
        let Some(board) = board(&self.shared.store).filter(|_| list(&mut self.state.lock()).is_shared()) else {
            return Ok(());
        };
        let _turn = self.one_sharing_at_a_time.lock();
        let ours = list(&mut self.state.lock()).clone();
        let Some(agreed) = ours.agree(board)? else { return Ok(()) };
        let mut state = self.state.lock();
        let before = state.pauses.items.clone();
        list(&mut state).adopt(agreed);
        state.pauses.items.difference(&before).for_each(|pause| tracing::info!("paused {pause}, as the fleet has"));
        before.difference(&state.pauses.items).for_each(|pause| tracing::info!("resumed {pause}, as the fleet has"));
        self.publish(&state);
        // A successor has read the files, and will write them.
        if state.replacement != Replacement::Imminent
            && let Err(error) = list(&mut state).save(&self.shared.settings.data_dir)
        {
            tracing::warn!("cannot save what the fleet has paused or blocked, for a start without Redis: {error}");
        }
        Ok(())
    }

    /// At a takeover. The predecessor's files have its last changes, unless it had another `data_dir` or failed to
    /// save them.
    pub(super) fn inherit_pauses(&self, pauses: BTreeSet<Pause>) {
        let (mut state, settings) = (self.state.lock(), &self.shared.settings);
        if let (Ok(saved_pauses), Ok(blocked)) = (read_pauses(settings), read_blocked(settings)) {
            (state.pauses, state.blocked) = (saved_pauses, blocked);
        }
        let differences = state.pauses.items.symmetric_difference(&pauses);
        let changes = differences.map(|pause| (pause.clone(), pauses.contains(pause))).collect();
        state.pauses.change(changes);
        self.publish(&state);
    }

    pub(super) fn save_pauses(&self) {
        if let Err(error) = self.state.lock().pauses.save(&self.shared.settings.data_dir) {
            tracing::error!("cannot save the pauses, so a restart would change them: {error}");
        }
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
}

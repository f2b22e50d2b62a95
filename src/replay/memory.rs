//! The latest that the log has said of one tenant. A line has only what its request needed, and a candidate may need more.

use anyhow::{Result, ensure};
use hashbrown::HashMap;

use crate::{
    decide::{ChannelPlan, Pacing, PacingState, Pause, Paused, Plan, Query, Sharing, Windows, audience_id},
    device::mix,
    interactions::Interaction,
    limits,
};

#[derive(Default)]
pub struct Memory {
    pauses: Vec<Pause>,
    /// By strategy.
    pacing_states: HashMap<String, PacingState>,
    facts: HashMap<u64, bool>,
}

/// A request is in an audience if any of its ids is, so a fact holds for those ids together.
fn fact_key(query: &Query, audience: u64) -> u64 {
    query.ids.all().iter().fold(audience, |key, &id| mix(key ^ id))
}

impl Memory {
    pub fn learn(&mut self, line: &Interaction, tenant: &str, query: &Query) -> Result<()> {
        let most = limits::REPLAYED_COUNTS;
        ensure!(
            self.facts.len() < most,
            "the log has over {most} facts, which is too many; replay fewer days at a time"
        );
        if line.policies.contains_key(tenant) {
            self.pauses.clone_from(&line.pauses);
        }
        for logged in line.pacing_states.iter().filter(|it| it.tenant == tenant) {
            let share = Sharing { rate: logged.share, boost: logged.boost };
            let steer = PacingState { as_of: 0, pace: Pacing { rate: logged.pace, ..Pacing::FREE }, share };
            self.pacing_states.insert(logged.strategy.clone(), steer);
        }
        let facts = line.facts.iter().filter(|fact| fact.tenant == tenant);
        self.facts.extend(facts.map(|fact| (fact_key(query, audience_id(tenant, &fact.audience)), fact.is_member)));
        Ok(())
    }

    pub fn paused(&self, plan: &ChannelPlan) -> Paused {
        let strategies =
            plan.strategies.iter().map(|it| self.pauses.iter().any(|pause| pause.stops(it.tenant, &it.name)));
        Paused { channel: false, strategies: strategies.collect() }
    }

    pub fn pacing_states(&self, plan: &Plan, windows: &Windows) -> Vec<PacingState> {
        let logged =
            plan.flows().map(|(strategy, _)| self.pacing_states.get(&strategy.name).copied().unwrap_or_default());
        logged.map(|steer| PacingState { as_of: windows.now(), ..steer }).collect()
    }

    pub fn is_member(&self, query: &Query, audience: u64) -> Option<bool> {
        self.facts.get(&fact_key(query, audience)).copied()
    }
}

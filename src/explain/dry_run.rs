//! Takes a request through the steps that a worker would, against the same store, and counts nothing.

use super::Scope;
use crate::{
    decide::{ChannelPlan, Conditions, Decision, DeviceStatus, GateResult, Paused, Query, Scratch, Windows},
    edge::Snapshot,
    store::{Cause, Store},
};

/// Where and when a request arrives.
pub struct ExplainContext<'a> {
    pub snapshot: &'a Snapshot,
    pub store: &'a Store,
    pub channel: usize,
    pub windows: &'a Windows,
}

/// A finished decision that changed no count, with what is needed to explain it.
pub struct DryRun {
    pub decision: Decision,
    pub paused: Paused,
    pub device_status: DeviceStatus,
    pub gate_results: Vec<(usize, GateResult)>,
    /// Why the store gave no answer, if one was needed and did not come.
    pub fallback: Option<Cause>,
}

impl DryRun {
    pub fn run(
        &ExplainContext { snapshot, store, channel, windows }: &ExplainContext,
        query: &Query,
        scope: Scope,
    ) -> Self {
        let plan = &snapshot.plan.channels[channel];
        let mut paused = snapshot.paused[channel].clone();
        if let Scope::TenantAlone(tenant) = scope {
            paused
                .strategies
                .iter_mut()
                .zip(&plan.strategies)
                .for_each(|(is_paused, it)| *is_paused |= it.tenant != tenant);
        }
        let device_status = snapshot.watchlist.device_status(&query.ids);
        let mut scratch = Scratch::default();
        let conditions = Conditions { paused: &paused, pacing_states: &snapshot.pacing_states, windows, device_status };
        let mut decision = Decision::from_memory(&snapshot.plan, channel, conditions, query, &mut scratch);
        decision.notes = Some(Box::default());
        if let Some(device) = query.ids.counted() {
            decision.reject_reached_caps(plan, windows, |count| store.fallback_bids(device, count) >= count.limit);
        }
        let facts = look_up(&mut decision, plan, query, store, windows);
        let counts = count(&mut decision, plan, query, store, windows);
        Self { decision, paused, device_status, gate_results: scratch.gate_results, fallback: facts.and(counts).err() }
    }
}

/// Reads the stored audiences that the decision waits for. Fails only if a missing answer mattered.
fn look_up(
    decision: &mut Decision,
    plan: &ChannelPlan,
    query: &Query,
    store: &Store,
    windows: &Windows,
) -> Result<(), Cause> {
    let lookups = decision.lookups(plan, query);
    let mut outcome = Ok(());
    for (lookup, answers) in lookups.iter().zip(store.peek_at_facts(&lookups, windows.now_ms())) {
        outcome = outcome.and(answers.map(|answers| decision.learn(lookup, &answers)));
    }
    if decision.apply_facts(plan, query) { Ok(()) } else { outcome }
}

/// Reads the caps' counts without adding to them. If the store fails, falls back on the node's own table as a worker
/// would, and returns the cause.
fn count(
    decision: &mut Decision,
    plan: &ChannelPlan,
    query: &Query,
    store: &Store,
    windows: &Windows,
) -> Result<(), Cause> {
    let Some(mut claim) = decision.claim(plan, query, windows) else { return Ok(()) };
    store.allow_for_fallback_bids(&mut claim);
    store.peek_at_counts(&claim).map(|before| decision.settle(&claim, &before, windows)).inspect_err(|_| {
        decision.fall_back(plan);
        if let Some(claim) = decision.claim(plan, query, windows).map(|claim| store.to_fallback_claim(claim))
            && let Some(before) = store.local.peek(&claim)
        {
            decision.settle(&claim, &before, windows);
        }
    })
}

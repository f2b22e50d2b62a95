//! Takes a request through the steps that a worker would, against the same store, and counts nothing.

use super::Scope;
use crate::{
    decide::{ChannelPlan, Conditions, Decision, Passage, Paused, Query, Scratch, Standing, Windows},
    edge::Snapshot,
    store::{Cause, Store},
};

/// Where and when a request arrives.
pub struct Scene<'a> {
    pub snapshot: &'a Snapshot,
    pub store: &'a Store,
    pub channel: usize,
    pub windows: &'a Windows,
}

pub struct Rehearsal {
    pub decision: Decision,
    pub paused: Paused,
    pub standing: Standing,
    pub passages: Vec<(usize, Passage)>,
    pub fallback: Option<Cause>,
}

impl Rehearsal {
    pub fn run(&Scene { snapshot, store, channel, windows }: &Scene, query: &Query, scope: Scope) -> Self {
        let (plan, mut paused) = (&snapshot.plan.channels[channel], snapshot.paused[channel].clone());
        if let Scope::TenantAlone(tenant) = scope {
            paused
                .strategies
                .iter_mut()
                .zip(&plan.strategies)
                .for_each(|(is_paused, it)| *is_paused |= it.tenant != tenant);
        }
        let (standing, mut scratch) = (snapshot.watchlist.standing(&query.ids), Scratch::default());
        let conditions = Conditions { paused: &paused, steers: &snapshot.steers, windows, standing };
        let mut decision = Decision::from_memory(&snapshot.plan, channel, conditions, query, &mut scratch);
        decision.notes = Some(Box::default());
        if let Some(device) = query.ids.counted() {
            decision.refuse_reached(plan, windows, |count| store.fallback_bids(device, count) >= count.limit);
        }
        let facts = look_up(&mut decision, plan, query, store, windows);
        let counts = count(&mut decision, plan, query, store, windows);
        Self { decision, paused, standing, passages: scratch.passages, fallback: facts.and(counts).err() }
    }
}

fn look_up(
    decision: &mut Decision,
    plan: &ChannelPlan,
    query: &Query,
    store: &Store,
    windows: &Windows,
) -> Result<(), Cause> {
    let (lookups, mut outcome) = (decision.lookups(plan, query), Ok(()));
    for (lookup, answers) in lookups.iter().zip(store.peek_at_facts(&lookups, windows.now_ms())) {
        outcome = outcome.and(answers.map(|answers| decision.learn(lookup, &answers)));
    }
    if decision.close_facts(plan, query) { Ok(()) } else { outcome }
}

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
        if let Some(claim) = decision.claim(plan, query, windows).map(|claim| store.as_a_fallback(claim))
            && let Some(before) = store.local.peek(&claim)
        {
            decision.settle(&claim, &before, windows);
        }
    })
}

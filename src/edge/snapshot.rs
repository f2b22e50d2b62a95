//! The immutable state that requests are decided by, and how a new snapshot inherits the counters of the last one.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use super::{funnel::Funnel, handlers::sync::PartnerSync, metrics::FlowMetrics};
use crate::{
    config::Settings,
    decide::{GateResult, PacingState, Pause, Paused, Plan, Tracked, Watchlist},
    store::{Target, WriteQuota},
};

/// All that a request is decided by. It never changes: a reload, a pause or a pacing update publishes a new one.
#[derive(Clone)]
pub struct Snapshot {
    pub plan: Arc<Plan>,
    /// Rises whenever the plan is replaced.
    pub generation: u32,
    pub pauses: Arc<BTreeSet<Pause>>,
    /// What `pauses` means for each channel, indexed by channel.
    pub paused: Arc<[Paused]>,
    /// The funnel counters, indexed by channel.
    pub funnels: Arc<[Funnel]>,
    /// The strategies that take tracking calls, indexed by channel and then by the medium's id for the strategy.
    pub targets: Arc<[BTreeMap<String, Arc<Target>>]>,
    /// The counters of each flow, which is one paced strategy on one channel, indexed by the flow's number.
    pub flows: Arc<[Arc<FlowMetrics>]>,
    /// The pacing state of each flow, indexed like `flows`.
    pub pacing_states: Vec<PacingState>,
    pub watchlist: Arc<Watchlist>,
    /// The id sync partners, keyed by `TENANT/PARTNER`.
    pub partners: Arc<BTreeMap<String, PartnerSync>>,
    pub quotas: Arc<Quotas>,
}

/// Each tenant's quota for the writes that its events and its partners' tags cause.
type Quotas = HashMap<&'static str, Arc<WriteQuota>>;

impl Snapshot {
    /// Builds a snapshot of the plan. Whatever `previous` had by the same name keeps its metrics, its pacing state, and
    /// what it has used of its quota.
    pub fn new(plan: Arc<Plan>, pauses: &BTreeSet<Pause>, previous: Option<&Self>, settings: &Settings) -> Self {
        let quotas = quotas(&plan, previous);
        let channels = || 0..plan.channels.len();
        let targets: Arc<[_]> = channels().map(|channel| targets(&plan, channel, &quotas, previous)).collect();
        let (flows, pacing_states): (Vec<_>, _) =
            flows(&plan, &targets, previous, settings.workers).into_iter().unzip();
        let partners = plan.partners.iter().map(|partner| {
            let key = format!("{}/{}", partner.tenant, partner.name);
            let partner_sync = PartnerSync::new(
                partner,
                quotas.get(partner.tenant).cloned(),
                previous.and_then(|old| old.partners.get(&key)),
                settings,
            );
            (key, partner_sync)
        });
        let funnel = |channel: usize| {
            let old = previous.map(|old| (&old.plan.channels[channel], &old.funnels[channel]));
            Funnel::new(&plan.channels[channel], old, settings.workers)
        };
        Self {
            funnels: channels().map(funnel).collect(),
            flows: flows.into(),
            pacing_states,
            watchlist: Arc::default(),
            targets,
            partners: Arc::new(partners.collect()),
            quotas: Arc::new(quotas),
            generation: previous.map_or(0, |old| old.generation + u32::from(!Arc::ptr_eq(&old.plan, &plan))),
            pauses: pauses.clone().into(),
            paused: Paused::by_channel(&plan, pauses).into(),
            plan,
        }
    }

    /// Returns the pacing states, each with only that part of its pace allowance which no worker has used yet.
    pub fn unused_pacing_states(&self) -> impl Iterator<Item = PacingState> {
        self.pacing_states.iter().zip(self.flows.iter()).map(|(&(mut pacing_state), flow)| {
            pacing_state.pace.allowance = pacing_state.pace.allowance.saturating_sub(flow.allowance_used());
            pacing_state
        })
    }

    /// Counts a request in its experiment arms and flows, and deducts it from the worker's pace allowances.
    pub(super) fn count_gate_results(
        &self,
        channel: usize,
        gate_results: &[(usize, GateResult)],
        worker: usize,
        pacing_states: &mut [PacingState],
    ) {
        for &(strategy, gate_result) in gate_results {
            let is_offered = gate_result.is_offered();
            let is_admitted = gate_result.is_admitted();
            if let Some(arm) = gate_result.arm {
                self.funnels[channel].strategies[strategy].arms[usize::from(arm)].of(worker).requests.add(1);
            }
            if let Some(flow) = self.plan.channels[channel].strategies[strategy].flow().filter(|_| is_offered) {
                self.flows[flow].count(worker, is_admitted);
                pacing_states[flow].pace.allowance =
                    pacing_states[flow].pace.allowance.saturating_sub(is_admitted.into());
            }
        }
    }
}

fn quotas(plan: &Plan, previous: Option<&Snapshot>) -> Quotas {
    let quota = |&(tenant, per_s): &(&'static str, u64)| {
        let unchanged = previous.and_then(|old| old.quotas.get(tenant)).filter(|old| old.per_s == per_s);
        (tenant, unchanged.cloned().unwrap_or_else(|| Arc::new(WriteQuota::new(per_s, Instant::now()))))
    };
    plan.writes_per_s.iter().map(quota).collect()
}

fn targets(plan: &Plan, channel: usize, quotas: &Quotas, previous: Option<&Snapshot>) -> BTreeMap<String, Arc<Target>> {
    let old = previous.into_iter().flat_map(|previous| previous.targets[channel].values());
    let kept: HashMap<_, _> = old.map(|old| ((old.strategy.tenant, &old.strategy.name), &old.events)).collect();
    let target = |strategy: &Arc<Tracked>| {
        let events = kept.get(&(strategy.tenant, &strategy.name)).map_or_else(Arc::default, |&events| events.clone());
        Arc::new(Target { strategy: strategy.clone(), events, quota: quotas.get(strategy.tenant).cloned() })
    };
    plan.channels[channel].tracked.iter().map(|(id, strategy)| (id.clone(), target(strategy))).collect()
}

fn flows(
    plan: &Plan,
    targets: &[BTreeMap<String, Arc<Target>>],
    previous: Option<&Snapshot>,
    workers: usize,
) -> Vec<(Arc<FlowMetrics>, PacingState)> {
    let mut kept = HashMap::new();
    for old in previous.iter() {
        for (strategy, flow) in old.plan.flows() {
            kept.insert(flow.id, (old.flows[flow.number].clone(), strategy.goal, old.pacing_states[flow.number]));
        }
    }
    let flows = plan.flows().map(|(strategy, flow)| match kept.remove(&flow.id) {
        Some((metrics, goal, pacing_state)) if goal == strategy.goal => (metrics, pacing_state),
        // The pace of another goal counts as stale, so the strategy takes its fallback until the totals are read.
        Some((metrics, _, pacing_state)) => (metrics, PacingState { as_of: 0, ..pacing_state }),
        None => {
            // A goal and a category both need tracking.
            let events = targets[flow.channel][&flow.media_id.to_string()].events.clone();
            (FlowMetrics::new(events, workers).into(), PacingState::default())
        }
    });
    flows.collect()
}

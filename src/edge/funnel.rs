//! Counts how far each strategy of one channel gets with requests: asked about, stopped by a rule, capped, or bid.

use std::sync::Arc;

use hashbrown::HashMap;

use super::metrics::ArmMetrics;
use crate::{
    decide::{ChannelPlan, Decision, Kind, NoBidReason, Query, Strategy, Verdict},
    telemetry::{Counter, PerWorker},
};

/// The counters of all the strategies of one channel.
pub struct Funnel {
    requests: Arc<PerWorker<Requests>>,
    /// Each strategy's counters, in the plan's order.
    pub strategies: Vec<StrategyMetrics>,
    /// Maps the key with which a request names a strategy to its index in `strategies`.
    index_by_key: HashMap<i64, usize>,
}

/// One worker's counts of the channel's requests.
#[derive(Default)]
struct Requests {
    /// Requests that name no strategies, and so ask about all. They are counted once here, so that a request costs the
    /// same however many strategies there are.
    about_all: Counter,
    /// Requests that name the strategies that they ask about.
    about_some: Counter,
}

pub struct StrategyMetrics {
    pub stages: Arc<PerWorker<Stages>>,
    /// The value of `about_all` when this strategy was added. Those requests did not ask about it.
    missed: u64,
    /// The counters for each arm of the strategy's experiment.
    pub arms: Vec<Arc<PerWorker<ArmMetrics>>>,
}

/// One worker's counts of how far one strategy got.
#[derive(Default)]
pub struct Stages {
    /// Requests that named the strategy.
    named: Counter,
    /// The number of the last request that named the strategy, so that one that names it twice counts once.
    last_named_in: Counter,
    /// Requests that the strategy matched, but in which a rule stopped its bid.
    pub stopped: Counter,
    /// The part of `stopped` that a cap stopped.
    pub capped: Counter,
    pub bids: Counter,
    /// The bids on real requests that are in no arm, and how many of those the results have.
    bids_outside_arms: Counter,
    recorded_bids: Counter,
}

impl Funnel {
    /// Builds the funnel for a plan. A strategy or arm that `old` had by the same name keeps its counters.
    pub(super) fn new(plan: &ChannelPlan, old: Option<(&ChannelPlan, &Self)>, workers: usize) -> Self {
        let requests = old.map_or_else(|| PerWorker::new(workers).into(), |(_, old)| old.requests.clone());
        let old = old.into_iter().flat_map(|(plan, funnel)| plan.strategies.iter().zip(&funnel.strategies));
        let old: HashMap<_, _> =
            old.map(|(strategy, metrics)| ((strategy.tenant, &strategy.name), (strategy, metrics))).collect();
        let so_far = requests.sum(|each| &each.about_all);
        let metrics = |strategy: &Strategy| {
            let old = old.get(&(strategy.tenant, &strategy.name));
            let arm = |names| {
                let kept = old.and_then(|(old, metrics)| old.arms().zip(&metrics.arms).find(|(old, _)| *old == names));
                kept.map_or_else(|| PerWorker::new(workers).into(), |(_, metrics)| metrics.clone())
            };
            let (stages, missed) = old
                .map_or_else(|| (PerWorker::new(workers).into(), so_far), |(_, old)| (old.stages.clone(), old.missed));
            StrategyMetrics { stages, missed, arms: strategy.arms().map(arm).collect() }
        };
        Self {
            strategies: plan.strategies.iter().map(metrics).collect(),
            index_by_key: plan.strategies.iter().enumerate().map(|(index, strategy)| (strategy.key, index)).collect(),
            requests,
        }
    }

    pub(super) fn count(&self, worker: usize, query: &Query, decision: &Decision, verdict: &Verdict) {
        let requests = self.requests.of(worker);
        let stages = |index: usize| self.strategies[index].stages.of(worker);
        match &query.asked {
            None => requests.about_all.add(query.is_first_stage().into()),
            Some(asked) => {
                requests.about_some.add(1);
                for stages in asked.iter().filter_map(|key| self.index_by_key.get(key)).map(|&index| stages(index)) {
                    stages.named.add((stages.last_named_in.get() != requests.about_some.get()).into());
                    stages.last_named_in.set(requests.about_some.get());
                }
            }
        }
        decision.each_rejection(verdict, |rejection| {
            let stages = stages(rejection.strategy as usize);
            stages.stopped.add(1);
            stages.capped.add((rejection.no_bid_reason == NoBidReason::Cap).into());
        });
        for bid in &verdict.bids {
            stages(bid.strategy).bids.add(1);
            match bid.arm {
                _ if query.kind != Kind::Normal => {}
                Some((arm, _)) => self.strategies[bid.strategy].arms[usize::from(arm)].of(worker).bids.add(1),
                None => stages(bid.strategy).bids_outside_arms.add(1),
            }
        }
    }

    /// Visits each strategy and arm that has made bids since the last call, with their number. Only one thread at a time may
    /// call this.
    pub fn take_new_bids(&self, plan: &ChannelPlan, mut visit: impl FnMut(&Strategy, Option<&str>, u64)) {
        let take = |bids: &Counter, recorded: &Counter| {
            let new = bids.get() - recorded.get();
            if new > 0 {
                recorded.add(new);
            }
            new
        };
        for (strategy, metrics) in plan.strategies.iter().zip(&self.strategies) {
            let outside = metrics.stages.iter().map(|it| take(&it.bids_outside_arms, &it.recorded_bids)).sum();
            let arms = strategy.arms().zip(&metrics.arms);
            let arms =
                arms.map(|((_, arm), all)| (Some(arm), all.iter().map(|it| take(&it.bids, &it.recorded_bids)).sum()));
            arms.chain([(None, outside)])
                .filter(|&(_, bids)| bids > 0)
                .for_each(|(arm, bids)| visit(strategy, arm, bids));
        }
    }

    /// Returns how many requests have asked about the strategy at `index`, by name or by asking about all.
    pub fn asked(&self, index: usize) -> u64 {
        let StrategyMetrics { stages, missed, .. } = &self.strategies[index];
        self.requests.sum(|each| &each.about_all).saturating_sub(*missed) + stages.sum(|each| &each.named)
    }

    /// Returns one of the counters of the strategy at `index`, summed over the workers.
    pub fn sum(&self, index: usize, counter: impl Fn(&Stages) -> &Counter) -> u64 {
        self.strategies[index].stages.sum(counter)
    }
}

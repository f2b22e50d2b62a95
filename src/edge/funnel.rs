//! How far each strategy of one channel gets: asked, matched, capped, bid.

use std::sync::Arc;

use hashbrown::HashMap;

use super::metrics::ArmMetrics;
use crate::{
    decide::{ChannelPlan, Decision, Kind, NoBidReason, Query, Strategy, Verdict},
    telemetry::{Counter, PerWorker},
};

pub struct Funnel {
    requests: Arc<PerWorker<Requests>>,
    /// In the plan's order.
    pub strategies: Vec<StrategyMetrics>,
    /// By the key with which a request names a strategy.
    places: HashMap<i64, usize>,
}

#[derive(Default)]
struct Requests {
    /// Counted once, so that a request costs the same however many strategies there are.
    about_all: Counter,
    about_some: Counter,
}

pub struct StrategyMetrics {
    pub stages: Arc<PerWorker<Stages>>,
    /// The requests about all strategies that came before this one was there.
    missed: u64,
    /// One for each arm of its experiment.
    pub arms: Vec<Arc<PerWorker<ArmMetrics>>>,
}

#[derive(Default)]
pub struct Stages {
    named: Counter,
    /// The number of the last request that named it, since one request may do so twice.
    last_named_in: Counter,
    pub stopped: Counter,
    /// Of those stopped.
    pub capped: Counter,
    pub bids: Counter,
}

impl Funnel {
    /// Whatever `old` had by the same name keeps its figures.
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
            places: plan.strategies.iter().enumerate().map(|(place, strategy)| (strategy.key, place)).collect(),
            requests,
        }
    }

    pub(super) fn count(&self, worker: usize, query: &Query, decision: &Decision, verdict: &Verdict) {
        let (requests, stages) = (self.requests.of(worker), |place: usize| self.strategies[place].stages.of(worker));
        match &query.asked {
            None => requests.about_all.add(query.is_first_stage().into()),
            Some(asked) => {
                requests.about_some.add(1);
                for stages in asked.iter().filter_map(|key| self.places.get(key)).map(|&place| stages(place)) {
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
            if let Some((arm, _)) = bid.arm.filter(|_| query.kind == Kind::Normal) {
                self.strategies[bid.strategy].arms[usize::from(arm)].of(worker).bids.add(1);
            }
        }
    }

    pub fn asked(&self, place: usize) -> u64 {
        let StrategyMetrics { stages, missed, .. } = &self.strategies[place];
        self.requests.sum(|each| &each.about_all).saturating_sub(*missed) + stages.sum(|each| &each.named)
    }

    pub fn sum(&self, place: usize, counter: impl Fn(&Stages) -> &Counter) -> u64 {
        self.strategies[place].stages.sum(counter)
    }
}

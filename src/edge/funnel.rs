//! How far each strategy of one channel gets: asked, matched, capped, bid.

use std::sync::Arc;

use hashbrown::HashMap;

use super::figures::ArmFigures;
use crate::{
    decide::{ChannelPlan, Decision, Kind, Obstacle, Query, Strategy, Verdict},
    telemetry::{PerWorker, Tally},
};

pub struct Funnel {
    requests: Arc<PerWorker<Requests>>,
    /// In the plan's order.
    pub strategies: Vec<StrategyFigures>,
    /// By the key with which a request names a strategy.
    places: HashMap<i64, usize>,
}

#[derive(Default)]
struct Requests {
    /// Counted once, so that a request costs the same however many strategies there are.
    about_all: Tally,
    about_some: Tally,
}

pub struct StrategyFigures {
    pub stages: Arc<PerWorker<Stages>>,
    /// The requests about all strategies that came before this one was there.
    missed: u64,
    /// One for each arm of its experiment.
    pub arms: Vec<Arc<PerWorker<ArmFigures>>>,
}

#[derive(Default)]
pub struct Stages {
    named: Tally,
    /// The number of the last request that named it, since one request may do so twice.
    last_named_in: Tally,
    pub stopped: Tally,
    /// Of those stopped.
    pub capped: Tally,
    pub bids: Tally,
}

impl Funnel {
    /// Whatever `old` had by the same name keeps its figures.
    pub(super) fn new(plan: &ChannelPlan, old: Option<(&ChannelPlan, &Self)>, workers: usize) -> Self {
        let requests = old.map_or_else(|| PerWorker::new(workers).into(), |(_, old)| old.requests.clone());
        let old = old.into_iter().flat_map(|(plan, funnel)| plan.strategies.iter().zip(&funnel.strategies));
        let old: HashMap<_, _> =
            old.map(|(strategy, figures)| ((strategy.tenant, &strategy.name), (strategy, figures))).collect();
        let so_far = requests.sum(|each| &each.about_all);
        let figures = |strategy: &Strategy| {
            let old = old.get(&(strategy.tenant, &strategy.name));
            let arm = |names| {
                let kept = old.and_then(|(old, figures)| old.arms().zip(&figures.arms).find(|(old, _)| *old == names));
                kept.map_or_else(|| PerWorker::new(workers).into(), |(_, figures)| figures.clone())
            };
            let (stages, missed) = old
                .map_or_else(|| (PerWorker::new(workers).into(), so_far), |(_, old)| (old.stages.clone(), old.missed));
            StrategyFigures { stages, missed, arms: strategy.arms().map(arm).collect() }
        };
        Self {
            strategies: plan.strategies.iter().map(figures).collect(),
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
        decision.each_setback(verdict, |setback| {
            let stages = stages(setback.strategy as usize);
            stages.stopped.add(1);
            stages.capped.add((setback.obstacle == Obstacle::Cap).into());
        });
        for bid in &verdict.bids {
            stages(bid.strategy).bids.add(1);
            if let Some((arm, _)) = bid.arm.filter(|_| query.kind == Kind::Normal) {
                self.strategies[bid.strategy].arms[usize::from(arm)].of(worker).bids.add(1);
            }
        }
    }

    pub fn asked(&self, place: usize) -> u64 {
        let StrategyFigures { stages, missed, .. } = &self.strategies[place];
        self.requests.sum(|each| &each.about_all).saturating_sub(*missed) + stages.sum(|each| &each.named)
    }

    pub fn sum(&self, place: usize, tally: impl Fn(&Stages) -> &Tally) -> u64 {
        self.strategies[place].stages.sum(tally)
    }
}

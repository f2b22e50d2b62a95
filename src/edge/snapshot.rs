use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    decide::{Pause, Paused, Plan},
    telemetry::{PerWorker, Tally},
};

/// All that a request is decided by. It never changes: a reload or a pause publishes a new one.
pub struct Snapshot {
    pub plan: Arc<Plan>,
    /// Rises whenever the plan is replaced.
    pub generation: u32,
    pub paused: Vec<Paused>,
    /// By channel and strategy.
    pub bids: Vec<Vec<Arc<PerWorker<Tally>>>>,
}

impl Snapshot {
    /// Strategies that `previous` had keep their number of bids.
    pub fn new(plan: Arc<Plan>, pauses: &BTreeSet<Pause>, previous: Option<&Self>, workers: usize) -> Self {
        let mut kept = HashMap::new();
        for (channel, bids) in previous.iter().flat_map(|old| old.plan.channels.iter().zip(&old.bids)) {
            for (strategy, bids) in channel.strategies.iter().zip(bids) {
                kept.insert((&channel.channel.name, &strategy.tenant, &strategy.name), bids.clone());
            }
        }
        let bids = plan.channels.iter().map(|channel| {
            let keys = channel.strategies.iter().map(|s| (&channel.channel.name, &s.tenant, &s.name));
            keys.map(|key| kept.remove(&key).unwrap_or_else(|| Arc::new(PerWorker::new(workers)))).collect()
        });
        Self {
            bids: bids.collect(),
            generation: previous.map_or(0, |old| old.generation + u32::from(!Arc::ptr_eq(&old.plan, &plan))),
            paused: Paused::by_channel(&plan, pauses),
            plan,
        }
    }
}

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    decide::{Pause, Paused, Plan, Tracked},
    store::Target,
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
    /// By channel, and the medium's id for the strategy.
    pub targets: Vec<BTreeMap<String, Arc<Target>>>,
}

impl Snapshot {
    /// Strategies that `previous` had keep their numbers of bids and events.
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
            targets: (0..plan.channels.len()).map(|channel| targets(&plan, channel, previous)).collect(),
            generation: previous.map_or(0, |old| old.generation + u32::from(!Arc::ptr_eq(&old.plan, &plan))),
            paused: Paused::by_channel(&plan, pauses),
            plan,
        }
    }
}

fn targets(plan: &Plan, channel: usize, previous: Option<&Snapshot>) -> BTreeMap<String, Arc<Target>> {
    let old = previous.into_iter().flat_map(|previous| previous.targets[channel].values());
    let kept: HashMap<_, _> = old.map(|old| ((old.strategy.tenant, &old.strategy.name), &old.events)).collect();
    let target = |strategy: &Arc<Tracked>| {
        let events = kept.get(&(strategy.tenant, &strategy.name)).map_or_else(Arc::default, |&events| events.clone());
        Arc::new(Target { strategy: strategy.clone(), events })
    };
    plan.channels[channel].tracked.iter().map(|(id, strategy)| (id.clone(), target(strategy))).collect()
}

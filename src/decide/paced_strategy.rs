//! The strategies that the delivery controllers pace: those with a goal or a category.

use xxhash_rust::xxh3::xxh3_64;

use crate::{
    config::{Channel, Dates, Fallback, Goal, MediaId, Policy, Registration, Schedule, Shares},
    text,
};

/// One tenant's paced strategies and its target shares of impressions.
pub struct Delivery {
    pub tenant: &'static str,
    pub shares: Option<Shares>,
    /// Includes disabled strategies, since their ads may still be showing.
    pub strategies: Vec<PacedStrategy>,
}

/// A strategy that has a goal, a category, or both.
pub struct PacedStrategy {
    pub name: String,
    pub goal: Option<Goal>,
    pub dates: Dates,
    pub schedule: Option<Schedule>,
    pub fallback: Fallback,
    /// The index of the strategy's category in the tenant's target shares.
    pub category: Option<usize>,
    pub flows: Vec<Flow>,
}

/// One strategy on one channel.
pub struct Flow {
    /// The flow's index among all of the plan's flows.
    pub number: usize,
    /// The id under which the flow's totals are stored. Stored data depends on it, so it can never change.
    pub id: u64,
    pub channel: usize,
    pub media_id: MediaId,
    /// How long the medium goes on using an answer.
    pub cache_s: i64,
}

impl Delivery {
    /// Returns `None` if the policy has no paced strategy. `flows` is the next free flow number, and is advanced.
    pub(super) fn new(policy: &Policy, channels: &[Channel], flows: &mut usize) -> Option<Self> {
        let mut strategies = Vec::new();
        for configured in policy.strategies.iter().filter(|it| it.goal.is_some() || it.category.is_some()) {
            let flow = |(number, registration): (usize, &Registration)| {
                let channel = &channels[registration.channel];
                Flow {
                    number,
                    id: xxh3_64(["flow", &policy.tenant, &configured.name, &channel.name].join("\n").as_bytes()),
                    channel: registration.channel,
                    media_id: registration.id.clone(),
                    cache_s: channel.min_cache_time.as_secs() as i64,
                }
            };
            strategies.push(PacedStrategy {
                name: configured.name.clone(),
                goal: configured.goal,
                dates: configured.dates,
                schedule: configured.schedule.clone(),
                fallback: configured.fallback,
                category: configured.category,
                flows: (*flows..).zip(&configured.ids).map(flow).collect(),
            });
            *flows += configured.ids.len();
        }
        let tenant = text::intern(&policy.tenant);
        (!strategies.is_empty()).then(|| Self { tenant, shares: policy.shares.clone(), strategies })
    }

    pub fn flows(&self) -> impl Iterator<Item = (&PacedStrategy, &Flow)> {
        self.strategies.iter().flat_map(|strategy| strategy.flows.iter().map(move |flow| (strategy, flow)))
    }
}

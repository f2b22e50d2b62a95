//! The strategies that the delivery controllers steer: those with a goal or a category.

use xxhash_rust::xxh3::xxh3_64;

use crate::{
    config::{Channel, Fallback, Goal, MediaId, Policy, Registration, Schedule, Shares},
    text,
};

/// One tenant's.
pub struct Delivery {
    pub tenant: &'static str,
    pub shares: Option<Shares>,
    /// Disabled ones too, since their ads may still be showing.
    pub strategies: Vec<PacedStrategy>,
}

pub struct PacedStrategy {
    pub name: String,
    pub goal: Option<Goal>,
    pub schedule: Option<Schedule>,
    pub fallback: Fallback,
    /// A place in the targets.
    pub category: Option<usize>,
    pub flows: Vec<Flow>,
}

/// One strategy on one channel.
pub struct Flow {
    /// Its place among all of the plan's.
    pub number: usize,
    /// Its counts are filed under this, so it can never change.
    pub id: u64,
    pub channel: usize,
    pub media_id: MediaId,
    /// How long the medium goes on using an answer.
    pub cache_s: i64,
}

impl Delivery {
    /// `flows` is the number of the next.
    pub(super) fn new(policy: &Policy, channels: &[Channel], flows: &mut usize) -> Option<Self> {
        let mut strategies = Vec::new();
        for written in policy.strategies.iter().filter(|it| it.goal.is_some() || it.category.is_some()) {
            let flow = |(number, registration): (usize, &Registration)| {
                let channel = &channels[registration.channel];
                Flow {
                    number,
                    id: xxh3_64(["flow", &policy.tenant, &written.name, &channel.name].join("\n").as_bytes()),
                    channel: registration.channel,
                    media_id: registration.id.clone(),
                    cache_s: channel.min_cache_time.as_secs() as i64,
                }
            };
            strategies.push(PacedStrategy {
                name: written.name.clone(),
                goal: written.goal,
                schedule: written.schedule.clone(),
                fallback: written.fallback,
                category: written.category,
                flows: (*flows..).zip(&written.ids).map(flow).collect(),
            });
            *flows += written.ids.len();
        }
        let tenant = text::intern(&policy.tenant);
        (!strategies.is_empty()).then(|| Self { tenant, shares: policy.shares.clone(), strategies })
    }

    pub fn flows(&self) -> impl Iterator<Item = (&PacedStrategy, &Flow)> {
        self.strategies.iter().flat_map(|strategy| strategy.flows.iter().map(move |flow| (strategy, flow)))
    }
}

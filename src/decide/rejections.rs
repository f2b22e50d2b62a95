//! What a decision can say for itself: which strategies matched and were stopped, and what it learnt from the store.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    ChannelCap, ChannelPlan, Count,
    candidate::{Candidate, State},
};

/// Why a strategy does not bid on a device that its audience has not ruled out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoBidReason {
    Paused,
    /// It has caps, and the device is hot.
    Hot,
    Hours,
    Region,
    Arm,
    Pace,
    Share,
    /// Or its repeat gap.
    Cap,
    Rank,
    /// It needed an answer from the store, and got none.
    Store,
}

#[derive(Clone, Copy, Debug)]
pub struct Rejection {
    pub strategy: u32,
    pub no_bid_reason: NoBidReason,
    /// It then ranks after all that are sure to bid.
    pub is_fallback: bool,
    tier: u32,
    /// Its rate times its lift.
    scale: f32,
}

impl Rejection {
    pub(super) fn of(candidate: &Candidate, no_bid_reason: NoBidReason) -> Self {
        let Candidate { strategy, matched, prediction, lift, is_fallback, .. } = *candidate;
        Self { strategy, no_bid_reason, is_fallback, tier: matched.tier, scale: prediction.rate * lift }
    }

    /// What it would have been ranked by.
    pub fn value(&self, plan: &ChannelPlan) -> f32 {
        plan.strategies[self.strategy as usize].values[self.tier as usize] * self.scale
    }
}

#[derive(Debug, Default)]
pub struct Rejections(pub(super) SmallVec<[Rejection; 2]>);

impl Rejections {
    /// Returns whether the candidate goes on, for `retain`.
    pub(super) fn note(&mut self, candidate: &Candidate, no_bid_reason: Option<NoBidReason>) -> bool {
        if let Some(no_bid_reason) = no_bid_reason.filter(|_| candidate.state != State::Unasked) {
            self.0.push(Rejection::of(candidate, no_bid_reason));
        }
        no_bid_reason.is_none()
    }
}

/// Kept only for a request that is logged or explained.
#[derive(Debug, Default)]
pub struct Notes {
    /// Places in the channel's stored audiences, and whether the device is in each.
    pub facts: Vec<(u32, bool)>,
    pub readings: Vec<Reading>,
}

#[derive(Debug)]
pub struct Reading {
    pub count: Count,
    /// Before this request. `None` where the node knew only that it had reached its limit.
    pub value: Option<u32>,
    pub is_added_to: bool,
}

impl Reading {
    /// A claim's limit is lowered by the node's fallback bids, which this adds back.
    pub fn at_least(&self, cap: &ChannelCap) -> u32 {
        self.value.unwrap_or(self.count.limit).saturating_add(cap.limit - self.count.limit)
    }
}

impl Notes {
    pub(super) fn read(&mut self, count: &Count, value: Option<u32>, is_added_to: bool) {
        self.readings.retain(|earlier| earlier.count.id != count.id);
        self.readings.push(Reading { count: *count, value, is_added_to });
    }
}

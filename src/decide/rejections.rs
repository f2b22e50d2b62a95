//! The record that a decision keeps of its reasons: which strategies matched but were stopped, and what the store
//! answered. The metrics, the interaction log and `explain` read it.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    ChannelCap, Count,
    candidate::{Candidate, State},
};

/// Why a strategy does not bid on a device that its audience has not ruled out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoBidReason {
    Paused,
    /// The strategy has a cap or a repeat gap, and the device is hot.
    Hot,
    /// The day is outside the strategy's dates, or a cached bid would outlast them.
    Dates,
    /// The time is outside the strategy's hours, or a cached bid would outlast them.
    Hours,
    Region,
    /// The request is not in an experiment arm in which the strategy bids.
    Arm,
    /// The strategy is being held to its goal.
    Pace,
    /// The strategy's category is over its share of impressions.
    Share,
    /// A formula of its price is missing for the person, or is not positive.
    Price,
    /// The device or its person has reached one of the strategy's caps, or is within its repeat gap.
    Cap,
    /// Higher-ranked strategies took all of the tenant's reply slots.
    Rank,
    /// The strategy needed an answer from the store, and got none.
    Store,
}

impl NoBidReason {
    /// The name of each reason, in the order of the variants.
    pub const NAMES: [&str; 12] =
        ["paused", "hot", "dates", "hours", "region", "arm", "pace", "share", "price", "cap", "rank", "store"];
}

/// Why a strategy does not match a request, whatever audiences its device is in. The first three apply to all
/// strategies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exclusion {
    ChannelPaused,
    Blocked,
    /// The device is hot, and the settings refuse such devices.
    TooHot,
    /// The strategy's tenant has erased one of the request's ids.
    Erased,
    NoUsableId,
    OtherOs,
}

impl Exclusion {
    /// The name of each exclusion, in the order of the variants.
    pub const NAMES: [&str; 6] = ["channel_paused", "blocked", "too_hot", "erased", "ids", "os"];
}

/// A strategy that matched a request but does not bid, and why.
#[derive(Clone, Copy, Debug)]
pub struct Rejection {
    pub strategy: u32,
    pub no_bid_reason: NoBidReason,
    /// True if the strategy got no answer from the store. It then ranks after all that are sure to bid.
    pub is_fallback: bool,
    /// The value by which the strategy's bid would have been ranked.
    pub value: f32,
}

impl Rejection {
    #[inline]
    pub(super) fn of(candidate: &Candidate, no_bid_reason: NoBidReason) -> Self {
        let Candidate { strategy, is_fallback, .. } = *candidate;
        Self { strategy, no_bid_reason, is_fallback, value: candidate.value() }
    }
}

#[derive(Debug, Default)]
pub struct Rejections(pub(super) SmallVec<[Rejection; 2]>);

impl Rejections {
    /// Records a rejection if there is a reason and the medium asked about the strategy. Returns true if there is no
    /// reason, so that `retain` keeps the candidate.
    #[inline(always)]
    pub(super) fn note(&mut self, candidate: &Candidate, no_bid_reason: Option<NoBidReason>) -> bool {
        if let Some(no_bid_reason) = no_bid_reason.filter(|_| candidate.state != State::Unasked) {
            self.0.push(Rejection::of(candidate, no_bid_reason));
        }
        no_bid_reason.is_none()
    }
}

/// The store's answers during one decision. They are kept only for a request that is logged or explained.
#[derive(Debug, Default)]
pub struct Notes {
    /// Each known fact: an index into the channel's stored audiences, and whether the device is in that audience.
    pub facts: Vec<(u32, bool)>,
    pub readings: Vec<Reading>,
}

/// One count, as a request read it.
#[derive(Debug)]
pub struct Reading {
    pub count: Count,
    /// The value before this request. `None` if the node knew only that the count had reached its limit.
    pub value: Option<u32>,
    pub is_added_to: bool,
}

impl Reading {
    /// Returns a lower bound on how much of the cap was used. A claim's limit is lowered by the node's fallback bids,
    /// which this adds back.
    pub fn at_least(&self, cap: &ChannelCap) -> u32 {
        let value = self.value.map_or(self.count.limit, |value| self.count.without_wait(value));
        value.saturating_add(cap.limit - self.count.limit)
    }
}

impl Notes {
    pub(super) fn read(&mut self, count: &Count, value: Option<u32>, is_added_to: bool) {
        self.readings.retain(|earlier| earlier.count.id != count.id);
        self.readings.push(Reading { count: *count, value, is_added_to });
    }
}

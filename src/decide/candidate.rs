//! Candidates, which are the strategies not yet ruled out for a request, and how those of one tenant are ranked for its
//! reply slots.

use smallvec::SmallVec;

use super::{Bid, ChannelPlan, NoBidReason, ReplySlot, predictor::Prediction, rejections::Rejections, strategy::Match};

/// Where a candidate stands with its caps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// It has no caps, or its claim succeeded.
    Bids,
    /// It has caps that have yet to be checked.
    Uncounted,
    /// The medium did not ask about it. It might bid if asked, which forbids caching a refusal of the whole device.
    Unasked,
}

/// A strategy that has not been ruled out for the current request.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub strategy: u32,
    pub matched: Match,
    pub prediction: Prediction,
    /// Multiplier for the bid's weight: the arm's weight times the category's boost.
    pub lift: f32,
    pub arm: Option<u8>,
    pub state: State,
    /// True if it got no answer from the store. It then takes no reply slot from a candidate that is sure to bid.
    pub is_fallback: bool,
}

/// The candidates for one request. Those of one tenant are next to each other.
pub type Candidates = SmallVec<[Candidate; 8]>;

impl Candidate {
    pub fn waits_for_facts(&self) -> bool {
        self.state != State::Unasked && !(self.matched.is_known() && self.prediction.is_known)
    }

    /// Returns the value by which candidates are ranked: price × predicted rate × lift.
    fn value(&self, plan: &ChannelPlan) -> f32 {
        plan.strategies[self.strategy as usize].values[self.matched.tier as usize] * self.prediction.rate * self.lift
    }

    pub fn reply_slots(&self, plan: &ChannelPlan) -> Option<ReplySlot> {
        plan.strategies[self.strategy as usize].reply_slots
    }

    pub fn bid<'a>(&self, plan: &'a ChannelPlan) -> Bid<'a> {
        let strategy = &plan.strategies[self.strategy as usize];
        let mut price = strategy.prices[self.matched.tier as usize];
        let predicted = strategy.predictor.as_ref().map(|predictor| predictor.weight(self.prediction.rate));
        if predicted.is_some() || self.lift != 1.0 {
            let weight = price.weight.unwrap_or(1.0) * predicted.unwrap_or(1.0) * f64::from(self.lift);
            let accepted = plan.channel.rules.weights.clone().unwrap_or(1e-4..=1e9);
            price.weight = Some(((weight * 1e4).round() / 1e4).clamp(*accepted.start(), *accepted.end()));
        }
        let experiment = || Some(&strategy.gates.as_ref()?.enrollment.as_ref()?.experiment);
        Bid {
            strategy: self.strategy as usize,
            id: &strategy.id,
            price,
            rate: predicted.map(|_| self.prediction.rate),
            value: self.value(plan),
            arm: self.arm.and_then(|arm| Some((arm, experiment()?.arms[usize::from(arm)].tag))),
        }
    }
}

/// Counts the reply slots that candidates take, as they are visited in order.
#[derive(Default)]
pub struct SlotCounter {
    group: u32,
    taken: u32,
}

impl SlotCounter {
    /// Returns the reply slots that the candidate's tenant has left, or `None` if it has no limit. A candidate that is
    /// sure to bid then takes one.
    pub fn admit(&mut self, candidate: &Candidate, plan: &ChannelPlan) -> Option<ReplySlot> {
        let ReplySlot { group, room } = candidate.reply_slots(plan)?;
        if self.group != group {
            *self = Self { group, taken: 0 };
        }
        let left = ReplySlot { group, room: room.saturating_sub(self.taken) };
        self.taken += u32::from(candidate.state == State::Bids);
        Some(left)
    }

    pub fn has_room(&mut self, candidate: &Candidate, plan: &ChannelPlan) -> bool {
        self.admit(candidate, plan).is_none_or(|left| left.room > 0)
    }
}

/// For each tenant that limits its reply slots, sorts the candidates by value and drops those that can get no slot.
pub fn rank(candidates: &mut Candidates, plan: &ChannelPlan, rejections: &mut Rejections) {
    if !plan.limits_reply_slots {
        return;
    }
    for rivals in
        candidates.chunk_by_mut(|a, b| a.reply_slots(plan).is_some() && a.reply_slots(plan) == b.reply_slots(plan))
    {
        rivals.sort_unstable_by(|a, b| {
            let by_value = b.value(plan).total_cmp(&a.value(plan));
            a.is_fallback.cmp(&b.is_fallback).then(by_value).then(a.strategy.cmp(&b.strategy))
        });
    }
    let mut slot_counter = SlotCounter::default();
    candidates.retain(|candidate| {
        rejections.note(candidate, (!slot_counter.has_room(candidate, plan)).then_some(NoBidReason::Rank))
    });
}

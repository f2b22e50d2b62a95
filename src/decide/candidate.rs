//! A strategy that is not ruled out, and how one tenant's contend for its seats in a reply.

use smallvec::SmallVec;

use super::{Bid, ChannelPlan, NoBidReason, ReplySlot, predictor::Prediction, rejections::Rejections, strategy::Match};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Bids,
    Uncounted,
    /// Not asked about, but it might bid if it were, which forbids caching a refusal of the whole device.
    Unasked,
}

#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub strategy: u32,
    pub matched: Match,
    pub prediction: Prediction,
    /// From its arm and its category.
    pub lift: f32,
    pub arm: Option<u8>,
    pub state: State,
    /// If it bids, it does so for want of an answer from the store, and takes no seat from one that is sure.
    pub is_fallback: bool,
}

/// One tenant's are next to each other.
pub type Candidates = SmallVec<[Candidate; 8]>;

impl Candidate {
    pub fn waits_for_facts(&self) -> bool {
        self.state != State::Unasked && !(self.matched.is_known() && self.prediction.is_known)
    }

    /// Rate × price.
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

/// Counts the seats that candidates take, one after the other.
#[derive(Default)]
pub struct SlotCounter {
    group: u32,
    taken: u32,
}

impl SlotCounter {
    /// The seats that its tenant has left, or `None` if it has no limit. One that is sure to bid then takes one.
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

/// Where a tenant limits them, puts its candidates in order of value, and drops those that can get no seat.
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

//! The state of one request's decision, from the first pass over in-memory data to the verdict.
//!
//! A strategy is ruled out, or it is a candidate. A candidate may wait for facts about live and remote audiences,
//! for its caps' counts, or for both. This file has what facts do to the candidates, `counting.rs` has what counts do,
//! and `sequence.rs` has their order.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    AdPrice, AskedIds, AudienceRef, ChannelPlan, DeviceStatus, Exclusion, FoundPeople, Kind, Lookup, NoBidReason,
    Notes, PacingState, Paused, Plan, Query, Rejection, Strategy, Verdict, Windows,
    candidate::{Candidate, Candidates, State},
    entries::{PossibleEntries, PossibleEntry, note_entry},
    facts::Facts,
    gates::{GateResult, RequestContext},
    predictor::Prediction,
    ranking::{SlotCounter, rank},
    rejections::Rejections,
    second_stage,
    sequence::StoreProgress,
};
use crate::{
    audience::{Row, set_bits},
    config::{Fallback, Period},
    people::Profile,
};

/// The inputs to a decision that can change without a reload: pauses, pacing, the time and the device's status.
#[derive(Clone, Copy)]
pub struct Conditions<'a> {
    pub paused: &'a Paused,
    /// The pacing state of each of the plan's flows, indexed by flow number.
    pub pacing_states: &'a [PacingState],
    pub windows: &'a Windows,
    /// Whether the request's device is hot or blocked.
    pub device_status: DeviceStatus,
    /// The tenants that have erased one of the request's ids.
    pub erased_by: &'a [&'static str],
}

/// Buffers that a worker reuses from one decision to the next, to avoid allocating.
#[derive(Default)]
pub struct Scratch {
    row: Row,
    /// A buffer for the audiences of one of a person's other ids.
    spare_row: Row,
    /// A bit for each strategy that the device's audiences could satisfy.
    in_play: Vec<u64>,
    /// The index and gate result of each strategy whose gates the latest decision checked. Strategies that the medium
    /// did not ask about are left out.
    pub gate_results: Vec<(usize, GateResult)>,
}

/// One request's decision in progress. Begin it with `from_memory` or `start`, supply what `poll` asks for,
/// and finish with `verdict`. The default is a no-bid that is not to be cached.
#[derive(Debug, Default)]
pub struct Decision {
    pub(super) candidates: Candidates,
    pub people: FoundPeople,
    /// How long the outcome of every strategy settled so far is sure to stay the same. It bounds the cache time.
    pub(super) stable_s: u64,
    /// The seconds until midnight, at which `days_since` changes.
    rest_of_day_s: u32,
    /// What is known of the device's stored audiences. `Some` only while a candidate or an entry waits for facts.
    facts: Option<Box<Facts>>,
    pub(super) rejections: Rejections,
    /// The reason for which all strategies were ruled out at once, such as a paused channel.
    pub excludes_all: Option<Exclusion>,
    /// The index of each strategy that was asked about, and that something other than its audience ruled out.
    pub excluded: SmallVec<[(u32, Exclusion); 2]>,
    pub(super) entries: PossibleEntries,
    pub(super) progress: StoreProgress,
    /// For a second-stage request, the price of each of its ads that we price.
    ad_prices: Vec<Option<AdPrice>>,
    /// Records the store's answers for the log or `explain`. To use it, set it before any answer is applied.
    pub notes: Option<Box<Notes>>,
}

impl Decision {
    /// Starts a decision, and takes it as far as it can go without the store.
    pub fn from_memory(
        plan: &Plan,
        channel: usize,
        conditions: Conditions,
        query: &Query,
        scratch: &mut Scratch,
    ) -> Self {
        let mut row = std::mem::take(&mut scratch.row);
        plan.table.look_up(query.ids.all(), &mut row);
        let mut decision = Self::default();
        decision.start(plan, channel, conditions, query, &mut row, scratch);
        scratch.row = row;
        decision
    }

    /// Like `from_memory`, for a default decision and a `row` that already has the audiences of the request's ids. It
    /// works in place because a decision is large, and returning one costs a copy.
    #[inline(always)]
    pub fn start(
        &mut self,
        full_plan @ Plan { table, regions, channels, .. }: &Plan,
        channel: usize,
        conditions @ Conditions { paused, pacing_states, windows, device_status, erased_by }: Conditions,
        query: &Query,
        row: &mut Row,
        Scratch { spare_row, in_play, gate_results, .. }: &mut Scratch,
    ) {
        let plan = &channels[channel];
        gate_results.clear();
        self.excludes_all = match device_status {
            _ if paused.channel => Some(Exclusion::ChannelPaused),
            DeviceStatus::Blocked => Some(Exclusion::Blocked),
            DeviceStatus::TooHot => Some(Exclusion::TooHot),
            DeviceStatus::Ordinary | DeviceStatus::Hot => None,
        };
        if self.excludes_all.is_some() || !query.is_first_stage() {
            if let Kind::SecondStage(ads) = &query.kind {
                self.ad_prices = second_stage::price(full_plan, channel, conditions, query, ads);
            }
            return;
        }
        if plan.complete {
            self.stable_s = u64::MAX;
        }
        if !plan.people.is_empty() {
            self.people = FoundPeople::find(plan, &query.ids, windows.today());
            self.people.add_audiences(plan, table, &query.ids, row, spare_row);
            self.rest_of_day_s = windows.seconds_left(Period::Day) as u32;
        }
        in_play.clone_from(&plan.untriggered);
        for &strategy in row.bits().flat_map(|bit| &plan.triggered[bit]) {
            in_play[strategy as usize / 64] |= 1 << (strategy % 64);
        }
        let in_memory = |member: &AudienceRef| match *member {
            AudienceRef::Bit(bit) => Some(row.has(bit)),
            AudienceRef::Stored(_) => query.ids.all().is_empty().then_some(false),
        };
        let request_context = RequestContext::new(query, windows, pacing_states, regions);
        let mut last_prediction = None;
        for index in set_bits(in_play) {
            let strategy = &plan.strategies[index];
            let is_asked = || query.asked.as_ref().is_none_or(|asked: &AskedIds| asked.contains(&strategy.key));
            let is_erased = erased_by.contains(&strategy.tenant);
            if let Some(exclusion) = is_erased.then_some(Exclusion::Erased).or(strategy.exclusion(query)) {
                self.excluded.extend(is_asked().then_some((index as u32, exclusion)));
                continue;
            }
            let profile = &self.people.profile(plan, strategy.people);
            let Some(matched) = strategy.match_audience(&in_memory, profile) else {
                self.note_use_of_today(profile);
                continue;
            };
            let price_value = strategy.prices.ranking_value(matched.tier, profile);
            self.note_use_of_today(profile);
            let (state, person) = self.first_state(plan, strategy, query, is_asked());
            let mut candidate = Candidate {
                strategy: index as u32,
                matched,
                price_value: price_value.unwrap_or(0.0),
                person,
                prediction: Prediction::NONE,
                lift: 1.0,
                arm: None,
                state,
                is_fallback: false,
            };
            if paused.strategies[index] || device_status == DeviceStatus::Hot && !strategy.caps.is_empty() {
                let no_bid_reason = if paused.strategies[index] { NoBidReason::Paused } else { NoBidReason::Hot };
                self.rejections.note(&candidate, Some(no_bid_reason));
                self.stable_s = 0;
                continue;
            }
            if price_value.is_none() && matched.tier_is_known {
                self.rejections.note(&candidate, Some(NoBidReason::Price));
                continue;
            }
            if let Some(gates) = &strategy.gates {
                let gate_result = gates.pass(&request_context, self.people.key(strategy.people));
                gate_results.extend((state != State::Unasked).then_some((index, gate_result)));
                self.stable_s = self.stable_s.min(gate_result.stable_s);
                if let Some(arm) = gate_result.arm.filter(|_| query.kind == Kind::Normal) {
                    let entry = PossibleEntry { strategy: index as u32, arm, is_sure: matched.audience_is_known };
                    if note_entry(&mut self.entries, plan, entry) && self.facts.is_none() {
                        self.facts = Some(Box::new(Facts::new(row.clone())));
                    }
                }
                if !self.rejections.note(&candidate, gate_result.no_bid_reason) {
                    continue;
                }
                candidate.lift = gate_result.lift;
                candidate.arm = gate_result.arm;
            }
            if let Some(predictor) = strategy.predictor.as_ref().filter(|_| state != State::Unasked) {
                // A tenant's strategies often share one model.
                let known = last_prediction.filter(|&(last, _)| Arc::ptr_eq(last, predictor));
                candidate.prediction =
                    known.map_or_else(|| predictor.predict(&request_context, &in_memory, profile), |(_, it)| it);
                last_prediction = Some((predictor, candidate.prediction));
                self.stable_s = self.stable_s.min(predictor.stable_s(&request_context));
                self.note_use_of_today(profile);
            }
            if candidate.waits_for_facts() && self.facts.is_none() {
                self.facts = Some(Box::new(Facts::new(row.clone())));
            }
            self.candidates.push(candidate);
        }
        if self.facts.is_none() {
            rank(&mut self.candidates, plan, &mut self.rejections);
        }
    }

    /// Ends the cache time by midnight if the strategy has read `days_since`, whose value changes then.
    #[inline]
    fn note_use_of_today(&mut self, profile: &Profile) {
        if profile.depends_on_today.get() {
            self.stable_s = self.stable_s.min(self.rest_of_day_s.into());
        }
    }

    /// Returns the `state` and the `person` of a new candidate.
    #[inline(always)]
    fn first_state(
        &self,
        plan: &ChannelPlan,
        strategy: &Strategy,
        query: &Query,
        is_asked: bool,
    ) -> (State, Option<u32>) {
        let person = self.people.position(strategy.people).filter(|&person| {
            plan.caps_of(strategy).any(|cap| cap.is_by_person)
                && Some(self.people.key_at(person)) != query.ids.cap_fingerprint()
        });
        let state = match person {
            _ if !is_asked => State::Unasked,
            Some(_) => State::UncountedPerson { has_device_caps: plan.caps_of(strategy).any(|cap| !cap.is_by_person) },
            None if strategy.caps.is_empty() => State::Bids,
            None => State::Uncounted,
        };
        (state, person)
    }

    pub(super) fn waits_for_facts(&self) -> bool {
        self.facts.is_some()
    }

    /// Returns the audience lookups to send to the store. Call once, after `reject_reached_caps`.
    pub(super) fn lookups(&mut self, plan: &ChannelPlan, query: &Query) -> Vec<Lookup> {
        let Some(facts) = &mut self.facts else { return Vec::new() };
        let mut wanted = Vec::new();
        let candidates = self.candidates.iter().filter(|it| it.waits_for_facts()).map(|it| it.strategy);
        for strategy in candidates.chain(self.entries.iter().filter(|it| !it.is_sure).map(|it| it.strategy)) {
            let strategy = &plan.strategies[strategy as usize];
            strategy.unknowns(&|&member| facts.value(member), &self.people.profile(plan, strategy.people), &mut wanted);
        }
        if wanted.iter().any(|&audience| plan.stored[audience as usize].is_live) {
            self.stable_s = 0;
        }
        facts.ask(wanted, &plan.stored, |tenant| {
            let linked = self.people.other_ids(plan, &query.ids).filter(|(people, _)| people.tenant == tenant);
            query.ids.all().iter().copied().chain(linked.map(|(_, id)| id)).collect()
        })
    }

    /// Returns true if the claim must wait for the facts. If not, it can go to the store together with the lookups.
    pub(super) fn claim_depends_on_facts(&self, plan: &ChannelPlan) -> bool {
        // Facts may change the order in which strategies get reply slots, or lead to a tier that has no price.
        let is_in_doubt = |candidate: &Candidate| {
            let has_formulas = || !plan.strategies[candidate.strategy as usize].prices.formulas.is_empty();
            !candidate.matched.audience_is_known
                || candidate.slot_limit(plan).is_some()
                || !candidate.matched.tier_is_known && has_formulas()
        };
        self.candidates.iter().any(|candidate| candidate.state.is_uncounted() && is_in_doubt(candidate))
    }

    /// Records the store's answer to one lookup: 1 or 0 for each of its audiences.
    pub(super) fn learn(&mut self, lookup: &Lookup, answers: &[u32]) {
        if let Some(facts) = &mut self.facts {
            facts.learn(lookup, answers);
        }
    }

    /// Applies the facts learnt, and returns whether they were enough. If not, a strategy whose audience is still
    /// unknown takes its fallback, and an unknown tier or rate is the lowest still possible.
    pub(super) fn apply_facts(&mut self, plan: &ChannelPlan, query: &Query) -> bool {
        let Some(facts) = self.facts.take() else { return true };
        self.notes.iter_mut().for_each(|notes| notes.facts.extend(facts.known()));
        for entry in self.entries.iter_mut().filter(|entry| !entry.is_sure) {
            let strategy = &plan.strategies[entry.strategy as usize];
            let matched =
                strategy.match_audience(&|&member| facts.value(member), &self.people.profile(plan, strategy.people));
            entry.is_sure = matched.is_some_and(|matched| matched.audience_is_known);
        }
        let mut were_enough = true;
        let mut depends_on_today = false;
        self.candidates.retain(|candidate| {
            if !candidate.waits_for_facts() {
                return true;
            }
            let strategy = &plan.strategies[candidate.strategy as usize];
            let is_member = |&member: &AudienceRef| facts.value(member);
            let profile = &self.people.profile(plan, strategy.people);
            let screened = strategy.screen(query, &is_member, profile);
            let price_value = screened.and_then(|matched| strategy.prices.ranking_value(matched.tier, profile));
            depends_on_today |= profile.depends_on_today.get();
            let Some(matched) = screened else { return false };
            candidate.matched = matched;
            candidate.price_value = price_value.unwrap_or(0.0);
            candidate.is_fallback = candidate.is_fallback || !matched.audience_is_known;
            if let Some(predictor) = &strategy.predictor {
                candidate.prediction = predictor.revise(candidate.prediction, &is_member);
            }
            were_enough &= !candidate.waits_for_facts();
            let goes_on = matched.audience_is_known || strategy.fallback == Fallback::Bid;
            let lack_of_price = if matched.tier_is_known { NoBidReason::Price } else { NoBidReason::Store };
            let no_bid_reason =
                (!goes_on).then_some(NoBidReason::Store).or(price_value.is_none().then_some(lack_of_price));
            self.rejections.note(candidate, no_bid_reason)
        });
        if depends_on_today {
            self.stable_s = self.stable_s.min(self.rest_of_day_s.into());
        }
        rank(&mut self.candidates, plan, &mut self.rejections);
        if !were_enough {
            self.stable_s = 0;
        }
        were_enough
    }

    /// Keeps the medium from using the answer after the Unix time `until`.
    pub fn limit_cache_time(&mut self, until: i64, windows: &Windows) {
        self.stable_s = self.stable_s.min(windows.seconds_until_unix(until));
    }

    /// Returns the candidates that bid and have room in the reply.
    #[inline]
    pub(super) fn bidding(&self, plan: &ChannelPlan) -> impl Iterator<Item = &Candidate> {
        let mut slot_counter = SlotCounter::default();
        self.candidates.iter().filter(move |it| it.state == State::Bids && slot_counter.has_room(it, plan))
    }

    /// Visits each strategy that the medium asked about and that matched, but is not among the verdict's bids.
    pub fn each_rejection(&self, verdict: &Verdict, mut visit: impl FnMut(Rejection)) {
        self.rejections.0.iter().copied().for_each(&mut visit);
        if self.candidates.len() == verdict.bids.len() {
            return;
        }
        // Bids are in the order of their candidates.
        let mut bids = verdict.bids.iter().peekable();
        for candidate in &self.candidates {
            match candidate.state {
                _ if bids.next_if(|bid| bid.strategy == candidate.strategy as usize).is_some() => {}
                State::Bids => visit(Rejection::of(candidate, NoBidReason::Rank)),
                State::UncountedPerson { .. } | State::Uncounted => visit(Rejection::of(candidate, NoBidReason::Store)),
                State::Unasked => {}
            }
        }
    }

    /// Builds the verdict: the bids that fit in the reply, any second-stage prices, and the cache time.
    pub fn verdict<'a>(&self, plan: &'a ChannelPlan) -> Verdict<'a> {
        let mut verdict = Verdict::default();
        self.fill_verdict(plan, &mut verdict);
        verdict
    }

    /// Like `verdict`, but fills in an empty one. A verdict is large, and returning it costs a copy.
    #[inline(always)]
    pub fn fill_verdict<'a>(&self, plan: &'a ChannelPlan, verdict: &mut Verdict<'a>) {
        if !self.ad_prices.is_empty() {
            verdict.ad_prices.clone_from(&self.ad_prices);
        }
        for candidate in self.bidding(plan) {
            if let Some(bid) = candidate.bid(plan, &self.people) {
                verdict.bids.push(bid);
            }
        }

        let channel = &plan.channel;
        let longest = match verdict.bids.is_empty() {
            false => channel.bid_cache_time,
            true if channel.rules.no_bid_covers_device && !self.candidates.is_empty() => None,
            true => channel.no_bid_cache_time,
        };
        let time_s = longest.map(|longest| longest.as_secs().min(self.stable_s));
        verdict.cache_time_s = time_s.filter(|&time| time > channel.min_cache_time.as_secs()).map(|time| time as u32);
    }
}

//! One strategy compiled for one channel, and the test of whether a device matches it and at which price tier.

use std::sync::Arc;

use super::{
    Exclusion, Experiment, Pacing, PacingState, Query, Recommended, Recommender, ReplySlot, Sharing, Windows,
    facts::AudienceRef, gates::Gates, predictor::Predictor, prices::Prices,
};
use crate::{
    audience::{Expression, index::Attribute},
    config::{self, Condition, Fallback, MediaId, MediumRules},
    people::{Predicate, Profile},
};

/// One of an advertiser's rules, which says on which devices to bid and at what price, compiled for one channel.
pub struct Strategy {
    pub tenant: &'static str,
    pub name: String,
    pub id: MediaId,
    /// The medium's id as an integer, in the form that `Query::asked` uses.
    pub key: i64,
    audience: Option<Expression<AudienceRef, Predicate>>,
    /// A bit for each `Os` on which the strategy bids.
    systems: u8,
    /// True if the strategy may bid on a request that has no usable id.
    anonymous: bool,
    pub(super) fallback: Fallback,
    /// Indexes into the channel's caps, including the strategy's repeat gap if it has one.
    pub(super) caps: Vec<u32>,
    tiers: Vec<Expression<AudienceRef, Predicate>>,
    pub prices: Prices,
    /// What to recommend for each tier, and last for a device in no tier. The list is empty if nothing is recommended.
    pub(super) recommenders: Vec<Recommender>,
    /// An index into the channel's people, if the tenant has any.
    pub people: Option<u32>,
    pub(super) gates: Option<Box<Gates>>,
    pub(super) predictor: Option<Arc<Predictor>>,
    /// The limit on the tenant's bids in one reply, if it sets `max_strategies_per_reply`.
    pub(super) slot_limit: Option<ReplySlot>,
}

/// The result of screening a strategy that is not ruled out: its price tier, and what is still unknown.
#[derive(Clone, Copy, Debug)]
pub struct Match {
    pub audience_is_known: bool,
    /// The first tier that matches, or the number of tiers. While that is unknown, the cheapest still possible.
    pub tier: u32,
    pub tier_is_known: bool,
}

impl Match {
    pub fn is_known(self) -> bool {
        self.audience_is_known && self.tier_is_known
    }
}

impl Strategy {
    pub(super) fn new(
        tenant: &'static str,
        configured: &config::Strategy,
        id: MediaId,
        caps: Vec<u32>,
        rules: &Arc<MediumRules>,
        member: &impl Fn(&String) -> AudienceRef,
        attributes: &[Attribute],
    ) -> Self {
        // The policy was checked against these attributes. If that were not so, an empty `or` matches nobody.
        let compile = |condition: &Condition| {
            let compiled = condition.expression.compile(member, &|comparison| Predicate::new(comparison, attributes));
            compiled.unwrap_or(Expression::Or(Vec::new()))
        };
        Self {
            tenant,
            name: configured.name.clone(),
            key: id.key(),
            id,
            audience: configured.audience.as_ref().map(compile),
            systems: configured.os.as_ref().map_or(u8::MAX, |all| all.iter().fold(0, |bits, &os| bits | 1 << os as u8)),
            anonymous: configured.anonymous,
            fallback: configured.fallback,
            caps,
            tiers: configured.tiers.iter().map(|(condition, _)| compile(condition)).collect(),
            prices: Prices::new(configured, rules, attributes),
            recommenders: Vec::new(),
            people: None,
            gates: None,
            predictor: None,
            slot_limit: None,
        }
    }

    #[inline]
    pub(super) fn experiment(&self) -> Option<&Arc<Experiment>> {
        Some(&self.gates.as_ref()?.enrollment.as_ref()?.experiment)
    }

    /// Returns the experiment's name and the arm's name for each arm of the strategy's experiment, if it is in one.
    pub fn arms(&self) -> impl Iterator<Item = (&str, &str)> {
        let experiment = self.experiment().into_iter();
        experiment.flat_map(|it| it.arms.iter().map(|arm| (it.name.as_str(), arm.name.as_str())))
    }

    #[inline]
    pub(super) fn recommend<'a>(&'a self, tier: u32, profile: &Profile<'a>) -> Recommended<'a> {
        self.recommenders.get(tier as usize).map_or_else(Recommended::default, |it| it.recommend(profile))
    }

    pub fn tiers(&self) -> u32 {
        self.tiers.len() as u32
    }

    /// Returns the strategy's index in the plan's flows, if it has a goal or a category.
    pub fn flow(&self) -> Option<usize> {
        Some(self.gates.as_ref()?.flow? as usize)
    }

    /// Returns the pace and share that apply to a request now, or `None` if the strategy is not paced.
    pub fn current_pacing(&self, pacing_states: &[PacingState], windows: &Windows) -> Option<(Pacing, Sharing)> {
        self.gates.as_ref()?.current_pacing(pacing_states, windows)
    }

    /// Returns why the request's ids or OS rule the strategy out, if they do.
    #[inline]
    pub fn exclusion(&self, query: &Query) -> Option<Exclusion> {
        if !self.anonymous && query.ids.all().is_empty() {
            return Some(Exclusion::NoUsableId);
        }
        (self.systems >> query.os as u8 & 1 == 0).then_some(Exclusion::OtherOs)
    }

    /// Like `match_audience`, but also returns `None` if the request's ids or OS rule the strategy out.
    pub fn screen(
        &self,
        query: &Query,
        is_member: &impl Fn(&AudienceRef) -> Option<bool>,
        profile: &Profile,
    ) -> Option<Match> {
        if self.exclusion(query).is_some() { None } else { self.match_audience(is_member, profile) }
    }

    /// Checks the audiences and attributes, and picks the price tier. Returns `None` if they rule the strategy out.
    /// `is_member` returns `None` for an audience that is still unknown.
    #[inline(always)]
    pub fn match_audience(
        &self,
        is_member: &impl Fn(&AudienceRef) -> Option<bool>,
        profile: &Profile,
    ) -> Option<Match> {
        let holds = |predicate: &Predicate| predicate.holds(profile);
        let in_audience = self.audience.as_ref().map_or(Some(true), |audience| audience.value(is_member, &holds));
        if in_audience == Some(false) {
            return None;
        }
        let audience_is_known = in_audience.is_some();
        if self.tiers.is_empty() {
            return Some(Match { audience_is_known, tier: 0, tier_is_known: true });
        }
        let mut cheapest = None::<usize>;
        let mut tier_is_known = true;
        for tier in 0..=self.tiers.len() {
            let matches = self.tiers.get(tier).map_or(Some(true), |condition| condition.value(is_member, &holds));
            if matches != Some(false) && cheapest.is_none_or(|other| self.prices.is_cheaper([tier, other], profile)) {
                cheapest = Some(tier);
            }
            tier_is_known &= matches.is_some();
            if matches == Some(true) {
                break;
            }
        }
        Some(Match { audience_is_known, tier: cheapest.unwrap_or(0) as u32, tier_is_known })
    }

    /// Adds to `wanted` the stored audiences on which the match or the price still depends.
    pub(super) fn unknowns(
        &self,
        is_member: &impl Fn(&AudienceRef) -> Option<bool>,
        profile: &Profile,
        wanted: &mut Vec<u32>,
    ) {
        let holds = |predicate: &Predicate| predicate.holds(profile);
        let possible_tiers = self.tiers.iter().take_while(|tier| tier.value(is_member, &holds) != Some(true));
        let mut want = |member: &AudienceRef| {
            if let AudienceRef::Stored(audience) = member {
                wanted.push(*audience);
            }
        };
        self.audience
            .iter()
            .chain(possible_tiers)
            .for_each(|expression| expression.unknowns(is_member, &holds, &mut want));
        let weighed = self.predictor.iter().flat_map(|predictor| predictor.audiences());
        weighed.filter(|member| is_member(member).is_none()).for_each(want);
    }
}

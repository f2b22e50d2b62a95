//! Puts into words what a decision made of each strategy. It decides nothing itself.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use super::{
    CapUse, DecidingCheck, ExplainedStrategy, Membership,
    dry_run::{DryRun, ExplainContext},
    people::PersonValues,
};
use crate::{
    audience::{Comparison, Reason, Row},
    config::{self, Fallback, Policy},
    decide::{
        AudienceRef, Bid, Cause, ChannelCap, ChannelPlan, Exclusion, GateResult, Match, NoBidReason, Query, Rejection,
        Strategy, Verdict,
    },
    text::quoted,
};

/// Explains each strategy's outcome from one finished dry run.
pub struct StrategyExplainer<'a> {
    explain_context: &'a ExplainContext<'a>,
    plan: &'a ChannelPlan,
    query: &'a Query,
    dry_run: &'a DryRun,
    bids: &'a [Bid<'a>],
    row: Row,
    /// Each strategy's index in the channel's plan, keyed by tenant and name.
    indexes: HashMap<(&'a str, &'a str), usize>,
    rejections: HashMap<usize, Rejection>,
}

/// The strategy being explained, both as configured and as compiled.
#[derive(Clone, Copy)]
struct Subject<'a> {
    policy: &'a Policy,
    configured: &'a config::Strategy,
    index: usize,
    strategy: &'a Strategy,
}

impl<'a> StrategyExplainer<'a> {
    pub fn new(
        explain_context: &'a ExplainContext<'a>,
        query: &'a Query,
        dry_run: &'a DryRun,
        verdict: &'a Verdict,
    ) -> Self {
        let plan = &explain_context.snapshot.plan.channels[explain_context.channel];
        let mut row = Row::default();
        let mut rejections = HashMap::new();
        let table = &explain_context.snapshot.plan.table;
        table.look_up(query.ids.all(), &mut row);
        dry_run.decision.people.add_audiences(plan, table, &query.ids, &mut row, &mut Row::default());
        dry_run
            .decision
            .each_rejection(verdict, |rejection| _ = rejections.insert(rejection.strategy as usize, rejection));
        let indexes = plan.strategies.iter().enumerate().map(|(index, it)| ((it.tenant, &*it.name), index)).collect();
        Self { explain_context, plan, query, dry_run, bids: &verdict.bids, row, indexes, rejections }
    }

    pub fn explain(&self, policy: &Policy, configured: &config::Strategy) -> ExplainedStrategy {
        let index = self.indexes.get(&(&*policy.tenant, &*configured.name));
        let subject = index.map(|&index| Subject { policy, configured, index, strategy: &self.plan.strategies[index] });
        let bid = self.bids.iter().find(|bid| Some(&bid.strategy) == index);
        let (decided_by, reason) = match subject {
            None if !configured.enabled => (DecidingCheck::Disabled, "it is not enabled".into()),
            None => (DecidingCheck::Unregistered, "its `ids` has none for this channel".into()),
            Some(subject) => bid.map_or_else(|| self.why_not(subject), |bid| self.why(subject, bid)),
        };
        let is_priced = bid.is_some() || decided_by == DecidingCheck::NoBidReason(NoBidReason::Price);
        let weighed = configured.model.iter().flat_map(|model| model.audiences.keys());
        let named = configured.conditions().flat_map(|condition| condition.expression.audiences()).chain(weighed);
        let membership = |name: &String| Membership { name: name.clone(), is_member: self.is_in(&policy.tenant, name) };
        let cap_use = |cap: &ChannelCap| CapUse { name: cap.name.clone(), limit: cap.limit, used: self.used(cap) };
        ExplainedStrategy {
            tenant: policy.tenant.clone(),
            strategy: configured.name.clone(),
            bids: bid.is_some(),
            decided_by,
            reason,
            audiences: BTreeSet::from_iter(named.filter(|_| subject.is_some())).into_iter().map(membership).collect(),
            caps: subject.iter().flat_map(|subject| self.plan.caps_of(subject.strategy)).map(cap_use).collect(),
            price: bid.map(|bid| bid.price),
            arithmetic: subject.filter(|_| is_priced).map(|subject| self.arithmetic(subject)).unwrap_or_default(),
            products: bid.iter().flat_map(|bid| bid.recommended.products()).map(String::from).collect(),
            creative_tags: bid.iter().flat_map(|bid| bid.recommended.creative_tags()).map(String::from).collect(),
        }
    }

    fn person_values(&self, strategy: &Strategy) -> PersonValues<'a> {
        PersonValues::new(self.plan, &self.dry_run.decision.people, strategy)
    }

    fn screen(&self, strategy: &Strategy) -> Option<Match> {
        strategy.screen(self.query, &|member| self.is_member(member), &self.person_values(strategy).profile)
    }

    fn arithmetic(&self, Subject { configured, strategy, .. }: Subject) -> Vec<String> {
        let tier = self.screen(strategy).map(|matched| matched.tier);
        tier.map(|tier| self.person_values(strategy).arithmetic(configured, strategy, tier)).unwrap_or_default()
    }

    fn is_member(&self, member: &AudienceRef) -> Option<bool> {
        match *member {
            AudienceRef::Bit(bit) => Some(self.row.has(bit)),
            AudienceRef::Stored(_) if self.query.ids.all().is_empty() => Some(false),
            AudienceRef::Stored(index) => {
                self.dry_run.decision.notes.as_ref()?.facts.iter().find(|fact| fact.0 == index).map(|fact| fact.1)
            }
        }
    }

    fn is_in(&self, tenant: &str, audience: &str) -> Option<bool> {
        let stored = || self.plan.stored.iter().position(|it| it.tenant == tenant && it.name == audience);
        let imported =
            self.explain_context.snapshot.plan.table.column(tenant, audience).map(|(bit, _)| AudienceRef::Bit(bit));
        self.is_member(&imported.or_else(|| Some(AudienceRef::Stored(stored()? as u32)))?)
    }

    /// Returns how much of a cap the device has used, or `None` if the count was not read.
    fn used(&self, cap: &ChannelCap) -> Option<u32> {
        let value =
            self.dry_run.decision.notes.as_ref()?.readings.iter().find(|it| it.count.id == cap.id)?.at_least(cap);
        Some(cap.used(value))
    }

    fn gate_result(&self, index: usize) -> Option<GateResult> {
        self.dry_run.gate_results.iter().find(|(other, _)| *other == index).map(|(_, gate_result)| *gate_result)
    }

    /// Describes the part of the strategy's audience expression that decided the match.
    fn clause(&self, Subject { policy, configured, strategy, .. }: Subject) -> String {
        let Some(audience) = &configured.audience else { return "it has no `audience`, so any device matches".into() };
        let values = self.person_values(strategy);
        let is_in = |name: &String| self.is_in(&policy.tenant, name);
        let holds = |comparison: &Comparison| values.holds(comparison);
        let state = |reason: Reason<String, Comparison>| match reason {
            Reason::Audience(name, Some(true)) => vec![format!("is in `{name}`")],
            Reason::Audience(name, Some(false)) => vec![format!("is not in `{name}`")],
            Reason::Audience(name, None) => vec![format!("may be in `{name}`")],
            Reason::Comparison(comparison) => values.describe(comparison),
        };
        let mut states = Vec::from_iter(audience.expression.deciding(&is_in, &holds).into_iter().flat_map(state));
        states.dedup();
        let value = audience.expression.value(&is_in, &holds);
        let value = value.map_or("is unknown", |holds| if holds { "holds" } else { "fails" });
        format!("{} {value}: the {} {}", quoted(&audience.text), self.person_or_device(strategy), states.join(" and "))
    }

    fn person_or_device(&self, strategy: &Strategy) -> &'static str {
        if self.dry_run.decision.people.key(strategy.people).is_some() { "person" } else { "device" }
    }

    fn why(
        &self,
        subject @ Subject { configured, index, strategy, .. }: Subject,
        bid: &Bid,
    ) -> (DecidingCheck, String) {
        let mut parts = vec![self.clause(subject)];
        let matched = self.screen(strategy);
        let is_counted_on_the_node =
            self.dry_run.decision.fallback().is_some() && self.plan.caps_of(strategy).next().is_some();
        if matched.is_some_and(|matched| !matched.audience_is_known)
            || is_counted_on_the_node && configured.fallback == Fallback::Bid
        {
            parts.push("without the store, its `fallback` is to bid".into());
        }
        let tier = matched.and_then(|matched| configured.tiers.get(matched.tier as usize));
        parts.extend(tier.map(|(tier, _)| format!("the price is that of tier {}", quoted(&tier.text))));
        parts.extend(bid.rate.map(|rate| format!("its model predicts a rate of {rate}")));
        parts.extend(self.arm(subject));
        parts.extend(
            self.gate_result(index)
                .filter(|it| it.lift != 1.0)
                .map(|it| format!("its arm and its share multiply the weight by {}", it.lift)),
        );
        (DecidingCheck::Audience, parts.join("; "))
    }

    fn arm(&self, Subject { index, strategy, .. }: Subject) -> Option<String> {
        let (experiment, arm) = strategy.arms().nth(self.gate_result(index)?.arm?.into())?;
        Some(format!("the request is in arm {} of experiment {}", quoted(arm), quoted(experiment)))
    }

    fn why_not(&self, subject @ Subject { index, strategy, .. }: Subject) -> (DecidingCheck, String) {
        if self.dry_run.decision.excludes_all.is_some() || !self.query.is_first_stage() {
            return (DecidingCheck::Request, "no strategy is evaluated for this request".into());
        }
        let watchlist = &self.explain_context.snapshot.watchlist;
        if watchlist.has_erased(strategy.tenant, self.query.ids.all()) {
            let reason = match watchlist.erased[strategy.tenant] {
                Some(_) => "its tenant has erased one of the request's ids",
                None => "its tenant's list of erased ids cannot be read",
            };
            return (DecidingCheck::Erased, reason.into());
        }
        if self.query.asked.as_ref().is_some_and(|asked| !asked.contains(&strategy.key)) {
            return (
                DecidingCheck::Unasked,
                format!("the request does not list its id, {}", quoted(&strategy.id.to_string())),
            );
        }
        if let Some(rejection) = self.rejections.get(&index) {
            return (DecidingCheck::NoBidReason(rejection.no_bid_reason), self.no_bid_reason(subject, rejection));
        }
        match strategy.exclusion(self.query) {
            Some(Exclusion::NoUsableId) => (DecidingCheck::Ids, "the request has no usable id".into()),
            Some(Exclusion::OtherOs) => (DecidingCheck::Os, format!("its `os` does not list {}", self.query.os.name())),
            _ => (DecidingCheck::Audience, self.clause(subject)),
        }
    }

    fn no_bid_reason(&self, subject @ Subject { index, strategy, .. }: Subject, rejection: &Rejection) -> String {
        let pacing =
            strategy.current_pacing(&self.explain_context.snapshot.pacing_states, self.explain_context.windows);
        let (pace, share) = pacing.map_or((1.0, 1.0), |(pace, share)| (pace.rate, share.rate));
        let drawn =
            |rate: f32| format!("{:.1}% of requests, and this device is not among them this minute", rate * 100.0);
        match rejection.no_bid_reason {
            NoBidReason::Paused => "it is paused".into(),
            NoBidReason::Hot => "the device is hot, and the strategy has a cap or a repeat gap".into(),
            NoBidReason::Dates => {
                "it is outside its dates, or so near their end that a cached bid would outlast them".into()
            }
            NoBidReason::Hours => {
                let wait = humantime::format_duration(Duration::from_secs(
                    self.gate_result(index).map_or(0, |it| it.stable_s),
                ));
                format!(
                    "it is outside its hours, or so near their end that a cached bid would outlast them; they next start in {wait}"
                )
            }
            NoBidReason::Region => self.region(subject),
            NoBidReason::Arm => {
                let arm = self.arm(subject).unwrap_or("the request is in no arm of its experiment".into());
                format!("{arm}, where it does not bid")
            }
            NoBidReason::Pace if pacing.is_some_and(|(pace, _)| pace.is_goal_reached) => {
                "it has reached today's goal".into()
            }
            NoBidReason::Pace if pace == 0.0 => {
                "its pace is 0: it is ahead of its plan, its totals cannot be read, or nothing gives its cost".into()
            }
            NoBidReason::Pace => format!("its pace lets it bid on {}", drawn(pace)),
            NoBidReason::Share => format!("its category is over its share, so it bids on {}", drawn(share)),
            NoBidReason::Price => {
                format!("its price is missing for this {}, or is not positive", self.person_or_device(strategy))
            }
            NoBidReason::Cap => self.reached_caps(subject),
            NoBidReason::Rank => self.rank(subject, rejection),
            NoBidReason::Store if self.dry_run.decision.fallback() == Some(Cause::StoreFull) => {
                "the store has no room to count the bid; see `max_local_counts`".into()
            }
            NoBidReason::Store => "it needs an answer from the store, and got none".into(),
        }
    }

    fn region(&self, Subject { configured, .. }: Subject) -> String {
        let table = &self.explain_context.snapshot.plan.regions;
        let address = self.query.address();
        let Some(shown) = address else { return "it has `regions`, and the request has no address".into() };
        let has_it = |name: &&String| table.number(name).is_some_and(|number| table.of(address).contains(&number));
        match configured.excluded_regions.iter().find(has_it) {
            Some(name) => format!("{shown} is in region {}, which it excludes", quoted(name)),
            None => format!("{shown} is in none of its `regions`"),
        }
    }

    fn reached_caps(&self, Subject { strategy, .. }: Subject) -> String {
        let reached = self.plan.caps_of(strategy).filter(|cap| self.used(cap) >= Some(cap.limit));
        Vec::from_iter(reached.map(|cap| cap.reached_text.as_str())).join("; ")
    }

    fn rank(&self, Subject { policy, .. }: Subject, rejection: &Rejection) -> String {
        let bids = self.bids.iter().map(|bid| (&self.plan.strategies[bid.strategy], bid.value));
        let rivals = bids.filter(|(rival, _)| rival.tenant == policy.tenant);
        let rivals = Vec::from_iter(rivals.map(|(rival, value)| format!("{} ({value})", quoted(&rival.name))));
        let reply_slots = policy.max_strategies_per_reply.unwrap_or_default();
        let value = rejection.value;
        let why = match rejection.is_fallback {
            true => "it got no answer from the store, so it ranks".into(),
            false => format!("by its value of {value}, and then by name, it ranks"),
        };
        format!("`max_strategies_per_reply` is {reply_slots}, and {why} after {}", rivals.join(", "))
    }
}

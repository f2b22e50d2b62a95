//! One request's decision, as it moves from what memory says to a verdict.
//!
//! A strategy is ruled out, or it is a candidate. A candidate may wait for facts about live and remote audiences,
//! for its caps' counts, or for both.

use smallvec::SmallVec;

use super::{
    AskedIds, Bid, ChannelPlan, Claim, Count, Kind, Lookup, Member, Paused, Query, Verdict, Windows, facts::Facts,
    strategy::Match,
};
use crate::{
    audience::{Row, Table, set_bits},
    config::{Fallback, MediaId},
};

/// Buffers that a worker reuses.
#[derive(Default)]
pub struct Scratch {
    row: Row,
    in_play: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Bids,
    Uncounted,
    /// Not asked about, but it might bid if it were, which forbids caching a refusal of the whole device.
    Unasked,
}

#[derive(Clone, Copy, Debug)]
struct Candidate {
    strategy: u32,
    matched: Match,
    state: State,
}

impl Candidate {
    fn waits_for_facts(&self) -> bool {
        self.state != State::Unasked && !self.matched.is_known()
    }
}

/// The default is a no-bid that is not to be cached.
#[derive(Debug, Default)]
pub struct Decision {
    candidates: SmallVec<[Candidate; 8]>,
    /// How long every strategy settled so far is sure to stay as it is.
    stable_s: u64,
    /// Only while some candidate waits for facts.
    facts: Option<Box<Facts>>,
}

impl Decision {
    pub fn from_memory(
        plan: &ChannelPlan,
        paused: &Paused,
        table: &Table,
        query: &Query,
        scratch: &mut Scratch,
    ) -> Self {
        let mut decision = Self::default();
        if paused.channel || !matches!(query.kind, Kind::Normal | Kind::Test) {
            return decision;
        }
        if plan.complete {
            decision.stable_s = u64::MAX;
        }
        let Scratch { row, in_play } = scratch;
        table.look_up(query.ids.all(), row);
        in_play.clone_from(&plan.untriggered);
        for &strategy in row.bits().flat_map(|bit| &plan.triggered[bit]) {
            in_play[strategy as usize / 64] |= 1 << (strategy % 64);
        }
        let in_memory = |member: &Member| match *member {
            Member::Bit(bit) => Some(row.has(bit)),
            Member::Stored(_) => query.ids.all().is_empty().then_some(false),
        };
        for place in set_bits(in_play) {
            let strategy = &plan.strategies[place];
            let Ok(matched) = strategy.screen(query, &in_memory) else { continue };
            if paused.strategies[place] {
                decision.stable_s = 0;
                continue;
            }
            let is_asked = |asked: &AskedIds| matches!(strategy.id, MediaId::Number(id) if asked.contains(&id));
            let state = match query.asked.as_ref().is_none_or(is_asked) {
                false => State::Unasked,
                true if strategy.caps.is_empty() => State::Bids,
                true => State::Uncounted,
            };
            if state != State::Unasked && !matched.is_known() && decision.facts.is_none() {
                decision.facts = Some(Box::new(Facts::new(row.clone())));
            }
            decision.candidates.push(Candidate { strategy: place as u32, matched, state });
        }
        decision
    }

    pub fn waits_for_facts(&self) -> bool {
        self.facts.is_some()
    }

    /// What the store must be asked about audiences. Call once, after `refuse_reached`.
    pub fn lookups(&mut self, plan: &ChannelPlan, query: &Query) -> Vec<Lookup> {
        let Some(facts) = &mut self.facts else { return Vec::new() };
        let mut wanted = Vec::new();
        for candidate in self.candidates.iter().filter(|candidate| candidate.waits_for_facts()) {
            plan.strategies[candidate.strategy as usize].unknowns(&|&member| facts.value(member), &mut wanted);
        }
        if wanted.iter().any(|&audience| plan.stored[audience as usize].is_live) {
            self.stable_s = 0;
        }
        facts.ask(wanted, &plan.stored, query.ids.all())
    }

    /// If not, the claim can go to the store together with the lookups.
    pub fn claim_depends_on_facts(&self) -> bool {
        let is_in_doubt = |c: &Candidate| c.state == State::Uncounted && !c.matched.audience_is_known;
        self.candidates.iter().any(is_in_doubt)
    }

    pub fn learn(&mut self, lookup: &Lookup, answers: &[u32]) {
        if let Some(facts) = &mut self.facts {
            facts.learn(lookup, answers);
        }
    }

    /// Applies the facts learnt, and returns whether they were enough. If not, a strategy whose audience is still
    /// unknown takes its fallback, and an unknown tier is the cheapest still possible.
    pub fn close_facts(&mut self, plan: &ChannelPlan, query: &Query) -> bool {
        let Some(facts) = self.facts.take() else { return true };
        let mut were_enough = true;
        self.candidates.retain(|candidate| {
            if !candidate.waits_for_facts() {
                return true;
            }
            let strategy = &plan.strategies[candidate.strategy as usize];
            let Ok(matched) = strategy.screen(query, &|&member| facts.value(member)) else { return false };
            were_enough &= matched.is_known();
            candidate.matched = matched;
            matched.audience_is_known || strategy.fallback == Fallback::Bid
        });
        if !were_enough {
            self.stable_s = 0;
        }
        were_enough
    }

    pub fn involves_caps(&self, plan: &ChannelPlan) -> bool {
        self.candidates.iter().any(|candidate| !plan.strategies[candidate.strategy as usize].caps.is_empty())
    }

    /// Rules out the strategies with a cap that the node already knows to be reached.
    pub fn refuse_reached(
        &mut self,
        plan: &ChannelPlan,
        windows: &Windows,
        mut is_reached: impl FnMut(&Count) -> bool,
    ) {
        self.candidates.retain(|candidate| {
            let counts = plan.strategies[candidate.strategy as usize]
                .caps
                .iter()
                .map(|&cap| plan.caps[cap as usize].count(windows));
            let refused_until = counts.filter(|count| is_reached(count)).map(|count| count.window.end).max();
            refused_until.inspect(|&end| shorten(&mut self.stable_s, end, windows)).is_none()
        });
    }

    /// What the store must be asked for the strategies still uncounted, if there are any.
    pub fn claim(&self, plan: &ChannelPlan, query: &Query, windows: &Windows) -> Option<Claim> {
        let unknown = self.candidates.iter().filter(|candidate| candidate.state == State::Uncounted);
        let caps_by_strategy = unknown.map(|candidate| &plan.strategies[candidate.strategy as usize].caps);
        let mut caps: SmallVec<[u32; 8]> = caps_by_strategy.clone().flatten().copied().collect();
        caps.sort_unstable();
        caps.dedup();
        let place = |cap: &u32| caps.partition_point(|other| other < cap) as u32;
        Some(Claim {
            device: query.ids.counted().filter(|_| !caps.is_empty())?,
            read_only: query.kind == Kind::Test,
            counts: caps.iter().map(|&cap| plan.caps[cap as usize].count(windows)).collect(),
            strategies: caps_by_strategy.map(|caps| caps.iter().map(place).collect()).collect(),
        })
    }

    /// Applies the counts that a store gave for the latest claim.
    pub fn settle(&mut self, claim: &Claim, before: &[u32], windows: &Windows) {
        let mut claimed = claim.strategies.iter();
        self.candidates.retain(|candidate| {
            if candidate.state != State::Uncounted {
                return true;
            }
            let Some(places) = claimed.next() else { return false };
            let counts = places.iter().map(|&place| (&claim.counts[place as usize], before.get(place as usize)));
            let reached = counts.filter(|(count, value)| value.is_none_or(|&value| value >= count.limit));
            let refused_until = reached.map(|(count, _)| count.window.end).max();
            // Any other bid may use up the cap of a strategy that bids now.
            shorten(&mut self.stable_s, refused_until.unwrap_or(i64::MIN), windows);
            candidate.state = State::Bids;
            refused_until.is_none()
        });
    }

    pub fn waits_for_counts(&self) -> bool {
        self.candidates.iter().any(|candidate| candidate.state == State::Uncounted)
    }

    /// Gives up on the counts. The strategies still uncounted after this are those whose fallback is to bid: they
    /// must be claimed from the node's own table, and do not bid until they are.
    pub fn fall_back(&mut self, plan: &ChannelPlan) {
        self.stable_s = 0;
        self.candidates.retain(|candidate| {
            candidate.state != State::Uncounted
                || plan.strategies[candidate.strategy as usize].fallback == Fallback::Bid
        });
    }

    pub fn verdict<'a>(&self, plan: &'a ChannelPlan, paused: &Paused, query: &Query) -> Verdict<'a> {
        let mut verdict = Verdict::default();
        if let Kind::SecondStage(ads) = &query.kind {
            let live = |&&(strategy, _): &&(usize, u32)| !paused.channel && !paused.strategies[strategy];
            let price = |id: &MediaId| plan.second_stage_prices.get(id).filter(live).map(|&(_, fen)| fen);
            verdict.ad_prices = ads.iter().map(|ad| price(&ad.strategy)).collect();
        }
        for candidate in self.candidates.iter().filter(|candidate| candidate.state == State::Bids) {
            let (place, strategy) = (candidate.strategy as usize, &plan.strategies[candidate.strategy as usize]);
            verdict.bids.push(Bid {
                strategy: place,
                id: &strategy.id,
                price: &strategy.prices[candidate.matched.tier as usize],
            });
        }

        let channel = &plan.channel;
        let longest = match verdict.bids.is_empty() {
            false => channel.bid_cache_time,
            true if channel.terms.refusal_is_of_the_device && !self.candidates.is_empty() => None,
            true => channel.no_bid_cache_time,
        };
        let time_s = longest.map(|longest| longest.as_secs().min(self.stable_s));
        verdict.cache_time_s = time_s.filter(|&time| time > channel.min_cache_time.as_secs()).map(|time| time as u32);
        verdict
    }
}

fn shorten(stable_s: &mut u64, until: i64, windows: &Windows) {
    *stable_s = (*stable_s).min(until.saturating_sub(windows.now()).try_into().unwrap_or(0));
}

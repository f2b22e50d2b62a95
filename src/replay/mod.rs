//! Decides logged requests anew under two policies of one tenant, with no store. docs/replay.md says what it assumes.

mod counts;
mod report;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use anyhow::{Result, anyhow};
use counts::Counts;
pub use report::{Changes, LeftOut, Report};

use crate::{
    audience::{Columns, Table, index::Index},
    config::{Policy, Price, Regions, Settings},
    decide::{
        ChannelPlan, Conditions, Decision, Lookup, Obstacle, Outcome, Pacing, Paused, Plan, Query, Scratch, Sharing,
        Steer, Windows,
    },
    interactions::Interaction,
    media,
};

/// By the strategy's name.
type Bids<'a> = BTreeMap<&'a str, Price>;

pub struct Replay<'a> {
    settings: &'a Settings,
    tenant: &'a str,
    /// In force, and the candidate.
    plans: [Plan; 2],
    counts: Counts,
    /// By strategy, the latest that the log has given.
    steers: HashMap<String, Steer>,
    windows: Windows,
    scratch: Scratch,
    pub report: Report,
}

/// One logged request, as one of the two plans sees it.
struct Run<'a> {
    side: usize,
    whole_plan: &'a Plan,
    channel: usize,
    tenant: &'a str,
    line: &'a Interaction,
    query: &'a Query,
    windows: &'a Windows,
}

impl<'a> Replay<'a> {
    /// `policies` are the one in force and the candidate.
    pub fn new(
        settings: &'a Settings,
        policies: [&'a Policy; 2],
        index: &Index,
        regions: &Arc<Regions>,
        examples: usize,
    ) -> Result<Self> {
        let tenant = &policies[0].tenant;
        let columns = Columns::new(tenant, index, policies.iter().flat_map(|policy| policy.audiences_in_use()));
        let table = Table::build(&[(&columns, index)], None).map_err(|error| anyhow!(error.reason))?;
        let plans =
            policies.map(|policy| Plan::new(&settings.channels, &[policy], table.clone(), regions.clone(), true));
        Ok(Self {
            report: Report::new(policies, plans[0].editions[&**tenant].clone(), examples),
            counts: Counts::default(),
            steers: HashMap::new(),
            windows: Windows::new(settings.timezone.clone()),
            scratch: Scratch::default(),
            settings,
            tenant,
            plans,
        })
    }

    /// Lines must come in order of time, or nearly.
    pub fn take(&mut self, line: &Interaction) -> Result<()> {
        self.report.note_line(line, line.policies.get(self.tenant));
        let (channel, query) = match self.read(line) {
            Ok(read) => read,
            Err(why) => {
                *self.report.left_out.entry(why).or_default() += 1;
                return Ok(());
            }
        };
        let (tenant, windows) = (self.tenant, self.windows.move_to_ms(line.time.as_millisecond()));
        for logged in line.steers.iter().filter(|it| it.tenant == tenant) {
            let (pace, share) =
                (Pacing { rate: logged.pace, ..Pacing::FREE }, Sharing { rate: logged.share, boost: logged.boost });
            self.steers.insert(logged.strategy.clone(), Steer { as_of: 0, pace, share });
        }
        let plans = self.plans.each_ref().map(|plan| &plan.channels[channel]);
        self.counts.learn(line, plans, &query, windows)?;
        let mut has_assumed = false;
        let [in_force, candidate] = [0, 1].map(|side| {
            let run = Run { side, whole_plan: &self.plans[side], channel, tenant, line, query: &query, windows };
            run.bids(&self.steers, &mut self.counts, &mut self.scratch, &mut has_assumed)
        });
        let logged = line.bids.iter().filter(|bid| bid.tenant == tenant).map(|bid| (&*bid.strategy, bid.price));
        self.report.note_decisions(line, &query, [&logged.collect(), &in_force, &candidate], has_assumed);
        Ok(())
    }

    fn read(&self, line: &Interaction) -> Result<(usize, Query), LeftOut> {
        let is_its = |&channel: &usize| self.settings.channels[channel].terms.protocol == line.protocol;
        let channel = self.settings.channel(&line.channel).ok().filter(is_its).ok_or(LeftOut::UnknownChannel)?;
        let query = media::adapter(self.settings.channels[channel].terms).decode(&line.request.0);
        match query.filter(|query| query.is_first_stage() && line.outcome != Outcome::Invalid) {
            None => Err(LeftOut::NotForBids),
            Some(_) if line.is_channel_paused => Err(LeftOut::PausedChannel),
            Some(_) if line.fallback.is_some() => Err(LeftOut::Fallback),
            Some(query) => Ok((channel, query)),
        }
    }
}

impl<'a> Run<'a> {
    fn plan(&self) -> &'a ChannelPlan {
        &self.whole_plan.channels[self.channel]
    }

    fn bids(
        &self,
        steers: &HashMap<String, Steer>,
        counts: &mut Counts,
        scratch: &mut Scratch,
        has_assumed: &mut bool,
    ) -> Bids<'a> {
        let (&Self { query, windows, line, .. }, plan, paused) = (self, self.plan(), self.paused());
        let steer = |name: &String| Steer { as_of: windows.now(), ..steers.get(name).copied().unwrap_or_default() };
        let steers = Vec::from_iter(self.whole_plan.flows().map(|(strategy, _)| steer(&strategy.name)));
        let conditions = Conditions { paused: &paused, steers: &steers, windows, standing: line.standing };
        let mut decision = Decision::from_memory(self.whole_plan, self.channel, conditions, query, scratch);
        // As a worker does, so that no fact is assumed which it had no need to look up.
        if let Some(device) = query.ids.counted() {
            decision.refuse_reached(plan, windows, |count| counts.value(self.side, device, count) >= count.limit);
        }
        for lookup in decision.lookups(plan, query) {
            decision.learn(&lookup, &self.facts(&lookup, has_assumed));
        }
        decision.close_facts(plan, query);
        if let Some(claim) = decision.claim(plan, query, windows) {
            decision.settle(&claim, &counts.claim(self.side, &claim), windows);
        }
        let bids = decision.verdict(plan, &paused, query).bids;
        bids.iter().map(|bid| (&*plan.strategies[bid.strategy].name, bid.price)).collect()
    }

    fn paused(&self) -> Paused {
        let pauses = self.line.stopped.iter().filter(|it| it.by == Obstacle::Paused && it.tenant == self.tenant);
        let strategies =
            self.plan().strategies.iter().map(|strategy| pauses.clone().any(|it| it.strategy == strategy.name));
        Paused { channel: false, strategies: strategies.collect() }
    }

    fn facts(&self, lookup: &Lookup, has_assumed: &mut bool) -> Vec<u32> {
        let answer = |&(place, _): &(u32, u64)| {
            let name = &self.plan().stored[place as usize].name;
            let fact = self.line.facts.iter().find(|fact| fact.tenant == self.tenant && fact.audience == *name);
            *has_assumed |= fact.is_none();
            u32::from(fact.is_some_and(|fact| fact.is_member))
        };
        lookup.audiences.iter().map(answer).collect()
    }
}

//! What a strategy may ask of a request besides its device: the hour, the region, an experiment's arm, and the word of
//! the delivery controllers. A strategy that sets none of them has no gates, and pays one test for it.

use std::{cell::OnceCell, sync::Arc};

use xxhash_rust::xxh3::xxh3_64;

use super::{NoBidReason, Pacing, PacingState, Query, Sharing, Windows};
use crate::{
    config::{self, Arm, Channel, Fallback, Period, Policy, Regions, Schedule, Split},
    device::mix,
};

/// A device gets the same draw for this long, so that one page's slots get the same answer.
const DRAW_TIME_S: i64 = 60;

pub struct Gates {
    schedule: Option<Schedule>,
    /// How long the medium may go on using a bid.
    cache_s: i64,
    /// Sorted numbers.
    regions: Option<Vec<u32>>,
    excluded_regions: Vec<u32>,
    pub enrollment: Option<Enrollment>,
    /// With a goal and with a category, what makes their draws their own.
    pace_seed: Option<u64>,
    share_seed: Option<u64>,
    fallback: Fallback,
    /// A place in the plan's flows, for one that has either.
    pub flow: Option<u32>,
}

/// A strategy's part in an experiment.
pub struct Enrollment {
    pub experiment: Arc<Experiment>,
    /// A bit for each arm in which it bids.
    arms: u64,
    bids_outside: bool,
}

/// An experiment on one channel.
pub struct Experiment {
    pub name: String,
    pub arms: Vec<Arm>,
    split: Split,
    channel: usize,
    /// Devices must stay in their arms, so it can never change.
    seed: u64,
}

/// One request, and all else that gates look at.
pub struct RequestContext<'a> {
    pub query: &'a Query,
    pub windows: &'a Windows,
    pacing_states: &'a [PacingState],
    table: &'a Regions,
    /// Looked up only if something asks.
    regions: OnceCell<&'a [u32]>,
}

/// How far a request came.
#[derive(Clone, Copy, Debug)]
pub struct GateResult {
    pub arm: Option<u8>,
    pub no_bid_reason: Option<NoBidReason>,
    /// Multiplies the weight.
    pub lift: f32,
    /// How long `no_bid_reason` and `lift` are sure to stay as they are.
    pub stable_s: u64,
}

impl GateResult {
    const OPEN: Self = Self { arm: None, no_bid_reason: None, lift: 1.0, stable_s: u64::MAX };

    fn closed(self, no_bid_reason: NoBidReason, stable_s: u64) -> Self {
        Self { no_bid_reason: Some(no_bid_reason), stable_s, ..self }
    }

    /// Whether it passed all but the controllers.
    pub fn is_offered(&self) -> bool {
        matches!(self.no_bid_reason, None | Some(NoBidReason::Pace | NoBidReason::Share))
    }

    pub fn is_admitted(&self) -> bool {
        self.no_bid_reason.is_none()
    }
}

impl<'a> RequestContext<'a> {
    pub fn new(query: &'a Query, windows: &'a Windows, pacing_states: &'a [PacingState], table: &'a Regions) -> Self {
        Self { query, windows, pacing_states, table, regions: OnceCell::new() }
    }

    pub fn regions(&self) -> &[u32] {
        self.regions.get_or_init(|| self.table.of(self.query.address()))
    }

    /// From 0 up to 1, and the same on every node.
    fn draw(&self, seed: u64) -> f32 {
        let slice = (self.windows.now() / DRAW_TIME_S) as u64;
        let anonymous = || xxh3_64(&self.query.id) ^ self.windows.now_ms() as u64;
        let who = self.query.ids.counted().unwrap_or_else(anonymous);
        (mix(who ^ mix(seed ^ slice)) >> 40) as f32 / (1 << 24) as f32
    }
}

impl Experiment {
    pub(super) fn new(tenant: &str, written: &config::Experiment, channel: usize) -> Self {
        let (name, seed) = (written.name.clone(), xxh3_64(format!("{tenant}\n{}", written.name).as_bytes()));
        Self { name, arms: written.arms.clone(), split: written.split.clone(), channel, seed }
    }

    /// The request's arm, and how long its device is sure to stay there.
    fn arm(&self, query: &Query) -> (Option<u8>, u64) {
        match &self.split {
            Split::Buckets(ends) => {
                let bucket = |device: u64| (mix(device ^ self.seed) % u64::from(Split::BUCKETS)) as u32;
                let arm = query.ids.counted().map(|device| ends.partition_point(|&end| end <= bucket(device)));
                (arm.filter(|&arm| arm < ends.len()).map(|arm| arm as u8), u64::MAX)
            }
            Split::MediumIds(arms) => {
                (query.experiments.iter().filter_map(|&id| arms.get(&(self.channel, id)).copied()).min(), 0)
            }
        }
    }
}

impl Gates {
    pub(super) fn new(
        policy: &Policy,
        written: &config::Strategy,
        channel: &Channel,
        regions: &Regions,
        experiments: &[Arc<Experiment>],
        flow: Option<u32>,
    ) -> Option<Box<Self>> {
        let numbers = |names: &Vec<String>| {
            let mut numbers = Vec::from_iter(names.iter().filter_map(|name| regions.number(name)));
            numbers.sort_unstable();
            numbers
        };
        let enrollment = |written: &config::Enrollment| {
            let experiment = experiments[written.experiment].clone();
            let all = || (0..experiment.arms.len()).filter(|&arm| !experiment.arms[arm].is_holdout).collect();
            let arms = written.arms.clone().unwrap_or_else(all).into_iter().fold(0, |bits, arm| bits | 1 << arm);
            Enrollment { experiment, arms, bids_outside: written.arms.is_none() }
        };
        let seed = |what: &str, name: &str| xxh3_64([&policy.tenant, what, name].join("\n").as_bytes());
        let category = policy.shares.as_ref().zip(written.category).map(|(shares, place)| &shares.targets[place].0);
        let gates = Self {
            schedule: written.schedule.clone(),
            cache_s: channel.min_cache_time.as_secs() as i64,
            regions: written.regions.as_ref().map(numbers),
            excluded_regions: numbers(&written.excluded_regions),
            enrollment: written.enrollment.as_ref().map(enrollment),
            pace_seed: written.goal.map(|_| seed("pace", &written.name)),
            share_seed: category.map(|name| seed("share", name)),
            fallback: written.fallback,
            flow,
        };
        (gates.schedule.is_some() || gates.is_by_region() || gates.enrollment.is_some() || flow.is_some())
            .then(|| gates.into())
    }

    fn is_by_region(&self) -> bool {
        self.regions.is_some() || !self.excluded_regions.is_empty()
    }

    pub fn pass(&self, request_context: &RequestContext) -> GateResult {
        let mut gate_result = GateResult::OPEN;
        if let Some(schedule) = &self.schedule {
            match self.hours(schedule, request_context.windows) {
                Ok(left_s) => gate_result.stable_s = left_s,
                Err(wait_s) => return gate_result.closed(NoBidReason::Hours, wait_s),
            }
        }
        if self.is_by_region() {
            let is_in =
                |list: &Vec<u32>| request_context.regions().iter().any(|region| list.binary_search(region).is_ok());
            // A device moves.
            gate_result.stable_s = 0;
            if !self.regions.as_ref().is_none_or(is_in) || is_in(&self.excluded_regions) {
                return gate_result.closed(NoBidReason::Region, 0);
            }
        }
        if let Some(Enrollment { experiment, arms, bids_outside }) = &self.enrollment {
            let (arm, stable_s) = experiment.arm(request_context.query);
            (gate_result.arm, gate_result.stable_s) = (arm, gate_result.stable_s.min(stable_s));
            if !arm.map_or(*bids_outside, |arm| arms >> arm & 1 == 1) {
                return gate_result.closed(NoBidReason::Arm, stable_s);
            }
            gate_result.lift = arm.and_then(|arm| experiment.arms[usize::from(arm)].weight).unwrap_or(1.0) as f32;
        }
        match self.flow {
            Some(flow) => self.steer(gate_result, &request_context.pacing_states[flow as usize], request_context),
            None => gate_result,
        }
    }

    /// The seconds left of the run or, if a bid now could be used outside it, those until the next.
    fn hours(&self, schedule: &Schedule, windows: &Windows) -> Result<u64, u64> {
        let now = windows.second_of_week();
        for run in schedule.runs_from(now) {
            if run.start > now {
                return Err(windows.seconds_until(run.start));
            }
            let left_s = windows.seconds_until(run.end);
            if left_s > self.cache_s as u64 {
                // The clock is read to the second, and the reply takes a moment to arrive.
                return Ok(left_s - 1);
            }
        }
        Err(0)
    }

    /// The controllers' word, as it bears on a request now.
    pub(super) fn steering(&self, pacing_states: &[PacingState], windows: &Windows) -> Option<(Pacing, Sharing)> {
        let steer = &pacing_states[self.flow? as usize];
        let pace = self.pace_seed.map_or(Pacing::FREE, |_| steer.pacing(self.fallback, windows));
        let share = self.share_seed.map_or(Sharing::NEUTRAL, |_| steer.sharing(windows));
        Some((Pacing { rate: if pace.allowance == 0 { 0.0 } else { pace.rate }, ..pace }, share))
    }

    fn steer(&self, mut gate_result: GateResult, steer: &PacingState, request_context: &RequestContext) -> GateResult {
        let windows = request_context.windows;
        gate_result.stable_s = 0;
        if let Some(seed) = self.pace_seed {
            let pace = steer.pacing(self.fallback, windows);
            gate_result.no_bid_reason =
                (pace.allowance == 0 || request_context.draw(seed) >= pace.rate).then_some(NoBidReason::Pace);
            if pace.is_goal_reached {
                gate_result.stable_s = (windows.of(Period::Day).end - windows.now()) as u64;
            }
        }
        if let Some(seed) = self.share_seed {
            let share = steer.sharing(windows);
            gate_result.no_bid_reason =
                gate_result.no_bid_reason.or((request_context.draw(seed) >= share.rate).then_some(NoBidReason::Share));
            gate_result.lift *= share.boost;
        }
        gate_result
    }
}

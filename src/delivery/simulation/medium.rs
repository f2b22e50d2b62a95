//! Simulates a medium for one day. Users come and go; the medium asks about one only when its cached answer has run
//! out, holds an auction for each ad slot, and reports what it showed some time later. The controllers know nothing of
//! how it behaves but its cache time.

use fastrand::Rng;

use super::fleet::{Fleet, NODES, ROUND_S, Touch};
use crate::config::{DAY_S, EventKind};

pub const DEVICES: u32 = 20_000;
/// A Monday, at midnight.
pub const START: i64 = 1_798_416_000;
const VISITS_BY_HOUR: [f64; 24] = [
    0.6, 0.4, 0.3, 0.3, 0.3, 0.4, 0.6, 0.9, 1.1, 1.1, 1.1, 1.2, 1.5, 1.3, 1.0, 1.0, 1.0, 1.1, 1.3, 1.5, 1.8, 1.9, 1.6,
    1.1,
];
const VISITS_PER_DEVICE: f64 = 6.0;
const SLOTS_PER_VISIT: f64 = 6.0;
const CLICK_RATE: f64 = 0.05;
const CONVERSION_RATE: f64 = 0.3;
/// The mean cost of an impression, and of a click.
pub const TOUCH_FEN: [f64; 2] = [2.5, 50.0];

pub struct Medium {
    pub seed: u64,
    pub cache_s: i64,
    /// The mean time between two ad slots of a visit. It decides how late in its hour a cached answer is used.
    pub pause_s: f64,
    /// The fraction of ad slots in which our ads can take part at all.
    pub fill: f64,
    /// The days since `START`.
    pub day: i64,
    /// The kind of touch that costs money, and whether its tracking calls say how much.
    pub charged: EventKind,
    pub tracks_cost: bool,
}

/// What really happened, by strategy and hour: the impressions, the clicks, the cost in fen, and the conversions.
pub type Day = [Vec<[f64; 24]>; 4];
pub const COST: usize = 2;
pub const CONVERSIONS: usize = 3;

impl Medium {
    /// Runs the day. One node restarts at 10:00, and the store is down for five minutes from 15:00.
    pub fn run(&self, fleet: &mut Fleet, strategies: usize) -> Day {
        let mut random = Rng::with_seed(self.seed);
        let mut day = [(); 4].map(|()| vec![[0.0; 24]; strategies]);
        let mut results_random = Rng::with_seed(!self.seed);
        let mut purchases = vec![Vec::new(); DAY_S as usize];
        let start = START + self.day * DAY_S;
        // Each strategy does better at some time of day.
        let best_hours = Vec::from_iter((0..strategies).map(|_| random.f64() * 24.0));
        let mut cached = vec![(0, Vec::new()); DEVICES as usize];
        let mut reports = vec![Vec::new(); DAY_S as usize];
        (0..NODES).for_each(|node| fleet.round(node, start, true));
        for (second, slots) in (0..).zip(self.slots(&mut random)) {
            let now = start + second;
            let hour = second as f64 / 3600.0;
            for device in slots {
                let (until, bids) = &mut cached[device as usize];
                if *until <= now {
                    *until = now + self.cache_s;
                    *bids = fleet.ask(random.usize(..NODES), device, now);
                }
                let mut winner = None;
                let mut best = 1.3 * auction_noise(&mut random);
                for &(strategy, weight) in &*bids {
                    let appeal = 1.0 + 0.15 * ((hour - best_hours[strategy]) / 24.0 * std::f64::consts::TAU).cos();
                    let score = weight * appeal * auction_noise(&mut random);
                    if score > best {
                        winner = Some(strategy);
                        best = score;
                    }
                }
                let Some(strategy) = winner.filter(|_| self.fill == 1.0 || random.f64() < self.fill) else { continue };
                for kind in EventKind::ALL.into_iter().take(1 + usize::from(random.f64() < CLICK_RATE)) {
                    day[kind as usize][strategy][hour as usize] += 1.0;
                    // Prices are a quarter higher in the evening than on average.
                    let level = 1.0 + 0.25 * ((hour - 20.0) / 24.0 * std::f64::consts::TAU).cos();
                    let price = TOUCH_FEN[kind as usize] * level * (0.5 + results_random.f64());
                    let cost_fen = (kind == self.charged).then_some(price);
                    day[COST][strategy][hour as usize] += cost_fen.unwrap_or(0.0);
                    let touch =
                        Touch { strategy, kind, device, time: now, cost_fen: cost_fen.filter(|_| self.tracks_cost) };
                    if kind == EventKind::Click && results_random.f64() < CONVERSION_RATE {
                        let due = purchases.get_mut(second as usize + exponential(&mut results_random, 300.0) as usize);
                        due.into_iter().for_each(|due| due.push((strategy, device)));
                    }
                    let delay_s =
                        if random.u8(..10) == 0 { random.f64() * 1800.0 } else { exponential(&mut random, 30.0) };
                    reports.get_mut(second as usize + delay_s as usize).into_iter().for_each(|due| due.push(touch));
                }
            }
            for touch in std::mem::take(&mut reports[second as usize]) {
                fleet.report(random.usize(..NODES), touch);
            }
            for (strategy, device) in std::mem::take(&mut purchases[second as usize]) {
                day[CONVERSIONS][strategy][hour as usize] += 1.0;
                fleet.convert(device, now);
            }
            for node in (0..NODES).filter(|&node| second % ROUND_S == node as i64 * ROUND_S / NODES as i64) {
                fleet.round(node, now, !(15 * 3600..15 * 3600 + 300).contains(&second));
            }
            if second == 10 * 3600 {
                fleet.restart(0, now);
            }
        }
        day
    }

    /// For each second, the devices that have a slot to fill.
    fn slots(&self, random: &mut Rng) -> Vec<Vec<u32>> {
        let mut slots = vec![Vec::new(); DAY_S as usize];
        for (hour, visits) in (0..).zip(VISITS_BY_HOUR) {
            for _ in 0..(visits * VISITS_PER_DEVICE * f64::from(DEVICES) / 24.0) as u32 {
                let device = random.u32(..DEVICES);
                let mut time = (f64::from(hour) + random.f64()) * 3600.0;
                for _ in 0..=exponential(random, SLOTS_PER_VISIT) as u32 {
                    slots.get_mut(time as usize).into_iter().for_each(|second| second.push(device));
                    time += exponential(random, self.pause_s);
                }
            }
        }
        slots
    }
}

fn exponential(random: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - random.f64()).ln()
}

/// Returns a roughly log-normal random factor for an auction score.
fn auction_noise(random: &mut Rng) -> f64 {
    (1.2 * (random.f64() - random.f64())).exp()
}

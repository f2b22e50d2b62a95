//! Tests the controllers on seeded days of delivery under virtual time. `SIMULATED_DAYS` sets how many days each case
//! runs.

mod budgets;
mod fleet;
mod medium;

use fastrand::Rng;
use fleet::Fleet;
use medium::{CONVERSIONS, COST, DEVICES, Medium};

use crate::config::EventKind;

const HOUR_S: i64 = 3600;

/// Returns a medium for each simulated day. Visits last about ten minutes on some days, and about an hour on others.
fn days(cache_s: i64) -> impl Iterator<Item = Medium> {
    let count = std::env::var("SIMULATED_DAYS").map_or(2, |count| count.parse().unwrap());
    (0..count).map(move |seed| Medium {
        seed,
        cache_s,
        pause_s: if seed % 2 == 0 { 100.0 } else { 600.0 },
        fill: 1.0,
        day: 0,
        charged: EventKind::Impression,
        tracks_cost: true,
    })
}

fn largest(errors: impl IntoIterator<Item = f64>) -> f64 {
    errors.into_iter().fold(0.0, |largest, error| error.abs().max(largest))
}

#[test]
fn every_category_that_has_the_supply_ends_within_half_a_point_of_its_share() {
    // The last category has almost no audience.
    const TARGETS: [f64; 9] = [24.0, 20.0, 15.0, 12.0, 10.0, 8.0, 6.0, 4.0, 1.0];
    for medium in days(HOUR_S) {
        let mut random = Rng::with_seed(!medium.seed);
        let audiences = TARGETS.map(|target| {
            let reach = target / 100.0 * if target > 1.0 { 2f64.powf(random.f64() * 2.0 - 0.5) } else { 0.05 };
            Vec::from_iter((0..DEVICES).filter(|_| random.f64() < reach))
        });
        let run = |is_steered: bool| {
            let mut policy = "track_keys = ['k']\n".to_owned();
            for (n, target) in TARGETS.iter().enumerate() {
                policy += &format!("strategies.s{n}.ids.m = 's{n}'\nstrategies.s{n}.audience = 'a{n}'\n");
                if is_steered {
                    policy += &format!("strategies.s{n}.category = 'c{n}'\nshares.targets.c{n} = {target}\n");
                }
            }
            let mut fleet = Fleet::new(&policy, medium.cache_s, &audiences);
            let [impressions, ..] = medium.run(&mut fleet, TARGETS.len());
            let counts = Vec::from_iter(impressions.iter().map(|hours| hours.iter().sum::<f64>()));
            let volume: f64 = counts.iter().sum();
            let errors =
                Vec::from_iter(counts.iter().zip(TARGETS).map(|(count, target)| 100.0 * count / volume - target));
            (errors, volume, fleet.lacks_supply())
        };
        let (free_errors, free_volume, _) = run(false);
        let (errors, volume, lacks_supply) = run(true);
        let error = largest(errors[..8].to_vec());
        let free_error = largest(free_errors[..8].to_vec());
        println!(
            "shares, day {}: {error:.2} points off, against {free_error:.2} with no control; {:.1}% of {free_volume} \
             impressions given up",
            medium.seed,
            100.0 * (1.0 - volume / free_volume)
        );
        assert!(error <= 0.5 && free_error > 2.0, "day {}: {errors:.2?}", medium.seed);
        assert_eq!(lacks_supply, TARGETS.map(|target| target == 1.0), "day {}", medium.seed);
    }
}

/// One pacing scenario, and the error that it may show.
struct Case {
    cache_s: i64,
    /// The goal's `count`, and the kind of touch that costs money.
    count: &'static str,
    charged: EventKind,
    goal: u64,
    pace: &'static str,
    /// The strategy's scheduled hours, each span as its start and end hour.
    spans: &'static [(usize, usize)],
    fill: f64,
    /// In percent of the goal, how far delivery may end from the goal, and how far it may stray from the plan.
    bounds: (f64, f64),
}

const ALL_DAY: Case = Case {
    cache_s: HOUR_S,
    count: "impression",
    charged: EventKind::Impression,
    goal: 20_000,
    pace: "even",
    spans: &[(0, 24)],
    fill: 1.0,
    bounds: (2.0, 5.0),
};

/// The strategy has half of the devices, and so over 100,000 impressions a day to be had.
fn assert_paced(Case { cache_s, count, charged, goal, pace, spans, fill, bounds }: Case) {
    let hours = Vec::from_iter(spans.iter().map(|(from, to)| format!("{from}-{to}")));
    let policy = format!(
        "track_keys = ['k']\n[strategies.s]\nids.m = 's'\naudience = 'a0'\nhours = {hours:?}\n\
         goal = {{ count = '{count}', per_day = {goal}, pace = '{pace}' }}\n{}",
        if count == "purchase" { "[events.purchase]" } else { "" }
    );
    let counted = [("impression", 0), ("click", 1), ("cost", COST), ("purchase", CONVERSIONS)];
    let (_, counted) = counted.into_iter().find(|&(name, _)| name == count).unwrap();
    let is_within = |hour: usize, margin: usize| spans.iter().any(|&(from, to)| (from..to - margin).contains(&hour));
    let margin = if spans == [(0, 24)] { 0 } else { (cache_s / HOUR_S) as usize };
    let bidding_hours = |end: usize| (0..end).filter(|&hour| is_within(hour, margin)).count() as f64;
    for medium in days(cache_s) {
        let day =
            Medium { fill, charged, ..medium }.run(&mut Fleet::new(&policy, cache_s, &[(0..DEVICES / 2).collect()]), 1);
        let done = |hour: usize| 100.0 * day[counted][0][..hour].iter().sum::<f64>() / goal as f64;
        let ahead = |hour: usize| done(hour) - 100.0 * bidding_hours(hour) / bidding_hours(24);
        let so_far = largest((1..=24).map(ahead));
        let alone = largest((1..=24).map(|hour| ahead(hour) - ahead(hour - 1)));
        let end = ahead(24);
        let seed = medium.seed;
        let course = match pace {
            "even" => format!("at most {so_far:.1} points off the plan so far, and {alone:.1} in one hour"),
            _ => format!("95% by {}:00", (0..24).take_while(|&hour| done(hour) < 95.0).count()),
        };
        println!(
            "{pace}, {goal} of {count}, {charged:?}s charged, {hours:?}, cache {cache_s} s, day {seed}: ends {end:+.2}%; {course}"
        );
        assert!(end.abs() <= bounds.0 && (pace != "even" || so_far.max(alone) <= bounds.1), "day {seed}");
        let outside = (0..24).filter(|&hour| !is_within(hour, 0)).map(|hour| day[0][0][hour]).sum::<f64>();
        assert_eq!(outside, 0.0, "day {seed}: impressions outside its hours");
    }
}

#[test]
fn an_even_goal_is_met_and_kept_to_hour_by_hour() {
    assert_paced(ALL_DAY);
    assert_paced(Case { count: "click", goal: 1500, ..ALL_DAY });
}

#[test]
fn an_even_goal_is_met_within_its_hours_and_no_cached_answer_runs_past_them() {
    assert_paced(Case { spans: &[(9, 21)], ..ALL_DAY });
    assert_paced(Case { spans: &[(7, 12), (14, 22)], ..ALL_DAY });
}

#[test]
fn a_goal_is_met_in_a_day_of_four_hours() {
    assert_paced(Case { spans: &[(18, 22)], goal: 8000, bounds: (2.0, 10.0), ..ALL_DAY });
}

#[test]
fn a_goal_is_met_where_few_bids_win() {
    assert_paced(Case { spans: &[(9, 21)], goal: 2000, fill: 0.05, ..ALL_DAY });
}

#[test]
fn a_goal_that_is_spent_as_it_comes_is_not_overshot() {
    assert_paced(Case { pace: "asap", spans: &[(9, 21)], ..ALL_DAY });
    assert_paced(Case { pace: "asap", cache_s: 0, ..ALL_DAY });
}

#[test]
fn an_even_goal_is_met_where_nothing_is_cached() {
    assert_paced(Case { cache_s: 0, spans: &[(7, 12), (14, 22)], ..ALL_DAY });
}

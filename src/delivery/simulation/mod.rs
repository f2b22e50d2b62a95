//! A seeded day of delivery under virtual time. `SIMULATED_DAYS` sets how many of each kind are run.

mod fleet;
mod medium;

use fastrand::Rng;
use fleet::Fleet;
use medium::{DEVICES, Medium};

use crate::config::EventKind;

const HOUR_S: i64 = 3600;

/// Visits last about ten minutes on some days, and about an hour on others.
fn days(cache_s: i64) -> impl Iterator<Item = Medium> {
    let count = std::env::var("SIMULATED_DAYS").map_or(2, |count| count.parse().unwrap());
    (0..count).map(move |seed| Medium { seed, cache_s, pause_s: if seed % 2 == 0 { 100.0 } else { 600.0 } })
}

fn largest(errors: impl IntoIterator<Item = f64>) -> f64 {
    errors.into_iter().fold(0.0, |largest, error| error.abs().max(largest))
}

#[test]
fn every_category_that_has_the_supply_ends_within_half_a_point_of_its_share() {
    // The last has almost no audience.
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
            let [impressions, _] = medium.run(&mut fleet, TARGETS.len());
            let counts = Vec::from_iter(impressions.iter().map(|hours| hours.iter().sum::<u64>() as f64));
            let volume: f64 = counts.iter().sum();
            let errors =
                Vec::from_iter(counts.iter().zip(TARGETS).map(|(count, target)| 100.0 * count / volume - target));
            (errors, volume, fleet.lacks_supply())
        };
        let ((free_errors, free_volume, _), (errors, volume, lacks_supply)) = (run(false), run(true));
        let (error, free_error) = (largest(errors[..8].to_vec()), largest(free_errors[..8].to_vec()));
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

/// `hours` are those in which it runs. It has half of the devices, and so about 130,000 impressions a day to be had.
fn assert_paced(cache_s: i64, kind: EventKind, goal: u64, pace: &str, hours: std::ops::Range<usize>) {
    let policy = format!(
        "track_keys = ['k']\n[strategies.s]\nids.m = 's'\naudience = 'a0'\nhours = ['{}-{}']\n\
         goal = {{ count = '{}', per_day = {goal}, pace = '{pace}' }}",
        hours.start,
        hours.end,
        kind.name()
    );
    let last_bid = if hours.len() == 24 { 24 } else { hours.end - (cache_s / HOUR_S) as usize };
    for medium in days(cache_s) {
        let day = medium.run(&mut Fleet::new(&policy, cache_s, &[(0..DEVICES / 2).collect()]), 1);
        let done = |hour: usize| 100.0 * day[kind as usize][0][..hour].iter().sum::<u64>() as f64 / goal as f64;
        let due = |hour: usize| {
            100.0 * (hour.clamp(hours.start, last_bid) - hours.start) as f64 / (last_bid - hours.start) as f64
        };
        let so_far = largest((1..=24).map(|hour| done(hour) - due(hour)));
        let alone = largest((1..=24).map(|hour| done(hour) - done(hour - 1) - (due(hour) - due(hour - 1))));
        let (end, seed) = (done(24) - 100.0, medium.seed);
        let course = match pace {
            "even" => format!("at most {so_far:.1} points off the plan so far, and {alone:.1} in one hour"),
            _ => format!("95% after {:?} hours", (hours.start..=24).position(|hour| done(hour) >= 95.0)),
        };
        println!(
            "{pace}, {goal} {}s, {hours:?}, cache {cache_s} s, day {seed}: ends {end:+.2}%; {course}",
            kind.name()
        );
        assert!(end.abs() <= 2.0 && (pace != "even" || so_far.max(alone) <= 5.0), "day {seed}");
        let outside = (0..24).filter(|hour| !hours.contains(hour)).map(|hour| day[0][0][hour]).sum::<u64>();
        assert_eq!(outside, 0, "day {seed}: impressions outside its hours");
    }
}

#[test]
fn an_even_goal_is_met_and_kept_to_hour_by_hour() {
    assert_paced(HOUR_S, EventKind::Impression, 20_000, "even", 0..24);
}

#[test]
fn an_even_goal_is_met_within_its_hours_and_no_cached_answer_runs_past_them() {
    assert_paced(HOUR_S, EventKind::Impression, 20_000, "even", 9..21);
}

#[test]
fn a_goal_of_clicks_is_met() {
    assert_paced(HOUR_S, EventKind::Click, 1500, "even", 0..24);
}

#[test]
fn a_goal_that_is_spent_as_it_comes_is_not_overshot_on_cached_answers() {
    assert_paced(HOUR_S, EventKind::Impression, 20_000, "asap", 9..21);
}

#[test]
fn goals_are_met_where_nothing_is_cached() {
    assert_paced(0, EventKind::Impression, 20_000, "even", 9..21);
    assert_paced(0, EventKind::Impression, 20_000, "asap", 0..24);
}

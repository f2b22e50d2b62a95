//! Tests of goals in money and in conversions, over one day and over several.

use super::{medium::START, *};
use crate::config::DAY_S;

const MONEY: Case = Case { count: "cost", goal: 50_000, ..ALL_DAY };

#[test]
fn a_budget_is_spent_where_impressions_cost_money() {
    assert_paced(MONEY);
    assert_paced(Case { pace: "asap", spans: &[(9, 21)], ..MONEY });
}

#[test]
fn a_budget_is_spent_where_clicks_cost_money() {
    assert_paced(Case { charged: EventKind::Click, goal: 75_000, ..MONEY });
    assert_paced(Case { charged: EventKind::Click, goal: 75_000, spans: &[(9, 21)], ..MONEY });
}

#[test]
fn a_budget_is_spent_in_a_day_of_four_hours() {
    assert_paced(Case { spans: &[(18, 22)], goal: 25_000, bounds: (2.0, 10.0), ..MONEY });
}

#[test]
fn a_goal_in_conversions_is_met() {
    assert_paced(Case { count: "purchase", goal: 500, spans: &[(9, 21)], bounds: (5.0, 10.0), ..ALL_DAY });
}

fn fleet(keys: &str) -> Fleet {
    let policy = format!("track_keys = ['k']\n[strategies.s]\nids.m = 's'\naudience = 'a0'\nhours = ['9-21']\n{keys}");
    Fleet::new(&policy, HOUR_S, &[(0..DEVICES / 2).collect()])
}

#[test]
fn reports_correct_a_wrong_estimate_and_a_total_is_kept_between_its_dates() {
    for medium in days(HOUR_S).take(1 + usize::from(std::env::var_os("SIMULATED_DAYS").is_some()) * 3) {
        // An impression really costs about 2.8 fen in these hours.
        let goal = "goal = { count = 'cost', total = 150_000, estimate.impression_fen = 2 }";
        let mut fleet = fleet(&format!("starts = 2026-12-28\nends = 2026-12-30\n{goal}"));
        let spent = [0, 1, 2, 3].map(|day| {
            let medium = Medium { day, seed: 10 * medium.seed + day as u64, tracks_cost: false, ..medium };
            let fen: f64 = medium.run(&mut fleet, 1)[COST][0].iter().sum();
            fleet.import_cost(fen as u64, START + (day + 1) * DAY_S);
            fen.round()
        });
        let end = spent.iter().sum::<f64>() / 1500.0 - 100.0;
        println!("a total of 150000 fen in 3 days, from an estimate, seed {}: {spent:?}, ends {end:+.2}%", medium.seed);
        assert!(spent[0] > 60_000.0 && end.abs() <= 2.0 && spent[3] == 0.0, "{spent:?}");
    }
}

#[test]
fn a_budget_with_no_cost_and_no_estimate_stops_until_a_report_comes() {
    let mut fleet = fleet("goal = { count = 'cost', per_day = 50_000 }");
    let medium = days(HOUR_S).map(|medium| Medium { tracks_cost: false, ..medium }).next().unwrap();
    let [_, clicks, cost, _] = medium.run(&mut fleet, 1).map(|strategies| strategies[0].iter().sum::<f64>());
    assert!(fleet.lacks_cost() && (100.0..200.0).contains(&clicks), "{clicks}");
    fleet.import_cost(cost as u64, START + DAY_S);
    let spent: f64 = Medium { day: 1, ..medium }.run(&mut fleet, 1)[COST][0].iter().sum();
    assert!(!fleet.lacks_cost() && spent > 45_000.0, "{spent}");
}

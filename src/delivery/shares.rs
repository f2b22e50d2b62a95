//! Steers categories towards their shares of the day's impressions: a higher weight for those under, and fewer bids for
//! those over.
//!
//! Each is judged by where it is heading: the impressions counted, those in flight, and those of the next half hour if
//! it were left alone.

use crate::{config::Shares, decide::Sharing};

const HORIZON_S: f64 = 1800.0;
/// A category is never stopped outright, since its yield is learnt from what it is let through.
const LEAST_RATE: f64 = 0.02;

#[derive(Clone, Copy, Debug, Default)]
pub struct Category {
    pub impressions: f64,
    pub in_flight: f64,
    pub supply_per_s: f64,
    pub before: CategoryState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CategoryState {
    pub sharing: Sharing,
    pub lacks_supply: bool,
    /// It has the supply, fell more than the tolerance under, and has not made that up.
    is_short: bool,
}

impl Category {
    /// Its impressions at the horizon, if it bids on this part of its requests.
    fn projected(&self, rate: f64) -> f64 {
        self.impressions + self.in_flight + self.supply_per_s * HORIZON_S * rate
    }
}

pub fn balance(shares: &Shares, categories: &[Category]) -> Vec<CategoryState> {
    let sum = |of: fn(&Category) -> f64| categories.iter().map(of).sum::<f64>();
    let mut stances = vec![CategoryState::default(); categories.len()];
    // Until then one impression is more than the tolerance.
    if sum(|category| category.impressions) * shares.tolerance < 1.0 {
        return stances;
    }
    let (total, supply_per_s) = (sum(|category| category.projected(1.0)), sum(|category| category.supply_per_s));
    let share = |place: usize| categories[place].projected(1.0) / total;

    // Holding back the others for one that lacks supply would give up volume and gain little. They share its shortfall.
    let mut shortfall = 0.0;
    for (place, (_, target)) in shares.targets.iter().enumerate() {
        let is_scarce = categories[place].supply_per_s < target * supply_per_s * (1.0 - shares.max_volume_loss);
        stances[place].lacks_supply = is_scarce && share(place) < *target;
        shortfall += if stances[place].lacks_supply { target - share(place) } else { 0.0 };
    }
    let extra = shortfall / stances.iter().filter(|category_state| !category_state.lacks_supply).count() as f64;
    let aims = Vec::from_iter(
        shares.targets.iter().zip(&stances).map(|((_, target), it)| target + if it.lacks_supply { 0.0 } else { extra }),
    );
    let excess = |place: usize| share(place) - aims[place];
    let mut by_excess = Vec::from_iter(0..categories.len());
    by_excess.sort_by(|&a, &b| excess(a).total_cmp(&excess(b)));

    let counted = sum(|category| category.impressions);
    // A boost raises prices, so a forecast alone does not give it to one that is well over now.
    let can_use_a_boost = |place: usize| {
        (categories[place].supply_per_s > 0.0 || supply_per_s == 0.0)
            && categories[place].impressions / counted < aims[place] + shares.tolerance
    };
    let under = by_excess.iter().filter(|&&place| excess(place) < 0.0 && can_use_a_boost(place));
    for &place in under.take(shares.places) {
        let urgency = (-excess(place) / shares.tolerance).min(1.0);
        stances[place].sharing.boost = (1.0 + (shares.boost - 1.0) * urgency) as f32;
    }

    // The tolerance is a promise about the day's end, so it is narrowed by what chance may yet add.
    let tolerance = |place: usize| {
        let to_come = categories[place].projected(1.0) - categories[place].impressions;
        shares.tolerance - (4.0 * to_come.sqrt() / total).min(shares.tolerance / 2.0)
    };
    for (place, category_state) in
        stances.iter_mut().enumerate().filter(|(_, category_state)| !category_state.lacks_supply)
    {
        category_state.is_short =
            -excess(place) > tolerance(place) / if categories[place].before.is_short { 4.0 } else { 1.0 };
    }
    // Several that are each within the tolerance leave the scarcest short by their sum. So they too are held back
    // while one is short, and one that is held stays so for as long as it would pass its share.
    let is_any_short = stances.iter().any(|category_state| category_state.is_short);
    let is_over = |&place: &usize| {
        let is_watched = is_any_short || categories[place].before.sharing.rate < 1.0;
        excess(place) > if is_watched { 0.0 } else { (tolerance(place) - extra).max(shares.tolerance / 4.0) }
    };
    let mut held = Vec::from_iter(by_excess.into_iter().rev().filter(is_over));
    // With more of them than places they take turns. If that is not enough, each turn does all that it can, at a
    // cost in volume.
    let is_losing_ground =
        (0..stances.len()).any(|place| stances[place].is_short && -excess(place) > 0.75 * shares.tolerance);
    let most_rate = if held.len() > shares.places && is_losing_ground { LEAST_RATE } else { 1.0 };
    held.truncate(shares.places);
    let rates = rates(categories, &aims, &held, most_rate);
    stances.iter_mut().zip(rates).for_each(|(category_state, rate)| category_state.sharing.rate = rate as f32);
    stances
}

/// For each category, the part of its requests that brings it to its aim. Only those that are held get less than all.
fn rates(categories: &[Category], aims: &[f64], held: &[usize], most_rate: f64) -> Vec<f64> {
    let mut rates = vec![1.0; categories.len()];
    // Holding one back shrinks the whole, and with it what each of the others may have.
    for _ in 0..32 {
        let total: f64 = categories.iter().zip(&rates).map(|(category, &rate)| category.projected(rate)).sum();
        for &place in held {
            let room = aims[place] * total - categories[place].projected(0.0);
            let supply = (categories[place].supply_per_s * HORIZON_S).max(f64::MIN_POSITIVE);
            rates[place] = (room / supply).clamp(LEAST_RATE, most_rate);
        }
    }
    rates
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(count: usize) -> Shares {
        let targets = vec![(String::new(), 1.0 / count as f64); count];
        Shares { targets, tolerance: 0.005, places: 3, boost: 1.5, max_volume_loss: 0.75 }
    }

    /// Of ten categories with a target of 10% each, and so many points over it. They are `+` boosted in full, `.` in
    /// part, or `-` held back.
    fn marks(points: [f64; 10], held_before: &[usize]) -> String {
        let category = |(place, points): (usize, f64)| Category {
            impressions: 1000.0 * (10.0 + points),
            before: CategoryState {
                sharing: Sharing { rate: if held_before.contains(&place) { 0.5 } else { 1.0 }, boost: 1.0 },
                ..CategoryState::default()
            },
            ..Category::default()
        };
        let mark = |category_state: CategoryState| match category_state.sharing {
            Sharing::NEUTRAL => ' ',
            Sharing { rate: 1.0, boost: 1.5 } => '+',
            Sharing { rate: 1.0, .. } => '.',
            Sharing { boost: 1.0, .. } => '-',
            both => panic!("{both:?}"),
        };
        balance(&shares(10), &Vec::from_iter(points.into_iter().enumerate().map(category)))
            .into_iter()
            .map(mark)
            .collect()
    }

    #[test]
    fn the_three_furthest_each_way_are_steered_and_the_slightly_under_fill_spare_places() {
        assert_eq!(marks([-4.0, -1.0, -3.0, -2.0, 0.0, 0.0, 2.0, 3.0, 1.0, 4.0], &[]), "+ ++  -- -");
        assert_eq!(marks([-0.4, -0.1, -0.3, -0.2, -0.2, 0.0, 0.0, 0.2, 0.4, 0.6], &[]), ". ..     -");
        assert_eq!(marks([-0.4, -0.1, -0.3, -0.2, -0.2, 0.0, 0.0, 0.2, 0.4, 0.6], &[1, 7]), ". ..   - -");
        assert_eq!(marks([-0.6, -0.1, 0.0, 0.0, 0.0, 0.0, 0.1, 0.15, 0.2, 0.25], &[]), "+.     ---");
        assert_eq!(marks([0.0; 10], &[]).trim(), "");
    }

    #[test]
    fn nothing_is_steered_on_a_few_impressions_or_held_back_for_a_category_with_no_supply() {
        let category = |impressions, supply_per_s| Category { impressions, supply_per_s, ..Category::default() };
        let neutral = |lacks_supply| CategoryState { lacks_supply, ..CategoryState::default() };
        assert_eq!(balance(&shares(2), &[category(199.0, 1.0), category(0.0, 1.0)]), [neutral(false); 2]);
        assert_eq!(balance(&shares(2), &[category(9000.0, 1.0), category(0.0, 0.0)]), [neutral(false), neutral(true)]);
        let rate = balance(&shares(2), &[category(9000.0, 2.0), category(9000.0, 1.0)])[0].sharing.rate;
        assert!((rate - 0.5).abs() < 1e-4, "{rate}");
    }
}

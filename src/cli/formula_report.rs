//! Tries each formula of a price on a tenant's people, for `check`.

use crate::{
    audience::Row,
    decide::{AudienceRef, ChannelPlan, Plan, PriceFormula, Strategy},
    limits,
    people::PeopleTable,
    text::quoted,
};

/// How a formula came out for some people.
#[derive(Clone, Copy, Default, PartialEq)]
struct Outcomes {
    people: u64,
    /// The people for whom the result is missing or not positive, and who get no bid.
    missing: u64,
    /// The people whose result was clamped to a bound.
    held: u64,
}

impl Outcomes {
    fn add(&mut self, is_missing: bool, is_held: bool) {
        self.people += 1;
        self.missing += u64::from(is_missing);
        self.held += u64::from(is_held && !is_missing);
    }

    fn shares(self) -> String {
        let percent = |count: u64| count as f64 * 100.0 / self.people as f64;
        format!("missing for {:.1}% and held at a bound for {:.1}%", percent(self.missing), percent(self.held))
    }
}

/// Returns a line for each formula of each strategy on each channel.
pub fn lines(plan: &Plan, today: i32) -> Vec<String> {
    let mut lines = Vec::new();
    for channel in &plan.channels {
        for (people, number) in channel.people.iter().zip(0..) {
            let strategies = channel.strategies.iter().filter(|strategy| strategy.people == Some(number));
            let formulas =
                strategies.flat_map(|strategy| strategy.prices.formulas.iter().map(move |it| (strategy, it)));
            let formulas = Vec::from_iter(formulas);
            let outcomes = try_formulas(&formulas, plan, &people.table, today);
            lines.extend(
                formulas.iter().zip(outcomes).filter_map(|(it, outcomes)| line(channel, *it, outcomes, &people.table)),
            );
        }
    }
    lines
}

/// Returns each formula's outcomes on a sample of the people: first for the whole sample, and then for those whom its
/// strategy and tier match. A live or remote audience is taken to let everyone through.
fn try_formulas(
    formulas: &[(&Strategy, &PriceFormula)],
    plan: &Plan,
    people: &PeopleTable,
    today: i32,
) -> Vec<[Outcomes; 2]> {
    let mut outcomes = vec![[Outcomes::default(); 2]; formulas.len()];
    let mut row = Row::default();
    let mut ids = Vec::new();
    // The sample is smaller for many formulas, so that the check stays quick.
    let sample = limits::CHECKED_PEOPLE / formulas.len().div_ceil(16).max(1);
    for person in people.sample(sample).take_while(|_| !formulas.is_empty()) {
        ids.clear();
        ids.extend(person.fingerprints());
        plan.table.look_up(&ids, &mut row);
        let is_member =
            |audience: &AudienceRef| if let AudienceRef::Bit(bit) = audience { Some(row.has(*bit)) } else { None };
        let profile = person.profile(today);
        for ((strategy, formula), [all, matched]) in formulas.iter().zip(&mut outcomes) {
            let applies = strategy.match_audience(&is_member, &profile).is_some_and(|it| it.tier == formula.tier);
            profile.was_clamped.set(false);
            let is_missing = formula.value(&profile).is_none();
            all.add(is_missing, profile.was_clamped.get());
            if applies {
                matched.add(is_missing, profile.was_clamped.get());
            }
        }
    }
    outcomes
}

fn line(
    channel: &ChannelPlan,
    (strategy, formula): (&Strategy, &PriceFormula),
    [all, matched]: [Outcomes; 2],
    people: &PeopleTable,
) -> Option<String> {
    let tier = if formula.tier < strategy.tiers() { format!(", tier {}", formula.tier + 1) } else { String::new() };
    let sampled = if all.people < people.version().people { "a sample of " } else { "" };
    let narrowed = match matched.people {
        _ if matched == all => String::new(),
        0 => "; it applies to none of them".into(),
        count => format!("; of the {count} that it applies to, it is {}", matched.shares()),
    };
    (all.people > 0).then(|| {
        format!(
            "price: tenant `{}`, strategy {}{tier}, {} on `{}`: of {sampled}{} people, it is {}{narrowed}",
            strategy.tenant,
            quoted(&strategy.name),
            formula.field.name(),
            channel.channel.name,
            all.people,
            all.shares()
        )
    })
}

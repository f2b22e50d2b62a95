//! Tests a strategy's three-valued logic (true, false, unknown) against a two-valued model, which tries every way in
//! which the unknown audiences could turn out.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{AudienceRef, Query, Strategy};
use crate::{
    audience::Expression,
    config::{self, Condition, MediaId, Price},
};

/// Builds a random expression with one leaf for each audience number in `names`.
fn expression(names: &[u32], random: &mut Rng) -> Expression {
    let positive = if let [name] = names {
        Expression::Audience(name.to_string())
    } else {
        let parts = Vec::from_iter(names.chunks(random.usize(1..names.len())).map(|names| expression(names, random)));
        if random.bool() { Expression::And(parts) } else { Expression::Or(parts) }
    };
    if random.u8(..3) == 0 { Expression::Not(positive.into()) } else { positive }
}

/// Builds a random strategy. The first chunk of `names` makes its audience, and each later chunk makes a tier.
fn strategy(names: &[u32], random: &mut Rng) -> config::Strategy {
    let price = |random: &mut Rng| Price { cpa_fen: Some(random.u32(1..6)), ..Price::default() };
    let mut tiers = Vec::from_iter(
        names
            .chunks(random.usize(1..=names.len()))
            .map(|names| (Condition { text: String::new(), expression: expression(names, random) }, price(random))),
    );
    let audience = Some(tiers.remove(0).0);
    config::Strategy { audience, anonymous: true, price: price(random), tiers, ..Default::default() }
}

/// Evaluates an expression in a `world`: a mask with a bit for each audience that the device is in.
fn holds(expression: &Expression, world: u32) -> bool {
    match expression {
        Expression::Audience(name) => world >> name.parse::<u32>().unwrap() & 1 == 1,
        Expression::Comparison(_) => unreachable!(),
        Expression::Not(inner) => !holds(inner, world),
        Expression::And(parts) => parts.iter().all(|part| holds(part, world)),
        Expression::Or(parts) => parts.iter().any(|part| holds(part, world)),
    }
}

/// The tier at which the strategy bids, if it does.
fn outcome(strategy: &config::Strategy, world: u32) -> Option<usize> {
    let tier = strategy.tiers.iter().take_while(|(condition, _)| !holds(&condition.expression, world)).count();
    holds(&strategy.audience.as_ref().unwrap().expression, world).then_some(tier)
}

/// Where no audience is named twice, the three-valued logic is exact. Elsewhere it may leave unknown what is in fact
/// settled, as in `a or not a`, but is never wrong.
#[test]
fn a_strategy_says_what_holds_however_its_unknown_audiences_turn_out() {
    const AUDIENCES: u32 = 6;
    let mut kinds_seen = BTreeSet::new();
    for seed in 0..4000 {
        let mut random = Rng::with_seed(seed);
        let mut names = Vec::from_iter(0..AUDIENCES);
        let is_exact = seed % 2 == 0;
        if !is_exact {
            names.fill_with(|| random.u32(..4));
        }
        let written = strategy(&names, &mut random);
        let stored = |name: &String| AudienceRef::Stored(name.parse().unwrap());
        let compiled = Strategy::new(
            "t",
            &written,
            MediaId::Number(0),
            Vec::new(),
            &super::tests::RULES.clone().into(),
            &stored,
            &[],
        );
        let no_profile = &Default::default();
        let given = |known: u32, world: u32| {
            move |&(AudienceRef::Stored(bit) | AudienceRef::Bit(bit)): &AudienceRef| {
                (known >> bit & 1 == 1).then_some(world >> bit & 1 == 1)
            }
        };
        let known = random.u32(..1 << AUDIENCES);
        let truth = random.u32(..1 << AUDIENCES);
        let worlds = || (0..1 << AUDIENCES).filter(|world| (world ^ truth) & known == 0);
        let outcomes = BTreeSet::from_iter(worlds().map(|world| outcome(&written, world)));
        let tiers = BTreeSet::from_iter(outcomes.iter().flatten().copied());
        let assert_claim = |claim: bool, fact: bool| assert!(claim == fact || fact && !is_exact, "seed {seed}");

        let screened = compiled.screen(&Query::default(), &given(known, truth), no_profile);
        kinds_seen.insert(screened.map(|matched| (matched.audience_is_known, matched.tier_is_known)));
        assert_claim(screened.is_none(), tiers.is_empty());
        let Some(matched) = screened else { continue };
        assert_claim(matched.audience_is_known, !outcomes.contains(&None));
        assert_claim(matched.tier_is_known, tiers.iter().all(|&tier| tier == matched.tier as usize));
        let fen = |tier: usize| written.tiers.get(tier).map_or(written.price, |tier| tier.1).cpa_fen;
        assert!(tiers.iter().all(|&tier| fen(matched.tier as usize) <= fen(tier)), "seed {seed}: too dear");
        assert!(!is_exact || tiers.contains(&(matched.tier as usize)), "seed {seed}: a tier that cannot be");

        let mut wanted = Vec::new();
        compiled.unknowns(&given(known, truth), no_profile, &mut wanted);
        let asked = wanted.iter().fold(0, |asked, bit| asked | 1 << bit);
        assert_eq!(asked & known, 0, "seed {seed}");
        for bit in (0..AUDIENCES).map(|bit| 1 << bit).filter(|bit| known & bit == 0) {
            assert_claim(
                asked & bit == 0,
                worlds().all(|world| outcome(&written, world) == outcome(&written, world ^ bit)),
            );
        }
        for world in worlds() {
            let settled = compiled.screen(&Query::default(), &given(known | asked, world), no_profile);
            let settled = settled.map(|matched| (matched.is_known(), matched.tier as usize));
            assert_eq!(settled, outcome(&written, world).map(|tier| (true, tier)), "seed {seed}");
        }
    }
    assert_eq!(kinds_seen.len(), 5, "a refusal, and the audience and the tier each known or not");
}

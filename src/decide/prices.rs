//! A strategy's prices on one channel: one for each tier, and then its own. Any part of one may be a formula.

use std::{ops::RangeInclusive, sync::Arc};

use crate::{
    audience::index::Attribute,
    config::{self, MediumRules, Price, PriceField},
    people::{Formula, Profile},
};

/// One part of one tier's price, compiled for one channel.
pub struct PriceFormula {
    pub tier: u32,
    pub field: PriceField,
    /// The formula. It is `None` only if the attributes are not those that the policy was checked against.
    pub formula: Option<Formula>,
    /// The medium's range, up to the tenant's maximum.
    pub bounds: RangeInclusive<f64>,
}

impl PriceFormula {
    /// Returns the formula's result within the bounds, or `None` if it is missing or not positive.
    pub fn value(&self, profile: &Profile) -> Option<f64> {
        let result = self.formula.as_ref()?.value(profile).filter(|&result| result > 0.0)?;
        profile.was_clamped.set(profile.was_clamped.get() || !self.bounds.contains(&result));
        Some(result.max(*self.bounds.start()).min(*self.bounds.end()))
    }
}

pub struct Prices {
    /// The parts of each price that are numbers.
    fixed: Vec<Price>,
    pub formulas: Vec<PriceFormula>,
    /// For each price, how many of the others are lower. It is used only if there are no formulas.
    ranks: Vec<usize>,
    /// For each price, the number that is multiplied by the predicted rate to rank a bid. It is used only if
    /// there are no formulas.
    ranking_values: Vec<f32>,
    rules: Arc<MediumRules>,
}

impl Prices {
    pub(super) fn new(configured: &config::Strategy, rules: &Arc<MediumRules>, attributes: &[Attribute]) -> Self {
        let fixed = Vec::from_iter(configured.tiers.iter().map(|(_, price)| *price).chain([configured.price]));
        let compile = |&config::PriceFormula { tier, field, ref text, most_fen }| {
            let (least, most) = rules.range(field).into_inner();
            let bounds = least..=most_fen.map_or(most, |fen| most.min(fen.into()));
            PriceFormula { tier: tier as u32, field, formula: Formula::parse(text, attributes).ok(), bounds }
        };
        Self {
            formulas: configured.formulas.iter().map(compile).collect(),
            ranks: ranks(&Vec::from_iter(fixed.iter().map(|&price| as_sent(price, rules)))),
            ranking_values: fixed.iter().map(|&price| ranking_value(price, rules)).collect(),
            fixed,
            rules: rules.clone(),
        }
    }

    /// Returns the tier's price, or `None` if one of its formulas gives none for this person.
    #[inline(always)]
    pub fn price(&self, tier: u32, profile: &Profile) -> Option<Price> {
        let mut price = self.fixed[tier as usize];
        for formula in self.formulas.iter().filter(|formula| formula.tier == tier) {
            price.set(formula.field, formula.value(profile)?);
        }
        Some(price)
    }

    /// Returns the number that is multiplied by the predicted rate to rank a bid, or `None` if there is no price.
    #[inline(always)]
    pub(super) fn ranking_value(&self, tier: u32, profile: &Profile) -> Option<f32> {
        if self.formulas.is_empty() {
            return Some(self.ranking_values[tier as usize]);
        }
        self.ranking_value_by_formulas(tier, profile)
    }

    /// This is a function of its own so that `ranking_value` stays small where it is inlined.
    fn ranking_value_by_formulas(&self, tier: u32, profile: &Profile) -> Option<f32> {
        self.price(tier, profile).map(|price| ranking_value(price, &self.rules))
    }

    /// Returns true if the first tier would spend less than the second. One that gives no price spends nothing.
    pub(super) fn is_cheaper(&self, tiers: [usize; 2], profile: &Profile) -> bool {
        if self.formulas.is_empty() {
            return self.ranks[tiers[0]] < self.ranks[tiers[1]];
        }
        match tiers.map(|tier| self.price(tier as u32, profile).map(|price| as_sent(price, &self.rules))) {
            [Some(first), Some(second)] => ranks(&[first, second])[1] == 1,
            [first, second] => first.is_none() && second.is_some(),
        }
    }
}

fn ranking_value(price: Price, rules: &MediumRules) -> f32 {
    (without_ignored_factor(price, rules).factor() * f64::from(price.fen().unwrap_or(1))) as f32
}

/// Returns the parts of a price that this medium is sent and uses. Only those can make one tier dearer than another.
fn as_sent(price: Price, rules: &MediumRules) -> Price {
    let sent = Price {
        cpa_fen: price.cpa_fen.filter(|_| rules.takes(PriceField::CpaFen)),
        cpc_fen: price.cpc_fen.filter(|_| rules.takes(PriceField::CpcFen)),
        cpc_factor: price.cpc_factor.filter(|_| rules.takes(PriceField::CpcFactor)),
        ..price
    };
    without_ignored_factor(sent, rules)
}

/// Drops a CPC factor that the medium ignores, which must not raise a strategy's rank, or make a tier seem cheaper than
/// it is.
fn without_ignored_factor(price: Price, rules: &MediumRules) -> Price {
    let is_ignored = price.cpc_fen.is_some() && rules.ignores_cpc_factor_beside_cpc_fen();
    Price { cpc_factor: price.cpc_factor.filter(|_| !is_ignored), ..price }
}

/// Returns, for each price, how many of the others are lower.
///
/// A price that is left out is the medium's own, which we don't know. So prices in fen are multiplied in only where
/// every tier has one; otherwise the factors decide, and the prices break ties.
fn ranks(prices: &[Price]) -> Vec<usize> {
    let all_have = |fen: fn(&Price) -> Option<u32>| prices.iter().all(|price| fen(price).is_some()).then_some(fen);
    let common = all_have(|price| price.cpa_fen).or(all_have(|price| price.cpc_fen));
    let level = |price: &Price| {
        let fen = common.and_then(|fen| fen(price)).unwrap_or(1);
        (price.factor() * f64::from(fen), price.cpa_fen, price.cpc_fen)
    };
    let mut levels = Vec::from_iter(prices.iter().map(level));
    levels.sort_by(|a, b| a.0.total_cmp(&b.0).then((a.1, a.2).cmp(&(b.1, b.2))));
    prices.iter().map(|price| levels.partition_point(|other| *other < level(price))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prices_rank_by_what_they_would_spend() {
        let price = |weight, cpa_fen| Price { weight, cpa_fen, ..Price::default() };
        assert_eq!(ranks(&[price(Some(2.0), Some(10)), price(None, None), price(Some(0.5), None)]), [2, 1, 0]);
        assert_eq!(ranks(&[price(Some(1.5), Some(100)), price(None, Some(200))]), [0, 1]);
        assert_eq!(ranks(&[price(None, Some(9)), price(None, Some(8)), price(None, None)]), [2, 1, 0]);
    }
}

//! Warnings about the weight that finally goes out with a bid.
//!
//! That weight is the product of the bid's own, the arm's, the model's and the category's boost. Each of them can be
//! within its bounds while the product takes a price past the tenant's maximum, or leaves the medium's range.

use toml::Spanned;

use super::{Arm, Checker, price::PriceFile, strategy::StrategyFile};
use crate::{
    config::{Channel, Model, Policy, PriceField, Strategy},
    people::Formula,
    text::quoted,
};

/// One number that a price is multiplied by.
#[derive(Clone)]
struct Factor {
    /// Where it comes from, as a message names it.
    source: String,
    value: f64,
}

impl Checker<'_> {
    pub(super) fn check_weights(
        &mut self,
        name: &Spanned<String>,
        file: &StrategyFile,
        strategy: &Strategy,
        policy: &Policy,
    ) {
        let arms = bidding_arms(strategy, policy);
        let shared_factors = highest_shared_factors(strategy, &arms, policy);
        let channels = self.channels;
        for channel in strategy.ids.iter().map(|id| &channels[id.channel]) {
            self.check_arm_tags(name, &arms, channel);
            self.check_arm_weights(name, file, &arms, channel);
            if channel.rules.prices.is_some() {
                file.prices().for_each(|price| self.check_highest_price(price, &shared_factors, channel));
            }
        }
    }

    fn check_arm_tags(&mut self, name: &Spanned<String>, arms: &[&Arm], channel: &Channel) {
        let highest = channel.rules.highest_tag;
        for arm in arms.iter().filter(|arm| highest < u64::MAX && !(1..=highest).contains(&arm.tag)) {
            let arm = quoted(&arm.name);
            let channel = &channel.name;
            self.source
                .warn(name, format!("the tag of arm {arm} does not reach channel `{channel}`; use 1 to {highest}"));
        }
    }

    /// Warns if an arm's weight cannot reach the channel, or is clamped there, so that the arm does not test it.
    fn check_arm_weights(&mut self, name: &Spanned<String>, file: &StrategyFile, arms: &[&Arm], channel: &Channel) {
        let protocol = channel.rules.name;
        for arm in arms {
            let Some(arm_weight) = arm.weight else { continue };
            let arm = quoted(&arm.name);
            if !channel.rules.takes_weights {
                let channel = &channel.name;
                let message =
                    format!("the weight of arm {arm} does not reach channel `{channel}`: {protocol} takes no price");
                self.source.warn(name, message);
            }
            let Some(range) = &channel.rules.weights else { continue };
            let own_weight = |price: &PriceFile| price.fixed(PriceField::Weight).map_or(1.0, Spanned::into_inner);
            let mut weights = file.prices().map(|price| rounded(own_weight(price) * arm_weight));
            if let Some(weight) = weights.find(|weight| !range.contains(weight)) {
                let message = format!(
                    "in arm {arm} this strategy's weight comes to {weight}, and is clamped to the {} to {} that \
                     {protocol} takes",
                    range.start(),
                    range.end()
                );
                self.source.warn(name, message);
            }
        }
    }

    /// Returns the field's number, or the most that its formula can come to on the channel.
    fn highest(&self, price: &PriceFile, field: PriceField, channel: &Channel) -> Option<Spanned<f64>> {
        let Some(text) = price.formula(field) else { return price.fixed(field) };
        let own = Formula::parse(text.get_ref(), self.index.attributes()).ok()?.upper_bound();
        let bounds = [own, self.most_fen(field).map(f64::from)].into_iter().flatten();
        Some(Spanned::new(text.span(), bounds.fold(*channel.rules.range(field).end(), f64::min)))
    }

    /// Warns if the factors that the channel is sent can take a price in fen past the tenant's maximum.
    fn check_highest_price(&mut self, price: &PriceFile, shared_factors: &[Factor], channel: &Channel) {
        let factor = |field: PriceField| {
            Some(Factor { source: field.name().into(), value: self.highest(price, field, channel)?.into_inner() })
        };
        let mut weights = Vec::from_iter(factor(PriceField::Weight));
        weights.extend_from_slice(shared_factors);
        let product = rounded(weights.iter().map(|factor| factor.value).product());
        let weight =
            channel.rules.weights.as_ref().map_or(product, |range| product.clamp(*range.start(), *range.end()));
        let cpc_factor = factor(PriceField::CpcFactor).filter(|_| !channel.rules.ignores_cpc_factor_beside_cpc_fen());
        for (field, own_factor) in [(PriceField::CpaFen, None), (PriceField::CpcFen, cpc_factor)] {
            let Some((configured, most)) = self.highest(price, field, channel).zip(self.most_fen(field)) else {
                continue;
            };
            let key = field.name();
            let fen = *configured.get_ref();
            let highest = (fen * weight * own_factor.as_ref().map_or(1.0, |factor| factor.value)).round();
            if highest > f64::from(most) {
                let describe = |factor: &Factor| format!("{} {}", factor.source, rounded(factor.value));
                let factors = Vec::from_iter(weights.iter().chain(&own_factor).map(describe)).join(" × ");
                let clamp = if weight == product { String::new() } else { format!(", clamped to {weight}") };
                let message = format!(
                    "{key} {fen} can come to {highest} on channel `{}`, above max_{key} {most}: it is multiplied by \
                     {factors}{clamp}; lower the price or a factor",
                    channel.name
                );
                self.source.warn(&configured, message);
            }
        }
    }
}

/// Rounds to the four decimals with which a weight is sent.
fn rounded(weight: f64) -> f64 {
    (weight * 1e4).round() / 1e4
}

/// Returns the arms of the strategy's experiment in which it may bid.
fn bidding_arms<'a>(strategy: &Strategy, policy: &'a Policy) -> Vec<&'a Arm> {
    let Some(enrollment) = &strategy.enrollment else { return Vec::new() };
    let arms = &policy.experiments[enrollment.experiment].arms;
    match &enrollment.arms {
        Some(indexes) => indexes.iter().map(|&index| &arms[index]).collect(),
        None => arms.iter().filter(|arm| !arm.is_holdout).collect(),
    }
}

/// Returns the highest value of each factor that applies to all of the strategy's tiers, leaving out those of 1.
fn highest_shared_factors(strategy: &Strategy, arms: &[&Arm], policy: &Policy) -> Vec<Factor> {
    let of_arm =
        |arm: &&Arm| Factor { source: format!("arm {}'s weight", quoted(&arm.name)), value: arm.weight.unwrap_or(1.0) };
    // A strategy that names no arms also bids, with no arm's weight, on requests that are in no arm.
    let names_arms = strategy.enrollment.as_ref().is_some_and(|enrollment| enrollment.arms.is_some());
    let arm = arms.iter().map(of_arm).max_by(|a, b| a.value.total_cmp(&b.value));
    let arm = arm.filter(|factor| names_arms || factor.value > 1.0);
    let model = strategy.model.as_ref().map(|model| Factor {
        source: "the model's weight of up to".into(),
        value: highest_model_weight(model, strategy),
    });
    let shares = policy.shares.as_ref().filter(|_| strategy.category.is_some());
    let boost = shares.map(|shares| Factor { source: "its category's boost".into(), value: shares.boost });
    [arm, model, boost].into_iter().flatten().filter(|factor| factor.value != 1.0).collect()
}

/// Returns the model's weight for the best device: one in every audience and region whose term is positive.
fn highest_model_weight(model: &Model, strategy: &Strategy) -> f64 {
    // An attribute may have any value.
    if !model.attributes.is_empty() {
        return model.max_weight;
    }
    let memberships: f64 = model.audiences.values().chain(model.regions.values()).map(|term| term.max(0.0)).sum();
    let hour = model.terms_by_hour().into_iter().fold(f64::MIN, f64::max);
    let os = match &strategy.os {
        Some(systems) => systems.iter().map(|os| model.os.get(os).copied().unwrap_or(0.0)).fold(f64::MIN, f64::max),
        None => model.os.values().copied().fold(0.0, f64::max),
    };
    let rate = 1.0 / (1.0 + (-(model.intercept + memberships + hour + os)).exp());
    (rate / model.base_rate).clamp(model.min_weight, model.max_weight)
}

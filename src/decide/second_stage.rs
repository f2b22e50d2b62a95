//! Prices the ads of a second-stage request, and their products and creatives. It asks the store nothing.

use std::cell::LazyCell;

use hashbrown::HashMap;

use super::{Ad, AdPrice, AudienceRef, Conditions, FoundPeople, Plan, Query, Recommended, Strategy};
use crate::audience::Row;

/// Returns the price of each ad, or `None` for one that is left to the medium.
#[cold]
pub fn price(
    full_plan: &Plan,
    channel: usize,
    conditions: Conditions,
    query: &Query,
    ads: &[Ad],
) -> Vec<Option<AdPrice>> {
    let Conditions { paused, windows, erased_by, .. } = conditions;
    let plan = &full_plan.channels[channel];
    let device = LazyCell::new(|| {
        let mut row = Row::default();
        full_plan.table.look_up(query.ids.all(), &mut row);
        let people = FoundPeople::find(plan, &query.ids, windows.today());
        people.add_audiences(plan, &full_plan.table, &query.ids, &mut row, &mut Row::default());
        (row, people)
    });
    let recommend = |strategy: &'_ Strategy| {
        let (row, people) = &*device;
        let profile = people.profile(plan, strategy.people);
        let is_member = |member: &AudienceRef| match *member {
            AudienceRef::Bit(bit) => Some(row.has(bit)),
            AudienceRef::Stored(_) => None,
        };
        // The audience may be unknown, since the first stage has already bid. The tier must be known, since each tier
        // has its own products.
        let matched = strategy.screen(query, &is_member, &profile).filter(|matched| matched.tier_is_known);
        let recommended = matched.map_or_else(Recommended::default, |it| strategy.recommend(it.tier, &profile));
        (recommended.library(), Vec::from_iter(recommended.products().map(String::from)))
    };
    let mut recommended = HashMap::new();
    let price = |ad: &Ad| {
        let &(index, ref prices) = plan.second_stage_prices.get(&ad.strategy)?;
        let strategy = &plan.strategies[index];
        if paused.channel || paused.strategies[index] || erased_by.contains(&strategy.tenant) {
            return None;
        }
        let product_price = |(library, id): &(u64, String)| {
            let as_recommended = prices.recommended.filter(|_| {
                let (own_library, products) = recommended.entry(index).or_insert_with(|| recommend(strategy));
                *own_library == Some(*library) && products.contains(id)
            });
            as_recommended.or_else(|| prices.products.get(id).copied())
        };
        Some(AdPrice {
            cpc_fen: prices.ad,
            creatives: ad.creatives.iter().map(|id| prices.creatives.get(id).copied()).collect(),
            products: ad.products.iter().map(product_price).collect(),
        })
    };
    ads.iter().map(price).collect()
}

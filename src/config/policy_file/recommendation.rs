//! Checks the `products`, `creative_tags` and `second_stage` of a strategy or a tier.

use std::{collections::BTreeMap, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{
        MapAccess, SeqAccess, Visitor,
        value::{MapAccessDeserializer, SeqAccessDeserializer},
    },
};
use toml::{Spanned, Value};

use super::Checker;
use crate::{
    audience::index::AttributeType,
    config::{Channel, ItemList, MediumRules, Products, Recommendation, Registration, SecondStagePrices},
    limits,
    people::find_attribute,
    text::{self, quoted},
};

/// How many of a person's own items are sent, unless the policy says otherwise.
const USUAL_MOST: usize = 10;

/// A `products` table before it is checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { library = 88, ids = [1001, 1002] }")]
pub struct ProductsFile {
    library: Option<Spanned<Value>>,
    #[serde(default)]
    ids: Vec<Spanned<Value>>,
    attribute: Option<Spanned<String>>,
    most: Option<Spanned<u32>>,
    #[serde(default)]
    sdpa: bool,
}

/// The `creative_tags` before they are checked: a list of names, or a table.
pub struct CreativeTagsFile(CreativeTagsTable);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct CreativeTagsTable {
    #[serde(default)]
    names: Vec<Spanned<Value>>,
    attribute: Option<Spanned<String>>,
    most: Option<Spanned<u32>>,
}

impl<'de> Deserialize<'de> for CreativeTagsFile {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(CreativeTagsVisitor).map(Self)
    }
}

struct CreativeTagsVisitor;

impl<'de> Visitor<'de> for CreativeTagsVisitor {
    type Value = CreativeTagsTable;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list like [\"summer\"], or a table like { attribute = \"styles\" }")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Self::Value, A::Error> {
        Ok(CreativeTagsTable { names: Vec::deserialize(SeqAccessDeserializer::new(names))?, ..Default::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        CreativeTagsTable::deserialize(MapAccessDeserializer::new(table))
    }
}

/// A strategy's `second_stage` table before it is checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table like { recommended_cpc_fen = 80 }")]
pub struct SecondStageFile {
    recommended_cpc_fen: Option<Spanned<u32>>,
    #[serde(default)]
    product_cpc_fen: BTreeMap<Spanned<String>, Spanned<u32>>,
    #[serde(default)]
    creative_cpc_fen: BTreeMap<Spanned<String>, Spanned<u32>>,
}

/// Reads the id of a product library, which is too large for a TOML integer if it is given in quotes.
fn library_id(configured: &Value) -> Option<u64> {
    configured.as_integer().and_then(|id| id.try_into().ok()).or_else(|| configured.as_str()?.parse().ok())
}

impl Checker<'_> {
    pub(super) fn recommendation(
        &mut self,
        products: &Option<Spanned<ProductsFile>>,
        creative_tags: &Option<Spanned<CreativeTagsFile>>,
        ids: &[Registration],
    ) -> Recommendation {
        let products = products.as_ref().map(|configured| {
            let file = configured.get_ref();
            let channels = self.channels_that_take("products", configured, ids, |rules| rules.takes_products);
            Products {
                ids: self.item_list(configured, ("ids", &file.ids), &file.attribute, &file.most),
                libraries: self.libraries(configured, &channels),
                is_sdpa: file.sdpa,
            }
        });
        let creative_tags = creative_tags.as_ref().map(|configured| {
            let CreativeTagsFile(file) = configured.get_ref();
            self.channels_that_take("creative_tags", configured, ids, |rules| rules.takes_creative_tags);
            self.item_list(configured, ("names", &file.names), &file.attribute, &file.most)
        });
        Recommendation { products, creative_tags }
    }

    /// Returns the indexes of the strategy's channels whose replies can carry the setting, and warns of the others.
    fn channels_that_take<T>(
        &mut self,
        key: &str,
        configured: &Spanned<T>,
        ids: &[Registration],
        takes: impl Fn(&MediumRules) -> bool,
    ) -> Vec<usize> {
        let (taking, others): (Vec<_>, Vec<_>) =
            ids.iter().map(|id| id.channel).partition(|&channel| takes(&self.channels[channel].rules));
        for channel in others.into_iter().map(|channel| &self.channels[channel]) {
            let message = format!("{key} do not reach channel `{}`: {} takes none", channel.name, channel.rules.name);
            self.source.warn(configured, message);
        }
        taking
    }

    fn item_list<T>(
        &mut self,
        configured: &Spanned<T>,
        (key, items): (&str, &[Spanned<Value>]),
        attribute: &Option<Spanned<String>>,
        most: &Option<Spanned<u32>>,
    ) -> ItemList {
        if items.is_empty() && attribute.is_none() {
            self.source.error(configured, format!("this recommends nothing; give it `{key}`, an `attribute`, or both"));
        }
        let most = self.source.within(most.clone(), limits::RECOMMENDED_ITEMS as u32).map(|most| most as usize);
        let room = most.unwrap_or(limits::RECOMMENDED_ITEMS);
        if let Some(extra) = items.get(room) {
            self.source.error(extra, format!("at most {room} {key} are sent, and this has {}", items.len()));
        }
        let mut item = |item: &Spanned<Value>| {
            let text = match item.get_ref() {
                Value::String(text) => text.clone(),
                Value::Integer(number) => number.to_string(),
                _ => return self.source.accept(item, Err(format!("each of the {key} is a whole number or a text"))),
            };
            self.source.accept(item, text::check_label("an item", &text)).map(|()| text)
        };
        let fixed = Vec::from_iter(items.iter().filter_map(&mut item));
        let attribute = attribute.as_ref().and_then(|name| {
            let attributes = self.index.attributes();
            let position = find_attribute(attributes, name.get_ref(), Some(AttributeType::Text))
                .or_else(|_| find_attribute(attributes, name.get_ref(), Some(AttributeType::List)));
            let position = self.source.accept(name, position)?;
            self.use_attributes(vec![position]);
            Some(name.get_ref().clone())
        });
        ItemList { most: most.unwrap_or(USUAL_MOST.max(fixed.len())), attribute, fixed }
    }

    /// Checks `library`, which is one id for all channels or a table of an id for each.
    fn libraries(&mut self, configured: &Spanned<ProductsFile>, channels: &[usize]) -> BTreeMap<usize, u64> {
        const FORM: &str = "library is a whole number, or a table like { tencent = 88 }";
        let library = configured.get_ref().library.as_ref();
        let mut libraries = BTreeMap::new();
        match library.map(|library| (library, library.get_ref().as_table())) {
            Some((library, Some(by_channel))) => {
                for (name, id) in by_channel {
                    let channel = self.source.accept(library, Channel::position(self.channels, name));
                    libraries.extend(channel.zip(self.source.accept(library, library_id(id).ok_or(FORM))));
                }
            }
            Some((library, None)) => {
                let Some(id) = self.source.accept(library, library_id(library.get_ref()).ok_or(FORM)) else {
                    return libraries;
                };
                libraries.extend(channels.iter().map(|&channel| (channel, id)));
            }
            None => {}
        }
        for &index in channels.iter().filter(|index| !libraries.contains_key(index)) {
            let channel = &self.channels[index];
            if channel.rules.needs_product_library {
                let message = format!("channel `{}` needs the id of the products' `library` there", channel.name);
                self.source.error(configured, message);
            }
        }
        libraries
    }

    /// Checks the prices of products and creatives in the second stage. `ad` is the strategy's `second_stage_cpc_fen`.
    pub(super) fn second_stage(
        &mut self,
        ad: Option<u32>,
        configured: &Option<Spanned<SecondStageFile>>,
        recommendations: &[Recommendation],
        channels: &[&Channel],
    ) -> Option<Arc<SecondStagePrices>> {
        let mut prices = SecondStagePrices::default();
        if let Some(configured) = configured {
            let file = configured.get_ref();
            if ad.is_none() {
                let message = "set second_stage_cpc_fen too, as the price of all other products and creatives";
                self.source.error(configured, message);
            }
            let has_products = recommendations.iter().any(|it| it.products.is_some());
            if let Some(price) = file.recommended_cpc_fen.as_ref().filter(|_| !has_products) {
                self.source.error(price, "the strategy recommends no `products`");
            }
            prices.recommended = self.cpc("recommended_cpc_fen", &file.recommended_cpc_fen, channels);
            for (id, fen) in &file.product_cpc_fen {
                let fen = self.cpc("product_cpc_fen", &Some(fen.clone()), channels);
                prices.products.extend(fen.map(|fen| (id.get_ref().clone(), fen)));
            }
            for (id, fen) in &file.creative_cpc_fen {
                let not_an_id = |_| format!("a creative's id is a whole number, and {} is not", quoted(id.get_ref()));
                let id = self.source.accept(id, id.get_ref().parse::<u64>().map_err(not_an_id));
                prices.creatives.extend(id.zip(self.cpc("creative_cpc_fen", &Some(fen.clone()), channels)));
            }
        }
        Some(SecondStagePrices { ad: ad?, ..prices }.into())
    }
}

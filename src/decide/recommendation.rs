//! The products and creative tags that go out with a bid. They never decide whether there is one.

use crate::{
    audience::index::Attribute,
    config,
    people::{LIST_SEPARATOR, Profile, Value, find_attribute},
};

/// What one tier of a strategy recommends on one channel.
#[derive(Debug, Default, PartialEq)]
pub struct Recommender {
    products: ItemSource,
    library: Option<u64>,
    is_sdpa: bool,
    creative_tags: ItemSource,
}

#[derive(Debug, Default, PartialEq)]
struct ItemSource {
    /// The position of the attribute that has a person's own items.
    attribute: Option<usize>,
    /// The items for everyone else, in the form of a list attribute.
    fixed: Vec<u8>,
    most: usize,
}

/// The items that one bid recommends. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Recommended<'a> {
    recommender: Option<&'a Recommender>,
    products: &'a [u8],
    creative_tags: &'a [u8],
}

impl Recommender {
    pub fn new(configured: &config::Recommendation, channel: usize, attributes: &[Attribute]) -> Self {
        let source = |list: &config::ItemList| ItemSource {
            attribute: list.attribute.as_ref().and_then(|name| find_attribute(attributes, name, None).ok()),
            fixed: Vec::from_iter(list.fixed.iter().map(String::as_bytes)).join(&LIST_SEPARATOR),
            most: list.most,
        };
        let products = configured.products.as_ref();
        Self {
            products: products.map(|products| source(&products.ids)).unwrap_or_default(),
            library: products.and_then(|products| products.libraries.get(&channel).copied()),
            is_sdpa: products.is_some_and(|products| products.is_sdpa),
            creative_tags: configured.creative_tags.as_ref().map(source).unwrap_or_default(),
        }
    }

    pub fn recommend<'a>(&'a self, profile: &Profile<'a>) -> Recommended<'a> {
        let items = |source: &'a ItemSource| match source.attribute.map(|attribute| profile.value(attribute)) {
            Some(Value::Text(own @ [_, ..])) => own,
            _ => &source.fixed,
        };
        Recommended {
            recommender: Some(self),
            products: items(&self.products),
            creative_tags: items(&self.creative_tags),
        }
    }
}

impl<'a> Recommended<'a> {
    pub fn has_products(&self) -> bool {
        !self.products.is_empty()
    }

    pub fn has_creative_tags(&self) -> bool {
        !self.creative_tags.is_empty()
    }

    /// Returns the ids of the products, the best first.
    pub fn products(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        items(self.products).take(self.recommender.map_or(0, |it| it.products.most))
    }

    pub fn creative_tags(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        items(self.creative_tags).take(self.recommender.map_or(0, |it| it.creative_tags.most))
    }

    /// Returns the id of the products' library at the medium, if there are products and the policy gives one.
    pub fn library(&self) -> Option<u64> {
        self.recommender?.library.filter(|_| self.has_products())
    }

    pub fn is_sdpa(&self) -> bool {
        self.recommender.is_some_and(|recommender| recommender.is_sdpa)
    }
}

fn items(list: &[u8]) -> impl Iterator<Item = &str> {
    Value::Text(list).items().filter_map(|item| str::from_utf8(item).ok()).filter(|item| !item.is_empty())
}

//! All that a tenant holds on one id and its person, as `people show` gives it.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::{Person, stored};
use crate::{
    audience::{
        erased::Erased,
        index::{Attribute, Index, IndexError, People, PeopleVersion, RecordReader, SetId},
    },
    device::{Digest, DigestKey},
    text::{self, one_line},
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    /// The id that was asked about.
    pub md5: Digest,
    pub is_erased: bool,
    pub is_placeholder: bool,
    /// The id's person, or `None` if it has none.
    #[serde(flatten)]
    pub person: Option<ShownPerson>,
    /// The person that a rollback would restore, if that differs.
    pub before_last_change: Option<ShownPerson>,
    /// The imported audiences that have any of the ids.
    pub audiences: Vec<String>,
    /// The imported audiences that would have one only after a rollback.
    pub earlier_audiences: Vec<String>,
    /// What the store has, or `None` if no running server could be asked.
    pub store: Option<InStore>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ShownPerson {
    /// The person's key, in hex.
    pub key: String,
    /// The time of their newest row, if any gave one.
    pub seen: Option<Timestamp>,
    pub ids: Vec<ShownId>,
    pub attributes: BTreeMap<String, serde_json::Value>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ShownId {
    pub kind: String,
    pub md5: Digest,
}

/// What the store has under the ids and the person's key.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct InStore {
    /// The live and remote audiences that have any of the ids.
    pub audiences: Vec<String>,
    /// The counts that are not 0.
    pub counts: Vec<ShownCount>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ShownCount {
    pub cap: String,
    /// The channels that share the count.
    pub channels: Vec<String>,
    /// The id that it is counted under, or `None` for the person's key.
    pub md5: Option<Digest>,
    pub used: u32,
}

impl ShownPerson {
    fn new(person: &Person, attributes: &[Attribute]) -> Self {
        let values = attributes.iter().zip(person.values());
        Self {
            key: format!("{:016x}", person.key),
            seen: Timestamp::from_second(person.seen.into()).ok().filter(|_| person.seen > 0),
            ids: person.ids.iter().map(|id| ShownId { kind: id.kind.name().into(), md5: id.key.digest() }).collect(),
            attributes: values
                .map(|(attribute, value)| (attribute.name.clone(), value.to_json(attribute.kind)))
                .collect(),
        }
    }
}

impl Summary {
    /// Reads all but what is in the store.
    pub fn read(index: &Index, erased: &Erased, md5: Digest) -> Result<Self, IndexError> {
        let mut summary = Self {
            md5,
            is_erased: erased.has_digest(md5),
            is_placeholder: false,
            person: None,
            before_last_change: None,
            audiences: Vec::new(),
            earlier_audiences: Vec::new(),
            store: None,
        };
        if let Some(People { current, previous }) = &index.catalog().people {
            let reader = RecordReader::new(index);
            let find = |version: &PeopleVersion| {
                let people = stored::people_with(&reader, version, [md5.fingerprint()])?;
                Ok(people.values().next().map(|person| ShownPerson::new(person, &version.attributes)))
            };
            summary.is_placeholder = !reader.find(&current.placeholders, [md5.fingerprint()])?.is_empty();
            summary.person = find(current)?;
            let earlier = previous.as_ref().map(find).transpose()?.flatten();
            summary.before_last_change = earlier.filter(|earlier| Some(earlier) != summary.person.as_ref());
        }
        summary.read_audiences(index)?;
        Ok(summary)
    }

    /// Returns the person's ids, or else the one that was asked about. They are sorted.
    pub fn ids(&self) -> Vec<DigestKey> {
        let linked = self.person.iter().flat_map(|person| &person.ids).map(|id| id.md5.key());
        std::collections::BTreeSet::from_iter(linked.chain([self.md5.key()])).into_iter().collect()
    }

    pub fn key(&self) -> Option<u64> {
        u64::from_str_radix(&self.person.as_ref()?.key, 16).ok()
    }

    fn read_audiences(&mut self, index: &Index) -> Result<(), IndexError> {
        let ids = self.ids();
        let everyone = RoaringBitmap::from_iter(0..ids.len() as u32);
        let candidates = index.catalog().sets().into_iter().map(|set| (set, everyone.clone())).collect();
        let members = index.look_up(&ids, &candidates)?.members;
        let has_any = |set: SetId| members.get(&set).is_some_and(|members| !members.is_empty());
        for (name, audience) in index.audiences() {
            if has_any(SetId::members(name)) {
                self.audiences.push(name.clone());
            } else if audience.rollback_set(name).is_some_and(has_any) {
                self.earlier_audiences.push(name.clone());
            }
        }
        Ok(())
    }
}

impl fmt::Display for ShownPerson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "person {}", self.key)?;
        self.seen.iter().try_for_each(|time| write!(f, ", last seen at {time}"))?;
        self.ids.iter().try_for_each(|ShownId { kind, md5 }| write!(f, "\n  {kind:<10} MD5 {md5}"))?;
        let mut present = self.attributes.iter().filter(|(_, value)| !value.is_null());
        present.try_for_each(|(name, value)| write!(f, "\n  {name} = {}", one_line(&value.to_string())))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let md5 = self.md5;
        match &self.person {
            Some(person) => write!(f, "{person}")?,
            None if self.is_placeholder => write!(f, "MD5 {md5} is a placeholder, which links nothing")?,
            None => write!(f, "no person has the id with MD5 {md5}")?,
        }
        if self.is_erased {
            f.write_str("\nthe id is erased: it gets no bid, and imports drop its rows")?;
        }
        let store = self.store.as_ref();
        let count = |ShownCount { cap, channels, md5, used }: &ShownCount| {
            let under = md5.map_or("the person".into(), |md5| format!("MD5 {md5}"));
            format!("{} is {used} for {under} on {}", one_line(cap), channels.join(" and "))
        };
        for (title, items) in [
            ("in audiences", self.audiences.clone()),
            ("in audiences after a rollback", self.earlier_audiences.clone()),
            ("in live and remote audiences", store.map(|it| it.audiences.clone()).unwrap_or_default()),
            ("counts", store.iter().flat_map(|it| &it.counts).map(count).collect()),
        ] {
            if !items.is_empty() {
                write!(f, "\n{title}: {}", text::list(items))?;
            }
        }
        self.before_last_change.iter().try_for_each(|person| write!(f, "\nbefore the last change: {person}"))
    }
}

//! Formats an explanation as text for a terminal.

use std::fmt;

use base64::prelude::*;

use super::{CapUse, ExplainedId, ExplainedPerson, ExplainedStrategy, Explanation};
use crate::{decide::Outcome, text::one_line};

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = Outcome::NAMES[self.outcome as usize].replace('_', " ");
        writeln!(f, "{}, os {}: {outcome}", self.channel, self.os.name())?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{}", one_line(note)))?;
        writeln!(f, "\nids{}", if self.ids.is_empty() { ": none" } else { ", each as its MD5" })?;
        self.ids.iter().try_for_each(|id| writeln!(f, "  {id}"))?;
        if !self.people.is_empty() {
            f.write_str("\npeople\n")?;
        }
        self.people.iter().try_for_each(|person| writeln!(f, "  {person}"))?;
        writeln!(f, "\nstrategies{}", if self.strategies.is_empty() { ": none" } else { "" })?;
        for strategy in &self.strategies {
            writeln!(f, "  {}/{} {}", strategy.tenant, strategy.strategy, strategy.summary())?;
            strategy.details().try_for_each(|line| writeln!(f, "    {line}"))?;
        }
        write!(
            f,
            "\nreply\n  {}\n  in Base64: {}",
            one_line(&self.decoded_reply.to_string()),
            BASE64_STANDARD.encode(&self.reply.0)
        )
    }
}

impl fmt::Display for ExplainedId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<10} {:<32}  ", self.kind, self.md5.map_or("-".into(), String::from))?;
        match self.dropped {
            Some(dropped) => return write!(f, "dropped: {}", dropped.reason()),
            None if self.is_counted => f.write_str("used, and caps count under it")?,
            None => f.write_str("used")?,
        }
        if self.audiences.is_empty() { Ok(()) } else { write!(f, "; in {}", self.audiences.join(", ")) }
    }
}

impl fmt::Display for ExplainedPerson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tenant, key, ids, found_by, attributes } = self;
        let found_by = Vec::from_iter(found_by.iter().map(ToString::to_string)).join(" and ");
        write!(f, "{tenant}: person {key}, who has {ids} ids, among them {found_by}")?;
        attributes.iter().try_for_each(|(name, value)| match value.is_null() {
            true => write!(f, "\n    {name} is missing"),
            false => write!(f, "\n    {name} = {}", one_line(&value.to_string())),
        })
    }
}

impl ExplainedStrategy {
    pub fn summary(&self) -> String {
        format!("{}, because {}", if self.bids { "bids" } else { "skips" }, self.reason)
    }

    fn details(&self) -> impl Iterator<Item = String> {
        let audiences =
            |wanted| self.audiences.iter().filter(|it| it.is_member == wanted).map(|it| it.name.clone()).collect();
        let caps = self.caps.iter().map(|CapUse { name, limit, used }| match used {
            Some(used) => format!("{name} {used} of {limit}"),
            None => format!("{name} not read"),
        });
        let lists: [(&str, Vec<String>); _] = [
            ("in", audiences(Some(true))),
            ("not in", audiences(Some(false))),
            ("not looked up", audiences(None)),
            ("caps", caps.collect()),
            ("price", self.price.iter().map(ToString::to_string).collect()),
            ("products", self.products.iter().map(|id| one_line(id)).collect()),
            ("creative tags", self.creative_tags.iter().map(|name| one_line(name)).collect()),
        ];
        lists
            .into_iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(title, list)| format!("{title}: {}", list.join(", ")))
            .chain(self.arithmetic.iter().cloned())
    }
}

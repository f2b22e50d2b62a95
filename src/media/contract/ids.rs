//! Adds a request's ids to its query, by the rules of its contract.

use std::cmp::Reverse;

use bumpalo::collections::Vec as ArenaVec;

use super::capture::{Scope, holds};
use crate::{
    config::contract::{IdContent, IdRule},
    device::{Dropped, IdKind, IdType, Ids, Os},
    limits,
    media::request_ids::{add_caid_or_list, add_raw, add_secondary, add_untyped},
    text,
};

/// One value that a rule has found, with the item of a list that it is in.
struct Found<'a> {
    rule: &'a IdRule,
    item: Scope<'a>,
    id: &'a str,
}

/// Returns `None` if the request has too many ids, or has a list or an object in place of a value.
pub fn add_ids<'a>(rules: &'a [IdRule], request: Scope<'a>, os: Os, ids: &mut Ids) -> Option<()> {
    let mut count = 0;
    let mut versioned = ArenaVec::new_in(request.arena());
    for (position, rule) in rules.iter().enumerate() {
        let mut take = |item: Scope<'a>, id: &'a str| {
            count += 1;
            let found = Found { rule, item, id };
            match rule.version {
                _ if count > limits::CONTRACT_IDS => None,
                Some(_) => item.text(rule.version).map(|version| versioned.push((version, found))),
                None => found.add(os, ids),
            }
        };
        let mut items = 0;
        let mut read_item = |item: Scope<'a>| {
            let mut has_id = false;
            for value in item.values(rule.field) {
                let id = value?.text(item.arena());
                has_id |= !id.is_empty();
                (id.is_empty() || take(item, id).is_some()).then_some(())?;
            }
            // Looking for the raw id may take a pass over the whole request, so it is not done without a bound.
            items += usize::from(rule.raw.is_some());
            (items <= limits::CONTRACT_IDS).then_some(())?;
            if has_id || item.text(rule.raw)?.is_empty() { Some(()) } else { take(item, "") }
        };
        request.each_nested_item(&rule.outer_lists, &mut |outer| outer.each_item(rule.list, &mut read_item))?;
        if !versioned.is_empty() && rules.get(position + 1).is_none_or(|next| next.version.is_none()) {
            // Versions are numbers, such as dates, which may be written as text.
            versioned.sort_by_key(|&(version, _)| Reverse((version.len(), version)));
            versioned.drain(..).try_for_each(|(_, found)| found.add(os, ids))?;
        }
    }
    (ids.all().len() <= limits::CONTRACT_IDS).then_some(())
}

impl Found<'_> {
    /// Returns the id's type, or an inner `None` if the request gives one that the contract does not know.
    fn content(&self) -> Option<Option<IdContent>> {
        let Self { rule, item, .. } = self;
        let Some(&first) = rule.type_fields.first() else { return Some(rule.content) };
        if item.value(first)?.is_none() {
            return Some(rule.content);
        }
        let has_codes = |codes: &[_]| {
            rule.type_fields
                .iter()
                .zip(codes)
                .all(|(&field, code)| item.value(field).flatten().is_some_and(|it| it.is(code)))
        };
        Some(rule.types.iter().find(|(codes, _)| has_codes(codes)).map(|&(_, content)| content))
    }

    fn add(&self, os: Os, ids: &mut Ids) -> Option<()> {
        let &Self { rule, item, id } = self;
        // Another rule may be for this value, so it is not traced as dropped.
        if rule.when.as_ref().is_some_and(|when| !holds(when, item)) {
            return Some(());
        }
        let content = self.content()?;
        if rule.unless.as_ref().is_some_and(|unless| holds(unless, item)) {
            let kind = if let Some(IdContent::Typed(id_type)) = content { Some(id_type.kind()) } else { None };
            ids.trace_dropped(kind, id, Dropped::Doubtful);
            return Some(());
        }
        match content {
            None => ids.trace_dropped(None, id, Dropped::UnknownKind),
            Some(IdContent::Untyped) => add_untyped(ids, id, os),
            Some(IdContent::CaidList) => add_caid_or_list(ids, id),
            Some(IdContent::Typed(id_type)) if rule.is_secondary => add_secondary(ids, id_type, id),
            Some(IdContent::Typed(IdType::Raw(IdKind::Openid))) => {
                let parts = if rule.app.is_some() { Some((item.text(rule.app)?, id)) } else { id.split_once(':') };
                match parts {
                    Some((app, user)) if text::is_present(user) => ids.add_openid(app, user),
                    Some(_) => ids.trace_dropped(Some(IdKind::Openid), id, Dropped::Junk),
                    None => ids.trace_dropped(None, id, Dropped::UnknownKind),
                }
            }
            Some(IdContent::Typed(IdType::Raw(kind))) => add_raw(ids, kind, id),
            Some(IdContent::Typed(IdType::Md5(kind))) => {
                let count_before = ids.all().len();
                ids.add_md5(kind, id);
                if ids.all().len() == count_before {
                    add_raw(ids, kind, item.text(rule.raw)?);
                }
            }
        }
        Some(())
    }
}

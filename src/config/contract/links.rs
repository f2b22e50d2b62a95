//! Checks a contract's `[links]` table, which has the macros that the medium replaces in tracking links.

use super::item::{Fault, Item};
use crate::{
    config::EventKind,
    device::IdType,
    text::{self, quoted},
};

/// The names that a tracking call has for other things than ids.
const RESERVED: [&str; 3] = ["key", "strategy", "event"];

#[derive(Default)]
pub struct Links {
    /// The macro for the strategy's id, or `None` if a link must have the id itself.
    pub strategy: Option<String>,
    /// The macro for the event's id, by `EventKind`.
    pub event: [Option<String>; 2],
    /// The parameters for ids, each as its name and its macro.
    pub ids: Vec<(String, String)>,
    /// Any further parameters, such as those that the medium demands, by `EventKind`.
    pub others: [Vec<(String, String)>; 2],
    /// The macros that the server reads, as it would see one that the medium has not replaced.
    pub unfilled: Vec<String>,
}

impl Links {
    pub(super) fn read(table: &Item) -> Result<Self, Fault> {
        table.expect_keys(&["strategy", "event", "ids", "others"])?;
        let mut links = Self { strategy: table.optional("strategy", one_macro)?, ..Self::default() };
        for entry in table.require("ids")?.entries()? {
            let id_type: IdType = entry.name().parse().map_err(|error| entry.fault(error))?;
            for item in entry.value.items() {
                links.ids.push((id_type.to_string(), one_macro(item)?));
            }
        }
        for kind in EventKind::ALL {
            links.event[kind as usize] = table.optional("event", |item| of_kind(item, kind))?.flatten();
            for entry in table.optional("others", Item::entries)?.unwrap_or_default() {
                if RESERVED.contains(&entry.name()) || IdType::from_label(entry.name()).is_some() {
                    return Err(entry.fault(format!("the server reads {}; use another name", quoted(entry.name()))));
                }
                links.others[kind as usize].extend(of_kind(&entry.value, kind)?.map(|it| (entry.name().into(), it)));
            }
        }
        let read = links.strategy.iter().chain(links.event.iter().flatten()).chain(links.ids.iter().map(|(_, it)| it));
        let decoded =
            |unfilled: &String| percent_encoding::percent_decode_str(unfilled).decode_utf8_lossy().into_owned();
        links.unfilled = read.map(decoded).filter(|unfilled| !text::is_macro(unfilled)).collect();
        Ok(links)
    }
}

fn one_macro(item: &Item) -> Result<String, Fault> {
    let text = item.text()?;
    let fits_a_url = !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && !"&#+".contains(c));
    if fits_a_url {
        Ok(text.into())
    } else {
        Err(item.fault("a macro is ASCII with no space, `&`, `#` or `+`, like __OAID__"))
    }
}

/// Reads one macro for both kinds of event, or a table like `{ impression = "__A__", click = "__B__" }`.
fn of_kind(item: &Item, kind: EventKind) -> Result<Option<String>, Fault> {
    match item.as_entries() {
        Some(_) => item.expect_keys(&EventKind::ALL.map(EventKind::name))?.optional(kind.name(), one_macro),
        None => one_macro(item).map(Some),
    }
}

//! A tenant's audiences as the command line and the admin API list them.

use serde::Serialize;

use super::index::{Audience, Index};

#[derive(Debug, Serialize)]
pub struct Listed<'a> {
    pub name: &'a str,
    pub kind: &'static str,
    pub ids: u64,
    /// Unix time.
    pub imported_at: i64,
    /// What it would have after a rollback, if there is one to make.
    pub previous_ids: Option<u64>,
}

/// In order of name.
pub fn list<'a>(index: &'a Index) -> Vec<Listed<'a>> {
    let row = |(name, Audience { current, previous }): (&'a String, &Audience)| Listed {
        name,
        kind: "imported",
        ids: current.ids,
        imported_at: current.imported_at,
        previous_ids: previous.as_ref().map(|previous| previous.ids),
    };
    index.audiences().iter().map(row).collect()
}

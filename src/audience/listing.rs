//! A tenant's audiences as the command line and the admin API list them.

use serde::Serialize;

use super::{Expression, index::Index};

#[derive(Clone, Debug, Serialize)]
pub struct Listed {
    pub name: String,
    pub kind: Kind,
    /// Not known for a live audience, as is the next.
    pub ids: Option<u64>,
    /// Unix time.
    pub imported_at: Option<i64>,
    /// What it would have after a rollback, if there is one to make.
    pub previous_ids: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Imported,
    Remote,
    Live,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["imported", "remote", "live"][self as usize]
    }
}

impl Listed {
    pub fn live(name: &str) -> Self {
        Self { name: name.into(), kind: Kind::Live, ids: None, imported_at: None, previous_ids: None }
    }

    pub fn remote(name: &str, ids: u64, imported_at: i64) -> Self {
        Self {
            name: name.into(),
            kind: Kind::Remote,
            ids: Some(ids),
            imported_at: Some(imported_at),
            previous_ids: None,
        }
    }
}

/// The index's audiences and those in the store, in order of name.
pub fn list(index: &Index, mut stored: Vec<Listed>) -> Vec<Listed> {
    stored.extend(index.audiences().iter().map(|(name, audience)| Listed {
        name: name.clone(),
        kind: Kind::Imported,
        ids: Some(audience.current.ids),
        imported_at: Some(audience.current.imported_at),
        previous_ids: audience.previous.as_ref().map(|previous| previous.ids),
    }));
    stored.sort_by(|a, b| a.name.cmp(&b.name));
    stored
}

/// An audience in the store that an expression names. Its ids cannot be read back, so it cannot be combined.
#[derive(Debug, thiserror::Error)]
#[error("`{}` is a {} audience, and this works only on imported ones", .0.name, .0.kind.name())]
pub struct NotImported(Listed);

impl NotImported {
    /// `stored` may have to ask Redis, so it is called only for a name that the index lacks.
    pub fn find(expression: &Expression, index: &Index, stored: impl FnOnce() -> Vec<Listed>) -> Option<Self> {
        let name = expression.audiences().into_iter().find(|name| !index.audiences().contains_key(*name))?;
        stored().into_iter().find(|listed| listed.name == *name).map(Self)
    }

    /// The one count that is known: that of a remote audience by itself.
    pub fn count(self, expression: &Expression) -> Result<u64, Self> {
        self.0.ids.filter(|_| matches!(expression, Expression::Audience(_))).ok_or(self)
    }
}

//! Secrets, which the settings may give inline or take from a file or an environment variable. No message quotes one.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use toml::{Spanned, Value};

use super::source::{Problem, Source};
use crate::text::quoted;

/// Where a secret is. Only the commands that need it read it, so that a user who may not read it can run the others.
#[derive(Clone)]
pub enum Secret {
    Inline(String),
    File(PathBuf),
    Variable(String),
}

/// Why a secret could not be read.
#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error(transparent)]
    File(#[from] Problem),
    #[error("the environment has no variable {}", quoted(.0))]
    NoVariable(String),
    #[error("it is empty")]
    Empty,
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl Secret {
    /// Parses a text, `{ file = "PATH" }` or `{ env = "NAME" }`. A relative path starts at `folder`.
    pub(super) fn parse(configured: &Value, folder: &Path) -> Option<Self> {
        let Some(table) = configured.as_table() else {
            return configured.as_str().map(|text| Self::Inline(text.into()));
        };
        match Vec::from_iter(table.iter().map(|(key, value)| (key.as_str(), value.as_str())))[..] {
            [("file", Some(path))] => Some(Self::File(folder.join(path))),
            [("env", Some(name))] => Some(Self::Variable(name.into())),
            _ => None,
        }
    }

    /// Parses a setting that is one secret or a list of them. If it is neither, records an error and returns none.
    pub(super) fn check_all(
        source: &mut Source,
        key: &str,
        configured: &Option<Spanned<Value>>,
        folder: &Path,
    ) -> Vec<Self> {
        let Some(configured) = configured else { return Vec::new() };
        let values = configured.get_ref().as_array().map_or(std::slice::from_ref(configured.get_ref()), Vec::as_slice);
        let secrets = values.iter().map(|value| Self::parse(value, folder)).collect::<Option<Vec<_>>>();
        let fault =
            format!("{key} must be a text in quotes, {{ file = \"PATH\" }}, {{ env = \"NAME\" }} or a list of those");
        source.accept(configured, secrets.filter(|secrets| !secrets.is_empty()).ok_or(fault)).unwrap_or_default()
    }

    /// Returns the secret's value, without the spaces and the line end that editors leave around it.
    pub fn read(&self) -> Result<String, SecretError> {
        let text = match self {
            Self::Inline(text) => text.clone(),
            Self::File(path) => Source::read(path)?.text,
            Self::Variable(name) => std::env::var(name).map_err(|_| SecretError::NoVariable(name.clone()))?,
        };
        Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or(SecretError::Empty)
    }
}

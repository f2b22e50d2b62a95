//! A setting that may be written in place, or be left to a file or the environment. No message quotes one.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use toml::{Spanned, Value};

use super::source::Source;
use crate::text::quoted;

/// It is read only by the commands that need it, so that the others can be run by someone who may not.
#[derive(Clone)]
pub enum Secret {
    Written(String),
    File(PathBuf),
    Variable(String),
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl Secret {
    pub(super) fn parse(written: &Value, folder: &Path) -> Option<Self> {
        let Some(table) = written.as_table() else { return written.as_str().map(|text| Self::Written(text.into())) };
        match Vec::from_iter(table.iter().map(|(key, value)| (key.as_str(), value.as_str())))[..] {
            [("file", Some(path))] => Some(Self::File(folder.join(path))),
            [("env", Some(name))] => Some(Self::Variable(name.into())),
            _ => None,
        }
    }

    /// One, or a list of them.
    pub(super) fn check_all(
        source: &mut Source,
        key: &str,
        written: &Option<Spanned<Value>>,
        folder: &Path,
    ) -> Vec<Self> {
        let Some(written) = written else { return Vec::new() };
        let values = written.get_ref().as_array().map_or(std::slice::from_ref(written.get_ref()), Vec::as_slice);
        let secrets = values.iter().map(|value| Self::parse(value, folder)).collect::<Option<Vec<_>>>();
        let fault =
            format!("{key} must be a text in quotes, {{ file = \"PATH\" }}, {{ env = \"NAME\" }} or a list of those");
        source.accept(written, secrets.filter(|secrets| !secrets.is_empty()).ok_or(fault)).unwrap_or_default()
    }

    /// Without the space and the line end that editors leave around it.
    pub fn read(&self) -> Result<String, String> {
        let text = match self {
            Self::Written(text) => text.clone(),
            Self::File(path) => Source::read(path).map_err(|problem| problem.to_string())?.text,
            Self::Variable(name) => {
                std::env::var(name).map_err(|_| format!("the environment has no variable {}", quoted(name)))?
            }
        };
        Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or_else(|| "it is empty".into())
    }
}

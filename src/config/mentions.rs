//! Finds where a tenant's file names an audience, even if the file would be refused.
//!
//! Whoever mends the file will expect its audiences to be there, so this errs towards finding one: any key that
//! looks like `audience` counts, wherever it stands, and its text need not be a well-formed expression.

use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::{Problem, source::Source};
use crate::text;

/// One problem for each place. A missing file has none; one that is not TOML is an error.
pub fn mentions(file: &Path, audience: &str) -> Result<Vec<Problem>, Problem> {
    if file.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
        return Ok(Vec::new());
    }
    let source = Source::read(file)?;
    // For its message, which has the line and the likely cause.
    source.parse::<serde::de::IgnoredAny>()?;
    let document = DeTable::parse(&source.text).map_err(|error| Problem::of_file(file, error.message()))?;

    let mut found = Vec::new();
    let mut unvisited: Vec<_> = document.get_ref().iter().map(|(key, value)| (vec![&**key.get_ref()], value)).collect();
    while let Some((keys, value)) = unvisited.pop() {
        match value.get_ref() {
            DeValue::Table(table) => {
                unvisited.extend(table.iter().map(|(key, value)| ([&keys[..], &[&**key.get_ref()]].concat(), value)));
            }
            DeValue::Array(values) => unvisited.extend(values.iter().map(|value| (keys.clone(), value))),
            // An audience may be named by digits alone, and so be written without quotes by mistake.
            other if keys.last().is_some_and(|key| looks_like_audience(key)) => {
                let written = other.as_str().unwrap_or(&source.text[value.span()]);
                if written.split(|c| !text::is_name_char(c)).any(|word| word == audience) {
                    let message = format!("{} names it", text::quoted(&keys.join(".")));
                    found.push(Problem { file: file.into(), line: Some(source.line(&value.span())), message });
                }
            }
            _ => {}
        }
    }
    found.sort_by_key(|problem| problem.line);
    Ok(found)
}

/// The live audiences that the file declares, as far as it can be read.
pub fn live_names(file: &Path) -> Vec<String> {
    let text = Source::read(file).map(|source| source.text).unwrap_or_default();
    let (document, _) = DeTable::parse_recoverable(&text);
    let live = document.get_ref().get("live").and_then(|live| live.get_ref().as_table());
    live.into_iter().flatten().map(|(name, _)| name.get_ref().to_string()).collect()
}

fn looks_like_audience(key: &str) -> bool {
    strsim::damerau_levenshtein(&key.to_lowercase(), "audience") <= 2
}

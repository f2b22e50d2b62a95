//! Finds where a tenant's file names an audience, even if the file would be refused.
//!
//! Whoever mends the file will expect its audiences to be there, so this errs towards finding one: any key that
//! looks like `audience` counts, wherever it stands, and its text need not be a well-formed expression.

use std::path::Path;

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{Model, Problem, source::Source};
use crate::{limits, text};

/// Returns one problem for each mention of the audience. A missing file has none, and one that is not TOML is an error.
pub fn mentions(file: &Path, audience: &str) -> Result<Vec<Problem>, Problem> {
    if file.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
        return Ok(Vec::new());
    }
    let source = Source::read(file)?;
    let mut search = Search { source: &source, audience, keys: Vec::new(), found: Vec::new() };
    let document = source.document()?;
    search.table(document.get_ref());
    search.found.sort_by_key(|problem| problem.line);
    Ok(search.found)
}

/// A recursive search of a TOML document for mentions of one audience.
struct Search<'a> {
    source: &'a Source,
    audience: &'a str,
    /// The path of keys from the root to the value being searched.
    keys: Vec<&'a str>,
    found: Vec<Problem>,
}

impl<'a> Search<'a> {
    fn table(&mut self, table: &'a DeTable) {
        for (key, value) in table {
            self.keys.push(key.get_ref());
            self.value(value, looks_like_audience(key.get_ref()));
            self.keys.pop();
        }
    }

    fn value(&mut self, value: &'a Spanned<DeValue>, is_audience: bool) {
        match value.get_ref() {
            DeValue::Table(table) => self.table(table),
            DeValue::Array(values) => values.iter().for_each(|value| self.value(value, is_audience)),
            DeValue::String(name)
                if self.keys.last() == Some(&"model") && Model::mentions(&self.source.path, name, self.audience) =>
            {
                self.found.push(self.source.problem(value, format!("model {} weighs it", text::quoted(name))));
            }
            // An audience may be named by digits alone, and so be written without quotes by mistake.
            other if is_audience && self.found.len() < limits::PROBLEMS_LISTED => {
                let configured = other.as_str().unwrap_or(&self.source.text[value.span()]);
                if configured.split(|c| !text::is_name_char(c)).any(|word| word == self.audience) {
                    let message = format!("{} names it", text::quoted(&self.keys.join(".")));
                    self.found.push(self.source.problem(value, message));
                }
            }
            _ => {}
        }
    }
}

/// Returns the names of the live audiences that the file declares, as far as it can be parsed.
pub fn live_names(file: &Path) -> Vec<String> {
    let text = Source::read(file).map(|source| source.text).unwrap_or_default();
    let (document, _) = DeTable::parse_recoverable(&text);
    let live = document.get_ref().get("live").and_then(|live| live.get_ref().as_table());
    live.into_iter().flatten().map(|(name, _)| name.get_ref().to_string()).collect()
}

fn looks_like_audience(key: &str) -> bool {
    strsim::damerau_levenshtein(&key.to_lowercase(), "audience") <= 2
}

//! What an import read, and whether that is good enough to serve from.

use std::{fmt, path::Path};

const LISTED_LINES: usize = 5;

#[derive(Debug, Default)]
pub struct Report {
    pub ids: u64,
    pub distinct: u64,
    pub junk: Lines,
    pub bad: Lines,
}

/// How many lines had a fault, and where the first few are.
#[derive(Debug, Default)]
pub struct Lines {
    count: u64,
    first: Vec<String>,
}

impl Lines {
    pub fn note(&mut self, file: &Path, line: u64, cause: impl FnOnce() -> Option<String>) {
        self.count += 1;
        if self.first.len() < LISTED_LINES {
            let cause = cause().map(|cause| format!(": {cause}")).unwrap_or_default();
            self.first.push(format!("{}:{line}{cause}", file.display()));
        }
    }
}

impl Report {
    pub fn check(&self, max_bad_percent: f64) -> Result<(), String> {
        let lines = self.ids + self.junk.count + self.bad.count;
        if self.bad.count as f64 * 100.0 > lines as f64 * max_bad_percent {
            let (bad, first) = (self.bad.count, &self.bad.first[0]);
            return Err(format!("{bad} of {lines} lines are bad, and --max-bad-percent is {max_bad_percent}; {first}"));
        }
        if self.ids == 0 {
            return Err("there is no usable id".into());
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ids, distinct, junk, bad } = self;
        write!(f, "{ids} ids read, {} duplicates, {} junk, {} bad lines", ids - distinct, junk.count, bad.count)?;
        junk.first.iter().try_for_each(|line| write!(f, "\n  junk: {line}"))?;
        bad.first.iter().try_for_each(|line| write!(f, "\n  bad: {line}"))
    }
}

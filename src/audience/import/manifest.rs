//! Reads a manifest, which lists audiences and their files: `AUDIENCE,FILE` or `AUDIENCE,FILE,ID_TYPE` on each line.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Environment,
    cell::trimmed,
    environment::is_in_s3,
    lines::Lines,
    records::{self, Records},
};
use crate::{audience::check_audience_name, device::IdType, limits};

/// One line of a manifest.
pub struct Entry {
    pub audience: String,
    pub path: PathBuf,
    pub id_type: Option<IdType>,
}

pub fn read(path: &Path, environment: &Environment) -> Result<Vec<Entry>> {
    // The folder is never empty, so that a file named `-` is not taken for standard input.
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let (sample, lines) = Lines::sampled(environment.open(path)?)?;
    let mut records = Records::new(lines, records::split_sample(&sample, |_| false).0);
    let mut entries = Vec::new();
    while records.lines().advance()? {
        let line = records.lines().number();
        if trimmed(records.lines().line()).starts_with('#') {
            continue;
        }
        let mut cells: Vec<&str> = records.split()?.into_iter().map(trimmed).collect();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        if cells.is_empty() || entries.is_empty() && is_header(&cells) {
            continue;
        }
        ensure!(entries.len() < limits::FILES_PER_IMPORT, "it lists more than {} files", limits::FILES_PER_IMPORT);
        entries.push(entry(&cells, folder).with_context(|| format!("line {line}"))?);
    }
    ensure!(!entries.is_empty(), "the manifest is empty");
    Ok(entries)
}

fn is_header(cells: &[&str]) -> bool {
    let is_one_of = |cell: &str, names: [&str; 2]| names.iter().any(|name| name.eq_ignore_ascii_case(cell));
    matches!(cells, [first, second, ..] if is_one_of(first, ["audience", "name"]) && is_one_of(second, ["file", "path"]))
}

fn entry(cells: &[&str], folder: &Path) -> Result<Entry> {
    let (audience, file, id_type) = match *cells {
        [audience, file] => (audience, file, None),
        [audience, file, id_type] if !file.is_empty() => (audience, file, Some(id_type.parse()?)),
        _ => bail!("write AUDIENCE,FILE or AUDIENCE,FILE,ID_TYPE"),
    };
    check_audience_name(audience)?;
    let path = if is_in_s3(Path::new(file)) { file.into() } else { folder.join(file) };
    Ok(Entry { audience: audience.into(), path, id_type })
}

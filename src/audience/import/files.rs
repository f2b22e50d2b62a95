//! Finds the files that the user's paths stand for, before any is read.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::Report;
use crate::{limits, text};

/// Hadoop and Spark write this when every part is complete.
pub const SUCCESS_MARKER: &str = "_SUCCESS";

pub struct Input {
    /// `None` is standard input.
    pub path: Option<PathBuf>,
    /// `None` for a pipe.
    pub bytes: Option<u64>,
    pub origin: Origin,
}

/// A file on disk or in an archive.
pub struct Origin {
    pub name: String,
    /// A finished job may leave empty parts. Any other empty file is taken for a failed delivery.
    pub may_be_empty: bool,
}

pub fn list(paths: &[PathBuf], report: &mut Report) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for path in paths {
        let before = inputs.len();
        if path.as_os_str() == "-" {
            let origin = Origin { name: "standard input".into(), may_be_empty: false };
            inputs.push(Input { path: None, bytes: None, origin });
        } else {
            add(path, false, 0, &mut inputs, report)?;
        }
        ensure!(inputs.len() > before, "{}: the folder is empty, or has only hidden files", shown(path));
    }
    Ok(inputs)
}

/// What systems and warehouses leave beside the data: `_SUCCESS`, `__MACOSX`, `.DS_Store`, `.part-0.crc` and so on.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_']) && !matches!(name, "." | "..")
        || ["Thumbs.db", "desktop.ini"].iter().any(|litter| litter.eq_ignore_ascii_case(name))
}

fn add(path: &Path, is_finished: bool, depth: usize, inputs: &mut Vec<Input>, report: &mut Report) -> Result<()> {
    let name = shown(path);
    let metadata = fs::metadata(path).context(name.clone())?;
    if !metadata.is_dir() {
        ensure!(inputs.len() < limits::FILES_PER_IMPORT, "there are more than {} files", limits::FILES_PER_IMPORT);
        let origin = Origin { name, may_be_empty: is_finished };
        inputs.push(Input { path: Some(path.into()), bytes: metadata.is_file().then_some(metadata.len()), origin });
        return Ok(());
    }
    ensure!(depth < limits::FOLDER_DEPTH, "{name}: folders are nested more than {} deep", limits::FOLDER_DEPTH);
    let is_finished = is_finished || path.join(SUCCESS_MARKER).exists();
    ensure!(
        is_finished || !path.join("_temporary").exists(),
        "{name}: it has `_temporary` and no `{SUCCESS_MARKER}`, so the job that writes it has not finished"
    );
    let entries = fs::read_dir(path).and_then(|entries| entries.take(limits::FILES_PER_IMPORT + 1).collect());
    let mut entries: Vec<fs::DirEntry> = entries.context(name.clone())?;
    ensure!(entries.len() <= limits::FILES_PER_IMPORT, "{name}: it has more than {} files", limits::FILES_PER_IMPORT);
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    for entry in entries {
        match is_hidden(&entry.file_name().to_string_lossy()) {
            true => report.hidden.add(|| shown(&entry.path())),
            false => add(&entry.path(), is_finished, depth + 1, inputs, report)?,
        }
    }
    Ok(())
}

fn shown(path: &Path) -> String {
    text::one_line(&path.to_string_lossy())
}

//! Checks the `[interaction_log]` table of `rta-edge.toml`, which turns on the log of sampled requests.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::{
    fs::{Access, access},
    io::Errno,
};
use serde::Deserialize;
use toml::Spanned;

use super::source::Source;

/// Which devices' requests go to the interaction log, and where it is written.
#[derive(Debug)]
pub struct LogSettings {
    /// The fraction of all devices whose requests are logged. 0 turns the log off.
    pub sample: f64,
    pub file: Arc<Path>,
}

/// The `[interaction_log]` table before it is checked.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [interaction_log] table")]
pub(super) struct LogFile {
    sample: Spanned<f64>,
    file: Option<PathBuf>,
}

pub(super) fn check(source: &mut Source, table: Option<LogFile>, folder: &Path, data_dir: &Path) -> LogSettings {
    let sample = table.as_ref().and_then(|LogFile { sample, .. }| {
        let fraction = Some(*sample.get_ref()).filter(|fraction| (0.0..=1.0).contains(fraction));
        source.accept(sample, fraction.ok_or("must be from 0 to 1; for one device in a hundred, write 0.01"))
    });
    let configured = table.as_ref().and_then(|table| table.file.as_ref());
    let file = configured.map_or(data_dir.join("interactions.jsonl"), |file| folder.join(file));
    if let Some(table) = table.filter(|_| sample > Some(0.0))
        && let Err(error) = can_be_written(&Path::new(".").join(&file))
    {
        source
            .warn(&table.sample, format!("this user cannot write {}, so lines would be lost: {error}", file.display()));
    }
    LogSettings { sample: sample.unwrap_or(0.0), file: file.into() }
}

/// Checks that this user may write the path or, if it is missing, its nearest existing ancestor. The log's writer
/// creates missing folders.
fn can_be_written(path: &Path) -> Result<(), Errno> {
    match (access(path, Access::WRITE_OK), path.parent()) {
        (Err(Errno::NOENT), Some(folder)) => can_be_written(folder),
        (outcome, _) => outcome,
    }
}

//! The `[interaction_log]` table of `rta-edge.toml`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Deserialize;
use toml::Spanned;

use super::source::Source;

#[derive(Debug)]
pub struct LogSettings {
    /// The part of all devices whose requests are logged. 0 turns the log off.
    pub sample: f64,
    pub file: Arc<Path>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [interaction_log] table")]
pub(super) struct LogFile {
    sample: Spanned<f64>,
    file: Option<PathBuf>,
}

pub(super) fn check(source: &mut Source, table: Option<LogFile>, folder: &Path, data_dir: &Path) -> LogSettings {
    let sample = table.as_ref().and_then(|LogFile { sample, .. }| {
        let part = Some(*sample.get_ref()).filter(|part| (0.0..=1.0).contains(part));
        source.accept(sample, part.ok_or("must be from 0 to 1; for one device in a hundred, write 0.01"))
    });
    let file = table.and_then(|table| table.file).map_or(data_dir.join("interactions.jsonl"), |file| folder.join(file));
    LogSettings { sample: sample.unwrap_or(0.0), file: file.into() }
}

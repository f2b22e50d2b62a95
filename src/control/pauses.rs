//! Keeps pauses on disk, so that a restart does not start bidding again.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::decide::Pause;

const FILE: &str = "paused.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    paused: BTreeSet<Pause>,
}

pub fn read(data_dir: &Path) -> Result<BTreeSet<Pause>> {
    let path = data_dir.join(FILE);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeSet::new()),
        bytes => bytes.with_context(|| path.display().to_string())?,
    };
    let stored: Stored = serde_json::from_slice(&bytes)
        .with_context(|| format!("{} is damaged; deleting it resumes everything", path.display()))?;
    ensure!(stored.version == VERSION, "{} has format {}; upgrade rta-edge", path.display(), stored.version);
    Ok(stored.paused)
}

pub(super) fn write(data_dir: &Path, paused: &BTreeSet<Pause>) -> io::Result<()> {
    fs::create_dir_all(data_dir)?;
    let draft = data_dir.join(FILE).with_extension("draft");
    let mut file = fs::File::create(&draft)?;
    file.write_all(&serde_json::to_vec_pretty(&Stored { version: VERSION, paused: paused.clone() })?)?;
    file.sync_all()?;
    fs::rename(draft, data_dir.join(FILE))?;
    fs::File::open(data_dir)?.sync_all()
}

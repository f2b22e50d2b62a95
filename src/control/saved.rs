//! Small versioned JSON files in `data_dir`, replaced in one step.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::decide::Pause;

const VERSION: u32 = 1;
const PAUSES: &str = "paused.json";

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    data: T,
}

/// `None` if there is no such file.
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let stored: Stored<serde_json::Value> = serde_json::from_slice(&bytes)?;
    ensure!(stored.version == VERSION, "it has format {}; upgrade rta-edge", stored.version);
    Ok(Some(serde_json::from_value(stored.data)?))
}

pub(super) fn write(path: &Path, data: &impl Serialize) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let draft = path.with_extension("draft");
    let mut file = fs::File::create(&draft)?;
    file.write_all(&serde_json::to_vec_pretty(&Stored { version: VERSION, data })?)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    fs::File::open(folder)?.sync_all()
}

/// Pauses are kept so that a restart does not start bidding again.
pub fn read_pauses(data_dir: &Path) -> Result<BTreeSet<Pause>> {
    let path = data_dir.join(PAUSES);
    let pauses =
        read(&path).with_context(|| format!("cannot read {}; deleting it resumes everything", path.display()))?;
    Ok(pauses.unwrap_or_default())
}

pub(super) fn write_pauses(data_dir: &Path, pauses: &BTreeSet<Pause>) -> io::Result<()> {
    write(&data_dir.join(PAUSES), pauses)
}

//! Small versioned JSON files in `data_dir`, replaced in one step.

use std::{fs, io, path::Path};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::files;

const VERSION: u32 = 1;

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
    files::replace(path, &serde_json::to_vec_pretty(&Stored { version: VERSION, data })?, 0o666)
}

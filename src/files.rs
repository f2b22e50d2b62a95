//! Replaces a small file in one step, so that a crash leaves the old contents or the new.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

/// Returns once the bytes are on the disk. The temporary file's name starts with a dot, so a load passes over it.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let create = |draft: &Path| File::options().write(true).create_new(true).mode(mode).open(draft);
    let mut draft = tempfile::Builder::new().make_in(folder, create)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

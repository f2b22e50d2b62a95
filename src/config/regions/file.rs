//! Opens a table's file, tells its format from its first bytes, and remembers the tables that are in use.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use flate2::read::MultiGzDecoder;
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;

use super::{
    Regions,
    error::{Error, LocatedError},
    mmdb, rows,
};

const SIGNATURE_BYTES: u64 = 512;
const TAR_SIGNATURE_OFFSET: usize = 257;

/// The hash of each file's contents, and the table that was parsed from them.
static IN_USE: Mutex<BTreeMap<PathBuf, (u128, Weak<Regions>)>> = Mutex::new(BTreeMap::new());

#[cfg(test)]
pub fn read(path: &Path) -> Result<Regions, LocatedError> {
    parse(File::open(path)?, path)
}

/// Returns the table that is in use if the file still has the same contents. They are hashed each time, because a
/// rewritten file can keep its size and its times, and hashing takes a small part of the time that parsing does.
pub fn read_if_changed(path: &Path) -> Result<Arc<Regions>, LocatedError> {
    let in_use = IN_USE.lock().get(path).and_then(|(hash, regions)| Some((*hash, regions.upgrade()?)));
    if let Some((hash, regions)) = in_use
        && HashingReader::open(path)?.finish()? == hash
    {
        return Ok(regions);
    }
    // The hash that is kept is of the very bytes that were parsed, even if the file changes meanwhile.
    let mut file = HashingReader::open(path)?;
    let regions = Arc::new(parse(&mut file, path)?);
    let hash = file.finish()?;
    IN_USE.lock().insert(path.into(), (hash, Arc::downgrade(&regions)));
    Ok(regions)
}

fn parse(mut file: impl Read, path: &Path) -> Result<Regions, LocatedError> {
    let start = signature(&mut file)?;
    let whole = start.as_slice().chain(file);
    if start.starts_with(b"\x1f\x8b") {
        parse_unpacked(Gzip(MultiGzDecoder::new(whole)), path)
    } else {
        parse_unpacked(whole, path)
    }
}

fn parse_unpacked(mut bytes: impl Read, path: &Path) -> Result<Regions, LocatedError> {
    let start = signature(&mut bytes)?;
    let whole = start.as_slice().chain(bytes);
    let is_zip = start.starts_with(b"PK\x03\x04");
    if start.starts_with(b"\xd0\xcf\x11\xe0") || is_zip && path.extension().is_some_and(|it| it == "xlsx") {
        Err(Error::Workbook.into())
    } else if is_zip {
        Err(Error::Archive("zip").into())
    } else if start.get(TAR_SIGNATURE_OFFSET..).is_some_and(|rest| rest.starts_with(b"ustar")) {
        Err(Error::Archive("tar").into())
    } else if start.iter().take(8).any(|&byte| byte == 0) && encoding_rs::Encoding::for_bom(&start).is_none() {
        // A MaxMind database has no signature at its start, but the number of its second node has a zero byte.
        mmdb::read(whole)
    } else {
        rows::read(whole, &list_name(path))
    }
}

/// Reads the first bytes of a file, by which its format is recognized.
fn signature(bytes: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    bytes.take(SIGNATURE_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

/// Returns the region name for a table that lists only ranges: `china` for `china.txt` and `china.txt.gz`.
fn list_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let unpacked = Path::new(name.strip_suffix(".gz").unwrap_or(&name));
    unpacked.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// A gzip decoder whose errors say that it is the compressed data that could not be read.
struct Gzip<R>(MultiGzDecoder<R>);

impl<R: Read> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .map_err(|error| io::Error::other(format!("the gzip data is truncated or damaged ({error})")))
    }
}

/// A file that hashes its bytes as they are read.
struct HashingReader {
    file: File,
    hasher: Xxh3,
}

impl HashingReader {
    fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: File::open(path)?, hasher: Xxh3::new() })
    }

    /// Reads what is left, and returns the hash of the whole file.
    fn finish(mut self) -> io::Result<u128> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(self.hasher.digest128())
    }
}

impl Read for HashingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}

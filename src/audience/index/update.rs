//! Writes a tenant's next index beside the present one, and puts it in place with one rename.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use roaring::RoaringBitmap;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Audience, Catalog, Index, IndexError, MAGIC, Members, SEGMENT_BITS, Section, VERSION};
use crate::{device::DigestKey, limits};

/// The sole right to change one tenant's index. The system takes it back if the process dies.
pub struct Update {
    old: Index,
    _lock: File,
}

impl Update {
    pub fn begin(path: PathBuf) -> Result<Self, IndexError> {
        let lock = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let lock = File::options().create(true).append(true).open(path.with_extension("lock"))?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::other("another import is changing it; try again when that ends"),
                TryLockError::Error(error) => error,
            })?;
            Ok(lock)
        };
        let lock = lock().map_err(|cause| IndexError { path: path.clone(), cause })?;
        let old = Index::open(path)?;
        // Otherwise damage would be copied into the new file under a good checksum.
        old.verify()?;
        Ok(Self { old, _lock: lock })
    }

    /// Makes `keys`, which are sorted and distinct, the whole of one audience.
    pub fn replace(self, name: &str, keys: &[DigestKey], now: i64) -> Result<(), IndexError> {
        let draft = self.old.path.with_extension("draft");
        let written = self.write(&draft, name, keys, now).and_then(|()| {
            fs::rename(&draft, &self.old.path)?;
            self.old.path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
        });
        written.map_err(|cause| {
            let _ = fs::remove_file(&draft);
            self.old.error(cause)
        })
    }

    fn write(&self, draft: &std::path::Path, name: &str, keys: &[DigestKey], now: i64) -> io::Result<()> {
        let kept = || self.old.audiences().iter().filter(|(other, _)| *other != name);
        let mut in_use = RoaringBitmap::new();
        for (_, audience) in kept() {
            for segment in self.old.segments(&audience.current) {
                in_use |= segment.map_err(|error| error.cause)?;
            }
        }

        let mut out = Writer::create(draft)?;
        let (moved, added) = self.merge_dictionary(&mut out, &in_use, keys)?;
        let mut catalog = Catalog { dictionary: out.end_section()?, ..Catalog::default() };
        for (name, audience) in kept() {
            for segment in self.old.segments(&audience.current) {
                out.ordinals(segment.map_err(|error| error.cause)?.iter().map(|old| moved[old as usize]))?;
            }
            let current = Members { bitmap: out.end_section()?, ..audience.current };
            catalog.audiences.insert(name.clone(), Audience { current });
        }
        out.ordinals(added)?;
        let current = Members { ids: keys.len() as u64, imported_at: now, bitmap: out.end_section()? };
        catalog.audiences.insert(name.into(), Audience { current });
        out.finish(&catalog)
    }

    /// Writes the old keys that are in use and the new ones. Returns the new ordinals of each.
    fn merge_dictionary(
        &self,
        out: &mut Writer,
        in_use: &RoaringBitmap,
        new: &[DigestKey],
    ) -> io::Result<(Vec<u32>, Vec<u32>)> {
        let mut moved = vec![0; self.old.ids() as usize];
        let mut added = Vec::with_capacity(new.len());
        let mut new = new.iter().copied().peekable();
        let mut in_use = in_use.iter().peekable();
        for (ordinal, key) in (0..).zip(self.old.keys()) {
            let key = key.map_err(|error| error.cause)?;
            if in_use.next_if_eq(&ordinal).is_none() {
                continue;
            }
            while let Some(earlier) = new.next_if(|new| *new < key) {
                added.push(out.key(earlier)?);
            }
            moved[ordinal as usize] = out.key(key)?;
            if new.next_if_eq(&key).is_some() {
                added.push(moved[ordinal as usize]);
            }
        }
        for key in new {
            added.push(out.key(key)?);
        }
        Ok((moved, added))
    }
}

/// Hashes what passes through it, in the large pieces that a `BufWriter` hands on.
struct Hashed {
    file: File,
    hasher: Xxh3,
    position: u64,
}

impl Write for Hashed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.file.write(bytes)?;
        self.hasher.update(&bytes[..length]);
        self.position += length as u64;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Writer {
    out: BufWriter<Hashed>,
    section_start: u64,
    keys: u32,
    /// The ordinals of the segment being gathered.
    segment: Vec<u32>,
}

impl Writer {
    fn create(path: &std::path::Path) -> io::Result<Self> {
        let hashed = Hashed { file: File::create(path)?, hasher: Xxh3::new(), position: 0 };
        let out = BufWriter::with_capacity(1 << 20, hashed);
        let mut writer = Self { out, section_start: 0, keys: 0, segment: Vec::new() };
        writer.out.write_all(MAGIC)?;
        writer.out.write_all(&VERSION.to_be_bytes())?;
        writer.end_section()?;
        Ok(writer)
    }

    /// Returns the key's ordinal.
    fn key(&mut self, key: DigestKey) -> io::Result<u32> {
        if u64::from(self.keys) == limits::IDS {
            return Err(io::Error::other(format!("a tenant can hold at most {} ids", limits::IDS)));
        }
        self.out.write_all(&key.0.to_be_bytes())?;
        self.keys += 1;
        Ok(self.keys - 1)
    }

    /// Takes a bitmap's members in rising order, over one call or several.
    fn ordinals(&mut self, ordinals: impl IntoIterator<Item = u32>) -> io::Result<()> {
        for ordinal in ordinals {
            if self.segment.first().is_some_and(|first| first >> SEGMENT_BITS != ordinal >> SEGMENT_BITS) {
                self.end_segment()?;
            }
            self.segment.push(ordinal);
        }
        Ok(())
    }

    fn end_segment(&mut self) -> io::Result<()> {
        if self.segment.is_empty() {
            return Ok(());
        }
        let mut bitmap = RoaringBitmap::from_sorted_iter(self.segment.drain(..)).map_err(io::Error::other)?;
        bitmap.optimize();
        bitmap.serialize_into(&mut self.out)
    }

    fn end_section(&mut self) -> io::Result<Section> {
        self.end_segment()?;
        self.out.flush()?;
        let hashed = self.out.get_mut();
        let offset = std::mem::replace(&mut self.section_start, hashed.position);
        let section = Section { offset, bytes: hashed.position - offset, checksum: hashed.hasher.digest() };
        hashed.hasher.reset();
        Ok(section)
    }

    fn finish(mut self, catalog: &Catalog) -> io::Result<()> {
        let json = serde_json::to_vec(catalog)?;
        self.out.write_all(&json)?;
        self.out.write_all(&(json.len() as u64).to_be_bytes())?;
        self.out.write_all(&xxh3_64(&json).to_be_bytes())?;
        self.out.flush()?;
        self.out.get_ref().file.sync_all()
    }
}

//! Reads any one segment of a bitmap, from any thread. No byte is used before its checksum has matched.

use roaring::RoaringBitmap;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Index, IndexError, KEY_BYTES, Members, SEGMENT_BITS, Section, damaged,
    segments::{Segments, misplaced, read_segment},
};
use crate::device::DigestKey;

pub struct Bitmap<'a> {
    index: &'a Index,
    members: &'a Members,
    /// All segments, by number, if the catalog does not list them: there is then only the checksum of the whole.
    held: Vec<(u32, RoaringBitmap)>,
}

impl<'a> Bitmap<'a> {
    pub fn open(index: &'a Index, members: &'a Members) -> Result<Self, IndexError> {
        let (mut held, mut buffer) = (Vec::new(), Vec::new());
        if members.segments.is_empty() {
            for segment in Segments::new(index, index.read_checked(members.bitmap, &mut buffer)?, members.ids) {
                let segment = segment?;
                held.push((segment.min().unwrap_or(0) >> SEGMENT_BITS, segment));
            }
        }
        Ok(Self { index, members, held })
    }

    pub fn ids(&self) -> u64 {
        self.members.ids
    }

    /// `buffer` is scratch space, which saves allocating from call to call.
    pub fn segment(&self, number: u32, buffer: &mut Vec<u8>) -> Result<RoaringBitmap, IndexError> {
        let Some(&section) = numbered(&self.members.segments, number) else {
            return Ok(numbered(&self.held, number).cloned().unwrap_or_default());
        };
        let mut bytes = self.index.read_checked(section, buffer)?;
        match read_segment(&mut bytes, self.index.ids()) {
            Ok((found, segment)) if found == number && bytes.is_empty() => Ok(segment),
            other => Err(self.index.error(other.err().unwrap_or_else(misplaced))),
        }
    }
}

fn numbered<T>(list: &[(u32, T)], number: u32) -> Option<&T> {
    list.binary_search_by_key(&number, |entry| entry.0).ok().map(|place| &list[place].1)
}

impl Index {
    /// The keys of one segment's ordinals. The dictionary has one checksum, so call `verify_dictionary` first.
    pub fn keys_of<'a>(
        &self,
        ordinals: &'a RoaringBitmap,
        buffer: &'a mut Vec<u8>,
    ) -> Result<impl Iterator<Item = DigestKey> + use<'a>, IndexError> {
        let (first, end) = (ordinals.min().unwrap_or(0), ordinals.max().map_or(0, |last| last + 1));
        let offset = self.catalog.dictionary.offset + u64::from(first) * KEY_BYTES;
        let (keys, _) = self.read(offset, u64::from(end - first) * KEY_BYTES, buffer)?.as_chunks();
        Ok(ordinals.iter().map(move |ordinal| DigestKey(u128::from_be_bytes(keys[(ordinal - first) as usize]))))
    }

    pub(super) fn read_checked<'a>(&self, section: Section, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], IndexError> {
        let bytes = self.read(section.offset, section.bytes, buffer)?;
        let intact = bytes.is_empty() || xxh3_64(bytes) == section.checksum;
        if intact { Ok(bytes) } else { Err(self.error(damaged("a checksum does not match"))) }
    }

    fn read<'a>(&self, offset: u64, bytes: u64, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], IndexError> {
        if buffer.len() < bytes as usize {
            *buffer = vec![0; bytes as usize];
        }
        let filled = &mut buffer[..bytes as usize];
        self.read_exact_at(filled, offset).map_err(|cause| self.error(cause))?;
        Ok(filled)
    }
}

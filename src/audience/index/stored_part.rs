//! Writes and reads the bytes of one part: blocks of keys, then bitmaps, then a directory with the checksum of each. No
//! byte is used before its checksum has matched, so any block or bitmap can be read alone.

use std::{io, ops::Range};

use roaring::RoaringBitmap;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Entries, IdSets, KeyRange, Location, PartEntry, SetId, damaged,
    entries::KEY_BYTES,
    part_entry::{BLOCK_IDS, BLOCK_NUMBERS, SET_NUMBERS},
};
use crate::{device::DigestKey, limits};

/// An open part, whose directory is in memory.
pub struct StoredPart<'a> {
    entry: &'a PartEntry,
    location: &'a Location,
    range: KeyRange,
    blocks: Vec<[u64; BLOCK_NUMBERS]>,
    pub(super) sets: Vec<[u64; SET_NUMBERS]>,
}

/// Returns the bytes of a part with these sets, and its entry. `values` has a number for each key.
pub fn encode(IdSets { keys, sets }: IdSets, values: &[u64]) -> io::Result<(PartEntry, Vec<u8>)> {
    let value_bytes = 8 - values.iter().fold(0, |all, value| all | value).leading_zeros() as usize / 8;
    let bitmap_bytes: usize = sets.values().map(|set| set.serialized_size() + 8 * SET_NUMBERS).sum();
    let mut bytes = Vec::with_capacity(keys.len() * (KEY_BYTES + value_bytes) + keys.len() / 16 + bitmap_bytes + 32);
    let mut directory = Vec::new();
    for (keys, values) in keys.chunks(BLOCK_IDS).zip(values.chunks(BLOCK_IDS)) {
        let start = bytes.len();
        for (key, value) in keys.iter().zip(values) {
            bytes.extend_from_slice(&key.0.to_be_bytes());
            bytes.extend(value.to_be_bytes().into_iter().skip(8 - value_bytes));
        }
        directory.extend([keys[0].fingerprint(), xxh3_64(&bytes[start..])]);
    }
    let mut set_count = 0;
    for (id, mut set) in sets.into_iter().filter(|(_, set)| !set.is_empty()) {
        let start = bytes.len();
        set.optimize();
        set.serialize_into(&mut bytes)?;
        directory.extend([id.0, bytes.len() as u64, xxh3_64(&bytes[start..])]);
        set_count += 1;
    }
    let (entry, bytes) = finish(bytes, directory)?;
    Ok((PartEntry { ids: keys.len() as u32, sets: set_count, value_bytes: value_bytes as u8, ..entry }, bytes))
}

/// Appends the directory. Returns the part's bytes, and an entry in which the caller is to say what it holds.
pub(super) fn finish(mut bytes: Vec<u8>, directory: Vec<u64>) -> io::Result<(PartEntry, Vec<u8>)> {
    let start = bytes.len();
    bytes.extend(directory.into_iter().flat_map(u64::to_be_bytes));
    if bytes.len() as u64 > limits::PART_BYTES {
        return Err(io::Error::other("too many of the ids have nearly the same fingerprint"));
    }
    let entry = PartEntry {
        id: fastrand::u64(..),
        ids: 0,
        sets: 0,
        value_bytes: 0,
        bytes: bytes.len() as u64,
        checksum: xxh3_64(&bytes),
        directory_checksum: xxh3_64(&bytes[start..]),
    };
    Ok((entry, bytes))
}

impl<'a> StoredPart<'a> {
    /// Reads and checks the directory. All of the part's keys must be in `range`.
    pub fn open(entry: &'a PartEntry, location: &'a Location, range: KeyRange) -> io::Result<Self> {
        let directory_start = entry.bytes - entry.directory_bytes();
        let bytes = location.read_checked(directory_start..entry.bytes, entry.directory_checksum)?;
        let numbers = Vec::from_iter(bytes.as_chunks().0.iter().map(|number| u64::from_be_bytes(*number)));
        let (blocks, sets) = numbers.split_at(numbers.len() - entry.sets as usize * SET_NUMBERS);
        let part =
            Self { entry, location, range, blocks: blocks.as_chunks().0.into(), sets: sets.as_chunks().0.into() };
        let ends = part.sets.iter().map(|&[_, end, _]| end);
        let is_in_order = part.blocks.is_sorted_by_key(|[fingerprint, _]| *fingerprint)
            && part.blocks.iter().all(|&[fingerprint, _]| range.contains(fingerprint))
            && part.sets.is_sorted_by(|[a, ..], [b, ..]| a < b)
            && [entry.all_blocks_bytes()].into_iter().chain(ends).chain([directory_start]).is_sorted();
        if is_in_order { Ok(part) } else { Err(damaged("a directory is out of order")) }
    }

    pub fn ids(&self) -> u32 {
        self.entry.ids
    }

    pub fn sets(&self) -> Vec<SetId> {
        self.sets.iter().map(|&[id, ..]| SetId(id)).collect()
    }

    pub fn set(&self, set: SetId) -> io::Result<RoaringBitmap> {
        let Ok(number) = self.sets.binary_search_by_key(&set.0, |&[id, ..]| id) else {
            return Ok(RoaringBitmap::new());
        };
        let start = number.checked_sub(1).map_or(self.entry.all_blocks_bytes(), |before| self.sets[before][1]);
        let [_, end, checksum] = self.sets[number];
        let bytes = self.location.read_checked(start..end, checksum)?;
        let bitmap = RoaringBitmap::deserialize_from(&bytes[..]).map_err(|_| damaged("a bitmap does not parse"))?;
        if bitmap.max() < Some(self.entry.ids) { Ok(bitmap) } else { Err(damaged("a member has no id")) }
    }

    /// Returns the positions of whole blocks, outside of which no key has the fingerprint.
    pub fn around(&self, fingerprint: u64) -> Range<u32> {
        let first = self.blocks.partition_point(|&[start, _]| start < fingerprint).saturating_sub(1);
        let end = self.blocks.partition_point(|&[start, _]| start <= fingerprint);
        (first * BLOCK_IDS) as u32..((end * BLOCK_IDS) as u32).min(self.entry.ids)
    }

    /// Starts reading the blocks that may have the keys, which must be sorted.
    pub fn prefetch(&self, keys: &[DigestKey]) {
        let width = self.entry.entry_bytes() as u64;
        let mut blocks = Vec::from_iter(keys.iter().map(|key| self.around(key.fingerprint())));
        blocks.dedup();
        blocks.iter().for_each(|at| self.location.prefetch(u64::from(at.start) * width..u64::from(at.end) * width));
    }

    /// Reads the blocks that have these positions.
    pub fn read(&self, positions: Range<u32>, entries: &mut Entries) -> io::Result<()> {
        let width = self.entry.entry_bytes();
        let first_block = positions.start as usize / BLOCK_IDS;
        let start = first_block * BLOCK_IDS;
        let end = (positions.end as usize).next_multiple_of(BLOCK_IDS).min(self.entry.ids as usize);
        let bytes = entries.reset(start as u32..end as u32, width);
        self.location.read_exact_at(bytes, (start * width) as u64)?;
        let blocks = &self.blocks[first_block..];
        let is_intact = |(block, &[first, checksum]): (&[u8], &[u64; BLOCK_NUMBERS])| {
            xxh3_64(block) == checksum && block.starts_with(&u64::to_be_bytes(first))
        };
        if !bytes.chunks(BLOCK_IDS * width).zip(blocks).all(is_intact) {
            return Err(damaged("a checksum does not match"));
        }
        let next = blocks.get((end - start).div_ceil(BLOCK_IDS)).map_or(u64::MAX, |&[first, _]| first);
        let is_in_place = |key: DigestKey| self.range.contains(key.fingerprint()) && key.fingerprint() <= next;
        let mut keys = entries.keys(start as u32..end as u32);
        let is_in_order = keys.clone().is_sorted_by(|a, b| a < b)
            && keys.next().is_none_or(is_in_place)
            && keys.next_back().is_none_or(is_in_place);
        if is_in_order { Ok(()) } else { Err(damaged("its ids are out of order")) }
    }
}

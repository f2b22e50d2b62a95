//! The sources of a new table's records: a tenant's index, or the previous table.

use roaring::RoaringBitmap;

use super::{Columns, records::Record};
use crate::{
    audience::index::{Index, IndexError, StoredSegments},
    device::DigestKey,
};

/// The number of ids in a batch. It is small enough that the rows being transposed stay in the processor's cache.
const BATCH_IDS: usize = 1 << 13;

/// A stream of records in order of fingerprint, read in batches.
pub trait Source {
    /// Appends the next records, in order of fingerprint. Appends none at the end.
    fn refill(&mut self, batch: &mut Vec<Record>) -> Result<(), IndexError>;
}

/// Turns an index's bitmaps, which list ids by audience, into rows, which list audiences by id.
pub struct Transposed<'a> {
    keys: Box<dyn Iterator<Item = Result<DigestKey, IndexError>> + 'a>,
    /// For each audience, the segment being read and those after it.
    bitmaps: Vec<(RoaringBitmap, StoredSegments<'a>)>,
    first_bit: usize,
    ordinals: std::ops::Range<u64>,
    rows: Vec<u64>,
}

impl<'a> Transposed<'a> {
    pub fn new(index: &'a Index, columns: &Columns, first_bit: usize) -> Self {
        let segments = |(name, _): &(String, u64)| index.segments(&index.audiences()[name].current);
        let bitmaps: Vec<_> = columns.audiences.iter().map(|named| (RoaringBitmap::new(), segments(named))).collect();
        let ordinals = 0..if bitmaps.is_empty() { 0 } else { index.ids() };
        Self { keys: Box::new(index.keys()), bitmaps, first_bit, ordinals, rows: Vec::new() }
    }
}

impl Source for Transposed<'_> {
    fn refill(&mut self, batch: &mut Vec<Record>) -> Result<(), IndexError> {
        let first_word = self.first_bit / 64;
        let first_bit = self.first_bit % 64;
        let words = (first_bit + self.bitmaps.len()).div_ceil(64);
        while batch.is_empty() && !self.ordinals.is_empty() {
            let start = self.ordinals.start as u32;
            let ids = (self.ordinals.end - self.ordinals.start).min(BATCH_IDS as u64);
            self.ordinals.start += ids;
            self.rows.clear();
            self.rows.resize(ids as usize * words, 0);

            // A batch never spans two segments, because its size divides theirs.
            for (bit, (segment, later)) in (first_bit..).zip(&mut self.bitmaps) {
                if segment.max().is_none_or(|last| last < start) {
                    *segment = later.next().transpose()?.unwrap_or_default();
                }
                segment.range(start..start + ids as u32).for_each(|ordinal| {
                    self.rows[(ordinal - start) as usize * words + bit / 64] |= 1 << (bit % 64);
                });
            }
            for (row, key) in self.rows.chunks_exact(words).zip(&mut self.keys) {
                let fingerprint = key?.fingerprint();
                let filled = (first_word as u32..).zip(row).filter(|&(_, &word)| word != 0);
                batch.extend(filled.map(|(word_index, &word)| Record { fingerprint, word_index, word }));
            }
            if self.ordinals.is_empty() {
                // Read each bitmap to its end, since only there is its number of ids checked against the catalog.
                self.bitmaps.iter_mut().flat_map(|(_, later)| later).try_for_each(|segment| segment.map(drop))?;
            }
        }
        Ok(())
    }
}

/// Bits of one old word that go to one new word, all by the same rotation.
#[derive(Clone)]
struct Move {
    mask: u64,
    word_index: u32,
    rotation: u32,
}

/// Copies columns from the previous table to their positions in the new row.
pub struct CarriedOver<I> {
    records: I,
    moves_by_word: Vec<Vec<Move>>,
}

impl<I> CarriedOver<I> {
    /// Makes a source from the previous table's records. `moves` pairs each old bit with its new one.
    pub fn new(records: I, moves: &[(usize, usize)]) -> Self {
        let words = moves.iter().map(|(from, _)| from / 64 + 1).max().unwrap_or(0);
        let mut moves_by_word = vec![Vec::<Move>::new(); words];
        for &(from, to) in moves {
            let mask = 1 << (from % 64);
            let word_index = (to / 64) as u32;
            let rotation = (to.wrapping_sub(from) % 64) as u32;
            let moves = &mut moves_by_word[from / 64];
            match moves.last_mut().filter(|last| (last.word_index, last.rotation) == (word_index, rotation)) {
                Some(last) => last.mask |= mask,
                None => moves.push(Move { mask, word_index, rotation }),
            }
        }
        Self { records, moves_by_word }
    }
}

impl<I: Iterator<Item = Record>> Source for CarriedOver<I> {
    fn refill(&mut self, batch: &mut Vec<Record>) -> Result<(), IndexError> {
        while batch.len() < BATCH_IDS
            && let Some(old) = self.records.next()
        {
            for step in self.moves_by_word.get(old.word_index as usize).into_iter().flatten() {
                let word = (old.word & step.mask).rotate_left(step.rotation);
                if word != 0 {
                    batch.push(Record { fingerprint: old.fingerprint, word_index: step.word_index, word });
                }
            }
        }
        Ok(())
    }
}

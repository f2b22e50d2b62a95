//! Reads a bitmap from front to back, and checks its format: the segments are in order, each stays within its own range
//! of ordinals, and together they have as many members as the catalog says.

use std::io::{self, BufRead};

use roaring::RoaringBitmap;

use super::{Index, IndexError, SEGMENT_BITS, damaged};

/// An iterator over the segments of one bitmap.
pub struct Segments<'a, R> {
    index: &'a Index,
    reader: R,
    /// The lowest number that the next segment may have.
    least_number: u32,
    ids_left: u64,
}

impl<'a, R: BufRead> Segments<'a, R> {
    pub(super) fn new(index: &'a Index, reader: R, ids: u64) -> Self {
        Self { index, reader, least_number: 0, ids_left: ids }
    }

    fn read(&mut self) -> io::Result<Option<RoaringBitmap>> {
        let miscounted = || damaged("a bitmap does not have the ids that the catalog counts");
        if self.reader.fill_buf()?.is_empty() {
            return if std::mem::take(&mut self.ids_left) == 0 { Ok(None) } else { Err(miscounted()) };
        }
        let (number, segment) = read_segment(&mut self.reader, self.index.ids())?;
        if std::mem::replace(&mut self.least_number, number + 1) > number {
            return Err(misplaced());
        }
        self.ids_left = self.ids_left.checked_sub(segment.len()).ok_or_else(miscounted)?;
        Ok(Some(segment))
    }
}

impl<R: BufRead> Iterator for Segments<'_, R> {
    type Item = Result<RoaringBitmap, IndexError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().map_err(|cause| self.index.error(cause)).transpose()
    }
}

/// Reads and validates one segment. Returns its number and its ordinals.
pub(super) fn read_segment(bytes: impl io::Read, all_ids: u64) -> io::Result<(u32, RoaringBitmap)> {
    let segment = RoaringBitmap::deserialize_from(bytes)?;
    let (first, last) = segment.min().zip(segment.max()).ok_or_else(misplaced)?;
    if u64::from(last) >= all_ids {
        return Err(damaged("an ordinal has no id"));
    }
    if first >> SEGMENT_BITS == last >> SEGMENT_BITS { Ok((first >> SEGMENT_BITS, segment)) } else { Err(misplaced()) }
}

pub(super) fn misplaced() -> io::Error {
    damaged("a segment is out of place")
}

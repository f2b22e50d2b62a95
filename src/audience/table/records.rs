//! The table's memory: packed records in order of fingerprint, under a directory of the fingerprints' top bits.
//!
//! A record is the rest of a fingerprint, the number of one 64-bit word of the row, and that word. Each part is
//! only as many bits as this table needs, and words that are zero have no record, so an id pays for the tenants that
//! know it and not for the others. A lookup reads one directory entry and the few records after it.

use memmap2::{Advice, MmapMut, MmapOptions};

use super::TableError;
use crate::limits;

/// The average number of ids in a bucket is at most this, and at least half of it. More would lengthen a lookup, and
/// fewer would swell the directory.
const IDS_PER_BUCKET: u64 = 10;
/// Fields are read 16 bytes at a time and masked, so the last needs room after it.
const PADDING: usize = 16;

/// One word of one id's row, unpacked.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub fingerprint: u64,
    pub word_index: u32,
    pub word: u64,
}

/// The position of one field within a packed record. Offsets and widths are in bits.
#[derive(Clone, Copy)]
struct Field {
    offset: usize,
    mask: u64,
}

impl Field {
    /// Lays out a field of `bits` bits at the offset `end`, and moves `end` past it.
    fn append(bits: u32, end: &mut usize) -> Self {
        let offset = *end;
        *end += bits as usize;
        Self { offset, mask: u64::MAX.checked_shr(64 - bits).unwrap_or(0) }
    }

    fn read(self, records: &[u8], start: usize) -> u64 {
        let bit = start + self.offset;
        let bytes = records.get(bit / 8..).and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| (u128::from_le_bytes(*bytes) >> (bit % 8)) as u64 & self.mask)
    }

    /// ORs the value into this field of the record at bit `start`. It works on aligned words, because reading across
    /// the edge of a recent write stalls the processor.
    fn add(self, records: &mut [u8], start: usize, value: u64) {
        let bit = start + self.offset;
        let shifted = u128::from(value & self.mask) << (bit % 64);
        let words = &mut records.as_chunks_mut().0[bit / 64..][..2];
        for (word, new) in words.iter_mut().zip([shifted as u64, (shifted >> 64) as u64]) {
            *word = (u64::from_le_bytes(*word) | new).to_le_bytes();
        }
    }
}

/// The packed records of a table, and the directory that finds them. A bucket is the run of records whose fingerprints
/// have the same top bits.
pub struct Records {
    /// For each bucket, the number of records before it, as 32 bits. A last entry holds the total.
    directory: MmapMut,
    records: MmapMut,
    count: usize,
    /// A fingerprint shifted right by this many bits is the number of its bucket.
    shift: u32,
    /// The size of a record, in bits.
    width: usize,
    /// The low bits of the fingerprint, which its bucket does not give.
    tag: Field,
    word_index: Field,
    word: Field,
}

impl Records {
    fn buckets(&self) -> usize {
        1 << (64 - self.shift)
    }

    fn records_before(&self, bucket: usize) -> usize {
        self.directory.as_chunks().0.get(bucket).map_or(0, |count| u32::from_le_bytes(*count) as usize)
    }

    /// Returns the bit offset of each record in the bucket.
    fn starts(&self, bucket: usize) -> impl Iterator<Item = usize> {
        (self.records_before(bucket)..self.records_before(bucket + 1)).map(|record| record * self.width)
    }

    pub fn prefetch_directory(&self, fingerprint: u64) {
        prefetch(&self.directory, (fingerprint >> self.shift) as usize * 4);
    }

    /// Prefetches the start, middle and end of the fingerprint's bucket, which spans two or three cache lines.
    pub fn prefetch_records(&self, fingerprint: u64) {
        let bucket = (fingerprint >> self.shift) as usize;
        let [first, last] = [bucket, bucket + 1].map(|bucket| self.records_before(bucket) * self.width / 8);
        [first, first.midpoint(last), last].into_iter().for_each(|offset| prefetch(&self.records, offset));
    }

    /// Adds the id's bits to the row.
    pub fn find(&self, fingerprint: u64, row: &mut [u64]) {
        let records = &self.records[..];
        let tag = fingerprint & self.tag.mask;
        for start in self.starts((fingerprint >> self.shift) as usize) {
            if self.tag.read(records, start) == tag
                && let Some(word) = row.get_mut(self.word_index.read(records, start) as usize)
            {
                *word |= self.word.read(records, start);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Record> {
        (0..self.buckets()).flat_map(move |bucket| {
            self.starts(bucket).map(move |start| Record {
                fingerprint: (bucket as u64) << self.shift | self.tag.read(&self.records, start),
                word_index: self.word_index.read(&self.records, start) as u32,
                word: self.word.read(&self.records, start),
            })
        })
    }

    pub fn bytes(&self) -> u64 {
        (self.directory.len() + (self.count * self.width).div_ceil(8)) as u64
    }
}

/// Asks the processor to load a byte into its cache. Except on x86-64 this is a plain read, which overlaps less with
/// other work.
fn prefetch(memory: &[u8], offset: usize) {
    let Some(byte) = memory.get(offset) else { return };
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch changes nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(byte).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    std::hint::black_box(*byte);
}

/// Packs records, which must be pushed in order of fingerprint.
pub struct Builder {
    table: Records,
    max_records: usize,
    next_bucket: usize,
    /// The last fingerprint pushed, and its first record.
    last: (u64, usize),
}

/// Allocates a memory mapping of its own, so that dropping a table gives all of its memory back. Pages that are never
/// written cost nothing.
fn map(bytes: usize) -> Result<MmapMut, TableError> {
    let memory = MmapOptions::new().len(bytes + PADDING).map_anon();
    let memory = memory.map_err(|cause| TableError::NoMemory { bytes, cause })?;
    // This is only a hint: without huge pages a lookup is slower, and still right.
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

impl Builder {
    pub fn new(max_ids: u64, max_records: u64, row_bits: usize) -> Result<Self, TableError> {
        if max_records > limits::IDS {
            return Err(TableError::TooLarge { records: max_records });
        }
        let directory_bits = (max_ids / IDS_PER_BUCKET).next_power_of_two().ilog2().max(1);
        let last_word = row_bits.saturating_sub(1) / 64;
        let mut width = 0;
        let tag = Field::append(64 - directory_bits, &mut width);
        let word_index = Field::append(usize::BITS - last_word.leading_zeros(), &mut width);
        let word = Field::append(row_bits.min(64) as u32, &mut width);
        let directory = map(((1 << directory_bits) + 1) * 4)?;
        let records = map((max_records as usize * width).div_ceil(8))?;
        let table = Records { directory, records, count: 0, shift: 64 - directory_bits, width, tag, word_index, word };
        Ok(Self { table, max_records: max_records as usize, next_bucket: 0, last: (0, 0) })
    }

    pub fn push(&mut self, record: Record) -> Result<(), TableError> {
        if record.fingerprint < self.last.0 {
            return Err(TableError::IndexChanged);
        }
        if record.fingerprint > self.last.0 {
            self.last = (record.fingerprint, self.table.count);
        }
        self.open_buckets_through((record.fingerprint >> self.table.shift) as usize);

        let Records { records, count, width, tag, word_index, word, .. } = &mut self.table;
        // Tenants that share an id and a word share a record.
        let mut same_id = (self.last.1..*count).map(|record| record * *width);
        let start = match same_id.find(|&start| word_index.read(records, start) == u64::from(record.word_index)) {
            Some(start) => start,
            None if *count == self.max_records => return Err(TableError::IndexChanged),
            None => {
                let start = *count * *width;
                *count += 1;
                tag.add(records, start, record.fingerprint);
                word_index.add(records, start, record.word_index.into());
                start
            }
        };
        word.add(records, start, record.word);
        Ok(())
    }

    /// Writes the directory entries up to and including that of `bucket`.
    fn open_buckets_through(&mut self, bucket: usize) {
        while self.next_bucket <= bucket {
            self.table.directory[self.next_bucket * 4..][..4].copy_from_slice(&(self.table.count as u32).to_le_bytes());
            self.next_bucket += 1;
        }
    }

    pub fn finish(mut self) -> Records {
        self.open_buckets_through(self.table.buckets());
        self.table
    }
}

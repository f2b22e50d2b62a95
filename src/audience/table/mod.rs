//! The serving table: every audience that a strategy names, of all tenants, transposed into one row of bits per id. A
//! request then costs one lookup per id however many strategies and tenants there are. A column is one audience's bit
//! in the row, and a word is 64 bits of the row.

mod records;
mod sources;

use std::{cmp::Reverse, collections::BinaryHeap, collections::binary_heap::PeekMut, io, sync::Arc};

use records::{Record, Records};
use sources::{CarriedOver, Source, Transposed};

use super::index::{Index, IndexError};
use crate::limits;

/// The audiences of one tenant that have a bit in the row.
#[derive(Clone, Debug, PartialEq)]
pub struct Columns {
    pub tenant: String,
    index: Index,
    /// Sorted by name, with the number of ids in each.
    audiences: Vec<(String, u64)>,
    /// An upper bound on the number of distinct ids in these audiences.
    max_ids: u64,
}

impl Columns {
    /// Makes a column for each of the named audiences. Names that the index lacks are left out.
    pub fn new<'a>(tenant: &str, index: &Index, names: impl IntoIterator<Item = &'a String>) -> Self {
        let sized = |name: &String| Some((name.clone(), index.audiences().get(name)?.current.ids));
        let mut audiences: Vec<_> = names.into_iter().filter_map(sized).collect();
        audiences.sort();
        audiences.dedup();
        let max_ids = index.current_ids().min(audiences.iter().map(|(_, ids)| ids).sum());
        Self { tenant: tenant.into(), index: index.clone(), audiences, max_ids }
    }

    /// Returns the index as it was at the load. It has all of the tenant's audiences, in use or not.
    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn audiences(&self) -> &[(String, u64)] {
        &self.audiences
    }

    /// Returns an upper bound on the records that these columns need. An id has one record for each word of the row in
    /// which it has a bit.
    fn max_records(&self, first_bit: usize) -> u64 {
        let words = (first_bit % 64 + self.audiences.len()).div_ceil(64) as u64;
        (self.max_ids * words).min(self.audiences.iter().map(|(_, ids)| ids).sum())
    }
}

/// The audiences that one device is in, as one bit for each column. It is reused from request to request.
#[derive(Clone, Debug, Default)]
pub struct Row(Vec<u64>);

impl Row {
    pub fn has(&self, bit: u32) -> bool {
        self.0.get(bit as usize / 64).is_some_and(|word| word >> (bit % 64) & 1 == 1)
    }

    pub fn bits(&self) -> impl Iterator<Item = usize> {
        set_bits(&self.0)
    }
}

/// Returns the positions of the bits that are set, in rising order.
pub fn set_bits(words: &[u64]) -> impl Iterator<Item = usize> {
    words.iter().enumerate().flat_map(|(index, &word)| {
        let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(move |rest| index * 64 + rest.trailing_zeros() as usize)
    })
}

/// Why a table could not be built.
#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error(transparent)]
    Index(IndexError),
    #[error("the index changed while it was read; replace it by renaming, not by writing to it")]
    IndexChanged,
    #[error("the audiences in use need {records} records; the limit is {}", limits::IDS)]
    TooLarge { records: u64 },
    #[error("no memory for an audience table of {bytes} bytes: {cause}")]
    NoMemory { bytes: usize, cause: io::Error },
}

/// A failure to build a table, with the tenant that caused it.
#[derive(Debug)]
pub struct BuildError {
    /// The tenant whose index is at fault, or `None` if the table as a whole is, as when it is too large.
    pub tenant: Option<String>,
    pub reason: TableError,
}

/// An immutable map from an id's fingerprint to its row.
pub struct Table {
    /// Each tenant's columns, and the bit of the first.
    tenants: Vec<(Columns, usize)>,
    bits: usize,
    records: Arc<Records>,
}

impl Table {
    /// Builds a table of the wanted columns. Columns that `old` already has are taken from it and not from the index,
    /// so a tenant whose files went bad keeps its audiences while the others change.
    pub fn build(wanted: &[(&Columns, &Index)], old: Option<&Arc<Self>>) -> Result<Arc<Self>, BuildError> {
        if let Some(old) = old.filter(|old| old.tenants.iter().map(|t| &t.0).eq(wanted.iter().map(|w| w.0))) {
            // Nothing changed, so share the records. Take the new columns, so that each catalog is kept only once.
            let tenants = wanted.iter().zip(&old.tenants).map(|(new, old)| (new.0.clone(), old.1)).collect();
            return Ok(Arc::new(Self { tenants, bits: old.bits, records: old.records.clone() }));
        }
        let mut tenants = Vec::new();
        let mut bits = 0;
        let mut max_records = 0;
        let mut sources: Vec<(Option<&str>, Box<dyn Source>)> = Vec::new();
        let mut moves = Vec::new();
        for &(columns, index) in wanted {
            let count = columns.audiences.len();
            match old.and_then(|old| old.tenants.iter().find(|(had, _)| had == columns)) {
                Some((_, old_bit)) => moves.extend((0..count).map(|column| (old_bit + column, bits + column))),
                None => {
                    let refuse = |reason| BuildError { tenant: Some(columns.tenant.clone()), reason };
                    index.verify().map_err(|error| refuse(TableError::Index(error)))?;
                    sources.push((Some(&columns.tenant), Box::new(Transposed::new(index, columns, bits))));
                }
            }
            max_records += columns.max_records(bits);
            tenants.push((columns.clone(), bits));
            bits += count;
        }
        if let Some(old) = old.filter(|_| !moves.is_empty()) {
            sources.push((None, Box::new(CarriedOver::new(old.records.iter(), &moves))));
        }
        let max_ids = wanted.iter().map(|(columns, _)| columns.max_ids).sum();
        let builder = records::Builder::new(max_ids, max_records, bits);
        let builder = builder.map_err(|reason| BuildError { tenant: None, reason })?;
        let records = Arc::new(merge(sources, builder)?);
        // The allocator would keep the bitmaps and buffers of the load until this thread next had work.
        mimalloc::collect(true);
        Ok(Arc::new(Self { tenants, bits, records }))
    }

    /// Prefetches the ids' directory entries. In a large table each id costs `look_up` two reads from main memory, the
    /// second at an address that the first gives. This starts the first, and does not wait for it.
    pub fn prefetch_directory(&self, fingerprints: &[u64]) {
        fingerprints.iter().for_each(|&fingerprint| self.records.prefetch_directory(fingerprint));
    }

    /// Prefetches the ids' records, which is the second of `look_up`'s two reads from main memory. Do other work after
    /// prefetching the directory entries and before this, and again between this and `look_up`.
    pub fn prefetch_rows(&self, fingerprints: &[u64]) {
        fingerprints.iter().for_each(|&fingerprint| self.records.prefetch_records(fingerprint));
    }

    /// Sets the row to the audiences that any of the ids is in.
    pub fn look_up(&self, fingerprints: &[u64], row: &mut Row) {
        row.0.clear();
        row.0.resize(self.bits.div_ceil(64), 0);
        for &fingerprint in fingerprints {
            self.records.find(fingerprint, &mut row.0);
        }
    }

    /// Returns the audience's bit in a row, and its number of ids.
    pub fn column(&self, tenant: &str, audience: &str) -> Option<(u32, u64)> {
        let (columns, first_bit) = self.tenants.iter().find(|(columns, _)| columns.tenant == tenant)?;
        let column = columns.audiences.binary_search_by(|(name, _)| name.as_str().cmp(audience)).ok()?;
        Some(((first_bit + column) as u32, columns.audiences[column].1))
    }

    /// Returns the tenant and the name of each of the row's audiences.
    pub fn names_in(&self, row: &Row) -> impl Iterator<Item = (&str, &str)> {
        self.tenants.iter().flat_map(move |(columns, first_bit)| {
            let members = columns.audiences.iter().zip(*first_bit as u32..).filter(|&(_, bit)| row.has(bit));
            members.map(|((name, _), _)| (&*columns.tenant, &**name))
        })
    }

    pub fn tenants(&self) -> impl Iterator<Item = &Columns> {
        self.tenants.iter().map(|(columns, _)| columns)
    }

    pub fn bits(&self) -> usize {
        self.bits
    }

    pub fn bytes(&self) -> u64 {
        self.records.bytes()
    }
}

/// Merges the sources, each of which is in order of fingerprint.
fn merge(
    mut sources: Vec<(Option<&str>, Box<dyn Source + '_>)>,
    mut builder: records::Builder,
) -> Result<Records, BuildError> {
    let mut batches: Vec<(Vec<Record>, usize)> = vec![Default::default(); sources.len()];
    let mut heads: BinaryHeap<_> = (0..sources.len()).map(|source| Reverse((0, source))).collect();
    while let Some(mut head) = heads.peek_mut() {
        let Reverse((_, source)) = *head;
        let (batch, next) = &mut batches[source];
        let (tenant, source_of_batch) = &mut sources[source];
        let refuse = |reason| BuildError { tenant: tenant.map(Into::into), reason };
        if let Some(&record) = batch.get(*next) {
            builder.push(record).map_err(refuse)?;
            *next += 1;
        }
        if *next == batch.len() {
            batch.clear();
            *next = 0;
            source_of_batch.refill(batch).map_err(|error| refuse(TableError::Index(error)))?;
        }
        match batch.get(*next) {
            Some(record) => *head = Reverse((record.fingerprint, source)),
            None => drop(PeekMut::pop(head)),
        }
    }
    Ok(builder.finish())
}

#[cfg(test)]
mod tests;

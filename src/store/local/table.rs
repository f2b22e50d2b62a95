//! A map of small values that expire, in many shards. Workers meet only when they need the same shard at the same
//! moment. A key's top 12 bits choose its shard.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crossbeam_utils::CachePadded;
use hashbrown::{HashMap, HashTable};
use parking_lot::{Mutex, MutexGuard};

use crate::device::mix;

/// Enough that growing or sweeping one shard holds its lock for well under a millisecond.
const MOST_SHARDS: usize = 1 << 12;
/// A small table has fewer shards, so that none fills long before the rest.
const LEAST_SHARD_ENTRIES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub key: u64,
    /// 0 stands for no entry.
    pub value: u32,
    /// Unix time.
    pub expires: u32,
}

impl Entry {
    pub const BYTES: usize = 16;

    /// An entry expires on a whole second. The value of this one says how many milliseconds earlier it ends.
    pub fn until_ms(key: u64, expiry_ms: i64) -> Self {
        let expires = (expiry_ms as u64).div_ceil(1000);
        Self { key, value: (expires * 1000 - expiry_ms as u64) as u32 + 1, expires: expires as u32 }
    }

    pub fn expiry_ms(self) -> i64 {
        i64::from(self.expires) * 1000 - i64::from(self.value - 1)
    }

    /// The store's file and a takeover both use this form, so it can never change.
    pub fn encode_all(entries: &[Self]) -> Vec<u8> {
        let bits =
            |entry: &Self| u128::from(entry.key) << 64 | u128::from(entry.value) << 32 | u128::from(entry.expires);
        entries.iter().flat_map(|entry| bits(entry).to_be_bytes()).collect()
    }

    pub fn decode_all(bytes: &[u8]) -> impl Iterator<Item = Self> {
        let entry = |bits: u128| Self { key: (bits >> 64) as u64, value: (bits >> 32) as u32, expires: bits as u32 };
        bytes.as_chunks().0.iter().map(move |bytes| entry(u128::from_be_bytes(*bytes)))
    }
}

pub struct Shard {
    entries: HashTable<Entry>,
    /// What the journal has not taken yet, if there is a journal.
    changes: Option<HashMap<u64, Entry>>,
    /// While the table is being copied to a successor, what has changed since this shard was.
    uncopied: Option<HashMap<u64, Entry>>,
}

impl Shard {
    pub fn get(&self, key: u64) -> Option<Entry> {
        self.entries.find(mix(key), |entry| entry.key == key).copied()
    }

    pub fn set(&mut self, new: Entry) {
        self.restore(new);
        for changes in [&mut self.changes, &mut self.uncopied].into_iter().flatten() {
            changes.insert(new.key, new);
        }
    }

    /// Sets what the journal already has.
    pub fn restore(&mut self, new: Entry) {
        let is_it = |entry: &Entry| entry.key == new.key;
        if new.value != 0 {
            self.entries.entry(mix(new.key), is_it, |entry| mix(entry.key)).insert(new);
        } else if let Ok(entry) = self.entries.find_entry(mix(new.key), is_it) {
            entry.remove();
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.entries.iter().copied()
    }

    pub fn take_changes(&mut self) -> impl Iterator<Item = Entry> + use<> {
        self.changes.as_mut().map(std::mem::take).unwrap_or_default().into_values()
    }

    /// Everything the first time, and then what has changed since the last.
    pub fn copy_into(&mut self, copy: &mut Vec<Entry>) {
        match self.uncopied.replace(HashMap::new()) {
            Some(changes) => copy.extend(changes.into_values()),
            None => copy.extend(self.entries()),
        }
    }

    /// For a change that could not be saved. A newer one for the same key stands.
    pub fn return_change(&mut self, change: Entry) {
        if let Some(changes) = &mut self.changes {
            changes.entry(change.key).or_insert(change);
        }
    }
}

pub struct Table {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    is_sealed: AtomicBool,
}

impl Table {
    pub fn new(most_entries: usize, is_journalled: bool) -> Self {
        let shards = 1 << (most_entries / LEAST_SHARD_ENTRIES).clamp(1, MOST_SHARDS).ilog2();
        let shard = || Shard { entries: HashTable::new(), changes: is_journalled.then(HashMap::new), uncopied: None };
        Self { shards: (0..shards).map(|_| Mutex::new(shard()).into()).collect(), is_sealed: AtomicBool::new(false) }
    }

    /// A successor is about to get the last changes, and would never hear of later ones.
    pub fn seal(&self) {
        self.is_sealed.store(true, SeqCst);
    }

    /// Ask while holding the shard, or after writing to it.
    pub fn is_sealed(&self) -> bool {
        self.is_sealed.load(SeqCst)
    }

    /// After a takeover that failed.
    pub fn stop_copying(&self) {
        self.is_sealed.store(false, SeqCst);
        self.shards_from(0).for_each(|mut shard| shard.uncopied = None);
    }

    pub fn shard_of(&self, key: u64) -> MutexGuard<'_, Shard> {
        self.shards[(key >> 52) as usize * self.shards.len() / MOST_SHARDS].lock()
    }

    /// Locks one after the other.
    pub fn shards_from(&self, first: usize) -> impl ExactSizeIterator<Item = MutexGuard<'_, Shard>> {
        self.shards[first..].iter().map(|shard| shard.lock())
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub fn len(&self) -> usize {
        self.shards_from(0).map(|shard| shard.len()).sum()
    }

    /// Frees what has expired.
    pub fn sweep(&self, now: i64) {
        for mut shard in self.shards_from(0) {
            shard.entries.retain(|entry| i64::from(entry.expires) > now);
            if let Some(changes) = &mut shard.changes {
                changes.retain(|_, change| i64::from(change.expires) > now);
            }
            if shard.entries.len() < shard.entries.capacity() / 4 {
                shard.entries.shrink_to_fit(|entry| mix(entry.key));
            }
        }
    }
}

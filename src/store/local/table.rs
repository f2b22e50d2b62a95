//! A concurrent map of small values that expire, split into many shards. Workers contend only when they need the same
//! shard at the same moment. A key's top 12 bits choose its shard.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crossbeam_utils::CachePadded;
use hashbrown::{HashMap, HashTable};
use parking_lot::{Mutex, MutexGuard};

use crate::device::mix;

/// This many shards are enough that growing or sweeping one holds its lock for well under a millisecond.
const MAX_SHARDS: usize = 1 << 12;
/// A small table has fewer shards, so that none fills long before the rest.
const MIN_SHARD_ENTRIES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub key: u64,
    /// A value of 0 stands for no entry, so setting it deletes the key.
    pub value: u32,
    /// The Unix time, in seconds, at which the entry expires.
    pub expires: u32,
}

impl Entry {
    pub const BYTES: usize = 16;

    /// Makes an entry that ends at an exact millisecond. `expires` is rounded up to a whole second, and the value is
    /// one more than the number of milliseconds by which the entry ends earlier.
    pub fn until_ms(key: u64, expiry_ms: i64) -> Self {
        let expires = (expiry_ms as u64).div_ceil(1000);
        Self { key, value: (expires * 1000 - expiry_ms as u64) as u32 + 1, expires: expires as u32 }
    }

    /// Returns the time at which an entry made by `until_ms` ends.
    pub fn expiry_ms(self) -> i64 {
        i64::from(self.expires) * 1000 - i64::from(self.value - 1)
    }

    /// Encodes entries for the store's file and for a takeover. Both depend on this form, so it can never change.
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

/// The part of a table that is under one lock.
pub struct Shard {
    entries: HashTable<Entry>,
    /// The changes that the journal has not taken yet, or `None` if there is no journal.
    changes: Option<HashMap<u64, Entry>>,
    /// While the table is being copied to a successor, the changes since this shard was last copied.
    uncopied: Option<HashMap<u64, Entry>>,
}

impl Shard {
    pub fn get(&self, key: u64) -> Option<Entry> {
        self.entries.find(mix(key), |entry| entry.key == key).copied()
    }

    /// Sets an entry, and records the change for the journal and for any successor.
    pub fn set(&mut self, new: Entry) {
        self.restore(new);
        for changes in [&mut self.changes, &mut self.uncopied].into_iter().flatten() {
            changes.insert(new.key, new);
        }
    }

    /// Sets an entry without recording it as a change, as when it is loaded from the journal.
    pub fn restore(&mut self, new: Entry) {
        let has_key = |entry: &Entry| entry.key == new.key;
        if new.value != 0 {
            self.entries.entry(mix(new.key), has_key, |entry| mix(entry.key)).insert(new);
        } else if let Ok(entry) = self.entries.find_entry(mix(new.key), has_key) {
            entry.remove();
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        self.entries.iter().copied()
    }

    fn take_changes(&mut self) -> impl Iterator<Item = Entry> + use<> {
        self.changes.as_mut().map(std::mem::take).unwrap_or_default().into_values()
    }

    /// Appends entries for a successor: all of them on the first call, and after that those changed since the last
    /// call.
    pub fn copy_into(&mut self, copy: &mut Vec<Entry>) {
        match self.uncopied.replace(HashMap::new()) {
            Some(changes) => copy.extend(changes.into_values()),
            None => copy.extend(self.entries()),
        }
    }

    /// Puts back a change that could not be saved, unless there is a newer one for the same key.
    pub fn return_change(&mut self, change: Entry) {
        if let Some(changes) = &mut self.changes {
            changes.entry(change.key).or_insert(change);
        }
    }
}

pub struct Table {
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    is_sealed: AtomicBool,
    /// True if `shard_of` has been called since `take_changes` last began.
    may_have_changes: AtomicBool,
}

impl Table {
    pub fn new(max_entries: usize, is_journalled: bool) -> Self {
        let shards = 1 << (max_entries / MIN_SHARD_ENTRIES).clamp(1, MAX_SHARDS).ilog2();
        let shard = || Shard { entries: HashTable::new(), changes: is_journalled.then(HashMap::new), uncopied: None };
        Self {
            shards: (0..shards).map(|_| Mutex::new(shard()).into()).collect(),
            is_sealed: AtomicBool::new(false),
            may_have_changes: AtomicBool::new(false),
        }
    }

    /// Marks the table as closed to writes. A successor is about to get the last changes, and would never hear of later
    /// ones.
    pub fn seal(&self) {
        self.is_sealed.store(true, SeqCst);
    }

    /// Returns true if the table is closed to writes. A writer must ask while it holds the shard's lock, or after its
    /// write.
    pub fn is_sealed(&self) -> bool {
        self.is_sealed.load(SeqCst)
    }

    /// Lifts the seal and stops recording changes for a successor, after a takeover that failed.
    pub fn stop_copying(&self) {
        self.is_sealed.store(false, SeqCst);
        self.shards_from(0).for_each(|mut shard| shard.uncopied = None);
    }

    /// Locks and returns the shard that the key belongs in.
    pub fn shard_of(&self, key: u64) -> MutexGuard<'_, Shard> {
        let shard = self.shards[(key >> 52) as usize * self.shards.len() / MAX_SHARDS].lock();
        // The flag is read under the lock, so a `take_changes` that clears it later also finds this caller's change.
        // It is written only when it is clear, so that the workers can all keep it in their caches.
        if !self.may_have_changes.load(SeqCst) {
            self.may_have_changes.store(true, SeqCst);
        }
        shard
    }

    /// Removes and returns the changes that the journal has not taken yet. An unused table's shards are not visited.
    pub fn take_changes(&self) -> Vec<Entry> {
        if !self.may_have_changes.swap(false, SeqCst) {
            return Vec::new();
        }
        self.shards_from(0).flat_map(|mut shard| shard.take_changes()).collect()
    }

    /// Iterates over the shards from index `first` on, and locks each as it is reached. To set an entry, use `shard_of`,
    /// or `take_changes` may miss the change.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_change_is_taken_once_however_writes_and_takes_interleave() {
        let table = Table::new(16 * MIN_SHARD_ENTRIES, true);
        let mut taken = Vec::new();
        let mut written = Vec::new();
        for round in 0..300 {
            let keys = [mix(2 * round), mix(2 * round + 1)];
            std::thread::scope(|scope| {
                let write = |key| table.shard_of(key).set(Entry { key, value: 1, expires: 1 });
                let writer = scope.spawn(move || keys.map(write));
                while !writer.is_finished() {
                    taken.extend(table.take_changes().iter().map(|entry| entry.key));
                }
            });
            written.extend(keys);
            taken.extend(table.take_changes().iter().map(|entry| entry.key));
            assert_eq!(taken.len(), written.len(), "round {round}");
        }
        taken.sort_unstable();
        written.sort_unstable();
        assert_eq!(taken, written);
    }
}

//! Counts in the node's own memory, shared by all workers.
//!
//! All of a device's counts are in one of many shards, so a claim is atomic under that shard's lock, and workers
//! meet only when they serve devices of the same shard at the same moment.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};

use crate::decide::{Claim, Count, Counts};

/// Enough that growing or sweeping one shard holds its lock for well under a millisecond.
const SHARDS: usize = 4096;
/// A small limit is spread over fewer shards, so that none fills long before the rest.
const LEAST_SHARD_ENTRIES: usize = 1024;
/// Keeps a window's counts through a small step back of the clock.
const GRACE_S: i64 = 300;

#[derive(Clone, Copy)]
struct Entry {
    key: u64,
    value: u32,
    /// Unix time.
    window_end: u32,
}

pub struct LocalCounts {
    shards: Box<[CachePadded<Mutex<HashTable<Entry>>>]>,
    shard_entries: usize,
    /// With Redis this table stays unused until the first fallback bid, and until then it costs no lock.
    used: AtomicBool,
}

fn value(shard: &HashTable<Entry>, key: u64) -> Option<u32> {
    shard.find(key, |entry| entry.key == key).map(|entry| entry.value)
}

impl LocalCounts {
    pub fn new(max_entries: usize) -> Self {
        let shards = (max_entries / LEAST_SHARD_ENTRIES).clamp(1, SHARDS);
        let shard_entries = max_entries / shards;
        Self { shards: (0..shards).map(|_| Default::default()).collect(), shard_entries, used: AtomicBool::new(false) }
    }

    fn shard(&self, device: u64) -> MutexGuard<'_, HashTable<Entry>> {
        self.shards[(((device >> 32) * self.shards.len() as u64) >> 32) as usize].lock()
    }

    /// Checks and counts in one step. `None`, with nothing counted, if there is no room for a new count.
    pub fn claim(&self, claim: &Claim) -> Option<Counts> {
        let mut shard = self.shard(claim.device);
        let before: Counts = claim.counts.iter().map(|c| value(&shard, c.key(claim.device)).unwrap_or(0)).collect();
        let additions = claim.additions(&before);
        let added = || claim.counts.iter().zip(&before).zip(&additions).filter(|(_, added)| **added).map(|(c, _)| c);
        if shard.len() + added().filter(|(_, before)| **before == 0).count() > self.shard_entries {
            return None;
        }
        for (count, _) in added() {
            let key = count.key(claim.device);
            let new = Entry { key, value: 0, window_end: count.window.end as u32 };
            shard.entry(key, |entry| entry.key == key, |entry| entry.key).or_insert(new).get_mut().value += 1;
        }
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
        Some(before)
    }

    pub fn get(&self, device: u64, count: &Count) -> u32 {
        if self.used.load(Relaxed) { value(&self.shard(device), count.key(device)).unwrap_or(0) } else { 0 }
    }

    pub fn take_back(&self, device: u64, counts: &[Count]) {
        let mut shard = self.shard(device);
        for key in counts.iter().map(|count| count.key(device)) {
            if let Ok(mut entry) = shard.find_entry(key, |entry| entry.key == key) {
                entry.get_mut().value -= 1;
                if entry.get().value == 0 {
                    entry.remove();
                }
            }
        }
    }

    /// Frees the counts of windows that have ended.
    pub fn sweep(&self, now: i64) {
        for shard in &self.shards {
            let mut shard = shard.lock();
            shard.retain(|entry| i64::from(entry.window_end) + GRACE_S > now);
            if shard.len() < shard.capacity() / 4 {
                shard.shrink_to_fit(|entry| entry.key);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;
    use crate::{config::Period, decide::Window, device::mix};

    fn claim(device: u64, window_end: i64) -> Claim {
        let window = Window { start: window_end - 3600, end: window_end };
        let count = Count { tenant: "t".into(), id: 1, per: Period::Hour, window, limit: 3 };
        Claim { device: mix(device), read_only: false, counts: smallvec![count], strategies: smallvec![smallvec![0]] }
    }

    #[test]
    fn a_full_table_still_counts_known_devices_and_a_sweep_makes_room() {
        let table = LocalCounts::new(10);
        assert_eq!((0..20).filter(|&device| table.claim(&claim(device, 3600)).is_some()).count(), 10);
        assert_eq!(table.claim(&claim(0, 3600)), Some(smallvec![1]));
        table.sweep(3600);
        assert_eq!(table.len(), 10);
        table.sweep(3600 + GRACE_S);
        assert_eq!(table.claim(&claim(0, 7200)), Some(smallvec![0]));
        assert_eq!(table.len(), 1);
    }

    #[test]
    fn taking_a_count_back_makes_room_for_exactly_one_more() {
        let (table, claim) = (LocalCounts::new(10), claim(1, 3600));
        let bids = || (0..5).filter(|_| table.claim(&claim).unwrap()[0] < 3).count();
        assert_eq!(bids(), 3);
        table.take_back(claim.device, &claim.counts);
        assert_eq!(bids(), 1);
    }
}

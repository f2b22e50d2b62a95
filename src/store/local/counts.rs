//! Keeps counts in the node's own memory, along with event ids and delivery totals. All of a device's counts are in one
//! shard of the table, so a claim is atomic under that shard's lock.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{
    rolling,
    table::{Entry, Shard, Table},
};
use crate::decide::{Claim, Count, Counts, Span};

/// Keeps a window's counts through a small step back of the clock.
const GRACE_S: i64 = 300;

/// The node's table of counts, which all workers share.
pub struct LocalCounts {
    pub(in crate::store) table: Table,
    /// The most entries that one shard may hold.
    max_shard_entries: usize,
    /// False while the table has never been used, so that `get` can skip the lock. With Redis that lasts until the
    /// first fallback bid.
    used: AtomicBool,
}

impl LocalCounts {
    pub fn new(max_entries: usize, is_journalled: bool) -> Self {
        let table = Table::new(max_entries, is_journalled);
        Self { max_shard_entries: max_entries / table.shard_count(), table, used: AtomicBool::new(is_journalled) }
    }

    /// Checks and raises the claim's counts in one step, and returns them as they were. Returns `None`, with nothing
    /// counted, if there is no room for a new count or the table is sealed.
    pub fn claim(&self, claim: &Claim) -> Option<Counts> {
        self.check(claim, true)
    }

    /// Returns what `claim` would, but counts nothing.
    pub fn peek(&self, claim: &Claim) -> Option<Counts> {
        self.check(claim, false)
    }

    fn check(&self, claim: &Claim, should_count: bool) -> Option<Counts> {
        let mut shard = self.table.shard_of(claim.device);
        let before: Counts = claim.counts.iter().map(|count| value(&shard, claim.device, count)).collect();
        let additions = claim.additions(&before);
        let added = || claim.counts.iter().zip(&before).zip(&additions).filter(|(_, added)| **added).map(|(c, _)| c);
        let new_entries = |(count, before): (&Count, &u32)| match count.span {
            Span::Rolling { .. } => 1 + usize::from(*before == 0),
            Span::Window(..) | Span::Gap { .. } => usize::from(*before == 0),
        };
        let new: usize = added().map(new_entries).sum();
        if (new > 0 && shard.len() + new > self.max_shard_entries) || self.table.is_sealed() {
            return None;
        }
        for (count, before) in added().filter(|_| should_count) {
            let key = count.key(claim.device);
            match count.span {
                Span::Window(_, window) => {
                    shard.set(Entry { key, value: before + 1, expires: (window.end + GRACE_S) as u32 });
                }
                Span::Gap { now_ms, length_ms } => shard.set(Entry::until_ms(key, now_ms + i64::from(length_ms))),
                Span::Rolling { now_ms, length_s } => rolling::add(&mut shard, key, now_ms, length_s),
            }
        }
        self.mark_used();
        Some(before)
    }

    /// Stores an event's id until the Unix time `until`, and returns whether the event is new. Returns `None` if there
    /// is no room or the table is sealed.
    pub fn note_event(&self, key: u64, until: i64, arrived: i64) -> Option<bool> {
        let mut shard = self.table.shard_of(key);
        match shard.get(key) {
            Some(entry) if i64::from(entry.expires) > arrived => return Some(false),
            None if shard.len() >= self.max_shard_entries => return None,
            _ if self.table.is_sealed() => return None,
            _ => shard.set(Entry { key, value: 1, expires: until as u32 }),
        }
        Some(true)
    }

    pub fn mark_used(&self) {
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
    }

    pub fn get(&self, device: u64, count: &Count) -> u32 {
        if self.used.load(Relaxed) { value(&self.table.shard_of(device), device, count) } else { 0 }
    }

    /// Undoes a claim of these counts. A gap that ends at another time than the claim's was started since, and stays.
    pub fn refund(&self, device: u64, counts: &[Count]) {
        let mut shard = self.table.shard_of(device);
        for count in counts {
            let Some(entry) = shard.get(count.key(device)) else { continue };
            match count.span {
                Span::Window(..) => shard.set(Entry { value: entry.value - 1, ..entry }),
                Span::Gap { now_ms, length_ms } if entry.expiry_ms() == now_ms + i64::from(length_ms) => {
                    shard.set(Entry { value: 0, ..entry });
                }
                Span::Gap { .. } => {}
                Span::Rolling { now_ms, length_s } => rolling::remove(&mut shard, entry.key, now_ms, length_s),
            }
        }
    }

    /// Returns a delivery total, or 0 if there is none.
    pub fn total(&self, key: u64) -> u64 {
        self.table.shard_of(key).get(key).map_or(0, |entry| entry.value.into())
    }

    /// Adds to a delivery total. Policies bound how many totals there are, so a full table takes them too.
    pub fn add_to_total(&self, key: u64, amount: u64, expires: i64) {
        let mut shard = self.table.shard_of(key);
        let total = shard.get(key).map_or(0, |entry| u64::from(entry.value)) + amount;
        shard.set(Entry { key, value: total.try_into().unwrap_or(u32::MAX), expires: expires as u32 });
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }
}

/// Returns a count's current value. For a repeat gap, that is the milliseconds left of it.
fn value(shard: &Shard, device: u64, count: &Count) -> u32 {
    let Some(entry) = shard.get(count.key(device)) else { return 0 };
    let (now_ms, length_ms) = match count.span {
        Span::Window(..) => return entry.value,
        Span::Rolling { now_ms, .. } => return count.rolling_value(now_ms, rolling::ends_ms(shard, entry.key)),
        Span::Gap { now_ms, length_ms } => (now_ms, length_ms),
    };
    // Workers' clocks differ by a round of their event loops, hence the extra second. A gap that ends much later than a
    // new one would is ignored: it is from before the clock was set back, or the gap was shortened.
    Some(entry.expiry_ms() - now_ms).filter(|left_ms| (0..i64::from(length_ms) + 1000).contains(left_ms)).unwrap_or(0)
        as u32
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;
    use crate::{config::Period, decide::Window, device::mix};

    fn claim(device: u64, window_end: i64) -> Claim {
        let window = Window { start: window_end - 3600, end: window_end };
        let span = Span::Window(Period::Hour, window);
        Claim::of_all(mix(device), smallvec![Count::new("t", 1, span, 3)])
    }

    #[test]
    fn a_full_table_still_counts_known_devices_and_a_sweep_makes_room() {
        let table = LocalCounts::new(10, false);
        assert_eq!((0..20).filter(|&device| table.claim(&claim(device, 3600)).is_some()).count(), 10);
        assert_eq!(table.claim(&claim(0, 3600)), Some(smallvec![1]));
        table.table.sweep(3600);
        assert_eq!(table.len(), 10);
        table.table.sweep(3600 + GRACE_S);
        assert_eq!(table.claim(&claim(0, 7200)), Some(smallvec![0]));
        assert_eq!(table.len(), 1);
    }

    #[test]
    fn a_gap_runs_to_its_millisecond_from_the_bid_that_started_it() {
        let table = LocalCounts::new(10, false);
        let at = |now_ms| {
            let span = Span::Gap { now_ms, length_ms: 5000 };
            Claim::of_all(1, smallvec![Count::new("t", 1, span, 1)])
        };
        let left_ms = |now_ms| table.claim(&at(now_ms)).unwrap()[0];
        assert_eq!([60_250, 60_249, 63_000, 65_249, 65_250, 65_251].map(left_ms), [0, 5001, 2250, 1, 0, 4999]);
        table.refund(1, &at(65_250).counts);
        assert_eq!([65_300, 65_301, 10_000].map(left_ms), [0, 4999, 0]);
    }

    #[test]
    fn a_late_refund_leaves_a_later_gap_and_a_later_window_alone() {
        let table = LocalCounts::new(10, false);
        let gap_at = |now_ms| {
            let span = Span::Gap { now_ms, length_ms: 1000 };
            Claim::of_all(1, smallvec![Count::new("t", 1, span, 1)])
        };
        for (first, second, left) in [(gap_at(60_000), gap_at(61_100), 1000), (claim(1, 3600), claim(1, 7200), 1)] {
            assert_eq!([&first, &second].map(|claim| table.claim(claim).unwrap()[0]), [0, 0]);
            table.refund(first.device, &first.counts);
            assert_eq!(table.peek(&second), Some(smallvec![left]));
        }
    }

    #[test]
    fn taking_a_count_back_makes_room_for_exactly_one_more() {
        let table = LocalCounts::new(10, false);
        let claim = claim(1, 3600);
        let bids = || (0..5).filter(|_| table.claim(&claim).unwrap()[0] < 3).count();
        assert_eq!(bids(), 3);
        table.refund(claim.device, &claim.counts);
        assert_eq!(bids(), 1);
    }
}

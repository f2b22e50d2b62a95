//! What one request needs of a store: to read some counts of one device and, in the same step, to add one to
//! those of the strategies that may bid.

use smallvec::SmallVec;

use super::Window;
use crate::{config::Period, device::mix};

/// One cap's count in one window.
#[derive(Clone, Copy, Debug)]
pub struct Count {
    pub tenant: &'static str,
    /// A hash of all that identifies a cap's count. The limit is no part of it.
    pub id: u64,
    pub per: Period,
    pub window: Window,
    pub limit: u32,
    /// A bid checks a count of impressions or clicks, and adds nothing to it.
    pub is_only_checked: bool,
}

impl Count {
    /// Names this count of one device in the tables on the node. Its top 12 bits are the device's, which keeps a
    /// device's counts in one shard. The embedded store saves it, so it can never change.
    pub fn key(&self, device: u64) -> u64 {
        device >> 52 << 52 | mix(device ^ mix(self.id ^ self.window.start as u64)) >> 12
    }
}

/// The values of a claim's counts, as they were before it.
pub type Counts = SmallVec<[u32; 4]>;

#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub device: u64,
    /// A test request reads and adds nothing.
    pub read_only: bool,
    /// Those of one tenant and period are next to each other.
    pub counts: SmallVec<[Count; 3]>,
    /// For each strategy, the places in `counts` of its caps.
    pub strategies: SmallVec<[SmallVec<[u32; 4]>; 2]>,
}

impl Claim {
    fn allows(&self, places: &[u32], before: &[u32]) -> bool {
        let has_room = |place: usize| before.get(place).is_some_and(|&value| value < self.counts[place].limit);
        places.iter().all(|&place| has_room(place as usize))
    }

    /// For each count, whether the claim adds one to it. This is the rule that every store applies.
    pub fn additions(&self, before: &[u32]) -> SmallVec<[bool; 8]> {
        let mut added = SmallVec::from_elem(false, self.counts.len());
        for places in self.strategies.iter().filter(|places| !self.read_only && self.allows(places, before)) {
            places.iter().for_each(|&place| added[place as usize] = !self.counts[place as usize].is_only_checked);
        }
        added
    }

    /// Keeps only the counts that were added to: what a refund must take back.
    pub fn into_grant(mut self, before: &[u32]) -> Self {
        let mut added = self.additions(before).into_iter();
        self.counts.retain(|_| added.next().unwrap_or(false));
        self.strategies.clear();
        self
    }
}

use std::sync::atomic::{AtomicU32, Ordering};

const GROUPS: usize = 4096;

/// Tells workers' caches that a count has gone down, without a message to each.
///
/// Counts only rise within a window, except by a refund. A worker notes a device's version before it asks the
/// store, and trusts what it learnt only while the version stands. Devices share versions, which at worst costs
/// one more question to the store.
pub struct Refunds(Box<[AtomicU32]>);

impl Refunds {
    pub fn new() -> Self {
        Self((0..GROUPS).map(|_| AtomicU32::new(0)).collect())
    }

    pub fn version(&self, device: u64) -> u32 {
        self.0[device as usize % GROUPS].load(Ordering::Acquire)
    }

    /// Call once the refund has taken effect.
    pub fn note(&self, device: u64) {
        self.0[device as usize % GROUPS].fetch_add(1, Ordering::Release);
    }
}

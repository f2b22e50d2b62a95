//! Gives up a file of far more ids than the tenant may have, before it takes the machine's memory or disk.

use anyhow::{Result, ensure};

/// Fewer are not worth sorting early.
const FEWEST_TO_COUNT: u64 = 1 << 16;

pub struct Allowance {
    quota: Option<u64>,
    /// With any repeats since the last count.
    held: u64,
}

impl Allowance {
    pub fn new(quota: Option<u64>) -> Self {
        Self { quota, held: 0 }
    }

    /// Allows one more id. Once twice the quota are held, `drop_repeats` must tell how many of them are distinct.
    pub fn spend(&mut self, drop_repeats: impl FnOnce() -> Result<u64>) -> Result<()> {
        if let Some(quota) = self.quota.filter(|quota| self.held > quota.saturating_mul(2).max(FEWEST_TO_COUNT)) {
            self.held = drop_repeats()?;
            ensure!(self.held <= quota, "there are more distinct ids than the quota max_ids, which is {quota}");
        }
        self.held += 1;
        Ok(())
    }
}

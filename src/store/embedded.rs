//! The embedded store's live audiences and file, beside the counts that every node has.

use std::path::Path;

use anyhow::Result;
use parking_lot::Mutex;

use super::local::{Journal, LocalCounts, LocalLive};
use crate::telemetry::Tally;

pub struct Embedded {
    pub live: LocalLive,
    journal: Mutex<Journal>,
    pub save_errors: Tally,
}

impl Embedded {
    pub fn open(data_dir: &Path, counts: &LocalCounts, most_live_ids: usize, now: i64) -> Result<Self> {
        let live = LocalLive::new(most_live_ids);
        let journal = Mutex::new(Journal::open(data_dir, [&counts.table, &live.table], now)?);
        Ok(Self { live, journal, save_errors: Tally::default() })
    }

    /// Blocks until all changes so far are on disk.
    pub fn save(&self, counts: &LocalCounts) -> Result<()> {
        let mut journal = self.journal.lock();
        journal.save([&counts.table, &self.live.table]).inspect_err(|_| self.save_errors.add(1))
    }

    pub fn close(&self, counts: &LocalCounts) -> Result<()> {
        self.save(counts).inspect(|()| self.journal.lock().close())
    }
}

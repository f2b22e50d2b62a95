//! The embedded store, which a node uses when it has no Redis. It adds live audiences and a file on disk to the
//! in-memory counts that every node has.

use std::path::{Path, PathBuf};

use anyhow::Result;
use parking_lot::Mutex;

use super::local::{Journal, LocalCounts, LocalLive};
use crate::telemetry::Counter;

/// The embedded store's live audiences, and the journal that saves them and the node's counts.
pub struct Embedded {
    pub live: LocalLive,
    journal: Mutex<Journal>,
    pub save_errors: Counter,
}

impl Embedded {
    /// Opens the store's file, and loads `counts` and the live audiences from it.
    pub fn open(data_dir: &Path, counts: &LocalCounts, max_live_ids: usize, now: i64) -> Result<Self> {
        let live = LocalLive::new(max_live_ids);
        let journal = Mutex::new(Journal::open(data_dir, [&counts.table, &live.table], now)?);
        Ok(Self { live, journal, save_errors: Counter::default() })
    }

    /// Creates an empty store for a takeover, which the old server fills from its memory. Do not save before that
    /// server has closed the file.
    pub fn inherit(data_dir: &Path, max_live_ids: usize) -> Self {
        let journal = Mutex::new(Journal::inherit(data_dir));
        Self { live: LocalLive::new(max_live_ids), journal, save_errors: Counter::default() }
    }

    pub fn file(data_dir: &Path) -> PathBuf {
        Journal::path(data_dir)
    }

    /// Blocks until all changes so far are on disk.
    pub fn save(&self, counts: &LocalCounts) -> Result<()> {
        let mut journal = self.journal.lock();
        journal.save([&counts.table, &self.live.table]).inspect_err(|_| self.save_errors.add(1))
    }

    /// Saves, and then closes the file even if saving failed.
    pub fn close(&self, counts: &LocalCounts) -> Result<()> {
        let saved = self.save(counts);
        self.journal.lock().close();
        saved
    }
}

#[cfg(test)]
mod tests {
    use smallvec::smallvec;

    use super::*;
    use crate::{
        config::Period,
        decide::{Claim, Count, Lookup, Span, Window, audience_id},
        device::Digest,
    };

    /// The file was written at time 1,000, with device `d` counted twice and live until 2,000.5.
    #[test]
    fn a_version_1_file_opens_whole() {
        let folder = tempfile::tempdir().unwrap();
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/fixtures/version-1-store.redb.gz");
        let device = Digest::of("d").fingerprint();
        let span = Span::Window(Period::Hour, Window { start: 0, end: 3600 });
        let claim =
            Claim::of_all(device, smallvec![Count { tenant: "shop", id: 7, span, limit: 3, is_only_checked: false }]);
        let audience = audience_id("shop", "today");
        let mut stored = flate2::read::GzDecoder::new(std::fs::File::open(fixture).unwrap());
        std::io::copy(&mut stored, &mut std::fs::File::create(folder.path().join("store.redb")).unwrap()).unwrap();

        let counts = LocalCounts::new(100, true);
        let store = Embedded::open(folder.path(), &counts, 100, 1500).unwrap();
        assert_eq!(counts.claim(&claim), Some(smallvec![2]));
        let lookup = Lookup { fingerprint: device, tenant: "shop", is_live: true, audiences: smallvec![(0, audience)] };
        assert_eq!([2_000_499, 2_000_500].map(|now_ms| store.live.look_up(&lookup, now_ms)[0]), [1, 0]);
    }
}

//! Polls for a new policy version in Redis or a changed audience index, and starts a reload when it finds one.

use std::time::{Duration, Instant};

use super::{
    Loaded, Publisher, ReloadCause, Reloader,
    fleet::POLL_INTERVAL,
    load::{IndexStamp, IndexStamps, index_stamps},
    publisher::TakeoverPhase,
};
use crate::{
    audience::index::{self, Index},
    config::Settings,
};

pub(super) const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// How long to wait before trying again, after an automatic reload has failed as a whole.
const RETRY_TIME: Duration = Duration::from_secs(10);
/// An index file that does not open as a new version is taken to be still on its way, until no file has changed for
/// this long.
const SETTLING_TIME: Duration = Duration::from_millis(250);

/// What the watcher thread remembers from one poll to the next.
#[derive(Default)]
pub(super) struct Watcher {
    /// The stamps of the index files at the last poll, and when those last changed.
    stamps: IndexStamps,
    changed_at: Option<Instant>,
    policies_polled_at: Option<Instant>,
    /// Set when a change is found, and cleared only once a load has applied it.
    is_load_due: bool,
    failed_at: Option<Instant>,
}

impl Watcher {
    /// Checks once for changes, and reloads if there are any. Does nothing during a takeover.
    pub fn poll(&mut self, publisher: &Publisher, reloader: &Reloader) -> anyhow::Result<()> {
        let settings = &publisher.settings;
        if publisher.lock().takeover_phase != TakeoverPhase::None {
            return Ok(());
        }
        let mut followed = Ok(());
        if self.policies_polled_at.is_none_or(|time| time.elapsed() + WATCH_INTERVAL >= POLL_INTERVAL) {
            let has_new_policies;
            (followed, has_new_policies) = reloader.poll_policies();
            self.is_load_due |= has_new_policies;
            self.policies_polled_at = Some(Instant::now());
        }
        // A reload waits until nothing else holds the old plan, so this state is dropped before any reload.
        let state = publisher.state();
        if let Some(follower) = &reloader.source_follower {
            follower.note_loaded(&state.loaded);
            self.is_load_due |= !state.has_fetched_audiences && follower.has_copies();
        }
        if settings.watch_audiences && !reloader.is_reloading() {
            let stamps = index_stamps(settings, state.loaded.proposals.keys());
            self.is_load_due |= self.has_new_index(settings, stamps, &state.loaded);
        }
        self.is_load_due |= state.loaded.plan.table.is_in_transition() && !reloader.is_reloading();
        drop(state);
        if self.is_load_due && self.failed_at.is_none_or(|time| time.elapsed() > RETRY_TIME) {
            self.failed_at = reloader.reload(ReloadCause::Detected).err().map(|_| Instant::now());
            self.is_load_due = self.failed_at.is_some();
        }
        followed
    }

    /// Returns true if an index file differs from the one that was last loaded, and is not still being copied into
    /// place.
    fn has_new_index(&mut self, settings: &Settings, stamps: IndexStamps, loaded: &Loaded) -> bool {
        if stamps != self.stamps {
            self.changed_at = Some(Instant::now());
        }
        self.stamps = stamps;
        let has_settled = self.changed_at.is_none_or(|time| time.elapsed() >= SETTLING_TIME);
        let opens_as_another_version = |name: &String| {
            let in_force = loaded.tenants.get(name).map(|tenant| tenant.index.stamp());
            Index::open(index::path(&settings.data_dir, name)).is_ok_and(|index| Some(index.stamp()) != in_force)
        };
        let is_new = |(name, stamp): (&String, &IndexStamp)| {
            loaded.index_stamps.get(name) != Some(stamp) && (has_settled || opens_as_another_version(name))
        };
        self.stamps.iter().any(is_new)
    }
}

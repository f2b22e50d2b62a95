//! Notices a new version in Redis or a changed index, and has it loaded.

use std::time::{Duration, Instant};

use super::{
    Cause, Control,
    load::{IndexStamps, index_stamps},
    publisher::Replacement,
    reload::follow,
};

/// After a load that nobody asked for has failed as a whole.
const RETRY_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Watcher {
    stamps: IndexStamps,
    /// Stays set until a load has taken the change up.
    is_load_due: bool,
    failed_at: Option<Instant>,
}

impl Watcher {
    pub fn look(&mut self, control: &Control) -> anyhow::Result<()> {
        let (settings, state) = (&control.shared.settings, control.state());
        if state.replacement != Replacement::None {
            return Ok(());
        }
        let mut follower = control.follower.lock();
        let followed = follow(&mut follower, settings, &control.shared.store, |_| control.share_switches());
        self.is_load_due |= follower.has_news();
        drop(follower);
        if settings.watch_audiences {
            // One that is being copied into place is left until it stops changing.
            let before = std::mem::replace(&mut self.stamps, index_stamps(settings, state.loaded.offered.keys()));
            let is_ready = |name| {
                self.stamps.get(name) == before.get(name) && before.get(name) != state.loaded.index_stamps.get(name)
            };
            self.is_load_due |= !control.one_reload_at_a_time.is_locked() && self.stamps.keys().any(is_ready);
        }
        drop(state);
        if self.is_load_due && self.failed_at.is_none_or(|time| time.elapsed() > RETRY_TIME) {
            self.failed_at = control.reload(Cause::Noticed).err().map(|_| Instant::now());
            self.is_load_due = self.failed_at.is_some();
        }
        followed
    }
}

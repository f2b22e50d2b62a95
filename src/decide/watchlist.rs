//! The devices that are not treated like the rest: those that the fleet has found hot, and those blocked by hand.

use std::sync::Arc;

use hashbrown::HashSet;

use crate::{config::HotAction, device::Ids};

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeviceStatus {
    #[default]
    Ordinary,
    /// Decided without counting anything.
    Hot,
    /// Hot, where the operator has chosen a no-bid for that.
    TooHot,
    Blocked,
}

/// By fingerprint.
#[derive(Default)]
pub struct Watchlist {
    pub hot: HashSet<u64>,
    pub action: HotAction,
    pub blocked: Arc<HashSet<u64>>,
}

impl Watchlist {
    pub fn device_status(&self, ids: &Ids) -> DeviceStatus {
        if !self.blocked.is_empty() && ids.all().iter().any(|id| self.blocked.contains(id)) {
            return DeviceStatus::Blocked;
        }
        match (!self.hot.is_empty() && ids.counted().is_some_and(|id| self.hot.contains(&id)), self.action) {
            (false, _) => DeviceStatus::Ordinary,
            (true, HotAction::Local) => DeviceStatus::Hot,
            (true, HotAction::NoBid) => DeviceStatus::TooHot,
        }
    }
}

//! What the nodes of a fleet share through Redis: policies, pauses, blocked and hot devices, and their own status.

mod follower;
mod hot_devices;
mod list;
mod registry;
mod status;

use std::time::Duration;

pub use follower::Follower;
pub use hot_devices::Hottest;
pub(super) use hot_devices::{HOT_KEY_INTERVAL, HotKeyReporter};
pub use list::List;
pub use registry::{Head, Note, Registry, StoreError, Version};
pub(super) use status::Reporter;
pub use status::{NodeStatus, read_nodes};

use crate::{
    config::{PolicySource, Settings},
    store::{Store, redis::FleetStore},
};

/// How often a node looks for changes. With a load, it is what a push takes to be in force.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_millis(500);

/// `None` with the embedded store.
pub fn fleet_store(store: &Store) -> Option<FleetStore<'_>> {
    store.redis().map(|cluster| FleetStore { cluster, timeout: TIMEOUT })
}

/// `None` unless policies come from Redis.
pub fn policy_fleet_store<'a>(store: &'a Store, settings: &Settings) -> Option<FleetStore<'a>> {
    fleet_store(store).filter(|_| settings.policies == PolicySource::Redis)
}

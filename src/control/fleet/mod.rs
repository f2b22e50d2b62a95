//! What the nodes of a fleet share through Redis: policies, pauses, blocked and hot devices, and their own status.
//!
//! A fleet is all the nodes that use one Redis. It has no leader, and every node polls. Shared data is grouped in
//! "topics", each with a "token" that every change replaces, so that one read tells a node whether anything is new. A
//! "stamp" is a short digest of a policy or an index, which is equal on any node for equal content.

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
pub use registry::{Head, Note, PolicyRegistry, StoreError, Version};
pub(super) use status::Reporter;
pub use status::{NodeStatus, read_nodes};

use crate::{
    config::{PolicySource, Settings},
    store::{Store, redis::FleetStore},
};

/// How often a node looks for changes. A push takes up to this long, plus the time of a load, to be in force.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_millis(500);

/// Returns the fleet's shared data in Redis, or `None` with the embedded store.
pub fn fleet_store(store: &Store) -> Option<FleetStore<'_>> {
    store.redis().map(|cluster| FleetStore { cluster, timeout: TIMEOUT })
}

/// Returns the fleet's shared data in Redis, or `None` unless policies come from there.
pub fn policy_fleet_store<'a>(store: &'a Store, settings: &Settings) -> Option<FleetStore<'a>> {
    fleet_store(store).filter(|_| settings.policies == PolicySource::Redis)
}

//! What happens around the workers: starting, stopping and taking over, loading, pausing, and keeping up with a fleet.

mod background_tasks;
mod editing;
mod explaining;
mod fleet;
mod load;
mod publisher;
mod readiness;
mod reload;
mod remote;
mod saved;
mod server;
mod steering;
pub mod supervisor;
mod switches;
mod takeover;
mod watcher;

pub use fleet::{Follower, Head, NodeStatus, Note, Registry, StoreError, Version, read_nodes};
pub use load::{Loaded, Outcome, PolicyContext, media_ids, policy, policy_files, skipped_files};
pub use publisher::Control;
pub use reload::Cause;
pub use remote::{saved_catalog, stored_audiences};
pub use server::{NO_TAKEOVER, Prepared};
pub use switches::{SwitchError, read_pauses};
pub use takeover::{Offer, Predecessor, Successor};

/// Lowers the calling thread's priority for good, so that long work does not delay requests, which have deadlines.
pub fn lower_priority() {
    // On Linux this is of the thread alone. If it fails, the work is still done.
    let _ = rustix::process::nice(10);
}

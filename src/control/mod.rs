//! The control plane: everything that happens around the workers. It starts and stops the server, loads policies and
//! audiences, applies pauses, and publishes each result to the workers as an immutable snapshot.
//!
//! A policy is "in force" when the workers decide by it. The "switches" are the pauses and the blocked ids, which an
//! operator changes without a reload. A "fleet" is the set of nodes that share one Redis. In a "takeover", a new
//! process (the successor) replaces the running one (the predecessor) without closing a connection.

mod background_tasks;
mod editing;
mod explaining;
mod fleet;
mod load;
mod pacing;
mod publisher;
mod readiness;
mod reload;
mod remote;
mod saved;
mod server;
pub mod supervisor;
mod switches;
mod takeover;
mod watcher;

pub use fleet::{Follower, Head, NodeStatus, Note, PolicyRegistry, StoreError, Version, read_nodes};
pub use load::{Loaded, Outcome, PolicyContext, media_ids, policy, policy_files, skipped_files};
pub use publisher::Control;
pub use reload::ReloadCause;
pub use remote::{saved_catalog, stored_audiences};
pub use server::{NO_TAKEOVER, Prepared};
pub use switches::{SwitchError, read_pauses};
pub use takeover::{Predecessor, Successor, TakeoverOffer};

/// Lowers the calling thread's priority for good, so that long work does not delay requests, which have deadlines.
pub fn lower_priority() {
    // On Linux, `nice` affects only the calling thread. If it fails, the work is still done.
    let _ = rustix::process::nice(10);
}

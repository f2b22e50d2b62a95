//! What happens around the workers: starting, stopping and taking over, loading files, and pausing.

mod chores;
mod load;
mod publisher;
mod remote;
mod saved;
mod server;
mod steering;
pub mod supervisor;
mod takeover;

pub use load::{Loaded, Outcome, media_ids, policy};
pub use publisher::{Control, PauseError};
pub use remote::{RedisClient, saved_catalog, stored_audiences};
pub use saved::read_pauses;
pub use server::{NO_TAKEOVER, Prepared};
pub use takeover::{Offer, Predecessor, Successor};

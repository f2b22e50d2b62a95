//! What happens around the workers: starting and stopping, loading files, and pausing.

mod chores;
mod load;
mod publisher;
mod remote;
mod saved;
mod server;

pub use load::{Loaded, Outcome, media_ids};
pub use publisher::{Control, PauseError};
pub use remote::{RedisClient, saved_catalog, stored_audiences};
pub use saved::read_pauses;
pub use server::Server;

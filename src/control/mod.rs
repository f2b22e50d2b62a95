//! What happens around the workers: starting and stopping, loading files, and pausing.

mod load;
mod pauses;
mod publisher;
mod server;

pub use load::{Loaded, Outcome, media_ids};
pub use pauses::read as read_pauses;
pub use publisher::{Control, PauseError};
pub use server::Server;

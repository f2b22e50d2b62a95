//! What the node keeps in its own memory for all workers, and the file that carries it over a restart.

mod counts;
mod journal;
mod live;
mod table;

pub use counts::LocalCounts;
pub use journal::Journal;
pub use live::{LiveFull, LocalLive};
pub use table::{Entry, Table};

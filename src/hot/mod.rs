//! What a worker remembers so that a device sent again and again costs the store almost nothing.

mod census;
mod gate;
mod lfu;

pub use census::{Census, Rates};
pub use gate::Gate;
pub use lfu::Lfu;

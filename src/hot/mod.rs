//! What a worker remembers so that a device sent again and again costs the store almost nothing.

mod hot_key_detector;
mod lfu;
mod single_flight;

pub use hot_key_detector::{HotKeyDetector, Rates};
pub use lfu::Lfu;
pub use single_flight::SingleFlight;

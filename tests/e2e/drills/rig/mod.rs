//! What the drills are made of.

mod cluster;
mod drill;
mod load;
mod metrics;
mod policy;
mod probe;
mod repeater;
mod size;
mod vitals;

pub use cluster::*;
pub use drill::*;
pub use load::*;
pub use metrics::*;
pub use policy::*;
pub use probe::*;
pub use repeater::*;
pub use size::*;
pub use vitals::*;

pub use crate::support::*;

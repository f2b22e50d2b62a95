//! Plays a medium under load.
//!
//! `sample` and `popularity` choose the devices of a `pool`, whose requests go to a `request_file`, or to a `target`
//! at the times of a `schedule`. There each thread runs a `generator`, which keeps a `reply_stats` for the `report`.

mod connections;
mod dialer;
mod framing;
mod generator;
mod pool;
mod popularity;
mod progress;
mod reply_stats;
mod report;
pub mod request_file;
mod sample;
mod schedule;
mod target;
mod thread_time;
mod threads;

pub use generator::Load;
pub use pool::{Pool, Recipe};
pub use popularity::Popularity;
pub use progress::Progress;
pub use report::{MEDIA_DEADLINE, Report};
pub use sample::Sample;
pub use schedule::Schedule;
pub use target::Target;
pub use threads::{allow_open_files, run};

//! How much of its time the calling thread runs, and how much it is kept from running.

use std::{
    fs,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};

#[derive(Clone, Copy)]
pub struct ThreadTime {
    wall: Instant,
    running: Duration,
    queued: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Shares {
    pub running: f64,
    /// Ready to run, while other threads had the core.
    pub queued: f64,
}

impl Shares {
    pub fn busy(&self) -> f64 {
        self.running + self.queued
    }
}

impl ThreadTime {
    pub fn now() -> Self {
        // A kernel without scheduler statistics has no such file, and then only the CPU time is known.
        let statistics = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let queued_ns = statistics.split(' ').nth(1).and_then(|number| number.parse().ok()).unwrap_or(0);
        let running = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
        Self { wall: Instant::now(), running, queued: Duration::from_nanos(queued_ns) }
    }

    pub fn shares_since(self) -> Shares {
        let now = Self::now();
        let share = |time: Duration| time.div_duration_f64(now.wall - self.wall).min(1.0);
        Shares { running: share(now.running - self.running), queued: share(now.queued.saturating_sub(self.queued)) }
    }
}

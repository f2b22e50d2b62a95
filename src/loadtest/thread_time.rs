//! Measures how much of its time the calling thread spends running, and how much waiting for a core.

use std::{
    fs,
    time::{Duration, Instant},
};

use rustix::time::{ClockId, clock_gettime};

/// A reading of the wall clock, and of the thread's total time running and waiting for a core.
#[derive(Clone, Copy)]
pub struct ThreadTime {
    wall: Instant,
    running: Duration,
    queued: Duration,
}

/// How a thread spent an interval, as fractions of its length.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuShares {
    pub running: f64,
    /// The fraction in which the thread was ready to run, but other threads had the core.
    pub queued: f64,
}

impl CpuShares {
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

    /// Returns how the calling thread has spent the time since this reading.
    pub fn shares_since(self) -> CpuShares {
        let now = Self::now();
        let share = |time: Duration| time.div_duration_f64(now.wall - self.wall).min(1.0);
        CpuShares { running: share(now.running - self.running), queued: share(now.queued.saturating_sub(self.queued)) }
    }
}

//! A circuit breaker: decides when a shard is not worth asking, so that requests fall back at once and not at their
//! deadline.
//!
//! A few failed batches in a row open it, and so does one that stalls. After a pause real requests are let through
//! again; one more failure then reopens it for twice as long.

use std::time::{Duration, Instant};

const FAILURES_TO_OPEN: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(800);

/// The circuit breaker of one shard. While it is open, nothing is sent to the shard.
#[derive(Default)]
pub struct Breaker {
    /// The number of failed batches in a row.
    failures: u32,
    open_until: Option<Instant>,
}

impl Breaker {
    pub fn succeeded(&mut self) {
        self.failures = 0;
    }

    pub fn failed(&mut self, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        if let Some(reopenings) = self.failures.checked_sub(FAILURES_TO_OPEN) {
            self.open_until = Some(now + LONGEST_PAUSE.min(FIRST_PAUSE * (1 << reopenings.min(8))));
        }
    }

    /// Opens the breaker at once, however few failures came before.
    pub fn stalled(&mut self, now: Instant) {
        self.failures = self.failures.max(FAILURES_TO_OPEN - 1);
        self.failed(now);
    }

    /// Returns the time at which the breaker closes, or `None` if it is closed now.
    pub fn open_until(&self, now: Instant) -> Option<Instant> {
        self.open_until.filter(|&until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scattered_failures_never_open_it() {
        let mut breaker = Breaker::default();
        let now = Instant::now();
        for _ in 0..10 {
            breaker.failed(now);
            breaker.failed(now);
            assert_eq!(breaker.open_until(now), None);
            breaker.succeeded();
        }
    }

    #[test]
    fn pauses_double_up_to_a_limit_and_one_success_resets_them() {
        let mut breaker = Breaker::default();
        let mut now = Instant::now();
        breaker.stalled(now);
        for pause_ms in [50, 100, 200, 400, 800, 800, 800, 800, 800, 800, 800] {
            assert_eq!(breaker.open_until(now), Some(now + Duration::from_millis(pause_ms)));
            now += Duration::from_millis(pause_ms);
            assert_eq!(breaker.open_until(now), None);
            breaker.failed(now);
        }
        breaker.succeeded();
        breaker.stalled(now);
        assert_eq!(breaker.open_until(now), Some(now + FIRST_PAUSE));
    }
}

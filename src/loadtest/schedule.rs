//! Computes when each request is due. The times do not depend on the server's replies, so a stall shows up as latency.

use std::time::Duration;

/// The timing of a run. The rate rises evenly from zero during the ramp, and then holds. Requests are numbered from 0.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// Requests a second.
    pub rate: u64,
    pub ramp: Duration,
    /// How long the full rate is held after the ramp.
    pub duration: Duration,
}

const NANOS: u128 = 1_000_000_000;

impl Schedule {
    /// The number of the first request after the ramp.
    pub fn first_measured(&self) -> u64 {
        (u128::from(self.rate) * self.ramp.as_nanos()).div_ceil(2 * NANOS) as u64
    }

    pub fn total(&self) -> u64 {
        self.first_measured() + (u128::from(self.rate) * self.duration.as_nanos()).div_ceil(NANOS) as u64
    }

    /// Returns when a request is due, measured from the start of the ramp.
    pub fn due(&self, request: u64) -> Duration {
        match request.checked_sub(self.first_measured()) {
            Some(n) => self.ramp + Duration::new(n / self.rate, (n % self.rate * NANOS as u64 / self.rate) as u32),
            // By time t the ramp has asked for rate × t² / (2 × ramp) requests.
            None => Duration::from_secs_f64((2.0 * request as f64 * self.ramp.as_secs_f64() / self.rate as f64).sqrt()),
        }
    }

    /// Returns one thread's part of the schedule. Requests are dealt to the threads in round-robin order.
    pub fn for_thread(self, thread: usize, threads: usize) -> ThreadSchedule {
        ThreadSchedule { schedule: self, first: thread as u64, step: threads as u64 }
    }
}

/// One thread's part of a schedule. An index counts this thread's requests from 0, while a request number counts those
/// of all threads.
#[derive(Clone, Copy, Debug)]
pub struct ThreadSchedule {
    schedule: Schedule,
    first: u64,
    step: u64,
}

impl ThreadSchedule {
    /// Returns the number in the whole schedule of this thread's request at `index`.
    pub fn request(&self, index: u64) -> u64 {
        self.first + index * self.step
    }

    pub fn due(&self, index: u64) -> Duration {
        self.schedule.due(self.request(index))
    }

    pub fn first_measured(&self) -> u64 {
        self.count_before(self.schedule.first_measured())
    }

    pub fn total(&self) -> u64 {
        self.count_before(self.schedule.total())
    }

    /// Returns how many of this thread's requests are due at or before `time`. It does a binary search on `due`, so
    /// that the two cannot round differently.
    pub fn due_by(&self, time: Duration) -> u64 {
        let mut low = 0;
        let mut high = self.total();
        while low < high {
            let middle = low.midpoint(high);
            if self.due(middle) <= time {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    /// Returns how many of this thread's requests have a number below `request`.
    fn count_before(&self, request: u64) -> u64 {
        request.saturating_sub(self.first).div_ceil(self.step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_rises_evenly_through_the_ramp_and_then_holds() {
        let schedule = Schedule { rate: 1000, ramp: Duration::from_secs(4), duration: Duration::from_secs(2) };
        let before = |second| schedule.for_thread(0, 1).due_by(Duration::from_secs(second) - Duration::from_micros(1));
        assert_eq!([1, 2, 3, 4, 5, 6, 7].map(before), [125, 500, 1125, 2000, 3000, 4000, 4000]);
        assert_eq!((schedule.first_measured(), schedule.due(2000)), (2000, schedule.ramp));
    }

    #[test]
    fn threads_share_out_every_request_once_and_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let ramp = Duration::from_millis(random.u64(..3) * random.u64(..900));
            let schedule =
                Schedule { rate: random.u64(1..500), ramp, duration: Duration::from_millis(random.u64(1..900)) };
            let threads = random.usize(1..5);
            let mut requests = Vec::new();
            for part in (0..threads).map(|thread| schedule.for_thread(thread, threads)) {
                for index in 0..part.total() {
                    assert_eq!(part.due_by(part.due(index)), index + 1, "{part:?}");
                    assert_eq!(part.due(index) >= ramp, index >= part.first_measured(), "{part:?}");
                    assert!(part.due(index) < ramp + schedule.duration, "{part:?}");
                    requests.push(part.request(index));
                }
            }
            requests.sort();
            assert!(requests.into_iter().eq(0..schedule.total()), "{schedule:?}");
        }
    }
}

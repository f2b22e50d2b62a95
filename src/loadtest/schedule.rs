//! When each request is due. Nothing that the server does can move these times, so a stall cannot hide.

use std::time::Duration;

/// The rate rises evenly from zero during the ramp, and then holds. Requests are numbered from 0.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// Requests a second.
    pub rate: u64,
    pub ramp: Duration,
    /// After the ramp.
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

    /// Counted from the start of the ramp.
    pub fn due(&self, request: u64) -> Duration {
        match request.checked_sub(self.first_measured()) {
            Some(n) => self.ramp + Duration::new(n / self.rate, (n % self.rate * NANOS as u64 / self.rate) as u32),
            // By time t the ramp has asked for rate × t² / (2 × ramp) requests.
            None => Duration::from_secs_f64((2.0 * request as f64 * self.ramp.as_secs_f64() / self.rate as f64).sqrt()),
        }
    }

    /// Threads take the requests in turn.
    pub fn lane(self, thread: usize, threads: usize) -> Lane {
        Lane { schedule: self, first: thread as u64, step: threads as u64 }
    }
}

/// One thread's part of a schedule. Its requests have places, counted from 0.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    schedule: Schedule,
    first: u64,
    step: u64,
}

impl Lane {
    pub fn request(&self, place: u64) -> u64 {
        self.first + place * self.step
    }

    pub fn due(&self, place: u64) -> Duration {
        self.schedule.due(self.request(place))
    }

    pub fn first_measured(&self) -> u64 {
        self.places_before(self.schedule.first_measured())
    }

    pub fn total(&self) -> u64 {
        self.places_before(self.schedule.total())
    }

    /// How many are due at or before this time. It searches, so that it cannot round differently from `due`.
    pub fn due_by(&self, time: Duration) -> u64 {
        let (mut low, mut high) = (0, self.total());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.due(middle) <= time { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    fn places_before(&self, request: u64) -> u64 {
        request.saturating_sub(self.first).div_ceil(self.step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_rises_evenly_through_the_ramp_and_then_holds() {
        let schedule = Schedule { rate: 1000, ramp: Duration::from_secs(4), duration: Duration::from_secs(2) };
        let before = |second| schedule.lane(0, 1).due_by(Duration::from_secs(second) - Duration::from_micros(1));
        assert_eq!([1, 2, 3, 4, 5, 6, 7].map(before), [125, 500, 1125, 2000, 3000, 4000, 4000]);
        assert_eq!((schedule.first_measured(), schedule.due(2000)), (2000, schedule.ramp));
    }

    #[test]
    fn lanes_share_out_every_request_once_and_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let ramp = Duration::from_millis(random.u64(..3) * random.u64(..900));
            let schedule =
                Schedule { rate: random.u64(1..500), ramp, duration: Duration::from_millis(random.u64(1..900)) };
            let threads = random.usize(1..5);
            let mut requests = Vec::new();
            for lane in (0..threads).map(|thread| schedule.lane(thread, threads)) {
                for place in 0..lane.total() {
                    assert_eq!(lane.due_by(lane.due(place)), place + 1, "{lane:?}");
                    assert_eq!(lane.due(place) >= ramp, place >= lane.first_measured(), "{lane:?}");
                    assert!(lane.due(place) < ramp + schedule.duration, "{lane:?}");
                    requests.push(lane.request(place));
                }
            }
            requests.sort();
            assert!(requests.into_iter().eq(0..schedule.total()), "{schedule:?}");
        }
    }
}

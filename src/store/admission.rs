//! Sizes a shard's queue to what the shard can answer in time, so that the excess is shed as it arrives.
//!
//! With a fixed bound, a queue under overload fills until every question is nearly out of time when it is sent. Its
//! answer then comes too late and must be refunded, which is more work still. So the limit shrinks whenever a batch
//! only just meets its deadline, and grows back with each batch that has time to spare.

use std::time::Duration;

use crate::limits;

/// The adaptive limit on the length of one shard's queue.
pub struct Admission {
    queue_limit: usize,
    /// The shortest round trip so far: the part of a batch's time that a shorter queue would not save.
    min_round_trip: Duration,
}

impl Admission {
    pub fn new() -> Self {
        Self { queue_limit: limits::SHARD_QUEUE, min_round_trip: Duration::MAX }
    }

    /// Adjusts the limit after a batch, and returns how many questions may now queue. `spare` is the time that was left
    /// until the batch's earliest deadline.
    pub fn after_batch(&mut self, questions: usize, took: Duration, spare: Duration) -> usize {
        self.min_round_trip = self.min_round_trip.min(took);
        let is_crowded = spare < took / 2 && took > self.min_round_trip * 3 / 2;
        let queue_limit =
            if is_crowded { self.queue_limit.min(questions) * 3 / 4 } else { self.queue_limit + self.queue_limit / 8 };
        self.queue_limit = queue_limit.clamp(limits::LEAST_SHARD_QUEUE, limits::SHARD_QUEUE);
        self.queue_limit
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const DEADLINE_US: u64 = 15_000;
    const COMMAND_US: u64 = 20;

    /// Simulates one second at each rate. Returns, for each second, the number of questions that were answered in time,
    /// answered late or not at all, and shed.
    fn run(network_us: u64, rates: &[u64]) -> Vec<[u64; 3]> {
        let mut admission = Admission::new();
        let mut queue_limit = limits::SHARD_QUEUE;
        let mut queue = VecDeque::new();
        let seconds = rates.iter().zip(0..);
        let arrivals =
            seconds.flat_map(|(&rate, second)| (0..rate).map(move |n| (second * rate + n) * 1_000_000 / rate));
        let mut arrivals = arrivals.peekable();
        let mut now_us = 0;
        let mut fates = vec![[0; 3]; rates.len()];
        let mut count = |arrived_us: u64, outcome: usize| fates[arrived_us as usize / 1_000_000][outcome] += 1;
        while let Some(&next_us) = queue.front().or(arrivals.peek()) {
            now_us = next_us.max(now_us);
            while let Some(arrived_us) = arrivals.next_if(|&arrived_us| arrived_us <= now_us) {
                if queue.len() < queue_limit { queue.push_back(arrived_us) } else { count(arrived_us, 2) }
            }
            while let Some(arrived_us) = queue.pop_front_if(|arrived_us| *arrived_us + DEADLINE_US <= now_us) {
                count(arrived_us, 1);
            }
            let batch = Vec::from_iter(queue.drain(..queue.len().min(limits::BATCH)));
            let Some(oldest_us) = batch.first() else { continue };
            let took_us = network_us + COMMAND_US * batch.len() as u64;
            now_us += took_us;
            let [took, spare] = [took_us, (oldest_us + DEADLINE_US).saturating_sub(now_us)].map(Duration::from_micros);
            queue_limit = admission.after_batch(batch.len(), took, spare);
            batch.into_iter().for_each(|arrived_us| count(arrived_us, usize::from(now_us > arrived_us + DEADLINE_US)));
        }
        fates
    }

    #[test]
    fn under_overload_the_shard_still_answers_at_its_capacity_and_afterwards_nothing_is_shed() {
        let capacity = 1_000_000 / COMMAND_US;
        for overload in [60_000, 100_000, 400_000] {
            let fates = run(200, &[20_000, overload, overload, 20_000, 20_000]);
            assert_eq!([fates[0], fates[4]], [[20_000, 0, 0]; 2]);
            let [in_time, late, _] = fates[2];
            assert!(in_time > capacity * 9 / 10 && late < capacity / 100, "{fates:?}");
            assert!(fates[3][0] > 19_500, "{fates:?}");
        }
    }

    #[test]
    fn a_distant_shard_that_keeps_up_has_nothing_shed() {
        assert_eq!(run(6_000, &[7_000; 2]), [[7_000, 0, 0]; 2]);
    }
}

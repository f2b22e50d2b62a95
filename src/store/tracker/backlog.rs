//! Queues work for the store by partition, so that a shard which is down holds up only its own.
//!
//! Partitions are served round-robin, one item each. One whose item failed backs off, so an outage costs a few tries a
//! second for each partition, however much is waiting.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use hashbrown::HashMap;

const BACKOFF: Duration = Duration::from_millis(250);

/// A queue of items for each partition that has any.
pub struct Backlog<T> {
    /// The queues, by partition. Each of these partitions is in `ready` or in `backing_off`, exactly once.
    queues: HashMap<usize, PartitionQueue<T>>,
    /// The partitions that may be served, in round-robin order.
    ready: VecDeque<usize>,
    /// The partitions that are backing off, each with the time at which that ends, earliest first.
    backing_off: VecDeque<(Instant, usize)>,
}

struct PartitionQueue<T> {
    items: VecDeque<T>,
    /// True if an item has failed, so that the partition backs off when it is next due to be served.
    has_failed: bool,
}

impl<T> Backlog<T> {
    pub fn new() -> Self {
        Self { queues: HashMap::new(), ready: VecDeque::new(), backing_off: VecDeque::new() }
    }

    fn queue(&mut self, partition: usize) -> &mut PartitionQueue<T> {
        self.queues.entry(partition).or_insert_with(|| {
            self.ready.push_back(partition);
            PartitionQueue { items: VecDeque::new(), has_failed: false }
        })
    }

    pub fn add(&mut self, partition: usize, item: T) {
        self.queue(partition).items.push_back(item);
    }

    /// Returns a failed item to the front of its queue, and makes the partition back off.
    pub fn put_back(&mut self, partition: usize, failed: T) {
        let queue = self.queue(partition);
        queue.items.push_front(failed);
        queue.has_failed = true;
    }

    /// Returns the next item of any partition that is not backing off.
    pub fn take(&mut self, now: Instant) -> Option<T> {
        while let Some((_, partition)) = self.backing_off.pop_front_if(|(retry_at, _)| *retry_at <= now) {
            self.queues.get_mut(&partition)?.has_failed = false;
            self.ready.push_back(partition);
        }
        loop {
            let partition = self.ready.pop_front()?;
            let queue = self.queues.get_mut(&partition)?;
            if queue.has_failed {
                self.backing_off.push_back((now + BACKOFF, partition));
                continue;
            }
            let item = queue.items.pop_front();
            if queue.items.is_empty() {
                self.queues.remove(&partition);
            } else {
                self.ready.push_back(partition);
            }
            return item;
        }
    }

    /// Returns the time at which the first backoff ends. After `take` has returned `None`, that is when to call it
    /// again.
    pub fn next_wake(&self) -> Option<Instant> {
        self.backing_off.front().map(|(retry_at, _)| *retry_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn through_any_outage_every_item_is_done_once_and_only_the_failing_partitions_wait() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut backlog = Backlog::new();
            let start = Instant::now();
            let outage_ms = random.u64(..1000)..random.u64(1000..2000);
            let partitions_down = random.usize(..8);
            let mut done = Vec::new();
            let mut failures = 0;
            for ms in 0..2300 {
                let partition = random.usize(..8);
                if ms < 2000 {
                    backlog.add(partition, (partition, ms));
                }
                while let Some((partition, added_ms)) = backlog.take(start + Duration::from_millis(ms)) {
                    if partition < partitions_down && outage_ms.contains(&ms) {
                        backlog.put_back(partition, (partition, added_ms));
                        failures += 1;
                        continue;
                    }
                    let latest_ms =
                        if partition < partitions_down { added_ms.max(outage_ms.end + 250) } else { added_ms };
                    assert!(ms <= latest_ms, "seed {seed}");
                    done.push(added_ms);
                }
            }
            done.sort_unstable();
            assert!(done.into_iter().eq(0..2000) && backlog.next_wake().is_none(), "seed {seed}");
            assert!(failures <= partitions_down * (outage_ms.count() / 250 + 1), "seed {seed}");
        }
    }
}

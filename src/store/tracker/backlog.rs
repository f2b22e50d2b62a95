//! Work that waits for the store, by partition, so that a shard which is down holds up only its own.
//!
//! Partitions take turns, one item each. One whose item failed rests, so an outage costs a few tries a second for each
//! partition, however much is waiting.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use hashbrown::HashMap;

const REST: Duration = Duration::from_millis(250);

pub struct Backlog<T> {
    /// Each of these partitions is in `turns` or in `resting`, once.
    lines: HashMap<usize, Line<T>>,
    turns: VecDeque<usize>,
    /// In the order in which they wake.
    resting: VecDeque<(Instant, usize)>,
}

struct Line<T> {
    items: VecDeque<T>,
    /// It rests at its next turn.
    has_failed: bool,
}

impl<T> Backlog<T> {
    pub fn new() -> Self {
        Self { lines: HashMap::new(), turns: VecDeque::new(), resting: VecDeque::new() }
    }

    fn line(&mut self, partition: usize) -> &mut Line<T> {
        self.lines.entry(partition).or_insert_with(|| {
            self.turns.push_back(partition);
            Line { items: VecDeque::new(), has_failed: false }
        })
    }

    pub fn add(&mut self, partition: usize, item: T) {
        self.line(partition).items.push_back(item);
    }

    pub fn put_back(&mut self, partition: usize, failed: T) {
        let line = self.line(partition);
        line.items.push_front(failed);
        line.has_failed = true;
    }

    pub fn take(&mut self, now: Instant) -> Option<T> {
        while let Some((_, partition)) = self.resting.pop_front_if(|(wakes, _)| *wakes <= now) {
            self.lines.get_mut(&partition)?.has_failed = false;
            self.turns.push_back(partition);
        }
        loop {
            let partition = self.turns.pop_front()?;
            let line = self.lines.get_mut(&partition)?;
            if line.has_failed {
                self.resting.push_back((now + REST, partition));
                continue;
            }
            let item = line.items.pop_front();
            if line.items.is_empty() {
                self.lines.remove(&partition);
            } else {
                self.turns.push_back(partition);
            }
            return item;
        }
    }

    /// After `take` has given nothing, when it next will.
    pub fn next_wake(&self) -> Option<Instant> {
        self.resting.front().map(|(wakes, _)| *wakes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn through_any_outage_every_item_is_done_once_and_only_the_failing_partitions_wait() {
        for seed in 0..50 {
            let (mut random, mut backlog, start) = (fastrand::Rng::with_seed(seed), Backlog::new(), Instant::now());
            let (outage_ms, partitions_down) = (random.u64(..1000)..random.u64(1000..2000), random.usize(..8));
            let (mut done, mut failures) = (Vec::new(), 0);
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

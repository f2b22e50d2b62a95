//! Holds a tenant to a number of writes a second, with no lock: one number says until when its past writes are paid for.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

/// How far ahead of its rate a tenant may be, and still write.
const BURST: Duration = Duration::from_secs(2);

pub struct WriteQuota {
    pub per_s: u64,
    began: Instant,
    paid_until_ns: AtomicU64,
}

impl WriteQuota {
    pub fn new(per_s: u64, now: Instant) -> Self {
        Self { per_s, began: now, paid_until_ns: AtomicU64::new(0) }
    }

    /// A batch of any size goes whole, and is paid off afterwards. The error says how long to wait.
    pub fn take(&self, writes: u64, now: Instant) -> Result<(), Duration> {
        let now_ns = now.saturating_duration_since(self.began).as_nanos() as u64;
        let (cost_ns, latest_ns) =
            (writes.saturating_mul(1_000_000_000) / self.per_s, now_ns + BURST.as_nanos() as u64);
        let pay = |until_ns: u64| (until_ns < latest_ns).then(|| until_ns.max(now_ns).saturating_add(cost_ns));
        let paid = self.paid_until_ns.fetch_update(Relaxed, Relaxed, pay);
        paid.map(drop).map_err(|until_ns| Duration::from_nanos(until_ns - latest_ns + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_the_batches_the_rate_holds_and_the_wait_given_is_enough() {
        for mut random in (0..100).map(fastrand::Rng::with_seed) {
            let (start, per_s, largest) = (Instant::now(), random.u64(1..1000), random.u64(1..5000));
            let (quota, mut now, mut written) = (WriteQuota::new(per_s, start), start, 0);
            for _ in 0..500 {
                let writes = random.u64(1..=largest);
                if let Err(wait) = quota.take(writes, now) {
                    now += wait;
                    assert_eq!(quota.take(writes, now), Ok(()));
                }
                written += writes;
                let allowed = ((now - start + BURST).as_secs_f64() * per_s as f64) as u64;
                assert!(
                    written <= allowed + largest + 1 && (now == start || written >= allowed),
                    "{written} of {allowed}"
                );
            }
        }
    }
}

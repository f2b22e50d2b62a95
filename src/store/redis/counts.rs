//! Where a device's counts are in Redis, and the script call that reaches them. docs/formats.md describes both.
//!
//! A device's fingerprint picks a partition, which holds all its keys, and a bucket within it. Each partition
//! records its own number of buckets for a window, so no shard needs another to be up. Each bucket records where
//! its caps' counts stand, so policies can change freely.

use smallvec::SmallVec;

use super::{
    call::{self, COUNT, Call, PARTITIONS, field, partition},
    wire::{Word, Words},
};
use crate::{
    config::{Period, RedisSettings},
    decide::{Claim, Count, Span, Window},
    device::mix,
};

/// Few enough to scan quickly and to double within Redis's compact encoding; many enough to spread a key's cost.
pub const DEVICES_PER_BUCKET: u64 = 56;
/// The bit of a limit that tells the script not to add to its count.
const ONLY_CHECKED: u32 = 1 << 31;
/// The bit of a strategy's number of counts that says that its seat follows.
const SEATED: u32 = 1 << 31;
const FORMAT: &str = "c1";
const GAP_FORMAT: &str = "g1";
/// Keys outlive their window by this much, for nodes whose clocks are behind, and by up to `JITTER_S` more, so that
/// they do not all expire at once.
const GRACE_S: i64 = 300;
const JITTER_S: u64 = 600;

/// The number of buckets in the hour, day and week of one claim, where Redis has confirmed it.
pub type Buckets = [Option<u32>; 3];

pub struct Layout {
    pub prefix: String,
    pub proposed_buckets: u32,
}

/// The claim's windows whose number of buckets is not confirmed.
pub fn unconfirmed(claim: &Claim, buckets: &Buckets) -> SmallVec<[(Period, Window); 3]> {
    let first_of = |period| claim.counts.iter().filter_map(Count::window).find(|&(per, _)| per as usize == period);
    (0..3).filter(|&period| buckets[period].is_none()).filter_map(first_of).collect()
}

impl Layout {
    pub fn new(settings: &RedisSettings) -> Self {
        let proposed_buckets = settings.expected_devices.div_ceil(PARTITIONS as u64 * DEVICES_PER_BUCKET) as u32;
        Self { prefix: settings.prefix.clone(), proposed_buckets }
    }

    fn key(&self, device: u64, (per, window): (Period, Window), rest: std::fmt::Arguments) -> Word {
        call::key(&self.prefix, FORMAT, partition(device), format_args!("{}{}{rest}", &per.name()[..1], window.start))
    }

    /// A gap has a key to itself, which Redis expires by its own clock.
    pub fn bucket_key(&self, device: u64, count: &Count, buckets: &Buckets) -> Word {
        let Some((per, window)) = count.window() else {
            let name = format_args!("{}:{:016x}", count.tenant, mix(device ^ count.id));
            return call::key(&self.prefix, GAP_FORMAT, partition(device), name);
        };
        let buckets = buckets[per as usize].unwrap_or(self.proposed_buckets);
        // Mixed again, so that sharing a bucket says nothing about the bits that tell devices in it apart.
        let bucket = ((mix(device) >> 32) * u64::from(buckets)) >> 32;
        self.key(device, (per, window), format_args!(":{}:{bucket}", count.tenant))
    }

    /// Checks and counts a claim or, for a refund, takes one off each of its counts. A window that is not
    /// confirmed is assumed to have our own number of buckets, and the script checks that first.
    pub fn call(&self, claim: &Claim, is_refund: bool, buckets: &Buckets, now: i64) -> Call {
        let by_bucket =
            || claim.counts.chunk_by(|a, b| a.span == b.span && a.window().is_some() && a.tenant == b.tenant);
        let windows = unconfirmed(claim, buckets);
        let (mut words, mut plan) = (Words::default(), Word::new());
        words.push_number(windows.len() + by_bucket().count());
        let mut put = |number: u32| plan.extend_from_slice(&number.to_be_bytes());
        put(windows.len() as u32);
        for (per, window) in windows {
            words.push(self.key(claim.device, (per, window), format_args!("")));
            put(self.proposed_buckets);
            put(time_to_live_s(window, now, JITTER_S));
        }
        for counts in by_bucket() {
            words.push(self.bucket_key(claim.device, &counts[0], buckets));
            match counts[0].span {
                Span::Window(_, window) => put(time_to_live_s(window, now, claim.device % JITTER_S)),
                Span::Gap { length_ms, .. } => {
                    put(length_ms);
                    put(0);
                    continue;
                }
            }
            put(counts.len() as u32);
            counts.iter().for_each(|count| {
                put(count.limit.min(ONLY_CHECKED - 1) | if count.is_only_checked { ONLY_CHECKED } else { 0 })
            });
        }
        // Strategies with the same caps stand or fall together, unless each takes a seat.
        for strategy in claim.strategies.chunk_by(|a, b| a == b && a.seat.is_none()).map(|alike| &alike[0]) {
            put(strategy.counts.len() as u32 | strategy.seat.map_or(0, |_| SEATED));
            strategy.seat.iter().flat_map(|seat| [seat.group, seat.room]).for_each(&mut put);
            strategy.counts.iter().for_each(|place| put(place + 1));
        }
        let change = if is_refund { -1 } else { i64::from(!claim.read_only) };
        // A device's field and a count's differ in length, so they cannot be taken for each other.
        words.push(field(claim.device, 5));
        words.push_number(change);
        words.push(plan);
        words.extend(claim.counts.iter().map(|count| field(count.id, 6)));
        Call::Script(&COUNT, words)
    }
}

fn time_to_live_s(window: Window, now: i64, jitter_s: u64) -> u32 {
    ((window.end - now).max(0) + GRACE_S) as u32 + jitter_s as u32
}

//! Where a device's counts are in Redis, and the script calls that reach them. docs/formats.md describes both.
//!
//! A device's fingerprint picks one of a fixed number of partitions, which is the hash tag of all its keys, and a
//! bucket within it. Each partition records its own number of buckets for a window, in its own slot, so no shard
//! needs another to be up. Each bucket records where its caps' counts stand, so policies can change freely.

use std::sync::LazyLock;

use bytes::Bytes;
use fred::{types::Value, util::redis_keyslot};

use crate::{
    config::RedisSettings,
    decide::{Claim, Count},
    device::mix,
};

pub const PARTITIONS: usize = 1024;
const SLOTS_PER_PARTITION: u16 = 16;
/// Few enough to scan quickly and to double within Redis's compact encoding; many enough to spread a key's cost.
pub const DEVICES_PER_BUCKET: u64 = 56;
/// The format's version, in every key.
const FORMAT: &str = "c1";
/// Keys outlive their window by this much, for nodes whose clocks are behind, and by up to `JITTER_S` more, so that
/// they do not all expire at once.
const GRACE_S: i64 = 300;
const JITTER_S: u64 = 600;

/// For each partition, the lowest number whose slot is in the partition's own run of slots, and that slot. Equal
/// shares of the slots are then equal shares of the devices.
static TAGS: LazyLock<Vec<(u32, u16)>> = LazyLock::new(|| {
    let (mut tags, mut missing) = (vec![None; PARTITIONS], PARTITIONS);
    for tag in 0u32.. {
        let slot = redis_keyslot(tag.to_string().as_bytes());
        tags[usize::from(slot / SLOTS_PER_PARTITION)].get_or_insert_with(|| {
            missing -= 1;
            (tag, slot)
        });
        if missing == 0 {
            break;
        }
    }
    tags.into_iter().flatten().collect()
});

pub fn partition(device: u64) -> usize {
    (device >> (64 - PARTITIONS.ilog2())) as usize
}

pub fn slot(partition: usize) -> u16 {
    TAGS[partition].1
}

pub struct Script {
    pub source: &'static str,
    pub sha1: LazyLock<Bytes>,
}

macro_rules! script {
    ($file:literal) => {
        Script {
            source: include_str!($file),
            sha1: LazyLock::new(|| sha1_smol::Sha1::from(include_str!($file)).digest().to_string().into()),
        }
    };
}

static COUNT: Script = script!("count.lua");
static AGREE: Script = script!("agree.lua");

/// What follows the script in EVAL: the number of keys, the keys, and the arguments.
pub struct ScriptCall {
    pub script: &'static Script,
    pub words: Vec<Value>,
}

/// The agreed number of buckets for the hour, day and week of one claim.
pub type Buckets = [Option<u32>; 3];

pub struct Layout {
    prefix: String,
    proposed_buckets: u64,
}

impl Layout {
    pub fn new(settings: &RedisSettings) -> Self {
        let proposed_buckets = settings.expected_devices.div_ceil(PARTITIONS as u64 * DEVICES_PER_BUCKET);
        Self { prefix: settings.prefix.clone(), proposed_buckets }
    }

    fn window_key(&self, device: u64, count: &Count) -> String {
        let (tag, period) = (TAGS[partition(device)].0, &count.per.name()[..1]);
        format!("{}:{FORMAT}:{{{tag}}}:{period}{}", self.prefix, count.window.start)
    }

    pub fn bucket_key(&self, device: u64, count: &Count, buckets: &Buckets) -> String {
        use std::fmt::Write;
        let buckets = buckets[count.per as usize].unwrap_or(1);
        // Mixed again, so that sharing a bucket says nothing about the bits that tell devices in it apart.
        let bucket = ((mix(device) >> 32) * u64::from(buckets)) >> 32;
        let mut key = self.window_key(device, count);
        let _ = write!(key, ":{}:{bucket}", count.tenant);
        key
    }

    /// Asks for the number of buckets in the windows of these counts.
    pub fn agree(&self, device: u64, counts: &[&Count], now: i64) -> ScriptCall {
        let mut words = vec![Value::from(counts.len() as u32)];
        words.extend(counts.iter().map(|count| Value::from(self.window_key(device, count))));
        words.push(Value::from(self.proposed_buckets as u32));
        words.extend(counts.iter().map(|count| Value::from(time_to_live_s(count, now, JITTER_S))));
        ScriptCall { script: &AGREE, words }
    }

    /// Checks and counts a claim or, for a refund, takes one off each of its counts.
    pub fn count(&self, claim: &Claim, is_refund: bool, buckets: &Buckets, now: i64) -> ScriptCall {
        let by_bucket = || claim.counts.chunk_by(|a, b| a.per == b.per && a.tenant == b.tenant);
        let mut words = Vec::with_capacity(5 + 2 * claim.counts.len());
        words.push(Value::from(by_bucket().count() as u32));
        let mut plan = Vec::with_capacity(64);
        let mut put = |number: u32| plan.extend(number.to_be_bytes());
        for counts in by_bucket() {
            words.push(self.bucket_key(claim.device, &counts[0], buckets).into());
            put(time_to_live_s(&counts[0], now, claim.device % JITTER_S));
            put(counts.len() as u32);
            counts.iter().for_each(|count| put(count.limit));
        }
        for places in &claim.strategies {
            put(places.len() as u32);
            places.iter().for_each(|place| put(place + 1));
        }
        // A device's field and a count's differ in length, so they cannot be taken for each other.
        let field = |hash: u64, length: usize| Value::Bytes(Bytes::copy_from_slice(&hash.to_le_bytes()[..length]));
        let change = if is_refund { -1 } else { i64::from(!claim.read_only) };
        words.extend([field(claim.device, 5), change.into(), Value::Bytes(plan.into())]);
        words.extend(claim.counts.iter().map(|count| field(count.id, 6)));
        ScriptCall { script: &COUNT, words }
    }
}

fn time_to_live_s(count: &Count, now: i64, jitter_s: u64) -> u32 {
    ((count.window.end - now).max(0) + GRACE_S) as u32 + jitter_s as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_hashes_to_its_partitions_slot_and_partitions_cover_the_slots_evenly() {
        let layout = Layout { prefix: "a:b".into(), proposed_buckets: 1 };
        let count =
            Count { tenant: "t".into(), id: 1, per: crate::config::Period::Day, window: Default::default(), limit: 1 };
        for partition in 0..PARTITIONS {
            let key = layout.bucket_key((partition as u64) << 54, &count, &[Some(9); 3]);
            assert_eq!(redis_keyslot(key.as_bytes()), slot(partition));
            assert_eq!(usize::from(slot(partition) / SLOTS_PER_PARTITION), partition);
        }
    }
}

//! A random sample of distinct ids from a stream of any length, in memory bounded by the sample's size.
//!
//! It keeps the ids whose seeded hashes are lowest, so neither the order of the files nor duplicates change it.

use crate::device::{Digest, DigestKey, IdKind, mix};

/// An id from an audience file, which makes a device a hit.
#[derive(Clone, Debug, PartialEq)]
pub struct AudienceId {
    pub digest: Digest,
    /// The id's kind and its raw text. They are kept only for a medium that takes no MD5.
    pub raw: Option<Box<(IdKind, String)>>,
}

/// A sample of up to `size` distinct ids, built from ids that are offered one at a time.
pub struct Sample {
    size: usize,
    seed: u64,
    /// The candidates, each with its hash. There are at most twice `size`.
    kept: Vec<(u64, DigestKey, AudienceId)>,
    /// A hash above this can no longer be among the lowest.
    threshold: u64,
}

impl Sample {
    pub fn new(size: usize, seed: u64) -> Self {
        Self { size, seed: mix(seed), kept: Vec::new(), threshold: u64::MAX }
    }

    pub fn offer(&mut self, digest: Digest, raw: Option<(IdKind, &str)>) {
        let key = digest.key();
        let hash = mix(key.fingerprint() ^ self.seed);
        if hash <= self.threshold {
            self.kept.push((hash, key, AudienceId { digest, raw: raw.map(|(kind, text)| (kind, text.into()).into()) }));
            if self.kept.len() > 2 * self.size {
                self.trim();
            }
        }
    }

    pub fn finish(mut self) -> Vec<AudienceId> {
        self.trim();
        self.kept.into_iter().map(|(.., id)| id).collect()
    }

    /// Keeps only the `size` distinct ids with the lowest hashes, and lowers the threshold to match.
    fn trim(&mut self) {
        self.kept.sort_unstable_by_key(|&(hash, key, _)| (hash, key));
        self.kept.dedup_by_key(|&mut (_, key, _)| key);
        if let Some(&(hash, ..)) = self.kept.get(self.size) {
            self.threshold = hash;
            self.kept.truncate(self.size);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(size: usize, seed: u64, numbers: impl Iterator<Item = u32>) -> Vec<AudienceId> {
        let mut sample = Sample::new(size, seed);
        for number in numbers {
            sample.offer(Digest::of(number.to_string()), None);
            assert!(sample.kept.len() <= 2 * size);
        }
        sample.finish()
    }

    #[test]
    fn the_seed_decides_the_sample_and_order_and_duplicates_do_not() {
        let plain = sample(50, 1, 0..1000);
        assert_eq!(plain.len(), 50);
        assert_eq!(plain, sample(50, 1, (0..1000).rev().chain(0..500)));
        assert_ne!(plain, sample(50, 2, 0..1000));
        assert_eq!(sample(50, 1, (0..3).cycle().take(1000)).len(), 3);
    }
}

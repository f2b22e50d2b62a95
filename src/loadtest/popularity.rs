//! How often each device of the pool is asked about: all in turn, or by Zipf's law.

use rand::{SeedableRng, rngs::Xoshiro256PlusPlus};
use rand_distr::{Distribution, Zipf};

use crate::device::mix;

/// The distribution of requests over the devices.
#[derive(Clone, Copy, Debug)]
pub struct Popularity {
    devices: usize,
    exponent: f64,
    zipf: Option<Zipf<f64>>,
    seed: u64,
}

impl Popularity {
    /// Device 0 is the most popular. With an exponent of 0, the devices are asked about in round-robin order.
    pub fn new(devices: usize, exponent: f64, seed: u64) -> Self {
        let zipf = Zipf::new(devices as f64, exponent).ok().filter(|_| exponent > 0.0);
        Self { devices, exponent, zipf, seed: mix(seed) }
    }

    pub fn devices(&self) -> usize {
        self.devices
    }

    /// Returns the device that a request asks about. That depends only on the seed and the request's number, so the
    /// sequence is the same for any number of threads, and in a request file.
    pub fn device(&self, request: u64) -> usize {
        match self.zipf {
            None => (request % self.devices as u64) as usize,
            Some(zipf) => {
                let rank = zipf.sample(&mut Xoshiro256PlusPlus::seed_from_u64(self.seed ^ mix(request)));
                (rank as usize).clamp(1, self.devices) - 1
            }
        }
    }

    /// Picks devices at random so that together they get this share of the *requests*, and returns a flag for each
    /// device. Picking each independently would not do: under a skew, the few most popular would decide the share.
    pub fn pick(&self, share: f64, random: &mut fastrand::Rng) -> Vec<bool> {
        let weights = || (1..=self.devices).map(|rank| (rank as f64).powf(-self.exponent));
        let mut left: f64 = weights().sum();
        let mut wanted = share * left;
        let pick = |weight: f64| {
            let excess_if_taken = weight - wanted;
            let lack_if_left = wanted - (left - weight);
            let is_picked = match excess_if_taken > 0.0 || lack_if_left > 0.0 {
                true => excess_if_taken < lack_if_left,
                false => random.f64() * left < wanted,
            };
            left -= weight;
            wanted -= if is_picked { weight } else { 0.0 };
            is_picked
        };
        weights().map(pick).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(popularity: Popularity, requests: u64) -> Vec<f64> {
        let mut counts = vec![0.0; popularity.devices];
        (0..requests).for_each(|request| counts[popularity.device(request)] += 1.0);
        counts
    }

    #[test]
    fn no_skew_goes_round_all_devices() {
        assert_eq!(counts(Popularity::new(7, 0.0, 1), 21), [3.0; 7]);
    }

    #[test]
    fn a_devices_share_follows_zipfs_law() {
        for exponent in [0.5, 1.0, 1.5] {
            let counts = counts(Popularity::new(100, exponent, 1), 200_000);
            let weight = |device: usize| (device as f64 + 1.0).powf(-exponent);
            let total: f64 = (0..100).map(weight).sum();
            for (device, count) in counts.into_iter().enumerate() {
                let expected = 200_000.0 * weight(device) / total;
                assert!((count - expected).abs() < 5.0 * expected.sqrt(), "{exponent}, {device}: {count}, {expected}");
            }
        }
    }

    #[test]
    fn a_seed_fixes_the_trace() {
        let trace = |seed| (0..50).map(|request| Popularity::new(1000, 1.0, seed).device(request)).collect::<Vec<_>>();
        assert_eq!(trace(1), trace(1));
        assert_ne!(trace(1), trace(2));
    }

    #[test]
    fn picked_devices_get_their_share_of_requests_whatever_the_skew() {
        for (seed, exponent) in [0.0, 0.8, 1.0, 1.3].into_iter().enumerate() {
            let popularity = Popularity::new(2000, exponent, seed as u64);
            let counts = counts(popularity, 100_000);
            for share in [0.0, 0.05, 0.33, 0.9, 1.0] {
                let picked = popularity.pick(share, &mut fastrand::Rng::with_seed(seed as u64));
                let got: f64 = counts.iter().zip(picked).filter(|(_, picked)| *picked).map(|(count, _)| count).sum();
                assert!((got / 100_000.0 - share).abs() < 0.01, "{exponent}, {share}: {got}");
            }
        }
    }
}

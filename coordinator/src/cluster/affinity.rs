//! Which executor is likeliest to have a remote split in its cache.
//!
//! This is rendezvous hashing: each pair of a split and an executor has a weight, and a split is at *home* where
//! its weight is greatest. An executor that joins or leaves moves only its own share of the splits. Weights
//! depend on addresses alone, so all coordinators agree on them, and a restart changes nothing.

use std::hash::{DefaultHasher, Hash, Hasher};

use linn_lake::data::Split;

use super::Source;

/// Enough of one scan's splits to tell which executors have most of them.
const SAMPLE: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Key(u64);

impl Key {
    /// `None` for a local file, which no executor caches.
    pub fn of(split: &Split) -> Option<Self> {
        linn_lake::local_path(&split.path).is_none().then(|| Self(hash((&split.path, split.start))))
    }

    pub fn weight(self, seed: u64) -> u64 {
        // The finalizer of SplitMix64.
        let mixed = self.0 ^ seed;
        let mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}

pub(super) fn seed(address: &str) -> u64 {
    hash(address)
}

/// The keys of some of a query's remote splits.
pub(super) fn sample(sources: &[Source]) -> Vec<Key> {
    let scans = sources.iter().map(Source::splits);
    scans.flat_map(|splits| splits.iter().step_by(splits.len() / SAMPLE + 1)).filter_map(Key::of).collect()
}

fn hash(value: impl Hash) -> u64 {
    // Unlike a map's hasher, this one is the same in every process of one version.
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

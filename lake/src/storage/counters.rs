//! What this process has asked of object stores and of its disk cache. Local files are not counted.

use std::sync::atomic::{AtomicU64, Ordering};

/// All but `cache_bytes` only grow.
#[derive(Clone, Copy, Debug, Default)]
pub struct StorageCounters {
    /// A request counts once however often it is retried.
    pub requests: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    /// Blocks that were on disk, or on their way for another reader.
    pub cache_hits: u64,
    pub cache_misses: u64,
    /// Blocks that could not be written, or did not read back as written.
    pub cache_errors: u64,
    pub cache_bytes: u64,
}

pub(super) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

pub(super) static REQUESTS: Counter = Counter(AtomicU64::new(0));
pub(super) static READ_BYTES: Counter = Counter(AtomicU64::new(0));
pub(super) static WRITTEN_BYTES: Counter = Counter(AtomicU64::new(0));
pub(super) static CACHE_HITS: Counter = Counter(AtomicU64::new(0));
pub(super) static CACHE_MISSES: Counter = Counter(AtomicU64::new(0));
pub(super) static CACHE_ERRORS: Counter = Counter(AtomicU64::new(0));

pub fn storage_counters() -> StorageCounters {
    StorageCounters {
        requests: REQUESTS.get(),
        read_bytes: READ_BYTES.get(),
        written_bytes: WRITTEN_BYTES.get(),
        cache_hits: CACHE_HITS.get(),
        cache_misses: CACHE_MISSES.get(),
        cache_errors: CACHE_ERRORS.get(),
        cache_bytes: super::cache::shared().map_or(0, |cache| cache.used_bytes()),
    }
}

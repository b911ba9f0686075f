//! Keeps the blocks of objects that were read last on the local disk.
//!
//! The cache is one file of equal slots. The file has no name, so it is gone with the process, however that
//! ends. The index is in memory, with a checksum for each block: one that cannot be written, or does not read
//! back as written, is fetched from the store as if there were no cache. A block's key holds the version of
//! its object, so it is never stale.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use linn_common::{Error, Result};
use parking_lot::Mutex;

use super::counters::{CACHE_ERRORS, CACHE_HITS, CACHE_MISSES};
use super::input::{LONGEST_REQUEST, joined};
use super::threads::network;
use super::{FileVersion, failure, in_place};

/// Small enough that a narrow column brings few of its neighbours' bytes along.
pub(super) const BLOCK: u64 = 256 << 10;

static SHARED: OnceLock<Arc<DiskCache>> = OnceLock::new();
static FOLDER: OnceLock<PathBuf> = OnceLock::new();

/// Gives this process a cache of at most `bytes` in `folder`. With 0 it has none; a second call does nothing.
/// The parts of uploads wait in that folder too, since the temporary one is often in memory.
pub fn start_cache(folder: &Path, bytes: u64) -> Result<()> {
    let unusable = |error| failure("keep the cache in", folder, error);
    std::fs::create_dir_all(folder).map_err(unusable)?;
    FOLDER.get_or_init(|| folder.to_owned());
    if bytes >= BLOCK && shared().is_none() {
        let file = tempfile::tempfile_in(folder).map_err(unusable)?;
        SHARED.get_or_init(|| DiskCache::new(file, bytes));
    }
    Ok(())
}

pub(super) fn folder() -> &'static Path {
    FOLDER.get_or_init(std::env::temp_dir)
}

pub(super) fn shared() -> Option<&'static Arc<DiskCache>> {
    SHARED.get()
}

/// An object, and the number of a block in it.
type Key = (FileVersion, u64);
type Download = BoxFuture<'static, Result<Bytes>>;

pub(super) struct DiskCache {
    file: File,
    slots: u64,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    /// With the time of the last use.
    blocks: HashMap<Key, (Arc<Block>, u64)>,
    by_last_use: BTreeMap<u64, Key>,
    clock: u64,
    /// The download that will bring each block, and the offset in the object at which that starts.
    loading: HashMap<Key, (Shared<Download>, u64)>,
    /// The slots from this one on have never been used.
    fresh: u64,
    free: Arc<Mutex<Vec<u64>>>,
}

/// Its slot is not used again while anyone still reads it.
struct Block {
    slot: u64,
    length: usize,
    checksum: u32,
    free: Arc<Mutex<Vec<u64>>>,
}

impl Drop for Block {
    fn drop(&mut self) {
        self.free.lock().push(self.slot);
    }
}

/// Where the bytes of a run of blocks come from.
enum Piece {
    Stored(Arc<Block>),
    Awaited(Shared<Download>, u64),
    Fetched(Shared<Download>),
}

impl DiskCache {
    pub fn new(file: File, bytes: u64) -> Arc<Self> {
        Arc::new(Self { file, slots: bytes / BLOCK, index: Mutex::default() })
    }

    pub fn used_bytes(&self) -> u64 {
        self.index.lock().blocks.len() as u64 * BLOCK
    }

    /// `range` is not empty, and lies within the object.
    pub async fn read(
        self: &Arc<Self>,
        object: &FileVersion,
        range: Range<u64>,
        download: impl Fn(Range<u64>) -> Download,
    ) -> Result<Bytes> {
        let mut parts = Vec::new();
        for (covered, piece) in self.plan(object, &range, &download)? {
            let wanted = covered.start.max(range.start)..covered.end.min(range.end);
            let found = match piece {
                Piece::Stored(block) => self
                    .load(&block, (object.clone(), covered.start / BLOCK))
                    .map(|bytes| (bytes, covered.start)),
                // Another reader's download may have failed for a reason of its own, such as its credentials.
                Piece::Awaited(bytes, start) => bytes.await.ok().map(|bytes| (bytes, start)),
                Piece::Fetched(bytes) => Some((bytes.await?, covered.start)),
            };
            parts.push(match found {
                Some((bytes, start)) => {
                    bytes.slice((wanted.start - start) as usize..(wanted.end - start) as usize)
                }
                None => download(wanted).await?,
            });
        }
        // A slice would keep its whole blocks in memory, beyond what its reader has accounted for.
        Ok(if parts.len() == 1 { Bytes::copy_from_slice(&parts[0]) } else { joined(parts) })
    }

    /// Starts a download for each run of blocks that is neither here nor on its way.
    fn plan(
        self: &Arc<Self>,
        object: &FileVersion,
        range: &Range<u64>,
        download: &impl Fn(Range<u64>) -> Download,
    ) -> Result<Vec<(Range<u64>, Piece)>> {
        let network = network()?;
        let key = |number| (object.clone(), number);
        let bytes_of = |numbers: Range<u64>| numbers.start * BLOCK..object.size.min(numbers.end * BLOCK);
        let (mut next, end) = (range.start / BLOCK, range.end.div_ceil(BLOCK));
        let (mut index, mut pieces) = (self.index.lock(), Vec::new());
        while next < end {
            let first = next;
            next += 1;
            let awaited =
                index.loading.get(&key(first)).cloned().map(|(bytes, at)| Piece::Awaited(bytes, at));
            if let Some(piece) = index.touch(&key(first)).map(Piece::Stored).or(awaited) {
                CACHE_HITS.add(1);
                pieces.push((bytes_of(first..next), piece));
                continue;
            }
            let is_known = |key: &Key| index.blocks.contains_key(key) || index.loading.contains_key(key);
            while next < end.min(first + LONGEST_REQUEST / BLOCK) && !is_known(&key(next)) {
                next += 1;
            }
            CACHE_MISSES.add(next - first);
            // It runs to its end even if this reader leaves, since others may wait for it.
            let keys: Vec<Key> = (first..next).map(key).collect();
            let task = network.spawn(self.clone().fill(keys.clone(), download(bytes_of(first..next))));
            let bytes = task.map(|ended| ended.map_err(|_| Error::internal("a download panicked"))?);
            let bytes = bytes.boxed().shared();
            index.loading.extend(keys.into_iter().map(|key| (key, (bytes.clone(), first * BLOCK))));
            pieces.push((bytes_of(first..next), Piece::Fetched(bytes)));
        }
        Ok(pieces)
    }

    async fn fill(self: Arc<Self>, keys: Vec<Key>, download: Download) -> Result<Bytes> {
        let outcome = download.await;
        if let Ok(bytes) = &outcome {
            let blocks = keys.iter().zip(bytes.chunks(BLOCK as usize));
            in_place(|| blocks.for_each(|(key, bytes)| self.store(key, bytes)));
        }
        let mut index = self.index.lock();
        for key in &keys {
            index.loading.remove(key);
        }
        outcome
    }

    fn store(&self, key: &Key, bytes: &[u8]) {
        let checksum = crc32fast::hash(bytes);
        let mut index = self.index.lock();
        let Some(slot) = index.take_slot(self.slots) else { return };
        let block = Block { slot, length: bytes.len(), checksum, free: index.free.clone() };
        drop(index);
        let written = self.file.write_all_at(bytes, slot * BLOCK);
        let mut index = self.index.lock();
        match written {
            Ok(()) => index.insert(key.clone(), Arc::new(block)),
            Err(error) => {
                CACHE_ERRORS.add(1);
                tracing::debug!(%error, "cannot write to the cache");
                // On a full disk, the next block can still take over the space of an old one.
                drop(block);
                index.evict();
            }
        }
    }

    fn load(&self, block: &Block, key: Key) -> Option<Bytes> {
        let mut bytes = vec![0; block.length];
        let is_read = self.file.read_exact_at(&mut bytes, block.slot * BLOCK).is_ok();
        if is_read && crc32fast::hash(&bytes) == block.checksum {
            return Some(bytes.into());
        }
        CACHE_ERRORS.add(1);
        tracing::warn!("a block of the cache is damaged, and is read from the store");
        self.index.lock().remove(&key);
        None
    }
}

impl Index {
    fn touch(&mut self, key: &Key) -> Option<Arc<Block>> {
        let block = self.blocks.get(key)?.0.clone();
        self.insert(key.clone(), block.clone());
        Some(block)
    }

    fn insert(&mut self, key: Key, block: Arc<Block>) {
        self.remove(&key);
        self.clock += 1;
        self.by_last_use.insert(self.clock, key.clone());
        self.blocks.insert(key, (block, self.clock));
    }

    fn remove(&mut self, key: &Key) {
        if let Some((_, last_use)) = self.blocks.remove(key) {
            self.by_last_use.remove(&last_use);
        }
    }

    /// Forgets the block that was used longest ago.
    fn evict(&mut self) -> Option<()> {
        let (_, key) = self.by_last_use.pop_first()?;
        self.blocks.remove(&key).map(drop)
    }

    /// `None` if every slot is being read or written.
    fn take_slot(&mut self, slots: u64) -> Option<u64> {
        loop {
            if let Some(slot) = self.free.lock().pop() {
                return Some(slot);
            }
            if self.fresh < slots {
                self.fresh += 1;
                return Some(self.fresh - 1);
            }
            self.evict()?;
        }
    }
}

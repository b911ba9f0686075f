//! Decoded delete files: a small cache for the process, and those that one scan is using.
//!
//! Scans that miss the same file at once decode it once. What a scan uses is counted against its query, and
//! stays from one split to the next, so a file too large for the cache is not decoded again for each.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::FieldRef;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use linn_common::Result;
use moka::future::Cache;
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::equality::Keys;
use super::positions;
use crate::data::decode::shared;
use crate::data::{DeleteFile, DeleteKind, MappedField};
use crate::storage::{FileVersion, Storage, naming};

const CACHE_BYTES: u64 = 64 << 20;
const PARALLEL_LOADS: usize = 16;

/// The version tells apart stores that have buckets of one name.
static CACHE: LazyLock<Cache<(FileVersion, Wanted), Arc<Decoded>>> = LazyLock::new(|| {
    let weigh = |_: &_, decoded: &Arc<Decoded>| (decoded.bytes() + 512).try_into().unwrap_or(u32::MAX);
    Cache::builder().max_capacity(CACHE_BYTES).weigher(weigh).build()
});

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Wanted {
    pub file: DeleteFile,
    /// The compared fields, in the types that they have now.
    pub keys: Vec<FieldRef>,
}

pub(super) enum Decoded {
    Vector(Arc<RoaringTreemap>),
    ByFile(HashMap<String, Arc<RoaringTreemap>>),
    Keys(Keys),
}

impl Decoded {
    fn bytes(&self) -> usize {
        match self {
            Self::Vector(positions) => positions.serialized_size(),
            Self::ByFile(files) => {
                files.iter().map(|(path, positions)| positions::bytes(path, positions)).sum()
            }
            Self::Keys(keys) => keys.bytes(),
        }
    }
}

/// Memory that is counted, unless the scan has no query.
#[derive(Default)]
pub(super) struct Counted(Option<MemoryReservation>);

impl Counted {
    pub fn resize(&self, bytes: usize) -> Result<()> {
        Ok(self.0.as_ref().map_or(Ok(()), |memory| memory.try_resize(bytes))?)
    }

    fn another(&self) -> Self {
        Self(self.0.as_ref().map(MemoryReservation::new_empty))
    }
}

pub(super) struct Held {
    pub decoded: Arc<Decoded>,
    _memory: Counted,
}

/// The delete files of a scan's latest splits.
#[derive(Default)]
pub struct HeldDeletes {
    memory: Counted,
    files: Mutex<HashMap<Wanted, Arc<Held>>>,
}

impl HeldDeletes {
    pub fn new(memory: MemoryReservation) -> Self {
        Self { memory: Counted(Some(memory)), files: Mutex::default() }
    }

    /// In the order given. Lets go of the files that no split is using.
    pub(super) async fn take(
        &self,
        storage: &Storage,
        mapping: &[MappedField],
        wanted: &[Wanted],
    ) -> Result<Vec<Arc<Held>>> {
        let loads: Vec<_> = {
            let mut files = self.files.lock();
            let known: Vec<_> = wanted.iter().map(|wanted| files.get(wanted).cloned()).collect();
            files.retain(|_, held| Arc::strong_count(held) > 1);
            wanted
                .iter()
                .zip(known)
                .map(|(wanted, known)| self.hold(storage, mapping, wanted, known).boxed())
                .collect()
        };
        stream::iter(loads).buffered(PARALLEL_LOADS).try_collect().await
    }

    async fn hold(
        &self,
        storage: &Storage,
        mapping: &[MappedField],
        wanted: &Wanted,
        known: Option<Arc<Held>>,
    ) -> Result<Arc<Held>> {
        if let Some(known) = known {
            return Ok(known);
        }
        let decoded = load(storage, mapping, wanted, self.memory.another()).await?;
        let mut files = self.files.lock();
        if let Some(meanwhile) = files.get(wanted) {
            return Ok(meanwhile.clone());
        }
        let memory = self.memory.another();
        memory.resize(decoded.bytes())?;
        let held = Arc::new(Held { decoded, _memory: memory });
        files.insert(wanted.clone(), held.clone());
        Ok(held)
    }
}

async fn load(
    storage: &Storage,
    mapping: &[MappedField],
    wanted: &Wanted,
    memory: Counted,
) -> Result<Arc<Decoded>> {
    let DeleteFile { path, file_size, .. } = &wanted.file;
    let input =
        storage.open(path, Some(*file_size), Arc::default()).await.map_err(|error| naming(path, error))?;
    let key = (input.version().clone(), wanted.clone());
    if let Some(decoded) = CACHE.get(&key).await {
        return Ok(decoded);
    }
    let (storage, mapping, Wanted { file, keys }) = (storage.clone(), mapping.to_vec(), wanted.clone());
    let decode = async move {
        Ok(Arc::new(match &file.kind {
            DeleteKind::Vector(bytes) => {
                let positions =
                    input.read(bytes.clone()).await.and_then(|blob| positions::decode_vector(&blob));
                Decoded::Vector(positions.map_err(|error| naming(&file.path, error))?.into())
            }
            DeleteKind::Positions => Decoded::ByFile(positions::read(&storage, &file, &memory).await?),
            DeleteKind::Equality(_) => {
                Decoded::Keys(Keys::read(&storage, &file, &keys, mapping, &memory).await?)
            }
        }))
    };
    shared(CACHE.try_get_with(key, decode)).await
}

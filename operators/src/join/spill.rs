//! Joins sides that do not fit in memory: both are split on disk by a hash of the keys, and each pair of parts
//! is joined alone. A row's matches are all in its own pair, so this serves every kind of join.
//!
//! A build part that is still too large is split again, by another hash. What is left after that, as the
//! rows of a single key are, is for [`super::chunks`].

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::{Error, Result};

use super::build::Build;
use super::layout::Layout;
use crate::BatchStream;
use crate::disk::{SpillWriter, Spilled};
use crate::filter::Publisher;
use crate::keys::KeyColumn;
use crate::node::Scope;
use crate::words::hashes;

const PARTS: usize = 16;

/// How often a build side is split. That allows for 4,096 times the memory.
pub(super) const LEVELS: u32 = 3;

/// Apart from the seeds of the hash tables, which would otherwise get only similar hashes.
const FIRST_SEED: u64 = 1 << 32;

#[derive(Clone)]
pub(crate) struct Parts {
    files: Vec<Spilled>,
    /// How often these rows were split before.
    level: u32,
}

pub(super) async fn split_build(
    rows: BatchStream,
    layout: &Layout,
    level: u32,
    scope: &Scope,
) -> Result<Parts> {
    let keys = |batch: &RecordBatch| {
        let mut keys = Vec::new();
        for key in &layout.keys {
            KeyColumn::append(&mut keys, batch.column(key.build), key.nulls_equal)?;
        }
        Ok(keys)
    };
    Ok(Parts { files: split(rows, &layout.stored_schema, keys, layout, level, scope).await?, level })
}

pub(super) fn join_parts(layout: Arc<Layout>, build: Parts, probe: BatchStream, scope: Scope) -> BatchStream {
    let Parts { files, level } = build;
    let pairs = async move {
        let keys = |batch: &RecordBatch| layout.probe_keys(batch);
        let probe = split(probe, &layout.probe_schema, keys, &layout, level, &scope).await?;
        let joined = stream::iter(files.into_iter().zip(probe)).then(move |(build, probe)| {
            let (layout, scope) = (layout.clone(), scope.clone());
            async move {
                let publisher = Publisher::new(&[], &scope);
                let build =
                    Build::read(build.read(), layout.clone(), publisher, scope.clone(), level + 1).await?;
                super::join(layout, build, probe.read(), scope)
            }
        });
        Ok::<_, Error>(joined.try_flatten())
    };
    stream::once(pairs).try_flatten().boxed()
}

async fn split(
    mut rows: BatchStream,
    schema: &SchemaRef,
    keys: impl Fn(&RecordBatch) -> Result<Vec<KeyColumn>>,
    layout: &Layout,
    level: u32,
    scope: &Scope,
) -> Result<Vec<Spilled>> {
    let mut files: Vec<_> =
        (0..PARTS).map(|_| SpillWriter::new(schema, &scope.task, &layout.counters)).collect();
    let mut dealt = 0;
    while let Some(batch) = rows.try_next().await? {
        let hashes = hashes(FIRST_SEED + u64::from(level), &keys(&batch)?, batch.num_rows());
        let mut parts = vec![Vec::<u32>::new(); PARTS];
        for (row, &hash) in hashes.words.iter().enumerate() {
            // A row whose NULL matches nothing can go anywhere, and all such rows together might not fit.
            dealt += usize::from(!hashes.can_match(row));
            let part = if hashes.can_match(row) { (hash >> 32) as usize } else { dealt };
            parts[part % PARTS].push(row as u32);
        }
        for (file, part) in files.iter_mut().zip(parts) {
            file.write(&take_record_batch(&batch, &UInt32Array::from(part))?)?;
        }
        scope.slice.breathe().await;
    }
    files.into_iter().map(SpillWriter::finish).collect()
}

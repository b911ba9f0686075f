//! The parts of maintenance that grow with the number of a table's files, in pieces that any executor can do.
//!
//! Chores reach executors as the rows of an ordinary job, whose sinks do them. Each may be done twice.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use async_trait::async_trait;
use datafusion::execution::memory_pool::MemoryReservation;
use linn_common::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::data::{SinkReport, SinkSpec};
use crate::iceberg::maintenance::live_files;
use crate::storage::{self, Storage};
use crate::write::several;

const MANIFESTS_PER_CHORE: usize = 16;
/// The most that S3 takes in one request.
const DELETES_PER_CHORE: usize = 1000;

/// Runs a job for `lake`.
#[async_trait]
pub trait Crew: Sync {
    /// Feeds each batch to one of the sinks, and returns their reports.
    async fn run(&self, chores: Vec<RecordBatch>, sink: &SinkSpec) -> Result<Vec<Vec<u8>>>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChoreSpec {
    pub(crate) storage: Storage,
    /// The table's folder.
    pub(crate) location: String,
}

#[derive(Serialize, Deserialize)]
enum Chore {
    /// Reports the live files of manifests. Each comes with the number of those that its list claims.
    Read(Vec<(String, u64)>),
    Delete(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    Data,
    PositionDeletes,
    EqualityDeletes,
    Manifest,
    ManifestList,
    Statistics,
}

/// A file that a snapshot leads to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FoundFile {
    pub location: String,
    pub kind: FileKind,
    pub bytes: u64,
}

/// A file may be in the result more than once.
pub(crate) async fn read_manifests(
    crew: &dyn Crew,
    spec: &ChoreSpec,
    manifests: &[(String, u64)],
) -> Result<Vec<FoundFile>> {
    run(crew, spec, manifests.chunks(MANIFESTS_PER_CHORE).map(|some| Chore::Read(some.to_vec())).collect())
        .await
}

pub(crate) async fn delete_files(crew: &dyn Crew, spec: &ChoreSpec, locations: &[String]) -> Result<()> {
    let chores = locations.chunks(DELETES_PER_CHORE).map(|some| Chore::Delete(some.to_vec()));
    run(crew, spec, chores.collect()).await.map(drop)
}

async fn run(crew: &dyn Crew, spec: &ChoreSpec, chores: Vec<Chore>) -> Result<Vec<FoundFile>> {
    if chores.is_empty() {
        return Ok(Vec::new());
    }
    let batch = |chore: Chore| {
        let bytes = serde_json::to_vec(&chore).map_err(|error| Error::internal(error.to_string()))?;
        Ok(RecordBatch::try_from_iter([("chore", Arc::new(BinaryArray::from_iter_values([bytes])) as _)])?)
    };
    let batches = chores.into_iter().map(batch).collect::<Result<_>>()?;
    let reports = crew.run(batches, &SinkSpec::Chores(spec.clone())).await?;
    storage::blocking(move || {
        let mut found = Vec::new();
        for report in reports {
            found.extend(SinkReport::from_bytes(&report)?.found);
        }
        Ok(found)
    })
    .await
}

/// The sink's side.
pub(crate) struct ChoreRunner {
    storage: Storage,
    /// Manifests of neighbouring snapshots mostly list the same files.
    found: HashMap<String, (FileKind, u64)>,
    memory: MemoryReservation,
}

impl ChoreRunner {
    pub fn new(spec: &ChoreSpec, memory: MemoryReservation) -> Self {
        Self { storage: spec.storage.clone(), found: HashMap::new(), memory }
    }

    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let unreadable = || Error::internal("a chore cannot be decoded");
        let chores = batch.columns().first().and_then(|column| column.as_binary_opt::<i32>());
        for bytes in chores.ok_or_else(unreadable)?.iter().flatten() {
            match serde_json::from_slice(bytes).map_err(|_| unreadable())? {
                Chore::Delete(locations) => self.storage.delete(&locations).await?,
                Chore::Read(manifests) => {
                    let reads =
                        manifests.iter().map(|(location, count)| live_files(&self.storage, location, *count));
                    for FoundFile { location, kind, bytes } in
                        several(reads.collect()).await?.into_iter().flatten()
                    {
                        // The report is a second copy.
                        let size = 2 * (location.len() + size_of::<FoundFile>());
                        if self.found.insert(location, (kind, bytes)).is_none() {
                            self.memory.try_grow(size)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    pub fn finish(self) -> SinkReport {
        let found =
            self.found.into_iter().map(|(location, (kind, bytes))| FoundFile { location, kind, bytes });
        SinkReport { found: found.collect(), ..SinkReport::default() }
    }
}

//! Temporary files of batches. A file is removed when the last handle to it is dropped.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SpillFile;
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::{Error, Result};

use crate::BatchStream;
use crate::meter::Counters;
use crate::node::{Scope, Task};

/// Appends a batch or, given none, finishes the file. DataFusion's writer has no public name.
type Append = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<Arc<dyn SpillFile>>> + Send>;

pub(crate) struct SpillWriter {
    disk: SpillManager,
    /// Made for the first rows.
    append: Option<Append>,
    metrics: SpillMetrics,
    counters: Arc<Counters>,
    batches: usize,
}

impl SpillWriter {
    pub fn new(schema: &SchemaRef, task: &Task, counters: &Arc<Counters>) -> Self {
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let disk = SpillManager::new(task.context.runtime_env(), metrics.clone(), schema.clone());
        Self { disk, append: None, metrics, counters: counters.clone(), batches: 0 }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let append = match &mut self.append {
            Some(append) => append,
            unopened => {
                let mut file = self.disk.create_in_progress_file("spilling")?;
                unopened.insert(Box::new(move |batch| {
                    Ok(match batch {
                        Some(batch) => file.append_batch(batch).map(|_| None)?,
                        None => file.finish()?,
                    })
                }))
            }
        };
        self.batches += 1;
        append(Some(batch)).map(drop)
    }

    pub fn finish(self) -> Result<Spilled> {
        let file = self.append.map(|mut append| append(None)).transpose()?.flatten();
        self.counters.spilled_bytes.fetch_add(self.metrics.spilled_bytes.value() as u64, Relaxed);
        Ok(Spilled { disk: self.disk, file, batches: self.batches })
    }
}

/// Rows on disk, which can be read any number of times.
#[derive(Clone)]
pub(crate) struct Spilled {
    disk: SpillManager,
    file: Option<Arc<dyn SpillFile>>,
    batches: usize,
}

impl Spilled {
    /// Writes all of `rows`.
    pub async fn of(
        mut rows: BatchStream,
        schema: &SchemaRef,
        scope: &Scope,
        counters: &Arc<Counters>,
    ) -> Result<Self> {
        let mut file = SpillWriter::new(schema, &scope.task, counters);
        while let Some(batch) = rows.try_next().await? {
            file.write(&batch)?;
            scope.slice.breathe().await;
        }
        file.finish()
    }

    /// How many batches each reading gives. None of them is empty.
    pub fn batches(&self) -> usize {
        self.batches
    }

    pub fn read(self) -> BatchStream {
        let opened =
            stream::iter(self.file).map(move |file| self.disk.read_spill_as_stream_unbuffered(file, None));
        opened.try_flatten().map_err(Error::from).boxed()
    }
}

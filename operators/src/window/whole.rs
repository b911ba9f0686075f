//! Gathers each window partition, in memory while it fits and on disk from then on.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{concat, concat_batches};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::Result;

use super::spilled::PartitionWriter;
use super::{Runs, Window};
use crate::BatchStream;
use crate::batch::{assemble, cast_exactly, compact_batch, no_rows};
use crate::node::{Producer, Scope};

/// While a partition is evaluated, DataFusion holds this much for each row's value.
const VALUE_BYTES: usize = size_of::<datafusion::common::ScalarValue>();

pub(super) struct WholePartitions {
    window: Arc<Window>,
    scope: Scope,
    input: Option<BatchStream>,
    partitions: Runs,
    /// The rows so far of the last window partition, which the next batch may continue.
    held: Vec<RecordBatch>,
    memory: MemoryReservation,
    /// Has those rows instead, once they have not fitted.
    spilled: Option<PartitionWriter>,
    finished: BatchStream,
    /// The first rows of the next window partition. They ask for memory once `finished` has given its own back.
    waiting: Option<RecordBatch>,
}

impl Producer for WholePartitions {
    async fn produce(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(batch) = self.finished.try_next().await? {
            return Ok(Some(batch));
        }
        self.finished = stream::empty().boxed();
        if let Some(batch) = self.waiting.take() {
            self.hold(batch).await?;
        }
        let Some(input) = &mut self.input else { return Ok(None) };
        let Some(batch) = input.try_next().await? else {
            self.input = None;
            self.finished = self.end_partition().await?;
            return Ok(Some(no_rows()));
        };
        let starts = self.partitions.starts(&batch)?;
        let (Some(&first), Some(&last)) = (starts.first(), starts.last()) else {
            return self.hold(batch).await.map(|()| Some(no_rows()));
        };
        self.hold(batch.slice(0, first)).await?;
        let ended = self.end_partition().await?;
        let within = self
            .evaluate(
                batch.slice(first, last - first),
                starts.windows(2).map(|run| run[1] - run[0]).collect(),
            )
            .await?;
        self.finished = ended.chain(stream::iter([Ok(within)])).boxed();
        self.waiting = Some(batch.slice(last, batch.num_rows() - last));
        Ok(Some(no_rows()))
    }
}

impl WholePartitions {
    pub fn new(window: Arc<Window>, input: BatchStream, scope: &Scope) -> Self {
        Self {
            partitions: Runs::new(window.partition_by.clone()),
            window,
            scope: scope.clone(),
            input: Some(input),
            held: Vec::new(),
            memory: scope.task.reserve_spillable("window partition"),
            spilled: None,
            finished: stream::empty().boxed(),
            waiting: None,
        }
    }

    async fn hold(&mut self, batch: RecordBatch) -> Result<()> {
        let batch = compact_batch(batch)?;
        if let Some(spilled) = &mut self.spilled {
            return spilled.write(&batch);
        }
        // Once for the batch, and once for its copy when the partition is put together.
        let fits =
            self.memory.try_grow(2 * get_record_batch_memory_size(&batch) + VALUE_BYTES * batch.num_rows());
        self.held.push(batch);
        if fits.is_err() {
            let spilled = self.spilled.insert(PartitionWriter::new(&self.window, &self.scope));
            for batch in self.held.drain(..) {
                spilled.write(&batch)?;
                self.scope.slice.breathe().await;
            }
            self.memory.free();
        }
        Ok(())
    }

    /// The rows of the last window partition, with the functions' values. The stream holds their memory.
    async fn end_partition(&mut self) -> Result<BatchStream> {
        if let Some(spilled) = self.spilled.take() {
            return spilled.evaluate(self.window.clone(), self.scope.clone());
        }
        let rows = concat_batches(self.window.input.schema(), &std::mem::take(&mut self.held))?;
        let lengths = vec![rows.num_rows()];
        let (evaluated, memory) = (self.evaluate(rows, lengths).await?, self.memory.take());
        memory.resize(get_record_batch_memory_size(&evaluated).min(memory.size()));
        let batches = stream::iter([evaluated]).map(move |batch| {
            let _held = &memory;
            Ok(batch)
        });
        Ok(batches.boxed())
    }

    /// `batch` is whole window partitions of these lengths.
    async fn evaluate(&mut self, batch: RecordBatch, lengths: Vec<usize>) -> Result<RecordBatch> {
        if batch.num_rows() == 0 {
            return Ok(no_rows());
        }
        let (window, slice) = (&self.window, &self.scope.slice);
        let mut columns = batch.columns().to_vec();
        for (call, reaggregated) in window.calls.iter().zip(&window.reaggregated) {
            let data_type = window.offered.field(columns.len()).data_type();
            let (mut pieces, mut start) = (Vec::with_capacity(lengths.len()), 0);
            for &length in &lengths {
                let rows = batch.slice(start, length);
                let values = match reaggregated {
                    Some(function) => function.evaluate(&rows, slice).await?,
                    None => call.compiled.evaluate(&rows)?,
                };
                pieces.push(cast_exactly(values, data_type)?);
                start += length;
                slice.breathe().await;
            }
            columns.push(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
        }
        assemble(&window.offered, columns, batch.num_rows())
    }
}

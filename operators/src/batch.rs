//! Making, trimming and merging batches. All of it keeps the row count of a batch with no columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{BatchCoalescer, CastOptions, cast_with_options};
use arrow::datatypes::{ByteViewType, DataType, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use linn_common::{Error, Result};

use crate::BatchStream;
use crate::node::Producer;

/// The number of rows that operators aim for in a batch.
pub(crate) const BATCH_ROWS: usize = 8192;

/// Below this, the fixed cost of a batch in each later operator is more than the cost of copying it.
const SMALL_BATCH_ROWS: usize = 512;

/// After so many batches, rows that wait for company go alone: a LIMIT may need no more than them.
const COALESCE_PATIENCE: usize = 128;

pub(crate) fn cast_exactly(column: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if column.data_type() == to {
        return Ok(column);
    }
    Ok(cast_with_options(&column, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// A batch of `schema`. A column of another type, such as a string that is not a view, is cast.
pub(crate) fn assemble(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    if columns.len() != schema.fields().len() {
        let (found, declared) = (columns.len(), schema.fields().len());
        return Err(Error::internal(format!(
            "an operator gave {found} columns where the plan has {declared}"
        )));
    }
    let columns = columns.into_iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast_exactly(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)?)
}

/// The same columns under `schema`, by position.
pub(crate) fn conform(batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if Arc::ptr_eq(batch.schema_ref(), schema) {
        return Ok(batch);
    }
    let (_, columns, rows) = batch.into_parts();
    assemble(schema, columns, rows)
}

/// The columns at `positions`, under `schema`.
pub(crate) fn select(batch: &RecordBatch, positions: &[usize], schema: &SchemaRef) -> Result<RecordBatch> {
    let columns: Option<Vec<_>> = positions.iter().map(|&at| batch.columns().get(at).cloned()).collect();
    assemble(schema, columns.ok_or_else(|| Error::internal("a batch lacks a column"))?, batch.num_rows())
}

pub(crate) fn map_batches(
    rows: BatchStream,
    mut change: impl FnMut(RecordBatch) -> Result<RecordBatch> + Send + 'static,
) -> BatchStream {
    rows.map(move |batch| change(batch?)).boxed()
}

pub(crate) fn select_all(rows: BatchStream, positions: Vec<usize>, schema: SchemaRef) -> BatchStream {
    map_batches(
        rows,
        move |batch| if batch.num_rows() == 0 { Ok(batch) } else { select(&batch, &positions, &schema) },
    )
}

/// Copies the strings of a view array that keeps far more bytes alive than it shows.
pub(crate) fn compact(column: &ArrayRef) -> ArrayRef {
    fn compact_views<T: ByteViewType>(views: &GenericByteViewArray<T>) -> Option<ArrayRef> {
        let held: usize = views.data_buffers().iter().map(|buffer| buffer.capacity().max(buffer.len())).sum();
        (held > 0 && held > 2 * views.total_buffer_bytes_used()).then(|| Arc::new(views.gc()) as ArrayRef)
    }
    let compacted = match column.data_type() {
        DataType::Utf8View => compact_views(column.as_string_view()),
        DataType::BinaryView => compact_views(column.as_binary_view()),
        _ => None,
    };
    compacted.unwrap_or_else(|| column.clone())
}

pub(crate) fn compact_batch(batch: RecordBatch) -> Result<RecordBatch> {
    assemble(batch.schema_ref(), batch.columns().iter().map(compact).collect(), batch.num_rows())
}

/// A batch that only lets the thread go. It has no columns either.
pub(crate) fn no_rows() -> RecordBatch {
    RecordBatch::new_empty(Arc::new(Schema::empty()))
}

/// Merges small batches, in order, and passes the others on as they are.
pub(crate) fn coalesce(rows: BatchStream, schema: SchemaRef) -> BatchStream {
    let buffer =
        BatchCoalescer::new(schema, BATCH_ROWS / 2).with_biggest_coalesce_batch_size(Some(SMALL_BATCH_ROWS));
    Coalesce { rows: Some(rows), buffer, waited: 0 }.into_stream()
}

struct Coalesce {
    rows: Option<BatchStream>,
    buffer: BatchCoalescer,
    waited: usize,
}

impl Producer for Coalesce {
    async fn produce(&mut self) -> Result<Option<RecordBatch>> {
        if !self.buffer.has_completed_batch() {
            let Some(rows) = &mut self.rows else { return Ok(None) };
            match rows.try_next().await? {
                Some(batch) if batch.num_rows() == 0 => {}
                Some(batch) if batch.num_rows() > SMALL_BATCH_ROWS && self.buffer.is_empty() => {
                    return Ok(Some(batch));
                }
                Some(batch) => self.buffer.push_batch(batch)?,
                None => self.rows = None,
            }
            self.waited += 1;
            if self.rows.is_none() || self.waited >= COALESCE_PATIENCE {
                self.buffer.finish_buffered_batch()?;
            }
        }
        let Some(batch) = self.buffer.next_completed_batch() else { return Ok(Some(no_rows())) };
        self.waited = 0;
        Ok(Some(batch))
    }
}

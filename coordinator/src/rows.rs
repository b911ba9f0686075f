//! A result on its way to the client.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use linn_common::Result;
use tokio_util::sync::CancellationToken;

/// It ends without an error only after the last row. The query runs no faster than this is read, and dropping
/// it cancels the query.
pub struct Rows {
    schema: SchemaRef,
    batches: BoxStream<'static, Result<RecordBatch>>,
    cancel: CancellationToken,
}

impl Rows {
    pub(crate) fn new(
        schema: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
        cancel: CancellationToken,
    ) -> Self {
        Self { schema, batches, cancel }
    }

    /// A result that is already complete.
    pub(crate) fn of(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), stream::iter([Ok(batch)]).boxed(), CancellationToken::new())
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// Returns the same rows, once the first are at hand or it is known that there are none.
    pub(crate) async fn with_first_batch(mut self) -> Result<Self> {
        let first = self.next().await.transpose()?;
        let rest = std::mem::replace(&mut self.batches, stream::empty().boxed());
        if let Some(first) = first {
            self.batches = stream::iter([Ok(first)]).chain(rest).boxed();
        }
        Ok(self)
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

/// The same values under the names and types of `schema`.
pub(crate) fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let exact = CastOptions { safe: false, ..Default::default() };
    let columns = (batch.columns().iter().zip(schema.fields()))
        .map(|(column, field)| cast_with_options(column, field.data_type(), &exact))
        .collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

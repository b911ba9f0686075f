//! Rows that a client uploads while a plan reads them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt};
use linn_common::Result;
use linn_operators::BatchStream;
use tokio::sync::Mutex;

/// Each batch goes to the first partition that asks, so no more are in memory than there are partitions.
#[derive(Clone)]
pub struct Feed(Arc<Mutex<Fuse<BatchStream>>>);

impl Feed {
    /// Each batch has all the table's columns. An error fails the query.
    pub fn new(batches: BatchStream) -> Self {
        Self(Arc::new(Mutex::new(batches.fuse())))
    }

    pub(crate) async fn next(&self) -> Result<Option<RecordBatch>> {
        self.0.lock().await.try_next().await
    }
}

//! What a stage's operators need from the executor that runs them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::execution::TaskContext;
use futures::stream::BoxStream;
use linn_common::Result;
use linn_lake::data::{ScanSpec, SinkSpec, Split};

use crate::RuntimeFilter;

/// Rows, a batch at a time. It is not polled again after an error or its end.
pub type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// One piece of a scan's input.
#[expect(clippy::large_enum_variant, reason = "nearly all are splits, and none is stored")]
pub enum ScanInput {
    Split(Split),
    /// Rows with all the table's columns, by position. The scan applies its columns and filters.
    Rows(RecordBatch),
}

/// One task's view of its executor. Only the `async` methods may wait.
///
/// The streams that it gives must not wait for anything until they are polled. Their columns are taken by
/// position. One that is dropped, polled or not, tells its producers that no more rows are wanted.
#[async_trait]
pub trait Host: Send + Sync {
    /// Gives the memory pool and the disk manager.
    fn context(&self) -> Arc<TaskContext>;

    /// The rows that an exchange brings to a partition. Called once, when the partition is opened.
    fn input(&self, exchange: u32, partition: usize) -> Result<BatchStream>;

    /// Like [`Host::input`] for an `Input` that merges: one stream for each producing partition.
    fn sorted_inputs(&self, exchange: u32, partition: usize) -> Result<Vec<BatchStream>>;

    /// The task's copy of the build side of a `Join` with `broadcast` set. Called once, when the stage is
    /// prepared, and polled by whichever partition needs it.
    fn broadcast(&self, exchange: u32) -> Result<BatchStream>;

    /// The table behind the scan with this node id. Called only once the scan has been given a [`Split`].
    fn scan_spec(&self, node: u32) -> Result<Arc<ScanSpec>>;

    /// What the partition is to read next for the scan with this node id, or `None` when it has read all.
    async fn next_split(&self, node: u32, partition: usize) -> Result<Option<ScanInput>>;

    /// Where a `Sink` writes.
    fn sink(&self) -> Result<Arc<SinkSpec>>;

    /// Hands over keys for a global runtime filter. A broadcast join does so once for each task, with no
    /// partition: those keys are the whole filter. Any other join does so once for each opened partition, and
    /// the filter is the union over all the stage's partitions. A join that is dropped before it has built
    /// its table publishes [`RuntimeFilter::everything`].
    fn publish_filter(&self, filter: u32, partition: Option<usize>, keys: Arc<RuntimeFilter>);

    /// Resolves once a global runtime filter is whole, and at once from then on. It may never resolve: scans
    /// bound their own wait, drop the future, and then poll a new one, once, before each row group.
    async fn global_filter(&self, filter: u32) -> Arc<RuntimeFilter>;
}

//! A query's result, as a stream that is complete or ends in an error.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use linn_common::Result;
use tokio::sync::mpsc;

use super::QueryMonitor;
use super::run::Run;

/// The query advances only as fast as this is read, and dropping it cancels the query.
pub struct RunningQuery {
    run: Arc<Run>,
    batches: BoxStream<'static, Result<RecordBatch>>,
}

impl RunningQuery {
    pub(super) fn new(run: Arc<Run>, results: mpsc::Receiver<Option<RecordBatch>>) -> Self {
        let batches = stream::try_unfold((Arc::clone(&run), results), |(run, mut results)| async move {
            // If the results close without their end marker, a task has failed and its report is on its way.
            let batch = tokio::select! {
                biased;
                () = run.ended.cancelled() => return Err(run.failure()),
                Some(batch) = results.recv() => batch,
            };
            if batch.is_none() {
                run.ended.cancel();
                run.quiet.cancelled().await;
            }
            Ok(batch.map(|batch| (batch, (run, results))))
        });
        Self { run, batches: batches.boxed() }
    }

    /// Its metrics are complete once the stream has ended without an error.
    pub fn monitor(&self) -> QueryMonitor {
        self.run.monitor.clone()
    }

    /// Whether it failed for want of an executor, so that another attempt may succeed.
    pub fn has_lost_an_executor(&self) -> bool {
        self.run.has_lost_an_executor()
    }

    /// Cancels the query, and waits up to a few seconds for its tasks to stop.
    pub async fn stop(self) {
        self.run.ended.cancel();
        self.run.quiet.cancelled().await;
    }
}

impl Stream for RunningQuery {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let poll = self.batches.poll_next_unpin(context);
        self.run.set_client_waiting(poll.is_pending());
        poll
    }
}

impl Drop for RunningQuery {
    fn drop(&mut self) {
        self.run.ended.cancel();
    }
}

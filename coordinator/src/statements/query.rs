//! Queries, whose rows stream to the client.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, future, stream};
use linn_common::{Error, Result};
use linn_planner::sql::ParsedQuery;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::Job;
use crate::planning::{Bound, crashed};
use crate::rows::{Rows, conform};

/// How far the query may run ahead of its reader.
const BATCHES_AHEAD: usize = 2;

/// Returns as soon as the tasks have started.
pub async fn stream(job: Arc<Job>, query: ParsedQuery, bound: Option<Bound>) -> Result<Rows> {
    let planned = job.plan(move |planner| planner.query(&query, bound)).await?;
    job.entry.update(|record| record.plan_cached = planned.cached);
    let mut running = job.start(&planned.plan, planned.sources, None).await?;
    let (schema, cancel) = (Arc::clone(planned.plan.schema()), job.cancel.clone());

    // A task moves the batches, so that a time-out or a cancellation frees the executors even while nobody reads.
    let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
    let mover = job.session.engine.tasks.clone().spawn(async move {
        let moving = async {
            while let Some(batch) = running.try_next().await? {
                let rows = batch.num_rows() as u64;
                let sent = sender.send(conform(&batch, planned.plan.schema())?).await;
                sent.map_err(|_| Error::cancelled("the statement was cancelled"))?;
                job.entry.update(|record| record.rows += rows);
            }
            Ok(())
        };
        let result = job.interruptible(moving).await;
        job.entry.end(result.as_ref().err());
        result
    });
    // The channel closes however the task ends, so only the task's own result may end the stream.
    let verdict =
        stream::once(mover).filter_map(|end| future::ready(end.map_err(crashed).flatten().err().map(Err)));
    Ok(Rows::new(schema, ReceiverStream::new(receiver).map(Ok).chain(verdict).boxed(), cancel))
}

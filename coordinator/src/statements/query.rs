//! Queries, whose rows stream to the client.

use std::sync::Arc;

use futures::{StreamExt, future, stream};
use linn_common::Result;
use linn_planner::sql::ParsedQuery;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tracing::Instrument;

use super::Job;
use crate::planning::{Bound, Planned, crashed};
use crate::rows::Rows;

/// How far the query may run ahead of its reader.
const BATCHES_AHEAD: usize = 2;

/// Returns as soon as the query is planned.
pub async fn stream(job: Arc<Job>, query: ParsedQuery, bound: Option<Bound>) -> Result<Rows> {
    let planned = job.plan(move |planner| planner.query(&query, bound)).await?;
    Ok(rows(job, planned))
}

/// Returns at once. Waiting in the queue is part of waiting for the first rows.
pub fn rows(job: Arc<Job>, planned: Planned) -> Rows {
    let (schema, cancel) = (Arc::clone(planned.plan.schema()), job.cancel.clone());
    let (tasks, span) = (job.session.engine.tasks.clone(), job.span.clone());

    // A task moves the batches, so that a time-out or a cancellation frees the executors even while nobody reads.
    let (sender, receiver) = mpsc::channel(BATCHES_AHEAD);
    let moving = async move {
        let result = job.send_rows(&planned, &sender).await;
        job.entry.end(result.as_ref().err());
        result
    };
    // The channel closes however the task ends, so only the task's own result may end the stream.
    let verdict = stream::once(tasks.spawn(moving.instrument(span)))
        .filter_map(|end| future::ready(end.map_err(crashed).flatten().err().map(Err)));
    Rows::new(schema, ReceiverStream::new(receiver).map(Ok).chain(verdict).boxed(), cancel)
}

//! One run of one statement: its record in the history, and the ways in which it can be stopped.

use std::sync::Arc;
use std::time::Duration;

use linn_common::{Error, Result};
use linn_lake::data::SinkSpec;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::cluster::{RunningQuery, Source};
use crate::history::Entry;
use crate::planning::{Planner, crashed};
use crate::session::{Outcome, Session};
use crate::settings::duration_text;

pub struct Job {
    pub session: Session,
    pub planner: Planner,
    pub entry: Entry,
    pub cancel: CancellationToken,
    started: Instant,
}

impl Job {
    pub fn begin(session: &Session, sql: &str, already_spent: Duration) -> Arc<Self> {
        Arc::new(Self {
            planner: session.planner(),
            entry: session.engine.history.begin(sql, already_spent),
            cancel: session.closed.child_token(),
            session: session.clone(),
            started: Instant::now(),
        })
    }

    /// Runs `work` in a task of its own. Dropping this future only cancels the job, so `work` can still stop its
    /// tasks and remove its files. If the outcome is rows, it is for `work` to end the record.
    pub async fn spawn<F>(self: Arc<Self>, work: impl FnOnce(Arc<Self>) -> F) -> Result<Outcome>
    where
        F: Future<Output = Result<Outcome>> + Send + 'static,
    {
        let cancel_if_dropped = self.cancel.clone().drop_guard();
        let (tasks, work) = (self.session.engine.tasks.clone(), Box::pin(work(Arc::clone(&self))));
        let task = tasks.spawn(async move {
            let outcome = if self.cancel.is_cancelled() { Err(self.cancelled()) } else { work.await };
            match &outcome {
                Ok(Outcome::Rows(_)) => {}
                Ok(Outcome::Done { written_rows }) => {
                    self.entry.update(|record| record.rows = *written_rows);
                    self.entry.end(None);
                }
                Err(error) => self.entry.end(Some(error)),
            }
            outcome
        });
        let outcome = task.await.map_err(crashed)?;
        cancel_if_dropped.disarm();
        outcome
    }

    /// Gives up on `work` as soon as the job is cancelled or out of time.
    pub async fn interruptible<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let timed_out = async {
            let Some(limit) = self.planner.scope.settings.query_timeout else {
                return std::future::pending().await;
            };
            tokio::time::sleep_until(self.started + limit).await;
            let limit = duration_text(limit);
            Error::cancelled(format!("the statement was cancelled: it ran past linn.query_timeout ({limit})"))
        };
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(self.cancelled()),
            error = timed_out => Err(error),
            result = work => result,
        }
    }

    fn cancelled(&self) -> Error {
        if self.session.engine.stopping.is_cancelled() {
            Error::cancelled("the statement was cancelled: the server is stopping")
        } else {
            Error::cancelled("the statement was cancelled")
        }
    }

    /// Runs `work` on a planning thread, and counts its time as planning.
    pub async fn plan<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Planner) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let start = Instant::now();
        let result = self.interruptible(self.planner.clone().run(work)).await;
        self.entry.update(|record| record.planning += start.elapsed());
        result
    }

    /// Starts a plan's tasks.
    pub async fn start(
        &self,
        plan: &linn_planner::Plan,
        sources: Vec<Source>,
        sink: Option<&SinkSpec>,
    ) -> Result<RunningQuery> {
        let id = self.entry.id().to_string();
        let starting = self.session.engine.cluster.run(&id, plan.stages(), plan.executors(), sources, sink);
        let running = self.interruptible(starting).await?;
        self.entry.update(|record| record.monitor = Some(running.monitor()));
        Ok(running)
    }
}

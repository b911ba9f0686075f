//! One session, in this process or on a server. Those who use it cannot tell which.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use linn_coordinator::{Outcome, Principal, Progress, Session, Submitted};

use crate::failure::Failure;
use crate::local::Local;
use crate::remote::{self, Remote};

pub enum Connection {
    Local(Local, Session),
    Remote(Remote),
}

pub enum Answer {
    /// Dropping the stream cancels the query.
    Rows(SchemaRef, Batches),
    /// The statement has committed, and wrote this many rows.
    Done(u64),
}

pub type Batches = BoxStream<'static, Result<RecordBatch, Failure>>;

/// A statement under way.
pub struct Started {
    pub control: Control,
    pub answer: BoxFuture<'static, Result<Answer, Failure>>,
}

/// Follows or stops a statement, also while its rows are being read.
pub enum Control {
    Local(linn_coordinator::Control),
    Remote(remote::Control),
}

impl Connection {
    pub fn local(local: Local) -> Self {
        let session = local.coordinator.session(Principal::anonymous());
        Self::Local(local, session)
    }

    pub async fn start(&self, sql: &str) -> Result<Started, Failure> {
        let Submitted { control, outcome } = match self {
            Self::Local(_, session) => session.submit(sql),
            Self::Remote(remote) => return remote.start(sql).await,
        };
        let answer = outcome.map(|outcome| match outcome {
            Ok(Outcome::Rows(rows)) => Ok(Answer::Rows(rows.schema(), rows.map_err(Failure::from).boxed())),
            Ok(Outcome::Done { written_rows }) => Ok(Answer::Done(written_rows)),
            Err(error) => Err(error.into()),
        });
        Ok(Started { control: Control::Local(control), answer: answer.boxed() })
    }

    /// Starts a new session if the server has lost this one, and returns whether it did.
    pub async fn renew(&self) -> bool {
        match self {
            Self::Local(..) => false,
            Self::Remote(remote) => remote.renew().await,
        }
    }

    /// Cancels what is still running, and drops the session's temporary tables.
    pub async fn close(self) {
        match self {
            Self::Local(local, session) => {
                session.close();
                local.close().await;
            }
            Self::Remote(remote) => remote.close().await,
        }
    }
}

impl Control {
    pub async fn progress(&self) -> Progress {
        match self {
            Self::Local(control) => control.progress(),
            Self::Remote(control) => control.progress().await,
        }
    }

    /// The answer, or the next read of the rows, is then an error. A write that has begun to commit goes on.
    pub async fn cancel(&self) {
        match self {
            Self::Local(control) => control.cancel(),
            Self::Remote(control) => control.cancel().await,
        }
    }
}

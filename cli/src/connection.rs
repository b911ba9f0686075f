//! One session, in this process or on a server. Those who use it cannot tell which.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use linn_coordinator::{Outcome, Session};

use crate::failure::Failure;
use crate::local::Local;
use crate::remote::Remote;

pub enum Connection {
    Local(Local, Session),
    Remote(Remote),
}

pub enum Answer {
    /// Dropping the stream cancels the query.
    Rows(SchemaRef, BoxStream<'static, Result<RecordBatch, Failure>>),
    /// The statement has committed, and wrote this many rows.
    Done(u64),
}

impl Connection {
    pub fn local(local: Local) -> Self {
        let session = local.coordinator.session();
        Self::Local(local, session)
    }

    /// Dropping the future cancels the statement, unless it is already committing.
    pub async fn execute(&mut self, sql: &str) -> Result<Answer, Failure> {
        match self {
            Self::Local(_, session) => Ok(match session.execute(sql).await? {
                Outcome::Rows(rows) => Answer::Rows(rows.schema(), rows.map_err(Failure::from).boxed()),
                Outcome::Done { written_rows } => Answer::Done(written_rows),
            }),
            Self::Remote(remote) => remote.execute(sql).await,
        }
    }

    pub async fn close(self) {
        match self {
            Self::Local(local, _) => local.close().await,
            Self::Remote(remote) => remote.close().await,
        }
    }
}

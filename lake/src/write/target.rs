//! The table that a statement commits to.
//!
//! A commit runs in a task of its own, so a client that goes away cannot leave it half done.

use std::sync::Arc;

use linn_common::{Error, ErrorKind, Result};

use crate::catalog::Catalog;
use crate::iceberg::{self, Failure, IcebergTable, Operation, Premise};
use crate::lease::Lease;

/// A table, and all that committing to it takes.
#[derive(Clone)]
pub(crate) struct Target {
    pub catalog: Arc<dyn Catalog>,
    pub table: Arc<IcebergTable>,
    pub lease: Arc<Lease>,
    pub premise: Premise,
}

impl Target {
    pub async fn commit(&self, operation: &dyn Operation) -> Result<(), Failure> {
        let storage = &self.table.source.storage;
        iceberg::commit(self.catalog.as_ref(), storage, &self.lease, &self.premise, operation).await
    }

    /// Whether the table is yet to be created, in a folder that a rival for its name cannot have been given.
    pub fn owns_folder(&self) -> bool {
        let (location, uuid) = (self.table.metadata().location(), self.table.metadata().uuid());
        self.premise.creates_table() && location.replace('-', "").contains(&uuid.simple().to_string())
    }

    /// Says what was tried, and whether it may have happened.
    pub fn explain(&self, doing: &str, failure: Failure) -> Error {
        let (Failure { error, may_have_committed }, ident) = (failure, &self.premise.ident);
        if may_have_committed {
            error.context(format!(
                "the commit to `{ident}` may or may not have happened, so check before a retry"
            ))
        } else if error.kind == ErrorKind::AlreadyExists && self.premise.creates_table() {
            error
        } else {
            error.context(format!("cannot {doing} `{ident}`, and nothing was committed"))
        }
    }

    pub async fn commit_to_the_end(
        self,
        doing: &'static str,
        operation: impl Operation + 'static,
    ) -> Result<()> {
        to_the_end(
            async move { self.commit(&operation).await.map_err(|failure| self.explain(doing, failure)) },
        )
        .await
    }
}

pub(crate) async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work).await.map_err(|error| Error::internal(error.to_string()))?
}

//! Where names lead to Iceberg metadata, and where commits become durable.
//!
//! The trait has the shape of Iceberg's REST protocol, so that a database and a server can both stand behind
//! it. It takes names exactly as they are stored; matching what a user wrote is for [`crate::Warehouse`].

mod embedded;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use iceberg::spec::{TableMetadata, ViewMetadata};
use iceberg::{TableRequirement, TableUpdate};
use linn_common::{Error, Result};
use uuid::Uuid;

pub(crate) use embedded::EmbeddedCatalog;

use crate::CATALOG;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RelationKind {
    Table,
    View,
}

impl fmt::Display for RelationKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Table => "table",
            Self::View => "view",
        })
    }
}

/// The stored name of a table or view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ident {
    pub namespace: String,
    pub name: String,
}

impl Ident {
    pub fn taken_by(&self, kind: RelationKind) -> Error {
        Error::already_exists(format!("{kind} `{self}` already exists"))
    }
}

impl fmt::Display for Ident {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{CATALOG}.{}.{}", self.namespace, self.name)
    }
}

/// Metadata, and the file that holds it. The file never changes, so its location identifies the version.
#[derive(Debug)]
pub(crate) struct Versioned<M> {
    pub location: String,
    pub metadata: M,
}

#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Table(Arc<Versioned<TableMetadata>>),
    View(Arc<Versioned<ViewMetadata>>),
}

/// What must hold of one table, and what then changes. [`TableRequirement::NotExist`] creates it.
#[derive(Clone, Debug)]
pub(crate) struct TableCommit {
    pub ident: Ident,
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<TableUpdate>,
}

#[derive(Debug)]
pub(crate) enum CommitError {
    /// Nothing changed, because another writer got there first.
    Stale,
    /// Nothing changed, and trying again would not help.
    Failed(Error),
    /// The commit may have happened. Its files must stay.
    Unknown(Error),
}

impl From<Error> for CommitError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[async_trait]
pub(crate) trait Catalog: Send + Sync {
    /// Sorted.
    async fn namespaces(&self) -> Result<Vec<String>>;

    /// False if it exists already.
    async fn create_namespace(&self, namespace: &str) -> Result<bool>;

    /// Without `cascade`, a namespace that holds anything is refused.
    async fn drop_namespace(&self, namespace: &str, cascade: bool) -> Result<()>;

    /// Sorted; empty for an unknown namespace.
    async fn list(&self, namespace: &str) -> Result<Vec<(String, RelationKind)>>;

    /// The newest metadata.
    async fn load(&self, ident: &Ident) -> Result<Option<Entry>>;

    /// A folder for a new table or view, which nothing else will ever be given.
    fn new_location(&self, ident: &Ident, uuid: Uuid) -> String;

    /// Changes all the tables or none, and returns once that is durable.
    async fn commit(&self, commits: Vec<TableCommit>) -> Result<(), CommitError>;

    /// Creates a view, or replaces the version of it at `previous`.
    async fn commit_view(
        &self,
        ident: &Ident,
        previous: Option<&str>,
        metadata: ViewMetadata,
    ) -> Result<(), CommitError>;

    /// Forgets a table or view, even one whose metadata cannot be read. Its files stay.
    async fn remove(&self, ident: &Ident, kind: RelationKind) -> Result<()>;
}

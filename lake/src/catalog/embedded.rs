//! The catalog in a SQLite file, laid out as Iceberg's JDBC catalog, which other engines read and write too.
//!
//! A commit first writes its metadata files, and then swaps the pointers to them in one transaction, each
//! only if it still points where it did. So the database is locked for a moment, and never across file work.
//!
//! linn's views are in a table of their own, because older clients take every row of `iceberg_tables` for a
//! table.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use iceberg::spec::ViewMetadata;
use linn_common::{Error, Result};
use moka::sync::Cache;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Sqlite, SqliteConnection, SqlitePool, Transaction};
use uuid::Uuid;

use super::{Catalog, CommitError, Entry, Ident, RelationKind, TableCommit, Versioned};
use crate::iceberg::metadata;
use crate::names::folder_name;
use crate::{CATALOG, DEFAULT_NAMESPACE, storage};

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECTIONS: u32 = 4;
const CACHED_ENTRIES: u64 = 1024;

const LAYOUT: [&str; 3] = [
    "CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name))",
    "CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL,
        namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key))",
    "CREATE TABLE IF NOT EXISTS linn_views (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000) NOT NULL,
        PRIMARY KEY (catalog_name, table_namespace, table_name))",
];

/// A query over `entries`: the tables and views of the catalog `$1`, whoever stored them.
macro_rules! over_entries {
    ($query:literal) => {
        concat!(
            "WITH entries (namespace, name, location, is_view) AS (
                SELECT table_namespace, table_name, metadata_location, COALESCE(iceberg_type, '') = 'VIEW'
                FROM iceberg_tables WHERE catalog_name = $1
                UNION ALL
                SELECT table_namespace, table_name, metadata_location, TRUE
                FROM linn_views WHERE catalog_name = $1) ",
            $query
        )
    };
}

pub(crate) struct EmbeddedCatalog {
    folder: String,
    pool: SqlitePool,
    /// The metadata last seen under each name. It is used only while the pointer still leads to its file.
    parsed: Cache<Ident, Entry>,
}

/// A pointer to move, from the location in `previous` or from nowhere, to metadata not yet written.
struct Swap {
    ident: Ident,
    previous: Option<String>,
    next: Entry,
}

impl EmbeddedCatalog {
    pub async fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("catalog.db");
        let folder =
            folder.to_str().ok_or_else(|| storage::failure("use", folder, "the path is not UTF-8"))?;
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(BUSY_TIMEOUT);
        let pool = SqlitePoolOptions::new()
            .max_connections(CONNECTIONS)
            .acquire_timeout(2 * BUSY_TIMEOUT)
            .test_before_acquire(false)
            .connect_lazy_with(options);
        // Switching a new database to write-ahead logging takes a lock that SQLite does not wait for.
        let mut tries_left = 200;
        while let Err(error) = lay_out(&pool).await {
            tries_left -= 1;
            if tries_left == 0 || !is_busy(&error) {
                return Err(storage::failure("open the catalog", &path, error));
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(5..50))).await;
        }
        Ok(Self { folder: folder.to_string(), pool, parsed: Cache::new(CACHED_ENTRIES) })
    }

    /// Takes the write lock at once: a transaction that reads first could not wait for it.
    async fn begin(&self) -> Result<Transaction<'static, Sqlite>> {
        self.pool.begin_with("BEGIN IMMEDIATE").await.map_err(failure)
    }

    async fn prepare(&self, commit: TableCommit) -> Result<Swap, CommitError> {
        let base = match self.load(&commit.ident).await? {
            Some(Entry::View(_)) => return Err(commit.ident.taken_by(RelationKind::View).into()),
            Some(Entry::Table(table)) => Some(table),
            None => None,
        };
        if !metadata::accepts(base.as_deref(), &commit) {
            return Err(CommitError::Stale);
        }
        let metadata = metadata::apply(base.as_deref(), commit.updates)?;
        let previous = base.map(|base| base.location.clone());
        let location = metadata::next_location(metadata.location(), previous.as_deref());
        Ok(Swap {
            ident: commit.ident,
            previous,
            next: Entry::Table(Arc::new(Versioned { location, metadata })),
        })
    }

    async fn publish(&self, swaps: Vec<Swap>) -> Result<(), CommitError> {
        let outcome = self.write_and_swap(&swaps).await;
        match outcome {
            Ok(()) => swaps.into_iter().for_each(|swap| self.parsed.insert(swap.ident, swap.next)),
            Err(CommitError::Unknown(_)) => {}
            Err(_) => {
                let unused: Vec<_> = swaps.iter().map(|swap| location(&swap.next).to_string()).collect();
                storage::discard(&unused).await;
            }
        }
        outcome
    }

    async fn write_and_swap(&self, swaps: &[Swap]) -> Result<(), CommitError> {
        for swap in swaps {
            let json = match &swap.next {
                Entry::Table(table) => serde_json::to_vec(&table.metadata),
                Entry::View(view) => serde_json::to_vec(&view.metadata),
            };
            let json = json.map_err(|error| Error::internal(format!("cannot encode metadata: {error}")))?;
            storage::write(location(&swap.next), json).await?;
        }
        let mut transaction = self.begin().await?;
        for swap in swaps {
            let current = pointer(&mut transaction, &swap.ident).await?.map(|(location, _)| location);
            if current != swap.previous {
                return Err(CommitError::Stale);
            }
            let namespace = &swap.ident.namespace;
            if current.is_none() && !namespaces(&mut transaction).await?.contains(namespace) {
                return Err(Error::unknown_object(format!("namespace `{namespace}` has been dropped")).into());
            }
            move_pointer(&mut transaction, swap).await?;
        }
        transaction.commit().await.map_err(|error| CommitError::Unknown(failure(error)))
    }
}

#[async_trait]
impl Catalog for EmbeddedCatalog {
    async fn namespaces(&self) -> Result<Vec<String>> {
        namespaces(&mut *self.pool.acquire().await.map_err(failure)?).await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        let mut transaction = self.begin().await?;
        if namespaces(&mut transaction).await?.iter().any(|known| known == namespace) {
            return Ok(false);
        }
        mark_namespace(&mut transaction, namespace).await.map_err(failure)?;
        transaction.commit().await.map_err(failure)?;
        Ok(true)
    }

    async fn drop_namespace(&self, namespace: &str, cascade: bool) -> Result<()> {
        let mut transaction = self.begin().await?;
        if !cascade && let Some((name, kind)) = list(&mut transaction, namespace).await?.first() {
            return Err(Error::invalid(format!(
                "namespace `{namespace}` is not empty: it holds {kind} `{name}`; drop what it holds first, or \
                 add CASCADE"
            )));
        }
        for statement in [
            "DELETE FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2",
            "DELETE FROM linn_views WHERE catalog_name = $1 AND table_namespace = $2",
            "DELETE FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2",
        ] {
            let delete = sqlx::query(statement).bind(CATALOG).bind(namespace);
            delete.execute(&mut *transaction).await.map_err(failure)?;
        }
        transaction.commit().await.map_err(failure)
    }

    async fn list(&self, namespace: &str) -> Result<Vec<(String, RelationKind)>> {
        list(&mut *self.pool.acquire().await.map_err(failure)?, namespace).await
    }

    async fn load(&self, ident: &Ident) -> Result<Option<Entry>> {
        let found = pointer(&mut *self.pool.acquire().await.map_err(failure)?, ident).await?;
        let Some((current, kind)) = found else { return Ok(None) };
        if let Some(entry) = self.parsed.get(ident).filter(|entry| location(entry) == current) {
            return Ok(Some(entry));
        }
        let entry = match kind {
            RelationKind::Table => metadata::read_table(current).await.map(Arc::new).map(Entry::Table),
            RelationKind::View => metadata::read_view(current).await.map(Arc::new).map(Entry::View),
        };
        let entry = entry.map_err(|error| error.context(format!("{kind} `{ident}`")))?;
        self.parsed.insert(ident.clone(), entry.clone());
        Ok(Some(entry))
    }

    fn new_location(&self, ident: &Ident, uuid: Uuid) -> String {
        let (namespace, name) = (folder_name(&ident.namespace), folder_name(&ident.name));
        format!("{}/{namespace}/{name}-{}", self.folder, uuid.simple())
    }

    async fn commit(&self, commits: Vec<TableCommit>) -> Result<(), CommitError> {
        let mut swaps = Vec::new();
        for commit in commits {
            swaps.push(self.prepare(commit).await?);
        }
        self.publish(swaps).await
    }

    async fn commit_view(
        &self,
        ident: &Ident,
        previous: Option<&str>,
        metadata: ViewMetadata,
    ) -> Result<(), CommitError> {
        let location = metadata::next_location(metadata.location(), previous);
        let next = Entry::View(Arc::new(Versioned { location, metadata }));
        self.publish(vec![Swap { ident: ident.clone(), previous: previous.map(String::from), next }]).await
    }

    async fn remove(&self, ident: &Ident, kind: RelationKind) -> Result<()> {
        let mut transaction = self.begin().await?;
        if pointer(&mut transaction, ident).await?.is_none_or(|(_, found)| found != kind) {
            return Err(Error::unknown_table(format!("{kind} `{ident}` does not exist")));
        }
        let deletes = [
            "DELETE FROM iceberg_tables WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3",
            "DELETE FROM linn_views WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3",
        ];
        for statement in deletes {
            let delete = sqlx::query(statement).bind(CATALOG).bind(&ident.namespace).bind(&ident.name);
            delete.execute(&mut *transaction).await.map_err(failure)?;
        }
        transaction.commit().await.map_err(failure)?;
        self.parsed.invalidate(ident);
        Ok(())
    }
}

/// Adds what the database lacks. One that lacks nothing is not written to.
async fn lay_out(pool: &SqlitePool) -> sqlx::Result<()> {
    let complete = sqlx::query(over_entries!(
        "SELECT 1 FROM iceberg_namespace_properties WHERE catalog_name = $1 AND namespace = $2
         AND NOT EXISTS (SELECT 1 FROM entries WHERE FALSE)"
    ));
    if let Ok(Some(_)) = complete.bind(CATALOG).bind(DEFAULT_NAMESPACE).fetch_optional(pool).await {
        return Ok(());
    }
    let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
    for statement in LAYOUT {
        sqlx::query(statement).execute(&mut *transaction).await?;
    }
    let typed = sqlx::query("SELECT 1 FROM pragma_table_info('iceberg_tables') WHERE name = 'iceberg_type'");
    if typed.fetch_optional(&mut *transaction).await?.is_none() {
        let add = sqlx::query("ALTER TABLE iceberg_tables ADD COLUMN iceberg_type VARCHAR(5)");
        add.execute(&mut *transaction).await?;
    }
    mark_namespace(&mut transaction, DEFAULT_NAMESPACE).await?;
    transaction.commit().await
}

async fn mark_namespace(connection: &mut SqliteConnection, namespace: &str) -> sqlx::Result<()> {
    let insert = sqlx::query(
        "INSERT INTO iceberg_namespace_properties (catalog_name, namespace, property_key, property_value)
         VALUES ($1, $2, 'exists', 'true') ON CONFLICT DO NOTHING",
    );
    insert.bind(CATALOG).bind(namespace).execute(connection).await.map(drop)
}

/// In this layout a namespace exists if it has a property or holds anything.
async fn namespaces(connection: &mut SqliteConnection) -> Result<Vec<String>> {
    let query = sqlx::query_scalar(over_entries!(
        "SELECT namespace FROM entries
         UNION SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = $1
         UNION SELECT $2 ORDER BY 1"
    ));
    query.bind(CATALOG).bind(DEFAULT_NAMESPACE).fetch_all(connection).await.map_err(failure)
}

async fn list(connection: &mut SqliteConnection, namespace: &str) -> Result<Vec<(String, RelationKind)>> {
    let query =
        sqlx::query_as(over_entries!("SELECT name, is_view FROM entries WHERE namespace = $2 ORDER BY name"));
    let rows: Vec<(String, bool)> =
        query.bind(CATALOG).bind(namespace).fetch_all(connection).await.map_err(failure)?;
    Ok(rows.into_iter().map(|(name, is_view)| (name, kind(is_view))).collect())
}

/// Another engine cannot see linn's views and may reuse the name of one. Its table then comes first.
async fn pointer(connection: &mut SqliteConnection, ident: &Ident) -> Result<Option<(String, RelationKind)>> {
    let query = sqlx::query_as(over_entries!(
        "SELECT COALESCE(location, ''), is_view FROM entries WHERE namespace = $2 AND name = $3
         ORDER BY is_view"
    ));
    let query = query.bind(CATALOG).bind(&ident.namespace).bind(&ident.name);
    let rows: Vec<(String, bool)> = query.fetch_all(connection).await.map_err(failure)?;
    Ok(rows.into_iter().next().map(|(location, is_view)| (location, kind(is_view))))
}

async fn move_pointer(connection: &mut SqliteConnection, swap: &Swap) -> Result<()> {
    let statements: &[&'static str] = match swap.next {
        Entry::Table(_) => &[
            "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location, iceberg_type)
             VALUES ($1, $2, $3, $4, 'TABLE')
             ON CONFLICT (catalog_name, table_namespace, table_name)
             DO UPDATE SET previous_metadata_location = metadata_location, metadata_location = $4",
        ],
        Entry::View(_) => &[
            "DELETE FROM iceberg_tables
             WHERE catalog_name = $1 AND table_namespace = $2 AND table_name = $3 AND metadata_location <> $4",
            "INSERT INTO linn_views VALUES ($1, $2, $3, $4)
             ON CONFLICT (catalog_name, table_namespace, table_name) DO UPDATE SET metadata_location = $4",
        ],
    };
    for &statement in statements {
        let query = sqlx::query(statement).bind(CATALOG).bind(&swap.ident.namespace).bind(&swap.ident.name);
        query.bind(location(&swap.next)).execute(&mut *connection).await.map_err(failure)?;
    }
    Ok(())
}

fn location(entry: &Entry) -> &str {
    match entry {
        Entry::Table(table) => &table.location,
        Entry::View(view) => &view.location,
    }
}

fn kind(is_view: bool) -> RelationKind {
    if is_view { RelationKind::View } else { RelationKind::Table }
}

fn is_busy(error: &sqlx::Error) -> bool {
    const SQLITE_BUSY: u32 = 5;
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
    code.is_some_and(|extended| extended & 0xff == SQLITE_BUSY)
}

fn failure(error: sqlx::Error) -> Error {
    Error::storage(format!("cannot use the catalog: {error}"))
}

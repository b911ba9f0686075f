//! SQLite and PostgreSQL behind one small interface: text goes in, and rows of text come out.

use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use linn_common::{Error, Result, Secret};
use sqlx::pool::{PoolConnection, PoolOptions};
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, Pool, Postgres, Row, Sqlite, SqliteConnection, Transaction};
use tokio::sync::OnceCell;

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// For a connection to a server, and for each of its answers.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(40);
/// A client that goes silent within a transaction must not hold its locks for long.
const POSTGRES_BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; \
                              SET LOCAL idle_in_transaction_session_timeout = '15s'";
/// The number is `linn` in ASCII.
const POSTGRES_LOCK: &str = "SELECT pg_advisory_xact_lock(1818848878)::text";

pub(crate) struct Database {
    /// For messages: "the catalog `name` in FILE".
    title: String,
    pool: AnyPool,
}

enum AnyPool {
    Sqlite(Pool<Sqlite>),
    /// The database lasts as long as the second connection, which is never used.
    Memory(Pool<Sqlite>, OnceCell<parking_lot::Mutex<SqliteConnection>>),
    Postgres(Pool<Postgres>),
}

/// A connection, or a transaction that is rolled back unless it is committed.
pub(super) struct Session<'a> {
    database: &'a Database,
    link: Link,
}

enum Link {
    Sqlite(PoolConnection<Sqlite>),
    SqliteTransaction(Transaction<'static, Sqlite>),
    Postgres(PoolConnection<Postgres>),
    PostgresTransaction(Transaction<'static, Postgres>),
}

impl Database {
    pub const FILE_NAME: &str = "catalog.db";

    pub fn sqlite(catalog: &str, file: &Path) -> Self {
        let options = SqliteConnectOptions::new()
            .filename(file)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(BUSY_TIMEOUT);
        let title = format!("the catalog `{catalog}` in `{}`", file.display());
        Self { title, pool: AnyPool::Sqlite(sqlite_pool(options, 4)) }
    }

    /// For this process alone.
    pub fn in_memory() -> Self {
        let name = format!("file:linn-{}", uuid::Uuid::new_v4());
        let options = SqliteConnectOptions::new().filename(name).in_memory(true).shared_cache(true);
        let pool = AnyPool::Memory(sqlite_pool(options, 1), OnceCell::new());
        Self { title: "the list of temporary tables".to_string(), pool }
    }

    pub fn postgres(catalog: &str, uri: &Secret, password: Option<&Secret>) -> Result<Self> {
        let is_postgres =
            ["postgres://", "postgresql://"].iter().any(|scheme| uri.expose().starts_with(scheme));
        let options = PgConnectOptions::from_str(uri.expose()).ok().filter(|_| is_postgres);
        let mut options =
            options.ok_or_else(|| Error::invalid("`uri` must be like postgres://USER@HOST:PORT/DATABASE"))?;
        if let Some(password) = password {
            options = options.password(password.expose());
        }
        let title =
            format!("the catalog `{catalog}` in PostgreSQL at {}:{}", options.get_host(), options.get_port());
        let pool = PoolOptions::new().max_connections(8).acquire_timeout(CONNECT_TIMEOUT);
        Ok(Self { title, pool: AnyPool::Postgres(pool.connect_lazy_with(options.application_name("linn"))) })
    }

    /// Comes before any other use. A pool would try again until its time is up, and keep the cause to itself.
    pub(super) async fn open(&self) -> Result<()> {
        match &self.pool {
            AnyPool::Postgres(pool) => {
                let options = pool.connect_options();
                self.within(CONNECT_TIMEOUT, async { options.connect().await?.close().await }).await
            }
            AnyPool::Memory(pool, anchor) => {
                let connect = || async { pool.connect_options().connect().await.map(Into::into) };
                anchor.get_or_try_init(connect).await.map(drop).map_err(|error| self.failure(error))
            }
            AnyPool::Sqlite(pool) => {
                // Switching a new database to write-ahead logging takes a lock that SQLite does not wait for.
                let mut tries_left = 200;
                while let Err(error) = pool.acquire().await {
                    tries_left -= 1;
                    if tries_left == 0 || !is_busy(&error) {
                        return Err(self.failure(error));
                    }
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(5..50))).await;
                }
                Ok(())
            }
        }
    }

    pub(super) async fn connect(&self) -> Result<Session<'_>> {
        let link = match &self.pool {
            AnyPool::Sqlite(pool) | AnyPool::Memory(pool, _) => pool.acquire().await.map(Link::Sqlite),
            AnyPool::Postgres(pool) => pool.acquire().await.map(Link::Postgres),
        };
        Ok(Session { database: self, link: link.map_err(|error| self.failure(error))? })
    }

    /// Transactions that are `exclusive` run one at a time. In SQLite all do: the write lock is taken at once,
    /// because a transaction that reads first could not wait for it.
    pub(super) async fn begin(&self, exclusive: bool) -> Result<Session<'_>> {
        let link = match &self.pool {
            AnyPool::Sqlite(pool) | AnyPool::Memory(pool, _) => {
                let begun = pool.begin_with("BEGIN IMMEDIATE").await;
                Link::SqliteTransaction(begun.map_err(|error| self.failure(error))?)
            }
            AnyPool::Postgres(pool) => {
                Link::PostgresTransaction(self.within(ANSWER_TIMEOUT, pool.begin_with(POSTGRES_BEGIN)).await?)
            }
        };
        let mut session = Session { database: self, link };
        if exclusive && session.is_postgres() {
            session.rows(POSTGRES_LOCK, &[]).await?;
        }
        Ok(session)
    }

    async fn within<T>(&self, limit: Duration, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        match tokio::time::timeout(limit, work).await {
            Ok(outcome) => outcome.map_err(|error| self.failure(error)),
            Err(_) => Err(self.failure(sqlx::Error::PoolTimedOut)),
        }
    }

    fn failure(&self, error: sqlx::Error) -> Error {
        let cause = match error {
            sqlx::Error::Database(error) => error.message().to_string(),
            sqlx::Error::Io(error) => error.to_string(),
            sqlx::Error::PoolTimedOut => "it does not answer".to_string(),
            other => other.to_string(),
        };
        Error::storage(format!("cannot use {}: {cause}", self.title))
    }
}

impl Session<'_> {
    pub fn is_postgres(&self) -> bool {
        matches!(self.link, Link::Postgres(_) | Link::PostgresTransaction(_))
    }

    /// Every column must be text, and never NULL.
    pub async fn rows(&mut self, sql: &'static str, values: &[&str]) -> Result<Vec<Vec<String>>> {
        macro_rules! fetch {
            ($connection:expr) => {{
                let query = values.iter().fold(sqlx::query(sql), |query, value| query.bind(*value));
                let rows = query.fetch_all(&mut **$connection).await?;
                rows.iter().map(|row| (0..row.len()).map(|at| row.try_get(at)).collect()).collect()
            }};
        }
        let link = &mut self.link;
        let rows = async move {
            match link {
                Link::Sqlite(connection) => fetch!(connection),
                Link::SqliteTransaction(connection) => fetch!(connection),
                Link::Postgres(connection) => fetch!(connection),
                Link::PostgresTransaction(connection) => fetch!(connection),
            }
        };
        self.database.within(ANSWER_TIMEOUT, rows).await
    }

    /// Whether the statement returns a row.
    pub async fn any(&mut self, sql: &'static str, values: &[&str]) -> Result<bool> {
        Ok(!self.rows(sql, values).await?.is_empty())
    }

    pub async fn commit(self) -> Result<()> {
        match self.link {
            Link::SqliteTransaction(open) => self.database.within(ANSWER_TIMEOUT, open.commit()).await,
            Link::PostgresTransaction(open) => self.database.within(ANSWER_TIMEOUT, open.commit()).await,
            Link::Sqlite(_) | Link::Postgres(_) => Ok(()),
        }
    }
}

fn sqlite_pool(options: SqliteConnectOptions, connections: u32) -> Pool<Sqlite> {
    let pool = PoolOptions::new().max_connections(connections).acquire_timeout(2 * BUSY_TIMEOUT);
    pool.test_before_acquire(false).connect_lazy_with(options)
}

fn is_busy(error: &sqlx::Error) -> bool {
    const SQLITE_BUSY: u32 = 5;
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
    code.is_some_and(|extended| extended & 0xff == SQLITE_BUSY)
}

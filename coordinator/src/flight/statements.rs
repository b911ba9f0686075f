//! Prepared statements, and results between the call that starts them and the call that reads them.
//!
//! A write runs once, and has committed when the driver's call returns. ADBC sends one as GetFlightInfo and may
//! never fetch; JDBC sends it as DoPut and then, for a plain `Statement`, GetFlightInfo as well. Hence:
//!
//! - preparing and DoGet never write;
//! - each DoPut writes;
//! - GetFlightInfo writes, unless the handle's only call so far was a DoPut from a driver other than ADBC.
//!
//! JDBC's `executeUpdate` and then `execute` on a new `PreparedStatement` makes those same calls, and so writes once.
//!
//! Handles and tickets cannot be guessed, and work from any connection.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrow::datatypes::Schema;
use arrow_flight::sql::{ActionCreatePreparedStatementResult, ProstMessageExt, TicketStatementQuery};
use arrow_flight::{CancelStatus, FlightData, FlightInfo, Ticket};
use futures::{TryStreamExt, future};
use linn_common::{Error, Result};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use prost::Message;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Answers, encode, unpack};
use crate::session::Prepared;
use crate::{Outcome, Rows, Session};

/// A query that nobody fetches holds its executors' memory, so it is cancelled after this long.
const FETCH_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Beyond this, the prepared statements that have been idle longest expire early.
const PREPARED_BYTES: u64 = 1 << 30;
/// Roughly what a syntax tree takes for each byte of its text.
const TREE_BYTES_PER_TEXT_BYTE: usize = 16;

pub struct Statements {
    prepared: Cache<Vec<u8>, Arc<Handle>>,
    /// By ticket, until the reader lets go.
    results: Mutex<HashMap<Vec<u8>, Published>>,
}

struct Handle {
    session: Session,
    prepared: Prepared,
    has_run: AtomicBool,
    /// Whether the next GetFlightInfo would only echo a write that has been done.
    just_updated: AtomicBool,
}

struct Published {
    /// `None` once it is being read.
    rows: Option<Rows>,
    /// Also set when the rows are dropped.
    cancel: CancellationToken,
    since: Instant,
}

impl Statements {
    pub fn new(idle_timeout: Duration) -> Arc<Self> {
        let weigh = |_: &Vec<u8>, handle: &Arc<Handle>| {
            (4096 + handle.prepared.sql.len() * TREE_BYTES_PER_TEXT_BYTE).min(PREPARED_BYTES as usize / 2)
                as u32
        };
        let prepared =
            Cache::builder().max_capacity(PREPARED_BYTES).weigher(weigh).time_to_idle(idle_timeout);
        let prepared = prepared.eviction_policy(EvictionPolicy::lru()).build();
        let statements = Arc::new(Self { prepared, results: Mutex::default() });
        tokio::spawn(sweep(Arc::downgrade(&statements), idle_timeout.min(FETCH_TIMEOUT)));
        statements
    }

    /// Tells the client what a statement did, or where its rows are.
    pub fn publish(&self, outcome: Outcome) -> Result<FlightInfo> {
        match outcome {
            Outcome::Done { written_rows } => Ok(encode::info(&Schema::empty(), None)?
                .with_total_records(written_rows.try_into().unwrap_or(i64::MAX))),
            Outcome::Rows(rows) => {
                let id = secret();
                let ticket =
                    TicketStatementQuery { statement_handle: id.clone().into() }.as_any().encode_to_vec();
                let info = encode::info(&encode::wire_schema(&rows.schema()), Some(Ticket::new(ticket)))?;
                let published =
                    Published { cancel: rows.canceller(), rows: Some(rows), since: Instant::now() };
                self.results.lock().insert(id, published);
                Ok(info)
            }
        }
    }

    pub fn fetch(&self, id: &[u8]) -> Result<Answers<FlightData>> {
        let rows = self.results.lock().get_mut(id).and_then(|published| published.rows.take());
        let gone = "the result was already fetched, cancelled or left too long; run the statement again";
        Ok(encode::data(rows.ok_or_else(|| Error::unknown_object(gone))?))
    }

    pub fn cancel(&self, info: &FlightInfo) -> CancelStatus {
        let ticket = info.endpoint.first().and_then(|endpoint| endpoint.ticket.as_ref());
        let Some(Ok(TicketStatementQuery { statement_handle })) = ticket.map(|ticket| unpack(&ticket.ticket))
        else {
            return CancelStatus::NotCancellable;
        };
        match self.results.lock().get(statement_handle.as_ref()) {
            Some(published) => {
                published.cancel.cancel();
                CancelStatus::Cancelled
            }
            None => CancelStatus::NotCancellable,
        }
    }

    pub async fn prepare(&self, session: &Session, sql: &str) -> Result<ActionCreatePreparedStatementResult> {
        let (id, prepared) = (secret(), session.prepare(sql).await?);
        let result = ActionCreatePreparedStatementResult {
            prepared_statement_handle: id.clone().into(),
            dataset_schema: encode::schema_bytes(&wire_schema(&prepared))?,
            parameter_schema: encode::schema_bytes(&Schema::empty())?,
        };
        self.prepared.insert(
            id,
            Arc::new(Handle {
                session: session.clone(),
                prepared,
                has_run: false.into(),
                just_updated: false.into(),
            }),
        );
        Ok(result)
    }

    pub fn schema(&self, id: &[u8]) -> Result<Schema> {
        Ok(wire_schema(&self.handle(id)?.prepared))
    }

    pub async fn run_prepared(&self, id: &[u8]) -> Result<FlightInfo> {
        let handle = self.handle(id)?;
        handle.has_run.store(true, Ordering::Relaxed);
        if handle.just_updated.swap(false, Ordering::Relaxed) {
            return encode::info(&Schema::empty(), None);
        }
        self.publish(handle.session.execute_prepared(&handle.prepared).await?)
    }

    /// Returns the number of rows written.
    pub async fn update_prepared(&self, id: &[u8], is_adbc: bool) -> Result<u64> {
        let handle = self.handle(id)?;
        let is_first = !handle.has_run.swap(true, Ordering::Relaxed);
        handle.just_updated.store(false, Ordering::Relaxed);
        let written_rows = finish(handle.session.execute_prepared(&handle.prepared).await?).await?;
        handle
            .just_updated
            .store(is_first && !is_adbc && handle.prepared.schema.is_none(), Ordering::Relaxed);
        Ok(written_rows)
    }

    pub fn close(&self, id: &[u8]) {
        self.prepared.invalidate(id);
    }

    fn handle(&self, id: &[u8]) -> Result<Arc<Handle>> {
        let handle = self.prepared.get(id).filter(|handle| !handle.session.closed.is_cancelled());
        handle.ok_or_else(|| {
            Error::unknown_object("the prepared statement was closed or has expired; prepare it again")
        })
    }
}

/// Runs statements in turn, up to the first that fails. Returns the number of rows written.
pub async fn run_script(session: &Session, script: &str) -> Result<u64> {
    let script = crate::split(script);
    let mut written_rows = 0;
    for statement in script.complete.iter().chain(&script.rest) {
        written_rows += finish(session.execute(statement).await?).await?;
    }
    Ok(written_rows)
}

/// An empty schema is how drivers tell an update from a query.
pub fn wire_schema(prepared: &Prepared) -> Schema {
    prepared.schema.as_deref().map_or_else(Schema::empty, encode::wire_schema)
}

/// A query that was sent as an update still runs to its end, so that its errors show.
async fn finish(outcome: Outcome) -> Result<u64> {
    match outcome {
        Outcome::Done { written_rows } => Ok(written_rows),
        Outcome::Rows(rows) => rows.try_for_each(|_| future::ok(())).await.map(|()| 0),
    }
}

fn secret() -> Vec<u8> {
    Uuid::new_v4().into_bytes().into()
}

async fn sweep(statements: Weak<Statements>, fetch_timeout: Duration) {
    while let Some(statements) = statements.upgrade() {
        statements.results.lock().retain(|_, published| {
            !published.cancel.is_cancelled()
                && (published.rows.is_none() || published.since.elapsed() < fetch_timeout)
        });
        drop(statements);
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}

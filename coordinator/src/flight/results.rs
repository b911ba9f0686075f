//! Statements between the call that starts them and the calls that poll, read or cancel them.
//!
//! A query holds memory on its executors until it is read, so one that is not fetched, no longer polled or no longer
//! read is cancelled. A ticket works once, on any connection of its user.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::sql::{ProstMessageExt, TicketStatementQuery};
use arrow_flight::{CancelStatus, FlightData, FlightDescriptor, FlightInfo, PollInfo, Ticket};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use linn_common::{Error, Result};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::registry::{Limits, Registry};
use super::sessions::Seat;
use super::{Answers, columns, encode, status, unpack};
use crate::planning::crashed;
use crate::session::{Control, Submitted};
use crate::{Outcome, Rows};

/// How long a result waits for its first fetch, or a statement for its next poll.
const FETCH_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// The same once its prepared statement is closed, after which ADBC's partitions may still be read.
const ABANDONED_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a poll waits for the statement before it answers with the progress alone.
const POLL_WAIT: Duration = Duration::from_millis(200);
const RESULTS_PER_USER: usize = 2000;
const WHAT: &str = "result";

pub struct Results {
    registry: Arc<Registry<Execution>>,
    fetch_timeout: Duration,
    /// How long a reader may pause.
    read_timeout: Duration,
}

struct Execution {
    control: Control,
    /// Of the call that started it.
    seat: Weak<Seat>,
    state: Mutex<State>,
    /// Set when the state is no longer [`State::Running`].
    settled: CancellationToken,
}

enum State {
    Running,
    /// The rows are gone once they are being read.
    Rows(SchemaRef, Option<Rows>),
    Done(u64),
    Failed(Error),
}

impl Execution {
    fn settle(&self, outcome: Result<Outcome>) {
        *self.state.lock() = match outcome {
            Ok(Outcome::Rows(rows)) => State::Rows(Arc::new(columns::of_result(&rows.schema())), Some(rows)),
            Ok(Outcome::Done { written_rows }) => State::Done(written_rows),
            Err(error) => State::Failed(error),
        };
        self.settled.cancel();
    }

    /// Tells the client what the statement did, or where its rows are.
    fn info(&self, id: Uuid) -> Result<FlightInfo> {
        let info = match &*self.state.lock() {
            State::Running => FlightInfo::new().with_ordered(true),
            State::Rows(schema, _) => encode::info(schema, Some(Ticket::new(ticket(id))))?,
            State::Done(rows) => {
                encode::info(&Schema::empty(), None)?.with_total_records(encode::count(*rows))
            }
            State::Failed(error) => return Err(error.clone()),
        };
        let progress = self.control.progress();
        let facts = serde_json::json!({
            "query_id": self.control.query_id(),
            "scanned_rows": progress.scanned_rows,
            "scanned_bytes": progress.scanned_bytes,
        });
        Ok(info.with_app_metadata(facts.to_string()))
    }
}

impl Drop for Execution {
    fn drop(&mut self) {
        self.control.cancel();
    }
}

impl Results {
    pub fn new(session_timeout: Duration) -> Self {
        let fetch_timeout = session_timeout.min(FETCH_TIMEOUT);
        let registry = Registry::new(Limits { idle_time: fetch_timeout, budget: RESULTS_PER_USER });
        Self { registry, fetch_timeout, read_timeout: session_timeout }
    }

    /// Returns when a write has committed, or a query has been planned.
    pub async fn run(&self, seat: &Arc<Seat>, id: Uuid, submitted: Submitted) -> Result<FlightInfo> {
        let outcome = submitted.outcome.await?;
        let has_rows = matches!(outcome, Outcome::Rows(_));
        let execution = execution(seat, submitted.control);
        execution.settle(Ok(outcome));
        let info = execution.info(id)?;
        if has_rows {
            self.registry.insert(id, &seat.user, 1, execution);
        }
        Ok(info)
    }

    /// Starts a statement for [`Self::poll`], and returns its handle.
    ///
    /// A query counts as complete with its first rows: the rest come no faster than they are read, and a client may
    /// wait for completion before it reads.
    pub fn start(&self, seat: &Arc<Seat>, id: Uuid, submitted: Submitted) -> Bytes {
        let execution = execution(seat, submitted.control);
        let weak = Arc::downgrade(&execution);
        self.registry.insert(id, &seat.user, 1, execution);
        tokio::spawn(async move {
            let outcome = match submitted.outcome.await {
                Ok(Outcome::Rows(rows)) => rows.with_first_batch().await.map(Outcome::Rows),
                other => other,
            };
            if let Some(execution) = weak.upgrade() {
                execution.settle(outcome);
            }
        });
        id.as_bytes().to_vec().into()
    }

    pub async fn poll(&self, seat: &Seat, handle: &[u8]) -> Result<PollInfo> {
        let (id, execution) = self.find(seat, handle)?;
        let is_settled = tokio::time::timeout(POLL_WAIT, execution.settled.cancelled()).await.is_ok();
        // Carrying the descriptor lets the client cancel before there is a ticket.
        let descriptor = FlightDescriptor::new_cmd(ticket(id));
        let info = execution.info(id).map(|info| info.with_descriptor(descriptor.clone()));
        if is_settled && !info.as_ref().is_ok_and(|info| !info.endpoint.is_empty()) {
            self.registry.remove(id);
        }
        let mut poll = PollInfo::new().with_info(info?);
        poll.progress = match execution.control.has_ended() {
            true => Some(1.0),
            false => execution.control.progress().fraction,
        };
        if !is_settled {
            poll.expiration_time.get_or_insert_default().seconds =
                (chrono::Utc::now() + self.fetch_timeout).timestamp();
            poll.flight_descriptor = Some(descriptor);
        }
        Ok(poll)
    }

    pub fn fetch(&self, seat: &Arc<Seat>, handle: &[u8]) -> Result<Answers<FlightData>> {
        let (id, execution) = self.find(seat, handle)?;
        let (schema, rows) = match &mut *execution.state.lock() {
            State::Rows(schema, rows) => (Arc::clone(schema), rows.take().ok_or_else(gone)?),
            _ => return Err(Error::invalid("the statement has no rows to fetch")),
        };
        // A task moves the rows, since nothing else runs while a client is not reading.
        let (sender, receiver) = mpsc::channel(2);
        let (registry, read_timeout) = (Arc::clone(&self.registry), self.read_timeout);
        let in_use = (Arc::clone(seat), execution.seat.upgrade(), execution);
        let mover = tokio::spawn(async move {
            let result = tokio::select! {
                result = send(rows, &schema, &sender, read_timeout) => result,
                () = sender.closed() => Ok(()),
            };
            registry.remove(id);
            drop(in_use);
            result
        });
        // The channel closes however the task ends, so only the task's own result may end the stream.
        let failure =
            stream::once(mover).filter_map(|end| future::ready(end.map_err(crashed).flatten().err()));
        Ok(ReceiverStream::new(receiver).map(Ok).chain(failure.map(status::of).map(Err)).boxed())
    }

    pub fn cancel(&self, seat: &Seat, info: &FlightInfo) -> Result<CancelStatus> {
        let ticket = info.endpoint.first().and_then(|endpoint| Some(&endpoint.ticket.as_ref()?.ticket));
        let named = ticket.or(info.flight_descriptor.as_ref().map(|descriptor| &descriptor.cmd));
        let Some(Ok(TicketStatementQuery { statement_handle })) = named.map(|bytes| unpack(bytes)) else {
            return Ok(CancelStatus::NotCancellable);
        };
        let Some((_, execution)) = self.registry.find(&statement_handle, &seat.user, WHAT)? else {
            return Ok(CancelStatus::NotCancellable);
        };
        execution.control.cancel();
        Ok(match &*execution.state.lock() {
            // A write that has begun to commit still does, which the next poll tells.
            State::Running => CancelStatus::Cancelling,
            State::Rows(..) => CancelStatus::Cancelled,
            State::Done(_) | State::Failed(_) => CancelStatus::NotCancellable,
        })
    }

    /// A driver that is cancelled or closed just before it would fetch says nothing else.
    pub fn abandon(&self, id: Uuid) {
        self.registry.hasten(id, ABANDONED_TIMEOUT);
    }

    pub fn close_all(&self, seat: &Arc<Seat>) {
        self.registry.remove_if(|execution| execution.seat.as_ptr() == Arc::as_ptr(seat));
    }

    fn find(&self, seat: &Seat, handle: &[u8]) -> Result<(Uuid, Arc<Execution>)> {
        self.registry.find(handle, &seat.user, WHAT)?.ok_or_else(gone)
    }
}

fn execution(seat: &Arc<Seat>, control: Control) -> Arc<Execution> {
    let (seat, state) = (Arc::downgrade(seat), Mutex::new(State::Running));
    Arc::new(Execution { control, seat, state, settled: CancellationToken::new() })
}

/// Also the descriptor to poll with.
fn ticket(id: Uuid) -> Vec<u8> {
    TicketStatementQuery { statement_handle: id.as_bytes().to_vec().into() }.as_any().encode_to_vec()
}

fn gone() -> Error {
    Error::unknown_object(
        "the result is unknown, was already fetched or has expired; run the statement again",
    )
}

/// The schema comes first, also when there are no rows.
async fn send(
    mut rows: Rows,
    schema: &SchemaRef,
    sender: &mpsc::Sender<FlightData>,
    read_timeout: Duration,
) -> Result<()> {
    let send = async |message| {
        sender.send_timeout(message, read_timeout).await.map_err(|_| {
            let pause = humantime::format_duration(read_timeout);
            Error::cancelled(format!("the statement was cancelled: its result was not read for {pause}"))
        })
    };
    send(encode::schema_message(schema)).await?;
    while let Some(batch) = rows.try_next().await? {
        for message in encode::messages(batch, Arc::clone(schema)) {
            send(message?).await?;
        }
    }
    Ok(())
}

//! The Flight SQL endpoint. This file only decodes calls and passes them on.
//!
//! It implements `FlightService` itself, because Arrow's `FlightSqlService` has no place from which to find the
//! session for every call, and does not pass on GetSchema.

mod encode;
mod listings;
mod options;
mod sessions;
mod sql_info;
mod statements;
mod status;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::Schema;
use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::sql::{
    ActionCancelQueryRequest, ActionCancelQueryResult, ActionClosePreparedStatementRequest,
    ActionCreatePreparedStatementRequest, Any, Command, DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::{
    Action, ActionType, CancelFlightInfoRequest, CancelFlightInfoResult, Criteria, Empty, FlightData,
    FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult,
    Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use linn_common::{Error, Result};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use crate::{Coordinator, Rows, Session};
use sessions::Sessions;
use statements::Statements;
pub use status::error_text;

/// Statements arrive as one message, and an INSERT can be long.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

const ACTIONS: [(&str, &str); 7] = [
    ("CreatePreparedStatement", "Checks a statement and returns a handle to run it by"),
    ("ClosePreparedStatement", "Forgets a prepared statement"),
    ("CancelFlightInfo", "Cancels a query"),
    ("CancelQuery", "Cancels a query, as older clients ask"),
    ("SetSessionOptions", "Sets the schema, or any setting"),
    ("GetSessionOptions", "Returns the catalog, the schema and the settings"),
    ("CloseSession", "Ends the session and cancels its queries"),
];

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub fn service(
    coordinator: Coordinator,
    session_timeout: Duration,
) -> FlightServiceServer<impl FlightService> {
    let service = Service {
        sessions: Sessions::new(coordinator, session_timeout),
        statements: Statements::new(session_timeout),
    };
    FlightServiceServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

struct Service {
    sessions: Sessions,
    statements: Arc<Statements>,
}

#[tonic::async_trait]
impl FlightService for Service {
    type HandshakeStream = Answers<HandshakeResponse>;
    type ListFlightsStream = Answers<FlightInfo>;
    type DoGetStream = Answers<FlightData>;
    type DoPutStream = Answers<PutResult>;
    type DoActionStream = Answers<arrow_flight::Result>;
    type ListActionsStream = Answers<ActionType>;
    type DoExchangeStream = Answers<FlightData>;

    /// There are no users, so any credentials will do. The answer carries the session's token.
    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Answer<Self::HandshakeStream> {
        let call = self.sessions.enter(request.metadata())?;
        let greeting = HandshakeResponse { protocol_version: 0, payload: call.token().to_owned().into() };
        call.answer(Ok(only(greeting)))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        let call = self.sessions.enter(request.metadata())?;
        let descriptor = request.into_inner();
        let info = self.flight_info(call.session(), &descriptor).await;
        call.answer(info.map(|info| info.with_descriptor(descriptor)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        let call = self.sessions.enter(request.metadata())?;
        let schema = self.schema(call.session(), request.get_ref()).await;
        call.answer(schema.and_then(|schema| Ok(SchemaResult { schema: encode::schema_bytes(&schema)? })))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        let call = self.sessions.enter(request.metadata())?;
        let data = self.get(call.session(), request.get_ref()).await;
        call.answer_stream(data)
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        let call = self.sessions.enter(request.metadata())?;
        let agent = request.metadata().get("user-agent").and_then(|agent| agent.to_str().ok());
        let is_adbc = agent.is_some_and(|agent| agent.contains("ADBC"));
        let mut input = request.into_inner();
        let first = input.message().await?.unwrap_or_default();
        let changed = self.put(call.session(), &first, is_adbc).await;
        // Some clients wait for the answer before they finish sending, and others fail if the call ends before
        // they have.
        let rest = input.take_while(|data| future::ready(data.is_ok())).filter_map(|_| future::ready(None));
        call.answer(changed.map(|rows| {
            let result = DoPutUpdateResult { record_count: rows.try_into().unwrap_or(i64::MAX) };
            only(PutResult { app_metadata: result.encode_to_vec().into() }).chain(rest).boxed()
        }))
    }

    async fn do_action(&self, request: Request<Action>) -> Answer<Self::DoActionStream> {
        let call = self.sessions.enter(request.metadata())?;
        let body = self.act(call.session(), request.get_ref()).await;
        call.answer(body.map(|body| stream::iter(body.map(arrow_flight::Result::new).map(Ok)).boxed()))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        let actions =
            ACTIONS.map(|(name, does)| ActionType { r#type: name.into(), description: does.into() });
        Ok(Response::new(stream::iter(actions).map(Ok).boxed()))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        Err(status::of(unsupported("ListFlights")))
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<PollInfo> {
        Err(status::of(unsupported("PollFlightInfo")))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        Err(status::of(unsupported("DoExchange")))
    }
}

impl Service {
    async fn flight_info(&self, session: &Session, descriptor: &FlightDescriptor) -> Result<FlightInfo> {
        match command(&descriptor.cmd)? {
            Command::CommandStatementQuery(query) => {
                self.statements.publish(session.execute(&query.query).await?)
            }
            Command::CommandPreparedStatementQuery(query) => {
                self.statements.run_prepared(&query.prepared_statement_handle).await
            }
            // A listing keeps no state between the two calls: its command is its ticket.
            listing => {
                encode::info(listings::schema(listing)?.as_ref(), Some(Ticket::new(descriptor.cmd.clone())))
            }
        }
    }

    async fn schema(&self, session: &Session, descriptor: &FlightDescriptor) -> Result<Schema> {
        match command(&descriptor.cmd)? {
            Command::CommandStatementQuery(query) => {
                Ok(statements::wire_schema(&session.prepare(&query.query).await?))
            }
            Command::CommandPreparedStatementQuery(query) => {
                self.statements.schema(&query.prepared_statement_handle)
            }
            listing => Ok(listings::schema(listing)?.as_ref().clone()),
        }
    }

    async fn get(&self, session: &Session, ticket: &Ticket) -> Result<Answers<FlightData>> {
        match command(&ticket.ticket)? {
            Command::TicketStatementQuery(ticket) => self.statements.fetch(&ticket.statement_handle),
            listing => Ok(encode::data(Rows::of(listings::rows(&session.engine, listing).await?))),
        }
    }

    /// Returns the number of rows written.
    async fn put(&self, session: &Session, first: &FlightData, is_adbc: bool) -> Result<u64> {
        let descriptor = first.flight_descriptor.as_ref().ok_or_else(|| malformed("it has no command"))?;
        let has_parameters =
            !first.data_header.is_empty() && Schema::try_from(first).is_ok_and(|s| !s.fields().is_empty());
        match command(&descriptor.cmd)? {
            Command::CommandStatementUpdate(update) => statements::run_script(session, &update.query).await,
            Command::CommandPreparedStatementUpdate(update) if !has_parameters => {
                self.statements.update_prepared(&update.prepared_statement_handle, is_adbc).await
            }
            Command::CommandPreparedStatementUpdate(_) | Command::CommandPreparedStatementQuery(_) => {
                Err(unsupported("parameters"))
            }
            other => Err(unsupported(other.type_url())),
        }
    }

    /// Returns the body of the action's result, if it has one.
    async fn act(&self, session: &Session, action: &Action) -> Result<Option<Vec<u8>>> {
        Ok(Some(match action.r#type.as_str() {
            "CreatePreparedStatement" => {
                let request: ActionCreatePreparedStatementRequest = unpack(&action.body)?;
                self.statements.prepare(session, &request.query).await?.as_any().encode_to_vec()
            }
            "ClosePreparedStatement" => {
                let request: ActionClosePreparedStatementRequest = unpack(&action.body)?;
                self.statements.close(&request.prepared_statement_handle);
                return Ok(None);
            }
            "CancelFlightInfo" => {
                let request: CancelFlightInfoRequest = decode(&action.body)?;
                CancelFlightInfoResult::new(self.statements.cancel(&request.info.unwrap_or_default()))
                    .encode_to_vec()
            }
            "CancelQuery" => {
                let request: ActionCancelQueryRequest = unpack(&action.body)?;
                // The two generations of the action number their results alike.
                let result = self.statements.cancel(&decode(&request.info)?).into();
                ActionCancelQueryResult { result }.as_any().encode_to_vec()
            }
            "SetSessionOptions" => options::set(session, decode(&action.body)?).await.encode_to_vec(),
            "GetSessionOptions" => options::get(session).encode_to_vec(),
            "CloseSession" => options::close(session).encode_to_vec(),
            other => return Err(unsupported(&format!("the action `{other}`"))),
        }))
    }
}

fn only<T: Send + 'static>(message: T) -> Answers<T> {
    stream::iter([Ok(message)]).boxed()
}

fn decode<M: Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(malformed)
}

fn unpack<M: ProstMessageExt>(bytes: &[u8]) -> Result<M> {
    decode::<Any>(bytes)?.unpack().map_err(malformed)?.ok_or_else(|| malformed("its body is of another type"))
}

fn command(bytes: &[u8]) -> Result<Command> {
    match Command::try_from(decode::<Any>(bytes)?).map_err(malformed)? {
        Command::Unknown(_) => Err(malformed("its command is unknown")),
        known => Ok(known),
    }
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the request is not Flight SQL: {cause}"))
}

fn unsupported(what: &str) -> Error {
    let what = what.trim_start_matches("type.googleapis.com/arrow.flight.protocol.sql.");
    Error::unsupported(format!("linn's Flight SQL does not support {what}"))
}

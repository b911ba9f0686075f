//! Serves the channels of this executor's outboxes over Flight DoGet.

use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use linn_common::{Error, ErrorKind, Result};
use linn_proto::cluster::ChannelTicket;
use prost::Message;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::{Extensions, Request, Response, Status, Streaming};

use super::{BY_CONSUMER, BY_PRODUCER, END_MARKER, PING_INTERVAL, PING_TIMEOUT};
use crate::Executor;
use crate::handshake::{is_signed, signature_of};

pub(crate) async fn serve_channels(executor: Arc<Executor>, listener: TcpListener) -> Result<()> {
    let server = executor.credentials().tls.server()?;
    server
        // Only frees what a consumer that is gone has left, so it is in no hurry.
        .http2_keepalive_interval(Some(PING_INTERVAL * 15))
        .http2_keepalive_timeout(Some(PING_TIMEOUT * 2))
        // A stream that had to wait for another to close could wait for ever.
        .max_concurrent_streams(None)
        // Every LIMIT and cancellation resets streams, which must not count as abuse.
        .http2_max_pending_accept_reset_streams(Some(usize::MAX))
        .http2_max_local_error_reset_streams(None)
        .add_service(FlightServiceServer::new(Channels { executor }))
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)))
        .await
        .map_err(|error| Error::unavailable(format!("cannot serve other executors: {error}")))
}

struct Channels {
    executor: Arc<Executor>,
}

type Answer<T> = Result<Response<T>, Status>;
type Messages<T> = BoxStream<'static, Result<T, Status>>;

fn status(error: Error) -> Status {
    match error.kind {
        ErrorKind::Resources => Status::resource_exhausted(error.message),
        _ => Status::aborted(error.message),
    }
}

fn refusal<T>() -> Answer<T> {
    Err(Status::unimplemented("this is a linn executor; connect to its coordinator instead"))
}

#[async_trait::async_trait]
impl FlightService for Channels {
    type DoGetStream = Messages<FlightData>;
    type HandshakeStream = Messages<HandshakeResponse>;
    type ListFlightsStream = Messages<FlightInfo>;
    type DoPutStream = Messages<PutResult>;
    type DoExchangeStream = Messages<FlightData>;
    type DoActionStream = Messages<arrow_flight::Result>;
    type ListActionsStream = Messages<ActionType>;

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        let (text, secret) = (&request.get_ref().ticket, &self.executor.credentials().secret);
        let Ok(ticket @ ChannelTicket { key: Some(key), .. }) = ChannelTicket::decode(text.clone()) else {
            return refusal();
        };
        if !is_signed(request.metadata(), secret, BY_CONSUMER, text) {
            return Err(Status::unauthenticated("the ticket is not signed with the cluster's secret"));
        }
        let headers = signature_of(secret, BY_PRODUCER, text);
        let answer = |messages| Ok(Response::from_parts(headers, messages, Extensions::new()));

        // The consumer may have got its orders first. If the query is over instead, it is about to hang up.
        let query = self.executor.wait_for_query(key).await;
        let (outbox, channel) = query.channel(&ticket).map_err(status)?;
        if ticket.release {
            outbox.close(channel);
            return answer(stream::empty().boxed());
        }
        let receiver = outbox.receiver(channel).map_err(status)?;
        let messages = stream::try_unfold(Some(receiver), |receiver| async move {
            let Some(receiver) = receiver else { return Ok(None) };
            Ok(Some(match receiver.next().await? {
                Some(payload) => (FlightData::new().with_data_body(payload.into_bytes()?), Some(receiver)),
                None => (FlightData::new().with_app_metadata(END_MARKER), None),
            }))
        });
        answer(messages.map_err(status).boxed())
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        refusal()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        refusal()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        refusal()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<PollInfo> {
        refusal()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        refusal()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        refusal()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        refusal()
    }

    async fn do_action(&self, _: Request<Action>) -> Answer<Self::DoActionStream> {
        refusal()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        refusal()
    }
}

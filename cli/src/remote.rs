//! The Flight SQL client behind `linn sql --url`.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{CommandStatementQuery, ProstMessageExt};
use arrow_flight::{Action, FlightDescriptor};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status};

use crate::connection::Answer;
use crate::failure::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Remote {
    service: FlightServiceClient<Channel>,
    /// Names the session, from the server's first answer on.
    token: Option<AsciiMetadataValue>,
}

/// The `HOST:PORT` of a `grpc://HOST:PORT`.
pub fn host_and_port(url: &str) -> Result<&str, Failure> {
    let has_port = |address: &&str| {
        address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    let address = url.strip_prefix("grpc://").map(|rest| rest.trim_end_matches('/')).filter(has_port);
    address.ok_or_else(|| Failure::Usage(format!("`{url}` is not of the form grpc://HOST:PORT")))
}

impl Remote {
    pub async fn connect(url: &str) -> Result<Self, Failure> {
        let endpoint = Endpoint::from_shared(format!("http://{}", host_and_port(url)?))
            .map_err(|_| Failure::Usage(format!("`{url}` is not of the form grpc://HOST:PORT")))?;
        let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await;
        let channel = channel
            .map_err(|error| Failure::failed(format!("cannot connect to {url}"), first_cause(&error)))?;
        Ok(Self {
            service: FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX),
            token: None,
        })
    }

    pub async fn execute(&mut self, sql: &str) -> Result<Answer, Failure> {
        let command = CommandStatementQuery { query: sql.to_owned(), transaction_id: None };
        let request = self.request(FlightDescriptor::new_cmd(command.as_any().encode_to_vec()));
        let response = self.service.get_flight_info(request).await;
        let mut info = self.answer(response)?;
        let Some(ticket) = info.endpoint.pop().and_then(|endpoint| endpoint.ticket) else {
            return Ok(Answer::Done(info.total_records.try_into().unwrap_or(0)));
        };
        let request = self.request(ticket);
        let response = self.service.do_get(request).await;
        let data = self.answer(response)?.map_err(FlightError::from);
        let batches =
            FlightRecordBatchStream::new_from_flight_data(data).map_err(|error| failure(error.into()));
        Ok(Answer::Rows(Arc::new(info.try_decode_schema()?), batches.boxed()))
    }

    pub async fn close(mut self) {
        if self.token.is_some() {
            let request = self.request(Action::new("CloseSession", Vec::new()));
            // A session that is not closed expires.
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.service.do_action(request)).await;
        }
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(token) = &self.token {
            request.metadata_mut().insert("authorization", token.clone());
        }
        request
    }

    fn answer<T>(&mut self, response: Result<Response<T>, Status>) -> Result<T, Failure> {
        let headers = response.as_ref().map_or_else(Status::metadata, Response::metadata);
        if let Some(token) = headers.get("authorization") {
            self.token = Some(token.clone());
        }
        response.map(Response::into_inner).map_err(failure)
    }
}

fn failure(status: Status) -> Failure {
    // Only a status that was made on this side has a source.
    match status.source() {
        Some(cause) => Failure::failed("lost the connection to the server", first_cause(cause)),
        None => Failure::Failed(status.message().to_owned()),
    }
}

fn first_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

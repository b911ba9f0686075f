//! The Flight SQL client behind `linn sql --url`. It polls, since that tells a statement's progress, and gives a
//! handle to cancel it by while its outcome is still to be learnt.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{CommandStatementQuery, ProstMessageExt};
use arrow_flight::{Action, CancelFlightInfoRequest, FlightDescriptor, HandshakeRequest, PollInfo};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use linn_coordinator::Progress;
use parking_lot::Mutex;
use prost::Message;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use crate::connection::{self, Answer, Started};
use crate::failure::Failure;
use crate::login::Target;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// For the calls that nothing depends on.
const ACTION_TIMEOUT: Duration = Duration::from_secs(5);

/// The clones are the same session.
#[derive(Clone)]
pub struct Remote {
    channel: Channel,
    credentials: Option<AsciiMetadataValue>,
    /// Names the session.
    token: Arc<Mutex<Option<AsciiMetadataValue>>>,
}

#[derive(Clone)]
pub struct Control {
    remote: Remote,
    latest: Arc<Mutex<PollInfo>>,
}

impl Remote {
    pub async fn connect(target: Target) -> Result<Self, Failure> {
        let channel = target.endpoint.connect_timeout(CONNECT_TIMEOUT).connect().await;
        let cannot_connect = |cause| Failure::failed(format!("cannot connect to {}", target.url), cause);
        let channel = channel.map_err(|error| cannot_connect(first_cause(&error)))?;
        let remote = Self { channel, credentials: target.authorization, token: Arc::default() };
        remote.sign_in().await.map_err(|status| {
            cannot_connect(status.source().map_or_else(|| status.message().to_owned(), first_cause))
        })?;
        Ok(remote)
    }

    async fn sign_in(&self) -> Result<(), Status> {
        let request = authorized(stream::iter([HandshakeRequest::default()]), self.credentials.clone());
        let response = self.service().handshake(request).await?;
        *self.token.lock() = response.metadata().get("authorization").cloned();
        Ok(())
    }

    pub async fn start(&self, sql: &str) -> Result<Started, Failure> {
        let command = CommandStatementQuery { query: sql.to_owned(), transaction_id: None };
        let first = self.poll(FlightDescriptor::new_cmd(command.as_any().encode_to_vec())).await?;
        let control = Control { remote: self.clone(), latest: Arc::new(Mutex::new(first)) };
        Ok(Started {
            answer: control.clone().answer().boxed(),
            control: connection::Control::Remote(control),
        })
    }

    async fn poll(&self, descriptor: FlightDescriptor) -> Result<PollInfo, Failure> {
        let request = self.request(descriptor);
        Ok(self.service().poll_flight_info(request).await.map_err(failure)?.into_inner())
    }

    pub async fn renew(&self) -> bool {
        self.act("GetSessionOptions", Vec::new()).await == Code::Unauthenticated
            && self.sign_in().await.is_ok()
    }

    /// A session that cannot be closed expires.
    pub async fn close(self) {
        self.act("CloseSession", Vec::new()).await;
    }

    async fn act(&self, name: &str, body: Vec<u8>) -> Code {
        let (mut service, request) = (self.service(), self.request(Action::new(name, body)));
        match tokio::time::timeout(ACTION_TIMEOUT, service.do_action(request)).await {
            Ok(answer) => answer.map_or_else(|status| status.code(), |_| Code::Ok),
            Err(_) => Code::DeadlineExceeded,
        }
    }

    fn service(&self) -> FlightServiceClient<Channel> {
        FlightServiceClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    fn request<T>(&self, message: T) -> Request<T> {
        authorized(message, self.token.lock().clone())
    }
}

impl Control {
    fn latest(&self) -> PollInfo {
        self.latest.lock().clone()
    }

    async fn answer(self) -> Result<Answer, Failure> {
        while let Some(again) = self.latest().flight_descriptor {
            let next = self.remote.poll(again).await?;
            *self.latest.lock() = next;
        }
        let mut info = self.latest().info.unwrap_or_default();
        let Some(ticket) = info.endpoint.pop().and_then(|endpoint| endpoint.ticket) else {
            return Ok(Answer::Done(info.total_records.try_into().unwrap_or(0)));
        };
        let request = self.remote.request(ticket);
        let data = self.remote.service().do_get(request).await.map_err(failure)?.into_inner();
        let batches = FlightRecordBatchStream::new_from_flight_data(data.map_err(FlightError::from));
        Ok(Answer::Rows(
            Arc::new(info.try_decode_schema()?),
            batches.map_err(|error| failure(error.into())).boxed(),
        ))
    }

    pub async fn progress(&self) -> Progress {
        // Until there are rows to fetch, only `answer` may poll: the server tells an outcome once.
        let fetching = self.latest().info.filter(|info| !info.endpoint.is_empty());
        if let Some(descriptor) = fetching.and_then(|info| info.flight_descriptor)
            && let Ok(next) = self.remote.poll(descriptor).await
        {
            *self.latest.lock() = next;
        }
        let PollInfo { info, progress: fraction, .. } = self.latest();
        let facts: serde_json::Value =
            serde_json::from_slice(&info.unwrap_or_default().app_metadata).unwrap_or_default();
        let count = |name: &str| facts[name].as_u64().unwrap_or(0);
        Progress {
            fraction,
            scanned_rows: count("scanned_rows"),
            scanned_bytes: count("scanned_bytes"),
            ..Progress::default()
        }
    }

    pub async fn cancel(&self) {
        let request = CancelFlightInfoRequest { info: self.latest().info };
        self.remote.act("CancelFlightInfo", request.encode_to_vec()).await;
    }
}

fn authorized<T>(message: T, authorization: Option<AsciiMetadataValue>) -> Request<T> {
    let mut request = Request::new(message);
    if let Some(value) = authorization {
        request.metadata_mut().insert("authorization", value);
    }
    request
}

fn failure(status: Status) -> Failure {
    // Only a status that was made on this side has a source.
    match status.source() {
        Some(cause) => Failure::failed("lost the connection to the server", first_cause(cause)),
        None => Failure::Failed(status.message().to_owned()),
    }
}

fn first_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

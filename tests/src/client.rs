//! A blocking Flight SQL client that makes the calls which the ADBC and JDBC drivers make.
//!
//! It shares no code with the `linn` command's client, so that a fault in one cannot hide in both.

use std::sync::{LazyLock, Mutex, MutexGuard};

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any,
    CommandPreparedStatementQuery, CommandPreparedStatementUpdate, CommandStatementQuery,
    CommandStatementUpdate, DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::utils::batches_to_flight_data;
use arrow_flight::{
    Action, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, IpcMessage, PollInfo, Ticket,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tokio::runtime::Runtime;
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Response, Status};

use crate::PATIENCE;

const BY_TOKEN: (&str, &str) = ("authorization", "authorization");
const BY_COOKIE: (&str, &str) = ("set-cookie", "cookie");

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));

#[track_caller]
fn block_on<T>(call: impl Future<Output = T>) -> T {
    let answer = RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, call).await });
    answer.expect("the server answers")
}

/// One session.
pub struct Client {
    service: FlightServiceClient<Channel>,
    /// The response header that names the session, and the request header that sends it back.
    session_headers: (&'static str, &'static str),
    headers: Mutex<MetadataMap>,
}

/// A prepared statement.
pub struct Prepared {
    /// Empty for a statement that returns no rows.
    pub schema: Schema,
    pub result: ActionCreatePreparedStatementResult,
}

impl Prepared {
    /// The command that runs it through [`Client::flight_info`].
    pub fn query(&self) -> CommandPreparedStatementQuery {
        CommandPreparedStatementQuery {
            prepared_statement_handle: self.result.prepared_statement_handle.clone(),
        }
    }

    /// The command that runs it through [`Client::put`].
    pub fn update(&self) -> CommandPreparedStatementUpdate {
        CommandPreparedStatementUpdate {
            prepared_statement_handle: self.result.prepared_statement_handle.clone(),
        }
    }
}

impl Client {
    /// Keeps its session by bearer token, as ADBC does.
    pub fn connect(url: &str) -> Self {
        Self::open(url, None, BY_TOKEN)
    }

    /// Keeps its session by cookie, as JDBC does.
    pub fn connect_with_cookies(url: &str) -> Self {
        Self::open(url, None, BY_COOKIE)
    }

    /// Makes a handshake with a password. `authority` is the certificate to trust, as PEM.
    pub fn sign_in(url: &str, authority: Option<&[u8]>, user: &str, password: &str) -> Result<Self, Status> {
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        let client = Self::open(url, authority, BY_TOKEN).with_header("authorization", &basic);
        client.handshake().map(|()| client)
    }

    fn open(url: &str, authority: Option<&[u8]>, session_headers: (&'static str, &'static str)) -> Self {
        let url = url.replacen("grpc://", "http://", 1).replacen("grpc+tls://", "https://", 1);
        let mut endpoint = Endpoint::from_shared(url).expect("a URL");
        if let Some(pem) = authority {
            let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem));
            endpoint = endpoint.tls_config(tls).expect("a certificate");
        }
        let channel = block_on(endpoint.connect()).expect("the server accepts a connection");
        let service = FlightServiceClient::new(channel).max_decoding_message_size(16 << 20);
        Self { service, session_headers, headers: Mutex::default() }
    }

    /// Sends this header with every call, until the server hands out another of that name.
    pub fn with_header(self, name: &'static str, value: &str) -> Self {
        self.headers().insert(name, value.parse().expect("ASCII text"));
        self
    }

    /// A header that the next call will send.
    pub fn header(&self, name: &str) -> String {
        self.headers().get(name).and_then(|value| value.to_str().ok()).expect("the header is set").to_owned()
    }

    pub fn handshake(&self) -> Result<(), Status> {
        let request = self.request(futures::stream::iter([HandshakeRequest::default()]));
        self.answer(block_on(self.service.clone().handshake(request))).map(drop)
    }

    /// Runs any statement, which must succeed.
    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<RecordBatch> {
        match self.try_run(sql) {
            Ok(batches) => batches,
            Err(error) => panic!("{sql}\nfailed: {}", error.message()),
        }
    }

    pub fn try_run(&self, sql: &str) -> Result<Vec<RecordBatch>, Status> {
        self.stream(sql)?.collect()
    }

    /// The rows of a query, each as its values joined by spaces. See [`text_rows`].
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        text_rows(&self.run(sql)).iter().map(|row| row.join(" ")).collect()
    }

    /// The only value of a query.
    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        let rows = self.rows(sql);
        match rows.as_slice() {
            [row] if let Ok(number) = row.parse() => number,
            _ => panic!("{sql}\ngave {rows:?}, not one integer"),
        }
    }

    /// The error of a statement that must fail.
    #[track_caller]
    pub fn error(&self, sql: &str) -> Status {
        match self.try_run(sql) {
            Ok(batches) => panic!("{sql}\ndid not fail, but gave {:?}", text_rows(&batches)),
            Err(error) => error,
        }
    }

    /// The text of `EXPLAIN sql`.
    #[track_caller]
    pub fn explain(&self, sql: &str) -> String {
        self.rows(&format!("EXPLAIN {sql}")).join("\n")
    }

    /// Columns of `system.queries` for the latest statement whose text is `sql`.
    #[track_caller]
    pub fn recorded(&self, sql: &str, columns: &str) -> String {
        let sql = sql.replace('\'', "''");
        let latest = format!(
            "SELECT {columns} FROM system.queries WHERE sql = '{sql}' ORDER BY query_id DESC LIMIT 1"
        );
        self.rows(&latest).concat()
    }

    /// Starts a statement and reads no rows yet. Dropping the stream abandons the query.
    pub fn stream(&self, sql: &str) -> Result<RowStream, Status> {
        self.fetch(&self.start(sql)?)
    }

    /// The first half of [`Self::stream`].
    pub fn start(&self, sql: &str) -> Result<FlightInfo, Status> {
        self.flight_info(&CommandStatementQuery { query: sql.to_owned(), transaction_id: None })
    }

    /// Sends a statement as an update, and returns the number of rows changed.
    pub fn update(&self, sql: &str) -> Result<i64, Status> {
        self.put(&CommandStatementUpdate { query: sql.to_owned(), transaction_id: None })
    }

    pub fn prepare(&self, sql: &str) -> Result<Prepared, Status> {
        let request = ActionCreatePreparedStatementRequest { query: sql.to_owned(), transaction_id: None };
        let answer = self.action("CreatePreparedStatement", request.as_any().encode_to_vec())?;
        let result: ActionCreatePreparedStatementResult =
            Any::decode(answer.as_slice()).ok().and_then(|any| any.unpack().ok()?).expect("a prepare result");
        let schema = Schema::try_from(IpcMessage(result.dataset_schema.clone())).expect("a schema");
        Ok(Prepared { schema, result })
    }

    /// GetFlightInfo.
    pub fn flight_info(&self, command: &impl ProstMessageExt) -> Result<FlightInfo, Status> {
        let request = self.request(FlightDescriptor::new_cmd(command.as_any().encode_to_vec()));
        self.answer(block_on(self.service.clone().get_flight_info(request)))
    }

    /// DoGet on the only endpoint, if there is one.
    pub fn fetch(&self, info: &FlightInfo) -> Result<RowStream, Status> {
        assert!(info.endpoint.len() <= 1, "drivers keep the order of rows only within one endpoint");
        match info.endpoint.first().and_then(|endpoint| endpoint.ticket.clone()) {
            Some(ticket) => self.get(ticket),
            None => Ok(RowStream(None)),
        }
    }

    /// DoGet.
    pub fn get(&self, ticket: Ticket) -> Result<RowStream, Status> {
        let data = self.answer(block_on(self.service.clone().do_get(self.request(ticket))))?;
        Ok(RowStream(Some(FlightRecordBatchStream::new_from_flight_data(data.map_err(FlightError::from)))))
    }

    /// PollFlightInfo.
    pub fn poll(&self, descriptor: FlightDescriptor) -> Result<PollInfo, Status> {
        self.answer(block_on(self.service.clone().poll_flight_info(self.request(descriptor))))
    }

    /// DoPut of an update without parameters.
    pub fn put(&self, command: &impl ProstMessageExt) -> Result<i64, Status> {
        self.put_rows(command, &[])
    }

    /// DoPut of an update with parameters, or of rows to ingest.
    pub fn put_rows(&self, command: &impl ProstMessageExt, batches: &[RecordBatch]) -> Result<i64, Status> {
        let body = self.upload(command, messages(batches))?;
        Ok(DoPutUpdateResult::decode(body.as_slice()).expect("a count").record_count)
    }

    /// DoPut of any messages. Returns the body of the answer.
    pub fn upload(
        &self,
        command: &impl ProstMessageExt,
        messages: Vec<FlightData>,
    ) -> Result<Vec<u8>, Status> {
        let descriptor = FlightDescriptor::new_cmd(command.as_any().encode_to_vec());
        let mut rest = messages.into_iter();
        let first = rest.next().unwrap_or_default().with_descriptor(descriptor);
        let request = self.request(futures::stream::iter([first].into_iter().chain(rest)));
        let mut results = self.answer(block_on(self.service.clone().do_put(request)))?;
        Ok(block_on(results.message())?.expect("an upload has an answer").app_metadata.to_vec())
    }

    /// DoAction. Returns the body of the first result, or nothing if there is none.
    pub fn action(&self, name: &str, body: Vec<u8>) -> Result<Vec<u8>, Status> {
        let request = self.request(Action::new(name, body));
        let mut results = self.answer(block_on(self.service.clone().do_action(request)))?;
        Ok(block_on(results.message())?.map(|result| result.body.to_vec()).unwrap_or_default())
    }

    fn headers(&self) -> MutexGuard<'_, MetadataMap> {
        self.headers.lock().expect("no holder panics")
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        *request.metadata_mut() = self.headers().clone();
        request
    }

    fn answer<T>(&self, response: Result<Response<T>, Status>) -> Result<T, Status> {
        self.remember_session(response.as_ref().map_or_else(Status::metadata, Response::metadata));
        response.map(Response::into_inner)
    }

    fn remember_session(&self, headers: &MetadataMap) {
        let header = headers.get(self.session_headers.0).and_then(|value| value.to_str().ok());
        // What follows a cookie's first semicolon is its attributes.
        if let Some(session) = header.and_then(|value| value.split(';').next()?.parse().ok()) {
            self.headers().insert(self.session_headers.1, session);
        }
    }
}

/// The schema and the batches, as a client sends them.
pub fn messages(batches: &[RecordBatch]) -> Vec<FlightData> {
    let encode = |first: &RecordBatch| batches_to_flight_data(&first.schema(), batches);
    batches.first().map(encode).transpose().expect("the batches can be encoded").unwrap_or_default()
}

/// A result that is read only as fast as the test asks for it.
pub struct RowStream(Option<FlightRecordBatchStream>);

impl Iterator for RowStream {
    type Item = Result<RecordBatch, Status>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(block_on(self.0.as_mut()?.next())?.map_err(Status::from))
    }
}

/// Values as Arrow displays them, with `NULL` for NULL and `(empty)` for the empty string.
pub fn text_rows(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let text = |column: &dyn Array, row| {
        let text =
            ArrayFormatter::try_new(column, &options).expect("a printable type").value(row).to_string();
        if text.is_empty() { "(empty)".to_owned() } else { text }
    };
    let mut rows = Vec::new();
    for batch in batches {
        for row in 0..batch.num_rows() {
            rows.push(batch.columns().iter().map(|column| text(column, row)).collect());
        }
    }
    rows
}

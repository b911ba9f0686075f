//! A blocking Flight SQL client that makes the calls which the ADBC and JDBC drivers make.
//!
//! It shares no code with the `linn` command's client, so that a fault in one cannot hide in both.

use std::sync::{LazyLock, Mutex};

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
use arrow_flight::{Action, FlightData, FlightDescriptor, FlightInfo, IpcMessage, Ticket};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tokio::runtime::Runtime;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status};

use crate::PATIENCE;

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
    session: Mutex<Option<AsciiMetadataValue>>,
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
        Self::open(url, ("authorization", "authorization"))
    }

    /// Keeps its session by cookie, as JDBC does.
    pub fn connect_with_cookies(url: &str) -> Self {
        Self::open(url, ("set-cookie", "cookie"))
    }

    fn open(url: &str, session_headers: (&'static str, &'static str)) -> Self {
        let endpoint = Endpoint::from_shared(url.replacen("grpc://", "http://", 1)).expect("a URL");
        let channel = block_on(endpoint.connect()).expect("the server accepts a connection");
        let service = FlightServiceClient::new(channel).max_decoding_message_size(16 << 20);
        Self { service, session_headers, session: Mutex::new(None) }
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

    /// DoPut of an update without parameters.
    pub fn put(&self, command: &impl ProstMessageExt) -> Result<i64, Status> {
        let descriptor = FlightDescriptor::new_cmd(command.as_any().encode_to_vec());
        let request = self.request(futures::stream::iter([FlightData::new().with_descriptor(descriptor)]));
        let mut results = self.answer(block_on(self.service.clone().do_put(request)))?;
        let result = block_on(results.message())?.expect("an update has a result");
        Ok(DoPutUpdateResult::decode(result.app_metadata).expect("a count").record_count)
    }

    /// DoAction. Returns the body of the first result, or nothing if there is none.
    pub fn action(&self, name: &str, body: Vec<u8>) -> Result<Vec<u8>, Status> {
        let request = self.request(Action::new(name, body));
        let mut results = self.answer(block_on(self.service.clone().do_action(request)))?;
        Ok(block_on(results.message())?.map(|result| result.body.to_vec()).unwrap_or_default())
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(session) = self.session.lock().expect("no holder panics").clone() {
            request.metadata_mut().insert(self.session_headers.1, session);
        }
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
            *self.session.lock().expect("no holder panics") = Some(session);
        }
    }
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

//! What clients send: parameters and bulk ingest, well formed or not.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Schema, TimeUnit};
use arrow_flight::sql::{
    CommandStatementIngest, TableDefinitionOptions, TableExistsOption, TableNotExistOption,
};
use arrow_flight::{FlightData, IpcMessage};
use linn_tests::{Server, messages};
use tonic::Code;

use crate::LINN;
use crate::flight_sql::{fetched, refusal};

fn numbers(values: &[i64]) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(values.to_vec())) as ArrayRef)])
        .expect("a batch")
}

fn ingest(table: &str, missing: TableNotExistOption, exists: TableExistsOption) -> CommandStatementIngest {
    let options = TableDefinitionOptions { if_not_exist: missing.into(), if_exists: exists.into() };
    CommandStatementIngest {
        table: table.into(),
        table_definition_options: Some(options),
        ..Default::default()
    }
}

#[test]
fn parameters_are_declared_in_the_types_that_jdbc_binds_faithfully() {
    let server = Server::start(LINN, 0);
    let client = server.connect();
    client.run("CREATE TABLE t (i int, s string, d decimal(9, 2), ts timestamp, at time)");
    let declared = client.prepare("INSERT INTO t VALUES (?, ?, ?, ?, ?)").unwrap().result.parameter_schema;
    let declared = Schema::try_from(IpcMessage(declared)).unwrap();
    let types: Vec<_> = declared.fields().iter().map(|field| field.data_type().clone()).collect();
    let (millis, decimal) = (TimeUnit::Millisecond, DataType::Decimal128(9, 2));
    let expected = [
        DataType::Int64,
        DataType::Utf8,
        decimal,
        DataType::Timestamp(millis, None),
        DataType::Time32(millis),
    ];
    assert_eq!(types, expected);
    assert!(declared.fields().iter().all(|field| field.is_nullable()));
}

#[test]
fn a_batch_of_parameters_is_one_commit_or_none() {
    let server = Server::start(LINN, 0);
    let client = server.connect();
    client.run("CREATE TABLE t (n int)");
    let insert = client.prepare("INSERT INTO t VALUES ($1)").unwrap().update();
    assert_eq!(client.put_rows(&insert, &[numbers(&[1, 2]), numbers(&[3])]).unwrap(), 3);
    assert_eq!(client.put_rows(&insert, &[numbers(&[])]).unwrap(), 0);
    assert_eq!(refusal(client.put_rows(&insert, &[numbers(&[4, 1 << 40])])).0, Code::InvalidArgument);
    let missing = client.put(&insert).unwrap_err();
    assert!(missing.message().contains("takes 1 parameter, but got 0"), "{missing}");
    assert_eq!(client.rows("SELECT n FROM t ORDER BY n"), ["1", "2", "3"]);
    assert_eq!(client.number("SELECT count(*) FROM lake.default.t.snapshots"), 1);
}

#[test]
fn a_query_runs_for_each_bound_row_and_keeps_them_until_the_next_binding() {
    let server = Server::start(LINN, 0);
    let client = server.connect();
    let query = client
        .prepare("SELECT i FROM generate_series(1, 9) AS s(i) WHERE i <= ? ORDER BY i")
        .unwrap()
        .query();
    assert_eq!(refusal(client.flight_info(&query)), (Code::InvalidArgument, "42000"));
    for (bound, expected) in [(&[2][..], "1 2"), (&[1, 0, 3], "1 1 2 3"), (&[], "")] {
        client.upload(&query, messages(&[numbers(bound)])).unwrap();
        assert_eq!([fetched(&client, &query).join(" "), fetched(&client, &query).join(" ")], [expected; 2]);
    }
}

#[test]
fn ingest_obeys_each_mode() {
    use {TableExistsOption as Exists, TableNotExistOption as Missing};
    let server = Server::start(LINN, 0);
    let client = server.connect();
    // Each step sends its own number.
    let steps = [
        (Missing::Fail, Exists::Append, Err(Code::NotFound)),
        (Missing::Fail, Exists::Replace, Err(Code::NotFound)),
        (Missing::Create, Exists::Fail, Ok("2")),
        (Missing::Create, Exists::Fail, Err(Code::AlreadyExists)),
        (Missing::Fail, Exists::Append, Ok("2 4")),
        (Missing::Create, Exists::Append, Ok("2 4 5")),
        (Missing::Create, Exists::Replace, Ok("6")),
        (Missing::Create, Exists::Unspecified, Err(Code::InvalidArgument)),
    ];
    for (step, (missing, exists, expected)) in (0..).zip(steps) {
        let sent = client.put_rows(&ingest("My \"t\"; --", missing, exists), &[numbers(&[step])]);
        let rows = sent.map(|_| client.rows("SELECT n FROM `My \"t\"; --` ORDER BY n").join(" "));
        assert_eq!(rows.as_deref().map_err(|error| error.code()), expected, "step {step}: {rows:?}");
    }
}

#[test]
fn an_upload_that_turns_bad_writes_nothing_and_the_server_goes_on() {
    let server = Server::start(LINN, 0);
    let client = server.connect();
    client.run("CREATE TABLE t (s string)");
    let column = Arc::new(StringArray::from(vec![Some("one"), None, Some("three")])) as ArrayRef;
    let good = messages(&[RecordBatch::try_from_iter([("s", column)]).unwrap()]);
    let (schema, rows) = (&good[0], &good[1]);
    let append = ingest("t", TableNotExistOption::Fail, TableExistsOption::Append);
    for bad in [
        FlightData { data_header: vec![0xff; 40].into(), ..rows.clone() },
        FlightData { data_body: rows.data_body.slice(..4), ..rows.clone() },
        FlightData { data_body: vec![0x7f; rows.data_body.len()].into(), ..rows.clone() },
        schema.clone(),
    ] {
        let sent = client.upload(&append, vec![schema.clone(), rows.clone(), bad]);
        assert_eq!(refusal(sent), (Code::InvalidArgument, "42000"));
    }
    assert_eq!(refusal(client.upload(&append, vec![rows.clone()])).0, Code::InvalidArgument);
    assert_eq!(refusal(client.upload(&append, Vec::new())).0, Code::InvalidArgument);
    assert_eq!((client.number("SELECT count(*) FROM t"), server.warehouse_files(".parquet").len()), (0, 0));

    // Some of these are still well formed. All must be answered.
    let query = client.prepare("SELECT CAST(? AS string)").unwrap().query();
    for (message, original) in good.iter().enumerate() {
        for position in 0..original.data_header.len() {
            let (mut sent, mut header) = (good.clone(), original.data_header.to_vec());
            header[position] ^= 0x41;
            sent[message].data_header = header.into();
            if let Err(error) = client.upload(&query, sent) {
                assert_eq!(
                    error.code(),
                    Code::InvalidArgument,
                    "byte {position} of message {message}: {error}"
                );
            }
        }
    }
    assert_eq!(client.number("SELECT 1"), 1);
    assert!(!server.log().contains("panicked"), "{}", server.log());
}

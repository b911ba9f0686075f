//! Schemas and rows as Flight messages.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow_flight::{FlightData, FlightEndpoint, FlightInfo, IpcMessage, SchemaAsIpc, Ticket};
use bytes::Bytes;
use linn_common::Result;

use crate::rows::conform;

/// Under the 4 MiB that gRPC clients accept unless they are told otherwise.
const MESSAGE_BYTES: usize = 3 << 20;
/// Views can share one long value, so a small batch can stand for gigabytes. This much is written out at a time.
const UNPACKED_BYTES: usize = 32 << 20;

/// One endpoint at most, so that drivers keep the rows' order, and no location, so that they stay on this
/// connection, which may run through a proxy.
pub fn info(schema: &Schema, ticket: Option<Ticket>) -> Result<FlightInfo> {
    let endpoints = ticket.into_iter().map(|ticket| FlightEndpoint::new().with_ticket(ticket)).collect();
    Ok(FlightInfo::new().try_with_schema(schema)?.with_endpoints(endpoints).with_ordered(true))
}

/// Never negative: to JDBC, -1 means that the statement has yet to run.
pub fn count(rows: u64) -> i64 {
    rows.try_into().unwrap_or(i64::MAX)
}

pub fn schema_bytes(schema: &Schema) -> Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))?.0)
}

pub fn schema_message(schema: &Schema) -> FlightData {
    SchemaAsIpc::new(schema, &IpcWriteOptions::default()).into()
}

/// The rows in the types of `schema`, which has no dictionaries. Only a single row makes too large a message.
pub fn messages(batch: RecordBatch, schema: SchemaRef) -> impl Iterator<Item = Result<FlightData>> {
    let mut pending = vec![batch];
    std::iter::from_fn(move || next_message(&mut pending, &schema).transpose())
}

/// The last of `pending` holds the first rows.
fn next_message(pending: &mut Vec<RecordBatch>, schema: &SchemaRef) -> Result<Option<FlightData>> {
    while let Some(rows) = pending.pop() {
        let (count, viewed) = (rows.num_rows(), rows.columns().iter().map(viewed_bytes).sum::<usize>());
        if viewed > UNPACKED_BYTES && count > 1 {
            pending.extend(pieces(&rows, viewed / UNPACKED_BYTES + 2).rev());
            continue;
        }
        // Rows can differ much in size, so only the encoded size tells.
        let (rows, options) = (conform(&rows, schema)?, IpcWriteOptions::default());
        let (mut dictionaries, mut context) = (DictionaryTracker::new(false), IpcWriteContext::default());
        let (_, encoded) =
            IpcDataGenerator::default().encode(&rows, &mut dictionaries, &options, &mut context)?;
        if encoded.arrow_data.len() > MESSAGE_BYTES && count > 1 {
            pending.extend(pieces(&rows, encoded.arrow_data.len() / MESSAGE_BYTES + 2).rev());
        } else if count > 0 {
            return Ok(Some(encoded.into()));
        }
    }
    Ok(None)
}

fn viewed_bytes(column: &ArrayRef) -> usize {
    let text = column.as_string_view_opt().map(|views| views.total_bytes_len());
    text.or_else(|| column.as_binary_view_opt().map(|views| views.total_bytes_len())).unwrap_or(0)
}

fn pieces(rows: &RecordBatch, wanted: usize) -> impl DoubleEndedIterator<Item = RecordBatch> {
    let (count, step) = (rows.num_rows(), (rows.num_rows() / wanted).max(1));
    (0..count).step_by(step).map(move |start| rows.slice(start, step.min(count - start)))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{StringArray, StringViewArray, UInt32Array};
    use arrow::compute::take;
    use arrow::datatypes::{DataType, Field};
    use arrow_flight::utils::flight_data_to_batches;

    use super::*;

    #[test]
    fn a_few_huge_rows_among_small_ones_make_no_huge_message() {
        let text = |row: usize| if (500..512).contains(&row) { "x".repeat(1 << 20) } else { row.to_string() };
        let column = Arc::new(StringArray::from_iter_values((0..8000).map(text))) as ArrayRef;
        let batch = RecordBatch::try_from_iter([("s", column)]).unwrap();
        let mut sent = messages(batch.clone(), batch.schema()).collect::<Result<Vec<_>>>().unwrap();
        assert!(sent.iter().all(|message| message.data_body.len() <= MESSAGE_BYTES));

        sent.insert(0, schema_message(&batch.schema()));
        let received = flight_data_to_batches(&sent).unwrap();
        let values = received.iter().flat_map(|batch| batch.column(0).as_string::<i32>().iter().flatten());
        assert!(values.eq((0..8000).map(text)));
    }

    #[test]
    fn views_that_stand_for_more_than_an_array_can_hold_are_sent_in_parts() {
        let value = StringViewArray::from_iter_values(["x".repeat(1 << 20)]);
        let eight_gib = take(&value, &UInt32Array::from(vec![0; 8192]), None).unwrap();
        let batch = RecordBatch::try_from_iter([("s", eight_gib)]).unwrap();
        let schema = Arc::new(Schema::new(vec![Field::new("s", DataType::Utf8, false)]));
        let first = messages(batch, schema).next().unwrap().unwrap();
        assert!((1 << 20..=MESSAGE_BYTES).contains(&first.data_body.len()));
    }
}

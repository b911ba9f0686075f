//! Schemas and rows as Flight messages.

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow_flight::{FlightData, FlightEndpoint, FlightInfo, IpcMessage, SchemaAsIpc, Ticket};
use bytes::Bytes;
use linn_common::Result;

use crate::rows::conform;

/// Under the 4 MiB that gRPC clients accept unless they are told otherwise.
const MESSAGE_BYTES: usize = 3 << 20;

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
pub fn messages(batch: &RecordBatch, schema: &SchemaRef) -> Result<Vec<FlightData>> {
    let (mut messages, mut context) = (Vec::new(), IpcWriteContext::default());
    let (mut dictionaries, options) = (DictionaryTracker::new(false), IpcWriteOptions::default());
    let mut pending = vec![conform(batch, schema)?];
    while let Some(rows) = pending.pop() {
        // Rows can differ much in size, so only the encoded size tells.
        let (_, encoded) =
            IpcDataGenerator::default().encode(&rows, &mut dictionaries, &options, &mut context)?;
        let (count, bytes) = (rows.num_rows(), encoded.arrow_data.len());
        if bytes > MESSAGE_BYTES && count > 1 {
            let step = (count / (bytes / MESSAGE_BYTES + 2)).max(1);
            pending.extend(
                (0..count).step_by(step).rev().map(|start| rows.slice(start, step.min(count - start))),
            );
        } else if count > 0 {
            messages.push(encoded.into());
        }
    }
    Ok(messages)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, AsArray, StringArray};
    use arrow_flight::utils::flight_data_to_batches;

    use super::*;

    #[test]
    fn a_few_huge_rows_among_small_ones_make_no_huge_message() {
        let text = |row: usize| if (500..512).contains(&row) { "x".repeat(1 << 20) } else { row.to_string() };
        let column = Arc::new(StringArray::from_iter_values((0..8000).map(text))) as ArrayRef;
        let batch = RecordBatch::try_from_iter([("s", column)]).unwrap();
        let mut sent = messages(&batch, &batch.schema()).unwrap();
        assert!(sent.iter().all(|message| message.data_body.len() <= MESSAGE_BYTES));

        sent.insert(0, schema_message(&batch.schema()));
        let received = flight_data_to_batches(&sent).unwrap();
        let values = received.iter().flat_map(|batch| batch.column(0).as_string::<i32>().iter().flatten());
        assert!(values.eq((0..8000).map(text)));
    }
}

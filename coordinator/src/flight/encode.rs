//! Results on the wire, in the Arrow types that every driver reads.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::{FlightData, FlightEndpoint, FlightInfo, IpcMessage, SchemaAsIpc, Ticket};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use linn_common::Result;

use super::{Answers, status};
use crate::rows::{Rows, conform};

/// One endpoint at most, so that drivers keep the rows' order, and no location, so that they stay on this
/// connection, which may run through a proxy.
pub fn info(schema: &Schema, ticket: Option<Ticket>) -> Result<FlightInfo> {
    let endpoints = ticket.into_iter().map(|ticket| FlightEndpoint::new().with_ticket(ticket)).collect();
    Ok(FlightInfo::new().try_with_schema(schema)?.with_endpoints(endpoints).with_ordered(true))
}

pub fn schema_bytes(schema: &Schema) -> Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))?.0)
}

/// The schema comes first, also when there are no rows.
pub fn data(rows: Rows) -> Answers<FlightData> {
    let schema = Arc::new(wire_schema(&rows.schema()));
    let encoder = FlightDataEncoderBuilder::new().with_schema(Arc::clone(&schema));
    let batches = rows
        .map(move |batch| conform(&batch?, &schema))
        .map_err(|error| FlightError::from(status::of(error)));
    encoder.build(batches).map_err(Into::into).boxed()
}

pub fn wire_schema(schema: &Schema) -> Schema {
    Schema::new(schema.fields().iter().map(|field| with_precision(wire_field(field))).collect::<Vec<_>>())
}

/// JDBC reads a decimal's precision and scale from here, not from its type.
fn with_precision(mut field: Field) -> Field {
    if let DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) =
        *field.data_type()
    {
        field.metadata_mut().insert("ARROW:FLIGHT:SQL:PRECISION".to_owned(), precision.to_string());
        field.metadata_mut().insert("ARROW:FLIGHT:SQL:SCALE".to_owned(), scale.to_string());
    }
    field
}

fn wire_field(field: &Field) -> Field {
    Field::new(field.name(), wire_type(field.data_type()), field.is_nullable())
}

fn wire_type(data_type: &DataType) -> DataType {
    use DataType::*;
    let child = |field: &FieldRef| Arc::new(wire_field(field));
    match data_type {
        Utf8View => Utf8,
        BinaryView => Binary,
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Dictionary(_, values) => wire_type(values),
        RunEndEncoded(_, values) => wire_type(values.data_type()),
        List(item) | ListView(item) => List(child(item)),
        LargeList(item) | LargeListView(item) => LargeList(child(item)),
        FixedSizeList(item, length) => FixedSizeList(child(item), *length),
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        Map(entries, sorted) => Map(child(entries), *sorted),
        other => other.clone(),
    }
}

//! Columns and parameters as drivers see them: in the Arrow types that every driver handles, with Flight SQL's
//! column metadata.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use linn_planner::sql::type_name;

const PREFIX: &str = "ARROW:FLIGHT:SQL:";

pub fn of_result(schema: &Schema) -> Schema {
    Schema::new(schema.fields().iter().map(|field| described(field, [])).collect::<Vec<_>>())
}

/// Only here do columns carry their comments, since JDBC would show one as a result column's label.
pub fn of_table(field: &Field, comment: Option<&str>, table: [&str; 3], is_read_only: bool) -> Field {
    let place = ["CATALOG_NAME", "DB_SCHEMA_NAME", "TABLE_NAME"].into_iter().zip(table);
    let remarks = comment.map(|text| ("REMARKS", text));
    described(field, place.chain([("IS_READ_ONLY", flag(is_read_only))]).chain(remarks))
}

/// JDBC builds its values in these types without converting them: it would cut an integer that is too large, and it
/// writes milliseconds whatever the unit. What arrives is cast to the real type.
pub fn of_parameters(types: &[DataType]) -> Schema {
    use DataType::*;
    let field = |(position, data_type): (usize, &DataType)| {
        let declared = match wire_type(data_type) {
            integer if integer.is_integer() => Int64,
            Float32 => Float64,
            Null | LargeUtf8 => Utf8,
            LargeBinary | FixedSizeBinary(_) => Binary,
            Time32(_) | Time64(_) => Time32(TimeUnit::Millisecond),
            Timestamp(_, zone) => Timestamp(TimeUnit::Millisecond, zone),
            other => other,
        };
        Field::new(format!("${}", position + 1), declared, true)
    };
    Schema::new(types.iter().enumerate().map(field).collect::<Vec<_>>())
}

/// The precision and scale as JDBC and ODBC count them, which is in characters for dates and times.
pub fn precision_and_scale(data_type: &DataType) -> Option<(i32, Option<i32>)> {
    use DataType::*;
    let with_fraction = |whole: i32, unit: &TimeUnit| match unit {
        TimeUnit::Second => (whole, Some(0)),
        TimeUnit::Millisecond => (whole + 4, Some(3)),
        TimeUnit::Microsecond => (whole + 7, Some(6)),
        TimeUnit::Nanosecond => (whole + 10, Some(9)),
    };
    Some(match data_type {
        Boolean => (1, None),
        Int8 => (3, Some(0)),
        Int16 => (5, Some(0)),
        Int32 => (10, Some(0)),
        Int64 => (19, Some(0)),
        UInt64 => (20, Some(0)),
        Float32 => (7, None),
        Float64 => (15, None),
        Decimal128(precision, scale) | Decimal256(precision, scale) => {
            ((*precision).into(), Some((*scale).into()))
        }
        FixedSizeBinary(length) => (*length, None),
        Date32 => (10, None),
        Time32(unit) | Time64(unit) => with_fraction(8, unit),
        Timestamp(unit, _) => with_fraction(19, unit),
        _ => return None,
    })
}

/// Without a precision and scale, which tools add themselves.
pub fn bare_type_name(data_type: &DataType) -> String {
    if data_type.is_decimal() { "decimal".into() } else { type_name(data_type) }
}

fn described<'a>(field: &Field, more: impl IntoIterator<Item = (&'a str, &'a str)>) -> Field {
    let mut wire = wire_field(field);
    let (precision, scale) = precision_and_scale(wire.data_type()).unzip();
    let (is_text, is_searchable) = (wire.data_type().is_string(), !wire.data_type().is_nested());
    let mut note = |key: &str, value: String| _ = wire.metadata_mut().insert(format!("{PREFIX}{key}"), value);
    note("TYPE_NAME", bare_type_name(field.data_type()));
    note("IS_AUTO_INCREMENT", flag(false).into());
    note("IS_CASE_SENSITIVE", flag(is_text).into());
    note("IS_SEARCHABLE", flag(is_searchable).into());
    for (key, number) in [("PRECISION", precision), ("SCALE", scale.flatten())] {
        number.into_iter().for_each(|number| note(key, number.to_string()));
    }
    more.into_iter().for_each(|(key, value)| note(key, value.to_owned()));
    wire
}

fn flag(value: bool) -> &'static str {
    if value { "1" } else { "0" }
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
        // JDBC reads an unsigned integer as the signed one of its width.
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        Float16 => Float32,
        Date64 => Date32,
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

//! The Avro schemas of manifests and manifest lists. The encoders write their fields in this order.

use iceberg::spec::{FormatVersion, PrimitiveType, Type};
use serde_json::{Value as Json, json};

use super::PartitionColumn;

fn avro_type(stored: &PrimitiveType, field_id: i32) -> Json {
    let name = format!("fixed_{field_id}");
    let timestamp = |unit: &str, zoned: bool| json!({"type": "long", "logicalType": format!("timestamp-{unit}"), "adjust-to-utc": zoned});
    match stored {
        PrimitiveType::Boolean => json!("boolean"),
        PrimitiveType::Int => json!("int"),
        PrimitiveType::Long => json!("long"),
        PrimitiveType::Float => json!("float"),
        PrimitiveType::Double => json!("double"),
        PrimitiveType::String => json!("string"),
        PrimitiveType::Binary => json!("bytes"),
        PrimitiveType::Date => json!({"type": "int", "logicalType": "date"}),
        PrimitiveType::Time => json!({"type": "long", "logicalType": "time-micros"}),
        PrimitiveType::Timestamp => timestamp("micros", false),
        PrimitiveType::Timestamptz => timestamp("micros", true),
        PrimitiveType::TimestampNs => timestamp("nanos", false),
        PrimitiveType::TimestamptzNs => timestamp("nanos", true),
        PrimitiveType::Uuid => json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"}),
        PrimitiveType::Fixed(size) => json!({"type": "fixed", "name": name, "size": size}),
        PrimitiveType::Decimal { precision, scale } => json!({
            "type": "fixed", "name": name, "size": decimal_bytes(*precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
    }
}

pub(super) fn decimal_bytes(precision: u32) -> usize {
    Type::decimal_required_bytes(precision).map_or(16, |bytes| bytes as usize).min(16)
}

/// Avro allows only ASCII words as names. This is how other Iceberg writers escape the rest.
fn avro_name(name: &str) -> String {
    let escape = |(position, c): (usize, char)| match c {
        '0'..='9' if position == 0 => format!("_{c}"),
        '0'..='9' | 'a'..='z' | 'A'..='Z' | '_' => c.to_string(),
        _ => format!("_x{:X}", u32::from(c)),
    };
    name.chars().enumerate().map(escape).collect()
}

fn required(name: &str, id: i32, avro_type: impl Into<Json>) -> Json {
    json!({"name": name, "field-id": id, "type": avro_type.into()})
}

fn optional(name: &str, id: i32, avro_type: impl Into<Json>) -> Json {
    json!({"name": name, "field-id": id, "type": ["null", avro_type.into()], "default": null})
}

fn record(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

pub(super) fn manifest_schema(partition: &[PartitionColumn], version: FormatVersion) -> Json {
    let map = |name: &str, id: i32, key_id: i32, value_type: &str| {
        let pair = vec![required("key", key_id, "int"), required("value", key_id + 1, value_type)];
        let items = record(&format!("k{key_id}_v{}", key_id + 1), pair);
        optional(name, id, json!({"type": "array", "logicalType": "map", "items": items}))
    };
    let column = |column: &PartitionColumn| {
        optional(&avro_name(&column.name), column.id, avro_type(&column.stored, column.id))
    };
    let mut file = vec![
        required("content", 134, "int"),
        required("file_path", 100, "string"),
        required("file_format", 101, "string"),
        required("partition", 102, record("r102", partition.iter().map(column).collect())),
        required("record_count", 103, "long"),
        required("file_size_in_bytes", 104, "long"),
        map("column_sizes", 108, 117, "long"),
        map("value_counts", 109, 119, "long"),
        map("null_value_counts", 110, 121, "long"),
        map("nan_value_counts", 137, 138, "long"),
        map("lower_bounds", 125, 126, "bytes"),
        map("upper_bounds", 128, 129, "bytes"),
        optional("split_offsets", 132, json!({"type": "array", "element-id": 133, "items": "long"})),
        optional("equality_ids", 135, json!({"type": "array", "element-id": 136, "items": "int"})),
        optional("sort_order_id", 140, "int"),
        optional("referenced_data_file", 143, "string"),
    ];
    if version >= FormatVersion::V3 {
        file.push(optional("first_row_id", 142, "long"));
        file.push(optional("content_offset", 144, "long"));
        file.push(optional("content_size_in_bytes", 145, "long"));
    }
    let entry = vec![
        required("status", 0, "int"),
        optional("snapshot_id", 1, "long"),
        optional("sequence_number", 3, "long"),
        optional("file_sequence_number", 4, "long"),
        required("data_file", 2, record("r2", file)),
    ];
    record("manifest_entry", entry)
}

pub(super) fn list_schema(version: FormatVersion) -> Json {
    let summary = vec![
        required("contains_null", 509, "boolean"),
        optional("contains_nan", 518, "boolean"),
        optional("lower_bound", 510, "bytes"),
        optional("upper_bound", 511, "bytes"),
    ];
    let mut entry = vec![
        required("manifest_path", 500, "string"),
        required("manifest_length", 501, "long"),
        required("partition_spec_id", 502, "int"),
        required("content", 517, "int"),
        required("sequence_number", 515, "long"),
        required("min_sequence_number", 516, "long"),
        required("added_snapshot_id", 503, "long"),
        required("added_files_count", 504, "int"),
        required("existing_files_count", 505, "int"),
        required("deleted_files_count", 506, "int"),
        required("added_rows_count", 512, "long"),
        required("existing_rows_count", 513, "long"),
        required("deleted_rows_count", 514, "long"),
        optional(
            "partitions",
            507,
            json!({"type": "array", "element-id": 508, "items": record("r508", summary)}),
        ),
    ];
    if version >= FormatVersion::V3 {
        entry.push(optional("first_row_id", 520, "long"));
    }
    record("manifest_file", entry)
}

//! Encodes manifests and manifest lists of format version 2.

use arrow::datatypes::DataType;
use iceberg::spec::{PartitionSpec, PrimitiveType, Schema, Type};
use linn_common::{Error, Result};
use serde_json::{Value as Json, json};

use super::avro::Encoder;
use super::manifest::{Counts, ManifestFile, PartitionSummary, Status};
use super::{invalid, types, values};
use crate::data::{ColumnMetrics, WrittenFile};
use crate::prune::Value;

/// A partition field as manifests store it.
struct PartitionColumn {
    stored: PrimitiveType,
    data_type: DataType,
    avro: Json,
}

/// A manifest of added files, and its entry for a list but for the path and the sequence numbers.
/// The files inherit those, so the same manifest serves every attempt to commit.
pub(super) fn encode_manifest(
    files: &[WrittenFile],
    schema: &Schema,
    spec: &PartitionSpec,
    sort_order_id: Option<i64>,
    snapshot_id: i64,
) -> Result<(Vec<u8>, ManifestFile)> {
    let columns = partition_columns(schema, spec)?;
    let fits = |file: &WrittenFile| {
        file.partition.iter().map(|value| value.data_type()).eq(columns.iter().map(|c| c.data_type.clone()))
    };
    if let Some(file) = files.iter().find(|file| !fits(file)) {
        return Err(Error::internal(format!(
            "`{}` was not written under the table's partition spec",
            file.path
        )));
    }
    let mut out = Encoder::default();
    for file in files {
        out.long(Status::Added as i64);
        out.optional(Some(snapshot_id), Encoder::long);
        out.optional(None, Encoder::long);
        out.optional(None, Encoder::long);
        encode_file(&mut out, file, &columns)?;
        out.optional(sort_order_id, Encoder::long);
    }
    let unencodable =
        |error: serde_json::Error| Error::internal(format!("cannot encode a manifest: {error}"));
    let properties = [
        ("schema", serde_json::to_string(schema).map_err(unencodable)?),
        ("schema-id", schema.schema_id().to_string()),
        ("partition-spec", serde_json::to_string(spec.fields()).map_err(unencodable)?),
        ("partition-spec-id", spec.spec_id().to_string()),
        ("format-version", "2".to_string()),
        ("content", "data".to_string()),
    ];
    let bytes = out.into_file(files.len(), &manifest_schema(&columns), &properties);
    let mut counts = Counts::default();
    counts.files[Status::Added as usize] = files.len() as u64;
    counts.rows[Status::Added as usize] = files.iter().map(|file| file.rows).sum();
    let entry = ManifestFile {
        length: bytes.len() as i64,
        spec_id: spec.spec_id(),
        added_snapshot_id: snapshot_id,
        counts: Some(counts),
        partitions: Some(
            columns.iter().enumerate().map(|(at, column)| summarize(files, at, column)).collect(),
        ),
        ..ManifestFile::default()
    };
    Ok((bytes, entry))
}

/// Every entry must have its counts.
pub(super) fn encode_list(
    list: &[ManifestFile],
    snapshot_id: i64,
    parent: Option<i64>,
    sequence: i64,
) -> Vec<u8> {
    let mut out = Encoder::default();
    for entry in list {
        out.bytes(entry.path.as_bytes());
        out.long(entry.length);
        out.long(entry.spec_id.into());
        out.long(entry.holds_deletes.into());
        out.long(entry.sequence_number);
        out.long(entry.min_sequence_number);
        out.long(entry.added_snapshot_id);
        let counts = entry.counts.unwrap_or_default();
        for amounts in [counts.files, counts.rows] {
            for status in [Status::Added, Status::Existing, Status::Deleted] {
                out.long(amounts[status as usize] as i64);
            }
        }
        out.optional(entry.partitions.as_ref(), |out, summaries| {
            out.array(summaries.iter(), |out, summary| {
                out.boolean(summary.has_null);
                out.optional(summary.has_nan, Encoder::boolean);
                out.optional(summary.lower.as_deref(), Encoder::bytes);
                out.optional(summary.upper.as_deref(), Encoder::bytes);
            });
        });
    }
    let properties = [
        ("snapshot-id", snapshot_id.to_string()),
        ("parent-snapshot-id", parent.map_or("null".to_string(), |id| id.to_string())),
        ("sequence-number", sequence.to_string()),
        ("format-version", "2".to_string()),
    ];
    out.into_file(list.len(), &list_schema(), &properties)
}

fn encode_file(out: &mut Encoder, file: &WrittenFile, columns: &[PartitionColumn]) -> Result<()> {
    out.long(0);
    out.bytes(file.path.as_bytes());
    out.bytes(b"PARQUET");
    for (scalar, column) in file.partition.iter().zip(columns) {
        let value = Value::from_scalar(scalar);
        out.long(value.is_some().into());
        match (value, &column.stored) {
            (None, _) => {}
            (Some(Value::Int(value)), PrimitiveType::Boolean) => out.boolean(value != 0),
            (Some(Value::Int(value)), PrimitiveType::Decimal { precision, .. }) => {
                // `truncate` can round the least values down to more digits than the column has.
                let size = decimal_bytes(*precision);
                if values::encode(&Value::Int(value), &column.data_type).len() > size {
                    return Err(Error::overflow(format!(
                        "the partition value {scalar} does not fit its type"
                    )));
                }
                out.fixed(&value.to_be_bytes()[16 - size..]);
            }
            (Some(Value::Int(value)), _) => out.long(value as i64),
            (Some(Value::Bytes(bytes)), PrimitiveType::String | PrimitiveType::Binary) => out.bytes(&bytes),
            (Some(value), _) => out.fixed(&values::encode(&value, &column.data_type)),
        }
    }
    out.long(file.rows as i64);
    out.long(file.file_size as i64);
    let amounts: [fn(&ColumnMetrics) -> Option<u64>; 4] = [
        |column| Some(column.stored_bytes),
        |column| column.values,
        |column| column.nulls,
        |column| column.nans,
    ];
    for amount in amounts {
        encode_map(out, &file.columns, amount, |out, amount| out.long(amount as i64));
    }
    encode_map(out, &file.columns, |column| column.lower.as_deref(), Encoder::bytes);
    encode_map(out, &file.columns, |column| column.upper.as_deref(), Encoder::bytes);
    out.optional(Some(file.split_offsets.iter()), |out, offsets| {
        out.array(offsets, |out, offset| out.long(*offset as i64));
    });
    Ok(())
}

fn encode_map<'a, T>(
    out: &mut Encoder,
    columns: &'a [ColumnMetrics],
    get: impl Fn(&'a ColumnMetrics) -> Option<T>,
    write: impl Fn(&mut Encoder, T),
) {
    let pairs = columns.iter().filter_map(|column| Some((column.field_id, get(column)?)));
    out.optional(Some(pairs), |out, pairs| {
        out.array(pairs, |out, (id, value)| {
            out.long(id.into());
            write(out, value);
        });
    });
}

fn summarize(files: &[WrittenFile], position: usize, column: &PartitionColumn) -> PartitionSummary {
    let all = || files.iter().map(|file| Value::from_scalar(&file.partition[position]));
    let ordered = || all().flatten().filter(|value| !value.is_nan());
    // Readers that order floats by their bits put -0.0 below 0.0.
    let order = |a: &Value, b: &Value| match (a, b) {
        (Value::Float(a), Value::Float(b)) => a.total_cmp(b),
        _ => a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal),
    };
    let encode = |value: Value| values::encode(&value, &column.data_type).into();
    PartitionSummary {
        has_null: all().any(|value| value.is_none()),
        has_nan: Some(all().flatten().any(|value| value.is_nan())),
        lower: ordered().min_by(|a, b| order(a, b)).map(encode),
        upper: ordered().max_by(|a, b| order(a, b)).map(encode),
    }
}

fn partition_columns(schema: &Schema, spec: &PartitionSpec) -> Result<Vec<PartitionColumn>> {
    let fields = spec.partition_type(schema).map_err(invalid)?;
    let columns = fields.fields().iter().map(|field| {
        let Type::Primitive(stored) = field.field_type.as_ref() else {
            return Err(Error::unsupported(format!("the partition field `{}` is nested", field.name)));
        };
        let avro = optional(&avro_name(&field.name), field.id, avro_type(stored, field.id));
        Ok(PartitionColumn { stored: stored.clone(), data_type: types::primitive_to_arrow(stored)?, avro })
    });
    columns.collect()
}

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

fn decimal_bytes(precision: u32) -> usize {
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

fn manifest_schema(partition: &[PartitionColumn]) -> Json {
    let map = |name: &str, id: i32, key_id: i32, value_type: &str| {
        let pair = vec![required("key", key_id, "int"), required("value", key_id + 1, value_type)];
        let items = record(&format!("k{key_id}_v{}", key_id + 1), pair);
        optional(name, id, json!({"type": "array", "logicalType": "map", "items": items}))
    };
    let file = vec![
        required("content", 134, "int"),
        required("file_path", 100, "string"),
        required("file_format", 101, "string"),
        required(
            "partition",
            102,
            record("r102", partition.iter().map(|column| column.avro.clone()).collect()),
        ),
        required("record_count", 103, "long"),
        required("file_size_in_bytes", 104, "long"),
        map("column_sizes", 108, 117, "long"),
        map("value_counts", 109, 119, "long"),
        map("null_value_counts", 110, 121, "long"),
        map("nan_value_counts", 137, 138, "long"),
        map("lower_bounds", 125, 126, "bytes"),
        map("upper_bounds", 128, 129, "bytes"),
        optional("split_offsets", 132, json!({"type": "array", "element-id": 133, "items": "long"})),
        optional("sort_order_id", 140, "int"),
    ];
    let entry = vec![
        required("status", 0, "int"),
        optional("snapshot_id", 1, "long"),
        optional("sequence_number", 3, "long"),
        optional("file_sequence_number", 4, "long"),
        required("data_file", 2, record("r2", file)),
    ];
    record("manifest_entry", entry)
}

fn list_schema() -> Json {
    let summary = vec![
        required("contains_null", 509, "boolean"),
        optional("contains_nan", 518, "boolean"),
        optional("lower_bound", 510, "bytes"),
        optional("upper_bound", 511, "bytes"),
    ];
    let entry = vec![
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
    record("manifest_file", entry)
}

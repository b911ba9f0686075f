//! Encodes manifests and manifest lists of format versions 2 and 3.

mod schemas;

use std::ops::Range;

use arrow::datatypes::DataType;
use iceberg::spec::{FormatVersion, PartitionSpec, PrimitiveType, Schema, TableMetadata, Type};
use itertools::Itertools;
use linn_common::{Error, Result};

use self::schemas::{decimal_bytes, list_schema, manifest_schema};
use super::avro::Encoder;
use super::delete_index::PartitionKeys;
use super::manifest::{Content, Counts, ManifestFile, PartitionSummary, Status};
use super::scan::Selected;
use super::{types, values};
use crate::data::{ColumnMetrics, WrittenFile};
use crate::prune::Value;

/// One entry of a manifest that is to be written. A number that is `None` is inherited from the manifest list,
/// and so the entry of a new file suits every attempt to commit it.
#[derive(Clone)]
pub(super) struct Entry {
    pub status: Status,
    pub snapshot_id: Option<i64>,
    pub sequence_number: Option<i64>,
    pub file_sequence_number: Option<i64>,
    pub first_row_id: Option<i64>,
    pub content: Content,
    pub format: String,
    pub spec_id: i32,
    /// In the single-value form.
    pub partition: Vec<Option<Vec<u8>>>,
    pub path: String,
    pub rows: u64,
    pub size: u64,
    pub columns: Vec<ColumnMetrics>,
    pub split_offsets: Vec<u64>,
    pub sort_order_id: Option<i64>,
    pub equality_ids: Vec<i32>,
    pub referenced_file: Option<String>,
    pub blob: Option<Range<u64>>,
}

impl Entry {
    /// A new Parquet file.
    pub fn added(content: Content, spec_id: i32, partition: Vec<Option<Vec<u8>>>, file: WrittenFile) -> Self {
        Self {
            status: Status::Added,
            snapshot_id: None,
            sequence_number: None,
            file_sequence_number: None,
            first_row_id: None,
            content,
            format: "PARQUET".into(),
            spec_id,
            partition,
            path: file.path,
            rows: file.rows,
            size: file.file_size,
            columns: file.columns,
            split_offsets: file.split_offsets,
            sort_order_id: None,
            equality_ids: Vec::new(),
            referenced_file: None,
            blob: None,
        }
    }

    /// A file that moves to another manifest, with all that it has inherited from its present one.
    pub fn existing(selected: &Selected, keys: &PartitionKeys) -> Self {
        let (manifest, file) = (selected.entry, selected.file());
        let columns = file.all_metrics().iter().map(|metrics| {
            let [lower, upper] = file.bounds(metrics).map(|bound| bound.map(<[u8]>::to_vec));
            ColumnMetrics {
                field_id: metrics.id,
                stored_bytes: metrics.stored_bytes(),
                values: metrics.values(),
                nulls: metrics.nulls(),
                nans: metrics.nans(),
                lower,
                upper,
            }
        });
        let (spec_id, partition) = keys.of(manifest, file);
        Self {
            status: Status::Existing,
            snapshot_id: Some(file.snapshot_id(manifest)),
            sequence_number: Some(file.sequence_number(manifest)),
            file_sequence_number: file.file_sequence_number(manifest),
            first_row_id: file.first_row_id(manifest),
            content: file.content,
            format: file.format.to_string(),
            spec_id,
            partition,
            path: file.path.to_string(),
            rows: file.rows,
            size: file.size,
            columns: columns.collect(),
            split_offsets: file.split_offsets.clone(),
            sort_order_id: file.sort_order_id,
            equality_ids: file.equality_ids.clone(),
            referenced_file: file.referenced_file.as_deref().map(String::from),
            blob: file.blob.clone(),
        }
    }

    pub fn is_delete_file(&self) -> bool {
        self.content != Content::Data
    }

    /// Roughly, once encoded.
    pub fn bytes(&self) -> u64 {
        let length = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(0, |bytes| bytes.len() + 2);
        let columns = self.columns.iter().map(|column| 12 + length(&column.lower) + length(&column.upper));
        let paths = self.path.len() + self.referenced_file.as_ref().map_or(0, String::len);
        let lists = 4 * self.split_offsets.len() + self.partition.iter().map(length).sum::<usize>();
        (48 + paths + lists + columns.sum::<usize>()) as u64
    }
}

/// A partition field as manifests store it.
struct PartitionColumn {
    id: i32,
    name: String,
    stored: PrimitiveType,
    data_type: DataType,
}

/// Encodes the manifests of one partition spec.
pub(super) struct ManifestEncoder<'a> {
    version: FormatVersion,
    schema: &'a Schema,
    spec: &'a PartitionSpec,
    columns: Vec<PartitionColumn>,
}

impl<'a> ManifestEncoder<'a> {
    pub fn new(table: &'a TableMetadata, spec_id: i32) -> Result<Self> {
        let unusable =
            || Error::unsupported(format!("the table's partition spec {spec_id} fits none of its schemas"));
        let spec = table.partition_spec_by_id(spec_id).ok_or_else(unusable)?;
        // The source of a field of an earlier spec may have been dropped since.
        let earlier = table.schemas_iter().sorted_by_key(|schema| -schema.schema_id());
        let mut schemas = [table.current_schema()].into_iter().chain(earlier);
        let has_sources =
            |schema: &Schema| spec.fields().iter().all(|field| schema.field_by_id(field.source_id).is_some());
        let schema = schemas.find(|schema| has_sources(schema)).ok_or_else(unusable)?;
        let fields = spec.partition_type(schema).map_err(|_| unusable())?;
        let columns = fields.fields().iter().map(|field| {
            let Type::Primitive(stored) = field.field_type.as_ref() else { return Err(unusable()) };
            let data_type = types::primitive_to_arrow(stored)?;
            Ok(PartitionColumn { id: field.id, name: field.name.clone(), stored: stored.clone(), data_type })
        });
        Ok(Self { version: table.format_version(), schema, spec, columns: columns.collect::<Result<_>>()? })
    }

    /// A manifest of the given snapshot, and its entry for a list but for the path and the first row id.
    /// The entries are all of data files, or all of delete files.
    pub fn encode(
        &self,
        entries: &[Entry],
        snapshot_id: i64,
        sequence_number: i64,
    ) -> Result<(Vec<u8>, ManifestFile)> {
        let holds_deletes = entries.iter().any(Entry::is_delete_file);
        let partitions = entries.iter().map(|entry| self.partition(entry)).collect::<Result<Vec<_>>>()?;
        let (mut out, mut counts, mut min_sequence_number) =
            (Encoder::default(), Counts::default(), sequence_number);
        for (entry, partition) in entries.iter().zip(&partitions) {
            out.long(entry.status as i64);
            out.optional(entry.snapshot_id.or(Some(snapshot_id)), Encoder::long);
            out.optional(entry.sequence_number, Encoder::long);
            out.optional(entry.file_sequence_number, Encoder::long);
            self.encode_file(&mut out, entry, partition)?;
            counts.files[entry.status as usize] += 1;
            counts.rows[entry.status as usize] =
                counts.rows[entry.status as usize].saturating_add(entry.rows);
            if !matches!(entry.status, Status::Deleted) {
                min_sequence_number =
                    min_sequence_number.min(entry.sequence_number.unwrap_or(sequence_number));
            }
        }
        let unencodable =
            |error: serde_json::Error| Error::internal(format!("cannot encode a manifest: {error}"));
        let properties = [
            ("schema", serde_json::to_string(self.schema).map_err(unencodable)?),
            ("schema-id", self.schema.schema_id().to_string()),
            ("partition-spec", serde_json::to_string(self.spec.fields()).map_err(unencodable)?),
            ("partition-spec-id", self.spec.spec_id().to_string()),
            ("format-version", (self.version as u8).to_string()),
            ("content", if holds_deletes { "deletes" } else { "data" }.to_string()),
        ];
        let bytes = out.into_file(entries.len(), &manifest_schema(&self.columns, self.version), &properties);
        let summaries =
            self.columns.iter().enumerate().map(|(at, column)| summarize(&partitions, at, column));
        let listed = ManifestFile {
            path: String::new(),
            length: bytes.len() as i64,
            spec_id: self.spec.spec_id(),
            holds_deletes,
            sequence_number,
            min_sequence_number,
            added_snapshot_id: snapshot_id,
            first_row_id: None,
            counts: Some(counts),
            partitions: Some(summaries.collect()),
        };
        Ok((bytes, listed))
    }

    /// The entry's partition values, in a form that can be ordered.
    pub fn partition<'e>(&self, entry: &'e Entry) -> Result<Vec<Option<Value<'e>>>> {
        let values = entry.partition.iter().zip(&self.columns).map(|(bytes, column)| match bytes {
            Some(bytes) => values::decode(bytes, &column.data_type).map(Some),
            None => Some(None),
        });
        let values =
            values.collect::<Option<Vec<_>>>().filter(|_| entry.partition.len() == self.columns.len());
        values.ok_or_else(|| Error::storage(format!("`{}` does not fit its partition spec", entry.path)))
    }

    fn encode_file(&self, out: &mut Encoder, file: &Entry, partition: &[Option<Value>]) -> Result<()> {
        out.long(file.content as i64);
        out.bytes(file.path.as_bytes());
        out.bytes(file.format.as_bytes());
        for (value, column) in partition.iter().zip(&self.columns) {
            out.long(value.is_some().into());
            value.iter().try_for_each(|value| encode_value(out, value, column))?;
        }
        out.long(file.rows as i64);
        out.long(file.size as i64);
        let amounts: [fn(&ColumnMetrics) -> Option<u64>; 4] = [
            |column| column.stored_bytes,
            |column| column.values,
            |column| column.nulls,
            |column| column.nans,
        ];
        for amount in amounts {
            encode_map(out, &file.columns, amount, |out, amount| out.long(amount as i64));
        }
        encode_map(out, &file.columns, |column| column.lower.as_deref(), Encoder::bytes);
        encode_map(out, &file.columns, |column| column.upper.as_deref(), Encoder::bytes);
        encode_numbers(out, file.split_offsets.iter().map(|offset| *offset as i64));
        encode_numbers(out, file.equality_ids.iter().map(|id| i64::from(*id)));
        out.optional(file.sort_order_id, Encoder::long);
        out.optional(file.referenced_file.as_ref().map(String::as_bytes), Encoder::bytes);
        if self.version >= FormatVersion::V3 {
            out.optional(file.first_row_id, Encoder::long);
            out.optional(file.blob.as_ref().map(|blob| blob.start as i64), Encoder::long);
            out.optional(file.blob.as_ref().map(|blob| (blob.end - blob.start) as i64), Encoder::long);
        }
        Ok(())
    }
}

/// Every entry must have its counts. `properties` describe the snapshot.
pub(super) fn encode_list(
    list: &[ManifestFile],
    version: FormatVersion,
    properties: &[(&str, String)],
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
        if version >= FormatVersion::V3 {
            out.optional(entry.first_row_id, Encoder::long);
        }
    }
    out.into_file(list.len(), &list_schema(version), properties)
}

fn encode_value(out: &mut Encoder, value: &Value, column: &PartitionColumn) -> Result<()> {
    let misfit =
        || Error::overflow(format!("a value of the partition field `{}` does not fit its type", column.name));
    match (value, &column.stored) {
        (Value::Int(value), PrimitiveType::Boolean) => out.boolean(*value != 0),
        (Value::Int(number), PrimitiveType::Decimal { precision, .. }) => {
            // `truncate` can round the least values down to more digits than the column has.
            let size = decimal_bytes(*precision);
            if values::encode(value, &column.data_type).len() > size {
                return Err(misfit());
            }
            out.fixed(&number.to_be_bytes()[16 - size..]);
        }
        (Value::Int(value), _) => out.long(*value as i64),
        (Value::Bytes(bytes), PrimitiveType::String | PrimitiveType::Binary) => out.bytes(bytes),
        (Value::Bytes(bytes), _) if column.data_type != DataType::FixedSizeBinary(bytes.len() as i32) => {
            return Err(misfit());
        }
        (value, _) => out.fixed(&values::encode(value, &column.data_type)),
    }
    Ok(())
}

/// An empty list is written as none.
fn encode_numbers(out: &mut Encoder, numbers: impl ExactSizeIterator<Item = i64> + Clone) {
    out.optional(Some(numbers).filter(|numbers| numbers.len() > 0), |out, numbers| {
        out.array(numbers, Encoder::long)
    });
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

fn summarize(
    partitions: &[Vec<Option<Value>>],
    position: usize,
    column: &PartitionColumn,
) -> PartitionSummary {
    let all = || partitions.iter().map(|values| values[position].as_ref());
    let ordered = || all().flatten().filter(|value| !value.is_nan());
    // Readers that order floats by their bits put -0.0 below 0.0.
    let order = |a: &Value, b: &Value| match (a, b) {
        (Value::Float(a), Value::Float(b)) => a.total_cmp(b),
        _ => a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal),
    };
    let encode = |value: &Value| values::encode(value, &column.data_type).into();
    PartitionSummary {
        has_null: all().any(|value| value.is_none()),
        has_nan: Some(all().flatten().any(|value| value.is_nan())),
        lower: ordered().min_by(|a, b| order(a, b)).map(encode),
        upper: ordered().max_by(|a, b| order(a, b)).map(encode),
    }
}

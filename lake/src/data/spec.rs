//! What the coordinator tells an executor to read. Nothing here names a table format.

use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use linn_common::{PartitionField, Transform};
use serde::{Deserialize, Serialize};

use super::wire;

/// What all the splits of one scan share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScanSpec {
    /// The table's columns. Fields with an id ([`super::with_field_id`], at every level) are found in files
    /// by that id; fields without one are found by name. A scan emits their [`super::engine_type`].
    #[serde(with = "wire::schema")]
    pub schema: SchemaRef,
    /// Gives ids to the columns of files that have none. If empty, the schema's own names do.
    pub name_mapping: Vec<MappedField>,
    pub format: FileFormat,
}

/// One entry of a name mapping. A list's child is named `element`, and a map's are `key` and `value`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappedField {
    pub field_id: Option<i32>,
    pub names: Vec<String>,
    pub fields: Vec<MappedField>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileFormat {
    Parquet,
    /// How each file is laid out, by path.
    Csv(std::collections::BTreeMap<String, CsvLayout>),
}

/// What sniffing found out about one CSV file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CsvLayout {
    pub(super) delimiter: u8,
    /// The spaces after a delimiter are not part of the field.
    pub(super) is_spaced: bool,
    /// Where the first row after the header starts.
    pub(super) first_row: u64,
    /// For each field of a row, the position of its column in the schema.
    pub(super) columns: Vec<usize>,
}

/// A part of one file: the unit of work of a scan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// An absolute path or a `file:` location.
    pub path: String,
    pub file_size: u64,
    /// The split holds the row groups whose middle byte lies in `start..end`.
    pub start: u64,
    pub end: u64,
    /// The rows in the split; an estimate, unless it is the whole of a Parquet file.
    pub rows: u64,
    pub spec_id: i32,
    /// The file's partition. An identity value stands in for its column, which is then not read.
    pub partition: Vec<PartitionValue>,
    /// A scan refuses a split that has any.
    pub deletes: Vec<DeleteFile>,
    /// If set, the split has only the rows whose key is in the range.
    pub key_range: Option<KeyRange>,
    /// Another split of the scan counts the file as opened.
    pub is_repeat: bool,
}

/// The keys from `low` up to, but without, `high`. NULL is below every value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyRange {
    /// The key's position in the table's schema. Its type is neither a float nor nested.
    pub column: usize,
    /// NULL for the first range, which holds the NULL keys too. The key is cast to this value's type.
    #[serde(with = "wire::scalar")]
    pub low: ScalarValue,
    /// NULL for the last range, which has no end.
    #[serde(with = "wire::scalar")]
    pub high: ScalarValue,
}

/// The value that one partition field has for every row of a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionValue {
    pub field: PartitionField,
    /// Of the type that `linn_functions::transform::result_type` gives.
    #[serde(with = "wire::scalar")]
    pub value: ScalarValue,
}

/// A file that takes rows out of a data file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeleteFile {
    pub path: String,
    pub file_size: u64,
    /// The ids of the columns that are compared; empty if rows are deleted by position.
    pub equality_ids: Vec<i32>,
}

impl Split {
    /// A whole unpartitioned file.
    pub fn whole(path: impl Into<String>, file_size: u64, rows: u64) -> Self {
        Self { path: path.into(), file_size, end: file_size, rows, ..Self::default() }
    }

    /// Cuts the split at some of `offsets`, the starts of its row groups, into parts of at least
    /// `target_bytes` (but for the last). Wrong offsets cost balance, never rows.
    pub fn divide(self, offsets: &[u64], target_bytes: u64) -> Vec<Self> {
        let mut cuts = vec![self.start];
        let mut last = self.start;
        // The first offset is that of the first row group: a cut there would leave an empty part.
        for &offset in offsets.iter().skip(1) {
            if offset < self.end && offset > last && offset - last >= target_bytes {
                cuts.push(offset);
                last = offset;
            }
        }
        if cuts.len() == 1 {
            return vec![self];
        }
        cuts.push(self.end);
        let rows_before = |offset: u64| {
            (u128::from(self.rows) * u128::from(offset - self.start) / u128::from(self.end - self.start))
                as u64
        };
        let part = |cut: &[u64]| Self {
            start: cut[0],
            end: cut[1],
            rows: rows_before(cut[1]) - rows_before(cut[0]),
            is_repeat: self.is_repeat || cut[0] != self.start,
            ..self.clone()
        };
        cuts.windows(2).map(part).collect()
    }

    pub(super) fn is_whole(&self) -> bool {
        self.start == 0 && self.end == self.file_size
    }

    /// The value of the column at `position` in every row, if the partition fixes it.
    pub(super) fn constant(&self, position: usize) -> Option<&ScalarValue> {
        let identity = PartitionField { column: position, transform: Transform::Identity };
        self.partition.iter().find(|part| part.field == identity).map(|part| &part.value)
    }
}

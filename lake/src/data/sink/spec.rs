//! What the coordinator tells a sink to do, and what the sink reports back.

use std::collections::BTreeMap;

use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use linn_common::{PartitionField, SortColumn};
use serde::{Deserialize, Serialize};

use crate::data::wire;

/// A sink's input has the schema's columns, by position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SinkSpec {
    /// Write Parquet files, and sketch the distinct values of each column on the way.
    Table(TableSinkSpec),
    /// Write nothing; sketch and sample each column.
    Statistics {
        #[serde(with = "wire::schema")]
        schema: SchemaRef,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableSinkSpec {
    /// The folder for data files, such as `file:///warehouse/default/t/data`. Reported paths start with it.
    pub location: String,
    /// With a field id at every level. A field that is not nullable refuses NULL.
    #[serde(with = "wire::schema")]
    pub schema: SchemaRef,
    /// The partition fields, each with the name that its folders have.
    pub partition: Vec<(String, PartitionField)>,
    /// The order in which each sink's input arrives, if any. The sink records it, but does not sort.
    pub sort_order: Vec<SortColumn>,
    /// The table's properties, of which the sink obeys those under `write.`.
    pub properties: BTreeMap<String, String>,
    /// Starts the name of every file. It is unique to the statement, such as a UUID.
    pub file_prefix: String,
}

/// What one sink did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SinkReport {
    pub rows: u64,
    /// They are on disk, and synced.
    pub files: Vec<WrittenFile>,
    /// One for each column of the schema. [`super::summarize`] reads them.
    pub columns: Vec<ColumnReport>,
}

/// A Parquet file with at least one row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WrittenFile {
    pub path: String,
    pub file_size: u64,
    pub rows: u64,
    /// One value for each partition field, of the type that `linn_functions::transform::result_type` gives.
    #[serde(with = "wire::scalars")]
    pub partition: Vec<ScalarValue>,
    /// Where each row group starts.
    pub split_offsets: Vec<u64>,
    /// One for each primitive field, nested ones included.
    pub columns: Vec<ColumnMetrics>,
}

/// One primitive field of one file, as an Iceberg manifest describes it. `None` means unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnMetrics {
    pub field_id: i32,
    pub stored_bytes: u64,
    /// NULL and NaN included.
    pub values: Option<u64>,
    pub nulls: Option<u64>,
    pub nans: Option<u64>,
    /// In Iceberg's single-value binary form, already truncated; NaN is left out.
    #[serde(with = "wire::bytes")]
    pub lower: Option<Vec<u8>>,
    #[serde(with = "wire::bytes")]
    pub upper: Option<Vec<u8>>,
}

/// What one sink saw of one column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnReport {
    pub(super) nulls: u64,
    /// The size in memory of all values, for types of no fixed width.
    pub(super) bytes: Option<u64>,
    #[serde(with = "wire::bytes")]
    pub(super) sketch: Option<Vec<u8>>,
    /// A uniform sample of the rows that are not NULL, in random order, as an Arrow IPC stream.
    #[serde(with = "wire::bytes")]
    pub(super) sample: Option<Vec<u8>>,
}

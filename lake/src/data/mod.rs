//! The executors' half of the lake: it turns files into batches and batches into files.
//!
//! ```text
//! ScanSpec + Split ──▶ Scanner ──▶ batches ──▶ Sink(SinkSpec) ──▶ SinkReport ──▶ summarize
//! ```
//!
//! It knows file formats, but no table format and no catalog. Whatever crosses from the coordinator to an
//! executor or back has `to_bytes` and `from_bytes`.

mod csv;
mod decode;
mod files;
mod scan;
mod sink;
mod spec;
mod storage;
#[cfg(test)]
mod tests;
mod types;
mod wire;

pub use files::{FileSet, list_files};
pub use scan::{KeySet, RowGroup, RuntimeFilter, ScanColumn, ScanMetrics, ScanRequest, Scanner, row_groups};
pub use sink::{
    ColumnMetrics, ColumnReport, ColumnSummary, Sink, SinkReport, SinkSpec, TableSinkSpec, WrittenFile,
    check_properties, remove_written_files, summarize, union_sketches,
};
pub use spec::{CsvLayout, DeleteFile, FileFormat, KeyRange, MappedField, PartitionValue, ScanSpec, Split};
pub use types::{as_uuid, engine_schema, engine_type, field_id, with_field_id};

//! What the optimizer is told about a table. Nothing here may decide which rows a query returns,
//! except [`ScanFacts::parts`] and [`ScanFacts::sort_order`].

use std::sync::Arc;

use datafusion::common::ScalarValue;

use crate::{Clustering, ScanPart, SortColumn};

/// One column of a whole table. Values have the column's Arrow type; `None` or empty means unknown.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnStatistics {
    /// Distinct values other than NULL.
    pub distinct: Option<f64>,
    /// The share of rows that are NULL.
    pub null_share: Option<f64>,
    pub min: Option<ScalarValue>,
    pub max: Option<ScalarValue>,
    /// The most frequent values, each with its share of all rows, most frequent first.
    pub frequent: Vec<(ScalarValue, f64)>,
    /// Ascending bounds that cut the non-NULL rows, frequent ones included, into equal parts.
    pub histogram: Vec<ScalarValue>,
    /// The mean size of a value in memory, for types of no fixed width.
    pub mean_bytes: Option<f64>,
    /// The mean size of a value in the files.
    pub stored_bytes: Option<f64>,
}

/// One scan after pruning.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScanFacts {
    /// Rows in the whole table, which is what `columns` describes.
    pub table_rows: u64,
    pub table_files: u64,
    /// Rows in the files that pruning kept.
    pub kept_rows: u64,
    pub kept_files: u64,
    /// One entry for each column of the table's schema, or none at all.
    pub columns: Arc<[ColumnStatistics]>,
    /// The kept files, by the partition fields that they were written under. The order depends only on which
    /// layouts there are. With no kept file there is one part, of the current spec and with no groups.
    pub parts: Vec<ScanPart>,
    /// The order that every kept file claims for its rows.
    pub sort_order: Vec<SortColumn>,
    /// The columns of which a row group typically covers a small range.
    pub clustering: Vec<Clustering>,
}

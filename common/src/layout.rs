//! How a table's rows are divided among its files.

use std::fmt;

use datafusion::common::ScalarValue;
use serde::{Deserialize, Serialize};

/// An Iceberg partition transform. `linn_functions::transform` computes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Year,
    Month,
    Day,
    Hour,
}

impl Transform {
    /// The transform as `PARTITIONED BY` spells it.
    pub fn to_sql(self, column: impl fmt::Display) -> String {
        match self {
            Self::Identity => column.to_string(),
            Self::Bucket(count) => format!("bucket({count}, {column})"),
            Self::Truncate(width) => format!("truncate({width}, {column})"),
            Self::Year => format!("years({column})"),
            Self::Month => format!("months({column})"),
            Self::Day => format!("days({column})"),
            Self::Hour => format!("hours({column})"),
        }
    }
}

/// One field of a partition spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PartitionField {
    /// The position of the source column in the table's schema.
    pub column: usize,
    pub transform: Transform,
}

/// The files that share one value of every partition field.
#[derive(Clone, Debug, PartialEq)]
pub struct PartitionGroup {
    pub values: Vec<ScalarValue>,
    pub rows: u64,
}

/// The files of a scan that were written under the same partition fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScanPart {
    pub layout: Vec<PartitionField>,
    /// The files, grouped by their values of `layout`. If that is empty, they are one group.
    pub groups: Vec<PartitionGroup>,
    pub files: u64,
}

impl ScanPart {
    pub fn rows(&self) -> u64 {
        self.groups.iter().map(|group| group.rows).sum()
    }
}

/// One key of the order of a file's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SortColumn {
    /// The column's position in the table's schema.
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

/// A column by whose ranges a table can be read in pieces, because its row groups' bounds overlap little.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clustering {
    /// The column's position in the table's schema.
    pub column: usize,
    /// The share of the row groups whose bounds hold a typical value. Reading the table in `n` ranges reads
    /// it about `1 + (n - 1) * overlap` times.
    pub overlap: f64,
}

//! What a statement does to a table's files, in no format's terms.
//!
//! Files that exist are named by their ids in the snapshot that the statement read.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::logical_expr::Expr;
use roaring::RoaringTreemap;

use crate::data::{ColumnSummary, WrittenFile};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Delete,
    Update,
    Merge,
}

/// The rows whose place the new ones take.
#[derive(Clone, Debug)]
pub enum Overwrite {
    /// Those that pass all the filters. No file may hold both such rows and others.
    Matching(Vec<Expr>),
    /// Those of the partitions that receive a row.
    Dynamic,
}

/// What a table's properties say about one [`ChangeKind`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowPolicy {
    pub merges_on_read: bool,
    pub is_serializable: bool,
}

#[derive(Default)]
pub(crate) struct Change {
    pub added: Vec<WrittenFile>,
    /// The added files are in the table's own order.
    pub is_sorted: bool,
    /// The rows that the statement brought in, as opposed to those that it moved, and each column over them.
    pub new_rows: u64,
    pub columns: Vec<ColumnSummary>,
    pub removed: BTreeSet<i64>,
    /// For files that stay, all the positions that are gone, those that were gone before included.
    pub deleted: BTreeMap<i64, RoaringTreemap>,
    pub guard: Guard,
    /// The table has the same rows afterwards.
    pub is_compaction: bool,
}

/// What other writers must not have done meanwhile. They must never have changed a file that the change names.
#[derive(Default)]
pub(crate) enum Guard {
    #[default]
    Nothing,
    /// Added a row that may pass the filters.
    Additions(Vec<Expr>),
    /// Added or removed such a row.
    Rows(Vec<Expr>),
    /// Added a row to the partition of an added file.
    Partitions,
}

/// The files that may hold rows which pass some filters.
#[derive(Default)]
pub(crate) struct Matched {
    /// Those in which every row passes.
    pub wholly: BTreeSet<i64>,
    /// The name of one of the others.
    pub in_part: Option<String>,
}

/// What a committed write did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// Inserted, updated or deleted.
    pub rows: u64,
    pub added_files: u64,
    pub removed_files: u64,
    pub removed_bytes: u64,
    pub removed_delete_files: u64,
}

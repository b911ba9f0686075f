//! What a table or view is declared to be, in no format's terms.

use std::collections::BTreeMap;

use arrow::datatypes::SchemaRef;
use linn_common::{PartitionField, Transform};

use crate::Name;

/// The key of a column's comment in the metadata of a [`TableDefinition`]'s field.
pub const COMMENT_KEY: &str = "comment";

/// What `CREATE TABLE` says, and what `SHOW CREATE TABLE` shows.
#[derive(Clone, Debug, PartialEq)]
pub struct TableDefinition {
    /// A field that is not nullable is NOT NULL. Each type is stored as the nearest that the format has,
    /// so a smallint becomes an int, and `FixedSizeBinary(16)` is a uuid.
    pub schema: SchemaRef,
    pub partitioning: Vec<PartitionField>,
    pub sort_order: Vec<SortField>,
    pub properties: BTreeMap<String, String>,
}

impl TableDefinition {
    /// Just columns.
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, partitioning: Vec::new(), sort_order: Vec::new(), properties: BTreeMap::new() }
    }
}

/// One key of the order in which a table's rows are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SortField {
    /// A position in the table's schema.
    pub column: usize,
    pub transform: Transform,
    pub descending: bool,
    pub nulls_first: bool,
}

/// A change to a table's metadata that rewrites no file. Columns are positions in the table's schema.
#[derive(Clone, Debug, PartialEq)]
pub enum Alteration {
    /// The field is given `name`, or the name that Spark would give it.
    AddPartitionField {
        field: PartitionField,
        name: Option<String>,
    },
    DropPartitionField(PartitionFieldRef),
    ReplacePartitionField {
        old: PartitionFieldRef,
        new: PartitionField,
        name: Option<String>,
    },
    /// No keys mean `WRITE UNORDERED`.
    WriteOrderedBy(Vec<SortField>),
    SetProperties(BTreeMap<String, String>),
    UnsetProperties {
        keys: Vec<String>,
        if_exists: bool,
    },
}

/// Points at a field of the current partition spec.
#[derive(Clone, Debug, PartialEq)]
pub enum PartitionFieldRef {
    Field(PartitionField),
    /// The partition field's own name, such as `ts_day`. That of an identity field is its column's.
    Named(Name),
}

/// A stored query.
#[derive(Clone, Debug, PartialEq)]
pub struct ViewDefinition {
    /// The text of the query alone, without `CREATE VIEW`.
    pub sql: String,
    /// The view's columns. Their names replace the query's own, by position.
    pub schema: SchemaRef,
    /// Where the query's unqualified table names are looked up.
    pub default_namespace: String,
    pub properties: BTreeMap<String, String>,
}

/// What creating does when the name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    /// `IF NOT EXISTS`.
    Skip,
    /// `OR REPLACE`. A table cannot replace a view, nor a view a table.
    Replace,
}

//! A parsed query in, an [`algebra::Query`](Query) out: names are resolved, types are checked, and every cast
//! is written out. Nothing is optimized here.
//!
//! ```ignore
//! let mut relations = Relations::new(&query, session_namespace);
//! while let Some(reference) = relations.next_wanted() {
//!     let found = look_up(&reference).await;
//!     relations.provide(reference, found);
//! }
//! let bound = bind(&query, &relations, &Context { now, time_zone, insert: None })?;
//! ```
//!
//! An expression is bound to a scalar over column ids. An aggregate, a window function, an `unnest` or a
//! subquery in it becomes a column at once, and waits in the SELECT's [`scope::Frame`] until `select` puts its
//! operator in place. So a column of an enclosing query is just an id, at any depth.
//!
//! Function calls and their special syntax are planned and coerced by DataFusion (`library`). Operators and casts
//! are typed here, because there linn's meaning is PostgreSQL's rather than DataFusion's.

mod binder;
mod cast;
mod coerce;
mod from;
mod full_join;
mod function;
mod grouping;
mod hints;
mod insert;
mod join;
mod library;
mod literal;
mod operators;
mod order;
mod query;
mod relations;
mod scalar;
mod scope;
mod select;
mod select_list;
mod set_operations;
mod subquery;
mod table_functions;
#[cfg(test)]
mod tests;
mod window;
mod with;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use chrono::{DateTime, Utc};
use linn_common::{Error, PartitionField, Result, SortColumn, did_you_mean};

use crate::algebra::{Query, Table};
use crate::sql::{Identifier, ParsedQuery, Source, parse_query};
use binder::Binder;
pub use relations::{Reference, Relation, Relations, View};

/// What a query's meaning depends on, besides its text and its relations.
#[derive(Clone, Debug)]
pub struct Context {
    /// The value of `now()`.
    pub now: DateTime<Utc>,
    /// The session's zone: `UTC`, `+02:00`, `Europe/Oslo`.
    pub time_zone: String,
    pub insert: Option<InsertTarget>,
}

impl Default for Context {
    fn default() -> Self {
        Self { now: DateTime::UNIX_EPOCH, time_zone: "UTC".into(), insert: None }
    }
}

/// The table that a query's rows go to. The query's output becomes the table's columns, in their order and of
/// their types, with NULL for those left out. Whether a value is NULL in a required column is the writer's to check.
#[derive(Clone, Debug)]
pub struct InsertTarget {
    pub name: String,
    pub schema: SchemaRef,
    pub partitioning: Vec<PartitionField>,
    pub order: Vec<SortColumn>,
    /// The columns that the statement lists, or empty for all.
    pub columns: Vec<Identifier>,
}

/// Needs a stack of [`PLANNING_STACK_BYTES`](crate::sql::PLANNING_STACK_BYTES) for the largest queries.
pub fn bind(query: &ParsedQuery, relations: &Relations, context: &Context) -> Result<Query> {
    Binder::new(query, relations, context).statement(query.tree())
}

/// Parses and binds a query over the given tables, which are found by [`Table::name`].
pub fn bind_text(sql: &str, tables: &[Arc<Table>]) -> Result<Query> {
    let query = parse_query(sql)?;
    let mut relations = Relations::new(&query, Vec::new());
    while let Some(reference) = relations.next_wanted() {
        let wanted = match &reference.source {
            Source::Named(name) => name.to_string(),
            Source::Files(path) | Source::Iceberg(path) => path.clone(),
        };
        let table = tables.iter().find(|table| table.name.eq_ignore_ascii_case(&wanted)).ok_or_else(|| {
            let near = did_you_mean(&wanted, tables.iter().map(|table| &table.name));
            Error::unknown_table(format!("unknown table `{wanted}`{near}"))
        });
        relations.provide(reference, table.cloned().map(Relation::Table));
    }
    bind(&query, &relations, &Context::default())
}

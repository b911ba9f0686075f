//! The tables of linn's own two namespaces, which every catalog has. Their rows are made when a query reads them, and
//! hold only what its user may see.

mod information;
mod running;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::SchemaRef;
use linn_common::{Error, Result, did_you_mean};
use linn_lake::{Name, TableName};
use linn_planner::algebra::Expr;

use crate::names;
use crate::planning::Planner;
use information::Information;

pub const SYSTEM: &str = "system";
const INFORMATION_SCHEMA: &str = "information_schema";
pub const NAMESPACES: [&str; 2] = [INFORMATION_SCHEMA, SYSTEM];

#[derive(Clone, Copy)]
enum Content {
    Executors,
    Queries,
    Information(Information),
}

/// Sorted.
const TABLES: [(&str, &str, Content); 9] = [
    (INFORMATION_SCHEMA, "columns", Content::Information(Information::Columns)),
    (INFORMATION_SCHEMA, "key_column_usage", Content::Information(Information::KeyColumns)),
    (INFORMATION_SCHEMA, "referential_constraints", Content::Information(Information::References)),
    (INFORMATION_SCHEMA, "schemata", Content::Information(Information::Schemata)),
    (INFORMATION_SCHEMA, "table_constraints", Content::Information(Information::Constraints)),
    (INFORMATION_SCHEMA, "tables", Content::Information(Information::Tables)),
    (INFORMATION_SCHEMA, "views", Content::Information(Information::Views)),
    (SYSTEM, "executors", Content::Executors),
    (SYSTEM, "queries", Content::Queries),
];

#[derive(Clone)]
pub struct SystemTable {
    /// `system.queries`, or `lake.information_schema.tables`.
    pub name: String,
    catalog: String,
    content: Content,
}

/// Which of linn's own namespaces this is, if any.
pub fn namespace(name: &Name) -> Option<&'static str> {
    NAMESPACES.into_iter().find(|own| names::means(name, own))
}

impl SystemTable {
    /// `None` if the name is in another namespace.
    pub fn find(name: &TableName) -> Result<Option<Self>> {
        let Some(own) = namespace(&name.namespace).filter(|_| !name.is_temporary()) else { return Ok(None) };
        let found =
            TABLES.iter().find(|(namespace, table, _)| *namespace == own && names::means(&name.table, table));
        let Some(&(_, table, content)) = found else {
            let hint = did_you_mean(&name.table.text, Self::names_in(own));
            return Err(Error::unknown_table(format!("there is no table `{own}.{}`{hint}", name.table)));
        };
        let catalog = name.catalog.clone();
        let name = if own == SYSTEM { format!("{own}.{table}") } else { format!("{catalog}.{own}.{table}") };
        Ok(Some(Self { name, catalog, content }))
    }

    pub fn names_in(namespace: &'static str) -> impl Iterator<Item = &'static str> + Clone {
        TABLES.iter().filter(move |(own, ..)| *own == namespace).map(|(_, table, _)| *table)
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        let empty = match self.content {
            Content::Executors => running::executors(&[]),
            Content::Queries => running::queries(&[]),
            Content::Information(table) => table.of(&[]),
        };
        Ok(empty?.schema())
    }

    /// Whether [`Self::rows`] may leave out what its filters exclude. If not, one call serves all of a query's scans.
    pub fn uses_filters(&self) -> bool {
        matches!(self.content, Content::Information(_))
    }

    /// The scan must still apply `filters`.
    pub async fn rows(&self, planner: &Planner, filters: &[Expr]) -> Result<RecordBatch> {
        let engine = &planner.engine;
        match self.content {
            Content::Executors => {
                let joined = engine.cluster.executors();
                running::executors(&if joined.is_empty() { engine.cluster.workers() } else { joined })
            }
            Content::Queries => {
                let mut records = engine.history.records();
                records.retain(|record| record.is_visible_to(&planner.scope.principal));
                running::queries(&records)
            }
            Content::Information(table) => table.rows(planner, &self.catalog, filters).await,
        }
    }
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
}

fn text<'a, T, S: AsRef<str>>(rows: &'a [T], value: impl Fn(&'a T) -> Option<S>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringViewArray>())
}

fn count<T>(rows: &[T], value: impl Fn(&T) -> u64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| value(row).try_into().unwrap_or(i64::MAX))))
}

//! What a database browser asks: catalogs, schemas, tables, keys, types and the server's abilities. A listing holds
//! only what the session's user may read.

use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::error::FlightError;
use arrow_flight::sql::{Command, CommandGetDbSchemas, CommandGetTables};
use futures::{StreamExt, stream};
use linn_common::{Error, Result};

use super::{columns, keys, sql_info, type_info, unsupported};
use crate::listing::{self, Kind};
use crate::planning::Planner;

/// How many tables are loaded at once for their columns.
const CONCURRENT_LOADS: usize = 16;

pub fn schema(command: Command) -> Result<SchemaRef> {
    Ok(match command {
        Command::CommandGetCatalogs(command) => command.into_builder().schema(),
        Command::CommandGetDbSchemas(command) => command.into_builder().schema(),
        Command::CommandGetTables(command) => command.into_builder().schema(),
        Command::CommandGetTableTypes(command) => command.into_builder().schema(),
        Command::CommandGetSqlInfo(_) => sql_info::all(Duration::ZERO).map_err(unlistable)?.schema(),
        Command::CommandGetXdbcTypeInfo(_) => type_info::all().map_err(unlistable)?.schema(),
        Command::CommandGetPrimaryKeys(_) => keys::primary_schema(),
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => keys::foreign_schema(),
        other => return Err(unsupported(other.type_url())),
    })
}

pub async fn rows(planner: &Planner, command: Command, statement_timeout: Duration) -> Result<RecordBatch> {
    let built = match command {
        Command::CommandGetCatalogs(command) => {
            let mut builder = command.into_builder();
            listing::catalogs(planner).into_iter().for_each(|catalog| builder.append(catalog));
            builder.build()
        }
        Command::CommandGetDbSchemas(command) => return namespaces(planner, command).await,
        Command::CommandGetTables(command) => return tables(planner, command).await,
        Command::CommandGetTableTypes(command) => {
            let mut builder = command.into_builder();
            let kinds = [Kind::TemporaryTable, Kind::System, Kind::Table, Kind::View];
            kinds.into_iter().for_each(|kind| builder.append(kind.table_type()));
            builder.build()
        }
        Command::CommandGetSqlInfo(command) => {
            sql_info::all(statement_timeout).and_then(|all| command.into_builder(&all).build())
        }
        Command::CommandGetXdbcTypeInfo(command) => {
            type_info::all().and_then(|all| command.into_builder(&all).build())
        }
        Command::CommandGetPrimaryKeys(command) => return keys::primary(planner, command).await,
        // There are no foreign keys.
        other => return Ok(RecordBatch::new_empty(schema(other)?)),
    };
    built.map_err(unlistable)
}

/// The pairs of catalog and namespace, in one catalog or in all. Among several, one that cannot be reached does not
/// hide the others, unless it is the session's own.
pub async fn namespaces_in(planner: &Planner, wanted: Option<&str>) -> Result<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    for catalog in listing::catalogs(planner).into_iter().filter(|name| wanted.is_none_or(|w| w == name)) {
        match listing::namespaces(planner, &catalog).await {
            Ok(namespaces) => pairs.extend(namespaces.into_iter().map(|name| (catalog.clone(), name))),
            Err(error) if wanted.is_some() || catalog == planner.scope.catalog => return Err(error),
            Err(error) => tracing::warn!(catalog, %error, "left a catalog out of a listing"),
        }
    }
    Ok(pairs)
}

async fn namespaces(planner: &Planner, command: CommandGetDbSchemas) -> Result<RecordBatch> {
    let pairs = namespaces_in(planner, command.catalog.as_deref()).await?;
    let mut builder = command.into_builder();
    pairs.into_iter().for_each(|(catalog, namespace)| builder.append(catalog, namespace));
    builder.build().map_err(unlistable)
}

/// Each level is filtered first, so that only what was asked for is listed and loaded.
async fn tables(planner: &Planner, command: CommandGetTables) -> Result<RecordBatch> {
    let CommandGetTables { catalog, db_schema_filter_pattern, .. } = command.clone();
    let places = namespaces(planner, CommandGetDbSchemas { catalog, db_schema_filter_pattern }).await?;
    let mut names = CommandGetTables { include_schema: false, ..command.clone() }.into_builder();
    for row in 0..places.num_rows() {
        let [catalog, namespace] = texts(&places, row);
        for listed in listing::relations(planner, catalog, namespace).await? {
            let kind = listed.kind.table_type();
            names.append(catalog, namespace, listed.name, kind, &Schema::empty()).map_err(unlistable)?;
        }
    }
    let names = names.build().map_err(unlistable)?;
    if !command.include_schema {
        return Ok(names);
    }
    let loads: Vec<_> = (0..names.num_rows()).map(|row| table_schema(planner, texts(&names, row))).collect();
    let schemas: Vec<_> = stream::iter(loads).buffered(CONCURRENT_LOADS).collect().await;
    let mut builder = command.into_builder();
    for (row, schema) in schemas.iter().enumerate() {
        let [catalog, namespace, name, kind] = texts(&names, row);
        builder.append(catalog, namespace, name, kind, schema).map_err(unlistable)?;
    }
    builder.build().map_err(unlistable)
}

/// A table that cannot be read is listed without columns, and does not hide the others.
async fn table_schema(planner: &Planner, [catalog, namespace, name, kind]: [&str; 4]) -> Schema {
    let Ok(table) = listing::describe(planner, catalog, namespace, name).await else {
        return Schema::empty();
    };
    let is_writable = kind == Kind::TemporaryTable.table_type()
        || (kind == Kind::Table.table_type() && planner.scope.principal.may_write(catalog, namespace));
    let column = |column: &listing::Column| {
        columns::of_table(&column.field, column.comment.as_deref(), [catalog, namespace, name], !is_writable)
    };
    Schema::new(table.columns.iter().map(column).collect::<Vec<_>>())
}

/// The first `N` values of a row.
fn texts<const N: usize>(batch: &RecordBatch, row: usize) -> [&str; N] {
    std::array::from_fn(|column| batch.column(column).as_string::<i32>().value(row))
}

fn unlistable(error: FlightError) -> Error {
    Error::invalid(format!("cannot make the listing: {error}"))
}

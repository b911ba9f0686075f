//! What a database browser asks: catalogs, schemas, tables and the server's abilities.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::sql::{Command, CommandGetTables};
use linn_common::{Error, Result};
use linn_lake::{CATALOG, Name, RelationKind, TableName};

use super::{encode, sql_info, unsupported};
use crate::coordinator::Engine;
use crate::planning::load;
use crate::{statements, system};

const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";
const SYSTEM_TABLE: &str = "SYSTEM TABLE";

pub fn schema(command: Command) -> Result<SchemaRef> {
    Ok(match command {
        Command::CommandGetCatalogs(command) => command.into_builder().schema(),
        Command::CommandGetDbSchemas(command) => command.into_builder().schema(),
        Command::CommandGetTables(command) => command.into_builder().schema(),
        Command::CommandGetTableTypes(command) => command.into_builder().schema(),
        Command::CommandGetSqlInfo(_) => sql_info::all().map_err(unlistable)?.schema(),
        other => return Err(unsupported(other.type_url())),
    })
}

pub async fn rows(engine: &Engine, command: Command) -> Result<RecordBatch> {
    let built = match command {
        Command::CommandGetCatalogs(command) => {
            let mut builder = command.into_builder();
            builder.append(CATALOG);
            builder.build()
        }
        Command::CommandGetDbSchemas(command) => {
            let mut builder = command.into_builder();
            statements::namespaces(engine)
                .await?
                .iter()
                .for_each(|namespace| builder.append(CATALOG, namespace));
            builder.build()
        }
        Command::CommandGetTables(command) => return tables(engine, command).await,
        Command::CommandGetTableTypes(command) => {
            let mut builder = command.into_builder();
            [SYSTEM_TABLE, TABLE, VIEW].iter().for_each(|kind| builder.append(kind));
            builder.build()
        }
        Command::CommandGetSqlInfo(command) => {
            sql_info::all().and_then(|all| command.into_builder(&all).build())
        }
        other => return Err(unsupported(other.type_url())),
    };
    built.map_err(unlistable)
}

/// Names are filtered first, so that only the tables that were asked for are loaded.
async fn tables(engine: &Engine, command: CommandGetTables) -> Result<RecordBatch> {
    let mut names = CommandGetTables { include_schema: false, ..command.clone() }.into_builder();
    for namespace in statements::namespaces(engine).await? {
        for (name, kind) in statements::list(engine, &Name::quoted(&namespace)).await?.1 {
            let kind = match kind {
                _ if namespace == system::NAMESPACE => SYSTEM_TABLE,
                RelationKind::Table => TABLE,
                RelationKind::View => VIEW,
            };
            names.append(CATALOG, &namespace, name, kind, &Schema::empty()).map_err(unlistable)?;
        }
    }
    let names = names.build().map_err(unlistable)?;
    if !command.include_schema {
        return Ok(names);
    }
    let mut builder = command.into_builder();
    for row in 0..names.num_rows() {
        let [namespace, name, kind] =
            [1, 2, 3].map(|column| names.column(column).as_string::<i32>().value(row));
        let found =
            load(engine, &TableName { namespace: Name::quoted(namespace), table: Name::quoted(name) }).await;
        // A table that cannot be read is listed without columns, and does not hide the others.
        let schema =
            found.and_then(|found| found.schema()).map_or(Schema::empty(), |s| encode::wire_schema(&s));
        builder.append(CATALOG, namespace, name, kind, &schema).map_err(unlistable)?;
    }
    builder.build().map_err(unlistable)
}

fn unlistable(error: arrow_flight::error::FlightError) -> Error {
    Error::invalid(format!("cannot make the listing: {error}"))
}

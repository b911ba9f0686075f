//! The listings of keys, for which Arrow's library has no builders. A primary key is a table's identifier fields.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::DataType::{Int32, UInt8, Utf8};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_flight::sql::CommandGetPrimaryKeys;
use linn_common::{ErrorKind, Result};

use super::listings::namespaces_in;
use crate::listing;
use crate::planning::Planner;

pub fn primary_schema() -> SchemaRef {
    schema([
        ("catalog_name", Utf8, true),
        ("db_schema_name", Utf8, true),
        ("table_name", Utf8, false),
        ("column_name", Utf8, false),
        ("key_sequence", Int32, false),
        ("key_name", Utf8, true),
    ])
}

pub fn foreign_schema() -> SchemaRef {
    schema([
        ("pk_catalog_name", Utf8, true),
        ("pk_db_schema_name", Utf8, true),
        ("pk_table_name", Utf8, false),
        ("pk_column_name", Utf8, false),
        ("fk_catalog_name", Utf8, true),
        ("fk_db_schema_name", Utf8, true),
        ("fk_table_name", Utf8, false),
        ("fk_column_name", Utf8, false),
        ("key_sequence", Int32, false),
        ("fk_key_name", Utf8, true),
        ("pk_key_name", Utf8, true),
        ("update_rule", UInt8, false),
        ("delete_rule", UInt8, false),
    ])
}

/// A catalog or namespace that is left out means any. A table that is not there has no key.
pub async fn primary(planner: &Planner, command: CommandGetPrimaryKeys) -> Result<RecordBatch> {
    let mut places = namespaces_in(planner, command.catalog.as_deref()).await?;
    places.retain(|(_, namespace)| command.db_schema.as_ref().is_none_or(|wanted| wanted == namespace));
    places.sort();
    let (mut names, mut sequence) = (Vec::new(), Vec::new());
    for (catalog, namespace) in places {
        let key = match listing::describe(planner, &catalog, &namespace, &command.table).await {
            Err(error) if error.kind == ErrorKind::UnknownTable => continue,
            table => table?.key,
        };
        for (position, column) in (1..).zip(key) {
            names.push([catalog.clone(), namespace.clone(), command.table.clone(), column]);
            sequence.push(position);
        }
    }
    let text =
        |column: usize| Arc::new(StringArray::from_iter_values(names.iter().map(|row| &row[column]))) as _;
    let mut columns: Vec<ArrayRef> = (0..4).map(text).collect();
    columns.extend([Arc::new(Int32Array::from(sequence)), new_null_array(&Utf8, names.len())]);
    Ok(RecordBatch::try_new(primary_schema(), columns)?)
}

fn schema<const N: usize>(fields: [(&str, DataType, bool); N]) -> SchemaRef {
    let fields = fields.map(|(name, data_type, is_nullable)| Field::new(name, data_type, is_nullable));
    Arc::new(Schema::new(fields.to_vec()))
}

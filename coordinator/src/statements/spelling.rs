//! Writes definitions back as statements that linn accepts. Every column name is quoted, so none is a keyword.

use std::collections::BTreeMap;

use arrow::datatypes::FieldRef;
use itertools::Itertools;
use linn_lake::{COMMENT_KEY, SortField, TableDefinition, ViewDefinition};
use linn_planner::sql::{Identifier, Name, type_name};

pub fn create_table(name: &Name, table: &TableDefinition) -> String {
    let column = |position: usize| table.schema.fields().get(position).map(quoted).unwrap_or_default();
    let columns = table.schema.fields().iter().map(|field| {
        let required = if field.is_nullable() { "" } else { " NOT NULL" };
        let comment = field.metadata().get(COMMENT_KEY).map(|text| format!(" COMMENT {}", literal(text)));
        format!(
            "  {} {}{required}{}",
            quoted(field),
            type_name(field.data_type()),
            comment.unwrap_or_default()
        )
    });
    let mut text = format!("CREATE TABLE {name} (\n{}\n)\nUSING iceberg", columns.format(",\n"));
    if !table.partitioning.is_empty() {
        let terms = table.partitioning.iter().map(|field| field.transform.to_sql(column(field.column)));
        text += &format!("\nPARTITIONED BY ({})", terms.format(", "));
    }
    text += &properties(&table.properties);
    if !table.sort_order.is_empty() {
        let key = |key: &SortField| {
            let (direction, nulls) =
                (if key.descending { "DESC" } else { "ASC" }, if key.nulls_first { "FIRST" } else { "LAST" });
            format!("{} {direction} NULLS {nulls}", key.transform.to_sql(column(key.column)))
        };
        text += &format!(
            ";\nALTER TABLE {name} WRITE ORDERED BY {}",
            table.sort_order.iter().map(key).format(", ")
        );
    }
    text
}

pub fn create_view(name: &Name, view: &ViewDefinition) -> String {
    let columns = view.schema.fields().iter().map(quoted).format(", ");
    format!("CREATE VIEW {name} ({columns}){}\nAS {}", properties(&view.properties), view.sql)
}

fn properties(properties: &BTreeMap<String, String>) -> String {
    if properties.is_empty() {
        return String::new();
    }
    let pairs = properties.iter().map(|(key, value)| format!("  {} = {}", literal(key), literal(value)));
    format!("\nTBLPROPERTIES (\n{}\n)", pairs.format(",\n"))
}

fn quoted(field: &FieldRef) -> String {
    Identifier { text: field.name().clone(), quoted: true }.to_string()
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

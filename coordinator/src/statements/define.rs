//! CREATE and ALTER: statements that change the catalog and no rows.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use itertools::Itertools;
use linn_common::{Error, PartitionField, Result, Transform, did_you_mean};
use linn_lake::{
    Alteration, COMMENT_KEY, IfExists, PartitionFieldRef, SortField, TableDefinition, ViewDefinition,
};
use linn_planner::sql::{CreateTable, CreateView, Identifier, Name, PartitionTerm, Properties, TableChange};

use super::Job;
use crate::names;
use crate::planning::{load, wait};

pub fn if_exists(if_not_exists: bool, or_replace: bool) -> IfExists {
    match (if_not_exists, or_replace) {
        (_, true) => IfExists::Replace,
        (true, _) => IfExists::Skip,
        _ => IfExists::Fail,
    }
}

pub async fn create_namespace(
    job: &Job,
    name: &Name,
    if_not_exists: bool,
    properties: &Properties,
) -> Result<()> {
    if let Some((key, _)) = properties.first() {
        return Err(Error::unsupported(format!("a namespace cannot have properties, such as '{key}'")));
    }
    let name = names::folded(names::writable_namespace(name)?);
    job.session.engine.warehouse.create_namespace(&name, if_not_exists).await
}

pub async fn create_table(job: &Job, create: &CreateTable) -> Result<()> {
    let name = names::new_table(&create.name, &job.planner.scope.namespace)?;
    let fields = create.columns.iter().map(|column| {
        let mut field = Field::new(&column.name, column.data_type.clone(), column.nullable);
        if let Some(comment) = &column.comment {
            field.metadata_mut().insert(COMMENT_KEY.to_owned(), comment.clone());
        }
        field
    });
    let definition = table(create, Schema::new(fields.collect_vec()))?;
    job.session
        .engine
        .warehouse
        .create_table(&name, &definition, if_exists(create.if_not_exists, false))
        .await
}

pub fn table(create: &CreateTable, schema: Schema) -> Result<TableDefinition> {
    refuse_repeated_names(&schema)?;
    Ok(TableDefinition {
        partitioning: create.partitioning.iter().map(|term| partition_field(term, &schema)).try_collect()?,
        schema: Arc::new(schema),
        sort_order: Vec::new(),
        properties: create.properties.iter().cloned().collect(),
    })
}

pub async fn create_view(job: &Job, create: CreateView) -> Result<()> {
    let name = names::new_table(&create.name, &job.planner.scope.namespace)?;
    let (if_exists, own_name) = (if_exists(create.if_not_exists, create.or_replace), name.clone());
    let definition = job.plan(move |planner| {
        let resolved = planner.resolve(&create.query);
        let schema = renamed(planner.bind(&create.query, &resolved, None)?.output_schema(), &create.columns)?;
        refuse_repeated_names(&schema)?;
        if create.or_replace
            && wait(load(&planner.engine, &own_name)).is_ok_and(|old| resolved.reads(&old.name()))
        {
            return Err(Error::invalid(format!("cannot replace {own_name} with a view that reads it")));
        }
        Ok(ViewDefinition {
            sql: create.query.text().to_owned(),
            schema: Arc::new(schema),
            default_namespace: planner.scope.namespace.clone(),
            properties: create.properties.into_iter().collect(),
        })
    });
    job.session.engine.warehouse.create_view(&name, &definition.await?, if_exists).await
}

pub async fn alter_table(job: &Job, name: &Name, change: TableChange) -> Result<()> {
    let warehouse = &job.session.engine.warehouse;
    let table = warehouse.table(&names::writable_table(name, &job.planner.scope.namespace)?).await?;
    let schema = table.schema();
    let existing = |term: &PartitionTerm| match term.transform {
        Transform::Identity => Ok(PartitionFieldRef::Named(names::stored(&term.column))),
        _ => partition_field(term, schema).map(PartitionFieldRef::Field),
    };
    let alteration = match change {
        TableChange::AddPartitionField(term) => {
            Alteration::AddPartitionField { field: partition_field(&term, schema)?, name: None }
        }
        TableChange::DropPartitionField(term) => Alteration::DropPartitionField(existing(&term)?),
        TableChange::ReplacePartitionField { old, new } => Alteration::ReplacePartitionField {
            old: existing(&old)?,
            new: partition_field(&new, schema)?,
            name: None,
        },
        TableChange::WriteOrderedBy(terms) => {
            let keys = terms.iter().map(|term| {
                let (descending, nulls_first) = (term.descending, term.nulls_first);
                Ok(SortField {
                    column: column(&term.column, schema)?,
                    transform: Transform::Identity,
                    descending,
                    nulls_first,
                })
            });
            Alteration::WriteOrderedBy(keys.collect::<Result<_>>()?)
        }
        TableChange::SetProperties(properties) => Alteration::SetProperties(properties.into_iter().collect()),
        TableChange::UnsetProperties { keys, if_exists } => Alteration::UnsetProperties { keys, if_exists },
    };
    warehouse.alter_table(&table, alteration).await
}

fn partition_field(term: &PartitionTerm, schema: &Schema) -> Result<PartitionField> {
    Ok(PartitionField { column: column(&term.column, schema)?, transform: term.transform })
}

fn column(name: &Identifier, schema: &Schema) -> Result<usize> {
    let names = || schema.fields().iter().map(|field| field.name());
    name.position_in(names()).ok_or_else(|| {
        Error::unknown_column(format!(
            "the table has no column `{name}`{}",
            did_you_mean(&name.text, names())
        ))
    })
}

fn renamed(schema: Schema, names: &[String]) -> Result<Schema> {
    let (listed, given) = (names.len(), schema.fields().len());
    if listed == 0 {
        return Ok(schema);
    } else if listed != given {
        return Err(Error::invalid(format!("the view lists {listed} columns, but its query gives {given}")));
    }
    let fields =
        schema.fields().iter().zip(names).map(|(field, name)| field.as_ref().clone().with_name(name));
    Ok(Schema::new(fields.collect_vec()))
}

fn refuse_repeated_names(schema: &Schema) -> Result<()> {
    match schema.fields().iter().map(|field| field.name()).duplicates().next() {
        Some(name) => Err(Error::invalid(format!("two columns are named `{name}`; rename one with AS"))),
        None => Ok(()),
    }
}

//! SHOW and DESCRIBE. Their schemas depend on the statement alone, since drivers ask before they run it.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;
use linn_common::{Error, PartitionField, Result, did_you_mean};
use linn_lake::{COMMENT_KEY, DEFAULT_NAMESPACE, Name, Relation};
use linn_planner::sql::{self, NamePattern, Show};

use super::{Job, TEMPORARY_CATALOG, define, spelling};
use crate::listing::{self, Kind, Listed};
use crate::names::{self, Access, Home, Object};
use crate::planning::{Planner, wait};
use crate::settings::{self, Setting};

pub fn schema(show: &Show) -> SchemaRef {
    let names: &[&str] = match show {
        Show::Columns(_) => return columns_schema(),
        Show::Catalogs { .. } => &["catalog"],
        Show::CurrentNamespace => &["catalog", "namespace"],
        Show::Namespaces { .. } => &["namespace"],
        Show::Tables { .. } | Show::Views { .. } => &["namespace", "name", "type"],
        Show::Create(_) => &["statement"],
        Show::Properties { .. } => &["key", "value"],
        Show::Setting(name) => &[name.as_str()],
        Show::AllSettings => &["name", "value", "description"],
    };
    Arc::new(Schema::new(names.iter().map(|name| Field::new(*name, DataType::Utf8, true)).collect_vec()))
}

pub fn columns_schema() -> SchemaRef {
    let text = |name| Field::new(name, DataType::Utf8, true);
    let nullable = Field::new("nullable", DataType::Boolean, true);
    Arc::new(Schema::new(vec![text("name"), text("type"), nullable, text("partitioning"), text("comment")]))
}

/// DESCRIBE of a name, which may be that of a branch, a tag or a metadata table.
pub async fn describe(job: &Job, name: sql::Name) -> Result<RecordBatch> {
    job.plan(move |planner| match wait(names::find(planner, Home::of(planner), &name.0, Access::Read))? {
        (Object::Stored(Relation::Table(table), _), parts) if parts.is_empty() => {
            let definition = table.description()?.definition;
            columns(&definition.schema, &definition.partitioning)
        }
        (Object::Stored(Relation::View(view), _), parts) if parts.is_empty() => {
            columns(&view.definition.schema, &[])
        }
        _ => columns(&planner.describe(&sql::parse_query(&format!("SELECT * FROM {name}"))?)?.0, &[]),
    })
    .await
}

pub async fn run(job: &Job, show: Show) -> Result<RecordBatch> {
    let (planner, scope, schema) = (&job.planner, &job.planner.scope, schema(&show));
    let find = async |name: &sql::Name| match names::find(planner, Home::of(planner), &name.0, Access::Read)
        .await?
    {
        (Object::Stored(relation, stored), parts) if parts.is_empty() => {
            Ok((relation, stored.is_temporary()))
        }
        _ => Err(Error::invalid(format!("no statement makes `{name}`, and it has no properties"))),
    };
    let matching = |names: Vec<String>, like: &Option<NamePattern>| -> Vec<Vec<String>> {
        names.into_iter().filter(|name| is_wanted(like, name)).map(|name| vec![name]).collect()
    };
    let rows: Vec<Vec<String>> = match &show {
        Show::Columns(name) => return describe(job, name.clone()).await,
        Show::Catalogs { like } => matching(listing::catalogs(planner), like),
        Show::CurrentNamespace => vec![vec![scope.catalog.clone(), scope.namespace.clone()]],
        Show::Namespaces { parent, like } => matching(namespaces(planner, parent.as_ref()).await?, like),
        Show::Tables { namespace, like } | Show::Views { namespace, like } => {
            let only_views = matches!(show, Show::Views { .. });
            (relations(planner, namespace.as_ref()).await?.into_iter())
                .filter(|(_, listed)| is_wanted(like, &listed.name) && (listed.kind.is_view() || !only_views))
                .map(|(namespace, listed)| vec![namespace, listed.name, kind_name(listed.kind).into()])
                .collect()
        }
        Show::Create(name) => vec![vec![match find(name).await? {
            (Relation::Table(table), temporary) => {
                spelling::create_table(name, temporary, &table.description()?)?
            }
            (Relation::View(view), temporary) => spelling::create_view(name, temporary, &view.definition),
        }]],
        Show::Properties { table, key } => {
            let mut properties = match find(table).await?.0 {
                Relation::Table(table) => spelling::all_properties(&table.description()?),
                Relation::View(view) => define::view_properties(&view.definition),
            };
            if let Some(key) = key {
                let hint = did_you_mean(key, properties.keys());
                properties.retain(|name, _| name == key);
                if properties.is_empty() {
                    return Err(Error::unknown_object(format!("{table} has no property '{key}'{hint}")));
                }
            }
            properties.into_iter().map(|(key, value)| vec![key, value]).collect()
        }
        Show::Setting(name) => vec![vec![(Setting::named(name)?.get)(&scope.settings)]],
        Show::AllSettings => (settings::ALL.iter())
            .map(|setting| {
                vec![setting.name.into(), (setting.get)(&scope.settings), setting.description.into()]
            })
            .collect(),
    };
    let columns = (0..schema.fields().len()).map(|position| text(rows.iter().map(|row| row.get(position))));
    Ok(RecordBatch::try_new(Arc::clone(&schema), columns.collect())?)
}

/// A row for each column.
pub fn columns(schema: &Schema, partitioning: &[PartitionField]) -> Result<RecordBatch> {
    let fields = || schema.fields().iter();
    let transforms = |(position, field): (usize, &Arc<Field>)| {
        let own = partitioning.iter().filter(|term| term.column == position);
        Some(own.map(|term| term.transform.to_sql(field.name())).join(", ")).filter(|text| !text.is_empty())
    };
    let columns = vec![
        text(fields().map(|field| Some(field.name()))),
        text(fields().map(|field| Some(sql::type_name(field.data_type())))),
        Arc::new(fields().map(|field| Some(field.is_nullable())).collect::<BooleanArray>()),
        text(fields().enumerate().map(transforms)),
        text(fields().map(|field| field.metadata().get(COMMENT_KEY))),
    ];
    Ok(RecordBatch::try_new(columns_schema(), columns)?)
}

fn is_wanted(like: &Option<NamePattern>, name: &str) -> bool {
    like.as_ref().is_none_or(|pattern| pattern.matches(name))
}

/// Those of the current catalog, of the catalog `parent`, or within the namespace `catalog.parent`.
async fn namespaces(planner: &Planner, parent: Option<&sql::Name>) -> Result<Vec<String>> {
    match parent.map_or(&[][..], |parent| &parent.0) {
        [] => listing::namespaces(planner, &planner.scope.catalog).await,
        [catalog] if catalog.matches(TEMPORARY_CATALOG) => {
            listing::namespaces(planner, TEMPORARY_CATALOG).await
        }
        [catalog] => listing::namespaces(planner, &names::catalog(planner, &names::stored(catalog))?).await,
        nested => {
            let (catalog, parent) = names::split_namespace(planner, Home::of(planner), nested)?;
            let prefix = names::namespace(planner, &catalog, &parent, Access::Read).await? + ".";
            let mut all = listing::namespaces(planner, &catalog).await?;
            all.retain(|name| name.starts_with(&prefix));
            Ok(all)
        }
    }
}

/// Each with its namespace. Without a name, all that a short name can mean: the temporary ones too.
async fn relations(planner: &Planner, name: Option<&sql::Name>) -> Result<Vec<(String, Listed)>> {
    let temporary = async || -> Result<Vec<(String, Listed)>> {
        let all = listing::relations(planner, TEMPORARY_CATALOG, DEFAULT_NAMESPACE).await?;
        Ok(all.into_iter().map(|listed| (String::new(), listed)).collect())
    };
    let (catalog, namespace) = match name {
        Some(sql::Name(parts)) if matches!(&parts[..], [first, last] if first.matches(TEMPORARY_CATALOG) && last.matches(DEFAULT_NAMESPACE)) =>
        {
            return temporary().await;
        }
        Some(name) => names::split_namespace(planner, Home::of(planner), &name.0)?,
        None => (planner.scope.catalog.clone(), Name::quoted(&planner.scope.namespace)),
    };
    let namespace = names::namespace(planner, &catalog, &namespace, Access::Read).await?;
    let stored = listing::relations(planner, &catalog, &namespace).await?;
    let mut all: Vec<_> = stored.into_iter().map(|listed| (namespace.clone(), listed)).collect();
    if name.is_none() {
        all.extend(temporary().await?);
    }
    Ok(all)
}

fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Table | Kind::System => "table",
        Kind::View => "view",
        Kind::TemporaryTable => "temporary table",
        Kind::TemporaryView => "temporary view",
    }
}

fn text(values: impl Iterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(values.collect::<StringArray>())
}

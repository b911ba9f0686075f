//! SHOW and DESCRIBE. Their schemas depend on the statement alone, since drivers ask before they run it.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;
use linn_common::{Error, PartitionField, Result, did_you_mean};
use linn_lake::{CATALOG, COMMENT_KEY, Name, RelationKind};
use linn_planner::sql::{self, NamePattern, Show};

use super::{Job, spelling};
use crate::coordinator::Engine;
use crate::planning::{Found, load};
use crate::settings::{self, Setting};
use crate::system::SystemTable;
use crate::{names, system};

pub fn schema(show: &Show) -> SchemaRef {
    let names: &[&str] = match show {
        Show::Columns(_) => return columns_schema(),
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

pub async fn run(job: &Job, show: &Show) -> Result<RecordBatch> {
    let (engine, scope) = (&*job.session.engine, &job.planner.scope);
    let find = async |name: &sql::Name| load(engine, &names::table(name, &scope.namespace)?).await;
    let wanted =
        |like: &Option<NamePattern>, name: &str| like.as_ref().is_none_or(|pattern| pattern.matches(name));
    let rows: Vec<Vec<String>> = match show {
        Show::Namespaces { parent, like } => {
            if let Some(parent) =
                parent.as_ref().filter(|name| !matches!(&name.0[..], [one] if one.matches(CATALOG)))
            {
                return Err(names::unknown_catalog(parent));
            }
            namespaces(engine)
                .await?
                .into_iter()
                .filter(|name| wanted(like, name))
                .map(|name| vec![name])
                .collect()
        }
        Show::Tables { namespace, like } | Show::Views { namespace, like } => {
            let namespace =
                namespace.as_ref().map_or(Ok(Name::quoted(&scope.namespace)), names::namespace)?;
            let (namespace, relations) = list(engine, &namespace).await?;
            let only_views = matches!(show, Show::Views { .. });
            (relations.into_iter())
                .map(|(name, kind)| (name, matches!(kind, RelationKind::View)))
                .filter(|(name, is_view)| wanted(like, name) && (*is_view || !only_views))
                .map(|(name, is_view)| {
                    vec![namespace.clone(), name, if is_view { "view" } else { "table" }.into()]
                })
                .collect()
        }
        Show::Columns(name) => {
            return match find(name).await? {
                Found::Table(table) => {
                    let definition = table.description()?.definition;
                    columns(&definition.schema, &definition.partitioning)
                }
                other => columns(other.schema()?.as_ref(), &[]),
            };
        }
        Show::Create(name) => vec![vec![match find(name).await? {
            Found::Table(table) => spelling::create_table(name, &table.description()?.definition),
            Found::View(view) => spelling::create_view(name, &view.definition),
            Found::System(..) => {
                return Err(Error::invalid(format!("no statement makes the system table {name}")));
            }
        }]],
        Show::Properties { table, key } => {
            let mut properties = match find(table).await? {
                Found::Table(table) => table.description()?.definition.properties,
                Found::View(view) => view.definition.properties.clone(),
                Found::System(..) => Default::default(),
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
    let schema = schema(show);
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

/// Sorted, with `system` among them.
pub async fn namespaces(engine: &Engine) -> Result<Vec<String>> {
    let stored = engine.warehouse.namespaces().await?;
    Ok(stored.into_iter().chain([system::NAMESPACE.to_owned()]).sorted().dedup().collect())
}

/// A namespace's stored name, and its tables and views, sorted.
pub async fn list(engine: &Engine, namespace: &Name) -> Result<(String, Vec<(String, RelationKind)>)> {
    if names::means(namespace, system::NAMESPACE) {
        let tables = SystemTable::ALL.map(|table| (table.name().to_owned(), RelationKind::Table));
        return Ok((system::NAMESPACE.to_owned(), tables.into()));
    }
    Ok((engine.warehouse.namespace(namespace).await?, engine.warehouse.list(namespace).await?))
}

fn text(values: impl Iterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(values.collect::<StringArray>())
}

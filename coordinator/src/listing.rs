//! What a session can see of the catalogs. SHOW, `information_schema` and Flight SQL's listings all ask here, and
//! nothing that the user may not read is ever returned.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};
use itertools::Itertools;
use linn_common::{ErrorKind, Result};
use linn_lake::{COMMENT_KEY, DEFAULT_NAMESPACE, Name, Relation, RelationKind};
use linn_planner::sql::Identifier;

use crate::names::{self, Access, Home, Object};
use crate::planning::Planner;
use crate::statements::{TEMPORARY_CATALOG, spelling};
use crate::system::{self, SystemTable};

pub struct Listed {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Table,
    View,
    System,
    TemporaryTable,
    TemporaryView,
}

impl Kind {
    /// As JDBC calls it.
    pub fn table_type(self) -> &'static str {
        match self {
            Self::Table => "TABLE",
            Self::View => "VIEW",
            Self::System => "SYSTEM TABLE",
            Self::TemporaryTable | Self::TemporaryView => "LOCAL TEMPORARY",
        }
    }

    pub fn is_view(self) -> bool {
        matches!(self, Self::View | Self::TemporaryView)
    }
}

#[derive(Default)]
pub struct Described {
    pub columns: Vec<Column>,
    /// The columns that identify a row, if the table declares any.
    pub key: Vec<String>,
    /// Of a view.
    pub query: Option<String>,
}

pub struct Column {
    pub field: FieldRef,
    pub comment: Option<String>,
    /// As SQL.
    pub default: Option<String>,
}

/// Sorted. That of the temporary tables is among them once the session has used it.
pub fn catalogs(planner: &Planner) -> Vec<String> {
    let scope = &planner.scope;
    let is_seen = |catalog: &String| *catalog == scope.catalog || scope.principal.may_see_catalog(catalog);
    let temporary = scope.temporary.in_use().map(|_| TEMPORARY_CATALOG.to_owned());
    planner.engine.warehouse.catalogs().into_iter().filter(is_seen).chain(temporary).sorted().collect()
}

/// Sorted, with linn's own among them.
pub async fn namespaces(planner: &Planner, catalog: &str) -> Result<Vec<String>> {
    if catalog == TEMPORARY_CATALOG {
        return Ok(vec![DEFAULT_NAMESPACE.to_owned()]);
    }
    let stored = planner.engine.warehouse.namespaces(catalog).await?.into_iter();
    let readable = stored.filter(|namespace| planner.scope.principal.may_read(catalog, namespace));
    Ok(readable.chain(system::NAMESPACES.map(str::to_owned)).sorted().dedup().collect())
}

/// Sorted. `namespace` is spelled as it is stored. One that has just been dropped holds nothing.
pub async fn relations(planner: &Planner, catalog: &str, namespace: &str) -> Result<Vec<Listed>> {
    let name = Name::quoted(namespace);
    let (catalog, table, view) = if catalog == TEMPORARY_CATALOG {
        let Some(scratch) = planner.scope.temporary.in_use() else { return Ok(Vec::new()) };
        (scratch.catalog(), Kind::TemporaryTable, Kind::TemporaryView)
    } else if let Some(own) = system::namespace(&name) {
        return Ok(SystemTable::names_in(own)
            .map(|name| Listed { name: name.into(), kind: Kind::System })
            .collect());
    } else {
        names::check(planner, catalog, &name, Access::Read)?;
        (catalog, Kind::Table, Kind::View)
    };
    let listed = |(name, kind)| Listed { name, kind: if kind == RelationKind::View { view } else { table } };
    match planner.engine.warehouse.list(catalog, &name).await {
        Ok(all) => Ok(all.into_iter().map(listed).collect()),
        Err(error) if error.kind == ErrorKind::UnknownObject => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// The three names are spelled as they are stored.
pub async fn describe(planner: &Planner, catalog: &str, namespace: &str, name: &str) -> Result<Described> {
    let name = [catalog, namespace, name].map(|text| Identifier { text: text.to_owned(), quoted: true });
    Ok(match names::find(planner, Home::of(planner), &name, Access::Read).await?.0 {
        Object::Stored(Relation::Table(table), _) => {
            let description = table.description()?;
            let (definition, mut columns) =
                (&description.definition, columns(&description.definition.schema));
            for (position, column) in columns.iter_mut().enumerate() {
                column.default = definition.defaults.get(&position).map(spelling::value).transpose()?;
            }
            let key = description.key.iter().filter_map(|position| columns.get(*position));
            let key = key.map(|column| column.field.name().clone()).collect();
            Described { columns, key, query: None }
        }
        Object::Stored(Relation::View(view), _) => Described {
            columns: columns(&view.definition.schema),
            key: Vec::new(),
            query: Some(view.definition.sql.clone()),
        },
        Object::System(table) => {
            Described { columns: columns(table.schema()?.as_ref()), ..Described::default() }
        }
    })
}

fn columns(schema: &Schema) -> Vec<Column> {
    let column = |field: &FieldRef| Column {
        field: Arc::clone(field),
        comment: field.metadata().get(COMMENT_KEY).cloned(),
        default: None,
    };
    schema.fields().iter().map(column).collect()
}

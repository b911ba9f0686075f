//! Looks up what a query reads, and prunes it.
//!
//! A table is pinned once, however often and under whatever spellings the query and its views name it. So a
//! statement reads one snapshot of each.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::future::{join_all, try_join_all};
use linn_common::{Error, Result, ScanFacts};
use linn_planner::ScanRequest;
use linn_planner::algebra::Table;
use linn_planner::bind::{Reference, Relation, Relations, View};
use linn_planner::sql::{self, ParsedQuery};

use super::wait;
use crate::cluster::Source;
use crate::coordinator::Engine;
use crate::names;
use crate::system::{self, SystemTable};

/// Equal identities bind alike.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Identity {
    Table {
        name: String,
        version: u64,
        schema: SchemaRef,
    },
    View {
        name: String,
        version: u64,
    },
    /// The look-up failed. Binding reports that, if it comes to use the name.
    Missing,
}

pub struct Resolved<'a> {
    engine: &'a Engine,
    pub relations: Relations,
    /// One for each reference.
    pub identities: Vec<Identity>,
    /// One for each table and view. A [`Table::handle`] is a position here.
    pinned: Vec<Pinned>,
}

struct Pinned {
    found: Found,
    identity: Identity,
    relation: Relation,
}

pub enum Found {
    Table(linn_lake::Table),
    View(Arc<linn_lake::View>),
    /// With its rows, once a scan has asked for them.
    System(SystemTable, OnceCell<RecordBatch>),
}

impl Found {
    pub fn name(&self) -> String {
        match self {
            Self::Table(table) => table.name().to_owned(),
            Self::View(view) => view.name.clone(),
            Self::System(table, _) => format!("{}.{}", system::NAMESPACE, table.name()),
        }
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        match self {
            Self::Table(table) => Ok(Arc::clone(table.schema())),
            Self::View(view) => Ok(Arc::clone(&view.definition.schema)),
            Self::System(table, _) => table.schema(),
        }
    }
}

/// A table, view or system table.
pub async fn load(engine: &Engine, name: &linn_lake::TableName) -> Result<Found> {
    if let Some(table) = SystemTable::find(name)? {
        return Ok(Found::System(table, OnceCell::new()));
    }
    Ok(match engine.warehouse.load(name).await? {
        linn_lake::Relation::Table(table) => Found::Table(table),
        linn_lake::Relation::View(view) => Found::View(view),
    })
}

async fn look_up(engine: &Engine, reference: &Reference) -> Result<Found> {
    let warehouse = &engine.warehouse;
    match &reference.source {
        sql::Source::Named(name) => {
            let namespace = reference.namespace.last().map_or(linn_lake::DEFAULT_NAMESPACE, String::as_str);
            load(engine, &names::table(name, namespace)?).await
        }
        sql::Source::Files(path) => {
            Ok(Found::Table(warehouse.open_files(path, engine.paths.admit(path)?).await?))
        }
        sql::Source::Iceberg(path) => {
            Ok(Found::Table(warehouse.open_iceberg(path, engine.paths.admit(path)?).await?))
        }
    }
}

impl<'a> Resolved<'a> {
    pub fn new(engine: &'a Engine, query: &ParsedQuery, namespace: &str) -> Self {
        let relations = Relations::new(query, vec![namespace.to_owned()]);
        let mut resolved = Self { engine, relations, identities: Vec::new(), pinned: Vec::new() };
        // Each round looks up, side by side, what the views of the round before read.
        loop {
            let wanted: Vec<_> = std::iter::from_fn(|| resolved.relations.next_wanted()).collect();
            if wanted.is_empty() {
                return resolved;
            }
            let found = wait(join_all(wanted.iter().map(|reference| look_up(engine, reference))));
            for (reference, found) in wanted.into_iter().zip(found) {
                let pinned = found.and_then(|found| resolved.pin(found));
                let (identity, relation) = match pinned {
                    Ok(pinned) => (pinned.identity.clone(), Ok(pinned.relation.clone())),
                    Err(error) => (Identity::Missing, Err(error)),
                };
                resolved.identities.push(identity);
                resolved.relations.provide(reference, relation);
            }
        }
    }

    fn pin(&mut self, found: Found) -> Result<&Pinned> {
        let (name, schema, handle) = (found.name(), found.schema()?, self.pinned.len());
        if let Some(earlier) = self.pinned.iter().position(|pinned| pinned.found.name() == name) {
            return Ok(&self.pinned[earlier]);
        }
        let table = |version| {
            let identity = Identity::Table { name: name.clone(), version, schema: Arc::clone(&schema) };
            (
                identity,
                Relation::Table(Arc::new(Table { handle, name: name.clone(), schema: Arc::clone(&schema) })),
            )
        };
        let (identity, relation) = match &found {
            Found::Table(stored) => table(stored.version()),
            Found::System(..) => table(0),
            Found::View(view) => {
                let query = sql::parse_query(&view.definition.sql);
                let relation = Relation::View(View {
                    name: name.clone(),
                    query: query.map_err(|error| error.context(format!("cannot read the view {name}")))?,
                    namespace: vec![view.definition.default_namespace.clone()],
                    columns: schema.fields().iter().map(|field| field.name().clone()).collect(),
                });
                (Identity::View { name, version: view.version }, relation)
            }
        };
        self.pinned.push(Pinned { found, identity, relation });
        Ok(&self.pinned[handle])
    }

    /// Whether the query reads this table or view, directly or through views.
    pub fn reads(&self, name: &str) -> bool {
        self.pinned.iter().any(|pinned| pinned.found.name() == name)
    }

    /// For each scan, what the planner is told and what the tasks read.
    pub fn prune(&self, scans: &[ScanRequest]) -> Result<(Vec<ScanFacts>, Vec<Source>)> {
        Ok(wait(try_join_all(scans.iter().map(|scan| self.prune_one(scan))))?.into_iter().unzip())
    }

    async fn prune_one(&self, scan: &ScanRequest) -> Result<(ScanFacts, Source)> {
        match self.pinned.get(scan.table.handle).map(|pinned| &pinned.found) {
            Some(Found::Table(table)) => {
                let pruned = table.prune(&scan.filters).await?;
                Ok((pruned.facts.clone(), Source::Lake(Arc::new(pruned))))
            }
            Some(Found::System(table, made)) => {
                let batch = made.get().cloned().map_or_else(|| table.rows(self.engine), Ok)?;
                let rows = made.get_or_init(|| batch.clone()).num_rows() as u64;
                Ok((
                    ScanFacts { table_rows: rows, kept_rows: rows, ..Default::default() },
                    Source::Rows(vec![batch]),
                ))
            }
            Some(Found::View(_)) | None => Err(Error::internal(format!("{} is not pinned", scan.table.name))),
        }
    }
}

//! From a parsed query to a plan and the files that it reads: resolve, bind, normalize, prune, search.
//!
//! All of it runs in one go on a planning thread, which waits for the catalog where it must.

mod cache;
mod resolve;
mod threads;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use linn_common::{Result, ScanFacts, Sendable};
use linn_lake::{Analysis, Write};
use linn_planner::algebra::{Columns, Query, Rel, Scan, Table, Target};
use linn_planner::bind::{Context, InsertTarget, bind};
use linn_planner::sql::{Identifier, ParsedQuery};
use linn_planner::{ClusterSize, Plan};

use crate::cluster::Source;
use crate::coordinator::Engine;
use crate::session::Scope;
use cache::Key;
pub use cache::PlanCache;
pub use resolve::{Found, Resolved, load};
pub use threads::{PlanningThreads, crashed, wait};

/// Plans for one statement. Its methods other than [`Self::run`] need a planning thread.
#[derive(Clone)]
pub struct Planner {
    pub engine: Arc<Engine>,
    pub scope: Scope,
}

/// A plan, and an entry in `facts` and `sources` for each of its scans.
pub struct Planned {
    pub plan: Arc<Plan>,
    pub facts: Vec<ScanFacts>,
    pub sources: Vec<Source>,
    pub cached: bool,
}

/// A query that was bound to learn its schema. While its key stays the same, it need not be bound again.
pub struct Bound {
    key: Key,
    query: Sendable<Query>,
}

impl Planner {
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        Arc::clone(&self.engine).planning.run(move || work(&self)).await
    }

    pub fn resolve(&self, query: &ParsedQuery) -> Resolved<'_> {
        Resolved::new(&self.engine, query, &self.scope.namespace)
    }

    pub fn bind(
        &self,
        query: &ParsedQuery,
        resolved: &Resolved,
        insert: Option<InsertTarget>,
    ) -> Result<Query> {
        let context =
            Context { now: chrono::Utc::now(), time_zone: self.scope.settings.time_zone.clone(), insert };
        bind(query, &resolved.relations, &context)
    }

    /// The schema of a query's result, and any work that [`Self::query`] can take over.
    pub fn describe(&self, query: &ParsedQuery) -> Result<(SchemaRef, Option<Bound>)> {
        let resolved = self.resolve(query);
        let key = self.key(query, &resolved);
        if let Some(plan) = self.cached(&key) {
            return Ok((Arc::clone(plan.schema()), None));
        }
        let query = self.bind(query, &resolved, None)?;
        Ok((
            Arc::new(query.output_schema()),
            query.repeatable.then(|| Bound { key, query: Sendable::new(query) }),
        ))
    }

    /// Plans a query whose rows go to the client.
    pub fn query(&self, query: &ParsedQuery, earlier: Option<Bound>) -> Result<Planned> {
        let resolved = self.resolve(query);
        let key = self.key(query, &resolved);
        if let Some(plan) = self.cached(&key) {
            let (facts, sources) = resolved.prune(plan.scans())?;
            if plan.still_holds(&facts) {
                return Ok(Planned { plan, facts, sources, cached: true });
            }
        }
        let bound = match earlier {
            Some(earlier) if earlier.key == key => earlier.query.into_inner(),
            _ => self.bind(query, &resolved, None)?,
        };
        let keep = bound.repeatable && self.uses_cache();
        let planned = self.optimize(bound, &resolved)?;
        if keep {
            self.engine.plans.insert(key, Arc::clone(&planned.plan));
        }
        Ok(planned)
    }

    /// Plans a query whose rows go to these `columns` of a table, or to all if there are none.
    pub fn write(
        &self,
        query: &ParsedQuery,
        resolved: &Resolved,
        write: &Write,
        columns: Vec<Identifier>,
    ) -> Result<Planned> {
        let target = InsertTarget {
            name: write.name().to_owned(),
            schema: Arc::clone(write.schema()),
            partitioning: write.partitioning().to_vec(),
            order: write.order().to_vec(),
            columns,
        };
        self.optimize(self.bind(query, resolved, Some(target))?, resolved)
    }

    /// Plans the scan that feeds all of a table's columns to a collector of statistics.
    pub fn analysis(&self, table: &linn_lake::Table, analysis: &Analysis) -> Result<Planned> {
        let (name, schema) = (table.name().to_owned(), Arc::clone(table.schema()));
        let mut columns = Columns::default();
        let output: Vec<_> = (schema.fields().iter())
            .map(|field| {
                (columns.add(field.name().as_str(), field.data_type().clone()), field.name().clone())
            })
            .collect();
        let scan = Scan {
            table: Arc::new(Table { handle: 0, name: name.clone(), schema }),
            relation: 0,
            columns: output.iter().enumerate().map(|(position, (id, _))| (*id, position)).collect(),
            filters: Vec::new(),
        };
        let prepared = linn_planner::prepare(Query {
            root: Rel::Scan(scan),
            output,
            order_by: Vec::new(),
            ctes: Vec::new(),
            columns,
            hints: Vec::new(),
            target: Target::Statistics { name },
            repeatable: false,
        })?;
        let sample = analysis.scan();
        self.search(&prepared, vec![sample.facts.clone()], vec![Source::Lake(Arc::new(sample.clone()))])
    }

    fn optimize(&self, query: Query, resolved: &Resolved) -> Result<Planned> {
        let prepared = linn_planner::prepare(query)?;
        let (facts, sources) = resolved.prune(prepared.scans())?;
        self.search(&prepared, facts, sources)
    }

    fn search(
        &self,
        prepared: &linn_planner::Prepared,
        facts: Vec<ScanFacts>,
        sources: Vec<Source>,
    ) -> Result<Planned> {
        let plan = prepared.optimize(&facts, self.cluster_size(), self.scope.settings.planner)?;
        Ok(Planned { plan: Arc::new(plan), facts, sources, cached: false })
    }

    fn cluster_size(&self) -> ClusterSize {
        let workers = self.engine.workers();
        ClusterSize {
            executors: workers.len(),
            threads: workers.iter().map(|worker| worker.threads).sum(),
            memory_bytes: workers.iter().map(|worker| worker.memory_bytes).min().unwrap_or_default(),
        }
    }

    fn key(&self, query: &ParsedQuery, resolved: &Resolved) -> Key {
        Key {
            text: query.normalized().to_owned(),
            relations: resolved.identities.clone(),
            time_zone: self.scope.settings.time_zone.clone(),
            settings: self.scope.settings.planner,
            cluster: self.cluster_size(),
        }
    }

    /// A plan that holds a whole memo's description is too large to keep.
    fn uses_cache(&self) -> bool {
        self.scope.settings.plan_cache && !self.scope.settings.planner.explain_memo
    }

    fn cached(&self, key: &Key) -> Option<Arc<Plan>> {
        self.uses_cache().then(|| self.engine.plans.get(key)).flatten()
    }
}

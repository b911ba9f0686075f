//! One client's namespace and settings, and the life of its statements.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use linn_common::Result;
use linn_lake::{CATALOG, DEFAULT_NAMESPACE, Name};
use linn_planner::sql::{self, Statement};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::coordinator::Engine;
use crate::planning::{Bound, Planner};
use crate::settings::Settings;
use crate::statements::{self, Job};
use crate::{Rows, names, system};

/// Cheap to clone, and the clones are the same session.
#[derive(Clone)]
pub struct Session {
    pub(crate) engine: Arc<Engine>,
    pub(crate) scope: Arc<Mutex<Scope>>,
    /// Cancelling it cancels the session's statements, now and from then on.
    pub(crate) closed: CancellationToken,
}

/// What `USE` and `SET` change. A statement keeps the scope that it started with.
#[derive(Clone)]
pub(crate) struct Scope {
    /// As the catalog spells it.
    pub namespace: String,
    pub settings: Settings,
}

pub enum Outcome {
    Rows(Rows),
    /// The statement has no result, and whatever it changed is durable.
    Done {
        written_rows: u64,
    },
}

/// A statement that has been checked, and can be run any number of times. Each run sees the newest tables.
pub(crate) struct Prepared {
    pub sql: String,
    statement: Statement,
    /// `None` if the statement has no result.
    pub schema: Option<SchemaRef>,
    /// What preparing found out and how long that took, for the first run.
    head_start: Mutex<(Option<Bound>, Duration)>,
}

impl Session {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        let scope = Scope { namespace: DEFAULT_NAMESPACE.into(), settings: Settings::default() };
        Self { closed: engine.stopping.child_token(), engine, scope: Arc::new(Mutex::new(scope)) }
    }

    /// Runs one statement. Dropping the future cancels it, unless it has begun to commit.
    pub async fn execute(&self, sql: &str) -> Result<Outcome> {
        let (job, sql) = (Job::begin(self, sql, Duration::ZERO), sql.to_owned());
        job.spawn(|job| async move {
            let statement = job.plan(move |_| sql::parse(&sql)).await?;
            statements::run(job, statement, None).await
        })
        .await
    }

    /// Changes nothing.
    pub(crate) async fn prepare(&self, sql: &str) -> Result<Prepared> {
        let (start, text) = (Instant::now(), sql.to_owned());
        let prepared = self.planner().run(move |planner| {
            let statement = sql::parse(&text)?;
            let (schema, bound) = match &statement {
                Statement::Query(query) => {
                    planner.describe(query).map(|(schema, bound)| (Some(schema), bound))?
                }
                other => (statements::result_schema(other), None),
            };
            Ok(Prepared { sql: text, statement, schema, head_start: Mutex::new((bound, start.elapsed())) })
        });
        // Drivers prepare every statement, so this is where most mistakes end.
        prepared.await.inspect_err(|error| self.engine.history.begin(sql, start.elapsed()).end(Some(error)))
    }

    pub(crate) async fn execute_prepared(&self, prepared: &Prepared) -> Result<Outcome> {
        let (bound, spent) = std::mem::take(&mut *prepared.head_start.lock());
        let statement = prepared.statement.clone();
        Job::begin(self, &prepared.sql, spent).spawn(|job| statements::run(job, statement, bound)).await
    }

    pub(crate) fn planner(&self) -> Planner {
        Planner { engine: Arc::clone(&self.engine), scope: self.scope.lock().clone() }
    }

    pub(crate) async fn use_namespace(&self, name: &Name) -> Result<()> {
        let namespace = match self.engine.warehouse.namespace(name).await {
            _ if names::means(name, system::NAMESPACE) => system::NAMESPACE.to_owned(),
            Err(_) if names::means(name, CATALOG) => DEFAULT_NAMESPACE.to_owned(),
            found => found?,
        };
        self.scope.lock().namespace = namespace;
        Ok(())
    }
}

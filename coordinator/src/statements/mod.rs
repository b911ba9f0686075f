//! What each kind of statement does.

mod define;
mod explain;
mod job;
mod query;
mod show;
mod spelling;
mod write;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use linn_common::Result;
use linn_planner::sql::{Show, Statement};

use crate::planning::Bound;
use crate::settings::{Setting, Settings};
use crate::{Outcome, Rows, names};
pub use job::Job;
pub use show::{list, namespaces};

const DONE: Outcome = Outcome::Done { written_rows: 0 };

/// The result's schema where the kind of statement settles it. `None` for a query, and where there is no result.
pub fn result_schema(statement: &Statement) -> Option<SchemaRef> {
    match statement {
        Statement::Explain { .. } => Some(explain::schema()),
        Statement::Show(show) => Some(show::schema(show)),
        Statement::Describe(_) | Statement::DescribeQuery(_) => Some(show::columns_schema()),
        _ => None,
    }
}

/// `bound` is what preparing a query left behind.
pub async fn run(job: Arc<Job>, statement: Statement, bound: Option<Bound>) -> Result<Outcome> {
    let (session, current) = (&job.session, job.planner.scope.namespace.as_str());
    let warehouse = &session.engine.warehouse;
    match statement {
        Statement::Query(query) => return Ok(Outcome::Rows(query::stream(job, query, bound).await?)),
        Statement::Explain { analyze, memo, statement } => {
            return Ok(complete(&job, explain::run(&job, *statement, analyze, memo).await?));
        }
        Statement::Show(show) => return Ok(complete(&job, show::run(&job, &show).await?)),
        Statement::Describe(name) => return Ok(complete(&job, show::run(&job, &Show::Columns(name)).await?)),
        Statement::DescribeQuery(query) => {
            let (schema, _) = job.plan(move |planner| planner.describe(&query)).await?;
            return Ok(complete(&job, show::columns(&schema, &[])?));
        }

        Statement::CreateTable(create) if create.query.is_none() => {
            define::create_table(&job, &create).await?
        }
        Statement::CreateTable(_) | Statement::Insert { .. } => {
            let Some((planned, write)) = job.plan(move |planner| write::plan(planner, statement)).await?
            else {
                return Ok(DONE);
            };
            let (written_rows, _) = write::run(&job, &planned.plan, planned.sources, write).await?;
            return Ok(Outcome::Done { written_rows });
        }
        Statement::Analyze(name) => write::analyze(&job, &name).await?,

        Statement::CreateNamespace { name, if_not_exists, properties } => {
            define::create_namespace(&job, &name, if_not_exists, &properties).await?;
        }
        Statement::DropNamespace { name, if_exists, cascade } => {
            warehouse.drop_namespace(&names::writable_namespace(&name)?, if_exists, cascade).await?;
        }
        Statement::DropTable { name, if_exists, purge } => {
            warehouse.drop_table(&names::writable_table(&name, current)?, if_exists, purge).await?;
        }
        Statement::AlterTable { name, change } => define::alter_table(&job, &name, change).await?,
        Statement::CreateView(create) => define::create_view(&job, create).await?,
        Statement::DropView { name, if_exists } => {
            warehouse.drop_view(&names::writable_table(&name, current)?, if_exists).await?;
        }

        Statement::Use(name) => session.use_namespace(&names::namespace(&name)?).await?,
        Statement::Set { name, value } => {
            Setting::named(&name)?.set(&mut session.scope.lock().settings, &value)?
        }
        Statement::Reset(Some(name)) => Setting::named(&name)?.reset(&mut session.scope.lock().settings)?,
        Statement::Reset(None) => session.scope.lock().settings = Settings::default(),
    }
    Ok(DONE)
}

/// Ends a statement whose whole result is at hand.
fn complete(job: &Job, batch: RecordBatch) -> Outcome {
    job.entry.update(|record| record.rows = batch.num_rows() as u64);
    job.entry.end(None);
    Outcome::Rows(Rows::of(batch))
}

//! INSERT, CREATE TABLE AS and ANALYZE: tasks feed a sink, and its reports are committed at once or not at all.

use arrow::array::AsArray;
use futures::TryStreamExt;
use linn_common::{Error, Result};
use linn_lake::Write;
use linn_lake::data::SinkSpec;
use linn_planner::Plan;
use linn_planner::sql::{Name, Statement};

use super::{Job, define};
use crate::cluster::{QueryMonitor, Source};
use crate::names;
use crate::planning::{Planned, Planner, wait};

/// Plans an INSERT or a CREATE TABLE AS. `None` if IF NOT EXISTS leaves nothing to do.
pub fn plan(planner: &Planner, statement: Statement) -> Result<Option<(Planned, Write)>> {
    let (warehouse, current) = (&planner.engine.warehouse, &planner.scope.namespace);
    match statement {
        Statement::Insert { table, columns, query } => {
            let table = wait(warehouse.table(&names::writable_table(&table, current)?))?;
            let write = wait(warehouse.begin_insert(&table))?;
            Ok(Some((planner.write(&query, &planner.resolve(&query), &write, columns)?, write)))
        }
        Statement::CreateTable(ref create) if let Some(query) = &create.query => {
            let name = names::new_table(&create.name, current)?;
            let resolved = planner.resolve(query);
            // The table may store a type as a wider one, so the query is bound again to give exactly those.
            let definition = define::table(create, planner.bind(query, &resolved, None)?.output_schema())?;
            let if_exists = define::if_exists(create.if_not_exists, false);
            let Some(write) = wait(warehouse.begin_create(&name, &definition, if_exists))? else {
                return Ok(None);
            };
            Ok(Some((planner.write(query, &resolved, &write, Vec::new())?, write)))
        }
        _ => Err(Error::invalid("only a query, an INSERT and a CREATE TABLE AS have a plan")),
    }
}

/// Returns the number of rows added, once they are durable.
pub async fn run(job: &Job, plan: &Plan, sources: Vec<Source>, write: Write) -> Result<(u64, QueryMonitor)> {
    match collect_reports(job, plan, sources, write.sink()).await {
        Ok((reports, monitor)) => Ok((write.commit(reports).await?, monitor)),
        Err(error) => Err(Error { message: format!("{}\nNothing was committed.", error.message), ..error }),
    }
}

pub async fn analyze(job: &Job, name: &Name) -> Result<()> {
    let name = names::writable_table(name, &job.planner.scope.namespace)?;
    let (planned, analysis) = job
        .plan(move |planner| {
            let table = wait(planner.engine.warehouse.table(&name))?;
            let analysis = wait(planner.engine.warehouse.begin_analyze(&table, &[]))?;
            Ok((planner.analysis(&table, &analysis)?, analysis))
        })
        .await?;
    let (reports, _) = collect_reports(job, &planned.plan, planned.sources, analysis.sink()).await?;
    analysis.commit(reports).await
}

/// On failure it returns only once the tasks have stopped, so that no file appears after the clean-up.
async fn collect_reports(
    job: &Job,
    plan: &Plan,
    sources: Vec<Source>,
    sink: &SinkSpec,
) -> Result<(Vec<Vec<u8>>, QueryMonitor)> {
    let mut running = job.start(plan, sources, Some(sink)).await?;
    let collecting = async {
        let mut reports = Vec::new();
        while let Some(batch) = running.try_next().await? {
            let column = batch.columns().first().and_then(|column| column.as_binary_opt::<i32>());
            let column = column.ok_or_else(|| Error::internal("a sink's reports are not binary"))?;
            reports.extend(column.iter().flatten().map(<[u8]>::to_vec));
        }
        Ok(reports)
    };
    match job.interruptible(collecting).await {
        Ok(reports) => Ok((reports, running.monitor())),
        Err(error) => {
            running.stop().await;
            Err(error)
        }
    }
}

//! Runs the chores of maintenance as a job, so that they get executors, admission, cancellation and retries.

use arrow::array::RecordBatch;
use async_trait::async_trait;
use linn_common::Result;
use linn_lake::data::SinkSpec;
use linn_lake::maintenance::Crew;
use linn_planner::algebra::Target;
use linn_planner::bind::bind_rows;

use crate::cluster::Source;
use crate::planning::Supplied;
use crate::statements::Job;

/// The optimizer knows only rows, and one chore takes about as long as this many.
const ROWS_PER_CHORE: u64 = 500_000;

pub struct Executors<'a> {
    pub job: &'a Job,
    /// The name of the table.
    pub table: &'a str,
}

#[async_trait]
impl Crew for Executors<'_> {
    async fn run(&self, chores: Vec<RecordBatch>, sink: &SinkSpec) -> Result<Vec<Vec<u8>>> {
        let Some(schema) = chores.first().map(RecordBatch::schema) else { return Ok(Vec::new()) };
        // A lone chore gains nothing from leaving the coordinator.
        let rows = if chores.len() == 1 { 1 } else { chores.len() as u64 * ROWS_PER_CHORE };
        let (chores, name) =
            (Supplied::new("chores", schema, rows, Source::Rows(chores)), self.table.to_owned());
        let planned = self.job.plan(move |planner| {
            let mut bound = bind_rows(&chores.table, &planner.context(None))?;
            bound.target = Target::Chores { name };
            planner.optimize(linn_planner::prepare(bound)?, None, Some(chores))
        });
        let planned = planned.await?;
        Ok(self.job.reports(&planned, sink).await?.reports)
    }
}

//! EXPLAIN shows the plan that the statement would run now. With ANALYZE it runs it, and a write commits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::human_readable_size;
use futures::{TryStreamExt, future};
use linn_common::Result;
use linn_planner::sql::Statement;
use linn_planner::{Actuals, NodeActuals, Plan};
use linn_proto::plan::node::Operator;
use linn_proto::plan::output::Routing;

use super::{Job, write};
use crate::cluster::QueryMetrics;
use crate::planning::Planned;

pub fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("plan", DataType::Utf8, true)]))
}

pub async fn run(job: &Job, statement: Statement, analyze: bool, memo: bool) -> Result<RecordBatch> {
    let start = Instant::now();
    let planned = job.plan(move |planner| {
        let mut planner = planner.clone();
        planner.scope.settings.planner.explain_memo = memo;
        match statement {
            Statement::Query(query) => Ok(Some((planner.query(&query, None)?, None))),
            other => Ok(write::plan(&planner, other)?.map(|(planned, write)| (planned, Some(write)))),
        }
    });
    let Some((Planned { plan, facts, sources, cached }, write)) = planned.await? else {
        return batch(vec!["Nothing to do: the table exists.".into()]);
    };
    let planning = start.elapsed();
    job.entry.update(|record| record.plan_cached = cached);

    let mut lines = if analyze {
        let monitor = match write {
            Some(write) => write::run(job, &plan, sources, write).await?.1,
            None => {
                let running = job.start(&plan, sources, None).await?;
                let monitor = running.monitor();
                job.interruptible(running.try_for_each(|_| future::ok(()))).await?;
                monitor
            }
        };
        let metrics = monitor.metrics();
        let mut lines = plan.explain(&facts, Some(&actuals(&plan, &metrics)));
        lines.push(totals(planning, start.elapsed(), &metrics));
        lines
    } else {
        plan.explain(&facts, None)
    };
    if memo {
        lines.extend(plan.explain_memo());
    }
    batch(lines)
}

fn batch(lines: Vec<String>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(schema(), vec![Arc::new(StringArray::from(lines))])?)
}

fn totals(planning: Duration, elapsed: Duration, metrics: &QueryMetrics) -> String {
    let size = |bytes: u64| human_readable_size(bytes as usize);
    format!(
        "Total: {elapsed:.1?}, of which planning {planning:.1?}; scanned {}, shuffled {}, spilled {}, peak memory {}",
        size(metrics.scanned_bytes),
        size(metrics.shuffled_bytes),
        size(metrics.spilled_bytes),
        size(metrics.peak_memory_bytes),
    )
}

/// The figures of an exchange go to the node that receives it.
fn actuals(plan: &Plan, metrics: &QueryMetrics) -> Actuals {
    let is_divided = |exchange| {
        let output =
            plan.stages().iter().flat_map(|stage| &stage.outputs).find(|output| output.exchange == exchange);
        output
            .is_some_and(|output| !matches!(output.routing, Some(Routing::Broadcast(_) | Routing::Gather(_))))
    };
    let mut actuals = Actuals::new();
    for stage in plan.stages() {
        for node in &stage.nodes {
            let measured = metrics.nodes.get(&node.id).cloned().unwrap_or_default();
            let mut actual = NodeActuals {
                rows: measured.rows,
                time: Duration::from_nanos(measured.cpu_nanos),
                bytes: measured.scanned_bytes,
                busiest: None,
                filtered_rows: measured.filtered_rows,
                spilled_bytes: measured.spilled_bytes,
            };
            if let Some(Operator::Input(input)) = &node.operator {
                actual.bytes = metrics.exchanges.get(&input.exchange).map_or(0, |exchange| exchange.bytes);
                let partitions = metrics.partition_rows.get(&stage.id).filter(|_| is_divided(input.exchange));
                actual.busiest = partitions.and_then(|rows| largest_over_mean(rows));
            }
            actuals.insert(node.id, actual);
        }
    }
    actuals
}

fn largest_over_mean(rows: &[u64]) -> Option<f64> {
    let (largest, total) = (*rows.iter().max()?, rows.iter().sum::<u64>());
    (total > 0).then(|| largest as f64 * rows.len() as f64 / total as f64)
}

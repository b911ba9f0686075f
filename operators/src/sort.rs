//! Sorting a partition, and receiving an exchange, which may mean merging sorted streams.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::{Error, Result};
use linn_proto::plan;

use crate::batch::{BATCH_ROWS, compact_batch, conform, map_batches, select_all};
use crate::expression::compile_order;
use crate::meter::Counters;
use crate::node::{Node, Operator, Scope, Shape, Task};
use crate::rowwise::limit;
use crate::{BatchStream, bridge};

/// A heap of more rows than this is slower than a sort, and cannot spill.
const TOP_K_ROWS: u64 = 32_768;

pub(crate) struct Sort {
    input: Arc<Node>,
    schema: SchemaRef,
    counters: Arc<Counters>,
    output: Vec<usize>,
    order: Option<LexOrdering>,
    fetch: Option<u64>,
}

impl Sort {
    pub fn new(planned: &plan::Sort, shape: &Shape) -> Result<Self> {
        let input = shape.input(0)?;
        Ok(Self {
            schema: shape.schema.clone(),
            counters: shape.counters.clone(),
            output: shape.positions_in(input.schema())?,
            order: compile_order(&planned.keys, input.schema())?,
            fetch: planned.fetch,
            input,
        })
    }
}

impl Operator for Sort {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let mut rows = self.input.open(scope)?;
        if let Some(order) = self.order.clone().filter(|_| self.fetch != Some(0)) {
            let top = self.fetch.filter(|&fetch| fetch <= TOP_K_ROWS).map(|fetch| fetch as usize);
            let input = bridge::leaf(map_batches(rows, compact_batch), self.input.schema(), None)?;
            rows = bridge::run(Arc::new(SortExec::new(order, input).with_fetch(top)), scope, &self.counters)?;
        }
        Ok(select_all(limit(rows, 0, self.fetch), self.output.clone(), self.schema.clone()))
    }
}

pub(crate) struct Input {
    exchange: u32,
    schema: SchemaRef,
    merge: Option<LexOrdering>,
}

impl Input {
    pub fn new(planned: &plan::Input, shape: &Shape) -> Result<Self> {
        let merge = compile_order(&planned.merge, &shape.schema)?;
        Ok(Self { exchange: planned.exchange, schema: shape.schema.clone(), merge })
    }
}

impl Operator for Input {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let host = &scope.task.host;
        match (scope.partition, &self.merge) {
            (None, _) => host.broadcast(self.exchange),
            (Some(partition), None) => host.input(self.exchange, partition),
            (Some(partition), Some(order)) => {
                merge(host.sorted_inputs(self.exchange, partition)?, &self.schema, order, &scope.task)
            }
        }
    }
}

/// Merges streams that are each in `order`.
pub(crate) fn merge(
    mut runs: Vec<BatchStream>,
    schema: &SchemaRef,
    order: &LexOrdering,
    task: &Task,
) -> Result<BatchStream> {
    if runs.len() <= 1 {
        return Ok(runs.pop().unwrap_or_else(|| stream::empty().boxed()));
    }
    let runs = runs.into_iter().map(|run| {
        let declared = schema.clone();
        bridge::to_datafusion(map_batches(run, move |batch| conform(batch, &declared)), schema)
    });
    let merged = StreamingMergeBuilder::new()
        .with_streams(runs.collect())
        .with_schema(schema.clone())
        .with_expressions(order)
        .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
        .with_batch_size(BATCH_ROWS)
        .with_reservation(task.reserve("merge of sorted rows"))
        .build()?;
    Ok(merged.map_err(Error::from).boxed())
}

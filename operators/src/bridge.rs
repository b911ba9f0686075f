//! Runs one of DataFusion's operators over our streams.
//!
//! Each partition gets an operator of its own, because DataFusion's share state between their partitions: a
//! top-k's threshold, for one.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::Result;
use parking_lot::Mutex;

use crate::BatchStream;
use crate::meter::Counters;
use crate::node::{Producer, Scope};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn to_datafusion(rows: BatchStream, schema: &SchemaRef) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema.clone(), rows.map_err(DataFusionError::from)))
}

/// A plan that gives `rows`, once, and claims that they are in `order`.
pub(crate) fn leaf(rows: BatchStream, schema: &SchemaRef, order: Option<LexOrdering>) -> Result<Plan> {
    let partition = Arc::new(Leaf { schema: schema.clone(), rows: Mutex::new(Some(rows)) });
    Ok(Arc::new(StreamingTableExec::try_new(schema.clone(), vec![partition], None, order, false, None)?))
}

/// The rows of `plan`. What it spills is added to `counters`.
pub(crate) fn run(plan: Plan, scope: &Scope, counters: &Arc<Counters>) -> Result<BatchStream> {
    let rows = plan.execute(0, scope.task.context.clone())?;
    Ok(Running { rows, plan, counters: counters.clone() }.into_stream())
}

struct Leaf {
    schema: SchemaRef,
    rows: Mutex<Option<BatchStream>>,
}

impl fmt::Debug for Leaf {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Leaf")
    }
}

impl PartitionStream for Leaf {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.rows.lock().take().unwrap_or_else(|| {
            stream::iter([Err(linn_common::Error::internal("an operator read its input twice"))]).boxed()
        });
        to_datafusion(rows, &self.schema)
    }
}

struct Running {
    rows: SendableRecordBatchStream,
    plan: Plan,
    counters: Arc<Counters>,
}

impl Producer for Running {
    async fn produce(&mut self) -> Result<Option<RecordBatch>> {
        Ok(self.rows.try_next().await?)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.counters.spilled_bytes.fetch_add(spilled_bytes(&self.plan) as u64, Relaxed);
    }
}

fn spilled_bytes(plan: &Plan) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.spilled_bytes()).unwrap_or(0);
    own + plan.children().into_iter().map(spilled_bytes).sum::<usize>()
}

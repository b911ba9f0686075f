//! Runs small stages against a host that lives in memory.

mod filters;
mod grouping;
mod joins;
mod operators;
mod windows;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::Expr;
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::{Error, Result};
use linn_functions::wire;
use linn_lake::data::{ScanSpec, SinkSpec};
use linn_proto::plan::{self, node::Operator};
use parking_lot::Mutex;

use crate::{BatchStream, Host, PreparedStage, RuntimeFilter, ScanInput};

type Published = (u32, Option<usize>, Arc<RuntimeFilter>);

struct TestHost {
    context: Arc<TaskContext>,
    /// By exchange or scan node. Each can be read once, as a real one can.
    sources: Mutex<HashMap<u32, Vec<BatchStream>>>,
    published: Mutex<Vec<Published>>,
}

impl TestHost {
    fn take(&self, id: u32) -> Result<Vec<BatchStream>> {
        self.sources.lock().remove(&id).ok_or_else(|| Error::internal("read twice"))
    }

    fn reserved(&self) -> usize {
        self.context.memory_pool().reserved()
    }
}

#[async_trait]
impl Host for TestHost {
    fn context(&self) -> Arc<TaskContext> {
        self.context.clone()
    }

    fn input(&self, exchange: u32, _: usize) -> Result<BatchStream> {
        self.broadcast(exchange)
    }

    fn sorted_inputs(&self, exchange: u32, _: usize) -> Result<Vec<BatchStream>> {
        self.take(exchange)
    }

    fn broadcast(&self, exchange: u32) -> Result<BatchStream> {
        Ok(stream::iter(self.take(exchange)?).flatten().boxed())
    }

    fn scan_spec(&self, _: u32) -> Result<Arc<ScanSpec>> {
        Err(Error::internal("no files"))
    }

    async fn next_split(&self, node: u32, _: usize) -> Result<Option<ScanInput>> {
        let Ok(mut rows) = self.broadcast(node) else { return Ok(None) };
        Ok(rows.try_next().await?.map(ScanInput::Rows))
    }

    fn sink(&self) -> Result<Arc<SinkSpec>> {
        Err(Error::internal("no sink"))
    }

    fn publish_filter(&self, filter: u32, partition: Option<usize>, keys: Arc<RuntimeFilter>) {
        self.published.lock().push((filter, partition, keys));
    }

    async fn global_filter(&self, _: u32) -> Arc<RuntimeFilter> {
        std::future::pending().await
    }
}

/// A stage under construction. A node's id is its position.
struct Stage {
    nodes: Vec<plan::Node>,
    host: Arc<TestHost>,
}

impl Stage {
    fn new() -> Self {
        Self::with_memory(1 << 30)
    }

    fn with_memory(bytes: usize) -> Self {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(bytes, 1.0).build_arc().unwrap();
        let context = Arc::new(TaskContext::default().with_runtime(runtime));
        let host = TestHost { context, sources: Mutex::default(), published: Mutex::default() };
        Self { nodes: Vec::new(), host: Arc::new(host) }
    }

    fn add(&mut self, operator: Operator, inputs: &[u32], schema: &Schema) -> u32 {
        let (id, schema) = (self.nodes.len() as u32, wire::encode_schema(schema).unwrap().into());
        self.nodes.push(plan::Node { id, inputs: inputs.to_vec(), schema, operator: Some(operator) });
        id
    }

    /// Sets what the next node reads, as its exchange or its splits.
    fn feed(&mut self, streams: Vec<BatchStream>) -> u32 {
        self.host.sources.lock().insert(self.nodes.len() as u32, streams);
        self.nodes.len() as u32
    }

    /// An exchange that brings `rows`, in batches of `size`.
    fn input(&mut self, rows: &RecordBatch, size: usize) -> u32 {
        let exchange = self.feed(vec![in_batches(rows, size)]);
        self.add(Operator::Input(plan::Input { exchange, merge: Vec::new() }), &[], rows.schema_ref())
    }

    fn series(&mut self, name: &str, start: i64, step: i64, count: u64) -> u32 {
        self.add(Operator::Series(plan::Series { start, step, count }), &[], &bigints(&[name]))
    }

    fn project(&mut self, input: u32, expressions: &[Expr], schema: &Schema) -> u32 {
        let expressions = expressions.iter().map(encode).collect();
        self.add(Operator::Project(plan::Project { expressions }), &[input], schema)
    }

    fn prepare(&self, partitions: usize) -> PreparedStage {
        let stage = plan::Stage { nodes: self.nodes.clone(), ..plan::Stage::default() };
        PreparedStage::new(&stage, partitions, self.host.clone()).unwrap()
    }

    /// Runs the stage as one partition, and checks that it gives its memory back.
    async fn try_run(&self) -> Result<Vec<String>> {
        let stage = self.prepare(1);
        let rows = read(&stage, 0).await;
        drop(stage);
        assert_eq!(self.host.reserved(), 0);
        rows
    }

    async fn run(&self) -> Vec<String> {
        self.try_run().await.unwrap()
    }
}

async fn read(stage: &PreparedStage, partition: usize) -> Result<Vec<String>> {
    let batches: Vec<_> = stage.open(partition)?.try_collect().await?;
    for batch in &batches {
        assert_eq!(batch.schema(), stage.schema());
        assert!((1..=16_384).contains(&batch.num_rows()));
    }
    Ok(batches.iter().flat_map(text).collect())
}

/// Each row's values, with spaces between them.
fn text(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> =
        batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
    let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(" ");
    (0..batch.num_rows()).map(row).collect()
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

fn in_batches(rows: &RecordBatch, size: usize) -> BatchStream {
    let rows = rows.clone();
    let starts = stream::iter((0..rows.num_rows()).step_by(size));
    starts.map(move |start| Ok(rows.slice(start, size.min(rows.num_rows() - start)))).boxed()
}

fn encode(expression: &Expr) -> Bytes {
    wire::encode_expr(expression).unwrap().into()
}

fn schema(columns: &[(&str, DataType)]) -> SchemaRef {
    let fields = columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn bigints(names: &[&str]) -> SchemaRef {
    schema(&names.iter().map(|name| (*name, DataType::Int64)).collect::<Vec<_>>())
}

fn longs(values: impl IntoIterator<Item = impl Into<Option<i64>>>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Int64Array>())
}

fn table<N: AsRef<str>>(columns: impl IntoIterator<Item = (N, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))
        .unwrap()
}

fn join_on(kind: plan::JoinKind, probe: &str, build: &str) -> plan::Join {
    use datafusion::logical_expr::col;
    let key = plan::JoinKey { probe: encode(&col(probe)), build: encode(&col(build)), nulls_equal: false };
    plan::Join { kind: kind.into(), keys: vec![key], ..plan::Join::default() }
}

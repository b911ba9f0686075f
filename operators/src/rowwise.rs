//! The operators that look at one batch at a time: filter, project and expand, limit, union.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::Result;
use linn_proto::plan;

use crate::BatchStream;
use crate::batch::{assemble, coalesce, map_batches, select, select_all};
use crate::expression::{Compiled, compile, evaluate_all, test};
use crate::node::{Node, Operator, Producer, Scope, Shape};

pub(crate) struct Filter {
    input: Arc<Node>,
    schema: SchemaRef,
    output: Vec<usize>,
    condition: Compiled,
}

impl Filter {
    pub fn new(planned: &plan::Filter, shape: &Shape) -> Result<Self> {
        let input = shape.input(0)?;
        let condition = compile(&planned.condition, input.schema())?;
        Ok(Self {
            schema: shape.schema.clone(),
            output: shape.positions_in(input.schema())?,
            condition,
            input,
        })
    }
}

impl Operator for Filter {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let schema = self.schema.clone();
        let passed = map_batches(self.input.open(scope)?, move |batch| {
            let passes = test(&self.condition, &batch)?;
            Ok(filter_record_batch(&select(&batch, &self.output, &self.schema)?, &passes)?)
        });
        Ok(coalesce(passed, schema))
    }
}

/// Emits each input row once for each list of expressions. A projection has one list.
pub(crate) struct Expand {
    input: Arc<Node>,
    schema: SchemaRef,
    projections: Vec<Vec<Compiled>>,
}

impl Expand {
    pub fn new<'a>(projections: impl IntoIterator<Item = &'a Vec<Bytes>>, shape: &Shape) -> Result<Self> {
        let input = shape.input(0)?;
        let compile_all =
            |list: &Vec<Bytes>| list.iter().map(|value| compile(value, input.schema())).collect();
        let projections = projections.into_iter().map(compile_all).collect::<Result<_>>()?;
        Ok(Self { input, schema: shape.schema.clone(), projections })
    }

    fn project(&self, projection: usize, batch: &RecordBatch) -> Result<RecordBatch> {
        assemble(&self.schema, evaluate_all(&self.projections[projection], batch)?, batch.num_rows())
    }
}

impl Operator for Expand {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let rows = self.input.open(scope)?;
        if self.projections.len() == 1 {
            return Ok(map_batches(rows, move |batch| self.project(0, &batch)));
        }
        let expanded = rows.map_ok(move |batch| {
            let this = self.clone();
            stream::iter(0..this.projections.len()).map(move |projection| this.project(projection, &batch))
        });
        Ok(expanded.try_flatten().boxed())
    }
}

pub(crate) struct Limit {
    input: Arc<Node>,
    schema: SchemaRef,
    output: Vec<usize>,
    offset: u64,
    fetch: Option<u64>,
}

impl Limit {
    pub fn new(planned: &plan::Limit, shape: &Shape) -> Result<Self> {
        let input = shape.input(0)?;
        let output = shape.positions_in(input.schema())?;
        Ok(Self { input, schema: shape.schema.clone(), output, offset: planned.offset, fetch: planned.fetch })
    }
}

impl Operator for Limit {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let rows = limit(self.input.open(scope)?, self.offset, self.fetch);
        Ok(select_all(rows, self.output.clone(), self.schema.clone()))
    }
}

/// Drops `rows` as soon as it has read enough, which stops whatever produces them.
pub(crate) fn limit(rows: BatchStream, skip: u64, fetch: Option<u64>) -> BatchStream {
    Limited { rows: (fetch != Some(0)).then_some(rows), skip, wanted: fetch.unwrap_or(u64::MAX) }
        .into_stream()
}

struct Limited {
    rows: Option<BatchStream>,
    skip: u64,
    wanted: u64,
}

impl Producer for Limited {
    async fn produce(&mut self) -> Result<Option<RecordBatch>> {
        let Some(rows) = &mut self.rows else { return Ok(None) };
        let Some(batch) = rows.try_next().await? else { return Ok(None) };
        let skipped = self.skip.min(batch.num_rows() as u64);
        let taken = self.wanted.min(batch.num_rows() as u64 - skipped);
        self.skip -= skipped;
        self.wanted -= taken;
        if self.wanted == 0 {
            self.rows = None;
        }
        Ok(Some(batch.slice(skipped as usize, taken as usize)))
    }
}

/// Reads its inputs one after another, so that only one of them holds memory at a time.
pub(crate) struct Union {
    inputs: Vec<Arc<Node>>,
}

impl Union {
    pub fn new(shape: &Shape) -> Self {
        Self { inputs: shape.inputs.clone() }
    }
}

impl Operator for Union {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let inputs = self.inputs.iter().map(|input| input.open(scope)).collect::<Result<Vec<_>>>()?;
        Ok(stream::iter(inputs).flatten().boxed())
    }
}

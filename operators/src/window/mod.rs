//! Window functions over sorted rows.
//!
//! Functions that need only the rows near the current one stream through DataFusion's bounded operator. The
//! others get one whole window partition at a time, and that much is all that is held in memory.

mod frames;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{SortOptions, concat, concat_batches, partition};
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{Expr, WindowFrameUnits};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, create_window_expr};
use datafusion::physical_plan::{InputOrderMode, WindowExpr};
use futures::TryStreamExt;
use linn_common::{Error, Result};
use linn_functions::{physical, wire};
use linn_proto::plan;

use crate::batch::{assemble, cast_exactly, compact_batch, no_rows, select_all};
use crate::expression::{Compiled, compile_key, evaluate_all, unaliased};
use crate::meter::{Counters, TimeSlice};
use crate::node::{Node, Operator, Producer, Scope, Shape};
use crate::{BatchStream, bridge};
use frames::Reaggregated;

pub(crate) struct Window {
    input: Arc<Node>,
    schema: SchemaRef,
    counters: Arc<Counters>,
    partition_by: Vec<Compiled>,
    functions: Vec<Arc<dyn WindowExpr>>,
    /// For each function, how it is evaluated if DataFusion cannot.
    reaggregated: Vec<Option<Reaggregated>>,
    /// The input's columns, then the functions'.
    offered: SchemaRef,
    output: Vec<usize>,
}

impl Window {
    pub fn new(planned: &plan::Window, shape: &Shape) -> Result<Self> {
        let input = shape.input(0)?;
        let mut fields = input.schema().fields().to_vec();
        let (mut functions, mut reaggregated) = (Vec::new(), Vec::new());
        for function in &planned.functions {
            let (compiled, filter) = compile_function(function, input.schema())?;
            reaggregated.push(Reaggregated::if_needed(&compiled, filter));
            fields.push(Arc::new(
                compiled.field()?.as_ref().clone().with_name(&function.name).with_nullable(true),
            ));
            functions.push(compiled);
        }
        let partition_by = functions.first().map(|first| first.partition_by().to_vec()).unwrap_or_default();
        let offered = Arc::new(Schema::new(fields));
        let output = shape.positions_in(&offered)?;
        let (schema, counters) = (shape.schema.clone(), shape.counters.clone());
        Ok(Self { input, schema, counters, partition_by, functions, reaggregated, offered, output })
    }

    fn streams(&self) -> bool {
        !self.functions.is_empty()
            && self.reaggregated.iter().all(Option::is_none)
            && self.functions.iter().all(looks_only_nearby)
    }
}

/// A RANGE or GROUPS frame takes in all of a row's peers, which can be any number.
fn looks_only_nearby(function: &Arc<dyn WindowExpr>) -> bool {
    let standard = function.as_any().downcast_ref::<StandardWindowExpr>();
    let evaluator = standard.and_then(|standard| standard.get_standard_func_expr().create_evaluator().ok());
    let ignores_frame = evaluator.is_some_and(|evaluator| !evaluator.uses_window_frame());
    function.uses_bounded_memory()
        && (ignores_frame || function.get_window_frame().units == WindowFrameUnits::Rows)
}

/// The function, and its FILTER clause.
fn compile_function(
    planned: &plan::NamedExpression,
    schema: &SchemaRef,
) -> Result<(Arc<dyn WindowExpr>, Option<Compiled>)> {
    let decoded = wire::decode_expr(&planned.expression)?;
    let Expr::WindowFunction(call) = unaliased(&decoded) else {
        return Err(Error::internal(format!("{decoded} is not a window function")));
    };
    let params = &call.params;
    let arguments = params.args.iter().map(|argument| physical(argument, schema));
    let mut partition_by: Vec<Compiled> = Vec::new();
    for key in &params.partition_by {
        let key = compile_key(key, schema)?;
        if key.downcast_ref::<Literal>().is_none() && !partition_by.contains(&key) {
            partition_by.push(key);
        }
    }
    let order_by = params.order_by.iter().map(|key| {
        let options = SortOptions { descending: !key.asc, nulls_first: key.nulls_first };
        Ok(PhysicalSortExpr::new(compile_key(&key.expr, schema)?, options))
    });
    let filter = params.filter.as_ref().map(|filter| physical(filter, schema)).transpose()?;
    let function = create_window_expr(
        &call.fun,
        planned.name.clone(),
        &arguments.collect::<Result<Vec<_>>>()?,
        &partition_by,
        &order_by.collect::<Result<Vec<_>>>()?,
        Arc::new(params.window_frame.clone()),
        schema.clone(),
        params.null_treatment == Some(NullTreatment::IgnoreNulls),
        params.distinct,
        filter.clone(),
    )?;
    Ok((function, filter))
}

impl Operator for Window {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let rows = self.input.open(scope)?;
        let (output, schema) = (self.output.clone(), self.schema.clone());
        let rows = if self.streams() {
            // The operator only looks for where the keys change, so their directions do not matter.
            let order =
                LexOrdering::new(self.partition_by.iter().cloned().map(PhysicalSortExpr::new_default));
            let input = bridge::leaf(rows, self.input.schema(), order)?;
            let window =
                BoundedWindowAggExec::try_new(self.functions.clone(), input, InputOrderMode::Sorted, false)?;
            bridge::run(Arc::new(window), scope, &self.counters)?
        } else {
            let (memory, slice) = (scope.task.reserve("window partition"), scope.slice.clone());
            WholePartitions {
                window: self,
                rows: Some(rows),
                held: Vec::new(),
                last_key: None,
                memory,
                slice,
            }
            .into_stream()
        };
        Ok(select_all(rows, output, schema))
    }
}

struct WholePartitions {
    window: Arc<Window>,
    rows: Option<BatchStream>,
    /// The rows so far of the last window partition, which the next batch may continue.
    held: Vec<RecordBatch>,
    last_key: Option<Vec<ArrayRef>>,
    memory: MemoryReservation,
    slice: Arc<TimeSlice>,
}

impl WholePartitions {
    /// The rows of `batch` at which a new window partition starts.
    fn starts(&mut self, batch: &RecordBatch) -> Result<Vec<usize>> {
        if self.window.partition_by.is_empty() {
            return Ok(Vec::new());
        }
        let keys = evaluate_all(&self.window.partition_by, batch)?;
        let row = |row: usize| keys.iter().map(|key| key.slice(row, 1)).collect::<Vec<_>>();
        let before = self.last_key.replace(row(batch.num_rows() - 1)).unwrap_or_else(|| row(0));
        let joined = before.iter().zip(&keys).map(|(before, key)| concat(&[before.as_ref(), key.as_ref()]));
        let ranges = partition(&joined.collect::<Result<Vec<_>, _>>()?)?.ranges();
        Ok(ranges.iter().skip(1).map(|range| range.start - 1).collect())
    }

    fn hold(&mut self, batch: RecordBatch) -> Result<()> {
        let batch = compact_batch(batch)?;
        // Once for the batch, and once for its copy when the partition is put together.
        self.memory.try_grow(2 * get_record_batch_memory_size(&batch))?;
        self.held.push(batch);
        Ok(())
    }

    /// Evaluates the held rows, which are whole window partitions with these bounds.
    async fn release(&mut self, partitions: Vec<Range<usize>>) -> Result<RecordBatch> {
        let window = self.window.clone();
        let batch = concat_batches(window.input.schema(), &std::mem::take(&mut self.held))?;
        let partitions: Vec<_> = partitions.iter().map(|rows| batch.slice(rows.start, rows.len())).collect();
        let mut columns = batch.columns().to_vec();
        for (function, reaggregated) in window.functions.iter().zip(&window.reaggregated) {
            let data_type = window.offered.field(columns.len()).data_type();
            let mut pieces = Vec::with_capacity(partitions.len());
            for rows in &partitions {
                let values = match reaggregated {
                    Some(function) => function.evaluate(rows, &self.slice).await?,
                    None => function.evaluate(rows)?,
                };
                pieces.push(cast_exactly(values, data_type)?);
                self.slice.breathe().await;
            }
            columns.push(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
        }
        self.memory.free();
        assemble(&window.offered, columns, batch.num_rows())
    }

    fn held_rows(&self) -> usize {
        self.held.iter().map(RecordBatch::num_rows).sum()
    }
}

impl Producer for WholePartitions {
    async fn produce(&mut self) -> Result<Option<RecordBatch>> {
        let Some(rows) = &mut self.rows else { return Ok(None) };
        let Some(batch) = rows.try_next().await? else {
            self.rows = None;
            return match self.held_rows() {
                0 => Ok(None),
                held => self.release(std::iter::once(0..held).collect()).await.map(Some),
            };
        };
        let starts = self.starts(&batch)?;
        let Some(&last) = starts.last() else {
            self.hold(batch)?;
            return Ok(Some(no_rows()));
        };
        let held = self.held_rows();
        let mut begin = 0;
        let partitions = starts.iter().map(|start| std::mem::replace(&mut begin, held + start)..held + start);
        let partitions = partitions.collect();
        self.hold(batch.slice(0, last))?;
        let finished = self.release(partitions).await?;
        self.hold(batch.slice(last, batch.num_rows() - last))?;
        Ok(Some(finished))
    }
}

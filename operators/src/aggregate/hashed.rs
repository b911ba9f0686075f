//! Aggregates one partition in memory, and gives way when that does not pay or does not fit.
//!
//! A partial phase then emits its groups, and passes the remaining rows on as states of one row each. Any
//! other phase writes its groups to disk, and has DataFusion merge them with the remaining rows' states.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::{ErrorKind, Result};

use super::Aggregate;
use super::groups::Groups;
use crate::batch::{assemble, coalesce, conform, map_batches, no_rows};
use crate::disk::Spilled;
use crate::expression::{Compiled, evaluate, evaluate_all, test};
use crate::node::{Producer, Scope};
use crate::{BatchStream, bridge};

/// A partial phase gives up if, after this many rows, more than four in five have started a group.
const TRIAL_ROWS: usize = 100_000;

pub(super) struct Hashed {
    aggregate: Arc<Aggregate>,
    scope: Scope,
    /// The keys, then each function's states.
    states: SchemaRef,
    /// For each function, how many of those columns it has.
    state_widths: Vec<usize>,
    input: BatchStream,
    groups: Groups,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    /// The rows that went into `groups`.
    rows: usize,
    memory: MemoryReservation,
    /// Set once no more is aggregated here.
    output: Option<BatchStream>,
}

impl Producer for Hashed {
    async fn produce(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(output) = &mut self.output {
            return output.try_next().await;
        }
        let is_partial = self.aggregate.mode == AggregateMode::Partial;
        let Some(batch) = self.input.try_next().await? else {
            self.output = Some(self.emit(is_partial)?);
            return Ok(Some(no_rows()));
        };
        let (fits, left_over) = match self.groups.assign(&self.aggregate.keys_of(&batch)?) {
            Ok(groups) => {
                self.accumulate(&batch, &groups)?;
                let states: usize = self.accumulators.iter().map(|accumulator| accumulator.size()).sum();
                (self.memory.try_resize(self.groups.size() + states).is_ok(), None)
            }
            Err(error) if error.kind == ErrorKind::Resources => (false, Some(batch)),
            Err(error) => return Err(error),
        };
        let is_futile = is_partial && self.rows >= TRIAL_ROWS && self.groups.count() * 5 > self.rows * 4;
        if !fits || is_futile {
            let (so_far, rest) = (self.emit(true)?, self.remaining_states(left_over)?);
            self.output =
                Some(if is_partial { so_far.chain(rest).boxed() } else { self.spill(so_far, rest).await? });
        }
        Ok(Some(no_rows()))
    }
}

impl Aggregate {
    pub(super) fn keys_of(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.keys.expr().iter().map(|(key, _)| evaluate(key, batch)).collect()
    }

    fn accumulators(&self) -> Result<Vec<Box<dyn GroupsAccumulator>>> {
        self.functions.iter().map(|function| Ok(function.create_groups_accumulator()?)).collect()
    }

    /// A function's arguments, and the rows that pass its FILTER. Other rows' arguments are not evaluated.
    pub(super) fn arguments(
        &self,
        function: usize,
        batch: &RecordBatch,
    ) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let arguments = self.functions[function].expressions();
        let Some(filter) = &self.filters[function] else {
            return Ok((evaluate_all(&arguments, batch)?, None));
        };
        let passes = test(filter, batch)?;
        let selected = |argument: &Compiled| match argument.downcast_ref::<Column>() {
            Some(_) => evaluate(argument, batch),
            None => Ok(argument.evaluate_selection(batch, &passes)?.into_array(batch.num_rows())?),
        };
        Ok((arguments.iter().map(selected).collect::<Result<_>>()?, Some(passes)))
    }
}

impl Hashed {
    pub fn new(aggregate: Arc<Aggregate>, input: BatchStream, scope: &Scope) -> Result<Self> {
        let (mut fields, mut state_widths) = (Vec::new(), Vec::new());
        for (key, name) in aggregate.keys.expr() {
            fields.push(Field::new(name, key.data_type(aggregate.input.schema())?, true));
        }
        for function in &aggregate.functions {
            let states = function.state_fields()?;
            state_widths.push(states.len());
            fields
                .extend(states.iter().map(|state| Field::new(state.name(), state.data_type().clone(), true)));
        }
        let memory = scope.task.reserve_spillable("GROUP BY");
        Ok(Self {
            accumulators: aggregate.accumulators()?,
            aggregate,
            scope: scope.clone(),
            states: Arc::new(Schema::new(fields)),
            state_widths,
            input,
            groups: Groups::new(memory.new_empty()),
            rows: 0,
            memory,
            output: None,
        })
    }

    fn accumulate(&mut self, batch: &RecordBatch, groups: &[usize]) -> Result<()> {
        self.rows += groups.len();
        let count = self.groups.count();
        if self.aggregate.mode == AggregateMode::Final {
            let states = conform(batch.clone(), &self.states)?;
            let mut columns = &states.columns()[self.aggregate.keys.expr().len()..];
            for (accumulator, &width) in self.accumulators.iter_mut().zip(&self.state_widths) {
                accumulator.merge_batch(&columns[..width], groups, count)?;
                columns = &columns[width..];
            }
            return Ok(());
        }
        for (function, accumulator) in self.accumulators.iter_mut().enumerate() {
            let (arguments, filter) = self.aggregate.arguments(function, batch)?;
            accumulator.update_batch(&arguments, groups, filter.as_ref(), count)?;
        }
        Ok(())
    }

    /// The groups, with their states or their values. The stream holds their memory.
    fn emit(&mut self, as_states: bool) -> Result<BatchStream> {
        let (keys, accumulators) = (self.groups.take(), std::mem::take(&mut self.accumulators));
        let memory = self.memory.take();
        let mut values = Vec::new();
        for mut accumulator in accumulators.into_iter().filter(|_| !keys.is_empty()) {
            if as_states {
                values.extend(accumulator.state(EmitTo::All)?);
            } else {
                values.push(accumulator.evaluate(EmitTo::All)?);
            }
        }
        let schema = if as_states { self.states.clone() } else { self.aggregate.schema.clone() };
        let (declared, mut start) = (schema.clone(), 0);
        let batches = stream::iter(keys).map(move |mut columns| {
            let _held = &memory;
            let rows = columns[0].len();
            columns.extend(values.iter().map(|values| values.slice(start, rows)));
            start += rows;
            assemble(&declared, columns, rows)
        });
        Ok(coalesce(batches.boxed(), schema))
    }

    /// `left_over` and the rest of the input, as states.
    fn remaining_states(&mut self, left_over: Option<RecordBatch>) -> Result<BatchStream> {
        let input = std::mem::replace(&mut self.input, stream::empty().boxed());
        let rows = stream::iter(left_over.map(Ok)).chain(input).boxed();
        let (aggregate, schema) = (self.aggregate.clone(), self.states.clone());
        if aggregate.mode == AggregateMode::Final {
            return Ok(map_batches(rows, move |batch| conform(batch, &schema)));
        }
        let accumulators = aggregate.accumulators()?;
        Ok(map_batches(rows, move |batch| {
            let mut columns = aggregate.keys_of(&batch)?;
            for (function, accumulator) in accumulators.iter().enumerate() {
                let (arguments, filter) = aggregate.arguments(function, &batch)?;
                columns.extend(accumulator.convert_to_state(&arguments, filter.as_ref())?);
            }
            assemble(&schema, columns, batch.num_rows())
        }))
    }

    /// Moves `so_far` to disk, which leaves all the memory to the operator that merges it with `rest`.
    async fn spill(&mut self, so_far: BatchStream, rest: BatchStream) -> Result<BatchStream> {
        let aggregate = &self.aggregate;
        let so_far = Spilled::of(so_far, &self.states, &self.scope, &aggregate.counters).await?;
        let states = so_far.read().chain(rest).boxed();
        let keys = aggregate.keys.expr().iter().enumerate();
        let keys = keys.map(|(at, (_, name))| (Arc::new(Column::new(name, at)) as Compiled, name.clone()));
        let merge = AggregateExec::try_new(
            AggregateMode::Final,
            PhysicalGroupBy::new_single(keys.collect()),
            aggregate.functions.clone(),
            vec![None; aggregate.functions.len()],
            bridge::leaf(states, &self.states, None)?,
            aggregate.argument_schema.clone(),
        )?;
        bridge::run(Arc::new(merge), &self.scope, &aggregate.counters)
    }
}

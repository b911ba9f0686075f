//! Aggregates over a moving frame, for functions that cannot take a row back out.
//!
//! Each frame is aggregated afresh. So that a wide one costs the logarithm of its width, the states of whole
//! blocks of rows, and of blocks of those, are computed once and merged.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::window_state::WindowFrameContext;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::SlidingAggregateWindowExpr;
use datafusion::physical_plan::WindowExpr;
use linn_common::Result;

use crate::batch::cast_exactly;
use crate::expression::{Compiled, evaluate, evaluate_all};
use crate::meter::TimeSlice;

/// The rows, or smaller blocks, in a block.
const BLOCK: usize = 64;

/// How the names start of the functions that take a row out by subtracting floats. One huge value or infinity
/// would spoil all their later frames.
const MOMENTS: [&str; 5] = ["var", "stddev", "covar", "corr", "regr_"];

pub(super) struct Reaggregated {
    window: Arc<dyn WindowExpr>,
    function: AggregateFunctionExpr,
    filter: Option<Compiled>,
}

impl Reaggregated {
    /// `None` if DataFusion can evaluate `window` itself.
    pub fn if_needed(window: &Arc<dyn WindowExpr>, filter: Option<Compiled>) -> Option<Self> {
        let sliding = window.as_any().downcast_ref::<SlidingAggregateWindowExpr>()?;
        let function = sliding.get_aggregate_expr().clone();

        let is_moment = MOMENTS.iter().any(|prefix| function.fun().name().starts_with(prefix));
        let is_needed = is_moment || function.create_sliding_accumulator().is_err();
        is_needed.then(|| Self { window: window.clone(), function, filter })
    }

    /// The function's value for each row of a window partition.
    pub async fn evaluate(&self, rows: &RecordBatch, slice: &TimeSlice) -> Result<ArrayRef> {
        let condition = self.filter.as_ref().map(|filter| evaluate(filter, rows)).transpose()?;
        let mut blocks = Blocks::new(evaluate_all(&self.function.expressions(), rows)?, condition)?;
        blocks.summarize(&self.function, rows.num_rows(), slice).await?;

        let order = self.window.order_by();
        let keys = order.iter().map(|key| evaluate(&key.expr, rows)).collect::<Result<Vec<_>>>()?;
        let options = order.iter().map(|key| key.options).collect();
        let mut frames = WindowFrameContext::new(self.window.get_window_frame().clone(), options);
        let (mut values, mut last) = (Vec::<ScalarValue>::with_capacity(rows.num_rows()), 0..0);
        for row in 0..rows.num_rows() {
            let frame = frames.calculate_range(&keys, &last, rows.num_rows(), row)?;
            let value = match values.last() {
                Some(value) if frame == last => value.clone(),
                _ => {
                    let mut accumulator = self.function.create_accumulator()?;
                    blocks.cover(accumulator.as_mut(), 0, frame.clone())?;
                    accumulator.evaluate()?
                }
            };
            values.push(value);
            last = frame;
            slice.breathe().await;
        }
        Ok(ScalarValue::iter_to_array(values)?)
    }
}

#[derive(Default)]
pub(super) struct Blocks {
    /// The function's arguments, then the states of ever larger blocks.
    levels: Vec<Vec<ArrayRef>>,
    /// The rows that pass the function's FILTER.
    passes: Option<BooleanArray>,
}

impl Blocks {
    pub fn new(arguments: Vec<ArrayRef>, condition: Option<ArrayRef>) -> Result<Self> {
        let condition = condition.map(|condition| cast_exactly(condition, &DataType::Boolean)).transpose()?;
        Ok(Self {
            levels: vec![arguments],
            passes: condition.map(|condition| condition.as_boolean().clone()),
        })
    }

    pub async fn summarize(
        &mut self,
        function: &AggregateFunctionExpr,
        mut count: usize,
        slice: &TimeSlice,
    ) -> Result<()> {
        // A state that lists its rows is no smaller than they are.
        if function.state_fields()?.iter().any(|state| state.data_type().is_nested()) {
            return Ok(());
        }
        while count >= 2 * BLOCK {
            count /= BLOCK;
            let mut states = vec![Vec::new(); function.state_fields()?.len()];
            for block in 0..count {
                let mut accumulator = function.create_accumulator()?;
                self.feed(accumulator.as_mut(), self.levels.len() - 1, block * BLOCK..(block + 1) * BLOCK)?;
                states.iter_mut().zip(accumulator.state()?).for_each(|(column, state)| column.push(state));
                slice.breathe().await;
            }
            self.levels.push(states.into_iter().map(ScalarValue::iter_to_array).collect::<Result<_, _>>()?);
        }
        Ok(())
    }

    /// Feeds `range` of a level in order, by the largest blocks that lie within it.
    pub fn cover(&self, accumulator: &mut dyn Accumulator, level: usize, range: Range<usize>) -> Result<()> {
        let whole = range.start.div_ceil(BLOCK)..range.end / BLOCK;
        if whole.is_empty() || level + 1 == self.levels.len() {
            return self.feed(accumulator, level, range);
        }
        self.feed(accumulator, level, range.start..whole.start * BLOCK)?;
        self.cover(accumulator, level + 1, whole.clone())?;
        self.feed(accumulator, level, whole.end * BLOCK..range.end)
    }

    fn feed(&self, accumulator: &mut dyn Accumulator, level: usize, range: Range<usize>) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let mut columns: Vec<_> =
            self.levels[level].iter().map(|column| column.slice(range.start, range.len())).collect();
        if level > 0 {
            return Ok(accumulator.merge_batch(&columns)?);
        }
        if let Some(passes) = &self.passes {
            let passes = passes.slice(range.start, range.len());
            columns = columns.iter().map(|column| filter(column, &passes)).collect::<Result<_, _>>()?;
        }
        Ok(accumulator.update_batch(&columns)?)
    }
}

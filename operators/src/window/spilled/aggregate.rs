//! An aggregate over frames that move through a partition on disk.
//!
//! A frame that only grows feeds one accumulator. Any other is put together afresh from three parts: the rest
//! of the batch in which it starts, the states of the whole batches within it, and the start of its last batch.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use linn_common::Result;

use super::Partition;
use super::cursor::Cursor;
use crate::node::Task;
use crate::window::call::Call;
use crate::window::frames::Blocks;

pub(super) struct MovingAggregate {
    function: AggregateFunctionExpr,
    /// The last frame, and its value.
    last: Option<(Range<usize>, ScalarValue)>,
    /// At the batch in which the frame ends.
    lead: Reader,
    shape: Shape,
    memory: MemoryReservation,
}

enum Shape {
    Growing(Box<dyn Accumulator>),
    Sliding(Box<Sliding>),
}

struct Sliding {
    /// At the batch in which the frame starts.
    trail: Reader,
    /// The batches between the two readers: where each starts, and its state.
    between: VecDeque<(usize, Vec<ArrayRef>)>,
    /// All of those in one, unless they have changed since.
    merged: Option<Vec<ArrayRef>>,
}

/// A cursor whose batch is ready to be aggregated in pieces.
struct Reader {
    cursor: Cursor,
    has_filter: bool,
    blocks: Blocks,
}

impl MovingAggregate {
    pub fn new(
        call: &Call,
        function: &AggregateFunctionExpr,
        partition: &Partition,
        task: &Task,
    ) -> Result<Self> {
        let reader = || {
            let expressions = function.expressions().into_iter().chain(call.filter.clone()).collect();
            let cursor = Cursor::new(partition.file.clone().read(), expressions);
            Reader { cursor, has_filter: call.filter.is_some(), blocks: Blocks::default() }
        };
        let shape = if call.compiled.get_window_frame().start_bound.is_unbounded() {
            Shape::Growing(function.create_accumulator()?)
        } else {
            Shape::Sliding(Box::new(Sliding { trail: reader(), between: VecDeque::new(), merged: None }))
        };
        let memory = task.reserve(&format!("the window function `{}`", call.name));
        Ok(Self { function: function.clone(), last: None, lead: reader(), shape, memory })
    }

    pub async fn value(&mut self, frame: Range<usize>) -> Result<ScalarValue> {
        let (function, lead) = (&self.function, &mut self.lead);
        let value = match (&self.last, &mut self.shape) {
            (Some((last, value)), _) if *last == frame => return Ok(value.clone()),
            _ if frame.is_empty() => function.create_accumulator()?.evaluate()?,
            (last, Shape::Growing(accumulator)) => {
                let fed = last.as_ref().map_or(0, |(last, _)| last.end);
                lead.feed(accumulator.as_mut(), fed..frame.end)?;
                while lead.cursor.rows.end < frame.end {
                    lead.step(None).await?;
                    lead.feed(accumulator.as_mut(), fed..frame.end)?;
                    self.memory.try_resize(accumulator.size())?;
                }
                accumulator.evaluate()?
            }
            (_, Shape::Sliding(sliding)) => {
                if sliding.follow(function, lead, &frame).await? {
                    let states = sliding.between.iter().flat_map(|(_, state)| state);
                    self.memory
                        .try_resize(2 * states.map(|state| state.get_array_memory_size()).sum::<usize>())?;
                }
                sliding.aggregate(function, lead, &frame)?
            }
        };
        Ok(self.last.insert((frame, value)).1.clone())
    }
}

impl Sliding {
    /// Moves the readers to the ends of `frame`. True if either moved.
    async fn follow(
        &mut self,
        function: &AggregateFunctionExpr,
        lead: &mut Reader,
        frame: &Range<usize>,
    ) -> Result<bool> {
        while self.trail.cursor.rows.end <= frame.start {
            self.trail.step(Some(function)).await?;
            self.merged = None;
        }
        let first_between = self.trail.cursor.rows.end;
        while self.between.pop_front_if(|(start, _)| *start < first_between).is_some() {}
        while lead.cursor.rows.end < frame.end {
            let rows = lead.cursor.rows.clone();
            if rows.start >= first_between {
                let mut accumulator = function.create_accumulator()?;
                lead.feed(accumulator.as_mut(), rows.clone())?;
                self.between.push_back((rows.start, state_of(accumulator)?));
            }
            lead.step(Some(function)).await?;
            self.merged = None;
        }
        Ok(self.merged.is_none())
    }

    fn aggregate(
        &mut self,
        function: &AggregateFunctionExpr,
        lead: &Reader,
        frame: &Range<usize>,
    ) -> Result<ScalarValue> {
        let merged = match &mut self.merged {
            Some(merged) => merged,
            stale if self.between.is_empty() => stale.insert(Vec::new()),
            stale => {
                let mut all = function.create_accumulator()?;
                self.between.iter().try_for_each(|(_, state)| all.merge_batch(state))?;
                stale.insert(state_of(all)?)
            }
        };
        let mut accumulator = function.create_accumulator()?;
        self.trail.feed(accumulator.as_mut(), frame.clone())?;
        if !merged.is_empty() {
            accumulator.merge_batch(merged)?;
        }
        lead.feed(accumulator.as_mut(), self.trail.cursor.rows.end..frame.end)?;
        Ok(accumulator.evaluate()?)
    }
}

fn state_of(mut accumulator: Box<dyn Accumulator>) -> Result<Vec<ArrayRef>> {
    Ok(accumulator.state()?.iter().map(ScalarValue::to_array).collect::<Result<_, _>>()?)
}

impl Reader {
    /// With `summarized`, the batch's blocks are aggregated ahead, for when many frames cover them.
    async fn step(&mut self, summarized: Option<&AggregateFunctionExpr>) -> Result<()> {
        self.cursor.step().await?;
        let mut arguments = self.cursor.columns.clone();
        let condition = arguments.pop_if(|_| self.has_filter);
        self.blocks = Blocks::new(arguments, condition)?;
        if let Some(function) = summarized {
            self.blocks.summarize(function, self.cursor.rows.len(), &Default::default()).await?;
        }
        Ok(())
    }

    /// Feeds those of `rows` that are in the batch at hand.
    fn feed(&self, accumulator: &mut dyn Accumulator, rows: Range<usize>) -> Result<()> {
        let held = &self.cursor.rows;
        let local = |position: usize| position.clamp(held.start, held.end) - held.start;
        self.blocks.cover(accumulator, 0, local(rows.start)..local(rows.end))
    }
}

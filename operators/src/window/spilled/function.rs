//! Each window function in terms of a frame: the rows between two positions of the partition.

use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::{filter_record_batch, is_not_null};
use arrow::datatypes::Int64Type;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::WindowFrameBound::{CurrentRow, Following, Preceding};
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use linn_common::{Error, Result};

use super::Partition;
use super::aggregate::MovingAggregate;
use super::cursor::Cursor;
use super::edge::{Edge, Side};
use crate::batch::map_batches;
use crate::expression::evaluate;
use crate::meter::TimeSlice;
use crate::node::Task;
use crate::window::call::Call;

pub(super) struct Function {
    start: Edge,
    end: Edge,
    rows: usize,
    kind: Kind,
}

enum Kind {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(usize),
    Pick(Box<Pick>),
    Aggregate(Box<MovingAggregate>),
}

impl Function {
    pub fn new(call: &Call, partition: &Partition, task: &Task) -> Result<Self> {
        let declared = call.compiled.get_window_frame();
        let declared = (declared.units, declared.start_bound.clone(), declared.end_bound.clone());
        let rows = |start: WindowFrameBound, end| (WindowFrameUnits::Rows, start, end);
        let (own_row, peers) =
            (rows(CurrentRow, CurrentRow), (WindowFrameUnits::Groups, CurrentRow, CurrentRow));
        let (unbounded, one) = (ScalarValue::UInt64(None), ScalarValue::from(1_u64));
        let pick = |nth| Pick::new(call, nth, partition).map(|pick| Kind::Pick(pick.into()));
        let (kind, (units, start, end)) = match (call.aggregate(), call.name.as_str()) {
            (Some(function), _) => {
                (Kind::Aggregate(MovingAggregate::new(call, function, partition, task)?.into()), declared)
            }
            (_, "row_number") => (Kind::RowNumber, own_row),
            (_, "rank") => (Kind::Rank, peers),
            (_, "dense_rank") => (Kind::DenseRank, own_row),
            (_, "percent_rank") => (Kind::PercentRank, peers),
            (_, "cume_dist") => (Kind::CumeDist, peers),
            (_, "ntile") => (Kind::Ntile(call.count(0)?.unwrap_or(1).max(1) as usize), own_row),
            (_, "first_value") => (pick(1)?, declared),
            (_, "last_value") => (pick(-1)?, declared),
            (_, "nth_value") => (pick(call.count(1)?.unwrap_or(0))?, declared),
            _ => match call.shift()? {
                Some(0) => (Kind::Pick(Pick::new(&call.respecting_nulls(), 1, partition)?.into()), own_row),
                Some(shift @ 1..) => (pick(shift)?, rows(Following(one), Following(unbounded))),
                Some(shift) => (pick(shift)?, rows(Preceding(unbounded), Preceding(one))),
                None => {
                    return Err(Error::resources(format!(
                        "the rows of `{}` do not fit in memory",
                        call.name
                    )));
                }
            },
        };
        let edge = |side, bound| Edge::new((side, units, bound), call.compiled.order_by(), partition);
        Ok(Self {
            start: edge(Side::Start, &start)?,
            end: edge(Side::End, &end)?,
            rows: partition.rows,
            kind,
        })
    }

    /// The values for the next batch, whose first row is at `position`.
    pub async fn evaluate(
        &mut self,
        batch: &RecordBatch,
        position: usize,
        slice: &TimeSlice,
    ) -> Result<Vec<ScalarValue>> {
        let (starts, ends) = (self.start.find(batch, position).await?, self.end.find(batch, position).await?);
        let groups = batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>();
        let mut values = Vec::with_capacity(batch.num_rows());
        for (row, (start, end)) in starts.into_iter().zip(ends).enumerate() {
            values.push(match &mut self.kind {
                Kind::RowNumber | Kind::Rank => (start as u64 + 1).into(),
                Kind::DenseRank => (groups.value(row) as u64 + 1).into(),
                Kind::PercentRank => (start as f64 / (self.rows - 1).max(1) as f64).into(),
                Kind::CumeDist => (end as f64 / self.rows as f64).into(),
                Kind::Ntile(tiles) => (tile(start, self.rows, *tiles) as u64 + 1).into(),
                Kind::Pick(pick) => pick.value(start..end).await?,
                Kind::Aggregate(aggregate) => aggregate.value(start..end).await?,
            });
            slice.breathe().await;
        }
        Ok(values)
    }
}

/// The first tiles each get one of the rows that are left over.
fn tile(row: usize, rows: usize, tiles: usize) -> usize {
    let (size, larger) = (rows / tiles, rows % tiles);
    if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size }
}

/// The value of one row of the frame.
struct Pick {
    /// Counted from 1 at the frame's start, or from -1 at its end.
    nth: i64,
    default: ScalarValue,
    /// Only the rows that count: with IGNORE NULLS, those that have a value.
    values: Cursor,
    /// With IGNORE NULLS, these turn the frame's start and end into positions in `values`.
    tallies: Option<[Tally; 2]>,
}

impl Pick {
    fn new(call: &Call, nth: i64, partition: &Partition) -> Result<Self> {
        let argument = call.compiled.expressions().into_iter().next();
        let argument = argument.ok_or_else(|| Error::internal("a window function lacks its argument"))?;
        let cursor = |batches| Cursor::new(batches, vec![argument.clone()]);
        let (mut batches, mut tallies) = (partition.file.clone().read(), None);
        if call.ignores_nulls {
            let tally = |()| Tally { cursor: cursor(partition.file.clone().read()), position: 0, values: 0 };
            tallies = Some([(); 2].map(tally));
            let argument = argument.clone();
            batches = map_batches(batches, move |batch| {
                Ok(filter_record_batch(&batch, &is_not_null(&evaluate(&argument, &batch)?)?)?)
            });
        }
        Ok(Self { nth, default: call.default_value()?, values: cursor(batches), tallies })
    }

    async fn value(&mut self, mut frame: Range<usize>) -> Result<ScalarValue> {
        if let Some([start, end]) = &mut self.tallies {
            frame = start.before(frame.start).await?..end.before(frame.end).await?;
        }
        let skipped = (self.nth.unsigned_abs() as usize).checked_sub(1);
        let position = skipped
            .and_then(|skipped| if self.nth > 0 { frame.nth(skipped) } else { frame.nth_back(skipped) });
        let Some(position) = position else { return Ok(self.default.clone()) };
        let at = self.values.seek(position).await?;
        Ok(ScalarValue::try_from_array(&self.values.columns[0], at)?)
    }
}

/// Counts the values that are not NULL before a position.
struct Tally {
    cursor: Cursor,
    position: usize,
    values: usize,
}

impl Tally {
    async fn before(&mut self, position: usize) -> Result<usize> {
        while self.position < position {
            let at = self.cursor.seek(self.position).await?;
            let rows = position.min(self.cursor.rows.end) - self.position;
            self.values += rows - self.cursor.columns[0].slice(at, rows).logical_null_count();
            self.position += rows;
        }
        Ok(self.values)
    }
}

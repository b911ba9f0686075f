//! Finds one end of each row's frame.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use datafusion::common::ScalarValue;
use datafusion::common::utils::compare_rows;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalSortExpr;
use linn_common::{Error, Result};

use super::Partition;
use super::cursor::Cursor;
use crate::expression::{Compiled, evaluate};

/// A frame holds the rows from its start up to, but without, its end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Start,
    End,
}

pub(super) struct Edge {
    side: Side,
    rows: usize,
    rule: Rule,
}

enum Rule {
    Fixed(usize),
    /// So many rows after the current one.
    Rows(i128),
    Key(Box<Search>),
}

/// Looks for the current row's key, moved by an offset.
struct Search {
    key: Compiled,
    order: SortOptions,
    offset: Option<ScalarValue>,
    precedes: bool,
    cursor: Cursor,
    found: usize,
}

impl Edge {
    pub fn new(
        (side, units, bound): (Side, WindowFrameUnits, &WindowFrameBound),
        order_by: &[PhysicalSortExpr],
        partition: &Partition,
    ) -> Result<Self> {
        let (offset, precedes) = match bound {
            WindowFrameBound::Preceding(offset) => (Some(offset), true),
            WindowFrameBound::CurrentRow => (None, false),
            WindowFrameBound::Following(offset) => (Some(offset), false),
        };
        let count = || match offset {
            None => Ok(0),
            Some(ScalarValue::UInt64(Some(count))) => Ok((*count).min(partition.rows as u64) as i64),
            Some(other) => Err(Error::internal(format!("a frame's offset is {other}, not a count"))),
        };
        let search = |key: &Compiled, order, offset| {
            let cursor = Cursor::new(partition.file.clone().read(), vec![key.clone()]);
            Rule::Key(Box::new(Search { key: key.clone(), order, offset, precedes, cursor, found: 0 }))
        };
        let rule = match (units, offset, order_by.first()) {
            _ if bound.is_unbounded() => Rule::Fixed(if precedes { 0 } else { partition.rows }),
            (WindowFrameUnits::Rows, ..) => Rule::Rows(i128::from(count()?) * if precedes { -1 } else { 1 }),
            (WindowFrameUnits::Range, Some(offset), Some(key)) => {
                search(&key.expr, key.options, Some(offset.clone()))
            }
            _ => search(&partition.peer_group, SortOptions::default(), Some(count()?.into())),
        };
        Ok(Self { side, rows: partition.rows, rule })
    }

    /// The edge for each row of the next batch, whose first row is at `position`.
    pub async fn find(&mut self, batch: &RecordBatch, position: usize) -> Result<Vec<usize>> {
        let (side, rows) = (self.side, self.rows);
        match &mut self.rule {
            Rule::Fixed(edge) => Ok(vec![*edge; batch.num_rows()]),
            Rule::Rows(offset) => {
                let offset = *offset + i128::from(side == Side::End);
                let edge = |row: usize| (row as i128 + offset).clamp(0, rows as i128) as usize;
                Ok((position..position + batch.num_rows()).map(edge).collect())
            }
            Rule::Key(search) => {
                let keys = evaluate(&search.key, batch)?;
                let mut edges = Vec::with_capacity(keys.len());
                for row in 0..keys.len() {
                    edges.push(search.advance(&keys, row, side, rows).await?);
                }
                Ok(edges)
            }
        }
    }
}

impl Search {
    async fn advance(&mut self, keys: &ArrayRef, row: usize, side: Side, rows: usize) -> Result<usize> {
        let key = ScalarValue::try_from_array(keys, row)?;
        let target = match &self.offset {
            Some(offset) if !key.is_null() && self.precedes == self.order.descending => {
                key.add_checked(offset).ok()
            }
            Some(offset) if !key.is_null() => key.sub_checked(offset).ok(),
            _ => Some(key),
        };
        while self.found < rows {
            let at = self.cursor.seek(self.found).await?;
            let candidate = ScalarValue::try_from_array(&self.cursor.columns[0], at)?;
            let is_before = match &target {
                Some(target) => {
                    let order = compare_rows(&[candidate], std::slice::from_ref(target), &[self.order])?;
                    order.is_lt() || order.is_eq() && side == Side::End
                }
                // The target is beyond every value of its type, though not beyond NULL.
                None if candidate.is_null() => self.order.nulls_first,
                None => !self.precedes,
            };
            if !is_before {
                break;
            }
            self.found += 1;
        }
        Ok(self.found)
    }
}

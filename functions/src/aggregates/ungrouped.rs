//! `sum` and `avg` of one group: of all its values, of a moving frame, or of its distinct values.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray};
use arrow::datatypes::Int64Type;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::Accumulator;

use super::addend::{Addend, Call, Outcome, Total, Value, check};

fn total<A: Addend>(start: Total<A>, amounts: impl Iterator<Item = Total<A>>) -> Result<Total<A>> {
    let (total, overflowed) = amounts.fold((start, false), |(total, overflowed), amount| {
        let (total, overflow) = A::add(total, amount);
        (total, overflowed | overflow)
    });
    check(overflowed).map(|()| total)
}

fn one_total<A: Addend>(call: &Call, total: Total<A>, count: i64) -> PrimitiveArray<A::Wide> {
    PrimitiveArray::<A::Wide>::from_iter([(count > 0).then_some(total)]).with_data_type(call.total_type())
}

fn result<A: Addend>(call: &Call, total: Total<A>, count: i64) -> Result<ScalarValue> {
    ScalarValue::try_from_array(&call.finish::<A>(one_total::<A>(call, total, count), &[count])?, 0)
}

#[derive(Debug)]
pub(super) struct Running<A: Addend> {
    call: Call,
    total: Total<A>,
    count: i64,
}

impl<A: Addend> Running<A> {
    pub fn new(call: Call) -> Self {
        Self { call, total: Default::default(), count: 0 }
    }
}

impl<A: Addend> Accumulator for Running<A> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let values = arguments[0].as_primitive::<A>();
        self.count += (values.len() - values.null_count()) as i64;
        self.total = match values.nulls() {
            None => total::<A>(self.total, values.values().iter().map(|&value| A::widen(value))),
            Some(rows) => total::<A>(self.total, rows.valid_indices().map(|row| A::widen(values.value(row)))),
        }?;
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let counts = states.get(1).map(|counts| counts.as_primitive::<Int64Type>());
        for (row, amount) in states[0].as_primitive::<A::Wide>().iter().enumerate() {
            self.total = total::<A>(self.total, amount.into_iter())?;
            self.count += amount.map_or(0, |_| counts.map_or(1, |counts| counts.value(row)));
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let total = ScalarValue::try_from_array(&one_total::<A>(&self.call, self.total, self.count), 0)?;
        Ok(if self.call.outcome == Outcome::Sum { vec![total] } else { vec![total, self.count.into()] })
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        result::<A>(&self.call, self.total, self.count)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// A queue made of two stacks. Nothing is subtracted, so a huge or infinite double leaves no trace once it is
/// out of the frame.
#[derive(Debug)]
pub(super) struct Sliding<A: Addend> {
    call: Call,
    /// For each of the older values, its sum with the later ones among them. The oldest is last.
    older: Vec<Total<A>>,
    newer: Vec<Total<A>>,
    newer_total: Total<A>,
}

impl<A: Addend> Sliding<A> {
    pub fn new(call: Call) -> Self {
        Self { call, older: Vec::new(), newer: Vec::new(), newer_total: Default::default() }
    }
}

impl<A: Addend> Accumulator for Sliding<A> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let before = self.newer.len();
        self.newer.extend(arguments[0].as_primitive::<A>().iter().flatten().map(A::widen));
        self.newer_total = total::<A>(self.newer_total, self.newer[before..].iter().copied())?;
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for _ in arguments[0].null_count()..arguments[0].len() {
            if self.older.is_empty() {
                while let Some(amount) = self.newer.pop() {
                    self.older.push(total::<A>(amount, self.older.last().copied().into_iter())?);
                }
                self.newer_total = Default::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window frame is never merged")
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window frame is never merged")
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = total::<A>(self.newer_total, self.older.last().copied().into_iter())?;
        result::<A>(&self.call, total, (self.older.len() + self.newer.len()) as i64)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + (self.older.capacity() + self.newer.capacity()) * size_of::<Total<A>>()
    }
}

#[derive(Debug)]
pub(super) struct Distinct<A: Addend> {
    call: Call,
    /// Each value and its number of copies. They are in order so that doubles always add up the same.
    values: BTreeMap<i128, (Value<A>, usize)>,
}

impl<A: Addend> Distinct<A> {
    pub fn new(call: Call) -> Self {
        Self { call, values: BTreeMap::new() }
    }
}

impl<A: Addend> Accumulator for Distinct<A> {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for value in arguments[0].as_primitive::<A>().iter().flatten() {
            self.values.entry(A::identity(value)).or_insert((value, 0)).1 += 1;
        }
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        for value in arguments[0].as_primitive::<A>().iter().flatten() {
            match self.values.entry(A::identity(value)) {
                Entry::Occupied(mut entry) if entry.get().1 > 1 => entry.get_mut().1 -= 1,
                Entry::Occupied(entry) => drop(entry.remove()),
                Entry::Vacant(_) => {}
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = PrimitiveArray::<A>::from_iter_values(self.values.values().map(|(value, _)| *value));
        let values = Arc::new(values.with_data_type(self.call.argument.clone()));
        Ok(vec![SingleRowListArrayBuilder::new(values).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = total::<A>(Default::default(), self.values.values().map(|(value, _)| A::widen(*value)))?;
        result::<A>(&self.call, total, self.values.len() as i64)
    }

    fn size(&self) -> usize {
        // A tree's nodes are about half full.
        size_of::<Self>() + 2 * self.values.len() * size_of::<(i128, Value<A>, usize)>()
    }
}

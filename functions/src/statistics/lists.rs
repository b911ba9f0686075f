//! Reads an argument that is one number or an array of numbers.

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::datatypes::Float64Type;

pub(super) struct Lists<'a> {
    /// `None` if each row is one number.
    offsets: Option<&'a [i32]>,
    numbers: &'a Float64Array,
}

impl<'a> Lists<'a> {
    pub fn of(argument: &'a ArrayRef) -> Self {
        let lists = argument.as_list_opt::<i32>();
        let numbers = lists.map_or(argument, |lists| lists.values()).as_primitive::<Float64Type>();
        Self { offsets: lists.map(|lists| lists.value_offsets()), numbers }
    }

    /// `None` if one of the row's numbers is NULL.
    pub fn get(&self, row: usize) -> Option<&'a [f64]> {
        let range = self.offsets.map_or(row..row + 1, |ends| ends[row] as usize..ends[row + 1] as usize);
        range.clone().all(|at| self.numbers.is_valid(at)).then(|| &self.numbers.values()[range])
    }
}

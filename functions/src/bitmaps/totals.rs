//! The count, the sum and the sum of squares of an index's values, or of those that a bitmap picks.
//!
//! A scorecard joins each index to the bitmaps of many groups. So the rows of a batch that have the same index
//! are taken together: it is decoded once and, if its ids are dense, laid out as a table to look them up in.

use arrow::datatypes::i256;
use linn_common::Result;

use super::Bitmap;
use super::format::{decode_bitmap, decode_index};
use super::index::Index;
use crate::declared::Rows;

/// A table pays if this many bitmaps use it.
const TABLE_USES: usize = 4;
const TABLE_ENTRIES: u64 = 1 << 24;
const TABLE_ENTRIES_PER_ID: u64 = 64;
/// An entry of 32 bits has room for these, the sign, and whether there is a value.
const TABLE_SLICES: usize = 30;

#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub count: u64,
    pub sum: i128,
    /// Right only if it was asked for.
    pub squares: i256,
}

/// For each row of an index and perhaps a bitmap. `None` where an argument is NULL.
pub(super) fn totals(rows: &Rows, with_squares: bool) -> Result<Vec<Option<Totals>>> {
    let mut found = vec![None; rows.count()];
    let mut order: Vec<_> = (0..rows.count()).filter(|row| rows.has_no_null(*row)).collect();
    // Different indexes seldom have the same length, and this is cheaper than to sort by their bytes.
    order.sort_by_key(|row| rows.bytes(0, *row).len());
    for same in order.chunk_by(|a, b| is_same(rows.bytes(0, *a), rows.bytes(0, *b))) {
        let index = decode_index(rows.bytes(0, same[0]))?;
        if !rows.has(1) {
            let whole = by_slices(&index, with_squares);
            same.iter().for_each(|row| found[*row] = Some(whole));
            continue;
        }
        let table = if same.len() >= TABLE_USES { Table::of(&index) } else { None };
        for &row in same {
            let picked = decode_bitmap(rows.bytes(1, row))?;
            found[row] = Some(match &table {
                Some(table) => table.totals(&picked),
                None => by_slices(&index.within(&picked), with_squares),
            });
        }
    }
    Ok(found)
}

/// A constant, or a view that a join repeats, is the same memory in every row and needs no comparing.
pub(super) fn is_same(a: &[u8], b: &[u8]) -> bool {
    std::ptr::eq(a, b) || a == b
}

fn by_slices(index: &Index, with_squares: bool) -> Totals {
    let (mut sum, mut squares) = (0, i256::ZERO);
    for (digit, (slice, weight)) in index.weighted().enumerate() {
        sum += weight * i128::from(slice.len());
        for (other, (lower, lower_weight)) in
            index.weighted().enumerate().take(digit + 1).filter(|_| with_squares)
        {
            let count = if other == digit { slice.len() } else { 2 * slice.intersection_len(lower) };
            squares += i256::from_i128(weight * lower_weight) * i256::from_i128(count.into());
        }
    }
    Totals { count: index.ids.len(), sum, squares }
}

struct Table {
    first_id: u64,
    /// For each id from there on, twice its value plus one, or zero if it has none.
    entries: Vec<i32>,
}

impl Table {
    fn of(index: &Index) -> Option<Self> {
        let first_id = index.ids.min()?;
        let span = index.ids.max()? - first_id;
        if span >= TABLE_ENTRIES.min(index.ids.len() * TABLE_ENTRIES_PER_ID)
            || index.slices.len() > TABLE_SLICES
        {
            return None;
        }
        let mut entries = vec![0; span as usize + 1];
        let digits = index.weighted().map(|(slice, weight)| (slice, (2 * weight) as i32));
        for (ids, amount) in digits.chain([(&index.ids, 1)]) {
            for_each_id(ids, |id| entries[(id - first_id) as usize] += amount);
        }
        Some(Self { first_id, entries })
    }

    fn totals(&self, picked: &Bitmap) -> Totals {
        let (mut count, mut sum, mut squares) = (0_u64, 0_i64, 0_i128);
        let last_id = self.first_id + (self.entries.len() as u64 - 1);
        for (key, part) in picked.bitmaps() {
            // Only the ids within the table, since a few bytes of runs can hold billions.
            let base = u64::from(key) << 32;
            let (Ok(first), Some(last)) =
                (u32::try_from(self.first_id.saturating_sub(base)), last_id.checked_sub(base))
            else {
                continue;
            };
            part.range(first..=u32::try_from(last).unwrap_or(u32::MAX)).for_each(|low| {
                let entry = self.entries[(base + u64::from(low) - self.first_id) as usize];
                let value = i64::from(entry >> 1);
                count += (entry & 1) as u64;
                sum += value;
                squares += i128::from(value * value);
            });
        }
        Totals { count, sum: sum.into(), squares: i256::from_i128(squares) }
    }
}

/// Faster than the bitmap's own iterator, which looks for its place again at every id.
fn for_each_id(bitmap: &Bitmap, mut visit: impl FnMut(u64)) {
    for (key, part) in bitmap.bitmaps() {
        part.iter().for_each(|low| visit(u64::from(key) << 32 | u64::from(low)));
    }
}

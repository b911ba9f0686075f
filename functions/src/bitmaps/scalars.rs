//! The functions of one row's bitmaps and indexes.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Decimal128Array, Int64Array, Int64Builder, ListBuilder, StructArray,
};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, Int64Type};
use datafusion::logical_expr::ScalarUDF;
use linn_common::{Error, Result};

use super::Bitmap;
use super::format::{decode_bitmap, decode_index, encode_bitmap, encode_index};
use super::index::Index;
use super::totals::{Totals, is_same, totals};
use crate::declared::Kind::{self, Binary, Integer, Integers, Number, Text};
use crate::declared::{Parameters, Rows, binary_array, scalar};

const BITMAP: (&str, Kind) = ("bitmap", Binary);
const INDEX: (&str, Kind) = ("index", Binary);
const ID: (&str, Kind) = ("id", Integer);
/// The most ids that the arrays of one batch of rows may hold. No memory pool counts them.
const MOST_LISTED: u64 = 1 << 26;
const SQUARES: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0);

pub(crate) fn scalars() -> Vec<Arc<ScalarUDF>> {
    let declare =
        |name, required: &[_], returns, run| scalar(Parameters::new(name, required, &[]), returns, run);
    let total = |name, returns, run| scalar(Parameters::new(name, &[INDEX], &[BITMAP]), returns, run);
    vec![
        declare("bitmap_from_array", &[("ids", Integers)], DataType::Binary, from_array),
        declare("bitmap_to_array", &[BITMAP], DataType::new_list(DataType::Int64, true), to_array),
        declare("bitmap_and", &[BITMAP, BITMAP], DataType::Binary, |rows| of_two_bitmaps(rows, |a, b| a & b)),
        declare("bitmap_or", &[BITMAP, BITMAP], DataType::Binary, |rows| of_two_bitmaps(rows, |a, b| a | b)),
        declare("bitmap_and_not", &[BITMAP, BITMAP], DataType::Binary, |rows| {
            of_two_bitmaps(rows, |a, b| a - b)
        }),
        declare("bitmap_count", &[BITMAP], DataType::Int64, |rows| {
            let mut bitmaps = bitmaps(rows, 0);
            rows.column::<Int64Array, _>(|row| Ok(Some(bitmaps.at(row)?.len().cast_signed())))
        }),
        declare("bitmap_contains", &[BITMAP, ID], DataType::Boolean, |rows| {
            let mut bitmaps = bitmaps(rows, 0);
            rows.column::<BooleanArray, _>(|row| Ok(Some(bitmaps.at(row)?.contains(id(rows, row)))))
        }),
        declare("bsi_add", &[INDEX, INDEX], DataType::Binary, |rows| of_two_indexes(rows, Index::plus)),
        declare("bsi_merge", &[INDEX, INDEX], DataType::Binary, |rows| of_two_indexes(rows, Index::overlaid)),
        declare("bsi_filter", &[INDEX, BITMAP], DataType::Binary, |rows| {
            let (mut indexes, mut bitmaps) = (indexes(rows, 0), bitmaps(rows, 1));
            binary(rows, |row| encode_index(&mut indexes.at(row)?.within(bitmaps.at(row)?)))
        }),
        declare("bsi_compare", &[INDEX, ("operator", Text), ("value", Integer)], DataType::Binary, compare),
        declare("bsi_ids", &[INDEX], DataType::Binary, |rows| {
            binary(rows, |row| encode_bitmap(&mut decode_index(rows.bytes(0, row))?.ids))
        }),
        declare("bsi_value", &[INDEX, ID], DataType::Int64, |rows| {
            let mut indexes = indexes(rows, 0);
            rows.column::<Int64Array, _>(|row| Ok(indexes.at(row)?.value_of(id(rows, row))))
        }),
        declare("bsi_quantile", &[INDEX, ("quantile", Number)], DataType::Int64, quantile),
        total("bsi_sum", DataType::Int64, |rows| sums(&totals(rows, false)?)),
        total("bsi_moments", DataType::Struct(moment_fields()), moments),
    ]
}

/// Decodes an argument, but not anew for each row that repeats it, as rows do a constant or one side of a join.
struct Decoded<'a, T> {
    rows: &'a Rows,
    argument: usize,
    decode: fn(&[u8]) -> Result<T>,
    last: Option<(&'a [u8], Rc<T>)>,
    /// By the place of their bytes. A value is kept from the second time that it is met.
    met: HashMap<*const [u8], Option<Rc<T>>>,
}

impl<T> Decoded<'_, T> {
    fn at(&mut self, row: usize) -> Result<&T> {
        let bytes = self.rows.bytes(self.argument, row);
        let decode = || (self.decode)(bytes).map(Rc::new);
        let value = match self.last.take() {
            Some((last, value)) if is_same(last, bytes) => value,
            _ => match self.met.entry(bytes) {
                Entry::Vacant(first) => {
                    first.insert(None);
                    decode()?
                }
                Entry::Occupied(again) => match again.into_mut() {
                    Some(kept) => Rc::clone(kept),
                    empty => Rc::clone(empty.insert(decode()?)),
                },
            },
        };
        Ok(&self.last.insert((bytes, value)).1)
    }
}

fn bitmaps(rows: &Rows, argument: usize) -> Decoded<'_, Bitmap> {
    Decoded { rows, argument, decode: decode_bitmap, last: None, met: HashMap::new() }
}

fn indexes(rows: &Rows, argument: usize) -> Decoded<'_, Index> {
    Decoded { rows, argument, decode: decode_index, last: None, met: HashMap::new() }
}

fn id(rows: &Rows, row: usize) -> u64 {
    rows.integer(1, row).cast_unsigned()
}

fn binary(rows: &Rows, mut value: impl FnMut(usize) -> Result<Vec<u8>>) -> Result<ArrayRef> {
    binary_array::<i32>(rows.map(|row| value(row).map(Some)))
}

fn of_two_bitmaps(rows: &Rows, combine: fn(&Bitmap, &Bitmap) -> Bitmap) -> Result<ArrayRef> {
    let (mut left, mut right) = (bitmaps(rows, 0), bitmaps(rows, 1));
    binary(rows, |row| encode_bitmap(&mut combine(left.at(row)?, right.at(row)?)))
}

fn of_two_indexes(rows: &Rows, combine: fn(&Index, &Index) -> Index) -> Result<ArrayRef> {
    let (mut left, mut right) = (indexes(rows, 0), indexes(rows, 1));
    binary(rows, |row| encode_index(&mut combine(left.at(row)?, right.at(row)?)))
}

fn from_array(rows: &Rows) -> Result<ArrayRef> {
    binary(rows, |row| {
        let ids = rows.list(0, row);
        encode_bitmap(&mut ids.as_primitive::<Int64Type>().iter().flatten().map(i64::cast_unsigned).collect())
    })
}

fn to_array(rows: &Rows) -> Result<ArrayRef> {
    let (mut lists, mut listed) = (ListBuilder::new(Int64Builder::new()), 0);
    for bitmap in rows.map(|row| decode_bitmap(rows.bytes(0, row)).map(Some)) {
        let Some(bitmap) = bitmap? else {
            lists.append_null();
            continue;
        };
        listed += bitmap.len();
        if listed > MOST_LISTED {
            return Err(Error::resources(format!(
                "the bitmaps of a batch of rows have over {MOST_LISTED} ids"
            )));
        }
        let mut ids: Vec<_> = bitmap.iter().map(u64::cast_signed).collect();
        let not_negative = ids.partition_point(|id| *id >= 0);
        ids.rotate_left(not_negative);
        lists.values().append_slice(&ids);
        lists.append(true);
    }
    Ok(Arc::new(lists.finish()))
}

fn compare(rows: &Rows) -> Result<ArrayRef> {
    let mut indexes = indexes(rows, 0);
    binary(rows, |row| {
        let accepts = match rows.text(1, row) {
            "=" => Ordering::is_eq,
            "<>" | "!=" => Ordering::is_ne,
            "<" => Ordering::is_lt,
            "<=" => Ordering::is_le,
            ">" => Ordering::is_gt,
            ">=" => Ordering::is_ge,
            other => {
                return Err(Error::bad_value(format!(
                    "`operator` must be one of =, <>, <, <=, > and >=, and is '{other:.20}'"
                )));
            }
        };
        encode_bitmap(&mut indexes.at(row)?.compared(rows.integer(2, row), accepts))
    })
}

fn quantile(rows: &Rows) -> Result<ArrayRef> {
    let mut indexes = indexes(rows, 0);
    rows.column::<Int64Array, _>(|row| match rows.number(1, row) {
        share @ 0.0..=1.0 => Ok(indexes.at(row)?.quantile(share)),
        other => Err(Error::bad_value(format!("`quantile` must be from 0 to 1, and is {other}"))),
    })
}

/// One of the totals, where there are values. As in SQL, a sum of none is NULL.
fn fitted<T>(totals: &[Option<Totals>], name: &str, fit: fn(&Totals) -> Option<T>) -> Result<Vec<Option<T>>> {
    let fit = |totals| fit(totals).ok_or_else(|| Error::overflow(format!("numeric overflow: {name}")));
    totals
        .iter()
        .map(|totals| totals.as_ref().filter(|totals| totals.count > 0).map(fit).transpose())
        .collect()
}

fn sums(totals: &[Option<Totals>]) -> Result<ArrayRef> {
    let sums = fitted(totals, "the sum does not fit a bigint", |totals| i64::try_from(totals.sum).ok())?;
    Ok(Arc::new(Int64Array::from(sums)))
}

fn moment_fields() -> Fields {
    let fields = [("count", DataType::Int64), ("sum", DataType::Int64), ("sum_of_squares", SQUARES)];
    fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect()
}

fn moments(rows: &Rows) -> Result<ArrayRef> {
    let totals = totals(rows, true)?;
    let counts: Int64Array =
        totals.iter().map(|totals| totals.map(|totals| totals.count.cast_signed())).collect();
    let squares = fitted(&totals, "the sum of squares has over 38 digits", |totals| {
        totals.squares.to_i128().filter(|squares| *squares < 10_i128.pow(DECIMAL128_MAX_PRECISION.into()))
    })?;
    let squares = Decimal128Array::from(squares).with_data_type(SQUARES);
    let columns: Vec<ArrayRef> = vec![Arc::new(counts), sums(&totals)?, Arc::new(squares)];
    let present = totals.iter().map(Option::is_some).collect();
    Ok(Arc::new(StructArray::try_new(moment_fields(), columns, Some(present))?))
}

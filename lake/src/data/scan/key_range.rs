//! Keeps the rows of a split whose key is in its range.
//!
//! Unlike a filter's pruning this must be exact on both sides, since the neighbouring range reads the same row
//! group for the other rows.

use arrow::array::{Array, ArrayRef, BooleanArray, Datum};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::{gt_eq, lt};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use linn_common::Result;

use crate::data::KeyRange;
use crate::data::decode::{ColumnReader, Rows, Zones};
use crate::data::types::cast_exactly;

#[derive(Clone)]
pub struct Cut {
    /// The key's position among the columns that the scan reads.
    pub column: usize,
    pub range: KeyRange,
}

impl Cut {
    /// For each zone, whether it may hold a key of the range.
    pub fn overlaps(&self, zones: &Zones) -> Result<Vec<bool>> {
        let KeyRange { low, high, .. } = &self.range;
        let by_bounds = &compare(&zones.max, gt_eq, low, true)? & &compare(&zones.min, lt, high, true)?;
        let overlaps = |(zone, nulls): (usize, Option<u64>)| {
            let may_hold_null = low.is_null() && nulls != Some(0);
            may_hold_null || by_bounds.value(zone) && nulls != Some(zones.rows.value(zone))
        };
        Ok(zones.nulls.iter().enumerate().map(overlaps).collect())
    }

    /// Whether the range surely holds every key of every zone.
    pub fn covers(&self, zones: &Zones) -> Result<bool> {
        let KeyRange { low, high, .. } = &self.range;
        let inside = &compare(&zones.min, gt_eq, low, false)? & &compare(&zones.max, lt, high, false)?;
        let covers_nulls = low.is_null() || zones.nulls.iter().all(|nulls| nulls == Some(0));
        Ok(covers_nulls && inside.count_set_bits() == inside.len())
    }

    pub fn narrow(&self, columns: &mut [ColumnReader], rows: Rows) -> Result<Rows> {
        let KeyRange { low, high, .. } = &self.range;
        let keys = columns[self.column].read(&rows)?;
        Ok(rows.filter(&(&compare(&keys, gt_eq, low, false)? & &compare(&keys, lt, high, true)?)))
    }
}

/// Compares values with an end of the range. All pass an open end; at any other, NULL gives `if_null`.
fn compare(
    values: &ArrayRef,
    operator: fn(&dyn Datum, &dyn Datum) -> Result<BooleanArray, ArrowError>,
    end: &ScalarValue,
    if_null: bool,
) -> Result<BooleanBuffer> {
    if end.is_null() {
        return Ok(BooleanBuffer::new_set(values.len()));
    }
    let result = operator(&cast_exactly(values, &end.data_type())?, &end.to_scalar()?)?;
    Ok(match result.nulls() {
        None => result.values().clone(),
        Some(known) if if_null => result.values() | &!known.inner(),
        Some(known) => result.values() & known.inner(),
    })
}

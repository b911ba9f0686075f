//! Logical buckets: cuts groups into ranges of a key, by the bounds of their row groups.
//!
//! A range reads every row group whose bounds do not rule it out, and keeps only its own rows. So any cuts give
//! the right rows, each once; good ones give ranges of equal size, and few row groups that are read twice.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use bytes::Bytes;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::binary::comparison_coercion;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use linn_common::{Error, Result};
use linn_executor::{encode_rows, key_in_range};
use linn_lake::data::{KeyRange, RowGroup, Split, row_groups};

use super::groups::Read;

/// Of all scans together. A join's hash table for so many rows stays near the CPU.
const ROWS_PER_RANGE: u64 = 512 << 10;
/// There are fewer ranges while more than this would be read, in percent of the rows.
const MOST_READ_PERCENT: u64 = 115;
/// In a file sorted by the key, a cut makes only a page or so be read twice, not its whole row group.
const ROWS_AROUND_A_CUT: u64 = 24 << 10;
/// How finely the keys between a row group's bounds are guessed at.
const SAMPLES_PER_RANGE: u64 = 16;
const FOOTERS_AT_ONCE: usize = 16;

/// One row group of one read.
struct Zone<'r, 'a> {
    group: u64,
    read: &'r Read<'a>,
    column: usize,
    bounds: RowGroup,
}

impl Zone<'_, '_> {
    /// The ranges that may hold its keys other than NULL.
    fn span(&self, cuts: &[ScalarValue]) -> Option<RangeInclusive<usize>> {
        let range = |key: &ScalarValue| cuts.partition_point(|cut| cut <= key);
        let RowGroup { min, max, nulls, rows, .. } = &self.bounds;
        let (first, last) = (min.as_ref().map_or(0, range), max.as_ref().map_or(cuts.len(), range));
        (*nulls != Some(*rows)).then_some(if first <= last { first..=last } else { 0..=cuts.len() })
    }

    /// Each range that must read it, once.
    fn ranges(&self, cuts: &[ScalarValue]) -> Vec<usize> {
        let for_nulls = (self.bounds.nulls != Some(0)).then_some(0);
        let mut ranges: Vec<_> = for_nulls.into_iter().chain(self.span(cuts).into_iter().flatten()).collect();
        ranges.dedup();
        ranges
    }

    fn rows_read(&self, cuts: &[ScalarValue]) -> u64 {
        let is_sorted = self.read.table.facts.sort_order.first().is_some_and(|key| key.column == self.column);
        let again = if is_sorted { self.bounds.rows.min(ROWS_AROUND_A_CUT) } else { self.bounds.rows };
        self.bounds.rows + again * self.span(cuts).map_or(0, |span| span.end() - span.start()) as u64
    }
}

/// Replaces each group with its ranges and returns the encoded cuts, unless one range is best.
pub(super) async fn cut<'a>(
    groups: &mut BTreeMap<u64, Vec<Read<'a>>>,
    threads: usize,
) -> Result<Option<Bytes>> {
    let reads = || groups.iter().flat_map(|(&group, reads)| reads.iter().map(move |read| (group, read)));
    let fewest = threads.div_ceil(groups.len().max(1));
    let rows: u64 = reads().map(|(_, read)| read.split.rows).sum();
    let wanted =
        (rows.div_ceil(ROWS_PER_RANGE) as usize).div_ceil(groups.len().max(1)).next_multiple_of(fewest);
    if wanted <= 1 {
        return Ok(None);
    }

    let loads: Vec<_> = reads().map(|(group, read)| zones_of(group, read).boxed()).collect();
    let mut zones: Vec<Zone> = stream::iter(loads).buffered(FOOTERS_AT_ONCE).try_concat().await?;
    let Some(key_type) = unify_types(&mut zones)? else { return Ok(None) };
    let cuts = choose_cuts(&zones, wanted, fewest)?;
    if cuts.is_empty() {
        return Ok(None);
    }

    let unbounded = ScalarValue::try_from(&key_type)?;
    let bound = |cut: Option<usize>| cut.and_then(|cut| cuts.get(cut)).unwrap_or(&unbounded).clone();
    let mut ranged = BTreeMap::<u64, Vec<Read<'a>>>::new();
    let mut counted_files = HashSet::new();
    for zone in &zones {
        let Zone { group, read, column, bounds } = zone;
        let ranges = zone.ranges(&cuts);
        let share = |whole: u64| whole / ranges.len() as u64;
        for &range in &ranges {
            let split = Split {
                start: bounds.bytes.start,
                end: bounds.bytes.end,
                rows: share(bounds.rows),
                key_range: Some(KeyRange {
                    column: *column,
                    low: bound(range.checked_sub(1)),
                    high: bound(Some(range)),
                }),
                is_repeat: !counted_files.insert((read.node, &read.split.path)),
                ..read.split.clone()
            };
            let bytes = share(bounds.bytes.end.saturating_sub(bounds.bytes.start));
            let read = Read { node: read.node, table: read.table, split, bytes, range_column: None };
            ranged.entry(key_in_range(*group, range)).or_default().push(read);
        }
    }
    *groups = ranged;
    encode_rows(&RecordBatch::try_from_iter([("cut", ScalarValue::iter_to_array(cuts)?)])?).map(Some)
}

async fn zones_of<'r, 'a>(group: u64, read: &'r Read<'a>) -> Result<Vec<Zone<'r, 'a>>> {
    let column = read.range_column.ok_or_else(|| Error::internal("a scan has no key for its range"))?;
    let bounds = row_groups(&read.table.spec, &read.split, &[column]).await?.into_iter().flatten();
    Ok(bounds.map(|bounds| Zone { group, read, column, bounds }).collect())
}

/// Gives all bounds one type, since only then do they compare. `None` if there are no bounds.
fn unify_types(zones: &mut [Zone]) -> Result<Option<DataType>> {
    let mut bounds: Vec<_> =
        zones.iter_mut().flat_map(|zone| [&mut zone.bounds.min, &mut zone.bounds.max]).flatten().collect();
    let Some(mut common) = bounds.first().map(|bound| bound.data_type()) else { return Ok(None) };
    for bound in &bounds {
        if bound.data_type() != common {
            common = comparison_coercion(&common, &bound.data_type())
                .ok_or_else(|| Error::internal("the keys of a range have types that do not compare"))?;
        }
    }
    for bound in bounds.iter_mut().filter(|bound| bound.data_type() != common) {
        **bound = bound.cast_to(&common)?;
    }
    Ok(Some(common))
}

/// Cuts for `wanted` ranges or, if those would read too much twice, for fewer, down to `fewest`.
fn choose_cuts(zones: &[Zone], mut wanted: usize, fewest: usize) -> Result<Vec<ScalarValue>> {
    let rows: u64 = zones.iter().map(|zone| zone.bounds.rows).sum();
    let rows_per_sample = (rows / (wanted as u64 * SAMPLES_PER_RANGE)).max(1);
    let mut samples = Vec::new();
    for zone in zones {
        sample(&zone.bounds, rows_per_sample, &mut samples)?;
    }
    samples.sort_by(|a, b| a.0.partial_cmp(&b.0).unwrap_or(Ordering::Equal));
    loop {
        let cuts = quantiles(&samples, wanted as u64);
        let read: u64 = zones.iter().map(|zone| zone.rows_read(&cuts)).sum();
        if wanted <= fewest || read * 100 <= rows * MOST_READ_PERCENT {
            return Ok(cuts);
        }
        wanted = (wanted / fewest * 3 / 4).max(1) * fewest;
    }
}

/// Adds keys that stand for the row group's rows, each with how many. Whole numbers, dates and times are taken
/// to lie evenly between the bounds; of other keys only the lower bound is known.
fn sample(bounds: &RowGroup, rows_per_sample: u64, samples: &mut Vec<(ScalarValue, u64)>) -> Result<()> {
    let (Some(min), Some(max)) = (&bounds.min, &bounds.max) else { return Ok(()) };
    let count = bounds.rows / rows_per_sample;
    if count > 1
        && matches!(
            min.data_type(),
            DataType::Int32 | DataType::Int64 | DataType::Date32 | DataType::Timestamp(..)
        )
        && let (ScalarValue::Int64(Some(low)), ScalarValue::Int64(Some(high))) =
            (min.cast_to(&DataType::Int64)?, max.cast_to(&DataType::Int64)?)
    {
        let width = i128::from(high) - i128::from(low);
        for step in 0..count {
            let key = (i128::from(low) + width * i128::from(step) / i128::from(count)) as i64;
            samples.push((ScalarValue::from(key).cast_to(&min.data_type())?, bounds.rows / count));
        }
    } else {
        samples.push((min.clone(), bounds.rows));
    }
    Ok(())
}

/// Distinct keys that cut the sorted samples into at most `parts` of about equal weight.
fn quantiles(samples: &[(ScalarValue, u64)], parts: u64) -> Vec<ScalarValue> {
    let total: u64 = samples.iter().map(|(_, rows)| rows).sum();
    let (mut cuts, mut before, mut part) = (Vec::new(), 0, 0);
    for equal in samples.chunk_by(|a, b| a.0 == b.0) {
        let rows: u64 = equal.iter().map(|(_, rows)| rows).sum();
        let due = ((before + rows / 2) * parts / total.max(1)).min(parts - 1);
        if due > part && before > 0 {
            cuts.push(equal[0].0.clone());
            part = due;
        }
        before += rows;
    }
    cuts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cuts(bounds: &[(ScalarValue, ScalarValue, u64)], parts: u64) -> Vec<ScalarValue> {
        let mut samples = Vec::new();
        for (min, max, rows) in bounds.iter().cloned() {
            let bounds = RowGroup { bytes: 0..1, rows, min: Some(min), max: Some(max), nulls: Some(0) };
            sample(&bounds, 10, &mut samples).unwrap();
        }
        quantiles(&samples, parts)
    }

    #[test]
    fn cuts_follow_the_rows_not_the_keys() {
        let bounds = [(0i64.into(), 300i64.into(), 300), (300i64.into(), 1_000_000i64.into(), 100)];
        assert_eq!(cuts(&bounds, 4), [100i64, 200, 300].map(ScalarValue::from));
    }

    #[test]
    fn the_widest_bounds_do_not_overflow() {
        assert_eq!(cuts(&[(i64::MIN.into(), i64::MAX.into(), 100)], 2), [ScalarValue::from(-1i64)]);
    }

    #[test]
    fn strings_are_cut_where_row_groups_start_and_one_key_is_not_cut() {
        let bounds = ["a", "f", "m", "t"].map(|min| (min.into(), "z".into(), 100));
        assert_eq!(cuts(&bounds, 2), [ScalarValue::from("m")]);
        assert_eq!(cuts(&[(7i32.into(), 7i32.into(), 100)], 4), []);
    }
}

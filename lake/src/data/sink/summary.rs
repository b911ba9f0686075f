//! Merges the sinks' reports into the statistics that the optimizer reads.

use std::cmp::Reverse;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{concat, partition, sort};
use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datasketches::theta::{CompactThetaSketch, ThetaUnionBuilder};
use linn_common::{ColumnStatistics, Error, Result};

use super::sample::{self, SAMPLE_ROWS};
use super::{ColumnReport, SinkReport};

const MOST_FREQUENT: usize = 100;
const HISTOGRAM_PARTS: usize = 100;

/// One column, over the rows of all sinks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnSummary {
    /// A compact theta sketch, as a Puffin `apache-datasketches-theta-v1` blob holds it. Nested types have none.
    pub sketch: Option<Vec<u8>>,
    /// Without `min`, `max` and `stored_bytes`, which manifests give.
    pub statistics: ColumnStatistics,
}

/// Merges the reports of one statement into a summary of each column of `schema`.
pub fn summarize(schema: &Schema, reports: &[SinkReport]) -> Result<Vec<ColumnSummary>> {
    if reports.iter().any(|report| report.columns.len() != schema.fields().len()) {
        return Err(Error::internal("a sink's report does not have the table's columns"));
    }
    let rows = reports.iter().map(|report| report.rows).sum::<u64>() as f64;
    let summarize_column = |position: usize| {
        let parts: Vec<(u64, &ColumnReport)> = reports
            .iter()
            .map(|report| {
                (report.rows.saturating_sub(report.columns[position].nulls), &report.columns[position])
            })
            .collect();
        let present = parts.iter().map(|(present, _)| present).sum::<u64>() as f64;
        let bytes = parts.iter().map(|(_, part)| part.bytes).sum::<Option<u64>>();
        let mut summary = ColumnSummary::default();
        let statistics = &mut summary.statistics;
        if !schema.field(position).data_type().is_nested() {
            let (sketch, distinct) =
                union_sketches(parts.iter().filter_map(|(_, part)| part.sketch.as_deref()))?;
            summary.sketch = Some(sketch);
            statistics.distinct = Some(distinct.max(1.0).min(present));
        }
        if rows > 0.0 {
            statistics.null_share = Some(1.0 - present / rows);
            statistics.mean_bytes = bytes.map(|bytes| bytes as f64 / rows);
        }
        if let Some(sample) = merge_samples(&parts)? {
            describe(&sort(&sample, None)?, present, rows, statistics)?;
        }
        Ok(summary)
    };
    (0..schema.fields().len()).map(summarize_column).collect()
}

/// The union of compact theta sketches, and the number of distinct values that it estimates.
pub fn union_sketches<'a>(sketches: impl IntoIterator<Item = &'a [u8]>) -> Result<(Vec<u8>, f64)> {
    let unreadable = |error| Error::storage(format!("a theta sketch cannot be read: {error}"));
    let mut union = ThetaUnionBuilder::default().build().map_err(unreadable)?;
    for sketch in sketches {
        union.update(&CompactThetaSketch::deserialize(sketch).map_err(unreadable)?).map_err(unreadable)?;
    }
    let sketch = union.to_sketch(true);
    Ok((sketch.serialize(), sketch.estimate()))
}

/// Takes the same share of every sink's values, each of which is given with the number that it was drawn from.
fn merge_samples(parts: &[(u64, &ColumnReport)]) -> Result<Option<ArrayRef>> {
    let decoded = parts.iter().filter_map(|(present, part)| {
        Some(sample::decode(part.sample.as_ref()?).map(|values| (*present as f64, values)))
    });
    let samples = decoded.collect::<Result<Vec<_>>>()?;
    let enough = 2.0 * SAMPLE_ROWS as f64 / samples.iter().map(|(present, _)| present).sum::<f64>();
    let share = samples.iter().map(|(present, values)| values.len() as f64 / present).fold(enough, f64::min);
    let prefix = |(present, values): &(f64, ArrayRef)| {
        values.slice(0, values.len().min((present * share).round() as usize))
    };
    let prefixes: Vec<ArrayRef> = samples.iter().map(prefix).filter(|values| !values.is_empty()).collect();
    let prefixes: Vec<&dyn Array> = prefixes.iter().map(AsRef::as_ref).collect();
    Ok((!prefixes.is_empty()).then(|| concat(&prefixes)).transpose()?)
}

/// Fills in the frequent values and the histogram from a sorted sample of the `present` values in `rows` rows.
fn describe(sample: &ArrayRef, present: f64, rows: f64, statistics: &mut ColumnStatistics) -> Result<()> {
    let size = sample.len() as f64;
    let mut runs = partition(std::slice::from_ref(sample))?.ranges();
    runs.sort_by_key(|run| Reverse(run.len()));
    let mean = size / statistics.distinct.unwrap_or(1.0).max(runs.len() as f64);
    let is_whole = size >= present;
    let is_every_value = runs.len() <= MOST_FREQUENT && (is_whole || runs.iter().all(|run| run.len() > 1));
    // Among many equally common values, chance alone samples some far more often than the mean.
    let frequent = match (is_every_value, is_whole) {
        (true, _) => 0.0,
        (false, true) => 1.5 * mean,
        (false, false) => mean + 4.0 * mean.sqrt() + 4.0,
    };
    for run in runs.iter().take(MOST_FREQUENT).filter(|run| run.len() as f64 > frequent) {
        let share = run.len() as f64 / size * present / rows;
        statistics.frequent.push((ScalarValue::try_from_array(sample, run.start)?, share));
    }
    let last = sample.len() - 1;
    let parts = last.clamp(1, HISTOGRAM_PARTS);
    let bounds = (0..=parts).map(|part| ScalarValue::try_from_array(sample, part * last / parts));
    statistics.histogram = bounds.collect::<Result<_, _>>()?;
    Ok(())
}

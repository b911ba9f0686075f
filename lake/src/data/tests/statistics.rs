//! What sinks learn about columns.

use arrow::array::{Int32Array, Int64Array, StringViewArray};
use datafusion::common::ScalarValue;
use datasketches::theta::CompactThetaSketch;

use super::sink::{feed, open};
use super::*;

/// Gives each of `parts` to a sink of its own.
fn analyze(parts: &[RecordBatch]) -> Vec<ColumnSummary> {
    let schema = parts[0].schema();
    let report = |(partition, rows)| {
        feed(open(SinkSpec::Statistics { schema: schema.clone() }, partition, usize::MAX).unwrap().0, rows)
            .unwrap()
    };
    summarize(&schema, &parts.iter().enumerate().map(report).collect_vec()).unwrap()
}

#[test]
fn sinks_of_different_sizes_weigh_by_their_rows() {
    let skewed = (0..100_000).map(|row| [Some(-1), Some(-1), None, Some(row)][row as usize % 4]);
    let ids = Int64Array::from_iter_values(0..100_000);
    let rows = batch([("id", Arc::new(ids)), ("skewed", Arc::new(Int64Array::from_iter(skewed)))]);
    let summaries = analyze(&[rows.slice(0, 1_000), rows.slice(1_000, 99_000), rows.slice(0, 0)]);
    let (id, skewed) = (&summaries[0].statistics, &summaries[1].statistics);
    assert!((95_000.0..=100_000.0).contains(&id.distinct.unwrap()));
    assert_eq!((id.frequent.len(), id.histogram.len()), (0, 101));
    for (percent, bound) in (0..).zip(&id.histogram) {
        assert!(matches!(bound, ScalarValue::Int64(Some(bound)) if (bound - percent * 1_000).abs() < 1_500));
    }
    assert_eq!(skewed.null_share, Some(0.25));
    assert!(matches!(skewed.frequent[..], [(ScalarValue::Int64(Some(-1)), 0.48..0.52)]));
}

#[test]
fn a_small_table_is_described_exactly() {
    let rows = batch([("s", Arc::new(StringViewArray::from(vec![Some("b"), Some("a"), None, Some("b")])))]);
    let statistics = analyze(std::slice::from_ref(&rows)).remove(0).statistics;
    let text = |text: &str| ScalarValue::Utf8View(Some(text.into()));
    assert_eq!((statistics.distinct, statistics.mean_bytes), (Some(2.0), Some(16.0)));
    assert_eq!(statistics.frequent, [(text("b"), 0.5), (text("a"), 0.25)]);
    assert_eq!(analyze(&[rows.slice(0, 0)])[0].statistics.distinct, Some(0.0));
}

#[test]
fn sketches_hash_icebergs_bytes_with_the_default_seed() {
    let ints = Int32Array::from(vec![34]);
    let rows = batch([("n", Arc::new(ints)), ("s", Arc::new(StringViewArray::from(vec!["iceberg"])))]);
    let hash = |summary: &ColumnSummary| {
        CompactThetaSketch::deserialize(summary.sketch.as_ref().unwrap())
            .unwrap()
            .iter()
            .next()
            .unwrap()
            .hash()
    };
    // From Python: mmh3.hash64(bytes, 9001, signed=False)[0] >> 1.
    assert_eq!(analyze(&[rows]).iter().map(hash).collect_vec(), [2253776053885940928, 229193707404058905]);
}

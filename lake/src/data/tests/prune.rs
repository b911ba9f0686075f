//! What a scan leaves unread.

use std::sync::atomic::AtomicUsize;

use arrow::array::{AsArray, Float64Array, Int64Array, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{col, lit};
use linn_common::{PartitionField, Transform};
use tempfile::TempDir;

use super::*;

/// `id` counts from 0 to 39,999 in four row groups of ten pages.
fn counting() -> (TempDir, ScanSpec, [Split; 1]) {
    let folder = tempfile::tempdir().unwrap();
    let names = StringViewArray::from_iter_values((0..40_000).map(|id| format!("row number {id}")));
    let rows = batch([("id", Arc::new(Int64Array::from_iter_values(0..40_000))), ("name", Arc::new(names))]);
    let split = write(folder.path().join("f"), &rows, sized(10_000, 1_000).set_dictionary_enabled(false));
    (folder, parquet_spec(rows.schema()), [split])
}

/// The keys for which `holds` is true.
#[derive(Clone)]
struct Keys {
    holds: fn(i64) -> bool,
    bounds: Option<(i64, i64)>,
    values: Option<Vec<i64>>,
    tested: Arc<AtomicUsize>,
}

impl Keys {
    fn new(holds: fn(i64) -> bool) -> Self {
        Self { holds, bounds: None, values: None, tested: Arc::default() }
    }

    fn request(&self, spec: &ScanSpec) -> ScanRequest {
        ScanRequest { runtime_filters: vec![Arc::new(self.clone())], ..request(spec, &["id"], Vec::new()) }
    }
}

impl RuntimeFilter for Keys {
    fn column(&self) -> &str {
        "id"
    }

    fn keys(&self) -> Option<Arc<dyn KeySet>> {
        Some(Arc::new(self.clone()))
    }
}

impl KeySet for Keys {
    fn bounds(&self) -> Option<(ScalarValue, ScalarValue)> {
        self.bounds.map(|(least, greatest)| (least.into(), greatest.into()))
    }

    fn values(&self) -> Option<ArrayRef> {
        Some(Arc::new(Int64Array::from(self.values.clone()?)))
    }

    fn may_contain(&self, keys: &ArrayRef) -> Result<BooleanBuffer> {
        self.tested.fetch_add(keys.len(), Ordering::Relaxed);
        Ok(keys.as_primitive::<Int64Type>().values().iter().map(|key| (self.holds)(*key)).collect())
    }
}

#[tokio::test]
async fn a_point_lookup_reads_one_page_of_each_column() {
    let (_folder, spec, splits) = counting();
    let lookup = request(&spec, &["name"], vec![col("id").eq(lit(12_345_i64))]);
    assert_eq!(lines(&scan(&spec, &splits, &lookup).await.unwrap()), ["row number 12345"]);
    assert_eq!(count(&lookup.metrics.pruned_rows), 39_000);
    assert!(count(&lookup.metrics.bytes) < splits[0].file_size / 30);
}

#[tokio::test]
async fn counting_reads_only_the_footer_and_counts_the_file_once() {
    let (_folder, spec, [file]) = counting();
    let groups = row_groups(&spec, &file, &[0]).await.unwrap().remove(0);
    assert_eq!(
        (groups[1].min.clone(), groups[1].max.clone()),
        (Some(10_000_i64.into()), Some(19_999_i64.into()))
    );
    let splits = file.divide(&groups.iter().map(|group| group.bytes.start).collect_vec(), 1);
    let nothing = request(&spec, &[], Vec::new());
    assert_eq!((splits.len(), scan(&spec, &splits, &nothing).await.unwrap().num_rows()), (4, 40_000));
    assert_eq!((count(&nothing.metrics.files), count(&nothing.metrics.bytes)), (1, 0));
}

#[tokio::test]
async fn bounds_do_not_hide_nan_or_a_zero_of_the_other_sign() {
    let folder = tempfile::tempdir().unwrap();
    let rows = batch([(
        "x",
        Arc::new(Float64Array::from(vec![1.0, f64::NAN, 1.0, 1.0, -0.0, -0.0, f64::NAN, f64::NAN])),
    )]);
    let spec = parquet_spec(rows.schema());
    for (group_rows, page_rows) in [(2, 2), (8, 2)] {
        let splits = [write(folder.path().join(group_rows.to_string()), &rows, sized(group_rows, page_rows))];
        for (filter, expected) in [
            (col("x").gt(lit(5.0)), 3),
            (col("x").eq(lit(f64::NAN)), 3),
            (col("x").not_eq(lit(1.0)), 5),
            (col("x").eq(lit(0.0)), 2),
            (col("x").gt_eq(lit(0.0)), 8),
            (col("x").lt(lit(0.0)), 0),
            ((-col("x")).gt(lit(5.0)), 3),
        ] {
            let found = scan(&spec, &splits, &request(&spec, &[], vec![filter.clone()])).await.unwrap();
            assert_eq!(found.num_rows(), expected, "{filter}");
        }
    }
}

#[tokio::test]
async fn runtime_filters_prune_by_bounds_by_values_and_by_partition() {
    let (_folder, spec, [file]) = counting();
    let splits = [file.clone()];
    let between = Keys { bounds: Some((9_999, 10_000)), ..Keys::new(|key| (9_999..=10_000).contains(&key)) };
    let listed = Keys { values: Some(vec![3, 39_000]), ..Keys::new(|key| key == 3 || key == 39_000) };
    for (keys, expected) in [(between, ["9999", "10000"]), (listed, ["3", "39000"])] {
        let request = keys.request(&spec);
        assert_eq!(lines(&scan(&spec, &splits, &request).await.unwrap()), expected);
        assert_eq!(
            (count(&request.metrics.pruned_rows), count(&request.metrics.runtime_filtered_rows)),
            (38_000, 1_998)
        );
    }
    // The specification hashes 34 to 2017239379, which is in bucket 3 of 16.
    for (bucket, opened) in [(3, 1), (4, 0)] {
        let field = PartitionField { column: 0, transform: Transform::Bucket(16) };
        let split = Split { partition: vec![PartitionValue { field, value: bucket.into() }], ..file.clone() };
        let request = Keys { values: Some(vec![34]), ..Keys::new(|key| key == 34) }.request(&spec);
        assert_eq!(scan(&spec, &[split], &request).await.unwrap().num_rows() as u64, opened);
        assert_eq!(count(&request.metrics.files), opened);
    }
}

#[tokio::test]
async fn a_useless_runtime_filter_turns_itself_off() {
    let (_folder, spec, splits) = counting();
    let (useless, useful) = (Keys::new(|key| key % 100 > 0), Keys::new(|key| key % 100 == 0));
    assert!(scan(&spec, &splits, &useless.request(&spec)).await.unwrap().num_rows() > 39_600);
    assert!(useless.tested.load(Ordering::Relaxed) <= 20_000);
    assert_eq!(scan(&spec, &splits, &useful.request(&spec)).await.unwrap().num_rows(), 400);
}

#[tokio::test]
async fn key_ranges_share_out_every_row_exactly_once() {
    let folder = tempfile::tempdir().unwrap();
    let key =
        |id: i64| (id % 1_000 > 0 || id > 2_000).then_some(id / 7).filter(|_| !(4_000..5_000).contains(&id));
    let ids = Int64Array::from_iter_values(0..6_000);
    let rows = batch([("id", Arc::new(ids)), ("key", Arc::new(Int64Array::from_iter((0..6_000).map(key))))]);
    let (spec, file) =
        (parquet_spec(rows.schema()), write(folder.path().join("f"), &rows, sized(1_000, 100)));
    for (low, high) in [None, Some(142), Some(150), Some(600), None].into_iter().tuple_windows() {
        let key_range =
            Some(KeyRange { column: 1, low: ScalarValue::Int64(low), high: ScalarValue::Int64(high) });
        let ids = request(&spec, &["id"], Vec::new());
        let found = scan(&spec, &[Split { key_range, ..file.clone() }], &ids).await.unwrap();
        let expected =
            (0..6_000).filter(|id| key(*id) >= low && (high.is_none() || key(*id) < high)).collect_vec();
        assert_eq!(found.column(0).as_primitive::<Int64Type>().values(), &expected[..]);
        assert!(count(&ids.metrics.pruned_rows) as usize + expected.len() >= 5_600, "{low:?} to {high:?}");
    }
}

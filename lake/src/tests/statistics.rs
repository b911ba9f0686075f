use datafusion::common::ScalarValue;
use linn_common::ColumnStatistics;

use super::*;
use crate::data::Split;

async fn columns(warehouse: &Warehouse) -> Arc<[ColumnStatistics]> {
    warehouse.table(&name("t")).await.unwrap().prune(&[]).await.unwrap().facts.columns
}

/// Each of `parts` stands for the rows that one executor read.
async fn analyze(lake: &Lake, parts: Vec<Vec<ArrayRef>>) {
    let analysis = lake.warehouse.begin_analyze(&lake.table().await, &[]).await.unwrap();
    let reports =
        futures::future::join_all(parts.into_iter().map(|part| run_sink(analysis.sink(), part))).await;
    analysis.commit(reports).await.unwrap();
}

/// Inserts as an engine that keeps no statistics would.
async fn insert_without_statistics(lake: &mut Lake, ids: std::ops::Range<i64>) {
    lake.insert(ids).await;
    let forget = |json: &mut Json| {
        let current = json["current-snapshot-id"].clone();
        json["statistics"].as_array_mut().unwrap().retain(|file| file["snapshot-id"] != current);
    };
    lake.warehouse = lake.edit_metadata(forget).await;
}

async fn standard_counts(lake: &Lake) -> Vec<Json> {
    let metadata = lake.metadata().await;
    let mut files = metadata["statistics"].as_array().unwrap().iter();
    let file = files.find(|file| file["snapshot-id"] == metadata["current-snapshot-id"]).unwrap();
    let bytes = std::fs::read(file["statistics-path"].as_str().unwrap()).unwrap();
    assert_eq!(file["file-size-in-bytes"], bytes.len());
    assert!(
        bytes[bytes.len() - file["file-footer-size-in-bytes"].as_u64().unwrap() as usize..]
            .starts_with(b"PFA1{")
    );
    let blobs = file["blob-metadata"].as_array().unwrap();
    // PyIceberg cannot load a table that lists a blob of any other type.
    assert!(blobs.iter().all(|blob| blob["type"] == "apache-datasketches-theta-v1"));
    blobs.iter().map(|blob| blob["properties"]["ndv"].clone()).collect()
}

#[tokio::test]
async fn writes_keep_distinct_counts_without_analyze() {
    let lake = Lake::with_table(&[]).await;
    let version = lake.table().await.version();
    for ids in [0..100, 52..152, 100..200] {
        lake.insert(ids).await;
    }
    let [id, tag] = &columns(&lake.reopen().await).await[..] else { panic!() };
    assert_eq!((id.distinct, &id.min, &id.max), (Some(200.0), &Some(0_i64.into()), &Some(199_i64.into())));
    assert_eq!((tag.distinct, tag.null_share), (Some(2.0), Some(0.25)));
    assert_eq!(standard_counts(&lake).await, ["200", "2"]);
    assert_eq!(
        (lake.metadata().await["statistics"].as_array().unwrap().len(), lake.files(".stats").len()),
        (2, 2)
    );
    assert_eq!(lake.table().await.version(), version);
}

#[tokio::test]
async fn what_analyze_finds_survives_appends_and_changes_the_version_once() {
    let lake = Lake::with_table(&[]).await;
    lake.insert(0..1000).await;
    let before = lake.table().await.version();
    analyze(&lake, vec![rows(0..500), rows(500..1000)]).await;
    let after = lake.table().await.version();
    lake.insert(1000..1100).await;
    assert!(before != after && after == lake.table().await.version());
    let [id, tag] = &columns(&lake.reopen().await).await[..] else { panic!() };
    assert_eq!(tag.frequent[0], (ScalarValue::Utf8View(Some("a".into())), 0.5));
    assert_eq!((id.histogram.first(), id.histogram.last()), (Some(&0_i64.into()), Some(&1099_i64.into())));
    assert_eq!(standard_counts(&lake).await, ["1100", "2"]);
    lake.insert(1100..2000).await;
    assert_eq!(columns(&lake.warehouse).await[0].histogram, []);
}

#[tokio::test]
async fn counts_that_missed_an_append_are_scaled_and_not_published_as_standard() {
    let mut lake = Lake::with_table(&[]).await;
    lake.insert(0..400).await;
    insert_without_statistics(&mut lake, 400..800).await;
    let distinct = async |lake: &Lake| {
        columns(&lake.warehouse).await.iter().map(|column| column.distinct).collect::<Vec<_>>()
    };
    assert_eq!(distinct(&lake).await, [Some(800.0), Some(2.0)]);
    lake.insert(800..1000).await;
    assert_eq!(distinct(&lake).await, [Some(1000.0), Some(2.0)]);
    assert_eq!(standard_counts(&lake).await.len(), 0);
    analyze(&lake, vec![rows(0..1000)]).await;
    assert_eq!(standard_counts(&lake).await, ["1000", "2"]);
}

#[tokio::test]
async fn a_sample_is_scaled_to_the_table() {
    let mut lake = Lake::with_table(&[]).await;
    let twenty_of_each = |ids: std::ops::Range<i64>| ids.flat_map(|id| [id; 20]);
    lake.insert(twenty_of_each(0..1000)).await;
    lake.warehouse = lake.edit_metadata(|json| json["statistics"] = Json::Array(Vec::new())).await;
    assert_eq!(columns(&lake.warehouse).await[0].distinct, None);
    analyze(&lake, vec![rows(twenty_of_each(0..48)), rows(twenty_of_each(500..552))]).await;
    let [id, tag] = &columns(&lake.warehouse).await[..] else { panic!() };
    assert_eq!((id.distinct, tag.distinct.map(f64::round)), (Some(1000.0), Some(2.0)));
    assert_eq!(standard_counts(&lake).await.len(), 0);
}

#[tokio::test]
async fn a_sample_is_seeded_and_spans_the_table() {
    let mut scan = Lake::with_table(&[]).await.table().await.prune(&[]).await.unwrap();
    scan.splits = (0..1000).map(|file| Split::whole(file.to_string(), 1, 10)).collect();
    scan.facts.kept_rows = 10_000;
    let mut again = scan.clone();
    crate::write::sample(&mut scan, 100, 2);
    crate::write::sample(&mut again, 100, 2);
    let hundreds: Vec<_> = scan.splits.iter().map(|split| split.path.parse::<u32>().unwrap() / 100).collect();
    assert_eq!((hundreds, scan.facts.kept_rows), ((0..10).collect(), 100));
    assert_eq!(scan.splits, again.splits);
}

#[tokio::test]
async fn a_broken_statistics_file_fails_no_query_and_no_write() {
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |bytes| bytes.truncate(200), |bytes| bytes[4..600].fill(0xff)];
    for damage in damages {
        let lake = Lake::with_table(&[]).await;
        lake.insert(0..100).await;
        let path = lake.files(".stats").remove(0);
        let mut bytes = std::fs::read(&path).unwrap();
        damage(&mut bytes);
        std::fs::write(path, bytes).unwrap();
        let warehouse = lake.reopen().await;
        let id = columns(&warehouse).await[0].clone();
        assert_eq!((id.distinct, id.max), (Some(100.0), Some(99_i64.into())));
        insert(&warehouse, &lake.table().await, rows(100..104)).await.unwrap();
        assert_eq!(columns(&warehouse).await[0].distinct, Some(104.0));
    }
}

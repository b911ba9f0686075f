use datafusion::logical_expr::{col, lit};
use linn_common::SortColumn;

use super::*;
use crate::{Alteration, SortField};

async fn order_by(lake: &Lake, keys: &[(usize, Transform)]) {
    let keys = keys.iter().map(|&(column, transform)| SortField {
        column,
        transform,
        descending: false,
        nulls_first: true,
    });
    lake.warehouse
        .alter_table(&lake.table().await, Alteration::WriteOrderedBy(keys.collect()))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_scan_has_the_order_that_all_its_files_claim() {
    let lake = Lake::with_table(&[]).await;
    let (id, tag) = ((0, Transform::Identity), (1, Transform::Identity));
    lake.insert(0..10).await;
    order_by(&lake, &[id, (1, Transform::Bucket(2))]).await;
    lake.insert(10..20).await;
    order_by(&lake, &[id]).await;
    lake.insert(20..30).await;
    order_by(&lake, &[id, tag]).await;
    lake.insert(30..40).await;
    let table = lake.table().await;
    let order = async |from: i64| table.prune(&[col("id").gt_eq(lit(from))]).await.unwrap().facts.sort_order;
    let [id, tag] = [0, 1].map(|column| SortColumn { column, descending: false, nulls_first: true });
    assert_eq!(
        [order(0).await, order(10).await, order(20).await, order(30).await],
        [vec![], vec![], vec![id], vec![id, tag]]
    );
}

#[tokio::test]
async fn a_column_that_arrives_in_order_is_clustered_without_being_declared() {
    let lake = Lake::with_table(&[]).await;
    let size = [("write.parquet.row-group-size-bytes".to_string(), "8192".to_string())];
    lake.warehouse.alter_table(&lake.table().await, Alteration::SetProperties(size.into())).await.unwrap();
    lake.insert(0..40_000).await;
    let scan = lake.table().await.prune(&[]).await.unwrap();
    let groups = data::row_groups(&scan.spec, &scan.splits[0], &[0]).await.unwrap()[0].len();
    let found: Vec<_> = scan.facts.clustering.iter().map(|found| (found.column, found.overlap)).collect();
    assert_eq!(found, [(0, 1.0 / groups as f64)]);
}

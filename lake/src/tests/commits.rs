use iceberg::{TableRequirement, TableUpdate};
use linn_common::ErrorKind;

use super::*;
use crate::Alteration;
use crate::catalog::{CommitError, Ident, TableCommit};

#[tokio::test(flavor = "multi_thread")]
async fn writers_that_share_nothing_lose_no_insert() {
    let lake = Lake::with_table(&[(0, Transform::Bucket(2))]).await;
    let mut writers = Vec::new();
    for writer in 0..4 {
        let warehouse = lake.reopen().await;
        writers.push(tokio::spawn(async move {
            let table = warehouse.table(&name("t")).await.unwrap();
            for first in (0..5).map(|round| 50 * writer + 10 * round) {
                insert(&warehouse, &table, rows(first..first + 10)).await.unwrap();
            }
        }));
    }
    futures::future::try_join_all(writers).await.unwrap();
    let facts = lake.table().await.prune(&[]).await.unwrap().facts;
    assert_eq!((facts.table_rows, facts.columns[0].distinct), (200, Some(200.0)));
    let metadata = lake.metadata().await;
    let snapshots = metadata["snapshots"].as_array().unwrap();
    let summary = &snapshots.iter().find(|snapshot| snapshot["sequence-number"] == 20).unwrap()["summary"];
    let data = lake.files(".parquet");
    let bytes: u64 = data.iter().map(|path| path.metadata().unwrap().len()).sum();
    assert_eq!((&summary["added-records"], &summary["total-records"]), (&"10".into(), &"200".into()));
    assert_eq!(summary["total-data-files"], data.len().to_string());
    assert_eq!(summary["total-files-size"], bytes.to_string());
    // The attempts that lost left nothing: a manifest and a list for each commit, and two statistics files.
    assert_eq!([".avro", ".metadata.json", ".stats"].map(|kind| lake.files(kind).len()), [40, 21, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_staged_table_appears_with_its_rows_or_not_at_all() {
    let lake = Lake::new().await;
    let begin = async |if_exists| {
        let write =
            lake.warehouse.begin_create(&name("t"), &definition(&[]), if_exists).await.unwrap().unwrap();
        let reports = vec![run_sink(write.sink(), rows(0..5)).await];
        (write, reports)
    };
    drop(begin(IfExists::Fail).await);
    assert!(lake.files("").is_empty());
    let (winner, loser, modest) =
        (begin(IfExists::Fail).await, begin(IfExists::Fail).await, begin(IfExists::Skip).await);
    assert_fails(lake.warehouse.table(&name("t")).await, "does not exist");
    assert_eq!(winner.0.commit(winner.1).await.unwrap(), 5);
    assert_fails(loser.0.commit(loser.1).await, "table `lake.default.t` already exists");
    assert_eq!(modest.0.commit(modest.1).await.unwrap(), 0);
    assert_eq!(row_count(&lake.reopen().await).await, 5);
    assert_eq!([".parquet", ".avro", ".metadata.json"].map(|kind| lake.files(kind).len()), [1, 2, 1]);
}

#[tokio::test]
async fn an_insert_fails_whole_if_its_table_was_replaced_or_dropped() {
    let lake = Lake::with_table(&[]).await;
    lake.insert(0..3).await;
    let original = lake.table().await;
    let columns = vec![Field::new("id", DataType::Int64, false), Field::new("label", DataType::Utf8, true)];
    let labelled = TableDefinition::new(Arc::new(Schema::new(columns)));
    let write = lake.warehouse.begin_create(&name("t"), &labelled, IfExists::Replace).await.unwrap().unwrap();
    let report = run_sink(write.sink(), rows(10..12)).await;
    assert_eq!(row_count(&lake.warehouse).await, 3);
    write.commit(vec![report]).await.unwrap();
    assert_eq!(row_count(&lake.reopen().await).await, 2);
    let before = lake.files("");
    assert_fails(
        insert(&lake.warehouse, &original, rows(0..3)).await,
        "nothing was committed: the table's definition",
    );
    lake.warehouse.drop_table(&name("t"), false, false).await.unwrap();
    assert_eq!(insert(&lake.warehouse, &original, rows(0..3)).await.unwrap_err().kind, ErrorKind::Conflict);
    assert_eq!(lake.files(""), before);
    lake.warehouse.create_table(&name("t"), &definition(&[]), IfExists::Fail).await.unwrap();
    assert_fails(insert(&lake.warehouse, &original, rows(0..3)).await, "dropped and created again");
}

#[tokio::test]
async fn an_insert_outlasts_a_change_of_partitioning_and_keeps_its_own_spec() {
    let lake = Lake::with_table(&[]).await;
    let before = lake.table().await;
    let by_tag = Alteration::AddPartitionField { field: field((1, Transform::Identity)), name: None };
    lake.warehouse.alter_table(&before, by_tag).await.unwrap();
    insert(&lake.warehouse, &before, rows(0..8)).await.unwrap();
    let scan = lake.table().await.prune(&[]).await.unwrap();
    assert_eq!((scan.facts.kept_rows, layouts(&scan)), (8, vec![vec![]]));
}

#[tokio::test]
async fn an_insert_of_no_rows_makes_no_snapshot() {
    let lake = Lake::with_table(&[]).await;
    lake.insert(0..0).await;
    assert_eq!(lake.files("").len(), 1);
}

#[tokio::test]
async fn a_commit_to_several_tables_changes_all_or_none() {
    let lake = Lake::with_table(&[]).await;
    lake.warehouse.create_table(&name("u"), &definition(&[]), IfExists::Fail).await.unwrap();
    let mark = |table: &str, schema_id| TableCommit {
        ident: Ident { catalog: CATALOG.into(), namespace: "default".into(), name: table.into() },
        requirements: vec![TableRequirement::CurrentSchemaIdMatch { current_schema_id: schema_id }],
        updates: vec![TableUpdate::SetProperties { updates: [("marked".into(), "yes".into())].into() }],
    };
    let marked = async |table| {
        lake.reopen()
            .await
            .table(&name(table))
            .await
            .unwrap()
            .description()
            .unwrap()
            .definition
            .properties
            .len()
    };
    let catalog = lake.warehouse.catalog_of(CATALOG).unwrap();
    assert!(matches!(catalog.commit(vec![mark("t", 0), mark("u", 9)]).await, Err(CommitError::Stale)));
    // The second swap of one pointer fails inside the transaction, after two others.
    assert!(matches!(
        catalog.commit(vec![mark("t", 0), mark("u", 0), mark("u", 0)]).await,
        Err(CommitError::Stale)
    ));
    assert_eq!((marked("t").await, marked("u").await, lake.files(".json").len()), (0, 0, 2));
    catalog.commit(vec![mark("t", 0), mark("u", 0)]).await.unwrap();
    assert_eq!((marked("t").await, marked("u").await), (1, 1));
}

#[tokio::test]
async fn manifests_are_merged_once_there_are_enough() {
    let lake = Lake::with_table(&[]).await;
    lake.set("commit.manifest.min-count-to-merge", "4").await;
    let mut manifests = Vec::new();
    for id in 0..8 {
        lake.insert([id]).await;
        manifests.push(
            lake.table().await.metadata_table(crate::MetadataTable::Manifests).await.unwrap().num_rows(),
        );
    }
    assert_eq!(manifests, [1, 2, 3, 1, 2, 3, 1, 2]);
    // Each file keeps the age that it was committed with.
    let scan = lake.reopen().await.table(&name("t")).await.unwrap().prune(&[]).await.unwrap();
    let ages: Vec<_> = scan.splits.iter().map(|split| split.origin.sequence_number).collect();
    assert_eq!(ages, [1, 2, 3, 4, 5, 6, 7, 8]);
}

#[tokio::test]
async fn an_expiry_that_missed_a_new_tag_is_prepared_again() {
    let lake = Lake::with_table(&[]).await;
    lake.insert(0..1).await;
    let first = lake.snapshot_id().await;
    let tag = Alteration::SetRef {
        kind: crate::RefKind::Tag,
        name: "v1".into(),
        snapshot_id: None,
        if_exists: IfExists::Fail,
        must_exist: false,
        retention: Default::default(),
    };
    lake.warehouse.alter_table(&lake.table().await, tag).await.unwrap();
    lake.insert(1..2).await;
    let expiry = TableCommit {
        ident: lake.table().await.in_catalog().unwrap().1.clone(),
        requirements: Vec::new(),
        updates: vec![TableUpdate::RemoveSnapshots { snapshot_ids: vec![first] }],
    };
    let outcome = lake.warehouse.catalog_of(CATALOG).unwrap().commit(vec![expiry]).await;
    assert!(matches!(outcome, Err(CommitError::Stale)));
}

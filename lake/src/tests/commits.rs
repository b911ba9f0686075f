use async_trait::async_trait;
use iceberg::spec::ViewMetadata;
use iceberg::{TableRequirement, TableUpdate};
use linn_common::{Error, ErrorKind};
use uuid::Uuid;

use super::*;
use crate::catalog::{Catalog, CommitError, Entry, Ident, TableCommit};
use crate::{Alteration, RelationKind};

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
        let reports = vec![run_sink(write.sink(), rows(0..5))];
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
    let by_tag = definition(&[(1, Transform::Identity)]);
    let write = lake.warehouse.begin_create(&name("t"), &by_tag, IfExists::Replace).await.unwrap().unwrap();
    let report = run_sink(write.sink(), rows(10..12));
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
        ident: Ident { namespace: "default".into(), name: table.into() },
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
    let catalog = &lake.warehouse.catalog;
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

/// Loses the answer to every commit, which it makes or does not.
struct LosesAnswers {
    inner: Arc<dyn Catalog>,
    commits: bool,
}

#[async_trait]
impl Catalog for LosesAnswers {
    async fn commit(&self, commits: Vec<TableCommit>) -> Result<(), CommitError> {
        if self.commits {
            self.inner.commit(commits).await?;
        }
        Err(CommitError::Unknown(Error::storage("no answer")))
    }

    async fn namespaces(&self) -> Result<Vec<String>> {
        self.inner.namespaces().await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        self.inner.create_namespace(namespace).await
    }

    async fn drop_namespace(&self, namespace: &str, cascade: bool) -> Result<()> {
        self.inner.drop_namespace(namespace, cascade).await
    }

    async fn list(&self, namespace: &str) -> Result<Vec<(String, RelationKind)>> {
        self.inner.list(namespace).await
    }

    async fn load(&self, ident: &Ident) -> Result<Option<Entry>> {
        self.inner.load(ident).await
    }

    fn new_location(&self, ident: &Ident, uuid: Uuid) -> String {
        self.inner.new_location(ident, uuid)
    }

    async fn commit_view(
        &self,
        ident: &Ident,
        previous: Option<&str>,
        view: ViewMetadata,
    ) -> Result<(), CommitError> {
        self.inner.commit_view(ident, previous, view).await
    }

    async fn remove(&self, ident: &Ident, kind: RelationKind) -> Result<()> {
        self.inner.remove(ident, kind).await
    }
}

#[tokio::test]
async fn an_unknown_outcome_is_looked_up_and_never_costs_files() {
    let lake = Lake::with_table(&[]).await;
    let mut unsure = lake.warehouse.clone();
    unsure.catalog = Arc::new(LosesAnswers { inner: lake.warehouse.catalog.clone(), commits: true });
    assert_eq!(insert(&unsure, &lake.table().await, rows(0..3)).await.unwrap(), 3);
    unsure.catalog = Arc::new(LosesAnswers { inner: lake.warehouse.catalog.clone(), commits: false });
    assert_fails(insert(&unsure, &lake.table().await, rows(0..3)).await, "may or may not have happened");
    assert_eq!(row_count(&lake.warehouse).await, 3);
    assert_eq!([".parquet", ".avro"].map(|kind| lake.files(kind).len()), [2, 4]);
}

//! Commits whose answers are lost.

use std::collections::{BTreeMap, VecDeque};

use async_trait::async_trait;
use iceberg::spec::{Schema, ViewMetadata};
use linn_common::Error;
use parking_lot::Mutex;

use super::*;
use crate::RelationKind;
use crate::catalog::{Catalog, CommitError, Entry, Ident, Properties, Site, TableCommit, Versioned};

/// What becomes of one request.
#[derive(Clone, Copy, Debug)]
enum Fate {
    Applied,
    Lost,
    /// It arrives just before the next one.
    Late,
    /// It is lost, and another writer adds a row.
    Overtaken,
}

/// Gives no answer to the first commits.
struct Unreliable {
    warehouse: Warehouse,
    inner: Arc<dyn Catalog>,
    fates: Mutex<VecDeque<Fate>>,
    late: Mutex<Option<Vec<TableCommit>>>,
}

#[async_trait]
impl Catalog for Unreliable {
    async fn commit(&self, commits: Vec<TableCommit>) -> Result<(), CommitError> {
        let (late, fate) = (self.late.lock().take(), self.fates.lock().pop_front());
        if let Some(late) = late {
            self.inner.commit(late).await?;
        }
        match fate {
            None => return self.inner.commit(commits).await,
            Some(Fate::Applied) => self.inner.commit(commits).await?,
            Some(Fate::Lost) => {}
            Some(Fate::Late) => *self.late.lock() = Some(commits),
            Some(Fate::Overtaken) => {
                insert(&self.warehouse, &self.warehouse.table(&name("t")).await?, rows([9])).await?;
            }
        }
        Err(CommitError::Unknown(Error::storage("no answer")))
    }

    async fn load(&self, ident: &Ident) -> Result<Option<Entry>> {
        self.inner.load(ident).await
    }

    fn root(&self) -> Option<&str> {
        self.inner.root()
    }

    async fn namespaces(&self) -> Result<Vec<String>> {
        self.inner.namespaces().await
    }

    async fn namespace_properties(&self, namespace: &str) -> Result<Option<Properties>> {
        self.inner.namespace_properties(namespace).await
    }

    async fn create_namespace(&self, namespace: &str, properties: &Properties) -> Result<bool> {
        self.inner.create_namespace(namespace, properties).await
    }

    async fn drop_namespace(&self, namespace: &str, cascade: bool) -> Result<()> {
        self.inner.drop_namespace(namespace, cascade).await
    }

    async fn list(&self, namespace: &str) -> Result<Vec<(String, RelationKind)>> {
        self.inner.list(namespace).await
    }

    async fn stage(&self, ident: &Ident, schema: &Schema, location: Option<&str>) -> Result<Site> {
        self.inner.stage(ident, schema, location).await
    }

    async fn commit_view(
        &self,
        ident: &Ident,
        previous: Option<&Versioned<ViewMetadata>>,
        metadata: ViewMetadata,
    ) -> Result<(), CommitError> {
        self.inner.commit_view(ident, previous, metadata).await
    }

    async fn register(&self, ident: &Ident, metadata_file: &str) -> Result<()> {
        self.inner.register(ident, metadata_file).await
    }

    async fn rename(&self, from: &Ident, to: &Ident, kind: RelationKind) -> Result<()> {
        self.inner.rename(from, to, kind).await
    }

    async fn remove(&self, ident: &Ident, kind: RelationKind, purge: bool) -> Result<()> {
        self.inner.remove(ident, kind, purge).await
    }
}

async fn unreliable(lake: &Lake, fates: &[Fate]) -> Warehouse {
    let catalog: Arc<dyn Catalog> = Arc::new(Unreliable {
        warehouse: lake.reopen().await,
        inner: lake.warehouse.catalog_of(CATALOG).unwrap(),
        fates: Mutex::new(fates.iter().copied().collect()),
        late: Mutex::default(),
    });
    let mut warehouse = lake.warehouse.clone();
    warehouse.catalogs = Arc::new(BTreeMap::from([(CATALOG.to_owned(), catalog)]));
    warehouse
}

#[tokio::test]
async fn an_unknown_outcome_is_looked_up_and_never_applied_twice() {
    use Fate::*;
    let cases: [(&[Fate], u64); 6] = [
        (&[Applied], 0),
        (&[Lost], 0),
        (&[Late], 0),
        (&[Lost, Lost, Applied], 0),
        (&[Overtaken], 1),
        (&[Overtaken, Applied], 1),
    ];
    for (fates, others) in cases {
        let lake = Lake::with_table(&[]).await;
        let written = insert(&unreliable(&lake, fates).await, &lake.table().await, rows(0..3)).await;
        assert_eq!((written, row_count(&lake.reopen().await).await), (Ok(3), 3 + others), "{fates:?}");
        let commits = 1 + others as usize;
        assert_eq!(
            [".parquet", ".avro"].map(|kind| lake.files(kind).len()),
            [commits, 2 * commits],
            "{fates:?}"
        );
    }
}

#[tokio::test]
async fn a_new_table_whose_answer_is_lost_is_not_taken_for_a_rival() {
    for fate in [Fate::Applied, Fate::Lost, Fate::Late] {
        let lake = Lake::new().await;
        let warehouse = unreliable(&lake, &[fate]).await;
        warehouse.create_table(&name("t"), &definition(&[]), IfExists::Fail).await.unwrap();
        assert_eq!(lake.files(".metadata.json").len(), 1, "{fate:?}");
    }
}

#[tokio::test]
async fn an_outcome_that_stays_unknown_keeps_its_files() {
    let lake = Lake::with_table(&[]).await;
    let warehouse = unreliable(&lake, &[Fate::Lost; 4]).await;
    assert_fails(insert(&warehouse, &lake.table().await, rows(0..3)).await, "may or may not have happened");
    assert_eq!(row_count(&lake.warehouse).await, 0);
    assert_eq!([".parquet", ".avro"].map(|kind| lake.files(kind).len()), [1, 2]);
}

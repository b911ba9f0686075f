//! Deleting files while statements run, in this process and in another.

use async_trait::async_trait;

use super::*;
use crate::Overwrite;
use crate::maintenance::{Crew, Deletion, FileKind, OrphanSearch, Retention};

/// Does the chores with one sink.
struct Alone;

#[async_trait]
impl Crew for Alone {
    async fn run(&self, chores: Vec<RecordBatch>, spec: &SinkSpec) -> Result<Vec<Vec<u8>>> {
        let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let mut sink = Sink::new(Arc::new(spec.clone()), 0, MemoryConsumer::new("test").register(&pool))?;
        for chore in &chores {
            sink.write(chore).await?;
        }
        Ok(vec![sink.finish().await?.to_bytes()?])
    }
}

fn for_real() -> Deletion<'static> {
    Deletion { crew: &Alone, outside: any_path(), is_dry_run: false }
}

/// Expires all that it can, and returns the number of data files deleted.
async fn expire(warehouse: &Warehouse) -> usize {
    let table = warehouse.table(&name("t")).await.unwrap();
    let retention = Retention { older_than_ms: Some(i64::MAX), ..Retention::default() };
    let deleted = warehouse.expire_snapshots(&table, retention, &for_real()).await.unwrap();
    deleted.iter().filter(|file| file.kind == FileKind::Data).count()
}

async fn remove_orphans(warehouse: &Warehouse) -> Vec<String> {
    let table = warehouse.table(&name("t")).await.unwrap();
    let search = OrphanSearch { older_than_ms: Some(i64::MAX), location: None };
    warehouse.remove_orphan_files(&table, &search, &for_real()).await.unwrap()
}

async fn overwrite(warehouse: &Warehouse, id: i64) {
    let table = warehouse.table(&name("t")).await.unwrap();
    let write = warehouse.begin_overwrite(&table, Overwrite::Matching(Vec::new())).await.unwrap();
    let report = run_sink(write.sink(), rows([id])).await;
    write.commit(vec![report]).await.unwrap();
}

/// Waits until the files of running statements show that there are `pins` of them.
async fn until_published(lake: &Lake, pins: usize) {
    let pattern = format!("{}/*/*/_linn/pins/*-0.json", lake.warehouse.folder().display());
    let is_whole = |path: &PathBuf| path.metadata().is_ok_and(|file| file.len() > 0);
    for _ in 0..6000 {
        if glob::glob(&pattern).unwrap().flatten().filter(is_whole).count() == pins {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    panic!("there never were {pins} pins");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_narrowed_search_spares_a_nested_table() {
    let lake = Lake::with_table(&[]).await;
    let (warehouse, outer) = (&lake.warehouse, lake.table().await);
    let folder = format!("{}/inner", outer.description().unwrap().location);
    let inner = TableDefinition { location: Some(folder.clone()), ..definition(&[]) };
    warehouse.create_table(&name("inner"), &inner, IfExists::Fail).await.unwrap();
    insert(warehouse, &warehouse.table(&name("inner")).await.unwrap(), rows([0])).await.unwrap();
    let search = OrphanSearch { older_than_ms: Some(i64::MAX), location: Some(format!("{folder}/data")) };
    assert!(warehouse.remove_orphan_files(&outer, &search, &for_real()).await.unwrap().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_link_that_leads_to_live_files_is_no_orphan() {
    let lake = Lake::with_table(&[]).await;
    lake.insert([0]).await;
    let (data, moved) =
        (lake.files(".parquet")[0].parent().unwrap().to_owned(), lake.folder.path().join("disk"));
    std::fs::rename(&data, &moved).unwrap();
    std::os::unix::fs::symlink(&moved, &data).unwrap();
    assert!(remove_orphans(&lake.warehouse).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_that_is_being_read_does_not_expire() {
    for is_elsewhere in [false, true] {
        let lake = Lake::with_table(&[]).await;
        let janitor = if is_elsewhere { lake.reopen().await } else { lake.warehouse.clone() };
        lake.insert([0]).await;
        let scan = lake.table().await.prune(&[]).await.unwrap();
        overwrite(&janitor, 1).await;
        overwrite(&janitor, 2).await;
        until_published(&lake, 1).await;
        assert_eq!(expire(&janitor).await, 1);
        assert!(crate::local_path(&scan.splits[0].path).unwrap().exists());
        drop(scan);
        until_published(&lake, 0).await;
        assert_eq!((expire(&janitor).await, lake.files(".parquet").len()), (1, 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_write_keeps_its_files_and_the_snapshots_that_it_is_validated_against() {
    for is_elsewhere in [false, true] {
        let lake = Lake::with_table(&[]).await;
        let janitor = if is_elsewhere { lake.reopen().await } else { lake.warehouse.clone() };
        lake.insert([0]).await;
        let write = lake.warehouse.begin_insert(&lake.table().await).await.unwrap();
        let report = run_sink(write.sink(), rows([7])).await;
        overwrite(&janitor, 1).await;
        overwrite(&janitor, 2).await;
        let stray = lake.files(".parquet")[0].with_file_name("stray.parquet");
        std::fs::write(&stray, "left by a killed writer").unwrap();
        until_published(&lake, 1).await;
        assert_eq!(expire(&janitor).await, 0);
        assert_eq!(remove_orphans(&janitor).await, [stray.display().to_string()]);
        write.commit(vec![report]).await.unwrap();
        assert_eq!((row_count(&janitor).await, lake.files(".parquet").len()), (2, 4));
    }
}

//! Commits a [`Change`] as a snapshot on top of whatever its branch has become, unless the two collide.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use iceberg::spec::{self, Snapshot, TableMetadata};
use itertools::Itertools;
use linn_common::{Error, Result};
use parking_lot::Mutex;

use super::validate::Validation;
use super::{Attempt, Draft, Operation, Tally, deletes, new_snapshot_id};
use crate::data::{TableSinkSpec, WrittenFile};
use crate::iceberg::delete_index::DeleteIndex;
use crate::iceberg::manifest::{Content, ManifestFile};
use crate::iceberg::manifest_writer::Entry;
use crate::iceberg::scan::Selected;
use crate::iceberg::statistics::NewRows;
use crate::iceberg::{IcebergTable, values};
use crate::prune::{Predicate, Value};
use crate::write::{Change, Guard, Written};

pub(crate) struct NewSnapshot<'a> {
    /// The version that the statement read, and whose schema and spec its files were written under.
    table: &'a Arc<IcebergTable>,
    change: &'a Change,
    sink: &'a TableSinkSpec,
    snapshot_id: i64,
    /// Data files, and then delete files.
    added: Vec<Entry>,
    /// The data files that go, and then those that get new deletes, as the statement saw them.
    named: Vec<Selected<'a>>,
    /// What the latest attempt did.
    written: Mutex<Written>,
}

impl<'a> NewSnapshot<'a> {
    /// Writes the delete files, with the prefix of the change's `sink`.
    pub async fn new(
        table: &'a Arc<IcebergTable>,
        change: &'a Change,
        sink: &'a TableSinkSpec,
    ) -> Result<Self> {
        let mut added = change.added.iter().map(|file| data_entry(table, change, file)).collect_vec();
        let mut named = Vec::new();
        if !change.removed.is_empty() {
            named = table.files_by_id(&change.removed).await?;
        }
        if !change.deleted.is_empty() {
            let targets = table.files_by_id(&change.deleted.keys().copied().collect()).await?;
            added.extend(
                deletes::write(table, sink, &targets.iter().zip(change.deleted.values()).collect_vec())
                    .await?,
            );
            named.extend(targets);
        }
        Ok(Self {
            table,
            change,
            sink,
            snapshot_id: new_snapshot_id(),
            added,
            named,
            written: Mutex::default(),
        })
    }

    /// Removes the delete files of a change that surely was not committed.
    pub async fn discard(&self) {
        let files = self.added.iter().filter(|entry| entry.is_delete_file()).map(|entry| entry.path.clone());
        self.sink.storage.discard(&files.dedup().collect_vec()).await;
    }

    pub fn written(&self) -> Written {
        *self.written.lock()
    }

    async fn draft(&self, draft: &Draft<'_>, attempt: &mut Attempt) -> Result<()> {
        let Self { table, change, named, .. } = self;
        Validation { read: table, draft, change, named }.run().await?;
        let inherited = draft.inherited().await?;
        let (candidates, of_deletes) = self.candidates(&inherited).await?;
        let mut dropped = self.find_removed(draft, &candidates).await?;
        dropped.extend(self.dead_deletes(draft, &inherited, &of_deletes).await?);
        let mut tally = Tally::default();
        self.added.iter().for_each(|entry| tally.add(entry));
        dropped.iter().for_each(|file| tally.remove(&Entry::existing(file, &draft.keys)));
        *self.written.lock() = Written {
            rows: 0,
            added_files: tally.added.data_files,
            removed_files: tally.removed.data_files,
            removed_bytes: tally.removed.data_bytes,
            removed_delete_files: tally.removed.delete_files(),
        };
        let list = draft.manifests(&inherited, &dropped, &self.added).await?;
        let is_dynamic = matches!(change.guard, Guard::Partitions);
        let operation = match (change.is_compaction, is_dynamic) {
            (true, _) => spec::Operation::Replace,
            (_, true) => spec::Operation::Overwrite,
            _ => tally.operation(),
        };
        let mut summary = tally.summary(operation, &list, draft.parent);
        summary
            .additional_properties
            .extend(is_dynamic.then(|| ("replace-partitions".into(), "true".into())));
        let removes_others = !change.is_compaction && !named.is_empty();
        let rows = NewRows { rows: change.new_rows, columns: &change.columns, removes_others };
        draft.finish(list, summary, rows, attempt).await
    }

    /// The manifests that may hold a named file, and those that may hold its deletes.
    async fn candidates(&self, inherited: &[ManifestFile]) -> Result<(Vec<ManifestFile>, Vec<ManifestFile>)> {
        if self.named.is_empty() {
            return Ok(Default::default());
        }
        let mut unrelated: HashSet<_> =
            self.table.manifest_list().await?.iter().map(|entry| &entry.path).collect();
        for file in &self.named {
            unrelated.remove(&file.entry.path);
        }
        let related =
            inherited.iter().filter(|entry| entry.holds_deletes || !unrelated.contains(&entry.path));
        Ok(related.cloned().partition(|entry| !entry.holds_deletes))
    }

    /// Where the files that go are now. Each named file must still be there.
    async fn find_removed<'m>(
        &self,
        draft: &Draft<'_>,
        manifests: &'m [ManifestFile],
    ) -> Result<Vec<Selected<'m>>> {
        let (removed, named) = (self.removed_paths(), paths(&self.named));
        let mut found = draft.table.select(&Predicate::ANYTHING, manifests).await?;
        found.retain(|file| named.contains(&*file.file().path));
        if let Some(missing) = named.difference(&paths(&found)).next() {
            let head = draft.parent.map(Snapshot::snapshot_id).unwrap_or_default();
            return Err(Error::conflict(format!(
                "snapshot {head} no longer has `{missing}`; run the statement again"
            )));
        }
        found.retain(|file| removed.contains(&*file.file().path));
        if found.len() != self.change.removed.len() {
            return Err(Error::storage(
                "the table lists a data file twice, so it cannot remove only one of the two",
            ));
        }
        Ok(found)
    }

    /// The delete files that new ones take the place of, and those that are left with no data file to apply to.
    async fn dead_deletes<'m>(
        &self,
        draft: &Draft<'_>,
        inherited: &[ManifestFile],
        manifests: &'m [ManifestFile],
    ) -> Result<Vec<Selected<'m>>> {
        let (removed, named) = (self.removed_paths(), paths(&self.named));
        let deletes = draft.table.select(&Predicate::ANYTHING, manifests).await?;
        let (mut dead, others): (Vec<_>, Vec<_>) = deletes
            .into_iter()
            .partition(|delete| delete.file().only_target().is_some_and(|path| named.contains(path)));
        // A later delete may apply to the new files of a compaction, which keep the age of those that they replace.
        let age = self.table.snapshot().map_or(0, Snapshot::sequence_number);
        let is_in_question = |delete: &Selected| {
            delete.sequence_number() <= age
                && (self.change.is_compaction || delete.file().only_target().is_none())
        };
        let others = others.into_iter().filter(is_in_question).collect_vec();
        if others.is_empty() || removed.is_empty() {
            return Ok(dead);
        }
        let files = draft.table.select(&Predicate::ANYTHING, inherited).await?;
        let staying = files
            .iter()
            .filter(|file| file.file().content == Content::Data && !removed.contains(&*file.file().path));
        let index = DeleteIndex::new(&draft.table, others.clone());
        let used: HashSet<i64> = staying
            .flat_map(|file| index.matching(file.entry, file.file()))
            .map(|delete| delete.id)
            .collect();
        dead.extend(others.into_iter().filter(|delete| !used.contains(&delete.id)));
        Ok(dead)
    }

    fn removed_paths(&self) -> HashSet<&str> {
        paths(&self.named[..self.change.removed.len()])
    }
}

#[async_trait]
impl Operation for NewSnapshot<'_> {
    async fn prepare(&self, base: &TableMetadata, attempt: &mut Attempt) -> Result<()> {
        if self.added.is_empty() && self.named.is_empty() {
            return Ok(());
        }
        let draft = Draft::new(self.table, base, self.snapshot_id, &self.sink.file_prefix)?;
        let drafted = self.draft(&draft, attempt).await;
        attempt.written.extend(draft.into_written());
        drafted
    }
}

pub(super) fn paths<'a>(files: &'a [Selected]) -> HashSet<&'a str> {
    files.iter().map(|file| &*file.file().path).collect()
}

fn data_entry(table: &IcebergTable, change: &Change, file: &WrittenFile) -> Entry {
    let (spec, order) = (table.metadata().default_partition_spec(), table.metadata().default_sort_order());
    let mut values = file.partition.iter();
    // Sinks know nothing of the void fields that version 1 leaves in the place of dropped ones.
    let partition = spec.fields().iter().map(|field| {
        let value = (field.transform != spec::Transform::Void).then(|| values.next())??;
        Some(values::encode(&Value::from_scalar(value)?, &value.data_type()))
    });
    let is_sorted = change.is_sorted && table.write_order().len() == order.fields.len();
    Entry {
        sort_order_id: is_sorted.then_some(order.order_id),
        // The rows keep their age, so that an equality delete which lands meanwhile still applies to them.
        sequence_number: table.snapshot().filter(|_| change.is_compaction).map(Snapshot::sequence_number),
        ..Entry::added(Content::Data, spec.spec_id(), partition.collect(), file.clone())
    }
}

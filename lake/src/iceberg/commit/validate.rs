//! Decides whether a change still stands after the snapshots that others committed while its statement ran.
//!
//! | the other snapshot | collides with |
//! |---|---|
//! | removed a data file, or deleted rows of it | any change that names the file |
//! | added a file that may hold a row which the statement would have read | a change that is guarded against it |
//! | removed such a file, or deleted rows of it | a change with [`Guard::Rows`] |
//!
//! A compaction adds and removes no row, so only the first line applies to one that lands meanwhile.

use iceberg::spec::{Operation, Snapshot};
use linn_common::{Error, Result};

use super::Draft;
use super::plan::{Partitions, Share};
use super::snapshot::paths;
use crate::iceberg::IcebergTable;
use crate::iceberg::delete_index::DeleteIndex;
use crate::iceberg::manifest::{Content, DataFile, ManifestFile};
use crate::iceberg::scan::Selected;
use crate::prune::Predicate;
use crate::write::{Change, Guard};

pub(super) struct Validation<'a> {
    /// The table as the statement saw it.
    pub read: &'a IcebergTable,
    pub draft: &'a Draft<'a>,
    pub change: &'a Change,
    /// The data files that the change removes or deletes rows of.
    pub named: &'a [Selected<'a>],
}

impl Validation<'_> {
    pub async fn run(&self) -> Result<()> {
        if self.named.is_empty() && matches!(self.change.guard, Guard::Nothing) {
            return Ok(());
        }
        for snapshot in self.newer()? {
            let mut list = self.read.files.manifest_list(snapshot).await?;
            list.retain(|entry| entry.added_snapshot_id == snapshot.snapshot_id());
            if let Some(deed) = self.collision(snapshot, &list).await? {
                let (id, operation) = (snapshot.snapshot_id(), snapshot.summary().operation.as_str());
                return Err(Error::conflict(format!(
                    "snapshot {id} ({operation}) was committed while the statement ran, and {deed}; run the \
                     statement again"
                )));
            }
        }
        Ok(())
    }

    /// The branch's snapshots after the one that was read, oldest first.
    fn newer(&self) -> Result<Vec<&Snapshot>> {
        let (base, start) = (self.draft.base, self.read.snapshot().map(Snapshot::snapshot_id));
        let head = self.draft.parent.map(Snapshot::snapshot_id);
        let (mut next, mut newer) = (head, Vec::new());
        while next != start {
            let snapshot = next.and_then(|id| base.snapshot_by_id(id));
            let Some(snapshot) = snapshot.filter(|_| newer.len() < base.snapshots().len()) else {
                let head = head.map_or("no snapshot".to_string(), |id| format!("snapshot {id}"));
                return Err(Error::conflict(format!(
                    "the table is now at {head}, whose history does not lead back to what the statement read: \
                     it was rolled back, replaced or expired meanwhile; run the statement again"
                )));
            };
            newer.push(snapshot.as_ref());
            next = snapshot.parent_snapshot_id();
        }
        newer.reverse();
        Ok(newer)
    }

    /// What the snapshot did that the change cannot follow. `own` are the manifests that it wrote.
    async fn collision(&self, snapshot: &Snapshot, own: &[ManifestFile]) -> Result<Option<String>> {
        let table = &self.draft.table;
        let changes_rows = snapshot.summary().operation != Operation::Replace;
        let is_its_own =
            |entry: &ManifestFile, file: &DataFile| file.snapshot_id(entry) == snapshot.snapshot_id();
        let predicate = match &self.change.guard {
            Guard::Additions(filters) | Guard::Rows(filters) if changes_rows => table.predicate(filters),
            Guard::Partitions if changes_rows => Predicate::ANYTHING,
            _ => Predicate::NOTHING,
        };
        let guards_rows = changes_rows && matches!(self.change.guard, Guard::Rows(_));

        let named = paths(self.named);
        for (entry, manifest) in
            table.files.manifests(own.iter().filter(|entry| !entry.holds_deletes).collect()).await?
        {
            let fields = table.place(entry, &manifest)?;
            for file in manifest.removed.iter().filter(|file| is_its_own(entry, file)) {
                if named.contains(&*file.path) {
                    return Ok(Some(format!(
                        "removed or rewrote `{}`, which the statement changes",
                        file.path
                    )));
                }
                if guards_rows && predicate.may_match(&|column| table.file_extent(file, &fields, column)) {
                    return Ok(Some(format!("removed or rewrote `{}`, which the statement read", file.path)));
                }
            }
        }

        let mut added = table.select(&Predicate::ANYTHING, own).await?;
        // The files of a compaction keep their age, so an equality delete applies to them as to the old ones,
        // provided that they stay in its partition.
        let spec_id = self.read.metadata().default_partition_spec_id();
        let stays_put =
            self.change.is_compaction && self.named.iter().all(|file| file.entry.spec_id == spec_id);
        let is_harmless = |file: &DataFile| stays_put && file.content == Content::EqualityDeletes;
        added.retain(|file| is_its_own(file.entry, file.file()) && !is_harmless(file.file()));
        let (deletes, data): (Vec<_>, Vec<_>) = added.into_iter().partition(|file| file.entry.holds_deletes);
        if !deletes.is_empty() {
            // The files are the snapshot's, since a compaction may have moved the rows that were read.
            let list = if guards_rows { table.files.manifest_list(snapshot).await? } else { Vec::new() };
            let mut read = table.select(&predicate, &list).await?;
            read.retain(|file| !file.entry.holds_deletes);
            let index = DeleteIndex::new(table, deletes);
            let files =
                self.named.iter().map(|file| (file, "changes")).chain(read.iter().map(|file| (file, "read")));
            for (file, verb) in files {
                if !index.matching(file.entry, file.file()).is_empty() {
                    return Ok(Some(format!(
                        "deleted rows of `{}`, which the statement {verb}",
                        file.file().path
                    )));
                }
            }
        }

        let partitions = matches!(self.change.guard, Guard::Partitions)
            .then(|| Partitions::of(self.read, &self.change.added));
        for file in &data {
            let fields = table.place(file.entry, &file.manifest)?;
            if predicate.may_match(&|column| table.file_extent(file.file(), &fields, column))
                && partitions.as_ref().map_or(Ok(Share::All), |partitions| partitions.share(table, file))?
                    != Share::None
            {
                let path = &file.file().path;
                return Ok(Some(format!(
                    "added `{path}`, which may hold rows that the statement should have seen"
                )));
            }
        }
        Ok(None)
    }
}

//! A snapshot's summary: what it adds and removes, and the table's totals after that.

use std::collections::{HashMap, HashSet};

use iceberg::spec::{Operation, Snapshot, Summary};

use crate::iceberg::delete_index::PartitionKey;
use crate::iceberg::manifest::{Content, ManifestFile};
use crate::iceberg::manifest_writer::Entry;
use crate::iceberg::table::summary_count;

#[derive(Default)]
pub(in crate::iceberg) struct Tally {
    pub added: Amounts,
    pub removed: Amounts,
    partitions: HashSet<PartitionKey>,
}

#[derive(Clone, Copy, Default)]
pub(in crate::iceberg) struct Amounts {
    pub data_files: u64,
    pub data_bytes: u64,
    rows: u64,
    delete_bytes: u64,
    position_files: u64,
    vectors: u64,
    equality_files: u64,
    position_deletes: u64,
    equality_deletes: u64,
}

impl Amounts {
    pub fn delete_files(&self) -> u64 {
        self.position_files + self.vectors + self.equality_files
    }

    fn bytes(&self) -> u64 {
        self.data_bytes.saturating_add(self.delete_bytes)
    }

    fn count(&mut self, file: &Entry) {
        let (files, rows, bytes) = match (file.content, &file.blob) {
            (Content::Data, _) => (&mut self.data_files, &mut self.rows, &mut self.data_bytes),
            (Content::EqualityDeletes, _) => {
                (&mut self.equality_files, &mut self.equality_deletes, &mut self.delete_bytes)
            }
            (Content::PositionDeletes, None) => {
                (&mut self.position_files, &mut self.position_deletes, &mut self.delete_bytes)
            }
            (Content::PositionDeletes, Some(_)) => {
                (&mut self.vectors, &mut self.position_deletes, &mut self.delete_bytes)
            }
        };
        *files += 1;
        *rows = rows.saturating_add(file.rows);
        *bytes = bytes.saturating_add(file.blob.as_ref().map_or(file.size, |blob| blob.end - blob.start));
    }
}

impl Tally {
    pub fn add(&mut self, file: &Entry) {
        self.added.count(file);
        self.partitions.insert((file.spec_id, file.partition.clone()));
    }

    pub fn remove(&mut self, file: &Entry) {
        self.removed.count(file);
        self.partitions.insert((file.spec_id, file.partition.clone()));
    }

    /// The name of a change to the table's rows. Other engines choose by it which snapshots to check or stream.
    pub fn operation(&self) -> Operation {
        match (self.added.data_files, self.removed.data_files + self.added.delete_files()) {
            (_, 0) => Operation::Append,
            (0, _) => Operation::Delete,
            _ => Operation::Overwrite,
        }
    }

    /// `list` is that of the new snapshot. A total that neither it nor the parent tells stays unstated.
    pub fn summary(&self, operation: Operation, list: &[ManifestFile], parent: Option<&Snapshot>) -> Summary {
        let Self { added, removed, partitions } = self;
        let changes = [
            ("added-data-files", added.data_files),
            ("deleted-data-files", removed.data_files),
            ("added-records", added.rows),
            ("deleted-records", removed.rows),
            ("added-files-size", added.bytes()),
            ("removed-files-size", removed.bytes()),
            ("added-delete-files", added.delete_files()),
            ("removed-delete-files", removed.delete_files()),
            ("added-position-delete-files", added.position_files),
            ("removed-position-delete-files", removed.position_files),
            ("added-dvs", added.vectors),
            ("removed-dvs", removed.vectors),
            ("removed-equality-delete-files", removed.equality_files),
            ("added-position-deletes", added.position_deletes),
            ("removed-position-deletes", removed.position_deletes),
            ("removed-equality-deletes", removed.equality_deletes),
        ];
        let carried = |key, amount: fn(&Amounts) -> u64| {
            let before = parent.map_or(Some(0), |parent| summary_count(parent, key));
            (key, before.and_then(|before| before.checked_add(amount(added))?.checked_sub(amount(removed))))
        };
        let (files, rows) = live(list, false);
        let totals = [
            ("changed-partition-count", Some(partitions.len() as u64)),
            ("total-data-files", Some(files)),
            ("total-records", Some(rows)),
            ("total-delete-files", Some(live(list, true).0)),
            carried("total-files-size", Amounts::bytes),
            carried("total-position-deletes", |amounts| amounts.position_deletes),
            carried("total-equality-deletes", |amounts| amounts.equality_deletes),
        ];
        let totals = totals.into_iter().filter_map(|(key, total)| Some((key, total?)));
        let amounts = changes.into_iter().filter(|(_, amount)| *amount > 0).chain(totals);
        let mut additional_properties: HashMap<_, _> =
            amounts.map(|(key, amount)| (key.to_string(), amount.to_string())).collect();
        additional_properties.insert("engine-name".to_string(), "linn".to_string());
        additional_properties.insert("engine-version".to_string(), env!("CARGO_PKG_VERSION").to_string());
        Summary { operation, additional_properties }
    }
}

/// The live files, and their rows, in the list's manifests of deletes or of data.
fn live(list: &[ManifestFile], of_deletes: bool) -> (u64, u64) {
    let counts =
        list.iter().filter(|entry| entry.holds_deletes == of_deletes).filter_map(|entry| entry.counts);
    counts.fold((0, 0), |(files, rows), counts| {
        (files.saturating_add(counts.live_files()), rows.saturating_add(counts.live_rows()))
    })
}

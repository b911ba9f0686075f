//! The metadata tables, with the columns that they have in Spark.

mod columns;
mod files;

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use iceberg::spec::{SnapshotRetention, TableMetadata};
use itertools::Itertools;
use linn_common::Result;

use self::columns::Columns;
use super::manifest::{Content, ManifestFile, Status};
use super::{IcebergTable, refs, values};
use crate::MetadataTable;
use crate::prune::Predicate;

impl IcebergTable {
    /// The first four describe the whole table, and the others the snapshot that is read.
    pub async fn inspect(&self, table: MetadataTable) -> Result<RecordBatch> {
        let is_wanted: fn(Content) -> bool = match table {
            MetadataTable::Snapshots => return snapshots(self.metadata()),
            MetadataTable::History => return history(self.metadata()),
            MetadataTable::MetadataLog => return self.metadata_log(),
            MetadataTable::Refs => return references(self.metadata()),
            MetadataTable::Manifests => return self.manifests(self.manifest_list().await?),
            MetadataTable::Files | MetadataTable::Partitions => |_| true,
            MetadataTable::DataFiles => |content| content == Content::Data,
            MetadataTable::DeleteFiles => |content| content != Content::Data,
        };
        let mut files = self.select(&Predicate::ANYTHING, self.manifest_list().await?).await?;
        files.retain(|selected| is_wanted(selected.file().content));
        crate::storage::in_place(|| match table {
            MetadataTable::Partitions => self.partitions(&files),
            _ => self.file_rows(&files),
        })
    }

    /// The earlier metadata files that the table remembers, and then the current one.
    fn metadata_log(&self) -> Result<RecordBatch> {
        let metadata = self.metadata();
        let earlier = metadata.metadata_log().iter().map(|entry| (entry.timestamp_ms, &entry.metadata_file));
        let rows = earlier
            .chain([(metadata.last_updated_ms(), &self.source.location)])
            .map(|(millis, file)| (millis, file, refs::by_time(metadata, millis.saturating_mul(1000)).ok()));
        Columns::of(&rows.collect::<Vec<_>>())
            .time("timestamp", |row| Some(row.0))
            .text("file", |row| Some(row.1))
            .long("latest_snapshot_id", |row| Some(row.2?.snapshot_id()))
            .int("latest_schema_id", |row| row.2?.schema_id())
            .long("latest_sequence_number", |row| Some(row.2?.sequence_number()))
            .finish()
    }

    fn manifests(&self, list: &[ManifestFile]) -> Result<RecordBatch> {
        let mut columns = Columns::of(list)
            .int("content", |entry| Some(entry.holds_deletes))
            .text("path", |entry| Some(&entry.path))
            .long("length", |entry| Some(entry.length))
            .int("partition_spec_id", |entry| Some(entry.spec_id))
            .long("added_snapshot_id", |entry| Some(entry.added_snapshot_id));
        for (kind, of_deletes) in [("data", false), ("delete", true)] {
            for (name, status) in
                [("added", Status::Added), ("existing", Status::Existing), ("deleted", Status::Deleted)]
            {
                columns = columns.int(&format!("{name}_{kind}_files_count"), |entry| {
                    if entry.holds_deletes == of_deletes {
                        Some(entry.counts?.files[status as usize])
                    } else {
                        Some(0)
                    }
                });
            }
        }
        let summaries = |entry: &ManifestFile| {
            let spec = self.metadata().partition_spec_by_id(entry.spec_id);
            let fields = spec.into_iter().flat_map(|spec| spec.fields());
            let summaries = entry.partitions.iter().flatten().zip(fields).map(|(summary, field)| {
                let data_type = self.partition_type(field);
                let show = |bound: &Option<Box<[u8]>>| as_text(bound.as_ref()?, data_type.as_ref()?);
                (summary.has_null, summary.has_nan, show(&summary.lower), show(&summary.upper))
            });
            summaries.collect()
        };
        let columns = columns.list("partition_summaries", summaries, |items| {
            items
                .boolean("contains_null", |item| Some(item.0))
                .boolean("contains_nan", |item| item.1)
                .text("lower_bound", |item| item.2.as_ref())
                .text("upper_bound", |item| item.3.as_ref())
        });
        columns?.finish()
    }
}

fn as_text(bytes: &[u8], data_type: &DataType) -> Option<String> {
    let value = values::decode(bytes, data_type)?.to_scalar(data_type)?.to_array().ok()?;
    arrow::util::display::array_value_to_string(&value, 0).ok()
}

fn snapshots(metadata: &TableMetadata) -> Result<RecordBatch> {
    let all =
        metadata.snapshots().sorted_by_key(|snapshot| (snapshot.sequence_number(), snapshot.timestamp_ms()));
    Columns::of(all.as_slice())
        .time("committed_at", |snapshot| Some(snapshot.timestamp_ms()))
        .long("snapshot_id", |snapshot| Some(snapshot.snapshot_id()))
        .long("parent_id", |snapshot| snapshot.parent_snapshot_id())
        .text("operation", |snapshot| Some(snapshot.summary().operation.as_str()))
        .text("manifest_list", |snapshot| Some(snapshot.manifest_list()))
        .map(
            "summary",
            |snapshot| snapshot.summary().additional_properties.iter().sorted().collect(),
            |entries| entries.text("key", |entry| Some(entry.0)).text("value", |entry| Some(entry.1)),
        )?
        .finish()
}

fn history(metadata: &TableMetadata) -> Result<RecordBatch> {
    let ancestors = metadata.current_snapshot_id().into_iter().flat_map(|id| refs::ancestors(metadata, id));
    let ancestors: HashSet<_> = ancestors.map(|snapshot| snapshot.snapshot_id()).collect();
    Columns::of(metadata.history())
        .time("made_current_at", |entry| Some(entry.timestamp_ms))
        .long("snapshot_id", |entry| Some(entry.snapshot_id))
        .long("parent_id", |entry| metadata.snapshot_by_id(entry.snapshot_id)?.parent_snapshot_id())
        .boolean("is_current_ancestor", |entry| Some(ancestors.contains(&entry.snapshot_id)))
        .finish()
}

fn references(metadata: &TableMetadata) -> Result<RecordBatch> {
    let rows = refs::all(metadata)?.into_iter().map(|(name, reference)| {
        let limits = match reference.retention {
            SnapshotRetention::Tag { max_ref_age_ms } => (max_ref_age_ms, None, None),
            SnapshotRetention::Branch { max_ref_age_ms, min_snapshots_to_keep, max_snapshot_age_ms } => {
                (max_ref_age_ms, min_snapshots_to_keep, max_snapshot_age_ms)
            }
        };
        (name, reference, limits)
    });
    Columns::of(&rows.collect::<Vec<_>>())
        .text("name", |(name, ..)| Some(name))
        .text("type", |(_, reference, _)| Some(if reference.is_branch() { "BRANCH" } else { "TAG" }))
        .long("snapshot_id", |(_, reference, _)| Some(reference.snapshot_id))
        .long("max_reference_age_in_ms", |(.., limits)| limits.0)
        .int("min_snapshots_to_keep", |(.., limits)| limits.1)
        .long("max_snapshot_age_in_ms", |(.., limits)| limits.2)
        .finish()
}

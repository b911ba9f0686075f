//! Commits a [`Change`] as a snapshot that adds one manifest to those of its parent.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::ScalarValue;
use iceberg::TableUpdate;
use iceberg::spec::{self, MAIN_BRANCH, Snapshot, Summary, TableMetadata};
use itertools::Itertools;
use linn_common::{Error, Result};
use uuid::Uuid;

use super::commit::{Attempt, Operation, on_snapshot};
use super::manifest::ManifestFile;
use super::manifest_writer::{encode_list, encode_manifest};
use super::table::summary_count;
use super::{IcebergTable, invalid, statistics, types};
use crate::data::ColumnSummary;
use crate::storage;
use crate::write::Change;

pub(crate) struct Append {
    /// The version whose schema and spec the files were written under.
    table: Arc<IcebergTable>,
    snapshot_id: i64,
    /// `None` if no file is added, and then no snapshot is either.
    manifest: Option<ManifestFile>,
    bytes: u64,
    partitions: usize,
    columns: Vec<ColumnSummary>,
}

impl Append {
    /// Writes the manifest.
    pub async fn new(table: Arc<IcebergTable>, change: Change) -> Result<Self> {
        let Change { added: mut files, columns } = change;
        let metadata = table.metadata();
        let (schema, spec) = (metadata.current_schema(), metadata.default_partition_spec());
        // Sinks know nothing of the void fields that version 1 leaves in the place of dropped ones.
        for (position, field) in spec.fields().iter().enumerate() {
            if field.transform == spec::Transform::Void
                && let Some(source) = schema.field_by_id(field.source_id)
                && let Some(primitive) = source.field_type.as_primitive_type()
            {
                let null = ScalarValue::try_from(types::primitive_to_arrow(primitive)?)?;
                files
                    .iter_mut()
                    .for_each(|file| file.partition.insert(position.min(file.partition.len()), null.clone()));
            }
        }
        let snapshot_id = (Uuid::new_v4().as_u64_pair().1 as i64 & i64::MAX).max(1);
        let mut manifest = None;
        if !files.is_empty() {
            let order = metadata.default_sort_order();
            let sort_order_id = (table.write_order().len() == order.fields.len()).then_some(order.order_id);
            let (bytes, entry) = encode_manifest(&files, schema, spec, sort_order_id, snapshot_id)?;
            let path = format!("{}/metadata/{}-m0.avro", metadata.location(), Uuid::new_v4());
            storage::write(&path, bytes).await?;
            manifest = Some(ManifestFile { path, ..entry });
        }
        let bytes = files.iter().map(|file| file.file_size).sum();
        let partitions = files.iter().map(|file| &file.partition).unique().count();
        Ok(Self { table, snapshot_id, manifest, bytes, partitions, columns })
    }

    /// Removes the manifest of a change that surely was not committed.
    pub async fn discard(self) {
        storage::discard(self.manifest.map(|manifest| manifest.path).as_slice()).await;
    }

    /// The parent's manifests that still matter, each with the counts that version 2 requires.
    async fn inherited(&self, parent: Option<&Snapshot>) -> Result<Vec<ManifestFile>> {
        let Some(parent) = parent else { return Ok(Vec::new()) };
        let mut list = self.table.files.manifest_list(parent).await?;
        for entry in list.iter_mut().filter(|entry| entry.counts.is_none()) {
            entry.counts = Some(self.table.files.manifest(entry).await?.counts);
        }
        list.retain(ManifestFile::may_have_live_files);
        Ok(list)
    }

    /// A total that the parent does not state stays unstated, unless the manifest list tells it.
    fn summary(&self, added: &ManifestFile, list: &[ManifestFile], parent: Option<&Snapshot>) -> Summary {
        let added = added.counts.unwrap_or_default();
        let before = |key| parent.map_or(Some(0), |parent| summary_count(parent, key));
        let (files, rows) = totals(list, false);
        let amounts = [
            ("added-data-files", Some(added.live_files())),
            ("added-records", Some(added.live_rows())),
            ("added-files-size", Some(self.bytes)),
            ("changed-partition-count", Some(self.partitions as u64)),
            ("total-data-files", Some(files)),
            ("total-records", Some(rows)),
            ("total-delete-files", Some(totals(list, true).0)),
            ("total-files-size", before("total-files-size").map(|bytes| bytes.saturating_add(self.bytes))),
            ("total-position-deletes", before("total-position-deletes")),
            ("total-equality-deletes", before("total-equality-deletes")),
        ];
        let amounts =
            amounts.into_iter().filter_map(|(key, amount)| Some((key.to_string(), amount?.to_string())));
        let mut additional_properties: HashMap<_, _> = amounts.collect();
        additional_properties.insert("engine-name".to_string(), "linn".to_string());
        additional_properties.insert("engine-version".to_string(), env!("CARGO_PKG_VERSION").to_string());
        Summary { operation: spec::Operation::Append, additional_properties }
    }
}

#[async_trait]
impl Operation for Append {
    async fn prepare(&self, base: &TableMetadata, attempt: &mut Attempt) -> Result<()> {
        let Some(manifest) = &self.manifest else { return Ok(()) };
        let spec = self.table.metadata().default_partition_spec();
        if base.partition_spec_by_id(spec.spec_id()) != Some(spec)
            || base.format_version() != spec::FormatVersion::V2
        {
            return Err(Error::conflict("the table's definition changed while the statement ran"));
        }
        let parent = base.current_snapshot().map(Arc::as_ref);
        let sequence_number = base.next_sequence_number();
        let mut list = self.inherited(parent).await?;
        let rows_before = totals(&list, false).1;
        // Oldest first, so that an unordered scan tends to give rows in the order of their insertion.
        list.push(ManifestFile { sequence_number, min_sequence_number: sequence_number, ..manifest.clone() });
        let path = format!("{}/metadata/snap-{}-{}.avro", base.location(), self.snapshot_id, Uuid::new_v4());
        storage::write(
            &path,
            encode_list(&list, self.snapshot_id, base.current_snapshot_id(), sequence_number),
        )
        .await?;
        attempt.written.push(path.clone());
        let snapshot = Snapshot::builder()
            .with_snapshot_id(self.snapshot_id)
            .with_parent_snapshot_id(base.current_snapshot_id())
            .with_sequence_number(sequence_number)
            // History must not run backwards when this clock is behind that of the last writer.
            .with_timestamp_ms(chrono::Utc::now().timestamp_millis().max(base.last_updated_ms()))
            .with_manifest_list(path)
            .with_summary(self.summary(manifest, &list, parent))
            .with_schema_id(base.current_schema_id())
            .build();
        // The builder moves the branch and keeps its retention settings.
        let moved = base.clone().into_builder(None).set_branch_snapshot(snapshot.clone(), MAIN_BRANCH);
        let updates: Vec<TableUpdate> = moved.and_then(|builder| builder.build()).map_err(invalid)?.changes;
        attempt.requirements.push(on_snapshot(base));
        attempt.updates.extend(updates);
        let rows = [rows_before, manifest.counts.unwrap_or_default().live_rows()];
        if let Err(error) =
            statistics::extend(&self.table, base, &snapshot, &self.columns, rows, attempt).await
        {
            tracing::warn!(%error, "committing without statistics");
        }
        Ok(())
    }

    fn is_part_of(&self, table: &TableMetadata) -> bool {
        table.snapshot_by_id(self.snapshot_id).is_some()
    }
}

/// The live files, and their rows, in the list's manifests of deletes or of data.
fn totals(list: &[ManifestFile], of_deletes: bool) -> (u64, u64) {
    let counts =
        list.iter().filter(|entry| entry.holds_deletes == of_deletes).filter_map(|entry| entry.counts);
    counts.fold((0, 0), |(files, rows), counts| {
        (files.saturating_add(counts.live_files()), rows.saturating_add(counts.live_rows()))
    })
}

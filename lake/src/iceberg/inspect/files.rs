//! The metadata tables that have a row for each file, or for each partition.

use std::collections::{BTreeMap, HashMap};

use arrow::array::RecordBatch;
use iceberg::spec::Transform;
use itertools::Itertools;
use linn_common::Result;

use super::columns::Columns;
use crate::iceberg::delete_index::PartitionKeys;
use crate::iceberg::manifest::{Content, Metrics};
use crate::iceberg::scan::Selected;
use crate::iceberg::{IcebergTable, types};

/// Its name as a map of all columns, its name for one column, and where it is found.
type Amount = (&'static str, &'static str, fn(&Metrics) -> Option<u64>);

const AMOUNTS: [Amount; 4] = [
    ("column_sizes", "column_size", Metrics::stored_bytes),
    ("value_counts", "value_count", Metrics::values),
    ("null_value_counts", "null_value_count", Metrics::nulls),
    ("nan_value_counts", "nan_value_count", Metrics::nans),
];
const BOUNDS: [(&str, &str); 2] = [("lower_bounds", "lower_bound"), ("upper_bounds", "upper_bound")];

impl IcebergTable {
    pub(super) fn file_rows(&self, files: &[Selected]) -> Result<RecordBatch> {
        let mut columns = Columns::of(files)
            .int("content", |row| Some(row.file().content as i32))
            .text("file_path", |row| Some(&row.file().path))
            .text("file_format", |row| Some(row.file().format.to_uppercase()))
            .int("spec_id", |row| Some(row.entry.spec_id))
            .nested("partition", self.partition_values(files, |row| row)?)?
            .long("record_count", |row| Some(row.file().rows))
            .long("file_size_in_bytes", |row| Some(row.file().size));
        for (name, _, amount) in AMOUNTS {
            columns = columns.map(
                name,
                |row| row.file().all_metrics().iter().filter_map(|of| Some((of.id, amount(of)?))).collect(),
                |entries| entries.int("key", |entry| Some(entry.0)).long("value", |entry| Some(entry.1)),
            )?;
        }
        for (end, (name, _)) in BOUNDS.into_iter().enumerate() {
            columns = columns.map(
                name,
                |row| {
                    row.file()
                        .all_metrics()
                        .iter()
                        .filter_map(|of| Some((of.id, row.file().bounds(of)[end]?)))
                        .collect()
                },
                |entries| entries.int("key", |entry| Some(entry.0)).binary("value", |entry| Some(entry.1)),
            )?;
        }
        columns
            .binary("key_metadata", |_| None)
            .list(
                "split_offsets",
                |row| row.file().split_offsets.clone(),
                |items| items.long("", |at| Some(*at)),
            )?
            .list(
                "equality_ids",
                |row| row.file().equality_ids.clone(),
                |items| items.int("", |id| Some(*id)),
            )?
            .int("sort_order_id", |row| row.file().sort_order_id)
            .long("first_row_id", |row| row.file().first_row_id(row.entry))
            .text("referenced_data_file", |row| row.file().referenced_file.as_ref())
            .long("content_offset", |row| Some(row.file().blob.as_ref()?.start))
            .long("content_size_in_bytes", |row| row.file().blob.as_ref().map(|blob| blob.end - blob.start))
            .nested("readable_metrics", self.readable_metrics(files)?)?
            .finish()
    }

    /// A struct for each field that is no list, map or struct, by its dotted name.
    fn readable_metrics<'a, 'b>(&self, files: &'a [Selected<'b>]) -> Result<Columns<'a, Selected<'b>>> {
        let mut all = Columns::of(files);
        for (id, name) in self.definition.field_id_to_name_map().iter().sorted_by_key(|(_, name)| *name) {
            let field = self.definition.field_by_id(*id);
            let Some(primitive) = field.and_then(|field| field.field_type.as_primitive_type()) else {
                continue;
            };
            let mut members = Columns::of(files);
            for (_, name, amount) in AMOUNTS {
                members = members.long(name, |row| amount(row.file().metrics(*id)?));
            }
            for (end, (_, name)) in BOUNDS.into_iter().enumerate() {
                let data_type = types::primitive_to_arrow(primitive)?;
                members = members
                    .typed(name, &data_type, |row| row.file().bounds(row.file().metrics(*id)?)[end])?;
            }
            all = all.nested(name, members)?;
        }
        Ok(all)
    }

    /// A column for each field of any spec. It is NULL for the files of the other specs.
    fn partition_values<'a, 'b: 'a, R>(
        &self,
        rows: &'a [R],
        file: impl Fn(&'a R) -> &'a Selected<'b>,
    ) -> Result<Columns<'a, R>> {
        let (mut fields, mut places) = (BTreeMap::new(), HashMap::new());
        for spec in self.metadata().partition_specs_iter().sorted_by_key(|spec| spec.spec_id()) {
            for (place, field) in
                spec.fields().iter().enumerate().filter(|(_, field)| field.transform != Transform::Void)
            {
                fields.insert(field.field_id, field);
                places.insert((spec.spec_id(), field.field_id), place);
            }
        }
        let mut columns = Columns::of(rows);
        for (id, field) in fields {
            let Some(data_type) = self.partition_type(field) else { continue };
            columns = columns.typed(&field.name, &data_type, |row| {
                let selected = file(row);
                selected.file().partition.get(*places.get(&(selected.entry.spec_id, id))?)?.as_deref()
            })?;
        }
        Ok(columns)
    }

    pub(super) fn partitions(&self, files: &[Selected]) -> Result<RecordBatch> {
        let keys = PartitionKeys::new(self);
        let groups = files.iter().into_group_map_by(|selected| keys.of(selected.entry, selected.file()));
        let groups: Vec<_> = groups.into_values().sorted_by_key(|group| group[0].id).collect();
        let total = |group: &[&Selected], content: Content, amount: fn(&Selected) -> u64| {
            let of_content = group.iter().filter(|selected| selected.file().content == content);
            Some(of_content.map(|selected| amount(selected)).fold(0, u64::saturating_add))
        };
        let newest = |group: &[&Selected]| {
            let ids = group.iter().map(|selected| selected.file().snapshot_id(selected.entry));
            let snapshots = ids.filter_map(|id| self.metadata().snapshot_by_id(id));
            snapshots.max_by_key(|snapshot| (snapshot.timestamp_ms(), snapshot.sequence_number()))
        };
        let mut columns = Columns::of(&groups);
        if self.metadata().partition_specs_iter().any(|spec| !spec.is_unpartitioned()) {
            columns = columns
                .nested("partition", self.partition_values(&groups, |group| group[0])?)?
                .int("spec_id", |group| Some(group[0].entry.spec_id));
        }
        columns = columns
            .long("record_count", |group| total(group, Content::Data, |selected| selected.file().rows))
            .int("file_count", |group| total(group, Content::Data, |_| 1))
            .long("total_data_file_size_in_bytes", |group| {
                total(group, Content::Data, |selected| selected.file().size)
            });
        for (kind, content) in
            [("position", Content::PositionDeletes), ("equality", Content::EqualityDeletes)]
        {
            columns = columns
                .long(&format!("{kind}_delete_record_count"), |group| {
                    total(group, content, |selected| selected.file().rows)
                })
                .int(&format!("{kind}_delete_file_count"), |group| total(group, content, |_| 1));
        }
        columns
            .time("last_updated_at", |group| Some(newest(group)?.timestamp_ms()))
            .long("last_updated_snapshot_id", |group| Some(newest(group)?.snapshot_id()))
            .finish()
    }
}

//! Finds the delete files that apply to a data file, without looking at those of other files or partitions.
//!
//! | kind | applies to data files | that are |
//! |---|---|---|
//! | deletion vector | the one that it names | as old or older |
//! | position deletes | of its partition, unless they have a vector, which holds these deletes too | as old or older |
//! | equality deletes | of its partition, or all if its spec has no partitions | strictly older |

use std::collections::HashMap;

use arrow::datatypes::DataType;
use iceberg::spec::Transform;

use super::manifest::{Content, DataFile, ManifestFile};
use super::scan::Selected;
use super::{IcebergTable, values};
use crate::data::FILE_PATH_ID;

/// A spec's id and the values of its fields.
pub(super) type PartitionKey = (i32, Vec<Option<Vec<u8>>>);

/// Each list is sorted by sequence number.
pub(super) struct DeleteIndex<'a> {
    table: &'a IcebergTable,
    keys: PartitionKeys,
    by_path: HashMap<Box<str>, Vec<Selected<'a>>>,
    by_partition: HashMap<PartitionKey, Vec<Selected<'a>>>,
    global: Vec<Selected<'a>>,
}

impl<'a> DeleteIndex<'a> {
    /// Data files among `files` are ignored.
    pub fn new(table: &'a IcebergTable, files: impl IntoIterator<Item = Selected<'a>>) -> Self {
        let mut deletes: Vec<_> =
            files.into_iter().filter(|file| file.file().content != Content::Data).collect();
        deletes.sort_by_key(Selected::sequence_number);
        let keys = PartitionKeys::new(table);
        let mut index =
            Self { table, keys, by_path: HashMap::new(), by_partition: HashMap::new(), global: Vec::new() };
        for delete in deletes {
            let (entry, file) = (delete.entry, delete.file());
            let is_unpartitioned = || {
                let spec = table.metadata().partition_spec_by_id(entry.spec_id);
                spec.is_some_and(|spec| spec.fields().iter().all(|field| field.transform == Transform::Void))
            };
            let list = match (file.content, file.only_target()) {
                (Content::EqualityDeletes, _) if is_unpartitioned() => &mut index.global,
                (Content::PositionDeletes, Some(path)) => index.by_path.entry(path.into()).or_default(),
                _ => index.by_partition.entry(index.keys.of(entry, file)).or_default(),
            };
            list.push(delete);
        }
        index
    }

    /// Leaves out those whose bounds show that they delete nothing of the file.
    pub fn matching(&self, entry: &ManifestFile, file: &DataFile) -> Vec<&Selected<'a>> {
        let age = file.sequence_number(entry);
        let of_partition =
            (!self.by_partition.is_empty()).then(|| self.by_partition.get(&self.keys.of(entry, file)));
        let lists = [self.by_path.get(&file.path), of_partition.flatten(), Some(&self.global)];
        let not_older = lists
            .into_iter()
            .flatten()
            .flat_map(|list| &list[list.partition_point(|delete| delete.sequence_number() < age)..]);
        let applies = |delete: &&Selected| match delete.file().content {
            Content::EqualityDeletes => {
                delete.sequence_number() > age && self.may_share_values(delete.file(), file)
            }
            _ => may_name(delete.file(), &file.path),
        };
        let mut found: Vec<_> = not_older.filter(applies).collect();
        if found.iter().any(|delete| delete.file().is_vector()) {
            found.retain(|delete| {
                delete.file().is_vector() || delete.file().content == Content::EqualityDeletes
            });
        }
        found
    }

    fn may_share_values(&self, delete: &DataFile, data: &DataFile) -> bool {
        let table = self.table;
        let position = |id: &i32| table.field_ids.iter().position(|known| known == id);
        let mut columns = delete.equality_ids.iter().filter_map(position);
        columns
            .all(|column| table.metrics_extent(delete, column).overlaps(table.metrics_extent(data, column)))
    }
}

fn may_name(delete: &DataFile, path: &str) -> bool {
    let [lower, upper] = delete.metrics(FILE_PATH_ID).map_or([None; 2], |metrics| delete.bounds(metrics));
    lower.is_none_or(|lower| lower <= path.as_bytes()) && upper.is_none_or(|upper| path.as_bytes() <= upper)
}

/// Gives one key to all the files of a partition, also if a column was widened between their writes.
pub(super) struct PartitionKeys(HashMap<i32, Vec<Option<DataType>>>);

impl PartitionKeys {
    pub fn new(table: &IcebergTable) -> Self {
        let specs = table.metadata().partition_specs_iter().map(|spec| {
            (spec.spec_id(), spec.fields().iter().map(|field| table.partition_type(field)).collect())
        });
        Self(specs.collect())
    }

    pub fn of(&self, entry: &ManifestFile, file: &DataFile) -> PartitionKey {
        let types = self.0.get(&entry.spec_id);
        let values = file.partition.iter().enumerate().map(|(position, bytes)| {
            let bytes = bytes.as_deref()?;
            let data_type = types.and_then(|types| types.get(position)?.as_ref());
            let widened = data_type.and_then(|to| Some(values::encode(&values::decode(bytes, to)?, to)));
            Some(widened.unwrap_or_else(|| bytes.to_vec()))
        });
        (entry.spec_id, values.collect())
    }
}

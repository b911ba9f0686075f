//! One version of an Iceberg table, with what every statement on it needs worked out once.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use iceberg::spec::{
    self, FormatVersion, NameMapping, NestedField, NullOrder, Snapshot, SortDirection, TableMetadata, Type,
};
use itertools::Itertools;
use linn_common::{Error, PartitionField, Result, SortColumn, Transform};
use linn_functions::transform;
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::manifest::ManifestFile;
use super::statistics::{self, TableStatistics};
use super::{Files, fingerprint, types};
use crate::catalog::Versioned;
use crate::data::{self, FileFormat, MappedField, ScanSpec, TableSinkSpec};
use crate::{COMMENT_KEY, SortField, TableDefinition, TableDescription};

pub(super) const NAME_MAPPING: &str = "schema.name-mapping.default";
/// Tables below this size all plan alike.
const SMALL_TABLE_ROWS: u64 = 4096;

pub(crate) struct IcebergTable {
    pub source: Arc<Versioned<TableMetadata>>,
    /// In the engine's types.
    pub schema: SchemaRef,
    /// See [`crate::Table::version`].
    pub version: u64,
    /// With field ids.
    pub(super) stored_schema: SchemaRef,
    pub(super) field_ids: Vec<i32>,
    /// The fields of each partition spec, by its id.
    pub(super) specs: HashMap<i32, Vec<SpecField>>,
    pub(super) files: Files,
    pub(super) manifest_list: OnceCell<Vec<ManifestFile>>,
    pub(super) statistics: OnceCell<TableStatistics>,
}

/// A partition field that linn can compute: a known transform of a column that is current and not nested.
pub(super) struct SpecField {
    pub id: i32,
    /// Its position among all the fields of its spec.
    pub position: usize,
    pub field: PartitionField,
    pub data_type: DataType,
}

impl IcebergTable {
    pub fn new(source: Arc<Versioned<TableMetadata>>, files: Files) -> Result<Self> {
        let metadata = &source.metadata;
        let stored_schema = Arc::new(types::to_arrow(metadata.current_schema())?);
        let engine_field = |field: &Arc<Field>| {
            Field::new(field.name(), data::engine_type(field.data_type()), field.is_nullable())
        };
        let schema =
            Arc::new(Schema::new(stored_schema.fields().iter().map(engine_field).collect::<Fields>()));
        let field_ids: Vec<_> = columns(metadata).iter().map(|column| column.id).collect();
        let spec_field = |(position, stored): (usize, &spec::PartitionField)| {
            let column = field_ids.iter().position(|id| *id == stored.source_id)?;
            let transform = types::transform_from_iceberg(stored.transform)?;
            let data_type = transform::result_type(transform, schema.field(column).data_type()).ok()?;
            Some(SpecField {
                id: stored.field_id,
                position,
                field: PartitionField { column, transform },
                data_type,
            })
        };
        let specs = metadata.partition_specs_iter();
        let specs = specs
            .map(|spec| (spec.spec_id(), spec.fields().iter().enumerate().filter_map(spec_field).collect()));
        let rows = metadata.current_snapshot().and_then(|snapshot| summary_count(snapshot, "total-records"));
        let version = fingerprint((
            metadata.uuid(),
            metadata.current_schema_id(),
            metadata.default_partition_spec_id(),
            metadata.default_sort_order_id(),
            statistics::analysis_id(metadata),
            rows.unwrap_or(0).max(SMALL_TABLE_ROWS).ilog(4),
        ));
        Ok(Self {
            specs: specs.collect(),
            source,
            schema,
            version,
            stored_schema,
            field_ids,
            files,
            manifest_list: OnceCell::new(),
            statistics: OnceCell::new(),
        })
    }

    pub fn metadata(&self) -> &TableMetadata {
        &self.source.metadata
    }

    /// The fields by which new files are partitioned.
    pub fn partitioning(&self) -> Vec<PartitionField> {
        self.spec_fields(self.metadata().default_partition_spec_id())
            .iter()
            .map(|known| known.field)
            .collect()
    }

    /// The order in which new rows are written.
    pub fn write_order(&self) -> Vec<SortColumn> {
        self.sort_columns(self.metadata().default_sort_order_id())
    }

    /// A sort order's keys, up to the first that is not a plain column.
    pub(super) fn sort_columns(&self, order_id: i64) -> Vec<SortColumn> {
        let plain = self.sort_fields(order_id).take_while(|key| key.transform == Transform::Identity);
        plain
            .map(|SortField { column, descending, nulls_first, .. }| SortColumn {
                column,
                descending,
                nulls_first,
            })
            .collect()
    }

    fn sort_fields(&self, order_id: i64) -> impl Iterator<Item = SortField> {
        self.metadata().sort_order_by_id(order_id).into_iter().flat_map(|order| &order.fields).map_while(
            |key| {
                Some(SortField {
                    column: self.field_ids.iter().position(|id| *id == key.source_id)?,
                    transform: types::transform_from_iceberg(key.transform)?,
                    descending: key.direction == SortDirection::Descending,
                    nulls_first: key.null_order == NullOrder::First,
                })
            },
        )
    }

    pub(super) fn spec_fields(&self, spec_id: i32) -> &[SpecField] {
        self.specs.get(&spec_id).map_or(&[], Vec::as_slice)
    }

    pub fn description(&self) -> TableDescription {
        let metadata = self.metadata();
        let fields = self.schema.fields().iter().zip(columns(metadata)).map(|(field, column)| {
            let comment = column.doc.iter().map(|doc| (COMMENT_KEY.to_string(), doc.clone()));
            field.as_ref().clone().with_metadata(comment.collect::<HashMap<_, _>>())
        });
        TableDescription {
            definition: TableDefinition {
                schema: Arc::new(Schema::new(fields.collect::<Fields>())),
                partitioning: self.partitioning(),
                sort_order: self.sort_fields(metadata.default_sort_order_id()).collect(),
                properties: self.properties(),
            },
            format: "iceberg",
            location: metadata.location().to_string(),
            snapshot_id: metadata.current_snapshot_id(),
        }
    }

    pub(super) fn scan_spec(&self) -> Result<ScanSpec> {
        if let Some(column) = columns(self.metadata()).iter().find(|column| has_default(column)) {
            return Err(types::unread_default(&column.name));
        }
        let mapping = self.metadata().properties().get(NAME_MAPPING).map(|json| json.parse::<NameMapping>());
        let mapping =
            mapping.transpose().map_err(|_| Error::storage(format!("`{NAME_MAPPING}` is not valid")))?;
        Ok(ScanSpec {
            schema: self.stored_schema.clone(),
            name_mapping: mapping.iter().flat_map(NameMapping::fields).map(mapped_field).collect(),
            format: FileFormat::Parquet,
        })
    }

    /// For one statement: each call gives another prefix for file names.
    pub fn sink_spec(&self) -> Result<TableSinkSpec> {
        let metadata = self.metadata();
        match metadata.format_version() {
            FormatVersion::V2 => {}
            FormatVersion::V1 => {
                return Err(Error::unsupported(
                    "linn does not write Iceberg format version 1; upgrade the table with \
                     `SET TBLPROPERTIES ('format-version' = '2')`",
                ));
            }
            FormatVersion::V3 => {
                return Err(Error::unsupported("linn does not write Iceberg format version 3"));
            }
        }
        let spec = metadata.default_partition_spec();
        let known = self.spec_fields(spec.spec_id());
        let mut partition = Vec::new();
        for stored in spec.fields().iter().filter(|stored| stored.transform != spec::Transform::Void) {
            let known = known.iter().find(|known| known.id == stored.field_id).ok_or_else(|| {
                let name = &stored.name;
                Error::unsupported(format!("linn cannot compute the partition field `{name}`"))
            })?;
            partition.push((stored.name.clone(), known.field));
        }
        crate::storage::local_path(metadata.location())?;
        Ok(TableSinkSpec {
            location: format!("{}/data", metadata.location()),
            schema: self.stored_schema.clone(),
            partition,
            sort_order: self.write_order(),
            properties: self.properties(),
            file_prefix: Uuid::new_v4().simple().to_string(),
        })
    }

    /// The fields of every spec that the table has had.
    pub(super) fn all_partition_fields(&self) -> Vec<PartitionField> {
        self.specs.values().flatten().map(|known| known.field).unique().collect()
    }

    fn properties(&self) -> BTreeMap<String, String> {
        self.metadata().properties().clone().into_iter().collect()
    }
}

pub(super) fn columns(metadata: &TableMetadata) -> &[Arc<NestedField>] {
    metadata.current_schema().as_struct().fields()
}

pub(super) fn summary_count(snapshot: &Snapshot, key: &str) -> Option<u64> {
    snapshot.summary().additional_properties.get(key)?.parse().ok()
}

fn has_default(field: &NestedField) -> bool {
    field.initial_default.is_some()
        || match field.field_type.as_ref() {
            Type::Struct(members) => members.fields().iter().any(|member| has_default(member)),
            Type::List(list) => has_default(&list.element_field),
            Type::Map(map) => has_default(&map.key_field) || has_default(&map.value_field),
            Type::Primitive(_) | Type::Variant(_) => false,
        }
}

fn mapped_field(field: &spec::MappedField) -> MappedField {
    MappedField {
        field_id: field.field_id(),
        names: field.names().to_vec(),
        fields: field.fields().iter().map(|member| mapped_field(member)).collect(),
    }
}

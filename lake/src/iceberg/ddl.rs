//! Turns definitions and alterations into updates of Iceberg metadata.

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use iceberg::spec::{
    self, FormatVersion, MAIN_BRANCH, NestedField, NullOrder, Schema, SortDirection, SortOrder,
    TableMetadata, TableMetadataBuilder, UnboundPartitionField, UnboundPartitionSpec,
};
use iceberg::{TableRequirement, TableUpdate};
use linn_common::{Error, PartitionField, Result, Transform, did_you_mean};
use uuid::Uuid;

use super::commit::{Attempt, Operation, Premise};
use super::{invalid, metadata, types};
use crate::catalog::{Catalog, Ident, Versioned};
use crate::{Alteration, PartitionFieldRef, SortField, TableDefinition, data};

const FORMAT_VERSION: &str = "format-version";
const LAST_ADDED: i32 = TableMetadataBuilder::LAST_ADDED;
/// These would have files written outside the table's folder.
const LOCATION_PROPERTIES: [&str; 5] = [
    "location",
    "write.data.path",
    "write.metadata.path",
    "write.folder-storage.path",
    "write.object-storage.path",
];

/// The updates that create a table or replace one, and the metadata that they will give. Nothing is written.
/// A replaced table keeps its identity, properties and history, but none of its field ids or rows.
pub(crate) fn stage(
    catalog: &dyn Catalog,
    ident: Ident,
    definition: &TableDefinition,
    replaced: Option<&Versioned<TableMetadata>>,
) -> Result<(Premise, TableMetadata)> {
    let base = replaced.map(|replaced| &replaced.metadata);
    let mut schema = types::from_arrow(&definition.schema, base.map_or(0, TableMetadata::last_column_id))?;
    let mut premise = match base {
        Some(base) => {
            let mut premise = Premise::unchanged(ident, base);
            let last_assigned_field_id = base.last_column_id();
            premise.requirements.push(TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id });
            premise.updates = vec![
                TableUpdate::RemoveSnapshotRef { ref_name: MAIN_BRANCH.to_string() },
                TableUpdate::RemoveProperties { removals: vec![super::table::NAME_MAPPING.to_string()] },
            ];
            premise
        }
        None => {
            // A catalog numbers the fields of a new table in its own way, so files must be written with those ids.
            let numbered = metadata::apply(None, vec![TableUpdate::AddSchema { schema }])?;
            schema = numbered.current_schema().as_ref().clone();
            let uuid = Uuid::new_v4();
            let location = catalog.new_location(&ident, uuid);
            let updates = vec![TableUpdate::AssignUuid { uuid }, TableUpdate::SetLocation { location }];
            Premise { ident, requirements: vec![TableRequirement::NotExist], updates }
        }
    };
    let mut spec = SpecBuilder { schema: &schema, history: base, fields: Vec::new() };
    for field in &definition.partitioning {
        spec.insert(spec.fields.len(), *field, None)?;
    }
    let (spec, order) = (spec.finish()?, sort_order(&schema, &definition.sort_order)?);
    premise.updates.push(TableUpdate::AddSchema { schema });
    premise.updates.push(TableUpdate::SetCurrentSchema { schema_id: LAST_ADDED });
    premise
        .updates
        .extend(spec.into_iter().chain(order).chain(set_properties(base, &definition.properties)?));
    let metadata = metadata::apply(replaced, premise.updates.clone())?;
    Ok((premise, metadata))
}

/// With no alteration, only the premise is committed.
pub(crate) struct Alter(pub Option<Alteration>);

#[async_trait]
impl Operation for Alter {
    async fn prepare(&self, base: &TableMetadata, attempt: &mut Attempt) -> Result<()> {
        attempt.requirements = vec![
            TableRequirement::DefaultSpecIdMatch { default_spec_id: base.default_partition_spec_id() },
            TableRequirement::LastAssignedPartitionIdMatch {
                last_assigned_partition_id: base.last_partition_id(),
            },
        ];
        if let Some(alteration) = &self.0 {
            attempt.updates = alter(base, alteration)?;
        }
        Ok(())
    }
}

fn alter(base: &TableMetadata, alteration: &Alteration) -> Result<Vec<TableUpdate>> {
    let schema = base.current_schema();
    let fields = base.default_partition_spec().fields().iter().cloned().map(Into::into).collect();
    let mut spec = SpecBuilder { schema, history: Some(base), fields };
    match alteration {
        Alteration::AddPartitionField { field, name } => {
            spec.insert(spec.fields.len(), *field, name.as_deref())?
        }
        Alteration::DropPartitionField(old) => drop(spec.remove(old)?),
        Alteration::ReplacePartitionField { old, new, name } => {
            let position = spec.remove(old)?;
            spec.insert(position, *new, name.as_deref())?;
        }
        Alteration::WriteOrderedBy(keys) => return Ok(sort_order(schema, keys)?.into()),
        Alteration::SetProperties(properties) => return set_properties(Some(base), properties),
        Alteration::UnsetProperties { keys, if_exists } => {
            let known = base.properties();
            return match keys.iter().find(|key| !if_exists && !known.contains_key(*key)) {
                Some(key) => Err(Error::unknown_object(format!(
                    "the table has no property `{key}`{}",
                    did_you_mean(key, known.keys())
                ))),
                None => Ok(vec![TableUpdate::RemoveProperties { removals: keys.clone() }]),
            };
        }
    }
    if base.format_version() == FormatVersion::V1 {
        return Err(Error::unsupported(format!(
            "linn does not change the partitioning of format version 1; upgrade the table with \
             `SET TBLPROPERTIES ('{FORMAT_VERSION}' = '2')`"
        )));
    }
    Ok(spec.finish()?.into())
}

struct SpecBuilder<'a> {
    schema: &'a Schema,
    /// The table, whose earlier partition fields keep their names.
    history: Option<&'a TableMetadata>,
    fields: Vec<UnboundPartitionField>,
}

impl SpecBuilder<'_> {
    fn insert(&mut self, position: usize, field: PartitionField, name: Option<&str>) -> Result<()> {
        let (source, transform) = transformed(self.schema, field.column, field.transform)?;
        let text = field.transform.to_sql(&source.name);
        let overlaps = |old: &&UnboundPartitionField| {
            old.source_id == source.id && old.transform.dedup_name() == transform.dedup_name()
        };
        if let Some(old) = self.fields.iter().find(overlaps) {
            let old = types::transform_from_iceberg(old.transform).map(|old| old.to_sql(&source.name));
            return Err(Error::invalid(match old.filter(|old| *old != text) {
                Some(old) => format!("a table cannot be partitioned by both `{old}` and `{text}`"),
                None => format!("the table is already partitioned by `{text}`"),
            }));
        }
        let name = match name {
            Some(name) if !self.is_free(name, source, transform) => {
                return Err(Error::already_exists(format!(
                    "`{name}` already names a column or a partition field"
                )));
            }
            Some(name) => name.to_string(),
            None => self.choose_name(source, transform),
        };
        self.fields.insert(
            position,
            UnboundPartitionField { source_id: source.id, field_id: None, name, transform },
        );
        Ok(())
    }

    /// Returns the position that the field had.
    fn remove(&mut self, old: &PartitionFieldRef) -> Result<usize> {
        let names = || self.fields.iter().map(|field| field.name.as_str());
        let (text, position) = match old {
            PartitionFieldRef::Named(name) => (name.text.clone(), name.find(names())?),
            PartitionFieldRef::Field(field) => {
                let (source, transform) = transformed(self.schema, field.column, field.transform)?;
                let is_it =
                    |old: &UnboundPartitionField| old.source_id == source.id && old.transform == transform;
                (field.transform.to_sql(&source.name), self.fields.iter().position(is_it))
            }
        };
        let Some(position) = position else {
            let spelled = self.fields.iter().filter_map(|field| {
                let source = self.schema.field_by_id(field.source_id)?;
                Some(types::transform_from_iceberg(field.transform)?.to_sql(&source.name))
            });
            let near = did_you_mean(&text, spelled);
            return Err(Error::unknown_object(format!("the table is not partitioned by `{text}`{near}")));
        };
        self.fields.remove(position);
        Ok(position)
    }

    /// Spark's name for the field: with the transform's argument only once the table exists.
    fn choose_name(&self, source: &NestedField, transform: spec::Transform) -> String {
        if let Some(earlier) =
            self.earlier().find(|old| old.source_id == source.id && old.transform == transform)
        {
            return earlier.name.clone();
        }
        let argument =
            |number: u32| if self.history.is_some() { format!("_{number}") } else { String::new() };
        let mut name = match transform {
            spec::Transform::Identity => source.name.clone(),
            spec::Transform::Bucket(count) => format!("{}_bucket{}", source.name, argument(count)),
            spec::Transform::Truncate(width) => format!("{}_trunc{}", source.name, argument(width)),
            period => format!("{}_{period}", source.name),
        };
        while !self.is_free(&name, source, transform) {
            name.push('_');
        }
        name
    }

    fn is_free(&self, name: &str, source: &NestedField, transform: spec::Transform) -> bool {
        let is_own_column = name == source.name && transform == spec::Transform::Identity;
        let means_another = |old: &spec::PartitionField| {
            old.name == name && (old.source_id, old.transform) != (source.id, transform)
        };
        (is_own_column || self.schema.field_by_name(name).is_none())
            && self.fields.iter().all(|field| field.name != name)
            && !self.earlier().any(means_another)
    }

    fn earlier(&self) -> impl Iterator<Item = &spec::PartitionField> {
        self.history.into_iter().flat_map(TableMetadata::partition_specs_iter).flat_map(|spec| spec.fields())
    }

    fn finish(self) -> Result<[TableUpdate; 2]> {
        let spec =
            UnboundPartitionSpec::builder().add_partition_fields(self.fields).map_err(invalid)?.build();
        Ok([TableUpdate::AddSpec { spec }, TableUpdate::SetDefaultSpec { spec_id: LAST_ADDED }])
    }
}

/// A column, and a transform that applies to it.
fn transformed(
    schema: &Schema,
    column: usize,
    transform: Transform,
) -> Result<(&NestedField, spec::Transform)> {
    let source = schema.as_struct().fields().get(column).ok_or_else(|| Error::internal("no such column"))?;
    let stored = types::transform_to_iceberg(transform);
    let text = transform.to_sql(&source.name);
    if let Transform::Bucket(argument) | Transform::Truncate(argument) = transform
        && !(1..=i32::MAX as u32).contains(&argument)
    {
        return Err(Error::invalid(format!("the number in `{text}` must be between 1 and {}", i32::MAX)));
    }
    if stored.result_type(&source.field_type).is_err() {
        let (name, data_type) = (&source.name, &source.field_type);
        return Err(Error::invalid(format!(
            "cannot use `{text}`, because column `{name}` has the type {data_type}"
        )));
    }
    Ok((source, stored))
}

fn sort_order(schema: &Schema, keys: &[SortField]) -> Result<[TableUpdate; 2]> {
    let fields = keys.iter().map(|key| {
        let (source, transform) = transformed(schema, key.column, key.transform)?;
        Ok(spec::SortField {
            source_id: source.id,
            transform,
            direction: if key.descending { SortDirection::Descending } else { SortDirection::Ascending },
            null_order: if key.nulls_first { NullOrder::First } else { NullOrder::Last },
        })
    });
    let sort_order =
        SortOrder { order_id: (!keys.is_empty()).into(), fields: fields.collect::<Result<_>>()? };
    Ok([
        TableUpdate::AddSortOrder { sort_order },
        TableUpdate::SetDefaultSortOrder { sort_order_id: LAST_ADDED.into() },
    ])
}

fn set_properties(
    base: Option<&TableMetadata>,
    properties: &BTreeMap<String, String>,
) -> Result<Vec<TableUpdate>> {
    let (mut all, mut updates) = (Vec::new(), HashMap::new());
    for (key, value) in properties {
        let refuse = |why: &str| Err(Error::unsupported(format!("cannot set `{key}` to `{value}`: {why}")));
        match key.as_str() {
            FORMAT_VERSION if value == "2" => {
                all.push(TableUpdate::UpgradeFormatVersion { format_version: FormatVersion::V2 });
            }
            FORMAT_VERSION => return refuse("linn writes only format version 2"),
            "write.format.default" if !value.eq_ignore_ascii_case("parquet") => {
                return refuse("linn writes only Parquet");
            }
            key if LOCATION_PROPERTIES.contains(&key) => {
                return refuse("linn keeps a table's files in its folder");
            }
            _ => drop(updates.insert(key.clone(), value.clone())),
        }
    }
    // Some values are valid only together, such as a codec and its level.
    let kept = base.into_iter().flat_map(TableMetadata::properties);
    data::check_properties(&kept.chain(&updates).map(|(key, value)| (key.clone(), value.clone())).collect())?;
    all.push(TableUpdate::SetProperties { updates });
    Ok(all)
}

//! Parses table metadata, also where the library is stricter than other readers, and says why if it cannot.
//!
//! Default values belong to format version 3, but some writers put them into version 2. Such a table is read as
//! version 3. A table that takes a repair like that is never changed, since the repair would be stored with it.

use iceberg::spec::{FormatVersion, MAIN_BRANCH, Schema, TableMetadata, Type};
use linn_common::{Error, Result};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{refs, types, voids};

/// A property, in memory only, of a repaired table: the format version that it states, a space, and why.
pub(super) const REPAIR: &str = "linn.repair";

pub(crate) fn parse_table(bytes: &[u8]) -> Result<TableMetadata> {
    match serde_json::from_slice::<TableMetadata>(bytes) {
        Ok(table) if table.format_version() > FormatVersion::V1 => Ok(table),
        Ok(table) if voids::has_any(&table) => repaired(bytes).map_or_else(|| with_refs(table, bytes), Ok),
        Ok(table) => with_refs(table, bytes),
        Err(error) => repaired(bytes).ok_or_else(|| explain(bytes, &error)),
    }
}

/// The library drops the tags and branches of version 1, and an upgrade would then lose them.
fn with_refs(table: TableMetadata, bytes: &[u8]) -> Result<TableMetadata> {
    let mut refs = refs::parse(bytes).map_err(|error| explain(bytes, &error))?;
    refs.remove(MAIN_BRANCH);
    if refs.is_empty() {
        return Ok(table);
    }
    let builder =
        refs.into_iter().try_fold(table.into_builder(None), |builder, (name, to)| builder.set_ref(&name, to));
    Ok(builder.and_then(|builder| builder.build()).map_err(|error| Error::storage(error.message()))?.metadata)
}

fn repaired(bytes: &[u8]) -> Option<TableMetadata> {
    let mut json = serde_json::from_slice::<Json>(bytes).ok().filter(Json::is_object)?;
    // An upgraded table keeps its version 1 snapshots as they were, without what later versions require.
    for snapshot in each_mut(&mut json, "snapshots") {
        let snapshot = snapshot.as_object_mut()?;
        snapshot.entry("sequence-number").or_insert(0.into());
        snapshot.entry("summary").or_insert_with(|| json!({"operation": "append"}));
    }
    // The library could not add the tags and branches later, beside a `void` field.
    if json["format-version"] == 1 {
        mark(&mut json, "format version 1 and a dropped partition field")?;
        (json["format-version"], json["last-sequence-number"]) = (2.into(), 0.into());
    }
    if replace_dropped_sources(&mut json) {
        mark(&mut json, "a `void` partition field whose column was dropped")?;
    }
    if let Ok(table) = serde_json::from_value(json.clone()) {
        return Some(table);
    }
    if json["format-version"] != 2 {
        return None;
    }
    mark(&mut json, "default values but format version 2")?;
    (json["format-version"], json["next-row-id"]) = (3.into(), 0.into());
    serde_json::from_value(json).ok()
}

/// Version 1 keeps a dropped partition field as `void`, even once its column is gone. Any column gives the same
/// NULLs. Returns whether the current spec has such a field.
fn replace_dropped_sources(json: &mut Json) -> bool {
    let mut schemas = json["schemas"].as_array().into_iter().flatten();
    let current = schemas.find(|schema| schema["schema-id"] == json["current-schema-id"]);
    let Some(schema) = current.and_then(|schema| Schema::deserialize(schema).ok()) else { return false };
    let (spec_id, mut is_replaced) = (json["default-spec-id"].clone(), false);
    for spec in each_mut(json, "partition-specs").filter(|spec| spec["spec-id"] == spec_id) {
        for field in each_mut(spec, "fields").filter(|field| field["transform"] == "void") {
            if i32::deserialize(&field["source-id"]).is_ok_and(|id| schema.field_by_id(id).is_none()) {
                field["source-id"] = schema.highest_field_id().into();
                is_replaced = true;
            }
        }
    }
    is_replaced
}

fn each_mut<'a>(json: &'a mut Json, key: &str) -> impl Iterator<Item = &'a mut Json> + use<'a> {
    json.get_mut(key).and_then(Json::as_array_mut).into_iter().flatten()
}

/// The first mark stays.
fn mark(json: &mut Json, why: &str) -> Option<()> {
    let mark = format!("{} {why}", json["format-version"]);
    let properties = json.as_object_mut()?.entry("properties").or_insert_with(|| json!({}));
    properties.as_object_mut()?.entry(REPAIR).or_insert(mark.into());
    Some(())
}

fn mark_of(metadata: &TableMetadata) -> Option<(u8, &str)> {
    let (version, why) = metadata.properties().get(REPAIR)?.split_once(' ')?;
    Some((version.parse().ok()?, why))
}

pub(super) fn stated_version(metadata: &TableMetadata) -> u8 {
    mark_of(metadata).map_or(metadata.format_version() as u8, |(version, _)| version)
}

pub(super) fn check_changeable(metadata: &TableMetadata) -> Result<()> {
    match mark_of(metadata) {
        Some((_, why)) => Err(Error::unsupported(format!("the table has {why}, so linn can only read it"))),
        None => Ok(()),
    }
}

/// The library says only that the text fits no format version. This looks for the reason.
pub(super) fn explain(bytes: &[u8], error: &serde_json::Error) -> Error {
    let Ok(json) = serde_json::from_slice::<Json>(bytes) else {
        return Error::storage(format!("it is not JSON: {error}"));
    };
    let each = |key: &str| json[key].as_array().into_iter().flatten();
    if let Some(version) = json["format-version"].as_u64().filter(|version| *version > 3) {
        Error::unsupported(format!("linn does not read Iceberg format version {version}"))
    } else if let Some(refusal) = each("schemas").chain([&json["schema"]]).find_map(refuse_type) {
        refusal
    } else if each("snapshots").any(|snapshot| snapshot.get("manifests").is_some()) {
        Error::unsupported("linn does not read snapshots that have no manifest list")
    } else {
        Error::storage(format!("it is not valid Iceberg metadata: {error}"))
    }
}

fn refuse_type(json: &Json) -> Option<Error> {
    if let Some(name) = json.as_str() {
        return serde_json::from_value::<Type>(json.clone()).is_err().then(|| types::unreadable(name));
    }
    let members = json["fields"].as_array().into_iter().flatten().map(|field| &field["type"]);
    members.chain(["element", "key", "value"].iter().filter_map(|key| json.get(key))).find_map(refuse_type)
}

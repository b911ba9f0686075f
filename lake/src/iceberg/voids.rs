//! Partition fields that were dropped under format version 1, which keeps them in the spec as `void`.
//!
//! They stay through an upgrade. Whenever the library builds metadata it checks the current spec as if it were
//! new, and refuses a `void` field that has its column's name. So such a spec is set aside while it builds.

use iceberg::spec::{TableMetadata, Transform};
use linn_common::{Error, Result};
use serde_json::json;

/// The id of the spec that stands in. It is below every real one, so it does not change what id comes next.
const STAND_IN: i32 = -2;

pub(super) fn has_any(table: &TableMetadata) -> bool {
    table.default_partition_spec().fields().iter().any(|field| field.transform == Transform::Void)
}

/// A copy that the library can build on.
pub(super) fn set_aside(table: &TableMetadata) -> Result<TableMetadata> {
    if has_any(table) { with_default_spec(table, STAND_IN) } else { Ok(table.clone()) }
}

/// Gives what was built on [`set_aside`]`(base)` the spec of `base` again.
pub(super) fn put_back(built: TableMetadata, base: &TableMetadata) -> Result<TableMetadata> {
    match built.default_partition_spec_id() {
        STAND_IN => with_default_spec(&built, base.default_partition_spec_id()),
        _ => Ok(built),
    }
}

fn with_default_spec(table: &TableMetadata, id: i32) -> Result<TableMetadata> {
    let changed = serde_json::to_value(table).and_then(|mut json| {
        json["default-spec-id"] = id.into();
        if let Some(specs) = json["partition-specs"].as_array_mut() {
            specs.retain(|spec| spec["spec-id"] != STAND_IN);
            specs.extend((id == STAND_IN).then(|| json!({"spec-id": id, "fields": []})));
        }
        serde_json::from_value(json)
    });
    changed
        .map_err(|error| Error::invalid(format!("the table's partition spec does not allow that: {error}")))
}

//! Commits in the form that Iceberg's Java servers take.
//!
//! They are stricter than the `iceberg` crate. A new partition spec must come with ids. And "the one added last"
//! means nothing if that schema, spec, order or view version was there before, so then its id must be given.

use iceberg::spec::{TableMetadata, ViewMetadata};
use iceberg::{TableRequirement, TableUpdate};
use linn_common::Result;
use serde_json::{Value as Json, json};

use super::messages::{encode, identifier};
use crate::catalog::{Ident, TableCommit, Versioned};
use crate::iceberg::metadata;

const LAST_ADDED: i32 = -1;

/// Whether [`table_commit`] needs the table's metadata.
pub(super) fn redefines(commit: &TableCommit) -> bool {
    use TableUpdate::{AddSchema, AddSortOrder, AddSpec};
    commit
        .updates
        .iter()
        .any(|update| matches!(update, AddSchema { .. } | AddSpec { .. } | AddSortOrder { .. }))
}

/// A commit adds at most one schema, spec and order, and makes each the current one.
pub(super) fn table_commit(commit: &TableCommit, base: Option<&Versioned<TableMetadata>>) -> Result<Json> {
    let TableCommit { ident, mut requirements, mut updates } = commit.clone();
    if redefines(commit) {
        let new = metadata::apply(base, updates.clone())?;
        let (spec, order) = (new.default_partition_spec(), new.default_sort_order_id());
        let old = base.map(|base| &base.metadata);
        for update in &mut updates {
            match (update, old) {
                (TableUpdate::AddSpec { spec: added }, _) => {
                    *added = spec.as_ref().clone().into_unbound();
                    // The ids were chosen from these.
                    requirements.extend(old.into_iter().flat_map(|old| {
                        let last_assigned_partition_id = old.last_partition_id();
                        [
                            TableRequirement::LastAssignedPartitionIdMatch { last_assigned_partition_id },
                            TableRequirement::DefaultSpecIdMatch {
                                default_spec_id: old.default_partition_spec_id(),
                            },
                        ]
                    }));
                }
                (TableUpdate::SetCurrentSchema { schema_id }, Some(old)) => {
                    *schema_id = old
                        .schema_by_id(new.current_schema_id())
                        .map_or(LAST_ADDED, |known| known.schema_id());
                }
                (TableUpdate::SetDefaultSpec { spec_id }, Some(old)) => {
                    *spec_id =
                        old.partition_spec_by_id(spec.spec_id()).map_or(LAST_ADDED, |known| known.spec_id());
                }
                (TableUpdate::SetDefaultSortOrder { sort_order_id }, Some(old)) => {
                    *sort_order_id =
                        old.sort_order_by_id(order).map_or(LAST_ADDED.into(), |known| known.order_id);
                }
                _ => {}
            }
        }
    }
    Ok(
        json!({"identifier": identifier(&ident), "requirements": encode(requirements)?, "updates": encode(updates)?}),
    )
}

pub(super) fn replaced_view(ident: &Ident, old: &ViewMetadata, new: &ViewMetadata) -> Result<Json> {
    let mut updates = Vec::new();
    let mut version_id = new.current_version_id();
    if old.version_by_id(version_id).is_none() {
        let mut version = encode(new.current_version().as_ref())?;
        if old.schema_by_id(new.current_version().schema_id()).is_none() {
            updates.push(json!({"action": "add-schema", "schema": encode(new.current_schema().as_ref())?}));
            version["schema-id"] = LAST_ADDED.into();
        }
        updates.push(json!({"action": "add-view-version", "view-version": version}));
        version_id = LAST_ADDED;
    }
    updates.push(json!({"action": "set-current-view-version", "view-version-id": version_id}));
    if !new.properties().is_empty() {
        updates.push(json!({"action": "set-properties", "updates": new.properties()}));
    }
    let requirements = [json!({"type": "assert-view-uuid", "uuid": new.uuid().to_string()})];
    Ok(json!({"identifier": identifier(ident), "requirements": requirements, "updates": updates}))
}

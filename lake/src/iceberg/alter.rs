//! Commits changes to a table's metadata that touch no data file.

use std::sync::Arc;

use async_trait::async_trait;
use iceberg::TableRequirement;
use iceberg::spec::{self, TableMetadata};
use linn_common::{Error, Result};
use parking_lot::Mutex;

use super::commit::{Attempt, Draft, Operation, Tally, new_snapshot_id, on_snapshot};
use super::statistics::NewRows;
use super::{IcebergTable, ddl, evolve, ref_changes, refs};
use crate::{Alteration, BranchMove, Moved, RefKind};

pub(crate) enum Change {
    Alteration(Alteration),
    Move(BranchMove),
}

pub(crate) struct Alter {
    table: Arc<IcebergTable>,
    change: Change,
    /// Where the last attempt took its branch.
    pub moved: Arc<Mutex<Option<Moved>>>,
}

impl Alter {
    pub fn new(table: Arc<IcebergTable>, change: Change) -> Self {
        Self { table, change, moved: Arc::default() }
    }

    async fn alter(
        &self,
        base: &TableMetadata,
        alteration: &Alteration,
        attempt: &mut Attempt,
    ) -> Result<()> {
        match alteration {
            Alteration::SetRef { kind, name, snapshot_id, if_exists, must_exist, retention } => {
                let Some(old) =
                    ref_changes::begin_set(base, (*kind, name), *if_exists, *must_exist, attempt)?
                else {
                    return Ok(());
                };
                let id = match (snapshot_id.or(base.current_snapshot_id()), kind) {
                    (Some(id), _) => refs::by_id(base, id)?.snapshot_id(),
                    (None, RefKind::Tag) => return Err(Error::invalid("the table has no snapshot to tag")),
                    (None, RefKind::Branch) => self.add_empty_snapshot(base, name, attempt).await?,
                };
                attempt.updates.push(ref_changes::set(name, id, old, retention)?);
            }
            Alteration::DropRef { kind, name, if_exists } => {
                ref_changes::drop(base, (*kind, name), *if_exists, attempt)?
            }
            Alteration::Columns(changes) => {
                let last_assigned_field_id = base.last_column_id();
                attempt.requirements.extend([
                    TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id },
                    TableRequirement::DefaultSpecIdMatch {
                        default_spec_id: base.default_partition_spec_id(),
                    },
                    TableRequirement::DefaultSortOrderIdMatch {
                        default_sort_order_id: base.default_sort_order_id(),
                    },
                ]);
                if base.snapshots().len() == 0 {
                    // More is allowed while there are no rows.
                    attempt.requirements.push(on_snapshot(base));
                }
                attempt.updates = evolve::updates(base, changes)?;
            }
            other => {
                let last_assigned_partition_id = base.last_partition_id();
                attempt.requirements.extend([
                    TableRequirement::DefaultSpecIdMatch {
                        default_spec_id: base.default_partition_spec_id(),
                    },
                    TableRequirement::LastAssignedPartitionIdMatch { last_assigned_partition_id },
                ]);
                attempt.updates = ddl::alter(base, other)?;
            }
        }
        Ok(())
    }

    /// A branch must point at a snapshot, also if nothing has been written.
    async fn add_empty_snapshot(
        &self,
        base: &TableMetadata,
        branch: &str,
        attempt: &mut Attempt,
    ) -> Result<i64> {
        if base.snapshot_for_ref(branch).is_some() {
            return Err(Error::invalid("the table has no current snapshot to move the branch to"));
        }
        let (table, id) = (Arc::new(self.table.empty_branch(branch)?), new_snapshot_id());
        let draft = Draft::new(&table, base, id, "empty")?;
        let summary = Tally::default().summary(spec::Operation::Append, &[], None);
        let finished = draft.finish(Vec::new(), summary, NewRows::default(), attempt).await;
        attempt.written.extend(draft.into_written());
        finished.map(|()| id)
    }
}

#[async_trait]
impl Operation for Alter {
    async fn prepare(&self, base: &TableMetadata, attempt: &mut Attempt) -> Result<()> {
        match &self.change {
            Change::Alteration(alteration) => self.alter(base, alteration, attempt).await?,
            Change::Move(wanted) => {
                *self.moved.lock() = Some(ref_changes::move_branch(base, wanted, attempt)?)
            }
        }
        Ok(())
    }
}

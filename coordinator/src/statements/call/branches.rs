//! Procedures that point a branch at another snapshot. They make no snapshot, and lose none.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use arrow::datatypes::DataType;
use linn_common::{Error, Result};
use linn_lake::{AsOf, BranchMove};

use super::{Arguments, Invocation, Kind, Procedure, TABLE, numbers};
use crate::names::Access;

const MOVED: &[(&str, DataType)] =
    &[("previous_snapshot_id", DataType::Int64), ("current_snapshot_id", DataType::Int64)];

pub(super) const ROLLBACK_TO_SNAPSHOT: Procedure = Procedure {
    name: "rollback_to_snapshot",
    parameters: &[TABLE, ("snapshot_id", Kind::Integer)],
    columns: MOVED,
    run: |call| Box::pin(rollback_to_snapshot(call)),
};

pub(super) const ROLLBACK_TO_TIMESTAMP: Procedure = Procedure {
    name: "rollback_to_timestamp",
    parameters: &[TABLE, ("timestamp", Kind::Time)],
    columns: MOVED,
    run: |call| Box::pin(rollback_to_timestamp(call)),
};

pub(super) const SET_CURRENT_SNAPSHOT: Procedure = Procedure {
    name: "set_current_snapshot",
    parameters: &[TABLE, ("snapshot_id", Kind::Integer), ("ref", Kind::Text)],
    columns: MOVED,
    run: |call| Box::pin(set_current_snapshot(call)),
};

pub(super) const FAST_FORWARD: Procedure = Procedure {
    name: "fast_forward",
    parameters: &[TABLE, ("branch", Kind::Text), ("to", Kind::Text)],
    columns: &[
        ("branch_updated", DataType::Utf8View),
        ("previous_ref", DataType::Int64),
        ("updated_ref", DataType::Int64),
    ],
    run: |call| Box::pin(fast_forward(call)),
};

async fn rollback_to_snapshot(call: &Invocation<'_>) -> Result<Vec<ArrayRef>> {
    let id = call.arguments.required("snapshot_id", Arguments::integer)?;
    move_branch(call, BranchMove::RollbackTo(id)).await
}

async fn rollback_to_timestamp(call: &Invocation<'_>) -> Result<Vec<ArrayRef>> {
    let time = call.arguments.required("timestamp", Arguments::microseconds)?;
    move_branch(call, BranchMove::RollbackToTime(time)).await
}

async fn set_current_snapshot(call: &Invocation<'_>) -> Result<Vec<ArrayRef>> {
    let to = match (call.arguments.integer("snapshot_id"), call.arguments.text("ref")) {
        (Some(id), None) => AsOf::Snapshot(id),
        (None, Some(name)) => AsOf::Ref(name),
        _ => return Err(Error::invalid("set_current_snapshot needs either `snapshot_id` or `ref`")),
    };
    move_branch(call, BranchMove::SetCurrent(to)).await
}

async fn fast_forward(call: &Invocation<'_>) -> Result<Vec<ArrayRef>> {
    let branch = call.arguments.required("branch", Arguments::text)?;
    let to = call.arguments.required("to", Arguments::text)?;
    let mut columns = move_branch(call, BranchMove::FastForward { branch: branch.clone(), to }).await?;
    columns.insert(0, Arc::new(StringViewArray::from_iter_values([branch])));
    Ok(columns)
}

async fn move_branch(call: &Invocation<'_>, to: BranchMove) -> Result<Vec<ArrayRef>> {
    let table = call.table(Access::Write).await?;
    let moved = call.planner.engine.warehouse.move_branch(&table, to).await?;
    Ok(numbers([moved.previous, Some(moved.current)]))
}

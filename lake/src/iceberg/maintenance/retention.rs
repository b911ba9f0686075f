//! Which snapshots and references a retention policy lets go, by the rules of Iceberg's specification.
//!
//! A branch's own settings beat the statement's, which beat the table's properties.

use std::collections::{BTreeMap, HashSet};

use iceberg::spec::{MAIN_BRANCH, Snapshot, SnapshotReference, SnapshotRetention, TableMetadata};
use linn_common::{Error, Result};

use super::now_ms;
use crate::iceberg::commit::Policy;
use crate::iceberg::refs;
use crate::lease::Need;
use crate::maintenance::Retention;

pub(super) struct Verdict<'a> {
    pub kept: Vec<&'a Snapshot>,
    pub expired: Vec<&'a Snapshot>,
    /// Every tag and branch, as it was judged.
    pub refs: BTreeMap<String, SnapshotReference>,
    pub expired_refs: Vec<String>,
}

pub(super) fn judge<'a>(
    table: &'a TableMetadata,
    retention: &Retention,
    needs: &[Need],
) -> Result<Verdict<'a>> {
    let (policy, now, refs) = (Policy::of(table), now_ms(), refs::all(table)?);
    let older_than = retention
        .older_than_ms
        .map_or_else(|| policy.max_snapshot_age_ms().map(|age| now.saturating_sub(age)), Ok)?;
    let retain_last = retention.retain_last.map_or_else(|| policy.min_snapshots_to_keep(), Ok)?;
    let (mut kept, mut on_branch, mut expired_refs) = (HashSet::new(), HashSet::new(), Vec::new());
    for (name, reference) in &refs {
        let id = reference.snapshot_id;
        let (SnapshotRetention::Branch { max_ref_age_ms, .. } | SnapshotRetention::Tag { max_ref_age_ms }) =
            reference.retention;
        let age = table.snapshot_by_id(id).map_or(0, |snapshot| now.saturating_sub(snapshot.timestamp_ms()));
        if name != MAIN_BRANCH && age > max_ref_age_ms.map_or_else(|| policy.max_ref_age_ms(), Ok)? {
            expired_refs.push(name.clone());
            continue;
        }
        if retention.snapshot_ids.contains(&id) {
            return Err(Error::invalid(format!("snapshot {id} cannot expire while `{name}` points to it")));
        }
        kept.insert(id);
        if let SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } =
            reference.retention
        {
            let count = min_snapshots_to_keep.map_or(retain_last, i64::from);
            let older_than = max_snapshot_age_ms.map_or(older_than, |age| now.saturating_sub(age));
            let recent = (0..).zip(refs::ancestors(table, id));
            let recent = recent.take_while(|(position, snapshot)| {
                *position < count || snapshot.timestamp_ms() >= older_than
            });
            kept.extend(recent.map(|(_, snapshot)| snapshot.snapshot_id()));
            on_branch.extend(refs::ancestors(table, id).map(|snapshot| snapshot.snapshot_id()));
        }
    }
    if let Some(id) = retention.snapshot_ids.iter().find(|id| table.snapshot_by_id(**id).is_none()) {
        return Err(Error::unknown_object(format!("the table has no snapshot {id}")));
    }
    // A write is validated against each snapshot after its own.
    let start = |need: &Need| {
        need.snapshot_id.map_or(Some(0), |id| Some(table.snapshot_by_id(id)?.sequence_number()))
    };
    let first_write = needs.iter().filter(|need| need.file_prefix.is_some()).filter_map(start).min();
    let is_kept = |snapshot: &&Snapshot| {
        let id = snapshot.snapshot_id();
        let is_retained =
            kept.contains(&id) || (!on_branch.contains(&id) && snapshot.timestamp_ms() >= older_than);
        (is_retained && !retention.snapshot_ids.contains(&id))
            || needs.iter().any(|need| need.snapshot_id == Some(id))
            || first_write.is_some_and(|first| snapshot.sequence_number() > first)
    };
    let (kept, expired) = table.snapshots().map(AsRef::as_ref).partition(is_kept);
    Ok(Verdict { kept, expired, refs, expired_refs })
}

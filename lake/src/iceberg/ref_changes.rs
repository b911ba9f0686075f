//! Makes, moves and drops tags and branches. Each change requires that its name has not moved meanwhile.

use std::time::Duration;

use iceberg::spec::{MAIN_BRANCH, SnapshotReference, SnapshotRetention, TableMetadata};
use iceberg::{TableRequirement, TableUpdate};
use linn_common::{Error, Result};

use super::commit::Attempt;
use super::refs;
use crate::{AsOf, BranchMove, IfExists, Moved, Name, RefKind, Retention};

/// The tag or branch that has a name, and that the attempt will require to be unchanged.
fn claim(base: &TableMetadata, name: &str, attempt: &mut Attempt) -> Result<Option<SnapshotReference>> {
    let found = refs::all(base)?.remove(name);
    let snapshot_id = found.as_ref().map(|found| found.snapshot_id);
    attempt.requirements.push(TableRequirement::RefSnapshotIdMatch { r#ref: name.to_string(), snapshot_id });
    Ok(found)
}

/// What a tag or branch to be set has now, or `None` if it is to be left alone.
pub(super) fn begin_set(
    base: &TableMetadata,
    (kind, name): (RefKind, &str),
    if_exists: IfExists,
    must_exist: bool,
    attempt: &mut Attempt,
) -> Result<Option<SnapshotRetention>> {
    Name::quoted(name).check_storable()?;
    if name == MAIN_BRANCH && kind == RefKind::Tag {
        return Err(Error::invalid(format!("`{MAIN_BRANCH}` is a branch, not a tag")));
    }
    match (claim(base, name, attempt)?, if_exists) {
        (None, _) if must_exist => Err(refs::unknown(name, Some(kind), &refs::all(base)?)),
        (None, _) if kind == RefKind::Tag => Ok(Some(SnapshotRetention::Tag { max_ref_age_ms: None })),
        (None, _) => Ok(Some(SnapshotRetention::branch(None, None, None))),
        (Some(_), IfExists::Skip) => Ok(None),
        (Some(found), IfExists::Fail) => {
            Err(Error::already_exists(format!("{} `{name}` already exists", refs::kind_of(&found))))
        }
        (Some(found), IfExists::Replace) => {
            refs::check_kind(name, &found, kind).map(|()| Some(found.retention))
        }
    }
}

/// What `asked` leaves open stays as it is in `retention`.
pub(super) fn set(
    name: &str,
    snapshot_id: i64,
    mut retention: SnapshotRetention,
    asked: &Retention,
) -> Result<TableUpdate> {
    let too_little = || Error::invalid("a retention must be more than zero");
    let millis =
        |age: Option<Duration>| match age.map(|age| i64::try_from(age.as_millis()).unwrap_or(i64::MAX)) {
            Some(0) => Err(too_little()),
            millis => Ok(millis),
        };
    match &mut retention {
        SnapshotRetention::Tag { .. } if asked.snapshots.is_some() || asked.snapshot_age.is_some() => {
            return Err(Error::invalid(
                "a tag keeps one snapshot, so only a branch has a snapshot retention",
            ));
        }
        SnapshotRetention::Tag { max_ref_age_ms } => {
            *max_ref_age_ms = millis(asked.ref_age)?.or(*max_ref_age_ms)
        }
        SnapshotRetention::Branch { .. } if asked.snapshots == Some(0) => return Err(too_little()),
        SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, max_ref_age_ms } => {
            let snapshots = asked.snapshots.map(|count| i32::try_from(count).unwrap_or(i32::MAX));
            *min_snapshots_to_keep = snapshots.or(*min_snapshots_to_keep);
            *max_snapshot_age_ms = millis(asked.snapshot_age)?.or(*max_snapshot_age_ms);
            *max_ref_age_ms = millis(asked.ref_age)?.or(*max_ref_age_ms);
        }
    }
    Ok(TableUpdate::SetSnapshotRef {
        ref_name: name.to_string(),
        reference: SnapshotReference::new(snapshot_id, retention),
    })
}

pub(super) fn drop(
    base: &TableMetadata,
    (kind, name): (RefKind, &str),
    if_exists: bool,
    attempt: &mut Attempt,
) -> Result<()> {
    if name == MAIN_BRANCH {
        return Err(Error::invalid(format!("the branch `{MAIN_BRANCH}` cannot be dropped")));
    }
    match claim(base, name, attempt)? {
        None if if_exists => Ok(()),
        None => Err(refs::unknown(name, Some(kind), &refs::all(base)?)),
        Some(found) => {
            attempt.updates.push(TableUpdate::RemoveSnapshotRef { ref_name: name.to_string() });
            refs::check_kind(name, &found, kind)
        }
    }
}

pub(super) fn move_branch(base: &TableMetadata, wanted: &BranchMove, attempt: &mut Attempt) -> Result<Moved> {
    let name = match wanted {
        BranchMove::FastForward { branch, .. } => branch.as_str(),
        _ => MAIN_BRANCH,
    };
    let retention = begin_set(base, (RefKind::Branch, name), IfExists::Replace, false, attempt)?;
    let previous = base.snapshot_for_ref(name).map(|head| head.snapshot_id());
    let mut past = previous.into_iter().flat_map(|head| refs::ancestors(base, head));
    let snapshot_of = |as_of: &AsOf| {
        let found = refs::find(base, as_of)?.0.map(|snapshot| snapshot.snapshot_id());
        found.ok_or_else(|| Error::invalid(format!("the branch `{MAIN_BRANCH}` has no snapshot")))
    };
    let current = match wanted {
        BranchMove::SetCurrent(as_of) => snapshot_of(as_of)?,
        BranchMove::RollbackTo(id) => {
            refs::by_id(base, *id)?;
            if !past.any(|ancestor| ancestor.snapshot_id() == *id) {
                return Err(Error::invalid(format!(
                    "snapshot {id} is not an ancestor of the current one; `set_current_snapshot` goes to any"
                )));
            }
            *id
        }
        BranchMove::RollbackToTime(micros) => {
            let found = past.find(|ancestor| ancestor.timestamp_ms().saturating_mul(1000) < *micros);
            let missing = || {
                Error::unknown_object(format!(
                    "the table has no snapshot from before {}",
                    refs::time(*micros)
                ))
            };
            found.ok_or_else(missing)?.snapshot_id()
        }
        BranchMove::FastForward { to, .. } => {
            let target = snapshot_of(&AsOf::Ref(to.clone()))?;
            if previous.is_some_and(|head| {
                refs::ancestors(base, target).all(|ancestor| ancestor.snapshot_id() != head)
            }) {
                return Err(Error::invalid(format!(
                    "`{name}` has changes that `{to}` lacks, so it cannot be fast-forwarded"
                )));
            }
            target
        }
    };
    if let Some(retention) = retention.filter(|_| previous != Some(current)) {
        attempt.updates.push(set(name, current, retention, &Retention::default())?);
    }
    Ok(Moved { previous, current })
}

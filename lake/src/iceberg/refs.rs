//! Finds snapshots: by tag, branch, id, time or descent.

use std::collections::BTreeMap;

use chrono::DateTime;
use iceberg::spec::{FormatVersion, MAIN_BRANCH, SnapshotRef, SnapshotReference, TableMetadata};
use linn_common::{Error, Result, did_you_mean};
use serde::Deserialize;

use crate::{AsOf, RefKind};

/// The tags and branches, which the library shows only in the metadata's JSON form.
pub(crate) fn all(metadata: &TableMetadata) -> Result<BTreeMap<String, SnapshotReference>> {
    // Version 1 is written without them.
    let upgraded;
    let metadata = match metadata.format_version() {
        FormatVersion::V1 => {
            let builder = metadata.clone().into_builder(None).upgrade_format_version(FormatVersion::V2);
            upgraded = builder.and_then(|builder| builder.build()).map_err(super::invalid)?.metadata;
            &upgraded
        }
        _ => metadata,
    };
    let refs = serde_json::to_vec(metadata).and_then(|json| parse(&json));
    refs.map_err(|error| Error::internal(format!("cannot list tags and branches: {error}")))
}

pub(super) fn parse(metadata: &[u8]) -> serde_json::Result<BTreeMap<String, SnapshotReference>> {
    #[derive(Deserialize)]
    struct Refs {
        refs: Option<BTreeMap<String, SnapshotReference>>,
    }
    Ok(serde_json::from_slice::<Refs>(metadata)?.refs.unwrap_or_default())
}

/// The snapshot `id` and those before it, newest first, as far as they have not expired.
pub(crate) fn ancestors(metadata: &TableMetadata, id: i64) -> impl Iterator<Item = &SnapshotRef> {
    let parent = |snapshot: &&SnapshotRef| metadata.snapshot_by_id(snapshot.parent_snapshot_id()?);
    // Corrupt metadata could hold a cycle.
    std::iter::successors(metadata.snapshot_by_id(id), parent).take(metadata.snapshots().len())
}

pub(super) fn kind_of(reference: &SnapshotReference) -> RefKind {
    if reference.is_branch() { RefKind::Branch } else { RefKind::Tag }
}

/// The snapshot, and the branch if that is what was named. Only the main branch can be without a snapshot.
pub(super) fn find<'a>(
    metadata: &'a TableMetadata,
    as_of: &AsOf,
) -> Result<(Option<&'a SnapshotRef>, Option<String>)> {
    let (name, wanted) = match as_of {
        AsOf::Snapshot(id) => return Ok((Some(by_id(metadata, *id)?), None)),
        AsOf::Time(micros) => return Ok((Some(by_time(metadata, *micros)?), None)),
        AsOf::Ref(name) => (name, None),
        AsOf::Tag(name) => (name, Some(RefKind::Tag)),
        AsOf::Branch(name) => (name, Some(RefKind::Branch)),
    };
    if name == MAIN_BRANCH && wanted != Some(RefKind::Tag) {
        return Ok((metadata.current_snapshot(), Some(name.clone())));
    }
    let refs = all(metadata)?;
    match (refs.get(name), name.parse()) {
        (None, Ok(id)) if wanted.is_none() => Ok((Some(by_id(metadata, id)?), None)),
        (None, _) => Err(unknown(name, wanted, &refs)),
        (Some(found), _) => {
            wanted.map_or(Ok(()), |wanted| check_kind(name, found, wanted))?;
            Ok((Some(by_id(metadata, found.snapshot_id)?), found.is_branch().then(|| name.clone())))
        }
    }
}

pub(super) fn by_id(metadata: &TableMetadata, id: i64) -> Result<&SnapshotRef> {
    metadata
        .snapshot_by_id(id)
        .ok_or_else(|| Error::unknown_object(format!("the table has no snapshot {id}; it may have expired")))
}

/// By the log of what was current when, since a rollback makes that differ from when snapshots were made.
pub(super) fn by_time(metadata: &TableMetadata, micros: i64) -> Result<&SnapshotRef> {
    let log = metadata.history();
    match log.iter().rev().find(|entry| entry.timestamp_ms <= micros.div_euclid(1000)) {
        Some(entry) => by_id(metadata, entry.snapshot_id),
        None => {
            let first = log.first().map(|first| {
                format!("; its history starts at {}", time(first.timestamp_ms.saturating_mul(1000)))
            });
            Err(Error::unknown_object(format!(
                "the table has no snapshot from {} or before{}",
                time(micros),
                first.unwrap_or_default()
            )))
        }
    }
}

pub(super) fn time(micros: i64) -> String {
    DateTime::from_timestamp_micros(micros).map_or_else(|| micros.to_string(), |time| time.to_string())
}

pub(super) fn unknown(
    name: &str,
    wanted: Option<RefKind>,
    refs: &BTreeMap<String, SnapshotReference>,
) -> Error {
    let kind = wanted.map_or_else(|| "tag or branch".to_string(), |kind| kind.to_string());
    Error::unknown_object(format!("the table has no {kind} `{name}`{}", did_you_mean(name, refs.keys())))
}

pub(super) fn check_kind(name: &str, found: &SnapshotReference, wanted: RefKind) -> Result<()> {
    match kind_of(found) {
        kind if kind == wanted => Ok(()),
        kind => Err(Error::invalid(format!("`{name}` is a {kind}, not a {wanted}"))),
    }
}

//! What a table's history takes up, and how fast it grows.

use iceberg::spec::Snapshot;
use linn_common::Result;

use super::now_ms;
use super::reach::Reach;
use super::retention::judge;
use crate::iceberg::table::summary_count;
use crate::iceberg::{IcebergTable, refs};
use crate::maintenance::{Crew, FileKind, FoundFile, HistoryCost, Retention};
use crate::write::Target;

const DAY_MS: i64 = 86_400_000;
const DAYS_AVERAGED: i64 = 7;

pub(crate) async fn history_cost(
    target: &Target,
    retention: &Retention,
    crew: &dyn Crew,
) -> Result<HistoryCost> {
    let (table, metadata) = (&target.table, target.table.metadata());
    let verdict = judge(metadata, retention, &[])?;
    let expirable_snapshots = verdict.expired.len() as u64;
    let bytes = |files: Vec<FoundFile>| files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.bytes));
    let mut reach = Reach::new(table, crew);
    let mut current = reach.add(metadata, Vec::from_iter(table.snapshot())).await?;
    let of_metadata = |file: &mut FoundFile| {
        matches!(file.kind, FileKind::Manifest | FileKind::ManifestList | FileKind::Statistics)
    };
    let metadata_bytes = bytes(current.extract_if(.., of_metadata).collect());
    let (content_bytes, rewritten_bytes_per_day) = (bytes(current), rewritten_per_day(table));
    let kept_bytes = bytes(reach.add(metadata, verdict.kept).await?);
    let expirable_bytes = bytes(reach.add(metadata, verdict.expired).await?);
    Ok(HistoryCost {
        snapshots: metadata.snapshots().len() as u64,
        current_bytes: content_bytes.saturating_add(metadata_bytes),
        history_bytes: kept_bytes.saturating_add(expirable_bytes),
        rewritten_bytes_per_day,
        rewritten_share_per_day: (content_bytes > 0)
            .then(|| rewritten_bytes_per_day as f64 / content_bytes as f64),
        expirable_snapshots,
        expirable_bytes,
    })
}

/// Over the last week, or as much of it as the branch's history covers, but over at least a day.
fn rewritten_per_day(table: &IcebergTable) -> u64 {
    let Some(head) = table.snapshot().map(Snapshot::snapshot_id) else { return 0 };
    let now = now_ms();
    let (mut bytes, mut period) = (0_u64, DAY_MS);
    for snapshot in refs::ancestors(table.metadata(), head) {
        let age = now.saturating_sub(snapshot.timestamp_ms());
        period = period.max(age.min(DAYS_AVERAGED * DAY_MS));
        if age <= DAYS_AVERAGED * DAY_MS {
            bytes = bytes.saturating_add(summary_count(snapshot, "removed-files-size").unwrap_or(0));
        }
    }
    (bytes as f64 * (DAY_MS as f64 / period as f64)) as u64
}

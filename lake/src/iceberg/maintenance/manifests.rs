//! Rewrites manifests so that each covers a narrow range of partitions, and a scan can pass over most of them.

use std::cmp::Ordering;
use std::sync::Arc;

use async_trait::async_trait;
use iceberg::spec::{self, TableMetadata};
use itertools::Itertools;
use linn_common::{Error, Result};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::iceberg::commit::{Attempt, Draft, Operation, Policy, Tally, new_snapshot_id};
use crate::iceberg::manifest::ManifestFile;
use crate::iceberg::manifest_writer::Entry;
use crate::iceberg::scan::Selected;
use crate::iceberg::statistics::NewRows;
use crate::iceberg::{IcebergTable, values};
use crate::maintenance::RewrittenManifests;
use crate::prune::Predicate;
use crate::write::Target;

struct RewriteManifests<'a> {
    table: &'a Arc<IcebergTable>,
    spec_id: i32,
    snapshot_id: i64,
    file_prefix: String,
    /// The manifests that were read at the start, and those written for them. They outlast an attempt, so that
    /// a table which gets a commit every second can have its manifests rewritten too.
    done: tokio::sync::Mutex<Option<(Vec<ManifestFile>, Vec<ManifestFile>)>>,
    written: Mutex<Vec<String>>,
}

pub(crate) async fn rewrite_manifests(target: &Target, spec_id: Option<i32>) -> Result<RewrittenManifests> {
    let table = &target.table;
    table.check_writable()?;
    let spec_id = spec_id.unwrap_or(table.metadata().default_partition_spec_id());
    if table.metadata().partition_spec_by_id(spec_id).is_none() {
        return Err(Error::unknown_object(format!(
            "`{}` has no partition spec {spec_id}",
            target.premise.ident
        )));
    }
    let operation = RewriteManifests {
        table,
        spec_id,
        snapshot_id: new_snapshot_id(),
        file_prefix: Uuid::new_v4().simple().to_string(),
        done: Default::default(),
        written: Mutex::default(),
    };
    let _pin = target.lease.pin_write(table, &operation.file_prefix, true);
    let outcome = target.commit(&operation).await;
    if outcome.as_ref().is_err_and(|failure| !failure.may_have_committed) {
        table.files.storage.discard(&operation.written.into_inner()).await;
    }
    outcome.map_err(|failure| target.explain("rewrite the manifests of", failure))?;
    let (old, new) = operation.done.into_inner().unwrap_or_default();
    Ok(RewrittenManifests { removed: old.len() as u64, added: new.len() as u64 })
}

#[async_trait]
impl Operation for RewriteManifests<'_> {
    async fn prepare(&self, base: &TableMetadata, attempt: &mut Attempt) -> Result<()> {
        let draft = || Draft::new(self.table, base, self.snapshot_id, &self.file_prefix);
        let (lasting, own) = (draft()?, draft()?);
        let mut list = own.inherited().await?;
        let mut done = self.done.lock().await;
        if done.as_ref().is_none_or(|(old, _)| old.iter().any(|old| !list.contains(old))) {
            let outdated = std::mem::take(&mut *self.written.lock());
            self.table.files.storage.discard(&outdated).await;
            let rewritten = self.rewrite(&lasting, &list).await;
            *self.written.lock() = lasting.into_written();
            *done = Some(rewritten?);
        }
        let Some((old, new)) = done.as_ref().filter(|(old, _)| !old.is_empty()) else { return Ok(()) };
        list.retain(|entry| !old.contains(entry));
        let amounts = [("created", new.len()), ("kept", list.len()), ("replaced", old.len())];
        let sequence_number = base.next_sequence_number();
        list.splice(..0, new.iter().map(|entry| ManifestFile { sequence_number, ..entry.clone() }));
        let mut summary = Tally::default().summary(spec::Operation::Replace, &list, own.parent);
        let amounts = amounts.map(|(what, count)| (format!("manifests-{what}"), count.to_string()));
        summary.additional_properties.extend(amounts);
        let finished = own.finish(list, summary, NewRows::default(), attempt).await;
        attempt.written.extend(own.into_written());
        finished
    }
}

impl RewriteManifests<'_> {
    /// The manifests that go, and those that come.
    async fn rewrite(
        &self,
        draft: &Draft<'_>,
        list: &[ManifestFile],
    ) -> Result<(Vec<ManifestFile>, Vec<ManifestFile>)> {
        let target_bytes = Policy::of(draft.base).manifest_bytes()?;
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for of_deletes in [false, true] {
            let is_wanted =
                |entry: &&ManifestFile| entry.spec_id == self.spec_id && entry.holds_deletes == of_deletes;
            let manifests = list.iter().filter(is_wanted).cloned().collect_vec();
            if let [only] = &manifests[..]
                && only.length as u64 / 2 < target_bytes
            {
                continue;
            }
            let (mut entries, mut bytes) = (Vec::new(), 0);
            for file in self.by_partition(draft.table.select(&Predicate::ANYTHING, &manifests).await?) {
                let entry = Entry::existing(&file, &draft.keys);
                bytes += entry.bytes();
                entries.push(entry);
                if bytes >= target_bytes {
                    new.extend(draft.write_manifests(&std::mem::take(&mut entries)).await?);
                    bytes = 0;
                }
            }
            new.extend(draft.write_manifests(&entries).await?);
            old.extend(manifests);
        }
        Ok((old, new))
    }

    fn by_partition<'a>(&self, mut files: Vec<Selected<'a>>) -> Vec<Selected<'a>> {
        let fields = self
            .table
            .metadata()
            .partition_spec_by_id(self.spec_id)
            .into_iter()
            .flat_map(|spec| spec.fields());
        let types = fields.map(|field| self.table.partition_type(field)).collect_vec();
        let compare = |a: &Selected, b: &Selected, at: usize| {
            let [a, b] = [a, b].map(|selected| {
                let bytes = selected.file().partition.get(at)?.as_deref()?;
                values::decode(bytes, types[at].as_ref()?).filter(|value| !value.is_nan())
            });
            a.partial_cmp(&b).filter(|order| order.is_ne())
        };
        files.sort_by(|a, b| (0..types.len()).find_map(|at| compare(a, b, at)).unwrap_or(Ordering::Equal));
        files
    }
}

//! Statements that send rows to sinks, from their start to their commit.
//!
//! ```text
//! Warehouse::begin_* ─▶ Write ─▶ a job fills its sinks ─▶ Write::next ─▶ Step::Done
//!                                 ▲                            │
//!                                 └──────── Step::Rewrite ─────┘
//! ```
//!
//! The caller only runs jobs. What their reports lead to, and whether a second job must copy the files that
//! lost rows, is decided here, and ends in one [`Change`] for the table's format to commit.

mod analysis;
mod change;
mod rewrite;
mod rows;
mod target;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::{Error, ErrorKind, PartitionField, Result, SortColumn};

pub use self::analysis::Analysis;
#[cfg(test)]
pub(crate) use self::analysis::sample;
pub(crate) use self::change::{Change, Guard, Matched, RowPolicy};
pub use self::change::{ChangeKind, Overwrite, Written};
pub use self::rewrite::Rewrite;
pub(crate) use self::target::{Target, to_the_end};
use crate::data::{self, ChangeSinkSpec, MetadataColumn, SinkReport, SinkSpec, TableSinkSpec};
use crate::iceberg::{Failure, NewSnapshot};
use crate::lease::Pin;
use crate::{PrunedScan, Table, storage};

const LINEAGE: [MetadataColumn; 2] = [MetadataColumn::RowId, MetadataColumn::LastSequenceNumber];

/// A write under way. Dropping it uncommitted removes its files, so its sinks must be stopped first.
pub struct Write {
    target: Target,
    name: String,
    stage: Stage,
    /// How data files are written, by whichever job.
    files: TableSinkSpec,
    partitioning: Vec<PartitionField>,
    sink: SinkSpec,
    /// As far as it is known.
    change: Change,
    rows: u64,
    /// Sinks may have written files that `change` does not list.
    has_unreported: AtomicBool,
    was_retried: bool,
    keeps_files: bool,
    pin: Arc<Pin>,
}

/// What the reports of the next job mean.
enum Stage {
    /// With `yields_name` (`IF NOT EXISTS`), losing the race for a new table's name is no error.
    Append {
        yields_name: bool,
    },
    Overwrite(Overwrite),
    /// The filters are those of the scan of the table.
    Change {
        table: Table,
        kind: ChangeKind,
        policy: RowPolicy,
        filters: Vec<Expr>,
    },
    Rewrite(Box<Rewrite>),
}

pub enum Step {
    /// The write is durable.
    Done(Written),
    /// [`Write::rewrite`] is to be run into the write's sink.
    Rewrite(Box<Write>),
}

impl Write {
    pub(crate) fn append(target: Target, yields_name: bool) -> Result<Self> {
        Self::new(target, Stage::Append { yields_name })
    }

    pub(crate) fn overwrite(target: Target, overwrite: Overwrite) -> Result<Self> {
        Self::new(target, Stage::Overwrite(overwrite))
    }

    pub(crate) fn change(target: Target, table: &Table, kind: ChangeKind) -> Result<Self> {
        let policy = target.table.row_policy(kind)?;
        let mut write =
            Self::new(target, Stage::Change { table: table.clone(), kind, policy, filters: Vec::new() })?;
        write.add_row_lineage();
        let table = (kind != ChangeKind::Delete).then(|| write.files.clone());
        write.sink = SinkSpec::Change(ChangeSinkSpec { table, key: Vec::new() });
        Ok(write)
    }

    /// Copies the files with these ids to new ones in `order`, of about `file_bytes` each.
    pub(crate) async fn compaction(
        target: Target,
        table: &Table,
        files: BTreeSet<i64>,
        order: Vec<SortColumn>,
        file_bytes: u64,
    ) -> Result<Self> {
        let scan = target.table.scan_files(&files).await?;
        let mut write = Self::append(target, false)?;
        write.add_row_lineage();
        let is_sorted = order.starts_with(&write.files.sort_order);
        write.change = Change { removed: files, is_sorted, is_compaction: true, ..Change::default() };
        write.files.sort_order = order;
        write.files.properties.insert(data::TARGET_FILE_BYTES.into(), file_bytes.to_string());
        let mut rewrite = write.rewrite_of(table.clone(), scan);
        if rewrite.partitioning.is_empty() {
            // Sorted files must not overlap, and only one sink can see to that.
            rewrite.bin(if write.files.sort_order.is_empty() { file_bytes } else { u64::MAX });
            write.sink = SinkSpec::Binned(write.copies());
        } else {
            write.sink = SinkSpec::Table(write.copies());
        }
        write.stage = Stage::Rewrite(Box::new(rewrite));
        Ok(write)
    }

    fn new(target: Target, stage: Stage) -> Result<Self> {
        let name = target.premise.ident.to_string();
        let files =
            target.table.sink_spec().map_err(|error| error.context(format!("cannot write to `{name}`")))?;
        Ok(Self {
            pin: target.lease.pin_write(&target.table, &files.file_prefix, !target.premise.creates_table()),
            partitioning: target.table.partitioning(),
            sink: SinkSpec::Table(files.clone()),
            target,
            name,
            stage,
            files,
            change: Change { is_sorted: true, ..Change::default() },
            rows: 0,
            has_unreported: false.into(),
            was_retried: false,
            keeps_files: false,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The types that the rows must have. For a new table they are the nearest to those asked for.
    pub fn schema(&self) -> &SchemaRef {
        &self.target.table.schema
    }

    pub fn partitioning(&self) -> &[PartitionField] {
        if self.sink.table().is_some() { &self.partitioning } else { &[] }
    }

    /// Each sink must get its rows in this order, which the files will claim.
    pub fn order(&self) -> &[SortColumn] {
        self.sink.table().map_or(&[], |files| &files.sort_order)
    }

    /// Whether the sink of this UPDATE or MERGE wants `_row_id` after the table's own columns.
    pub fn carries_row_ids(&self) -> bool {
        matches!(&self.sink, SinkSpec::Change(change) if change.table.is_some())
            && self.target.table.has_row_lineage()
    }

    pub fn sink(&self) -> &SinkSpec {
        self.has_unreported.store(true, Relaxed);
        &self.sink
    }

    /// The job to run, if it is not the statement's own.
    pub fn rewrite(&self) -> Option<&Rewrite> {
        match &self.stage {
            Stage::Rewrite(rewrite) => Some(rewrite),
            _ => None,
        }
    }

    /// Says that a change depends on no row that fails one of `read`, so that others may change such rows.
    pub fn set_read_filter(&mut self, read: Vec<Expr>) {
        if let Stage::Change { filters, .. } = &mut self.stage {
            *filters = read;
        }
    }

    /// Gives the columns by which an error names a row that is changed twice.
    pub fn name_rows_by(&mut self, key: Vec<usize>) {
        if let SinkSpec::Change(change) = &mut self.sink {
            change.key = key;
        }
    }

    /// Says that a job was run again, so that the files of its first attempt are looked for and removed.
    pub fn note_retry(&mut self) {
        self.was_retried = true;
    }

    /// Takes the reports of a job's sinks, and commits unless another job is needed.
    pub async fn next(mut self, reports: Vec<Vec<u8>>) -> Result<Step> {
        to_the_end(async move {
            let outcome = match self.absorb(reports).await {
                Ok(true) => {
                    self.has_unreported.store(true, Relaxed);
                    return Ok(Step::Rewrite(Box::new(self)));
                }
                Ok(false) => {
                    // A runtime that stops drops this task, perhaps after the catalog has taken the commit.
                    self.keeps_files = true;
                    self.publish().await
                }
                Err(error) => Err(error.into()),
            };
            self.keeps_files = outcome.as_ref().map_or_else(|failure| failure.may_have_committed, |_| true);
            if !self.keeps_files {
                let added: Vec<_> = self.change.added.iter().map(|file| file.path.clone()).collect();
                self.files.storage.discard(&added).await;
            }
            let yields_name = matches!(self.stage, Stage::Append { yields_name: true });
            let outcome = match outcome {
                Err(failure) if yields_name && failure.error.kind == ErrorKind::AlreadyExists => {
                    Ok(Written::default())
                }
                other => other.map_err(|failure| self.target.explain("write to", failure)),
            };
            drop(self);
            outcome.map(Step::Done)
        })
        .await
    }

    /// Adds what a job did to the change. Returns whether there is another job.
    async fn absorb(&mut self, reports: Vec<Vec<u8>>) -> Result<bool> {
        let is_sketched = self.sink.table().is_some_and(|files| files.sketched_columns > 0);
        let schema = is_sketched.then(|| self.schema().clone());
        let decoded = storage::blocking(move || {
            let reports = decode(&reports)?;
            Ok((schema.map(|schema| data::summarize(&schema, &reports)).transpose()?, reports))
        });
        let (columns, mut reports) = decoded.await?;
        self.change.added.extend(reports.iter_mut().flat_map(|report| std::mem::take(&mut report.files)));
        self.has_unreported.store(self.was_retried, Relaxed);
        if let Some(columns) = columns {
            self.rows = reports.iter().map(|report| report.rows).sum();
            (self.change.new_rows, self.change.columns) = (self.rows, columns);
        }
        let table = &self.target.table;
        match &self.stage {
            Stage::Append { .. } => {}
            Stage::Overwrite(Overwrite::Matching(filters)) => {
                self.change.removed = overwritten(table.matching_files(filters).await?)?;
                self.change.guard = Guard::Additions(filters.clone());
            }
            Stage::Overwrite(Overwrite::Dynamic) => {
                self.change.removed = overwritten(table.files_in_partitions(&self.change.added).await?)?;
                self.change.guard = Guard::Partitions;
            }
            Stage::Change { .. } => return self.remove_rows(reports).await,
            Stage::Rewrite(rewrite) => {
                // Files of the first job that the second has copied.
                let copied: HashSet<_> = rewrite.scan.splits.iter().map(|split| &split.path).collect();
                let spent = self.change.added.extract_if(.., |file| copied.contains(&file.path));
                let spent: Vec<_> = spent.map(|file| file.path).collect();
                self.files.storage.discard(&spent).await;
            }
        }
        Ok(false)
    }

    async fn publish(&self) -> Result<Written, Failure> {
        if self.was_retried {
            self.remove_strays().await;
        }
        if self.pin.has_lapsed() {
            self.check_files().await?;
        }
        let snapshot = NewSnapshot::new(&self.target.table, &self.change, &self.files).await;
        let snapshot = snapshot.inspect_err(|_| self.has_unreported.store(true, Relaxed))?;
        let outcome = self.target.commit(&snapshot).await;
        if outcome.as_ref().is_err_and(|failure| !failure.may_have_committed) {
            snapshot.discard().await;
        }
        outcome.map(|()| Written { rows: self.rows, ..snapshot.written() })
    }

    async fn remove_strays(&self) {
        let TableSinkSpec { storage, location, file_prefix, .. } = &self.files;
        let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        let reported: HashSet<_> = self.change.added.iter().map(|file| name(&file.path)).collect();
        let is_stray = |name: String| name.starts_with(file_prefix) && !reported.contains(&name);
        match storage.list(location).await {
            Ok(all) => {
                let strays = all.into_iter().map(|file| file.location).filter(|path| is_stray(name(path)));
                storage.discard(&strays.collect::<Vec<_>>()).await;
            }
            Err(error) => tracing::warn!(table = self.name, %error, "cannot look for the files of a retry"),
        }
    }

    /// While its pin was not to be seen, another process may have taken the write's files for orphans.
    async fn check_files(&self) -> Result<()> {
        let checks = self.change.added.iter().map(|file| async {
            match self.files.storage.stat(&file.path).await? {
                Some(_) => Ok(()),
                None => Err(Error::conflict(format!("`{}` was removed while the statement ran", file.path))),
            }
        });
        several(checks.collect()).await.map(drop)
    }

    fn add_row_lineage(&mut self) {
        if self.target.table.has_row_lineage() {
            let own = self.files.schema.fields().iter().cloned();
            let fields: Vec<_> = own.chain(LINEAGE.map(|column| column.field().into())).collect();
            self.files.schema = Arc::new(Schema::new(fields));
        }
    }

    fn rewrite_of(&self, table: Table, scan: PrunedScan) -> Rewrite {
        let metadata = if self.target.table.has_row_lineage() { LINEAGE.to_vec() } else { Vec::new() };
        Rewrite { table, scan, metadata, partitioning: self.partitioning.clone() }
    }

    /// How rows are written that the table's statistics know already.
    fn copies(&self) -> TableSinkSpec {
        TableSinkSpec { sketched_columns: 0, ..self.files.clone() }
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        let TableSinkSpec { storage, location, file_prefix, .. } = &self.files;
        if self.keeps_files {
            return;
        }
        if self.target.owns_folder() {
            storage.discard_folder(self.target.table.metadata().location());
        } else if self.has_unreported.load(Relaxed)
            && let Err(error) = storage.remove_named(location, &format!("{file_prefix}-"))
        {
            tracing::warn!(table = self.name, %error, "cannot remove the files of a failed write");
        }
    }
}

fn overwritten(matched: Matched) -> Result<BTreeSet<i64>> {
    match matched.in_part {
        None => Ok(matched.wholly),
        Some(file) => Err(Error::invalid(format!(
            "`{file}` may hold both rows that are to be overwritten and others; bring the table's files into \
             its current partitioning with `CALL system.rewrite_data_files` first"
        ))),
    }
}

/// Runs requests to storage, a number of them at a time. The results are in their order.
pub(crate) async fn several<T>(requests: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    const AT_ONCE: usize = 16;
    stream::iter(requests).buffered(AT_ONCE).try_collect().await
}

fn decode(reports: &[Vec<u8>]) -> Result<Vec<SinkReport>> {
    reports.iter().map(|report| SinkReport::from_bytes(report)).collect()
}

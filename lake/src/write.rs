//! Statements that send rows to sinks, from their start to their commit.
//!
//! A commit runs in a task of its own, so a client that goes away cannot leave it half done.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use linn_common::{Error, ErrorKind, PartitionField, Result, SortColumn};

use crate::catalog::Catalog;
use crate::data::{self, ColumnSummary, SinkReport, SinkSpec, WrittenFile};
use crate::iceberg::{self, Analyze, Append, Failure, IcebergTable, Operation, Premise};
use crate::lease::Lease;
use crate::{PrunedScan, storage};

/// ANALYZE reads about this many rows of a larger table.
const SAMPLE_ROWS: u64 = 16_000_000;
/// Rows of one split are alike, so a sample needs many splits, however large they are.
const SAMPLE_SPLITS: usize = 100;

/// What a statement did to a table's files, in no format's terms.
pub(crate) struct Change {
    pub added: Vec<WrittenFile>,
    /// Each column, over the added rows.
    pub columns: Vec<ColumnSummary>,
}

/// A table, and all that committing to it takes.
pub(crate) struct Target {
    pub catalog: Arc<dyn Catalog>,
    pub table: Arc<IcebergTable>,
    pub lease: Arc<Lease>,
    pub premise: Premise,
}

impl Target {
    pub async fn commit(&self, operation: &dyn Operation) -> Result<(), Failure> {
        iceberg::commit(self.catalog.as_ref(), &self.lease, &self.premise, operation).await
    }

    /// Says what was tried, and whether it may have happened.
    pub fn explain(&self, doing: &str, failure: Failure) -> Error {
        let (Failure { error, may_have_committed }, ident) = (failure, &self.premise.ident);
        if may_have_committed {
            error.context(format!(
                "the commit to `{ident}` may or may not have happened, so check before a retry"
            ))
        } else if error.kind == ErrorKind::AlreadyExists && self.premise.creates_table() {
            error
        } else {
            error.context(format!("cannot {doing} `{ident}`, and nothing was committed"))
        }
    }

    pub async fn commit_to_the_end(
        self,
        doing: &'static str,
        operation: impl Operation + 'static,
    ) -> Result<()> {
        to_the_end(
            async move { self.commit(&operation).await.map_err(|failure| self.explain(doing, failure)) },
        )
        .await
    }
}

/// A write under way. Dropping it uncommitted removes its files, so its sinks must be stopped first.
pub struct Write {
    target: Target,
    name: String,
    partitioning: Vec<PartitionField>,
    order: Vec<SortColumn>,
    sink: SinkSpec,
    /// `IF NOT EXISTS`: losing the race for the name is no error.
    yields_name: bool,
    keeps_files: bool,
}

impl Write {
    pub(crate) fn new(target: Target, yields_name: bool) -> Result<Self> {
        let name = target.premise.ident.to_string();
        let sink =
            target.table.sink_spec().map_err(|error| error.context(format!("cannot write to `{name}`")))?;
        let (partitioning, order) = (target.table.partitioning(), target.table.write_order());
        Ok(Self {
            target,
            name,
            partitioning,
            order,
            sink: SinkSpec::Table(sink),
            yields_name,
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
        &self.partitioning
    }

    /// Each sink must get its rows in this order, which the files will claim.
    pub fn order(&self) -> &[SortColumn] {
        &self.order
    }

    pub fn sink(&self) -> &SinkSpec {
        &self.sink
    }

    /// Commits what the sinks report, and returns the number of rows added once they are durable.
    pub async fn commit(mut self, reports: Vec<Vec<u8>>) -> Result<u64> {
        to_the_end(async move {
            let outcome = self.append(reports).await;
            self.keeps_files = outcome.as_ref().map_or_else(|failure| failure.may_have_committed, |_| true);
            let outcome = match outcome {
                Err(failure) if self.yields_name && failure.error.kind == ErrorKind::AlreadyExists => Ok(0),
                other => other.map_err(|failure| self.target.explain("write to", failure)),
            };
            drop(self);
            outcome
        })
        .await
    }

    async fn append(&self, reports: Vec<Vec<u8>>) -> Result<u64, Failure> {
        let schema = self.schema().clone();
        let change = storage::blocking(move || {
            let reports = decode(&reports)?;
            let columns = data::summarize(&schema, &reports)?;
            Ok(Change { added: reports.into_iter().flat_map(|report| report.files).collect(), columns })
        });
        let change = change.await?;
        let rows = change.added.iter().map(|file| file.rows).sum();
        let append = Append::new(self.target.table.clone(), change).await?;
        let outcome = self.target.commit(&append).await;
        if outcome.as_ref().is_err_and(|failure| !failure.may_have_committed) {
            append.discard().await;
        }
        outcome.map(|()| rows)
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        if self.keeps_files {
            return;
        }
        if self.target.premise.creates_table() {
            storage::local_path(self.target.table.metadata().location())
                .into_iter()
                .for_each(storage::discard_folder);
        } else if let SinkSpec::Table(sink) = &self.sink
            && let Err(error) = storage::in_place(|| data::remove_written_files(sink))
        {
            tracing::warn!(table = self.name, %error, "cannot remove the files of a failed write");
        }
    }
}

/// An ANALYZE under way: all the table's columns are to be read from [`Self::scan`] into [`Self::sink`].
pub struct Analysis {
    target: Target,
    columns: Vec<usize>,
    scan: PrunedScan,
    sink: SinkSpec,
}

impl Analysis {
    pub(crate) fn new(target: Target, columns: Vec<usize>, mut scan: PrunedScan) -> Self {
        sample(&mut scan, SAMPLE_ROWS, SAMPLE_SPLITS);
        let sink = SinkSpec::Statistics { schema: data::engine_schema(&target.table.schema) };
        Self { target, columns, scan, sink }
    }

    /// All of a small table, and a sample of a large one.
    pub fn scan(&self) -> &PrunedScan {
        &self.scan
    }

    pub fn sink(&self) -> &SinkSpec {
        &self.sink
    }

    pub async fn commit(self, reports: Vec<Vec<u8>>) -> Result<()> {
        let (table, rows) = (self.target.table.clone(), self.scan.facts.table_rows);
        let analyze = storage::blocking(move || Analyze::new(table, &self.columns, &decode(&reports)?, rows));
        let analyze = analyze.await?;
        self.target.commit_to_the_end("analyze", analyze).await
    }
}

/// Keeps one split out of each run of neighbours, so that every part of a sorted or partitioned table is seen.
/// The same snapshot always gives the same sample.
pub(crate) fn sample(scan: &mut PrunedScan, rows: u64, min_splits: usize) {
    let all = scan.splits.len();
    let wanted = (all as f64 * rows as f64 / scan.facts.kept_rows.max(1) as f64).ceil() as usize;
    let wanted = wanted.max(min_splits);
    if wanted >= all {
        return;
    }
    let mut random = fastrand::Rng::with_seed(scan.facts.kept_rows);
    let chosen: Vec<_> =
        (0..wanted).map(|run| random.usize(run * all / wanted..(run + 1) * all / wanted)).collect();
    scan.splits = chosen.iter().map(|at| scan.splits[*at].clone()).collect();
    scan.facts.kept_rows = scan.splits.iter().map(|split| split.rows).sum();
    for file in scan.splits.chunk_by_mut(|a, b| a.path == b.path) {
        file[0].is_repeat = false;
    }
    scan.facts.kept_files = scan.splits.iter().filter(|split| !split.is_repeat).count() as u64;
    scan.facts.parts = crate::table::parts(scan.splits.iter());
}

fn decode(reports: &[Vec<u8>]) -> Result<Vec<SinkReport>> {
    reports.iter().map(|report| SinkReport::from_bytes(report)).collect()
}

async fn to_the_end<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    tokio::spawn(work).await.map_err(|error| Error::internal(error.to_string()))?
}

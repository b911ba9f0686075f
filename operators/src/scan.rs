//! Reads the splits that the host gives a partition, under the runtime filters of the joins above.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use futures::future::join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use linn_common::{Error, Result};
use linn_functions::{physical, wire};
use linn_lake::data::{self, HeldDeletes, KeySet, ScanColumn, ScanRequest, Scanner};
use linn_proto::plan;
use tokio::time::{Instant, timeout_at};

use crate::batch::{assemble, no_rows, select, select_all};
use crate::expression::test;
use crate::filter::LocalFilter;
use crate::node::{Operator, Producer, Scope, Shape, Task, position_of};
use crate::{BatchStream, Host, ScanInput, ordered};

/// How long a task's scan waits for global runtime filters before it starts without them. It still takes up
/// one that comes after that.
const GLOBAL_FILTER_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Scan {
    id: u32,
    schema: SchemaRef,
    /// Without runtime filters, which differ between partitions.
    request: ScanRequest,
    targets: Vec<plan::RuntimeFilterTarget>,
    /// The order that the files claim, if the rows are to come out in it.
    order: Vec<plan::SortKey>,
    /// One for the task, so that partitions that run in turn do not each wait.
    filter_deadline: OnceLock<Instant>,
    deletes: OnceLock<Arc<HeldDeletes>>,
}

impl Scan {
    pub fn new(planned: &plan::Scan, shape: &Shape) -> Result<Self> {
        let column = |column: &plan::ScanColumn| ScanColumn {
            name: column.name.clone(),
            position: column.position as usize,
        };
        let mut output: Vec<_> = shape.schema.fields().iter().map(|field| field.name().clone()).collect();
        for key in &planned.order {
            for column in wire::decode_expr(&key.expression)?.column_refs() {
                if !output.contains(&column.name) {
                    output.push(column.name.clone());
                }
            }
        }
        let request = ScanRequest {
            columns: planned.columns.iter().map(column).collect(),
            output,
            filters: planned.filters.iter().map(|filter| wire::decode_expr(filter)).collect::<Result<_>>()?,
            metrics: shape.counters.scan.clone(),
            ..ScanRequest::default()
        };
        let targets = planned.runtime_filters.clone();
        Ok(Self {
            id: shape.id,
            schema: shape.schema.clone(),
            request,
            targets,
            order: planned.order.clone(),
            filter_deadline: OnceLock::new(),
            deletes: OnceLock::new(),
        })
    }

    /// Scans rows that are already in memory.
    fn apply_to(&self, table: &RecordBatch) -> Result<RecordBatch> {
        let positions: Vec<_> = self.request.columns.iter().map(|column| column.position).collect();
        let (stored, columns, rows) = table.project(&positions)?.into_parts();
        let fields = stored
            .fields()
            .iter()
            .zip(&self.request.columns)
            .map(|(field, column)| Field::new(&column.name, field.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let mut batch = assemble(&schema, columns, rows)?;
        for filter in &self.request.filters {
            batch = filter_record_batch(&batch, &test(&physical(filter, &schema)?, &batch)?)?;
        }
        let output = self.request.output.iter().map(|name| position_of(name, &schema));
        select(&batch, &output.collect::<Result<Vec<_>>>()?, &self.schema)
    }
}

impl Operator for Scan {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let host = scope.task.host.clone();
        let filters = self.targets.iter().map(|target| {
            let local = scope.local_filters.get(&target.filter).cloned();
            Arc::new(Target {
                planned: target.clone(),
                host: local.is_none().then(|| host.clone()),
                keys: local.unwrap_or_default(),
            })
        });
        let filters = filters.collect();
        let partition = scope.partition()?;
        let is_ordered = !self.order.is_empty();
        let deletes =
            self.deletes.get_or_init(|| HeldDeletes::new(scope.task.reserve("delete files")).into()).clone();
        let scanning = Scanning { scan: self, host, partition, filters, deletes, scanner: None, split: None };
        if is_ordered {
            return Ok(stream::once(scanning.in_order(scope.task.clone())).try_flatten().boxed());
        }
        Ok(scanning.into_stream())
    }
}

/// A runtime filter as one partition's scan sees it.
struct Target {
    planned: plan::RuntimeFilterTarget,
    /// Set if the filter is global. A local one is ready before the scan is polled.
    host: Option<Arc<dyn Host>>,
    keys: LocalFilter,
}

impl Target {
    async fn arrival(&self) {
        if let Some(host) = self.host.as_ref().filter(|_| self.keys.get().is_none()) {
            let keys = host.global_filter(self.planned.filter).await;
            self.keys.get_or_init(|| keys);
        }
    }
}

impl data::RuntimeFilter for Target {
    fn column(&self) -> &str {
        &self.planned.column
    }

    fn keys(&self) -> Option<Arc<dyn KeySet>> {
        self.arrival().now_or_never();
        let keys = self.keys.get().filter(|keys| !keys.keeps_everything())?;
        Some(keys.clone())
    }
}

struct Scanning {
    scan: Arc<Scan>,
    host: Arc<dyn Host>,
    partition: usize,
    filters: Vec<Arc<Target>>,
    deletes: Arc<HeldDeletes>,
    /// Made for the first split, as many partitions get none.
    scanner: Option<Scanner>,
    split: Option<BatchStream>,
}

impl Scanning {
    /// Takes all the partition's splits at once, and merges them.
    async fn in_order(mut self, task: Arc<Task>) -> Result<BatchStream> {
        let mut splits = Vec::new();
        while let Some(input) = self.host.next_split(self.scan.id, self.partition).await? {
            let ScanInput::Split(split) = input else {
                return Err(Error::internal("rows in memory have no stored order"));
            };
            splits.push(split);
        }
        if splits.is_empty() {
            return Ok(stream::empty().boxed());
        }
        let rows = ordered::read(&self.start().await?, splits, &self.scan.order, &task)?;
        let schema = self.scan.schema.clone();
        Ok(select_all(rows, (0..schema.fields().len()).collect(), schema))
    }

    async fn start(&mut self) -> Result<Scanner> {
        if self.filters.iter().any(|filter| filter.host.is_some()) {
            let deadline = *self.scan.filter_deadline.get_or_init(|| Instant::now() + GLOBAL_FILTER_WAIT);
            let arrivals: Vec<_> = self.filters.iter().map(|filter| filter.arrival()).collect();
            // A filter that is late only costs time: the join drops the same rows.
            let _ = timeout_at(deadline, join_all(arrivals)).await;
        }
        let runtime_filters = self.filters.iter().map(|filter| filter.clone() as _).collect();
        let request =
            ScanRequest { runtime_filters, deletes: self.deletes.clone(), ..self.scan.request.clone() };
        Scanner::new(self.host.scan_spec(self.scan.id)?, request)
    }
}

impl Producer for Scanning {
    async fn produce(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(split) = &mut self.split {
            match split.try_next().await? {
                Some(batch) => return Ok(Some(batch)),
                None => self.split = None,
            }
        }
        match self.host.next_split(self.scan.id, self.partition).await? {
            None => Ok(None),
            Some(ScanInput::Rows(table)) => self.scan.apply_to(&table).map(Some),
            Some(ScanInput::Split(split)) => {
                let scanner = match self.scanner.take() {
                    Some(scanner) => scanner,
                    None => self.start().await?,
                };
                self.split = Some(scanner.read(split));
                self.scanner = Some(scanner);
                Ok(Some(no_rows()))
            }
        }
    }
}

//! What a task's operators see of the executor.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use bytes::Bytes;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::{Error, Result};
use linn_lake::data::{ScanSpec, SinkSpec, Split};
use linn_operators::{BatchStream, Host, RuntimeFilter, ScanInput};
use linn_proto::cluster::{FilterPart, ScanWork, report};
use parking_lot::Mutex;

use crate::exchange;
use crate::query::Query;
use crate::task::Task;

pub(crate) struct TaskHost {
    query: Arc<Query>,
    task: Arc<Task>,
    scans: HashMap<u32, Scan>,
}

struct Scan {
    spec: Option<Arc<ScanSpec>>,
    /// What is left to read, by the partition that must read it, if any.
    pieces: Mutex<HashMap<Option<u32>, VecDeque<Bytes>>>,
    /// The partitions that have been given a piece, and have not asked for the next.
    readers: Mutex<HashSet<usize>>,
}

impl TaskHost {
    pub fn new(query: Arc<Query>, task: Arc<Task>, work: Vec<ScanWork>) -> Result<Self> {
        let mut scans = HashMap::new();
        for ScanWork { node, spec, pieces } in work {
            let mut queues = HashMap::<_, VecDeque<_>>::new();
            for piece in pieces {
                queues.entry(piece.partition).or_default().push_back(piece.content);
            }
            let spec = spec.map(|spec| ScanSpec::from_bytes(&spec).map(Arc::new)).transpose()?;
            scans.insert(node, Scan { spec, pieces: Mutex::new(queues), readers: Mutex::default() });
        }
        Ok(Self { query, task, scans })
    }

    /// The streams of an exchange that one partition reads alone.
    fn own_inputs(&self, exchange: u32, partition: usize) -> Result<Vec<BatchStream>> {
        if self.query.topology.exchange(exchange)?.is_broadcast {
            return Ok(vec![self.broadcast(exchange)?]);
        }
        let position = self.task.position(partition)?;
        let counted = |input: BatchStream| {
            let task = Arc::clone(&self.task);
            let count = move |batch: &RecordBatch| {
                task.input_rows[position].fetch_add(batch.num_rows() as u64, Relaxed);
            };
            input.inspect_ok(count).boxed()
        };
        Ok(exchange::inputs(&self.query, exchange, partition)?.into_iter().map(counted).collect())
    }
}

#[async_trait::async_trait]
impl Host for TaskHost {
    fn context(&self) -> Arc<TaskContext> {
        Arc::clone(&self.query.context)
    }

    fn input(&self, exchange: u32, partition: usize) -> Result<BatchStream> {
        Ok(stream::select_all(self.own_inputs(exchange, partition)?).boxed())
    }

    fn sorted_inputs(&self, exchange: u32, partition: usize) -> Result<Vec<BatchStream>> {
        self.own_inputs(exchange, partition)
    }

    fn broadcast(&self, exchange: u32) -> Result<BatchStream> {
        let topology = &self.query.topology;
        let route = topology.exchange(exchange)?;
        let copy = route.destinations.iter().position(|&peer| peer == topology.me);
        // Any exchange into a single partition brings all the rows.
        let copy = copy.filter(|_| route.is_broadcast || route.destinations.len() == 1);
        let copy = copy.ok_or_else(|| Error::internal(format!("exchange {exchange} is not a broadcast")))?;
        Ok(stream::select_all(exchange::inputs(&self.query, exchange, copy)?).boxed())
    }

    fn scan_spec(&self, node: u32) -> Result<Arc<ScanSpec>> {
        let spec = self.scans.get(&node).and_then(|scan| scan.spec.clone());
        spec.ok_or_else(|| Error::internal("a scan has splits but no table"))
    }

    async fn next_split(&self, node: u32, partition: usize) -> Result<Option<ScanInput>> {
        if let Some(feed) = self.query.feeds.get().and_then(|feeds| feeds.get(&node)) {
            return Ok(feed.next().await?.map(ScanInput::Rows));
        }
        let scan = self.scans.get(&node).ok_or_else(|| Error::internal("a scan was not scheduled"))?;
        self.task.finished_pieces.fetch_add(scan.readers.lock().remove(&partition).into(), Relaxed);
        let piece = {
            let mut queues = scan.pieces.lock();
            [Some(partition as u32), None].iter().find_map(|reader| queues.get_mut(reader)?.pop_front())
        };
        let Some(piece) = piece else { return Ok(None) };
        scan.readers.lock().insert(partition);
        Ok(Some(match &scan.spec {
            Some(_) => ScanInput::Split(Split::from_bytes(&piece)?),
            None => ScanInput::Rows(exchange::decode(piece)?),
        }))
    }

    fn sink(&self) -> Result<Arc<SinkSpec>> {
        let sink = self.query.sink.as_ref().ok_or_else(|| Error::internal("the query has no sink"))?;
        SinkSpec::from_bytes(sink).map(Arc::new)
    }

    fn publish_filter(&self, filter: u32, partition: Option<usize>, keys: Arc<RuntimeFilter>) {
        let query = &self.query;
        match query.filters.publish(filter, partition.is_none(), keys) {
            Ok(Some(part)) => query.report(report::Kind::Filter(FilterPart { key: Some(query.key), ..part })),
            Ok(None) => {}
            Err(error) => query.fail(error),
        }
    }

    async fn global_filter(&self, filter: u32) -> Arc<RuntimeFilter> {
        self.query.filters.whole(filter).await
    }
}

//! Runs the partitions of one stage that belong to this executor.
//!
//! As many run at once as the executor has threads, so memory follows the largest partitions, not their sum.
//! When [`Task::run`] returns, the operators are gone and their memory is free.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use futures::TryStreamExt;
use linn_common::{Error, Result};
use linn_operators::{BatchStream, NodeMetrics, PreparedStage};
use linn_proto::cluster::{ExchangeProgress, NodeProgress, PartitionProgress, Progress, ScanWork};
use linn_proto::plan::node::Operator;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tracing::Instrument;

use crate::ResultSender;
use crate::exchange::{self, Outbox, Output, Sender, Traffic};
use crate::host::TaskHost;
use crate::memory::Account;
use crate::query::Query;
use crate::topology::Topology;

/// How long rows on their way to a gather wait for more to fill their batch.
const LONGEST_DELAY: Duration = Duration::from_millis(50);

pub(crate) struct Task {
    pub stage: usize,
    /// Ascending, numbered over the whole stage.
    partitions: Vec<usize>,
    /// The position of the next partition to start.
    next: AtomicUsize,
    pub outbox: Arc<Outbox>,
    /// For each partition.
    pub input_rows: Vec<AtomicU64>,
    pub finished_pieces: AtomicU64,
    finished_partitions: AtomicU64,
    /// For each output, with its exchange.
    traffic: Vec<(u32, Arc<Traffic>)>,
    nodes: Mutex<Nodes>,
}

enum Nodes {
    Running(Arc<PreparedStage>),
    Idle(Vec<NodeMetrics>),
}

/// Where a partition's rows go.
enum Target {
    Exchanges(Vec<Output>),
    Client(ResultSender),
}

impl Task {
    /// `None` if the stage has no partition here.
    pub fn new(topology: &Topology, stage: usize, account: &Arc<Account>) -> Option<Arc<Self>> {
        let partitions = topology.partitions_on(stage, topology.me);
        (!partitions.is_empty()).then(|| {
            Arc::new(Self {
                stage,
                next: AtomicUsize::new(0),
                outbox: Outbox::new(topology.channels(stage).to_vec(), partitions.len(), Arc::clone(account)),
                input_rows: partitions.iter().map(|_| AtomicU64::new(0)).collect(),
                finished_pieces: AtomicU64::new(0),
                finished_partitions: AtomicU64::new(0),
                traffic: topology.stages[stage]
                    .outputs
                    .iter()
                    .map(|output| (output.exchange, Arc::default()))
                    .collect(),
                nodes: Mutex::new(Nodes::Idle(Vec::new())),
                partitions,
            })
        })
    }

    pub fn position(&self, partition: usize) -> Result<usize> {
        let position = self.partitions.binary_search(&partition);
        position.map_err(|_| Error::internal(format!("partition {partition} does not run on this executor")))
    }

    /// The last stage has `results`, and any other has outputs.
    pub async fn run(
        self: Arc<Self>,
        query: Arc<Query>,
        scans: Vec<ScanWork>,
        results: Option<ResultSender>,
    ) -> Result<()> {
        let topology = &query.topology;
        let host = TaskHost::new(Arc::clone(&query), Arc::clone(&self), scans)?;
        let partitions = topology.layouts[self.stage].owners.len();
        let prepared =
            Arc::new(PreparedStage::new(&topology.stages[self.stage], partitions, Arc::new(host))?);
        let schema = prepared.schema();
        let output =
            |(exchange, traffic): &(u32, _)| Output::new(topology, *exchange, &schema, Arc::clone(traffic));
        let target = Arc::new(match results {
            Some(results) => Target::Client(results),
            None => Target::Exchanges(self.traffic.iter().map(output).collect::<Result<_>>()?),
        });
        *self.nodes.lock() = Nodes::Running(Arc::clone(&prepared));

        let mut workers = JoinSet::new();
        for _ in 0..topology.slots(topology.me).min(self.partitions.len()) {
            let (task, prepared, target) = (Arc::clone(&self), Arc::clone(&prepared), Arc::clone(&target));
            let query = Arc::clone(&query);
            let worker = async move {
                tokio::select! {
                    biased;
                    () = query.stopped.cancelled() => Ok(()),
                    () = task.outbox.abandoned() => Ok(()),
                    result = query.process.turns.run(&query.thread_time, task.work(&prepared, &target)) => result,
                }
            };
            workers.spawn(worker.in_current_span());
        }
        while let Some(outcome) = workers.join_next().await {
            query.check(outcome);
        }
        *self.nodes.lock() = Nodes::Idle(prepared.metrics());
        self.release_unstarted(&query)
    }

    async fn work(&self, prepared: &PreparedStage, target: &Target) -> Result<()> {
        loop {
            let position = self.next.fetch_add(1, Relaxed);
            let Some(&partition) = self.partitions.get(position) else { return Ok(()) };
            self.outbox.begin(position);
            let rows = prepared.open(partition)?;
            match target {
                Target::Client(results) => deliver(rows, results).await?,
                Target::Exchanges(outputs) => {
                    let senders =
                        outputs.iter().map(|output| Sender::new(output, &self.outbox, position, partition));
                    pump(rows, senders.collect()).await?;
                }
            }
            self.outbox.finish(position);
            self.finished_partitions.fetch_add(1, Relaxed);
        }
    }

    /// An abandoned task leaves partitions that never open their inputs, and so never drop them.
    fn release_unstarted(&self, query: &Arc<Query>) -> Result<()> {
        let unstarted = self.partitions.get(self.next.load(Relaxed)..).unwrap_or_default();
        for node in &query.topology.stages[self.stage].nodes {
            if let Some(Operator::Input(input)) = &node.operator
                && !query.stopped.is_cancelled()
                && !query.topology.exchange(input.exchange)?.is_broadcast
            {
                for &partition in unstarted {
                    drop(exchange::inputs(query, input.exchange, partition));
                }
            }
        }
        Ok(())
    }

    pub fn add_progress(&self, progress: &mut Progress) {
        let nodes = match &*self.nodes.lock() {
            Nodes::Running(prepared) => prepared.metrics(),
            Nodes::Idle(metrics) => metrics.clone(),
        };
        progress.tasks += 1;
        progress.finished_pieces += self.finished_pieces.load(Relaxed);
        progress.finished_partitions += self.finished_partitions.load(Relaxed);
        progress.spilled_bytes += self.outbox.spilled_bytes();
        progress.nodes.extend(nodes.into_iter().map(|node| NodeProgress {
            node: node.node,
            rows: node.rows,
            cpu_nanos: node.cpu_nanos,
            scanned_bytes: node.scanned_bytes,
            scanned_files: node.scanned_files,
            spilled_bytes: node.spilled_bytes,
            filtered_rows: node.filtered_rows,
        }));
        progress.exchanges.extend(self.traffic.iter().map(|(exchange, traffic)| ExchangeProgress {
            exchange: *exchange,
            rows: traffic.rows.load(Relaxed),
            bytes: traffic.bytes.load(Relaxed),
        }));
        progress.partitions.extend(self.partitions.iter().zip(&self.input_rows).map(|(&partition, rows)| {
            PartitionProgress {
                stage: self.stage as u32,
                partition: partition as u32,
                input_rows: rows.load(Relaxed),
            }
        }));
    }
}

async fn deliver(mut rows: BatchStream, results: &ResultSender) -> Result<()> {
    while let Some(batch) = rows.try_next().await? {
        if batch.num_rows() > 0 && results.send(Some(batch)).await.is_err() {
            return Ok(());
        }
    }
    // A client that has left needs no end marker.
    let _ = results.send(None).await;
    Ok(())
}

async fn pump(mut rows: BatchStream, mut senders: Vec<Sender<'_>>) -> Result<()> {
    let mut deadline = None;
    loop {
        let overdue = async {
            match deadline {
                Some(deadline) => sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        let batch = tokio::select! {
            biased;
            batch = rows.try_next() => batch?,
            () = overdue => {
                for sender in senders.iter_mut().filter(|sender| sender.delays_a_gather()) {
                    sender.flush().await?;
                }
                deadline = None;
                continue;
            }
        };
        let Some(batch) = batch else { break };
        if batch.num_rows() > 0 {
            for sender in &mut senders {
                sender.push(&batch).await?;
            }
            let is_delaying = senders.iter().any(Sender::delays_a_gather);
            deadline = is_delaying.then(|| deadline.unwrap_or_else(|| Instant::now() + LONGEST_DELAY));
        }
    }
    // The last rows may have to wait, and the operators' memory and inputs should not wait with them.
    drop(rows);
    for sender in &mut senders {
        sender.flush().await?;
    }
    Ok(())
}

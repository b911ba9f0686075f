//! Adds up what the executors report about a query.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use linn_operators::NodeMetrics;
use linn_planner::{Actuals, NodeActuals};
use linn_proto::cluster::{Peer, Progress};
use linn_proto::plan::{self, node::Operator, output::Routing};
use parking_lot::Mutex;
use serde::Serialize;

use super::schedule::Schedule;

/// The part of a query's time that is taken to have passed when its input is read.
const INPUT_SHARE: f64 = 0.9;

/// Summed over executors.
#[derive(Clone, Debug, Default)]
pub struct QueryMetrics {
    /// By node id.
    pub nodes: BTreeMap<u32, NodeMetrics>,
    /// By exchange id.
    pub exchanges: BTreeMap<u32, ExchangeMetrics>,
    /// By stage id: the rows that each partition has read from exchanges other than broadcasts.
    pub partition_rows: BTreeMap<u32, Vec<u64>>,
    /// Sent into exchanges other than gathers, within a process or between two.
    pub shuffled_bytes: u64,
    /// What scans and series have emitted.
    pub scanned_rows: u64,
    pub scanned_files: u64,
    pub scanned_bytes: u64,
    pub spilled_bytes: u64,
    pub peak_memory_bytes: u64,
    /// The tasks that ran outside the coordinator.
    pub executor_tasks: u64,
}

impl QueryMetrics {
    /// Counts in a plan that the same statement ran earlier. Figures by node, exchange and stage stay as they are.
    pub fn add_earlier(&mut self, earlier: &Self) {
        self.shuffled_bytes += earlier.shuffled_bytes;
        self.scanned_rows += earlier.scanned_rows;
        self.scanned_files += earlier.scanned_files;
        self.scanned_bytes += earlier.scanned_bytes;
        self.spilled_bytes += earlier.spilled_bytes;
        self.peak_memory_bytes = self.peak_memory_bytes.max(earlier.peak_memory_bytes);
        self.executor_tasks += earlier.executor_tasks;
    }
}

/// What was sent, before any compression. A row counts once for each destination.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExchangeMetrics {
    pub rows: u64,
    pub bytes: u64,
}

/// Holds a query's metrics and nothing else, so it can be kept after the query.
#[derive(Clone)]
pub struct QueryMonitor(Arc<Reports>);

struct Reports {
    /// Each peer's latest; the first is the coordinator's own.
    latest: Mutex<Vec<Progress>>,
    /// For each peer, its id.
    executors: Vec<u32>,
    stages: Vec<StageShape>,
    /// By exchange id.
    exchanges: BTreeMap<u32, Spread>,
    /// The nodes that rows start from, each with the number that it will emit if that is known.
    leaves: Vec<(u32, Option<u64>)>,
    /// How many pieces the scans have to read. `None` for an upload, whose end nobody knows.
    pieces: Option<usize>,
}

/// What is kept of a stage.
pub struct StageShape {
    pub partitions: usize,
    /// Their ids; the last is the root's.
    pub nodes: Vec<u32>,
    /// The stages that send to it.
    pub producers: Vec<u32>,
    /// Each `Input`'s node id and exchange.
    inputs: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Spread {
    Gathered,
    Copied,
    Divided,
}

/// What one executor did in one stage.
#[derive(Clone, Debug, Serialize)]
pub struct TaskReport {
    /// 0 is the coordinator.
    pub executor_id: u32,
    /// Emitted by the stage's root.
    pub rows: u64,
    pub time_ms: f64,
}

impl StageShape {
    fn new(stage: &plan::Stage, partitions: usize, all: &[plan::Stage]) -> Self {
        let input = |node: &plan::Node| match &node.operator {
            Some(Operator::Input(input)) => Some((node.id, input.exchange)),
            _ => None,
        };
        let sends_here =
            |other: &&plan::Stage| other.outputs.iter().any(|output| output.consumer_stage == stage.id);
        Self {
            partitions,
            nodes: stage.nodes.iter().map(|node| node.id).collect(),
            producers: all.iter().filter(sends_here).map(|producer| producer.id).collect(),
            inputs: stage.nodes.iter().filter_map(input).collect(),
        }
    }
}

impl QueryMonitor {
    pub(super) fn new(stages: &[plan::Stage], schedule: &Schedule, peers: &[Peer]) -> Self {
        let spread = |output: &plan::Output| match output.routing {
            Some(Routing::Gather(_)) => Spread::Gathered,
            Some(Routing::Broadcast(_)) => Spread::Copied,
            _ => Spread::Divided,
        };
        let leaf = |node: &plan::Node| match &node.operator {
            Some(Operator::Scan(_)) => Some((node.id, None)),
            Some(Operator::Series(series)) => Some((node.id, Some(series.count))),
            _ => None,
        };
        let outputs = stages.iter().flat_map(|stage| &stage.outputs);
        let laid_out = stages.iter().zip(&schedule.layouts);
        let pieces = schedule.scans.iter().flatten().map(|scan| scan.pieces.len()).sum();
        Self(Arc::new(Reports {
            latest: Mutex::new(vec![Progress::default(); peers.len()]),
            executors: peers.iter().map(|peer| peer.id).collect(),
            stages: laid_out
                .map(|(stage, layout)| StageShape::new(stage, layout.owners.len(), stages))
                .collect(),
            exchanges: outputs.map(|output| (output.exchange, spread(output))).collect(),
            leaves: stages.iter().flat_map(|stage| &stage.nodes).filter_map(leaf).collect(),
            pieces: schedule.feeds.is_empty().then_some(pieces),
        }))
    }

    /// By stage id.
    pub fn stages(&self) -> &[StageShape] {
        &self.0.stages
    }

    /// The stage's tasks that have reported.
    pub fn tasks(&self, stage: &StageShape) -> Vec<TaskReport> {
        let task = |(progress, &executor_id): (&Progress, &u32)| {
            let root = progress.nodes.iter().find(|node| Some(&node.node) == stage.nodes.last())?;
            let own = progress.nodes.iter().filter(|node| stage.nodes.contains(&node.node));
            let time_ms = own.map(|node| node.cpu_nanos).sum::<u64>() as f64 / 1e6;
            Some(TaskReport { executor_id, rows: root.rows, time_ms })
        };
        self.0.latest.lock().iter().zip(&self.0.executors).filter_map(task).collect()
    }

    /// An estimate of how much is done, from the input that has been read and the partitions that have ended.
    pub fn fraction(&self) -> Option<f64> {
        let latest = self.0.latest.lock();
        let sum = |count: &dyn Fn(&Progress) -> u64| latest.iter().map(count).sum::<u64>() as f64;
        let mut inputs = Vec::new();
        if let pieces @ 1.. = self.0.pieces? {
            inputs.push(sum(&|progress| progress.finished_pieces) / pieces as f64);
        }
        for &(leaf, count) in &self.0.leaves {
            let rows = |progress: &Progress| {
                progress.nodes.iter().find(|node| node.node == leaf).map_or(0, |node| node.rows)
            };
            inputs.extend(count.filter(|&count| count > 0).map(|count| sum(&rows) / count as f64));
        }
        let read = inputs.into_iter().reduce(f64::min)?;
        let partitions: usize = self.0.stages.iter().map(|stage| stage.partitions).sum();
        let ended = sum(&|progress| progress.finished_partitions) / partitions as f64;
        Some((INPUT_SHARE * read + (1.0 - INPUT_SHARE) * ended).min(1.0))
    }

    /// The figures of an exchange go to the node that receives it.
    pub fn actuals(&self) -> Actuals {
        let (metrics, mut actuals) = (self.metrics(), Actuals::new());
        for (stage, id) in self.0.stages.iter().zip(0..) {
            for &node in &stage.nodes {
                let measured = metrics.nodes.get(&node).cloned().unwrap_or_default();
                let mut actual = NodeActuals {
                    rows: measured.rows,
                    time: Duration::from_nanos(measured.cpu_nanos),
                    bytes: measured.scanned_bytes,
                    busiest: None,
                    filtered_rows: measured.filtered_rows,
                    spilled_bytes: measured.spilled_bytes,
                };
                if let Some((_, exchange)) = stage.inputs.iter().find(|(input, _)| *input == node) {
                    actual.bytes = metrics.exchanges.get(exchange).map_or(0, |exchange| exchange.bytes);
                    let is_divided = self.0.exchanges.get(exchange) == Some(&Spread::Divided);
                    let partitions = metrics.partition_rows.get(&id).filter(|_| is_divided);
                    actual.busiest =
                        partitions.and_then(|rows| largest_over_mean(rows.iter().map(|&rows| rows as f64)));
                }
                actuals.insert(node, actual);
            }
        }
        actuals
    }

    pub(super) fn record(&self, peer: usize, progress: Progress) {
        self.0.latest.lock()[peer] = progress;
    }

    /// About half a second behind while the query runs.
    pub fn metrics(&self) -> QueryMetrics {
        let partition_rows = (0..).zip(self.0.stages.iter().map(|stage| vec![0; stage.partitions])).collect();
        let mut total = QueryMetrics { partition_rows, ..QueryMetrics::default() };
        for (peer, progress) in self.0.latest.lock().iter().enumerate() {
            total.executor_tasks += if peer == 0 { 0 } else { u64::from(progress.tasks) };
            total.spilled_bytes += progress.spilled_bytes;
            total.peak_memory_bytes += progress.peak_memory_bytes;
            for part in &progress.nodes {
                let node = total.nodes.entry(part.node).or_default();
                node.node = part.node;
                node.rows += part.rows;
                node.cpu_nanos += part.cpu_nanos;
                node.scanned_bytes += part.scanned_bytes;
                node.scanned_files += part.scanned_files;
                node.spilled_bytes += part.spilled_bytes;
                node.filtered_rows += part.filtered_rows;
                total.scanned_bytes += part.scanned_bytes;
                total.scanned_files += part.scanned_files;
                total.spilled_bytes += part.spilled_bytes;
            }
            for part in &progress.exchanges {
                let exchange = total.exchanges.entry(part.exchange).or_default();
                exchange.rows += part.rows;
                exchange.bytes += part.bytes;
                let is_gather = self.0.exchanges.get(&part.exchange) == Some(&Spread::Gathered);
                total.shuffled_bytes += if is_gather { 0 } else { part.bytes };
            }
            for part in &progress.partitions {
                let stage = total.partition_rows.get_mut(&part.stage);
                if let Some(rows) = stage.and_then(|stage| stage.get_mut(part.partition as usize)) {
                    *rows = part.input_rows;
                }
            }
        }
        let leaves = self.0.leaves.iter().filter_map(|(leaf, _)| total.nodes.get(leaf));
        total.scanned_rows = leaves.map(|leaf| leaf.rows).sum();
        total
    }
}

/// `None` if all are zero.
pub fn largest_over_mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let add = |(largest, total, count): (f64, f64, f64), value: f64| {
        (largest.max(value), total + value, count + 1.0)
    };
    let (largest, total, count) = values.fold((0.0, 0.0, 0.0), add);
    (total > 0.0).then(|| largest * count / total)
}

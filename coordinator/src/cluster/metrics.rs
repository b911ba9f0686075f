//! Adds up what the executors report about a query.

use std::collections::BTreeMap;
use std::sync::Arc;

use linn_operators::NodeMetrics;
use linn_proto::cluster::{Layout, Progress};
use linn_proto::plan::{self, output::Routing};
use parking_lot::Mutex;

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
    pub scanned_files: u64,
    pub scanned_bytes: u64,
    pub spilled_bytes: u64,
    pub peak_memory_bytes: u64,
    /// The tasks that ran outside the coordinator.
    pub executor_tasks: u64,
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
    /// For each stage.
    partition_counts: Vec<usize>,
    gathers: Vec<u32>,
}

impl QueryMonitor {
    pub(super) fn new(stages: &[plan::Stage], layouts: &[Layout], peers: usize) -> Self {
        let outputs = stages.iter().flat_map(|stage| &stage.outputs);
        let gathers = outputs.filter(|output| matches!(output.routing, Some(Routing::Gather(_))));
        Self(Arc::new(Reports {
            latest: Mutex::new(vec![Progress::default(); peers]),
            partition_counts: layouts.iter().map(|layout| layout.owners.len()).collect(),
            gathers: gathers.map(|output| output.exchange).collect(),
        }))
    }

    pub(super) fn record(&self, peer: usize, progress: Progress) {
        self.0.latest.lock()[peer] = progress;
    }

    /// About half a second behind while the query runs.
    pub fn metrics(&self) -> QueryMetrics {
        let partition_rows = (0..).zip(self.0.partition_counts.iter().map(|&count| vec![0; count])).collect();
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
                total.shuffled_bytes += if self.0.gathers.contains(&part.exchange) { 0 } else { part.bytes };
            }
            for part in &progress.partitions {
                let stage = total.partition_rows.get_mut(&part.stage);
                if let Some(rows) = stage.and_then(|stage| stage.get_mut(part.partition as usize)) {
                    *rows = part.input_rows;
                }
            }
        }
        total
    }
}

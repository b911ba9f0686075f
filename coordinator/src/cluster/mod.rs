//! The executors that have joined this coordinator, and the queries that run on them.
//!
//! The coordinator has an executor of its own. It runs each plan's last stage, and all the stages while no other
//! executor has joined. A query starts with one message to each executor that it uses, and ends with another.

mod control;
mod members;
mod metrics;
mod run;
mod running;
mod schedule;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arrow::array::RecordBatch;
use linn_common::Result;
use linn_executor::{Executor, Resources};
use linn_lake::data::SinkSpec;
use linn_lake::{PrunedScan, WarehouseIdentity};
use linn_proto::cluster::control_server::ControlServer;
use linn_proto::cluster::{Peer, QueryKey, StartQuery};
use linn_proto::plan;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

pub use members::ExecutorInfo;
use members::Members;
pub use metrics::{QueryMetrics, QueryMonitor};
use run::Run;
pub use running::RunningQuery;
use schedule::Schedule;

/// Result batches that may wait for the client.
const RESULT_BATCHES: usize = 2;
const EMBEDDED_ADDRESS: &str = "coordinator";

/// What a `Scan` node reads.
pub enum Source {
    Lake(Arc<PrunedScan>),
    /// Each batch has all the table's columns.
    Rows(Vec<RecordBatch>),
}

#[derive(Clone)]
pub struct Cluster {
    shared: Arc<Shared>,
}

struct Shared {
    /// Tells this coordinator's queries from those of others, and of its own earlier lives.
    id: u64,
    warehouse: WarehouseIdentity,
    resources: Resources,
    embedded: Arc<Executor>,
    network: Handle,
    members: Members,
    /// By serial number, until their tasks have stopped.
    runs: Mutex<HashMap<u64, Arc<Run>>>,
    next_serial: AtomicU64,
    expects_departures: AtomicBool,
}

impl Shared {
    fn all_runs(&self) -> Vec<Arc<Run>> {
        self.runs.lock().values().cloned().collect()
    }
}

impl Cluster {
    /// Must be called within the runtime that serves the network.
    pub fn new(resources: Resources, warehouse: WarehouseIdentity) -> Result<Self> {
        let network = Handle::current();
        let shared = Shared {
            id: uuid::Uuid::new_v4().as_u64_pair().1,
            warehouse,
            resources,
            embedded: Arc::new(Executor::new(resources, network.clone())?),
            network,
            members: Members::default(),
            runs: Mutex::default(),
            next_serial: AtomicU64::new(0),
            expects_departures: AtomicBool::new(false),
        };
        Ok(Self { shared: Arc::new(shared) })
    }

    /// The service by which executors join.
    pub fn service(&self) -> ControlServer<Self> {
        ControlServer::new(self.clone()).max_decoding_message_size(usize::MAX)
    }

    /// The executors that have joined and are alive, by id. The coordinator's own is not among them.
    pub fn executors(&self) -> Vec<ExecutorInfo> {
        self.shared.members.list()
    }

    /// The coordinator's own executor.
    pub fn embedded(&self) -> ExecutorInfo {
        let load = self.shared.embedded.load();
        ExecutorInfo {
            id: 0,
            address: EMBEDDED_ADDRESS.into(),
            pid: std::process::id(),
            threads: self.shared.resources.threads,
            memory_bytes: self.shared.resources.memory as u64,
            reserved_bytes: load.reserved_bytes,
            running_tasks: load.running_tasks,
        }
    }

    pub async fn wait_for_executors(&self, count: usize) {
        self.shared.members.wait_for(count).await;
    }

    /// From here on, an executor that leaves is no cause for a warning.
    pub fn expect_departures(&self) {
        self.shared.expects_departures.store(true, Relaxed);
    }

    /// Starts all the stages, on up to `executors` of those that have joined. `sources` has one entry for each
    /// `Scan::source`. If the future is dropped, nothing has started.
    pub async fn run(
        &self,
        query_id: &str,
        stages: &[plan::Stage],
        executors: usize,
        sources: Vec<Source>,
        sink: Option<&SinkSpec>,
    ) -> Result<RunningQuery> {
        let shared = &self.shared;
        let is_parallel = stages.iter().any(|stage| stage.placement() == plan::Placement::Parallel);
        let members = match stages.len() {
            ..=1 => Vec::new(),
            _ => shared.members.choose(if is_parallel { executors.max(1) } else { 1 }),
        };
        let infos = std::iter::once(self.embedded()).chain(members.iter().map(|member| member.info()));
        let peers: Vec<_> = infos
            .map(|info| Peer { id: info.id, address: info.address, threads: info.threads as u32 })
            .collect();
        let Schedule { layouts, scans } = Schedule::new(stages, &peers, &sources).await?;

        let key =
            QueryKey { coordinator: shared.id, serial: shared.next_serial.fetch_add(1, Relaxed), attempt: 0 };
        let monitor = QueryMonitor::new(stages, &layouts, peers.len());
        let common = StartQuery {
            key: Some(key),
            query_id: query_id.to_owned(),
            peers,
            stages: stages.to_vec(),
            layouts,
            sink: sink.map(SinkSpec::to_bytes).transpose()?.map(Into::into),
            ..StartQuery::default()
        };
        let starts = scans.into_iter().zip(0..).map(|(scans, receiver)| StartQuery {
            receiver,
            scans,
            ..common.clone()
        });

        let (results, receiver) = mpsc::channel(RESULT_BATCHES);
        let run = Run::new(key, Arc::clone(&shared.embedded), members, monitor);
        shared.runs.lock().insert(key.serial, Arc::clone(&run));
        run.start(starts.collect(), results);
        let (supervised, shared) = (Arc::clone(&run), Arc::clone(shared));
        self.shared.network.spawn(async move {
            supervised.supervise().await;
            shared.runs.lock().remove(&key.serial);
        });
        Ok(RunningQuery::new(run, receiver))
    }
}

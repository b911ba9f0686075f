//! The executors that have joined this coordinator, and the queries that run on them.
//!
//! The coordinator has an executor of its own. It runs each plan's last stage, and all the stages while no other
//! executor has joined. A query starts with one message to each executor that it uses, and ends with another.

mod affinity;
mod control;
mod members;
mod metrics;
mod run;
mod running;
mod schedule;
mod sight;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arrow::array::RecordBatch;
use futures::future::join_all;
use linn_common::{Result, Secret};
use linn_executor::{Charge, ClientEnd, Credentials, Doorkeeper, Executor, Feed, Resources, Tls, file_view};
use linn_lake::data::{SinkSpec, Split};
use linn_lake::{PrunedScan, Warehouse, WarehouseIdentity};
use linn_proto::cluster::control_server::ControlServer;
use linn_proto::cluster::{Hello, Peer, QueryKey, StartQuery};
use linn_proto::plan;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::admission::{Admission, AdmissionConfig};
pub use members::ExecutorInfo;
use members::{Engaged, Members};
pub use metrics::{QueryMetrics, QueryMonitor, TaskReport, largest_over_mean};
use run::Run;
pub use running::RunningQuery;
use schedule::Schedule;
use sight::Evidence;

/// Result batches that may wait for the client.
const RESULT_BATCHES: usize = 2;
const EMBEDDED_ADDRESS: &str = "coordinator";

/// What a `Scan` node reads.
pub enum Source {
    Lake(Arc<PrunedScan>),
    /// Each batch has all the table's columns.
    Rows(Vec<RecordBatch>),
    /// An upload. It can be read only once, so its plan runs in the coordinator, where no executor can be lost.
    Stream(Feed),
}

impl Source {
    fn splits(&self) -> &[Split] {
        match self {
            Self::Lake(pruned) => &pruned.splits,
            Self::Rows(_) | Self::Stream(_) => &[],
        }
    }
}

/// A plan, and all that running it takes.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub query_id: &'a str,
    pub stages: &'a [plan::Stage],
    /// How many are worth using.
    pub executors: usize,
    /// One for each `Scan::source`.
    pub sources: &'a [Source],
    pub sink: Option<&'a SinkSpec>,
}

#[derive(Clone, Debug, Default)]
pub struct ClusterOptions {
    /// Only executors that have it can join.
    pub secret: Secret,
    pub tls: Tls,
    pub admission: AdmissionConfig,
}

#[derive(Clone)]
pub struct Cluster {
    shared: Arc<Shared>,
}

struct Shared {
    /// Tells this coordinator's queries from those of others, and of its own earlier lives.
    id: u64,
    door: Doorkeeper,
    /// What an executor must see to join. With several catalogs it can be of use without.
    warehouse: Option<WarehouseIdentity>,
    embedded: Arc<Executor>,
    /// How the embedded executor would introduce itself.
    hello: Hello,
    network: Handle,
    members: Members,
    admission: Admission,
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
    pub fn new(resources: Resources, warehouse: &Warehouse, options: ClusterOptions) -> Result<Self> {
        let ClusterOptions { secret, tls, admission } = options;
        let (id, network) = (uuid::Uuid::new_v4().as_u64_pair().1, Handle::current());
        let shared = Shared {
            id,
            door: Doorkeeper::new(secret.clone(), id),
            warehouse: (warehouse.catalogs().len() == 1).then(|| warehouse.identity().clone()),
            embedded: Arc::new(Executor::new(&resources, network.clone(), Credentials { secret, tls })?),
            hello: Hello {
                process: id,
                address: EMBEDDED_ADDRESS.into(),
                pid: std::process::id(),
                threads: resources.threads as u32,
                memory_bytes: resources.memory as u64,
                file_view: file_view(),
            },
            network,
            members: Members::default(),
            admission: Admission::new(admission),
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

    pub fn admission(&self) -> &Admission {
        &self.shared.admission
    }

    /// The executors that have joined and are alive, by id. The coordinator's own is not among them.
    pub fn executors(&self) -> Vec<ExecutorInfo> {
        self.shared.members.list()
    }

    /// The coordinator's own executor.
    pub fn embedded(&self) -> ExecutorInfo {
        ExecutorInfo::new(0, &self.shared.hello, self.shared.embedded.load(), false)
    }

    /// The processes that a new query can get: the executors that are not draining or, without any, this one.
    pub fn workers(&self) -> Vec<ExecutorInfo> {
        let mut active = self.executors();
        active.retain(|executor| executor.state == ExecutorInfo::ACTIVE);
        if active.is_empty() { vec![self.embedded()] } else { active }
    }

    /// Counts a buffer of the coordinator's against its memory pool. `None` if it does not fit.
    pub fn try_charge(&self, bytes: usize) -> Option<Charge> {
        self.shared.embedded.try_charge(bytes)
    }

    /// How many executors have gone without draining.
    pub fn lost_executors(&self) -> u64 {
        self.shared.members.lost.load(Relaxed)
    }

    pub async fn wait_for_executors(&self, count: usize) {
        self.shared.members.wait_for(count).await;
    }

    /// From here on, an executor that leaves is no cause for a warning.
    pub fn expect_departures(&self) {
        self.shared.expects_departures.store(true, Relaxed);
    }

    /// Makes one attempt: starts all the stages. If the future is dropped, nothing has started.
    pub async fn run(&self, work: Work<'_>) -> Result<RunningQuery> {
        let shared = &self.shared;
        let members = self.choose(work).await;
        let hellos = members.iter().map(|member| (member.id, &member.hello));
        let peers: Vec<_> = (std::iter::once((0, &shared.hello)).chain(hellos))
            .map(|(id, hello)| Peer { id, address: hello.address.clone(), threads: hello.threads })
            .collect();
        let mut schedule = Schedule::new(work.stages, &peers, work.sources).await?;

        let key = QueryKey { coordinator: shared.id, serial: shared.next_serial.fetch_add(1, Relaxed) };
        let monitor = QueryMonitor::new(work.stages, &schedule, &peers);
        let common = StartQuery {
            key: Some(key),
            query_id: work.query_id.to_owned(),
            peers,
            stages: work.stages.to_vec(),
            layouts: std::mem::take(&mut schedule.layouts),
            sink: work.sink.map(SinkSpec::to_bytes).transpose()?.map(Into::into),
            ..StartQuery::default()
        };
        let starts = schedule.scans.into_iter().zip(0..).map(|(scans, receiver)| StartQuery {
            receiver,
            scans,
            ..common.clone()
        });

        let (results, receiver) = mpsc::channel(RESULT_BATCHES);
        let run = Run::new(key, Arc::clone(shared), members, monitor);
        shared.runs.lock().insert(key.serial, Arc::clone(&run));
        run.start(starts.collect(), ClientEnd { results, feeds: schedule.feeds });
        let (supervised, shared) = (Arc::clone(&run), Arc::clone(shared));
        self.shared.network.spawn(async move {
            supervised.supervise().await;
            shared.runs.lock().remove(&key.serial);
        });
        Ok(RunningQuery::new(run, receiver))
    }

    /// The executors for one attempt. With none, the coordinator runs all the stages.
    async fn choose(&self, work: Work<'_>) -> Vec<Engaged> {
        if work.stages.len() <= 1 || work.sources.iter().any(|source| matches!(source, Source::Stream(_))) {
            return Vec::new();
        }
        let is_parallel = work.stages.iter().any(|stage| stage.placement() == plan::Placement::Parallel);
        let count = if is_parallel { work.executors.max(1) } else { 1 };
        let (members, keys) = (&self.shared.members, affinity::sample(work.sources));
        let own_view = &self.shared.hello.file_view;
        let is_here = |member: &Engaged| own_view.is_some() && member.hello.file_view == *own_view;

        let mut chosen = members.choose(count, &keys, &[]);
        if chosen.iter().all(is_here) {
            return chosen;
        }
        let Some(evidence) = Evidence::gather(work).await else { return chosen };
        let mut blind = Vec::new();
        loop {
            let elsewhere: Vec<_> = chosen.iter().filter(|member| !is_here(member)).collect();
            let answers: Vec<_> = elsewhere.iter().map(|member| evidence.is_seen_by(member)).collect();
            let answers = join_all(answers).await;
            if !answers.contains(&false) {
                return chosen;
            }
            blind
                .extend(elsewhere.iter().zip(answers).filter(|(_, sees)| !sees).map(|(member, _)| member.id));
            chosen = members.choose(count, &keys, &blind);
        }
    }
}

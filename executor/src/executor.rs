//! The threads, the memory and the queries of one process. No method here waits for a query's work.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use datafusion::execution::TaskContext;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use linn_common::{Error, Result};
use linn_proto::cluster::{Load, Progress, QueryKey, StartQuery, order, report};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::{Notify, mpsc};
use tracing::Instrument;

use crate::exchange::Connections;
use crate::memory::{Account, Budget, Charge};
use crate::query::{self, Query};
use crate::scratch::Scratch;
use crate::turns::Turns;
use crate::{Credentials, Feed, Resources};

/// Polling a stage recurses as deep as its operators and expressions nest. Untouched pages cost nothing.
const STACK_BYTES: usize = 128 << 20;
/// A merge of spilled runs takes all the memory that it can get, unless it may open only so many. This much for
/// each run keeps it to a small part of its thread's share.
const MEMORY_PER_RUN: usize = 8 << 20;

/// Takes an executor's reports to a coordinator. It is called from any thread, and must not wait.
pub type Reporter = Arc<dyn Fn(report::Kind) + Send + Sync>;

/// Takes the rows of a query's last stage, and then `None` if they are complete.
pub type ResultSender = mpsc::Sender<Option<RecordBatch>>;

/// What connects a query to its client. Only the coordinator's own executor is given it.
pub struct ClientEnd {
    pub results: ResultSender,
    /// By the node id of the scan that reads each.
    pub feeds: HashMap<u32, Feed>,
}

/// Dropping it stops all its queries.
pub struct Executor {
    process: Arc<Process>,
    /// Present until the executor is dropped.
    compute: Option<Runtime>,
    queries: Mutex<HashMap<QueryKey, Arc<Query>>>,
    started: Notify,
}

/// What all the queries share.
pub(crate) struct Process {
    pub budget: Arc<Budget>,
    pub connections: Connections,
    pub running_tasks: AtomicUsize,
    pub turns: Turns,
    scratch: Arc<Scratch>,
    environment: RuntimeEnv,
    config: SessionConfig,
}

impl Process {
    pub fn load(&self) -> Load {
        Load {
            reserved_bytes: self.budget.used() as u64,
            running_tasks: self.running_tasks.load(Relaxed) as u64,
            spill_bytes: self.scratch.used(),
        }
    }

    /// Operators take only the memory pool and the disk manager from it.
    pub fn context(&self, query_id: &str, account: &Arc<Account>) -> Arc<TaskContext> {
        let environment = Arc::new(RuntimeEnv { memory_pool: account.clone(), ..self.environment.clone() });
        let (scalar, higher_order, aggregate, window) = Default::default();
        let config = self.config.clone();
        Arc::new(TaskContext::new(
            None,
            query_id.into(),
            config,
            scalar,
            higher_order,
            aggregate,
            window,
            environment,
        ))
    }
}

impl Executor {
    /// `network` drives the connections to other executors.
    pub fn new(resources: &Resources, network: Handle, credentials: Credentials) -> Result<Self> {
        if resources.threads == 0 {
            return Err(Error::invalid("--threads must be at least 1"));
        }
        let runs_per_merge = (resources.memory / resources.threads / MEMORY_PER_RUN).max(2);
        let scratch = Scratch::new(&resources.spill)?;
        let disk = DiskManagerBuilder::default()
            .with_mode(DiskManagerMode::Custom(scratch.factory()))
            .with_max_spill_merge_fan_in(runs_per_merge);
        let process = Process {
            budget: Budget::new(resources.memory, Arc::clone(&scratch)),
            scratch,
            connections: Connections::new(network, credentials),
            turns: Turns::new(resources.threads),
            running_tasks: AtomicUsize::new(0),
            environment: RuntimeEnvBuilder::new().with_disk_manager_builder(disk).build()?,
            config: SessionConfig::new(),
        };
        let compute = Builder::new_multi_thread()
            .worker_threads(resources.threads)
            .thread_name("linn-compute")
            .thread_stack_size(STACK_BYTES)
            .enable_time()
            .build()
            .map_err(|error| {
                Error::resources(format!("cannot start {} threads: {error}", resources.threads))
            })?;
        Ok(Self {
            process: Arc::new(process),
            compute: Some(compute),
            queries: Mutex::default(),
            started: Notify::new(),
        })
    }

    pub fn load(&self) -> Load {
        self.process.load()
    }

    /// Counts a buffer that belongs to no query against the pool. `None` if it does not fit.
    pub fn try_charge(&self, bytes: usize) -> Option<Charge> {
        Account::new(Arc::clone(&self.process.budget)).try_charge(bytes)
    }

    pub(crate) fn credentials(&self) -> &Credentials {
        self.process.connections.credentials()
    }

    /// Starts this executor's tasks. Whatever happens, `reporter` gets a last progress report once they have ended.
    pub fn start(&self, mut start: StartQuery, reporter: &Reporter, client: Option<ClientEnd>) {
        let (key, scans) = (start.key.unwrap_or_default(), std::mem::take(&mut start.scans));
        match Query::new(&self.process, start, Arc::clone(reporter)) {
            Ok(query) => {
                let query = Arc::new(query);
                self.queries.lock().insert(key, Arc::clone(&query));
                self.started.notify_waiters();
                if let Some(compute) = &self.compute {
                    let span = query.span.clone();
                    compute.spawn(query.run(scans, client).instrument(span));
                }
            }
            Err(error) => {
                reporter(query::failure(key, error, None));
                reporter(report::Kind::Progress(Progress {
                    key: Some(key),
                    last: true,
                    ..Progress::default()
                }));
            }
        }
    }

    /// Carries out an order about a query that has been started, and ignores any other.
    pub fn obey(&self, order: order::Kind) {
        let find = |key: Option<QueryKey>| self.queries.lock().get(&key?).cloned();
        match order {
            order::Kind::Stop(key) => {
                let query = self.queries.lock().remove(&key);
                query.inspect(|query| query.stop());
            }
            order::Kind::Stall(stall) => {
                find(stall.key).inspect(|query| query.set_stalled(stall.stalled));
            }
            order::Kind::Filter(filter) => {
                if let Some(query) = find(filter.key)
                    && let Err(error) = query.filters.deliver(filter.filter, &filter.keys)
                {
                    query.fail(error);
                }
            }
            order::Kind::Welcome(_)
            | order::Kind::Heartbeat(_)
            | order::Kind::Start(_)
            | order::Kind::Probe(_) => {}
        }
    }

    pub(crate) fn stop_queries_of(&self, coordinator: u64) {
        let orphans: Vec<_> =
            self.queries.lock().extract_if(|key, _| key.coordinator == coordinator).collect();
        orphans.iter().for_each(|(_, query)| query.stop());
    }

    pub(crate) async fn wait_for_query(&self, key: QueryKey) -> Arc<Query> {
        loop {
            let started = self.started.notified();
            if let Some(query) = self.queries.lock().get(&key) {
                return Arc::clone(query);
            }
            started.await;
        }
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.queries.get_mut().values().for_each(|query| query.stop());
        // Dropping a runtime waits for its threads, which is not allowed inside another.
        if let Some(compute) = self.compute.take() {
            compute.shutdown_background();
        }
    }
}

//! One query on one executor. It outlives its tasks, whose rows may still be unread, until it is stopped.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use datafusion::execution::TaskContext;
use linn_common::{Error, ErrorKind, Result};
use linn_proto::cluster::{ChannelTicket, Failure, Progress, QueryKey, ScanWork, StartQuery, report};
use tokio::task::{JoinError, JoinSet};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use crate::exchange::Outbox;
use crate::executor::Process;
use crate::filters::Filters;
use crate::memory::Account;
use crate::task::Task;
use crate::topology::Topology;
use crate::turns::ThreadTime;
use crate::{ClientEnd, Feed, Reporter};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Query {
    pub key: QueryKey,
    pub process: Arc<Process>,
    pub topology: Topology,
    pub context: Arc<TaskContext>,
    pub sink: Option<Bytes>,
    pub filters: Filters,
    pub stopped: CancellationToken,
    /// Gives the query's id to all that its tasks log.
    pub span: Span,
    pub thread_time: ThreadTime,
    /// The id of the first executor whose rows did not arrive.
    pub unreachable: OnceLock<u32>,
    pub feeds: OnceLock<HashMap<u32, Feed>>,
    account: Arc<Account>,
    tasks: Vec<Arc<Task>>,
    reporter: Reporter,
}

impl Query {
    /// Does little, since it runs on the network's threads; tasks compile their own stages.
    pub fn new(process: &Arc<Process>, start: StartQuery, reporter: Reporter) -> Result<Self> {
        let topology = Topology::new(start.stages, start.layouts, start.peers, start.receiver as usize)?;
        let account = Account::new(Arc::clone(&process.budget));
        Ok(Self {
            key: start.key.unwrap_or_default(),
            process: Arc::clone(process),
            context: process.context(&start.query_id, &account),
            sink: start.sink,
            filters: Filters::new(&topology),
            stopped: CancellationToken::new(),
            span: tracing::error_span!(parent: None, "query", query_id = %start.query_id),
            thread_time: ThreadTime::default(),
            unreachable: OnceLock::new(),
            feeds: OnceLock::new(),
            tasks: (0..topology.stages.len())
                .filter_map(|stage| Task::new(&topology, stage, &account))
                .collect(),
            topology,
            account,
            reporter,
        })
    }

    /// Runs the tasks, and reports on them until the last has ended.
    pub async fn run(self: Arc<Self>, mut scans: Vec<ScanWork>, client: Option<ClientEnd>) {
        let mut results = client.map(|ClientEnd { results, feeds }| {
            self.feeds.get_or_init(|| feeds);
            results
        });
        let (mut running, contender) = (JoinSet::new(), self.process.turns.contend());
        self.process.running_tasks.fetch_add(self.tasks.len(), Relaxed);
        for task in &self.tasks {
            let stage = &self.topology.stages[task.stage];
            let own =
                scans.extract_if(.., |scan| stage.nodes.iter().any(|node| node.id == scan.node)).collect();
            let results = results.take_if(|_| task.stage + 1 == self.topology.stages.len());
            running.spawn(Arc::clone(task).run(Arc::clone(&self), own, results).in_current_span());
        }
        loop {
            match timeout(PROGRESS_INTERVAL, running.join_next()).await {
                Ok(Some(outcome)) => {
                    self.process.running_tasks.fetch_sub(1, Relaxed);
                    self.check(outcome);
                }
                Ok(None) => break,
                Err(_) => self.report_progress(false),
            }
        }
        drop(contender);
        self.report_progress(true);
        self.stopped.cancelled().await;
        // Whoever stopped the query may still be emptying the outboxes, and the load should not count them.
        self.stop();
        self.report(report::Kind::Load(self.process.load()));
    }

    /// Ends the tasks at their next pause, and drops all rows that wait in outboxes.
    pub fn stop(&self) {
        self.stopped.cancel();
        self.tasks.iter().for_each(|task| task.outbox.close_all());
    }

    pub fn set_stalled(&self, stalled: bool) {
        self.tasks.iter().for_each(|task| task.outbox.set_stalled(stalled));
    }

    /// The outbox and the channel that a ticket names.
    pub fn channel(&self, ticket: &ChannelTicket) -> Result<(&Arc<Outbox>, usize)> {
        if ticket.peer as usize != self.topology.me {
            return Err(Error::unavailable("another executor answers at its address"));
        }
        let exchange = self.topology.exchange(ticket.exchange)?;
        let destination = ticket.destination as usize;
        let task = (self.tasks.iter().find(|task| task.stage == exchange.producer))
            .filter(|_| {
                destination < exchange.destinations.len() && exchange.merges == ticket.producer.is_some()
            })
            .ok_or_else(|| Error::internal("this executor has no such exchange channel"))?;
        let producer = ticket.producer.map_or(Ok(0), |partition| task.position(partition as usize))?;
        Ok((&task.outbox, exchange.channel(producer, destination)))
    }

    /// Fails the query if something that it spawned has failed or panicked.
    pub fn check(&self, outcome: Result<Result<()>, JoinError>) {
        if let Err(error) =
            outcome.unwrap_or_else(|panic| Err(Error::internal(format!("a bug in linn: {panic}"))))
        {
            self.fail(error);
        }
    }

    pub fn fail(&self, error: Error) {
        if !self.stopped.is_cancelled() {
            self.span.in_scope(|| tracing::info!(%error, "a task failed"));
            let unreachable = self.unreachable.get().filter(|_| error.kind == ErrorKind::Unavailable);
            self.report(failure(self.key, error, unreachable.copied()));
        }
    }

    pub fn report(&self, report: report::Kind) {
        (self.reporter)(report);
    }

    fn report_progress(&self, last: bool) {
        let peak_memory_bytes = self.account.peak() as u64;
        let mut progress = Progress { key: Some(self.key), last, peak_memory_bytes, ..Progress::default() };
        self.tasks.iter().for_each(|task| task.add_progress(&mut progress));
        self.report(report::Kind::Progress(progress));
    }
}

pub(crate) fn failure(key: QueryKey, error: Error, unreachable: Option<u32>) -> report::Kind {
    report::Kind::Failure(Failure {
        key: Some(key),
        sqlstate: error.kind.sqlstate().into(),
        message: error.message,
        unreachable,
    })
}

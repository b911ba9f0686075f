//! One query's dealings with its executors, from the order to start until their last reports.
//!
//! The first failure is the query's error. Everything that goes wrong after it, or after the result is
//! complete, is a consequence of stopping.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use linn_common::{Error, ErrorKind, Result};
use linn_executor::{ClientEnd, Reporter};
use linn_operators::RuntimeFilter;
use linn_proto::cluster::{Failure, Filter, FilterPart, QueryKey, Stall, StartQuery, order, report};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::members::Engaged;
use super::metrics::QueryMonitor;

/// A client that has not had to wait for rows for this long is slower than the query.
const STALL_AFTER: Duration = Duration::from_millis(100);
/// How long a stopped query's tasks get to end and report.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Peer 0 is the embedded executor, and peer `n` is `members[n - 1]`.
pub(super) struct Run {
    key: QueryKey,
    cluster: Arc<Shared>,
    members: Vec<Engaged>,
    pub monitor: QueryMonitor,
    failure: OnceLock<(Error, Fault)>,
    /// Cancelled when the query has finished, failed or been dropped.
    pub ended: CancellationToken,
    /// Cancelled when no task is left, or there is no more waiting for it.
    pub quiet: CancellationToken,
    /// For each peer, whether it still has tasks.
    busy: Mutex<Vec<bool>>,
    /// For each filter, the number of parts received and their union.
    filters: Mutex<HashMap<u32, (u32, RuntimeFilter)>>,
    client: Mutex<Client>,
}

/// Where the cause of a failure lies.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fault {
    /// It would fail the same way on other executors.
    Query,
    /// An executor is lost, or cannot be reached.
    Executor,
}

#[derive(Default)]
struct Client {
    is_waiting: bool,
    /// Since the last look at it.
    has_waited: bool,
    is_stalled: bool,
}

impl Run {
    pub fn new(
        key: QueryKey,
        cluster: Arc<Shared>,
        members: Vec<Engaged>,
        monitor: QueryMonitor,
    ) -> Arc<Self> {
        Arc::new(Self {
            key,
            cluster,
            busy: Mutex::new(vec![true; members.len() + 1]),
            members,
            monitor,
            failure: OnceLock::new(),
            ended: CancellationToken::new(),
            quiet: CancellationToken::new(),
            filters: Mutex::default(),
            client: Mutex::default(),
        })
    }

    /// `starts` has one message for each peer.
    pub fn start(self: &Arc<Self>, starts: Vec<StartQuery>, client: ClientEnd) {
        let run = Arc::downgrade(self);
        let reporter: Reporter =
            Arc::new(move |report| drop(run.upgrade().inspect(|run| run.receive(0, report))));
        // No filter may be relayed to a peer that has not been told of the query.
        let filters = self.filters.lock();
        let mut starts = starts.into_iter();
        let own = starts.next().unwrap_or_default();
        self.members.iter().zip(starts).for_each(|(member, start)| member.send(order::Kind::Start(start)));
        self.cluster.embedded.start(own, &reporter, Some(client));
        drop(filters);
        // One may have been lost after it was chosen, but before this run could be found.
        self.check_members();
    }

    /// Returns once the query has ended and its tasks have stopped.
    pub async fn supervise(&self) {
        while timeout(STALL_AFTER, self.ended.cancelled()).await.is_err() {
            self.look_at_client();
        }
        self.send_to_all(&order::Kind::Stop(self.key));
        let _ = timeout(STOP_TIMEOUT, self.quiet.cancelled()).await;
        self.quiet.cancel();
    }

    /// Why the query ended without a complete result.
    pub fn failure(&self) -> Error {
        self.failure
            .get()
            .map_or_else(|| Error::cancelled("the query was cancelled"), |(error, _)| error.clone())
    }

    pub fn has_lost_an_executor(&self) -> bool {
        self.failure.get().is_some_and(|(_, fault)| *fault == Fault::Executor)
    }

    /// Takes a report from the executor with this id.
    pub fn receive(&self, executor: u32, report: report::Kind) {
        let member = self.members.iter().position(|member| member.id == executor);
        let Some(peer) = member.map(|member| member + 1).or((executor == 0).then_some(0)) else { return };
        match report {
            report::Kind::Progress(progress) => {
                let is_last = progress.last;
                self.monitor.record(peer, progress);
                if is_last {
                    self.mark_idle(peer);
                }
            }
            report::Kind::Failure(Failure { message, unreachable: Some(producer), .. }) => {
                // Once the query is stopping, its streams break for that reason alone.
                if !self.ended.is_cancelled() {
                    self.cluster.members.note_broken_link(executor, producer);
                }
                self.fail(Error::unavailable(message), Fault::Executor);
            }
            report::Kind::Failure(Failure { sqlstate, message, .. }) => {
                let error = Error {
                    kind: ErrorKind::from_sqlstate(&sqlstate).unwrap_or(ErrorKind::Internal),
                    message,
                };
                // Where it happened matters only if the machine or linn is at fault, not the statement.
                let error = match (member, error.kind) {
                    (Some(member), ErrorKind::Resources | ErrorKind::Internal) => {
                        error.context(self.members[member].name())
                    }
                    _ => error,
                };
                self.fail(error, Fault::Query);
            }
            report::Kind::Filter(part) => {
                self.relay(part).unwrap_or_else(|error| self.fail(error, Fault::Query))
            }
            report::Kind::Hello(_)
            | report::Kind::Load(_)
            | report::Kind::Drain(_)
            | report::Kind::Sight(_) => {}
        }
    }

    /// Fails the query if one of its executors is lost.
    pub fn check_members(&self) {
        for (member, peer) in self.members.iter().zip(1..) {
            if let Some(loss) = member.loss() {
                self.fail(loss.clone(), Fault::Executor);
                self.mark_idle(peer);
            }
        }
    }

    /// Says whether the client wants a batch that is not there yet. If so, the query must not be stalled.
    pub fn set_client_waiting(&self, is_waiting: bool) {
        let mut client = self.client.lock();
        client.is_waiting = is_waiting;
        if is_waiting {
            client.has_waited = true;
            self.set_stalled(&mut client, false);
        }
    }

    fn look_at_client(&self) {
        let mut client = self.client.lock();
        if !std::mem::take(&mut client.has_waited) && !client.is_waiting {
            self.set_stalled(&mut client, true);
        }
    }

    /// The lock on `client` keeps these orders in sequence.
    fn set_stalled(&self, client: &mut Client, stalled: bool) {
        if std::mem::replace(&mut client.is_stalled, stalled) != stalled {
            self.send_to_all(&order::Kind::Stall(Stall { key: Some(self.key), stalled }));
        }
    }

    fn fail(&self, error: Error, fault: Fault) {
        self.failure.get_or_init(|| (error, fault));
        self.ended.cancel();
    }

    fn mark_idle(&self, peer: usize) {
        let mut busy = self.busy.lock();
        busy[peer] = false;
        if !busy.contains(&true) {
            self.quiet.cancel();
        }
    }

    fn relay(&self, part: FilterPart) -> Result<()> {
        let FilterPart { filter, mut keys, parts, targets, .. } = part;
        let mut filters = self.filters.lock();
        if parts > 1 {
            let new = RuntimeFilter::from_bytes(&keys)?;
            let (received, united) = match filters.remove(&filter) {
                Some((received, united)) => (received + 1, united.union(&new)),
                None => (1, new),
            };
            if received < parts {
                filters.insert(filter, (received, united));
                return Ok(());
            }
            keys = united.to_bytes()?;
        }
        drop(filters);
        let order = order::Kind::Filter(Filter { key: Some(self.key), filter, keys });
        targets.into_iter().for_each(|peer| self.send(peer as usize, order.clone()));
        Ok(())
    }

    fn send_to_all(&self, order: &order::Kind) {
        (0..=self.members.len()).for_each(|peer| self.send(peer, order.clone()));
    }

    fn send(&self, peer: usize, order: order::Kind) {
        match peer.checked_sub(1) {
            None => self.cluster.embedded.obey(order),
            Some(member) => {
                self.members.get(member).into_iter().for_each(|member| member.send(order.clone()))
            }
        }
    }
}

//! An executor's membership of one coordinator's cluster.
//!
//! It joins when it can and rejoins when it must. A coordinator's queries end with the stream that started them.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use linn_common::{Error, ErrorKind, Result};
use linn_lake::WarehouseIdentity;
use linn_proto::cluster::control_client::ControlClient;
use linn_proto::cluster::{Drain, Hello, Order, Probe, Report, Sight, Warehouse, Welcome, order, report};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Endpoint;
use tonic::{Code, Extensions, Request, Status, Streaming};

use crate::handshake::{Answer, greeting, impostor};
use crate::server::{Membership, ServerHandle};
use crate::{Executor, Reporter, sight};

/// How often each side of a control stream shows that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// Longer than the coordinator waits for an executor, so that it is the one to tell the client what happened.
const MOST_SILENT_BEATS: u32 = 15;
const JOIN_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Coordinator {
    /// As the user gave it.
    pub url: String,
    pub endpoint: Endpoint,
}

/// What an executor's sessions share.
pub(crate) struct Applicant<'a> {
    pub executor: &'a Executor,
    pub hello: Hello,
    pub handle: &'a ServerHandle,
    /// For each coordinator, whether its last answer was a refusal.
    pub refusals: parking_lot::Mutex<Vec<bool>>,
}

impl Applicant<'_> {
    /// Returns once the executor has drained, or when all its coordinators refuse it. One that refuses while
    /// another does not may be about to get a new version or secret.
    pub async fn stay_joined(&self, position: usize, coordinator: &Coordinator) -> Result<()> {
        let (url, draining) = (&coordinator.url, self.handle.draining());
        let (mut pause, mut last_obstacle) = (FIRST_RETRY, None);
        loop {
            let joining = timeout(JOIN_TIMEOUT, Session::join(self, coordinator));
            let Some(joined) = draining.run_until_cancelled(joining).await else { return Ok(()) };
            let joined = joined.unwrap_or_else(|_| Err(Error::unavailable("it does not answer")));
            let is_refused_by_all = {
                let mut refusals = self.refusals.lock();
                refusals[position] = joined.as_ref().is_err_and(|error| error.kind != ErrorKind::Unavailable);
                !refusals.contains(&false)
            };
            match joined {
                Ok(session) => {
                    tracing::info!(
                        "joined {url} as executor {}, at {}",
                        session.welcome.executor,
                        self.hello.address
                    );
                    let cause = session.follow_orders().await;
                    if draining.is_cancelled() {
                        tracing::info!("left {url}");
                        return Ok(());
                    }
                    tracing::warn!("lost the coordinator at {url}: {cause}");
                    (pause, last_obstacle) = (FIRST_RETRY, None);
                }
                Err(error) if is_refused_by_all => return Err(error.context(format!("cannot join {url}"))),
                Err(error) if last_obstacle == Some(error.kind) => {}
                Err(error) => {
                    let verb = if error.kind == ErrorKind::Unavailable { "reach" } else { "join" };
                    tracing::warn!("cannot {verb} {url}: {error}; still trying");
                    last_obstacle = Some(error.kind);
                }
            }
            // Executors that lost a coordinator together should not all come back in the same instant.
            draining.run_until_cancelled(sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0))).await;
            pause = (pause * 2).min(LONGEST_RETRY);
        }
    }
}

struct Session<'a> {
    applicant: &'a Applicant<'a>,
    welcome: Welcome,
    orders: Streaming<Order>,
    reporter: Reporter,
    _membership: Membership,
}

impl<'a> Session<'a> {
    /// An error is `Unavailable` unless it is a refusal.
    async fn join(applicant: &'a Applicant<'a>, coordinator: &Coordinator) -> Result<Self> {
        let secret = &applicant.executor.credentials().secret;
        let mut client =
            ControlClient::new(coordinator.endpoint.connect_lazy()).max_decoding_message_size(usize::MAX);
        let knock = Request::from_parts(greeting(), Extensions::new(), stream::empty::<Report>());
        let Err(challenge) = client.join(knock).await else { return Err(impostor()) };
        let answer = Answer::to(&challenge, secret).ok_or_else(|| obstacle(challenge))?;

        let (reports, queue) = mpsc::unbounded_channel();
        // If the stream has closed, so have the orders, and that is where it is noticed.
        let reporter: Reporter = Arc::new(move |report| drop(reports.send(report)));
        reporter(report::Kind::Hello(applicant.hello.clone()));
        let reports = UnboundedReceiverStream::new(queue).map(|kind| Report { kind: Some(kind) });
        let request = Request::from_parts(answer.headers.clone(), Extensions::new(), reports);
        let (headers, mut orders, _) = client.join(request).await.map_err(obstacle)?.into_parts();
        answer.check(&headers, secret)?;

        let Some(Order { kind: Some(order::Kind::Welcome(welcome)) }) =
            orders.message().await.map_err(obstacle)?
        else {
            return Err(Error::unavailable("it hung up"));
        };
        if let Some(Warehouse { folder, id }) = welcome.warehouse.clone() {
            WarehouseIdentity { folder: folder.into(), id }.check()?;
        }
        // As two members of one cluster, this process would be given each query twice.
        let membership = (applicant.handle.enrol(welcome.coordinator))
            .ok_or_else(|| Error::invalid("another --coordinator leads to the same process"))?;
        Ok(Self { applicant, welcome, orders, reporter, _membership: membership })
    }

    /// Returns why the coordinator counts as lost. It hangs up on an executor that has drained.
    async fn follow_orders(mut self) -> String {
        let Applicant { executor, handle, .. } = self.applicant;
        // Silence is counted in beats, not by the clock, so a pause of this process is not held against the other.
        let mut beats = interval(HEARTBEAT);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut silent_beats, mut is_draining) = (0, false);
        (self.reporter)(report::Kind::Load(executor.load()));
        while silent_beats <= MOST_SILENT_BEATS {
            tokio::select! {
                _ = beats.tick() => {
                    silent_beats += 1;
                    (self.reporter)(report::Kind::Load(executor.load()));
                }
                () = handle.draining().cancelled(), if !is_draining => {
                    is_draining = true;
                    (self.reporter)(report::Kind::Drain(Drain {}));
                }
                order = self.orders.message() => {
                    silent_beats = 0;
                    match order.map(|order| order.and_then(|order| order.kind)) {
                        Ok(Some(order::Kind::Start(start))) => executor.start(start, &self.reporter, None),
                        Ok(Some(order::Kind::Probe(probe))) => self.look(probe),
                        Ok(Some(order)) => executor.obey(order),
                        Ok(None) => return "it hung up".into(),
                        Err(status) => return cause(&status),
                    }
                }
            }
        }
        format!("it has been silent for {MOST_SILENT_BEATS} seconds")
    }

    fn look(&self, probe: Probe) {
        let reporter = Arc::clone(&self.reporter);
        tokio::task::spawn_blocking(move || {
            reporter(report::Kind::Sight(Sight { probe: probe.id, sees: sight::sees(&probe.witnesses) }));
        });
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.applicant.executor.stop_queries_of(self.welcome.coordinator);
    }
}

fn obstacle(status: Status) -> Error {
    match status.code() {
        Code::FailedPrecondition => Error::invalid(status.message()),
        Code::PermissionDenied => Error::denied(status.message()),
        Code::Unimplemented => Error::invalid("what listens there is not a linn coordinator"),
        _ => Error::unavailable(cause(&status)),
    }
}

/// The innermost cause of a failed call. The layers above it say only "transport error".
pub(crate) fn cause(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    let cause = causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string);
    // That is how rustls tells of a process that has died, and it goes on with a link to its own manual.
    if cause.contains("close_notify") { "its connection closed".into() } else { cause }
}

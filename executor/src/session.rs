//! An executor's membership of one coordinator's cluster.
//!
//! It joins when it can and rejoins when it must. A coordinator's queries end with the stream that started them.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use linn_common::{Error, ErrorKind, Result};
use linn_lake::WarehouseIdentity;
use linn_proto::cluster::control_client::ControlClient;
use linn_proto::cluster::{Hello, Order, Report, Welcome, order, report};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Endpoint;
use tonic::{Code, Status, Streaming};

use crate::{Executor, Reporter};

/// A coordinator accepts only executors of its own version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How often each side of a control stream shows that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// Longer than the coordinator waits for an executor, so that it is the one to tell the client what happened.
const MOST_SILENT_BEATS: u32 = 15;
const JOIN_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Coordinator {
    /// As the user gave it.
    pub url: String,
    pub endpoint: Endpoint,
}

/// Returns only if the coordinator and this executor cannot work together.
pub(crate) async fn stay_joined(executor: &Executor, coordinator: &Coordinator, hello: &Hello) -> Error {
    let url = &coordinator.url;
    let mut pause = FIRST_RETRY;
    loop {
        let joining = timeout(JOIN_TIMEOUT, Session::join(executor, coordinator, hello)).await;
        match joining.unwrap_or_else(|_| Err(Error::unavailable("it does not answer"))) {
            Ok(session) => {
                tracing::info!("joined {url} as executor {}, at {}", session.welcome.executor, hello.address);
                let cause = session.follow_orders().await;
                tracing::warn!("lost the coordinator at {url}: {cause}");
                pause = FIRST_RETRY;
            }
            Err(error) if error.kind != ErrorKind::Unavailable => {
                return error.context(format!("cannot join {url}"));
            }
            Err(error) if pause == FIRST_RETRY => tracing::warn!("cannot reach {url}: {error}; still trying"),
            Err(_) => {}
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_RETRY);
    }
}

struct Session<'a> {
    executor: &'a Executor,
    welcome: Welcome,
    orders: Streaming<Order>,
    reporter: Reporter,
}

impl<'a> Session<'a> {
    /// An error is `Unavailable` if trying again may help.
    async fn join(executor: &'a Executor, coordinator: &Coordinator, hello: &Hello) -> Result<Self> {
        let (reports, queue) = mpsc::unbounded_channel();
        // If the stream has closed, so have the orders, and that is where it is noticed.
        let reporter: Reporter = Arc::new(move |report| drop(reports.send(report)));
        reporter(report::Kind::Hello(hello.clone()));

        let refusal = |status: Status| match status.code() {
            Code::FailedPrecondition => Error::invalid(status.message()),
            Code::Unimplemented => Error::invalid("what listens there is not a linn coordinator"),
            _ => Error::unavailable(cause(&status)),
        };
        let mut client =
            ControlClient::new(coordinator.endpoint.connect_lazy()).max_decoding_message_size(usize::MAX);
        let reports = UnboundedReceiverStream::new(queue).map(|kind| Report { kind: Some(kind) });
        let mut orders = client.join(reports).await.map_err(refusal)?.into_inner();
        let Some(Order { kind: Some(order::Kind::Welcome(welcome)) }) =
            orders.message().await.map_err(refusal)?
        else {
            return Err(Error::unavailable("it hung up"));
        };
        WarehouseIdentity {
            folder: welcome.warehouse_folder.clone().into(),
            id: welcome.warehouse_id.clone(),
        }
        .check()?;
        Ok(Self { executor, welcome, orders, reporter })
    }

    /// Returns why the coordinator counts as lost.
    async fn follow_orders(mut self) -> String {
        // Silence is counted in beats, not by the clock, so a pause of this process is not held against the other.
        let mut beats = interval(HEARTBEAT);
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut silent_beats = 0;
        while silent_beats <= MOST_SILENT_BEATS {
            tokio::select! {
                _ = beats.tick() => {
                    silent_beats += 1;
                    (self.reporter)(report::Kind::Load(self.executor.load()));
                }
                order = self.orders.message() => {
                    silent_beats = 0;
                    match order.map(|order| order.and_then(|order| order.kind)) {
                        Ok(Some(order::Kind::Start(start))) => self.executor.start(start, &self.reporter, None),
                        Ok(Some(order)) => self.executor.obey(order),
                        Ok(None) => return "it hung up".into(),
                        Err(status) => return cause(&status),
                    }
                }
            }
        }
        format!("it has been silent for {MOST_SILENT_BEATS} seconds")
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.executor.stop_queries_of(self.welcome.coordinator);
    }
}

/// The innermost cause of a failed call. The layers above it say only "transport error".
pub(crate) fn cause(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}

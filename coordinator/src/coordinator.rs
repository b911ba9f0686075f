//! What all sessions share, and the ports on which it is served.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::routing::get;
use linn_common::{Error, Result};
use linn_executor::Resources;
use linn_lake::Warehouse;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::cluster::{Cluster, ExecutorInfo};
use crate::history::History;
use crate::planning::{PlanCache, PlanningThreads};
use crate::{PathRules, Session, flight};

/// How long a connection may be silent before the kernel asks whether its peer is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// Cheap to clone.
#[derive(Clone)]
pub struct Coordinator(Arc<Engine>);

pub(crate) struct Engine {
    pub warehouse: Warehouse,
    pub cluster: Cluster,
    pub paths: PathRules,
    pub history: History,
    pub plans: PlanCache,
    pub planning: PlanningThreads,
    /// Every statement runs in one of these, so that it can tidy up after its caller has gone.
    pub tasks: TaskTracker,
    pub stopping: CancellationToken,
}

impl Engine {
    /// The processes that run tasks: the executors or, while none has joined, this one.
    pub fn workers(&self) -> Vec<ExecutorInfo> {
        let executors = self.cluster.executors();
        if executors.is_empty() { vec![self.cluster.embedded()] } else { executors }
    }
}

impl Coordinator {
    /// Makes the warehouse if it is not there. The current runtime becomes the one for network and catalog I/O.
    pub async fn open(warehouse: &Path, resources: Resources, paths: PathRules) -> Result<Self> {
        let warehouse = Warehouse::open(warehouse).await?;
        Ok(Self(Arc::new(Engine {
            cluster: Cluster::new(resources, warehouse.identity().clone())?,
            paths: paths.except(warehouse.folder()),
            warehouse,
            history: History::default(),
            plans: PlanCache::new(),
            planning: PlanningThreads::new(resources.threads)?,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        })))
    }

    pub fn session(&self) -> Session {
        Session::new(Arc::clone(&self.0))
    }

    /// Serves Flight SQL clients and executors. Returns only if the listener fails.
    pub async fn serve(self, listener: TcpListener, session_timeout: Duration) -> Result<()> {
        let clients = flight::service(self.clone(), session_timeout);
        serve_grpc(Routes::new(self.0.cluster.service()).add_service(clients), listener).await
    }

    /// Serves executors alone. Returns only if the listener fails.
    pub async fn serve_executors(self, listener: TcpListener) -> Result<()> {
        serve_grpc(Routes::new(self.0.cluster.service()), listener).await
    }

    /// Serves `/health`. Returns only if the listener fails.
    pub async fn serve_http(self, listener: TcpListener) -> Result<()> {
        let health = async move || match self.0.stopping.is_cancelled() {
            false => (http::StatusCode::OK, "ok\n"),
            true => (http::StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        };
        let served = axum::serve(listener, axum::Router::new().route("/health", get(health))).await;
        served.map_err(|error| Error::unavailable(format!("the HTTP server stopped: {error}")))
    }

    /// Resolves once this many executors have joined.
    pub async fn wait_for_executors(&self, count: usize) {
        self.0.cluster.wait_for_executors(count).await;
    }

    /// Cancels all statements and refuses new ones. Returns when commits that were under way are durable, and the
    /// other writes have removed their files.
    pub async fn drain(&self) {
        self.0.stopping.cancel();
        self.0.cluster.expect_departures();
        self.0.tasks.close();
        if tokio::time::timeout(DRAIN_TIMEOUT, self.0.tasks.wait()).await.is_err() {
            tracing::warn!("stopping although {} statements have not ended", self.0.tasks.len());
        }
    }
}

async fn serve_grpc(routes: Routes, listener: TcpListener) -> Result<()> {
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(KEEPALIVE));
    let served = Server::builder().add_routes(routes).serve_with_incoming(incoming).await;
    served.map_err(|error| Error::unavailable(format!("the server stopped: {error}")))
}

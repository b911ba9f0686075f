//! Plans built by hand, so that each has exactly the shape in question, run on executors over loopback.

mod exchange;
mod membership;
mod plans;
mod schedule;

use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use linn_executor::{ServerHandle, ServerOptions, SpillSettings};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use super::*;

/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);
const SECRET: &str = "what the test cluster shares";
const AMPLE: Resources =
    Resources { threads: 2, memory: 1 << 30, spill: SpillSettings { folder: None, limit: None } };
/// Outboxes are full at 64 KiB, and spill at 1 MiB.
const TIGHT: Resources =
    Resources { threads: 2, memory: 4 << 20, spill: SpillSettings { folder: None, limit: None } };

struct Fixture {
    cluster: Cluster,
    url: String,
    executors: Vec<Process>,
    server: Process,
    folder: TempDir,
}

/// A network runtime. Dropping it closes its sockets, as killing a process does.
struct Process(Option<Runtime>);

impl Process {
    fn spawn(main: impl Future<Output: Send> + Send + 'static) -> Self {
        let network = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        network.spawn(main);
        Self(Some(network))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}

impl Fixture {
    async fn start(executors: usize, resources: Resources) -> Self {
        let mut fixture =
            Self::listen(TcpListener::bind("127.0.0.1:0").await.unwrap(), resources.clone()).await;
        for count in 1..=executors {
            fixture.executors.push(spawn_executor(&fixture.url, resources.clone()));
            patiently(fixture.cluster.wait_for_executors(count)).await;
        }
        fixture
    }

    async fn listen(listener: TcpListener, resources: Resources) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let warehouse = Warehouse::open(folder.path()).await.unwrap();
        let options = ClusterOptions { secret: SECRET.into(), ..ClusterOptions::default() };
        let cluster = Cluster::new(resources, &warehouse, options).unwrap();
        let url = format!("grpc://{}", listener.local_addr().unwrap());
        let (listener, service) = (listener.into_std().unwrap(), cluster.service());
        let server = Process::spawn(async move {
            let incoming =
                TcpIncoming::from(TcpListener::from_std(listener).unwrap()).with_nodelay(Some(true));
            Server::builder().add_service(service).serve_with_incoming(incoming).await
        });
        Self { cluster, url, executors: Vec::new(), server, folder }
    }

    async fn run(&self, stages: &[plan::Stage]) -> RunningQuery {
        self.run_over(stages, &[]).await
    }

    async fn run_over(&self, stages: &[plan::Stage], sources: &[Source]) -> RunningQuery {
        let work = Work { query_id: "test", stages, executors: usize::MAX, sources, sink: None };
        self.cluster.run(work).await.unwrap()
    }

    /// The values of the result's first column, and the final metrics.
    async fn numbers(&self, stages: &[plan::Stage]) -> (Vec<i64>, QueryMetrics) {
        let query = self.run(stages).await;
        let monitor = query.monitor();
        (numbers_of(query).await.unwrap(), monitor.metrics())
    }

    async fn wait_until_idle(&self) {
        let is_idle = |info: &ExecutorInfo| (info.running_tasks, info.reserved_bytes) == (0, 0);
        eventually(|| self.cluster.executors().iter().all(is_idle) && is_idle(&self.cluster.embedded()))
            .await;
    }
}

fn options(url: &str, resources: Resources) -> ServerOptions {
    ServerOptions {
        coordinators: vec![url.to_owned()],
        listen: None,
        advertise: None,
        resources,
        secret: SECRET.into(),
        tls: Tls::default(),
        handle: ServerHandle::default(),
    }
}

fn spawn_executor(url: &str, resources: Resources) -> Process {
    Process::spawn(linn_executor::serve(options(url, resources)))
}

async fn numbers_of(query: RunningQuery) -> Result<Vec<i64>> {
    let batches: Vec<_> = patiently(query.try_collect()).await?;
    Ok(batches
        .iter()
        .flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec())
        .collect())
}

async fn patiently<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it hangs")
}

async fn eventually(mut condition: impl FnMut() -> bool) {
    patiently(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

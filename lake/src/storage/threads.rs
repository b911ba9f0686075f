//! Which threads do the waiting.
//!
//! Requests to stores and REST catalogs run on a network runtime of their own. So a busy query cannot starve
//! them, a connection outlives the runtime that first wanted it, and any thread may block on one.

use std::sync::LazyLock;

use linn_common::{Error, Result};
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::task::JoinSet;

static NETWORK: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    // One thread decrypts about as much as four can decode.
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get() / 4).max(2);
    Builder::new_multi_thread().worker_threads(threads).thread_name("linn-storage").enable_all().build()
});

pub(super) fn network() -> Result<&'static Handle> {
    let runtime = NETWORK.as_ref().map(Runtime::handle);
    runtime.map_err(|error| Error::resources(format!("cannot start threads for storage: {error}")))
}

/// Runs `work` on the network runtime. Dropping the future stops it.
pub(crate) async fn on_network<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let mut task = JoinSet::new();
    task.spawn_on(work, network()?);
    match task.join_next().await {
        Some(Ok(outcome)) => outcome,
        _ => Err(Error::internal("a request to storage panicked")),
    }
}

/// Runs file work, or decoding, away from the threads that serve requests.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::internal(error.to_string()))?
}

/// Runs file work that cannot be awaited, as in a destructor, while the thread's other tasks move elsewhere.
pub(crate) fn in_place<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// Blocks on a future that only the network runtime's work holds up.
pub(crate) fn wait<T>(future: impl Future<Output = T>) -> T {
    // Tokio would otherwise ask the future to yield to a scheduler that this thread is not returning to.
    in_place(|| futures::executor::block_on(tokio::task::coop::unconstrained(future)))
}

/// Must come before any HTTP client is made.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is the one provider that is built"
)]
pub(crate) fn use_ring() {
    // It fails only if a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

//! The threads that parse, bind and plan.
//!
//! That work recurses as deeply as the SQL nests and can take long, so it must stay off the network threads. A
//! thread's large stack is address space only: the pages that no statement has reached cost nothing.

use linn_common::{Error, Result};
use linn_planner::sql::PLANNING_STACK_BYTES;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinError;

pub struct PlanningThreads {
    /// Only its pool of blocking threads is used, which grows and shrinks with demand. `None` while dropping.
    pool: Option<Runtime>,
}

impl PlanningThreads {
    pub fn new(cores: usize) -> Result<Self> {
        let pool = Builder::new_current_thread()
            .thread_name("planning")
            .thread_stack_size(PLANNING_STACK_BYTES)
            // More than the cores, because planning also waits for the catalog.
            .max_blocking_threads(cores.saturating_mul(4).clamp(8, 64))
            .build()
            .map_err(|error| Error::resources(format!("cannot start the planning threads: {error}")))?;
        Ok(Self { pool: Some(pool) })
    }

    /// `work` may call [`wait`]. If it panics, that is this call's error.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let pool = self.pool.as_ref().ok_or_else(|| Error::unavailable("the server is stopping"))?;
        let network = Handle::current();
        let task = pool.spawn_blocking(move || {
            let _context = network.enter();
            work()
        });
        task.await.map_err(crashed)?
    }
}

impl Drop for PlanningThreads {
    fn drop(&mut self) {
        // Dropping a runtime would wait for its threads, which async code must not do.
        if let Some(pool) = self.pool.take() {
            pool.shutdown_background();
        }
    }
}

/// On a planning thread: waits for I/O, which the network runtime drives.
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    Handle::current().block_on(future)
}

/// The error for a task that panicked.
pub fn crashed(error: JoinError) -> Error {
    Error::internal(format!("internal error, which is a bug in linn: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_an_error_and_the_threads_go_on() {
        let threads = PlanningThreads::new(1).unwrap();
        let error = threads.run::<()>(|| panic!("no such rule")).await.unwrap_err();
        assert_eq!(error.kind, linn_common::ErrorKind::Internal);
        assert!(error.message.contains("no such rule"), "{error}");
        assert_eq!(threads.run(|| Ok(wait(async { 7 }))).await, Ok(7));
    }
}

//! Keeps long queries from crowding short ones off the compute threads.
//!
//! A partition gives up its thread every few milliseconds. But with fifty partitions of long queries in the run
//! queue, a short query would still wait for fifty such slices at each of its steps. So a long query's partition
//! needs a *turn* for each slice, there is one turn for each thread, and its holder lets all that is ready run
//! first. A short query then waits for one slice at most, and long ones get their turns in the order of asking.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

/// A query is long once it has had this much of the executor's threads.
const LONG: Duration = Duration::from_millis(100);

pub(crate) struct Turns {
    turns: Semaphore,
    queries: AtomicUsize,
}

/// How long one query's partitions have had a thread.
#[derive(Default)]
pub(crate) struct ThreadTime(AtomicU64);

/// While it lives, a query counts as wanting the threads.
pub(crate) struct Contender<'a>(&'a Turns);

impl Turns {
    pub fn new(threads: usize) -> Self {
        Self { turns: Semaphore::new(threads), queries: AtomicUsize::new(0) }
    }

    pub fn contend(&self) -> Contender<'_> {
        self.queries.fetch_add(1, Relaxed);
        Contender(self)
    }

    /// A turn is held only while `work` is polled and never while it waits, so turns cannot deadlock.
    pub async fn run<T>(&self, spent: &ThreadTime, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let mut turn = None;
            if spent.0.load(Relaxed) > LONG.as_nanos() as u64 && self.queries.load(Relaxed) > 1 {
                turn = self.turns.acquire().await.ok();
                tokio::task::yield_now().await;
            }
            let start = Instant::now();
            let polled = futures::poll!(work.as_mut());
            spent.0.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
            drop(turn);
            match polled {
                Poll::Ready(value) => return value,
                Poll::Pending => futures::pending!(),
            }
        }
    }
}

impl Drop for Contender<'_> {
    fn drop(&mut self) {
        self.0.queries.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::sync::Arc;

    use super::*;

    /// Gives up the thread as a partition does at the end of its slice.
    async fn pause() {
        let mut has_paused = false;
        poll_fn(|context| {
            context.waker().wake_by_ref();
            if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    #[tokio::test]
    async fn a_short_query_does_not_wait_for_every_long_one_and_no_long_one_starves() {
        let turns = Arc::new(Turns::new(1));
        let _contenders = (turns.contend(), turns.contend());
        let slices: Arc<[AtomicUsize]> = (0..50).map(|_| AtomicUsize::new(0)).collect();
        for long in 0..slices.len() {
            let (turns, slices) = (Arc::clone(&turns), Arc::clone(&slices));
            tokio::spawn(async move {
                let endless = async {
                    loop {
                        slices[long].fetch_add(1, Relaxed);
                        pause().await;
                    }
                };
                turns.run::<()>(&ThreadTime(AtomicU64::new(u64::MAX / 2)), endless).await;
            });
        }
        let total = |slices: &[AtomicUsize]| slices.iter().map(|count| count.load(Relaxed)).sum::<usize>();
        let seen = Arc::clone(&slices);
        let short = tokio::spawn(async move {
            for _ in 0..20 {
                pause().await;
            }
            total(&seen)
        });
        assert!(short.await.unwrap() <= 20, "without turns, each of its steps would follow fifty slices");

        while total(&slices) < 200 {
            tokio::task::yield_now().await;
        }
        assert!(slices.iter().all(|count| count.load(Relaxed) >= 3));
    }
}

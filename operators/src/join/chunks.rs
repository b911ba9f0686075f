//! Joins a build side that no hash can split: it has no keys, or one key has more rows than fit.
//!
//! Both sides go to disk. As much of the build side as fits is joined with the whole probe side, then the next
//! chunk, and so on. Pairs and build rows are settled within their chunk. A probe row may match in any chunk, so
//! one bit for each is carried along, and the rows that go alone come out with the last.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt, stream};
use linn_common::{Error, ErrorKind, Result};

use super::build::{BuildSide, Collected};
use super::layout::Layout;
use super::probe::Probe;
use crate::BatchStream;
use crate::batch::{compact_batch, no_rows};
use crate::disk::Spilled;
use crate::node::{Producer, Scope};

/// Which rows of each probe batch have matched in the chunks so far.
pub(super) struct Carried {
    /// In the order in which the batches come next.
    matched: VecDeque<BooleanBuffer>,
    is_first: bool,
    is_last: bool,
    memory: MemoryReservation,
}

impl Carried {
    /// Takes the next probe batch's matches in this chunk. In the last chunk, returns those in any.
    pub fn add(&mut self, mut matched: BooleanBuffer) -> Result<Option<BooleanBuffer>> {
        if self.is_first {
            self.memory.try_grow(matched.inner().len())?;
        } else if let Some(earlier) = self.matched.pop_front() {
            matched = &matched | &earlier;
        }
        if self.is_last {
            return Ok(Some(matched));
        }
        self.matched.push_back(matched);
        Ok(None)
    }
}

pub(super) fn join_chunks(
    layout: Arc<Layout>,
    build: Spilled,
    probe: BatchStream,
    scope: Scope,
) -> BatchStream {
    let start = async move {
        let probe = Spilled::of(probe, &layout.probe_schema, &scope, &layout.counters).await?;
        let (unread, running) = (build.clone().read(), None);
        let chunks = Chunks { layout, scope, build, unread, done: 0, most: usize::MAX, probe, running };
        Ok::<_, Error>(chunks.into_stream())
    };
    stream::once(start).try_flatten().boxed()
}

struct Chunks {
    layout: Arc<Layout>,
    scope: Scope,
    build: Spilled,
    /// The build side after its first `done` batches.
    unread: BatchStream,
    done: usize,
    /// The batches of a chunk. It halves whenever that many do not fit.
    most: usize,
    probe: Spilled,
    running: Option<Probe>,
}

impl Producer for Chunks {
    async fn produce(&mut self) -> Result<Option<RecordBatch>> {
        if let Some(running) = &mut self.running
            && let Some(batch) = running.produce().await?
        {
            return Ok(Some(batch));
        }
        let earlier = self.running.take().and_then(Probe::into_carried);
        if self.done == self.build.batches() {
            return Ok(None);
        }
        let side = Arc::new(self.next_chunk().await?);
        let (task, is_last) = (&self.scope.task, self.done == self.build.batches());
        let carried = match earlier {
            Some(earlier) => Carried { is_first: false, is_last, ..earlier },
            None => Carried {
                matched: VecDeque::new(),
                is_first: true,
                is_last,
                memory: task.reserve("hash join"),
            },
        };
        let probe = Probe::new(self.layout.clone(), side, self.probe.clone().read(), task)?;
        self.running = Some(probe.carrying(carried));
        Ok(Some(no_rows()))
    }
}

impl Chunks {
    async fn next_chunk(&mut self) -> Result<BuildSide> {
        loop {
            let mut chunk = Collected::new(&self.layout, self.scope.task.reserve_spillable("hash join"));
            let mut fits = Ok(());
            while fits.is_ok()
                && chunk.batches() < self.most
                && let Some(batch) = self.unread.try_next().await?
            {
                fits = chunk.push(compact_batch(batch)?);
            }
            let side = match fits {
                Ok(()) => chunk.finish(&self.layout, &[], &self.scope).await,
                Err(error) => Err(error),
            };
            match side {
                Err(error) if error.kind == ErrorKind::Resources && chunk.batches() > 1 => {
                    self.most = chunk.batches() / 2;
                    self.unread = self.build.clone().read().skip(self.done).boxed();
                }
                side => {
                    self.done += chunk.batches();
                    return side;
                }
            }
        }
    }
}

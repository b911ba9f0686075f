//! The wrapper around every node's stream. It counts rows and time, gives batches their declared form, and
//! makes the partition yield, so that no operator has to.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::{Stream, StreamExt};
use linn_common::Result;
use linn_lake::data::ScanMetrics;
use parking_lot::Mutex;

use crate::BatchStream;
use crate::batch::{BATCH_ROWS, conform};
use crate::node::Shape;

/// How long a partition keeps its thread. Shorter slices cost cache misses; longer ones delay cancellation.
const TIME_SLICE: Duration = Duration::from_millis(10);

/// What one node has done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeMetrics {
    pub node: u32,
    pub rows: u64,
    /// Time spent running this node, and not its inputs.
    pub cpu_nanos: u64,
    pub scanned_bytes: u64,
    pub scanned_files: u64,
    pub spilled_bytes: u64,
    /// Rows that runtime filters dropped in a scan.
    pub filtered_rows: u64,
}

#[derive(Default)]
pub(crate) struct Counters {
    rows: AtomicU64,
    nanos: AtomicU64,
    pub spilled_bytes: AtomicU64,
    pub scan: Arc<ScanMetrics>,
}

impl Counters {
    pub fn read(&self, node: u32) -> NodeMetrics {
        NodeMetrics {
            node,
            rows: self.rows.load(Relaxed),
            cpu_nanos: self.nanos.load(Relaxed),
            scanned_bytes: self.scan.bytes.load(Relaxed),
            scanned_files: self.scan.files.load(Relaxed),
            spilled_bytes: self.spilled_bytes.load(Relaxed),
            filtered_rows: self.scan.runtime_filtered_rows.load(Relaxed),
        }
    }
}

/// Since when a partition has been running without a pause.
///
/// The clock starts only once some work is done, so a partition that resumes always makes progress.
#[derive(Default)]
pub(crate) struct TimeSlice(Mutex<Option<Instant>>);

impl TimeSlice {
    fn worked(&self, since: Instant) {
        self.0.lock().get_or_insert(since);
    }

    fn pause(&self) {
        *self.0.lock() = None;
    }

    fn is_over(&self, now: Instant) -> bool {
        self.0.lock().is_some_and(|start| now.duration_since(start) > TIME_SLICE)
    }

    /// Yields if the slice is used up. For loops that neither read nor emit batches.
    pub async fn breathe(&self) {
        let now = Instant::now();
        if self.is_over(now) {
            self.pause();
            tokio::task::yield_now().await;
        } else {
            self.worked(now);
        }
    }
}

thread_local! {
    /// The time that the inputs of the node being polled have taken.
    static INPUT_NANOS: Cell<u64> = const { Cell::new(0) };
}

pub(crate) struct Metered {
    /// Dropped at its end, so that a finished operator holds no memory.
    rows: Option<BatchStream>,
    /// What is left of a batch that was too long.
    rest: Option<RecordBatch>,
    schema: SchemaRef,
    counters: Arc<Counters>,
    slice: Arc<TimeSlice>,
}

impl Metered {
    pub fn new(rows: BatchStream, shape: &Shape, slice: Arc<TimeSlice>) -> Self {
        Self {
            rows: Some(rows),
            rest: None,
            schema: shape.schema.clone(),
            counters: shape.counters.clone(),
            slice,
        }
    }

    fn poll_operator(&mut self, cx: &mut Context<'_>, start: Instant) -> Poll<Option<Result<RecordBatch>>> {
        if let Some(rest) = self.rest.take() {
            return Poll::Ready(Some(Ok(rest)));
        }
        let Some(rows) = &mut self.rows else { return Poll::Ready(None) };
        let siblings = INPUT_NANOS.replace(0);
        let polled = rows.poll_next_unpin(cx);
        if matches!(polled, Poll::Ready(None | Some(Err(_)))) {
            self.rows = None;
        }
        let elapsed = start.elapsed().as_nanos() as u64;
        let inputs = INPUT_NANOS.replace(siblings.wrapping_add(elapsed));
        self.counters.nanos.fetch_add(elapsed.saturating_sub(inputs), Relaxed);
        polled
    }

    fn emit(&mut self, mut batch: RecordBatch) -> Result<RecordBatch> {
        if batch.num_rows() > 2 * BATCH_ROWS {
            self.rest = Some(batch.slice(BATCH_ROWS, batch.num_rows() - BATCH_ROWS));
            batch = batch.slice(0, BATCH_ROWS);
        }
        self.counters.rows.fetch_add(batch.num_rows() as u64, Relaxed);
        conform(batch, &self.schema)
    }
}

impl Stream for Metered {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            let now = Instant::now();
            let polled = if self.slice.is_over(now) {
                cx.waker().wake_by_ref();
                Poll::Pending
            } else {
                self.poll_operator(cx, now)
            };
            let Poll::Ready(item) = polled else {
                self.slice.pause();
                return Poll::Pending;
            };
            self.slice.worked(now);
            match item {
                Some(Ok(batch)) if batch.num_rows() == 0 => {}
                Some(Ok(batch)) => return Poll::Ready(Some(self.emit(batch))),
                end => return Poll::Ready(end),
            }
        }
    }
}

//! The sending end of an exchange: it collects a partition's rows, divides them, and fills the outbox.
//!
//! Rows are collected before they are divided, so that each destination gets batches of a useful size.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_arrays};
use arrow::datatypes::Schema;
use linn_common::Result;

use super::codec::{self, Waste};
use super::outbox::{Outbox, Payload};
use super::router::{Router, Selections};
use crate::memory::Charge;
use crate::topology::{Exchange, Topology};

const ROWS_PER_DESTINATION: usize = 2048;
const FEWEST_ROWS: usize = 4096;
/// A larger batch is halved, down to one row.
const LARGEST_MESSAGE: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Traffic {
    pub rows: AtomicU64,
    pub bytes: AtomicU64,
}

/// What the partitions of a task share for one output.
pub(crate) struct Output {
    exchange: Exchange,
    columns: Vec<usize>,
    router: Router,
    /// For each destination, whether it is in this process.
    is_local: Vec<bool>,
    compress: bool,
    traffic: Arc<Traffic>,
}

impl Output {
    /// `schema` is that of the producer's root.
    pub fn new(topology: &Topology, exchange: u32, schema: &Schema, traffic: Arc<Traffic>) -> Result<Self> {
        let exchange = topology.exchange(exchange)?.clone();
        let output = &topology.stages[exchange.producer].outputs[exchange.output];
        let (consumer, layout) = (&topology.stages[exchange.consumer], &topology.layouts[exchange.consumer]);
        Ok(Self {
            columns: output.columns.iter().map(|name| schema.index_of(name)).collect::<Result<_, _>>()?,
            router: Router::new(output, schema, consumer, layout)?,
            is_local: exchange.destinations.iter().map(|&peer| peer == topology.me).collect(),
            compress: !topology.is_on_loopback(),
            exchange,
            traffic,
        })
    }
}

/// One partition's end of one output.
pub(crate) struct Sender<'a> {
    output: &'a Output,
    outbox: &'a Outbox,
    /// The partition's position in its task.
    producer: usize,
    held: Vec<RecordBatch>,
    charges: Vec<Charge>,
    held_rows: usize,
    held_bytes: usize,
    enough_rows: usize,
    selections: Selections,
}

impl<'a> Sender<'a> {
    pub fn new(output: &'a Output, outbox: &'a Outbox, producer: usize, partition: usize) -> Self {
        let destinations = output.is_local.len();
        let parts = if matches!(output.router, Router::Copy) { 1 } else { destinations };
        Self {
            output,
            outbox,
            producer,
            held: Vec::new(),
            charges: Vec::new(),
            held_rows: 0,
            held_bytes: 0,
            enough_rows: FEWEST_ROWS.max(parts * ROWS_PER_DESTINATION),
            selections: Selections::new(destinations, partition),
        }
    }

    /// Whether it holds rows that a LIMIT or a client may be waiting for.
    pub fn delays_a_gather(&self) -> bool {
        self.held_rows > 0 && self.output.is_local.len() == 1
    }

    pub async fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        if let Router::Keyed(router) = &self.output.router {
            router.route(batch, self.held_rows as u32, &mut self.selections)?;
        }
        let batch = batch.project(&self.output.columns)?;
        self.held_rows += batch.num_rows();
        if self.held_rows >= self.enough_rows {
            self.held.push(batch);
            return self.flush().await;
        }
        let batch = codec::compact(&batch, Waste::Much)?;
        let (account, bytes) = (self.outbox.account(), codec::size_of(&batch));
        self.held.push(batch);
        self.held_bytes += bytes;
        self.charges.push(account.charge(bytes));
        if self.held_bytes >= account.buffer_limit() { self.flush().await } else { Ok(()) }
    }

    pub async fn flush(&mut self) -> Result<()> {
        let batch = match &std::mem::take(&mut self.held)[..] {
            [] => return Ok(()),
            [only] => only.clone(),
            several => concat_batches(several[0].schema_ref(), several)?,
        };
        let (rows, destinations) = (batch.num_rows(), self.output.is_local.len());
        match &self.output.router {
            Router::Copy => self.send(batch, 0..destinations).await?,
            Router::Deal => {
                let part = rows.div_ceil(destinations);
                for start in (0..rows).step_by(part.max(1)) {
                    let turn = self.selections.take_turn();
                    self.send(batch.slice(start, part.min(rows - start)), turn..turn + 1).await?;
                }
            }
            Router::Keyed(_) => {
                for destination in 0..destinations {
                    let selection = &mut self.selections.rows[destination];
                    let selection = std::mem::replace(selection, Vec::with_capacity(selection.len() * 9 / 8));
                    let part = match selection.len() {
                        0 => continue,
                        count if count == rows => batch.clone(),
                        count => {
                            let columns = take_arrays(batch.columns(), &UInt32Array::from(selection), None)?;
                            codec::batch_of(batch.schema(), columns, count)?
                        }
                    };
                    self.send(part, destination..destination + 1).await?;
                }
            }
        }
        self.charges.clear();
        (self.held_rows, self.held_bytes) = (0, 0);
        // Lets a consumer on this thread take the rows while they are still in the CPU's cache.
        tokio::task::yield_now().await;
        Ok(())
    }

    async fn send(&self, batch: RecordBatch, destinations: std::ops::Range<usize>) -> Result<()> {
        let output = self.output;
        let mut parts = vec![batch];
        while let Some(part) = parts.pop() {
            let part = codec::compact(&part, Waste::Little)?;
            let (rows, bytes) = (part.num_rows(), codec::size_of(&part));
            if bytes > LARGEST_MESSAGE && rows > 1 {
                let halves = [part.slice(rows / 2, rows - rows / 2), part.slice(0, rows / 2)];
                // Rows that share one large value, as in a dictionary, do not get smaller by halving.
                if codec::size_of(&codec::compact(&halves[1], Waste::Little)?) < bytes - bytes / 8 {
                    parts.extend(halves);
                    continue;
                }
            }
            let mut encoded = None;
            for destination in destinations.clone() {
                let payload = match (output.is_local[destination], &encoded) {
                    (true, _) => Payload::Batch(part.clone()),
                    (false, Some(encoded)) => Payload::clone(encoded),
                    (false, None) => {
                        encoded.insert(Payload::Encoded(codec::encode(&part, output.compress)?)).clone()
                    }
                };
                output.traffic.rows.fetch_add(rows as u64, Relaxed);
                output.traffic.bytes.fetch_add(bytes as u64, Relaxed);
                let channel = output.exchange.channel(self.producer, destination);
                self.outbox.send(self.producer, channel, payload).await?;
            }
        }
        Ok(())
    }
}

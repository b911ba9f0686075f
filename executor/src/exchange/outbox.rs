//! The rows that one task has produced and its consumers have not taken yet.
//!
//! An outbox has a channel for each destination of each of the stage's outputs. A producer that finds it full
//! waits, but only while no consumer is *starving*: asking for rows from an empty channel that this producer
//! could help to fill. Otherwise it goes on, and the excess stays in memory or goes to disk.
//!
//! That rules out deadlock. Follow the waits from a client that wants rows: each is a consumer starving on some
//! producer, which therefore runs, or starves on a producer of its own. The plan has no cycle, so the chain ends
//! at one that runs. While the client does not want rows the query is *stalled*, and starving counts for nothing.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use arrow::array::RecordBatch;
use bytes::Bytes;
use linn_common::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::codec;
use super::spill::{Spilled, Spiller};
use crate::memory::{Account, Charge};

/// A batch in the form that its consumer needs: as it is within the process, and encoded for another.
#[derive(Clone)]
pub(crate) enum Payload {
    Batch(RecordBatch),
    Encoded(Bytes),
}

impl Payload {
    pub fn into_batch(self) -> Result<RecordBatch> {
        match self {
            Self::Batch(batch) => Ok(batch),
            Self::Encoded(bytes) => codec::decode(bytes),
        }
    }

    pub fn into_bytes(self) -> Result<Bytes> {
        match self {
            Self::Batch(batch) => codec::encode(&batch, false),
            Self::Encoded(bytes) => Ok(bytes),
        }
    }

    fn size(&self) -> usize {
        // Without the constant, any number of batches with no columns would fit.
        256 + match self {
            Self::Batch(batch) => codec::size_of(batch),
            Self::Encoded(bytes) => bytes.len(),
        }
    }
}

enum Parcel {
    Memory { payload: Payload, _charge: Charge },
    Disk(Spilled),
}

#[derive(Default)]
struct Channel {
    /// Each parcel, with its size.
    queue: VecDeque<(Parcel, usize)>,
    /// The only producer that sends here, if the consumer merges.
    producer: Option<usize>,
    claimed: bool,
    closed: bool,
    /// Set exactly while the consumer starves.
    waker: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Queued,
    Running,
    Done,
}

struct State {
    channels: Vec<Channel>,
    producers: Vec<Phase>,
    unfinished_producers: usize,
    open_channels: usize,
    /// The channels that have a waker.
    starving: Vec<usize>,
    queued_bytes: usize,
    stalled: bool,
}

impl State {
    fn is_needed(&self, producer: usize) -> bool {
        // A queued producer gets its turn only when a running one ends.
        let could_help = |&channel: &usize| {
            self.channels[channel]
                .producer
                .is_none_or(|only| only == producer || self.producers[only] == Phase::Queued)
        };
        !self.stalled && self.starving.iter().any(could_help)
    }

    fn has_ended(&self, channel: usize) -> bool {
        match self.channels[channel].producer {
            Some(only) => self.producers[only] == Phase::Done,
            None => self.unfinished_producers == 0,
        }
    }

    fn wake(&mut self, channel: usize) {
        if let Some(waker) = self.channels[channel].waker.take() {
            self.starving.retain(|&other| other != channel);
            waker.wake();
        }
    }

    fn push(&mut self, channel: usize, parcel: Parcel, size: usize) {
        if !self.channels[channel].closed {
            self.channels[channel].queue.push_back((parcel, size));
            self.queued_bytes += size;
            self.wake(channel);
        }
    }
}

enum Admission {
    Done,
    Wait(Payload),
    Spill(Payload),
}

/// Producers are the task's partitions, numbered from 0.
pub(crate) struct Outbox {
    state: Mutex<State>,
    /// Tells waiting producers to look again.
    changed: Notify,
    abandoned: CancellationToken,
    account: Arc<Account>,
    spiller: Spiller,
}

impl Outbox {
    /// `channels` has, for each channel, its only producer, or `None` if all send to it.
    pub fn new(channels: Vec<Option<usize>>, producers: usize, account: Arc<Account>) -> Arc<Self> {
        let state = State {
            open_channels: channels.len(),
            channels: channels
                .into_iter()
                .map(|producer| Channel { producer, ..Channel::default() })
                .collect(),
            producers: vec![Phase::Queued; producers],
            unfinished_producers: producers,
            starving: Vec::new(),
            queued_bytes: 0,
            stalled: false,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            changed: Notify::new(),
            abandoned: CancellationToken::new(),
            account,
            spiller: Spiller::default(),
        })
    }

    pub fn account(&self) -> &Arc<Account> {
        &self.account
    }

    pub fn spilled_bytes(&self) -> u64 {
        self.spiller.written()
    }

    /// Resolves once every consumer has left.
    pub async fn abandoned(&self) {
        self.abandoned.cancelled().await;
    }

    pub fn set_stalled(&self, stalled: bool) {
        self.state.lock().stalled = stalled;
        self.changed.notify_waiters();
    }

    pub fn begin(&self, producer: usize) {
        self.state.lock().producers[producer] = Phase::Running;
    }

    /// The producer has sent all its rows. One that fails never says so, and its channels never end.
    pub fn finish(&self, producer: usize) {
        let mut state = self.state.lock();
        state.producers[producer] = Phase::Done;
        state.unfinished_producers -= 1;
        for channel in state.starving.clone() {
            if state.has_ended(channel) {
                state.wake(channel);
            }
        }
    }

    pub async fn send(&self, producer: usize, channel: usize, mut payload: Payload) -> Result<()> {
        let size = payload.size();
        loop {
            let changed = self.changed.notified();
            match self.admit(producer, channel, payload, size) {
                Admission::Done => return Ok(()),
                Admission::Wait(returned) => payload = returned,
                Admission::Spill(returned) => {
                    let spilled = self.spiller.write(self.account.scratch(), &returned.into_bytes()?)?;
                    self.state.lock().push(channel, Parcel::Disk(spilled), size);
                    return Ok(());
                }
            }
            changed.await;
        }
    }

    fn admit(&self, producer: usize, channel: usize, payload: Payload, size: usize) -> Admission {
        let mut state = self.state.lock();
        let charge = if state.channels[channel].queue.is_empty() {
            Some(self.account.charge(size))
        } else if state.queued_bytes < self.account.buffer_limit() || state.is_needed(producer) {
            self.account.try_charge(size)
        } else {
            None
        };
        match charge {
            Some(charge) => {
                state.push(channel, Parcel::Memory { payload, _charge: charge }, size);
                Admission::Done
            }
            None if state.is_needed(producer) => Admission::Spill(payload),
            None => Admission::Wait(payload),
        }
    }

    /// The receiving end of a channel. There is only one: a second reader would take rows from the first.
    pub fn receiver(self: &Arc<Self>, channel: usize) -> Result<Receiver> {
        if std::mem::replace(&mut self.state.lock().channels[channel].claimed, true) {
            return Err(Error::internal("an exchange channel is read twice"));
        }
        Ok(Receiver { outbox: Arc::clone(self), channel })
    }

    /// Drops the channel's rows, and all that are sent to it from here on.
    pub fn close(&self, channel: usize) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.channels[channel].closed, true) {
            return;
        }
        let dropped = std::mem::take(&mut state.channels[channel].queue);
        state.queued_bytes -= dropped.iter().map(|(_, size)| size).sum::<usize>();
        state.wake(channel);
        state.open_channels -= 1;
        if state.open_channels == 0 {
            self.abandoned.cancel();
        }
        drop(state);
        self.changed.notify_waiters();
    }

    pub fn close_all(&self) {
        let channels = self.state.lock().channels.len();
        (0..channels).for_each(|channel| self.close(channel));
    }

    fn poll_parcel(&self, channel: usize, context: &Context<'_>) -> Poll<Result<Option<Parcel>>> {
        let mut state = self.state.lock();
        let poll = if state.channels[channel].closed {
            Poll::Ready(Err(Error::cancelled("the query was stopped")))
        } else if let Some((parcel, size)) = state.channels[channel].queue.pop_front() {
            state.queued_bytes -= size;
            Poll::Ready(Ok(Some(parcel)))
        } else if state.has_ended(channel) {
            Poll::Ready(Ok(None))
        } else {
            if state.channels[channel].waker.replace(context.waker().clone()).is_none() {
                state.starving.push(channel);
            }
            Poll::Pending
        };
        drop(state);
        self.changed.notify_waiters();
        poll
    }
}

/// Dropping it closes the channel.
pub(crate) struct Receiver {
    outbox: Arc<Outbox>,
    channel: usize,
}

impl Receiver {
    /// `None` means that the producers have finished and that all their rows were received.
    pub async fn next(&self) -> Result<Option<Payload>> {
        Ok(match poll_fn(|context| self.outbox.poll_parcel(self.channel, context)).await? {
            None => None,
            Some(Parcel::Memory { payload, .. }) => Some(payload),
            Some(Parcel::Disk(spilled)) => Some(Payload::Encoded(spilled.read().await?)),
        })
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.outbox.close(self.channel);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::memory::Budget;
    use crate::scratch::Scratch;

    /// With this budget an outbox is full at 64 KiB, and spills at 256 KiB.
    const BUDGET: usize = 1 << 20;
    const PAYLOAD: usize = 40 << 10;

    fn outbox(channels: &[Option<usize>], producers: usize) -> (Arc<Outbox>, Arc<Budget>) {
        let budget = Budget::new(BUDGET, Scratch::new(&Default::default()).unwrap());
        (Outbox::new(channels.to_vec(), producers, Account::new(budget.clone())), budget)
    }

    /// How many of `count` payloads the producer can send to channel 0 without waiting.
    fn fill(outbox: &Outbox, producer: usize, count: u8) -> usize {
        let send = |&mark: &u8| {
            outbox.send(producer, 0, Payload::Encoded(vec![mark; PAYLOAD].into())).now_or_never()
        };
        (0..count).take_while(|mark| send(mark).is_some()).count()
    }

    fn starve(outbox: &Arc<Outbox>, channel: usize) -> Receiver {
        let receiver = outbox.receiver(channel).unwrap();
        assert!(receiver.next().now_or_never().is_none());
        receiver
    }

    #[tokio::test]
    async fn a_starving_consumer_keeps_the_producer_going_and_the_excess_spills() {
        let (outbox, budget) = outbox(&[None, None], 1);
        let _starving = starve(&outbox, 1);
        assert_eq!(fill(&outbox, 0, 100), 100);
        assert!(budget.used() <= BUDGET / 4 && outbox.spilled_bytes() >= 90 * PAYLOAD as u64);
        outbox.finish(0);

        let receiver = outbox.receiver(0).unwrap();
        for mark in 0..100 {
            assert_eq!(receiver.next().await.unwrap().unwrap().into_bytes().unwrap(), vec![mark; PAYLOAD]);
        }
        assert!(receiver.next().await.unwrap().is_none());
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn a_producer_waits_while_nobody_starves_or_the_query_is_stalled() {
        let (outbox, _) = outbox(&[None, None], 1);
        assert_eq!(fill(&outbox, 0, 100), 2);
        outbox.set_stalled(true);
        let _starving = starve(&outbox, 1);
        assert_eq!((fill(&outbox, 0, 100), outbox.spilled_bytes()), (0, 0));
        outbox.set_stalled(false);
        assert_eq!(fill(&outbox, 0, 100), 100);
    }

    #[test]
    fn a_merge_that_waits_for_a_queued_partition_lets_the_running_ones_finish() {
        let (outbox, _) = outbox(&[Some(0), Some(1)], 2);
        outbox.begin(0);
        let _starving = starve(&outbox, 1);
        assert_eq!(fill(&outbox, 0, 10), 10);
        outbox.begin(1);
        assert_eq!(fill(&outbox, 0, 10), 0);
    }

    #[test]
    fn the_last_consumer_to_leave_abandons_the_outbox() {
        let (outbox, budget) = outbox(&[None, None], 1);
        fill(&outbox, 0, 2);
        drop(outbox.receiver(0).unwrap());
        assert_eq!((fill(&outbox, 0, 100), budget.used()), (100, 0));
        assert!(outbox.abandoned().now_or_never().is_none());
        outbox.close(1);
        assert!(outbox.abandoned().now_or_never().is_some());
    }

    #[test]
    fn a_closed_channel_never_looks_like_a_finished_one() {
        let (outbox, _) = outbox(&[None], 1);
        fill(&outbox, 0, 1);
        outbox.finish(0);
        let receiver = outbox.receiver(0).unwrap();
        outbox.close_all();
        assert!(receiver.next().now_or_never().unwrap().is_err());
    }
}

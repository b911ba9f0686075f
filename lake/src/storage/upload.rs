//! Sends new files to an object store while they are being written, a large one in parts.
//!
//! A part gathers in a nameless temporary file, so an open file holds next to no memory. The parts that are on
//! their way share one small budget in the process, and a writer that is ahead of the store waits.

use std::io::{Read, Seek, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{BoxFuture, Shared, join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use linn_common::{Error, Result};
use object_store::ObjectStoreExt;
use object_store::multipart::PartId;
use tempfile::SpooledTempFile;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, mpsc, watch};

use super::counters::WRITTEN_BYTES;
use super::threads::network;
use super::{Storage, blocking, cache, io_error, on_network, wait};

/// All parts but the last have this size, as some stores demand. S3 takes 10,000 of them.
const PART_BYTES: usize = 8 << 20;
/// A part that is larger waits on disk.
const INLINE_BYTES: usize = 128 << 10;
/// The parts of one writer that are full and not yet stored.
const PENDING_PARTS: usize = 8;
/// How long a failed write waits for its objects to be removed. The removal goes on after that.
const CLEANUP_PATIENCE: Duration = Duration::from_secs(3);

static BYTES_IN_FLIGHT: Semaphore = Semaphore::const_new(6 * PART_BYTES);

type Outcome = Shared<BoxFuture<'static, Result<()>>>;

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Pending,
    Keep,
    Discard,
}

/// The objects of one writer. Unless they are kept, dropping it removes them.
pub(super) struct Uploads {
    storage: Storage,
    verdict: watch::Sender<Verdict>,
    room: Arc<Semaphore>,
    outcomes: Vec<Outcome>,
    /// Without those that replace an object, which do not appear before they are kept.
    created: Vec<String>,
}

/// The writer's end of one object.
pub(super) struct Upload {
    spool: SpooledTempFile,
    length: usize,
    parts: mpsc::UnboundedSender<Part>,
    room: Arc<Semaphore>,
    outcome: Outcome,
    is_closed: bool,
}

struct Part {
    spool: SpooledTempFile,
    length: usize,
    is_last: bool,
    room: Option<OwnedSemaphorePermit>,
}

/// The network's end of one object.
struct Transfer {
    storage: Storage,
    location: String,
    replaces: bool,
    verdict: watch::Receiver<Verdict>,
}

impl Uploads {
    pub fn new(storage: Storage) -> Self {
        let (verdict, room) = (watch::Sender::new(Verdict::Pending), Arc::new(Semaphore::new(PENDING_PARTS)));
        Self { storage, verdict, room, outcomes: Vec::new(), created: Vec::new() }
    }

    pub fn start(&mut self, location: &str, replaces: bool) -> Result<Upload> {
        // A writer of many small files would otherwise learn of a failure only after the last.
        if let Some(earlier) = self.outcomes.len().checked_sub(PENDING_PARTS + 1) {
            self.outcomes[earlier].clone().now_or_never().transpose()?;
        }
        let (parts, queue) = mpsc::unbounded_channel();
        let (storage, verdict) = (self.storage.clone(), self.verdict.subscribe());
        let task =
            network()?.spawn(Transfer { storage, location: location.into(), replaces, verdict }.run(queue));
        let outcome =
            task.map(|ended| ended.map_err(|_| Error::internal("an upload panicked"))?).boxed().shared();
        self.outcomes.push(outcome.clone());
        self.created.extend((!replaces).then(|| location.to_string()));
        let spool = new_spool();
        Ok(Upload { spool, length: 0, parts, room: self.room.clone(), outcome, is_closed: false })
    }

    pub fn keep(&mut self) -> Result<()> {
        if !self.outcomes.is_empty() {
            self.verdict.send_replace(Verdict::Keep);
            wait(join_all(self.outcomes.clone())).into_iter().collect::<Result<()>>()?;
            self.outcomes.clear();
        }
        Ok(())
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        if self.outcomes.is_empty() {
            return;
        }
        self.verdict.send_replace(Verdict::Discard);
        let (outcomes, created) = (std::mem::take(&mut self.outcomes), std::mem::take(&mut self.created));
        let storage = self.storage.clone();
        let cleanup = async move {
            join_all(outcomes).await;
            storage.discard(&created).await;
        };
        let waiting =
            async { Ok(tokio::time::timeout(CLEANUP_PATIENCE, tokio::spawn(cleanup)).await.is_ok()) };
        if wait(on_network(waiting)) != Ok(true) {
            tracing::warn!("the objects of an unfinished write are still being removed");
        }
    }
}

impl Upload {
    pub fn buffered_bytes(&self) -> usize {
        if self.spool.is_rolled() { 0 } else { self.length }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        if self.length == PART_BYTES {
            self.send(false)?;
        }
        let written =
            self.spool.write(&bytes[..bytes.len().min(PART_BYTES - self.length)]).map_err(spooling)?;
        self.length += written;
        Ok(written)
    }

    pub fn close(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_closed, true) { Ok(()) } else { self.send(true) }
    }

    fn send(&mut self, is_last: bool) -> Result<()> {
        let room = self.room.clone().try_acquire_owned().or_else(|_| wait(self.room.clone().acquire_owned()));
        let spool = std::mem::replace(&mut self.spool, new_spool());
        let part = Part { spool, length: std::mem::take(&mut self.length), is_last, room: room.ok() };
        match self.parts.send(part) {
            Ok(()) => Ok(()),
            Err(_) => wait(self.outcome.clone()).and(Err(Error::internal("a closed file was written to"))),
        }
    }
}

impl Part {
    /// The bytes count against the budget until the permit is dropped.
    async fn load(&mut self) -> Result<(Bytes, Option<SemaphorePermit<'static>>)> {
        let permit = BYTES_IN_FLIGHT.acquire_many(self.length as u32).await.ok();
        let mut spool = std::mem::replace(&mut self.spool, SpooledTempFile::new(0));
        let mut bytes = Vec::with_capacity(self.length);
        let read = move || spool.rewind().and_then(|()| spool.read_to_end(&mut bytes)).map(|_| bytes);
        Ok((blocking(|| read().map_err(spooling)).await?.into(), permit))
    }
}

impl Transfer {
    async fn run(self, mut queue: mpsc::UnboundedReceiver<Part>) -> Result<()> {
        let sent = async {
            let mut first = self.next(&mut queue).await?;
            if !first.is_last {
                return self.in_parts(first, queue).await;
            }
            if self.replaces {
                first.room = None;
                self.until_kept().await?;
            }
            let (bytes, _permit) = first.load().await?;
            self.storage.put(&self.location, bytes).await
        };
        sent.await.map_err(|error| error.context(format!("cannot upload {}", self.location)))
    }

    async fn in_parts(&self, first: Part, queue: mpsc::UnboundedReceiver<Part>) -> Result<()> {
        let (storage, location) = (&self.storage, self.location.as_str());
        let id =
            storage.request(location, |store, key| async move { store.create_multipart(&key).await }).await?;
        let completed = async {
            let rest = stream::try_unfold(Some(queue), move |queue| async move {
                let Some(mut queue) = queue else { return Ok(None) };
                let part = self.next(&mut queue).await?;
                let queue = Some(queue).filter(|_| !part.is_last);
                Ok(Some((part, queue)))
            });
            let parts = stream::iter([Ok(first)]).chain(rest).enumerate();
            let sends = parts.map(|(number, part)| self.send_part(&id, number, part));
            let stored: Vec<PartId> = sends.buffered(PENDING_PARTS).try_collect().boxed().await?;
            if self.replaces {
                self.until_kept().await?;
            }
            let (id, is_new) = (id.clone(), !self.replaces);
            let completed = storage.request(location, move |store, key| {
                let (id, stored) = (id.clone(), stored.clone());
                async move {
                    match store.complete_multipart(&key, &id, stored).await {
                        // The answer to an earlier try was lost. Nothing else can have made an object of this name.
                        Err(object_store::Error::NotFound { .. })
                            if is_new && store.head(&key).await.is_ok() =>
                        {
                            Ok(())
                        }
                        outcome => outcome.map(drop),
                    }
                }
            });
            completed.await
        };
        let completed = completed.await;
        if completed.is_err() {
            let aborted = storage.request(location, move |store, key| {
                let id = id.clone();
                async move { store.abort_multipart(&key, &id).await }
            });
            if let Err(error) = aborted.await {
                tracing::warn!(location, %error, "cannot remove the parts of an unfinished upload");
            }
        }
        completed
    }

    async fn send_part(&self, id: &str, number: usize, part: Result<Part>) -> Result<PartId> {
        let (mut part, id) = (part?, id.to_string());
        let (bytes, _permit) = part.load().await?;
        WRITTEN_BYTES.add(bytes.len() as u64);
        let stored = self.storage.request(&self.location, move |store, key| {
            let (id, payload) = (id.clone(), bytes.clone().into());
            async move { store.put_part(&key, &id, number, payload).await }
        });
        stored.await
    }

    /// By the time of a verdict, every part of a closed file is in the queue.
    async fn next(&self, queue: &mut mpsc::UnboundedReceiver<Part>) -> Result<Part> {
        let part = tokio::select! {
            biased;
            kept = self.until_kept() => kept.map(|()| queue.try_recv().ok())?,
            part = queue.recv() => part,
        };
        part.ok_or_else(|| Error::internal("the file was not closed"))
    }

    async fn until_kept(&self) -> Result<()> {
        let mut verdict = self.verdict.clone();
        let verdict = verdict.wait_for(|verdict| *verdict != Verdict::Pending).await.map(|verdict| *verdict);
        match verdict {
            Ok(Verdict::Keep) => Ok(()),
            _ => Err(Error::cancelled("the write was given up")),
        }
    }
}

fn new_spool() -> SpooledTempFile {
    SpooledTempFile::new_in(INLINE_BYTES, cache::folder())
}

fn spooling(error: std::io::Error) -> Error {
    io_error(error).context(format!("cannot buffer an upload in {}", cache::folder().display()))
}

//! Reads ranges of a data file.
//!
//! A local file is read on the calling thread, since a hop to another costs more than a copy from the page
//! cache. An object is read through the disk cache, if this process has one.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use linn_common::Result;
use tokio::sync::Semaphore;

use super::{Storage, cache, damaged, io_error, local_path};
use crate::data::ScanMetrics;

/// Longer ranges are fetched in parts, side by side.
pub(super) const LONGEST_REQUEST: u64 = 8 << 20;
/// Bytes between two ranges that cost less to fetch than a second request does.
const CHEAP_GAP: u64 = 32 << 10;

static DOWNLOADS: Semaphore = Semaphore::const_new(64);

/// Tells apart the contents that one location has had.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileVersion {
    pub(super) location: Arc<str>,
    pub(super) size: u64,
    pub(super) stamp: Stamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stamp {
    File {
        inode: u64,
        changed: (i64, i64),
    },
    /// Two stores may have buckets of one name. An object that never changes needs no `tag` or `nonce`.
    Object {
        endpoint: Option<Arc<str>>,
        tag: Option<Arc<str>>,
        nonce: Option<i64>,
    },
}

/// An open file. Its errors leave it to the caller to name the file.
#[derive(Clone)]
pub struct InputFile {
    source: Source,
    version: FileVersion,
    metrics: Arc<ScanMetrics>,
}

#[derive(Clone)]
enum Source {
    Local(Arc<File>),
    Remote(Storage),
}

impl Storage {
    /// `size` is the one that the file's table records. It saves a request where files never change.
    pub async fn open(
        &self,
        location: &str,
        size: Option<u64>,
        metrics: Arc<ScanMetrics>,
    ) -> Result<InputFile> {
        let (source, size, stamp) = match local_path(location) {
            Some(path) => {
                let file = File::open(path).map_err(io_error)?;
                let status = file.metadata().map_err(io_error)?;
                let stamp =
                    Stamp::File { inode: status.ino(), changed: (status.ctime(), status.ctime_nsec()) };
                (Source::Local(file.into()), status.len(), stamp)
            }
            None => {
                let (size, stamp) = self.identify(location, size).await?;
                (Source::Remote(self.clone()), size, stamp)
            }
        };
        Ok(InputFile { source, version: FileVersion { location: location.into(), size, stamp }, metrics })
    }

    async fn identify(&self, location: &str, size: Option<u64>) -> Result<(u64, Stamp)> {
        let (settings, _) = self.settings(location, self.0.vended.as_ref().map(|vended| &vended.grants))?;
        let endpoint = settings.endpoint().map(Arc::from);
        if let Some(size) = size.filter(|_| self.0.is_immutable) {
            return Ok((size, Stamp::Object { endpoint, tag: None, nonce: None }));
        }
        let object = self.head(location).await?.ok_or_else(|| io_error(io::ErrorKind::NotFound.into()))?;
        // Without a tag, two contents of one size and second would look alike, so nothing is taken as known.
        let nonce = object.e_tag.is_none().then(|| fastrand::i64(..));
        Ok((object.size, Stamp::Object { endpoint, tag: object.e_tag.map(Arc::from), nonce }))
    }
}

impl InputFile {
    pub fn location(&self) -> &str {
        &self.version.location
    }

    pub fn size(&self) -> u64 {
        self.version.size
    }

    pub fn version(&self) -> &FileVersion {
        &self.version
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.source, Source::Remote(_))
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.check(&range)?;
        let bytes = match (&self.source, cache::shared()) {
            _ if range.is_empty() => Bytes::new(),
            (Source::Local(file), _) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                file.read_exact_at(&mut bytes, range.start).map_err(io_error)?;
                bytes.into()
            }
            (Source::Remote(storage), Some(cache)) => {
                cache.read(&self.version, range, |range| self.download(storage, range)).await?
            }
            (Source::Remote(storage), None) => {
                let starts = range.clone().step_by(LONGEST_REQUEST as usize);
                let part = |start| self.download(storage, start..range.end.min(start + LONGEST_REQUEST));
                let parts: Vec<_> = starts.map(part).collect();
                joined(try_join_all(parts).await?)
            }
        };
        self.metrics.bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        Ok(bytes)
    }

    /// In the order given. Those of an object are fetched side by side, and near ones as one.
    pub async fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        ranges.iter().try_for_each(|range| self.check(range))?;
        if self.is_remote() {
            return object_store::coalesce_ranges(ranges, |range| self.read(range), CHEAP_GAP).boxed().await;
        }
        let mut parts = Vec::with_capacity(ranges.len());
        for range in ranges {
            parts.push(self.read(range.clone()).await?);
        }
        Ok(parts)
    }

    fn check(&self, range: &Range<u64>) -> Result<()> {
        match range.start <= range.end && range.end <= self.size() {
            true => Ok(()),
            false => Err(damaged(format!("it points to byte {}, but has only {}", range.end, self.size()))),
        }
    }

    fn download(&self, storage: &Storage, range: Range<u64>) -> BoxFuture<'static, Result<Bytes>> {
        let (storage, location) = (storage.clone(), self.version.location.clone());
        let tag = match &self.version.stamp {
            // A weak tag never passes the comparison that a store makes.
            Stamp::Object { tag: Some(tag), .. } if !tag.starts_with("W/") => Some(tag.to_string()),
            _ => None,
        };
        // The turn is taken on the network runtime, so that a reader which is not being polled holds none.
        super::on_network(async move {
            let _turn = DOWNLOADS.acquire().await;
            storage.get(&location, Some(range), tag).await
        })
        .boxed()
    }
}

pub(super) fn joined(mut parts: Vec<Bytes>) -> Bytes {
    if parts.len() == 1 { parts.swap_remove(0) } else { parts.concat().into() }
}

//! Keeps a query's local files away from executors that do not see them.
//!
//! An executor on the coordinator's machine, with its mounts, sees them. Any other is asked before each such
//! query, about a file from each folder that is read and about a marker where the query writes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use itertools::Itertools;
use linn_executor::{Marker, witness};
use linn_lake::data::SinkSpec;
use linn_lake::local_path;
use linn_proto::cluster::{Probe, Sight, Witness, order};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Work;
use super::members::Member;

/// A scan with more folders is a partitioned table, for which this many, evenly spread, speak.
const MOST_FOLDERS: usize = 32;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// What an executor must see to take part in one query.
pub(super) struct Evidence {
    /// `None` if they could not be had, so that no executor can pass.
    witnesses: Option<Vec<Witness>>,
    _marker: Option<Marker>,
}

/// The questions that one member has not answered yet.
#[derive(Default)]
pub(super) struct Probes {
    open: Mutex<HashMap<u64, oneshot::Sender<bool>>>,
    last_id: AtomicU64,
    has_warned: AtomicBool,
}

impl Probes {
    pub fn answer(&self, sight: Sight) {
        if let Some(asker) = self.open.lock().remove(&sight.probe) {
            // A query that was cancelled has stopped listening.
            let _ = asker.send(sight.sees);
        }
    }
}

impl Evidence {
    /// `None` if the query touches no local file.
    pub async fn gather(work: Work<'_>) -> Option<Self> {
        let mut read: Vec<PathBuf> = Vec::new();
        for source in work.sources {
            let files = source.splits().iter().filter_map(|split| local_path(&split.path));
            let files = files.unique_by(|file| file.parent()).collect_vec();
            read.extend(files.iter().step_by(files.len() / MOST_FOLDERS + 1).map(|file| file.to_path_buf()));
        }
        let written = work.sink.and_then(SinkSpec::location).and_then(local_path).map(Path::to_path_buf);
        if read.is_empty() && written.is_none() {
            return None;
        }
        let gathered = tokio::task::spawn_blocking(move || {
            let marker = written.as_deref().and_then(Marker::near);
            let of_marker = written.map(|_| marker.as_ref().and_then(Marker::witness));
            Self {
                witnesses: read.iter().map(|file| witness(file)).chain(of_marker).collect(),
                _marker: marker,
            }
        });
        Some(gathered.await.unwrap_or(Self { witnesses: None, _marker: None }))
    }

    pub async fn is_seen_by(&self, member: &Member) -> bool {
        let Some(witnesses) = &self.witnesses else { return false };
        let (probes, (asker, answer)) = (&member.probes, oneshot::channel());
        let id = probes.last_id.fetch_add(1, Relaxed);
        probes.open.lock().insert(id, asker);
        member.send(order::Kind::Probe(Probe { id, witnesses: witnesses.clone() }));
        let Ok(Ok(sees)) = timeout(ANSWER_TIMEOUT, answer).await else { return false };
        if !sees && !probes.has_warned.swap(true, Relaxed) {
            let name = member.name();
            tracing::warn!("{name} does not see all local files of this query, and gets no such queries");
        }
        sees
    }
}

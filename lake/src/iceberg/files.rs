//! Finds and reads the files that a table's metadata names. They never change, so a path is a cache key.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::Snapshot;
use linn_common::{Error, Result};
use moka::future::Cache;

use super::avro::corrupt;
use super::manifest::{Manifest, ManifestFile};
use crate::PathCheck;
use crate::storage::{Storage, local_path};

const CACHE_BYTES: u64 = 512 << 20;
const PARALLEL_READS: usize = 16;

/// Clones share one cache.
#[derive(Clone)]
pub(crate) struct Files {
    pub storage: Storage,
    manifests: Cache<String, Arc<Manifest>>,
    check: Option<PathCheck>,
    /// A relative location that the metadata gives for the table, and the folder where it was found.
    rebase: Option<(PathBuf, String)>,
}

/// An entry of a manifest list, and the manifest that it names.
pub(super) type Loaded<'a> = (&'a ManifestFile, Arc<Manifest>);

impl Files {
    pub fn new() -> Self {
        let weigh = |_: &String, manifest: &Arc<Manifest>| manifest.bytes().try_into().unwrap_or(u32::MAX);
        let manifests = Cache::builder().max_capacity(CACHE_BYTES).weigher(weigh).build();
        Self { storage: Storage::default(), manifests, check: None, rebase: None }
    }

    pub(super) fn with_storage(self, storage: Storage) -> Self {
        Self { storage, ..self }
    }

    /// For a table that a user names by path, whose metadata could point anywhere.
    pub fn for_path(&self, metadata_file: &str, table_location: &str, check: PathCheck) -> Self {
        let recorded = local_path(table_location).filter(|path| path.is_relative());
        let found = metadata_file.rsplit_once('/').and_then(|(folder, _)| folder.strip_suffix("/metadata"));
        let rebase = recorded.map(Path::to_owned).zip(found.map(String::from));
        Self { check: Some(check), rebase, ..self.clone() }
    }

    /// Where to read a file from, if it may be read. Only a relative location changes.
    pub(super) fn path(&self, location: &str) -> Result<String> {
        let path = match local_path(location).filter(|path| path.is_relative()) {
            None => location.to_string(),
            Some(path) => match self.rebase.as_ref().map(|(from, to)| (path.strip_prefix(from), to)) {
                Some((Ok(inside), folder)) => format!("{folder}/{}", inside.display()),
                _ => std::path::absolute(path)
                    .map_err(|error| Error::storage(format!("cannot find `{location}`: {error}")))?
                    .display()
                    .to_string(),
            },
        };
        if let Some(check) = &self.check {
            check(local_path(&path).and_then(Path::to_str).unwrap_or(&path))?;
        }
        Ok(path)
    }

    pub(super) async fn manifest_list(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        if snapshot.encryption_key_id().is_some() {
            return Err(Error::unsupported("the table is encrypted, and linn does not read encrypted files"));
        }
        let has_rows = super::table::summary_count(snapshot, "total-records").is_some_and(|rows| rows > 0);
        let decode = move |bytes: Vec<u8>| match ManifestFile::decode_list(&bytes)? {
            list if list.is_empty() && has_rows => Err(corrupt("it ends after its header")),
            list => Ok(list),
        };
        self.storage.read("the manifest list", &self.path(snapshot.manifest_list())?, decode).await
    }

    /// In the order given. Those not in the cache are decoded in parallel.
    pub(super) async fn manifests<'a>(&self, entries: Vec<&'a ManifestFile>) -> Result<Vec<Loaded<'a>>> {
        let reads: Vec<_> = entries.iter().map(|entry| self.manifest(entry)).collect();
        let manifests: Vec<_> = stream::iter(reads).buffered(PARALLEL_READS).try_collect().await?;
        Ok(entries.into_iter().zip(manifests).collect())
    }

    /// Statements that miss the same manifest at once read it once.
    pub(super) async fn manifest(&self, entry: &ManifestFile) -> Result<Arc<Manifest>> {
        let path = self.path(&entry.path)?;
        // A file cut off between two blocks is still Avro.
        let listed = entry.counts.map_or(0, |counts| counts.live_files());
        let decode = move |bytes: Vec<u8>| match Manifest::decode(&bytes)? {
            manifest if manifest.counts.live_files() < listed => Err(corrupt("entries are missing")),
            manifest => Ok(Arc::new(manifest)),
        };
        let read = self.storage.read("the manifest", &path, decode);
        self.manifests.try_get_with_by_ref(&path, read).await.map_err(Arc::unwrap_or_clone)
    }
}

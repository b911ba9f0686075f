//! Finds and reads the files that a table's metadata names. They never change, so a path is a cache key.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::Snapshot;
use linn_common::{Error, Result};
use moka::sync::Cache;

use super::manifest::{Manifest, ManifestFile};
use crate::{PathCheck, storage};

const CACHE_BYTES: u64 = 256 << 20;
const PARALLEL_READS: usize = 16;

/// Clones share one cache.
#[derive(Clone)]
pub(crate) struct Files {
    manifests: Cache<PathBuf, Arc<Manifest>>,
    check: Option<PathCheck>,
    /// A relative location that the metadata gives for the table, and the folder where it was found.
    rebase: Option<(PathBuf, PathBuf)>,
}

/// An entry of a manifest list, and the manifest that it names.
pub(super) type Loaded<'a> = (&'a ManifestFile, Arc<Manifest>);

impl Files {
    pub fn new() -> Self {
        let weigh = |_: &PathBuf, manifest: &Arc<Manifest>| manifest.bytes().try_into().unwrap_or(u32::MAX);
        let manifests = Cache::builder().max_capacity(CACHE_BYTES).weigher(weigh).build();
        Self { manifests, check: None, rebase: None }
    }

    /// For a table that a user names by path, whose metadata could point anywhere.
    pub fn for_path(&self, metadata_file: &Path, table_location: &str, check: PathCheck) -> Self {
        let recorded = storage::local_path(table_location).ok().filter(|path| path.is_relative());
        let found =
            metadata_file.parent().filter(|folder| folder.ends_with("metadata")).and_then(Path::parent);
        let rebase = recorded.zip(found).map(|(recorded, found)| (recorded.to_owned(), found.to_owned()));
        Self { manifests: self.manifests.clone(), check: Some(check), rebase }
    }

    /// The absolute path of a file that may be read.
    pub(super) fn path(&self, location: &str) -> Result<PathBuf> {
        let path = storage::local_path(location)?;
        let inside = self.rebase.as_ref().and_then(|(from, to)| Some(to.join(path.strip_prefix(from).ok()?)));
        let path = match inside {
            Some(path) => path,
            None if path.is_absolute() => path.to_owned(),
            None => std::path::absolute(path).map_err(|error| storage::failure("find", path, error))?,
        };
        self.check.as_ref().map_or(Ok(()), |check| check(&path))?;
        Ok(path)
    }

    pub(super) async fn manifest_list(&self, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
        if snapshot.encryption_key_id().is_some() {
            return Err(Error::unsupported("the table is encrypted, and linn does not read encrypted files"));
        }
        let has_rows = super::table::summary_count(snapshot, "total-records").is_some_and(|rows| rows > 0);
        storage::read("the manifest list", self.path(snapshot.manifest_list())?, move |bytes| {
            match ManifestFile::decode_list(&bytes)? {
                list if list.is_empty() && has_rows => Err(super::avro::corrupt("it ends after its header")),
                list => Ok(list),
            }
        })
        .await
    }

    /// In the order given. Those not in the cache are decoded in parallel.
    pub(super) async fn manifests<'a>(&self, entries: Vec<&'a ManifestFile>) -> Result<Vec<Loaded<'a>>> {
        let reads: Vec<_> = entries.iter().map(|entry| self.manifest(entry)).collect();
        let manifests: Vec<_> = stream::iter(reads).buffered(PARALLEL_READS).try_collect().await?;
        Ok(entries.into_iter().zip(manifests).collect())
    }

    pub(super) async fn manifest(&self, entry: &ManifestFile) -> Result<Arc<Manifest>> {
        let path = self.path(&entry.path)?;
        if let Some(manifest) = self.manifests.get(&path) {
            return Ok(manifest);
        }
        // A file cut off between two blocks is still Avro.
        let listed = entry.counts.map_or(0, |counts| counts.live_files());
        let manifest =
            storage::read("the manifest", path.clone(), move |bytes| match Manifest::decode(&bytes)? {
                manifest if manifest.counts.live_files() < listed => {
                    Err(super::avro::corrupt("entries are missing"))
                }
                manifest => Ok(Arc::new(manifest)),
            });
        let manifest = manifest.await?;
        self.manifests.insert(path, manifest.clone());
        Ok(manifest)
    }
}

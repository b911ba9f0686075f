//! Metadata files on the local file system. A write returns only once it would survive a power cut.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use linn_common::{Error, Result};
use tokio::runtime::{Handle, RuntimeFlavor};

/// The path that a location such as `file:///a/b` or `a/b` means. Iceberg does not escape locations.
pub(crate) fn local_path(location: &str) -> Result<&Path> {
    if let Some(path) = location.strip_prefix("file:") {
        return Ok(Path::new(path.strip_prefix("//").unwrap_or(path)));
    }
    match location.split_once("://") {
        Some((scheme, _)) if !scheme.contains('/') => Err(Error::unsupported(format!(
            "`{location}` is on `{scheme}` storage, and linn reads only local files"
        ))),
        _ => Ok(Path::new(location)),
    }
}

pub(crate) fn failure(doing: &str, path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::storage(format!("cannot {doing} `{}`: {cause}", path.display()))
}

/// Runs file work, or decoding, away from the threads that serve requests.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::internal(error.to_string()))?
}

/// Runs file work that cannot be awaited, as in a destructor, while the thread's other tasks move elsewhere.
pub(crate) fn in_place<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// Reads a whole file and decodes it. Either failure names the file as a `kind`.
pub(crate) async fn read<T: Send + 'static>(
    kind: &'static str,
    path: PathBuf,
    decode: impl FnOnce(Vec<u8>) -> Result<T> + Send + 'static,
) -> Result<T> {
    blocking(move || {
        let bytes = fs::read(&path).map_err(|error| Error::storage(error.to_string()));
        bytes
            .and_then(decode)
            .map_err(|error| error.context(format!("cannot read {kind} `{}`", path.display())))
    })
    .await
}

/// Writes a file that must not exist yet, and the folders above it.
pub(crate) async fn write(location: &str, bytes: Vec<u8>) -> Result<()> {
    let path = local_path(location)?.to_owned();
    blocking(move || write_new(&path, &bytes).map_err(|error| failure("write", &path, error))).await
}

pub(crate) fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let mut file = File::create_new(path)?;
    let written = file.write_all(bytes).and_then(|()| file.sync_all()).and_then(|()| sync_folder(folder));
    if written.is_err() {
        let _ = fs::remove_file(path);
    }
    written
}

/// Creates a folder and those above it, and syncs the entry of each that it makes.
pub(crate) fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    match fs::create_dir(folder) {
        Err(error) if !folder.is_dir() => Err(error),
        _ => sync_folder(parent),
    }
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(if folder.as_os_str().is_empty() { Path::new(".") } else { folder })?.sync_all()
}

/// Removes files that nothing refers to. One that stays behind only wastes space.
pub(crate) async fn discard(locations: &[String]) {
    for location in locations {
        if let Ok(path) = local_path(location)
            && let Err(error) = tokio::fs::remove_file(path).await
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(location, %error, "cannot remove an unused file");
        }
    }
}

/// Removes a folder that nothing refers to, with all that it holds.
pub(crate) fn discard_folder(folder: &Path) {
    if let Err(error) = in_place(|| fs::remove_dir_all(folder))
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(folder = %folder.display(), %error, "cannot remove an unused folder");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_spellings_of_other_engines() {
        for location in ["file:///a/b%20c", "file:/a/b%20c", "/a/b%20c"] {
            assert_eq!(local_path(location).unwrap(), Path::new("/a/b%20c"));
        }
        assert!(local_path("s3://bucket/key").unwrap_err().message.contains("`s3` storage"));
    }
}

//! Reads and writes the bytes of data files. Nothing else in `data` knows where files live.
//!
//! Reading has the shape of an object store: open, then fetch ranges. A local file is read on the calling
//! thread, since a hop to another costs more than a copy from the page cache.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;

use bytes::Bytes;
use linn_common::{Error, ErrorKind, Result};

use super::ScanMetrics;

/// The path that a location names. As in Iceberg, a location is not percent-encoded.
pub fn local_path(location: &str) -> Result<&Path> {
    let path = location.strip_prefix("file://").or_else(|| location.strip_prefix("file:"));
    match (path, location.split_once("://")) {
        (Some(path), _) => Ok(Path::new(path)),
        (None, Some((scheme, _))) if scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
            Err(Error::unsupported(format!("linn reads and writes local files only, not {scheme}://")))
        }
        (None, _) => Ok(Path::new(location)),
    }
}

/// Tells apart the contents that one path has had.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileVersion {
    location: String,
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

/// An open file. Its errors leave it to the caller to name the file.
pub struct InputFile {
    file: File,
    version: FileVersion,
    metrics: Arc<ScanMetrics>,
}

impl InputFile {
    pub async fn open(location: &str, metrics: Arc<ScanMetrics>) -> Result<Self> {
        let file = File::open(local_path(location)?).map_err(io_error)?;
        let status = file.metadata().map_err(io_error)?;
        let changed = (status.ctime(), status.ctime_nsec());
        let version =
            FileVersion { location: location.into(), inode: status.ino(), size: status.len(), changed };
        Ok(Self { file, version, metrics })
    }

    pub fn location(&self) -> &str {
        &self.version.location
    }

    pub fn size(&self) -> u64 {
        self.version.size
    }

    pub fn version(&self) -> &FileVersion {
        &self.version
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if range.start > range.end || range.end > self.size() {
            return Err(damaged(format!("it points to byte {}, but has only {}", range.end, self.size())));
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start).map_err(io_error)?;
        self.metrics.bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        Ok(bytes.into())
    }
}

/// A new file. It holds a descriptor only between a write and [`Self::park`], so thousands can be open.
pub struct OutputFile {
    path: PathBuf,
    file: Option<File>,
}

impl OutputFile {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        File::create_new(&path)?;
        Ok(Self { path, file: None })
    }

    pub fn park(&mut self) {
        self.file = None;
    }

    fn file(&mut self) -> io::Result<&mut File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => OpenOptions::new().append(true).open(&self.path)?,
        };
        Ok(self.file.insert(file))
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Makes the contents of files, and the names in folders, durable.
pub fn sync_all(paths: &[&PathBuf]) -> Result<()> {
    // A sync mostly waits for the disk, which serves those that wait together with one flush.
    const MOST_THREADS: usize = 16;
    const FEWEST_EACH: usize = 8;
    let sync = |paths: &[&PathBuf]| {
        paths.iter().try_for_each(|path| {
            let synced = File::open(path).and_then(|file| file.sync_all());
            synced.map_err(|error| io_error(error).context(format!("cannot sync {}", path.display())))
        })
    };
    let mut shares = paths.chunks(paths.len().div_ceil(MOST_THREADS).max(FEWEST_EACH));
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let others = shares.map(|share| thread::Builder::new().spawn_scoped(scope, move || sync(share)));
        let others = others.collect::<io::Result<Vec<_>>>().map_err(io_error)?;
        sync(own)?;
        others
            .into_iter()
            .try_for_each(|other| other.join().map_err(|_| Error::internal("a sync panicked"))?)
    })
}

/// Calls `visit` with every file under `folder`, at any depth. Links to folders are not followed.
pub fn walk(folder: &Path, visit: &mut impl FnMut(PathBuf) -> io::Result<()>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() { walk(&entry.path(), visit)? } else { visit(entry.path())? }
    }
    Ok(())
}

pub fn io_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::storage("no such file or folder"),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::resources("the disk is full"),
        _ => Error::storage(error.to_string()),
    }
}

pub fn damaged(why: impl std::fmt::Display) -> Error {
    Error::storage(format!("the file is damaged: {why}"))
}

/// Adds the file's name to an error about the file, but not to one about a filter or a line of it.
pub fn naming(location: &str, error: Error) -> Error {
    match error.kind {
        ErrorKind::Storage | ErrorKind::Unsupported => error.context(format!("cannot read {location}")),
        _ => error,
    }
}

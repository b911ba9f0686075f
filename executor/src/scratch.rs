//! The files that rows spill to, and the limit on their size together.
//!
//! They have no names, so the system takes their space back however the process ends.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use datafusion::common::{self as foreign, human_readable_size};
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::stream::{self, BoxStream, StreamExt};
use linn_common::{Error, Result};

use crate::SpillSettings;

const READ_BYTES: u64 = 128 << 10;
/// Of the disk's free space, unless a limit is set. Tables and logs may be on the same disk.
const DEFAULT_LIMIT_PERCENT: u64 = 80;

#[derive(Debug)]
pub(crate) struct Scratch {
    folder: PathBuf,
    limit: u64,
    used: AtomicU64,
}

impl Scratch {
    /// A folder that the user named is made and tried at once, not in the middle of the first large query.
    pub fn new(settings: &SpillSettings) -> Result<Arc<Self>> {
        let folder = settings.folder.clone().unwrap_or_else(std::env::temp_dir);
        if settings.folder.is_some() {
            fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder)).map_err(|error| {
                Error::invalid(format!("cannot use {} as --spill-dir: {error}", folder.display()))
            })?;
        }
        let default = || free_bytes(&folder).map_or(u64::MAX, |free| free / 100 * DEFAULT_LIMIT_PERCENT);
        Ok(Arc::new(Self { limit: settings.limit.unwrap_or_else(default), folder, used: 0.into() }))
    }

    /// The bytes on disk now.
    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn new_file(self: &Arc<Self>) -> Result<Arc<ScratchFile>> {
        let file = tempfile::tempfile_in(&self.folder).map_err(|error| self.disk_error(&error))?;
        Ok(Arc::new(ScratchFile { file, size: 0.into(), scratch: Arc::clone(self) }))
    }

    /// Gives such files to DataFusion's operators.
    pub fn factory(self: &Arc<Self>) -> Arc<dyn TempFileFactory> {
        Arc::new(Factory(Arc::clone(self)))
    }

    fn take(&self, bytes: u64) -> Result<()> {
        let within = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= self.limit);
        self.used.try_update(Relaxed, Relaxed, within).map(drop).map_err(|_| {
            let limit = human_readable_size(self.limit as usize);
            Error::resources(format!(
                "cannot spill more rows to {}: the limit of {limit} is reached; raise --spill-limit or --memory",
                self.folder.display()
            ))
        })
    }

    fn disk_error(&self, error: &io::Error) -> Error {
        let cause = match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                "the disk is full; free some space, or set --spill-dir".into()
            }
            _ => error.to_string(),
        };
        Error::resources(format!("cannot spill rows to {}: {cause}", self.folder.display()))
    }
}

fn free_bytes(folder: &Path) -> Option<u64> {
    let (path, mut status) = (CString::new(folder.as_os_str().as_bytes()).ok()?, MaybeUninit::uninit());
    // SAFETY: both pointers are valid for the call, which fills in `status` if it returns zero.
    let status =
        unsafe { (libc::statvfs(path.as_ptr(), status.as_mut_ptr()) == 0).then(|| status.assume_init()) }?;
    (u128::from(status.f_bavail) * u128::from(status.f_frsize)).try_into().ok()
}

/// Any number may write and read it at once, at offsets that they agree on.
pub(crate) struct ScratchFile {
    file: File,
    size: AtomicU64,
    scratch: Arc<Scratch>,
}

impl ScratchFile {
    /// No byte may be written twice.
    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        self.scratch.take(bytes.len() as u64)?;
        self.size.fetch_add(bytes.len() as u64, Relaxed);
        self.file.write_all_at(bytes, offset).map_err(|error| self.scratch.disk_error(&error))
    }

    pub fn read_at(&self, offset: u64, length: usize) -> Result<Bytes> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset).map_err(|error| self.scratch.disk_error(&error))?;
        Ok(bytes.into())
    }

    fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }
}

impl Drop for ScratchFile {
    fn drop(&mut self) {
        self.scratch.used.fetch_sub(self.size(), Relaxed);
    }
}

struct Factory(Arc<Scratch>);

impl TempFileFactory for Factory {
    fn create_temp_file(&self, _purpose: &str) -> foreign::Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(Sequential(self.0.new_file()?)))
    }
}

/// A file that one writer appends to, and that is then read from its start.
#[derive(Clone)]
struct Sequential(Arc<ScratchFile>);

impl SpillFile for Sequential {
    fn size(&self) -> Option<u64> {
        Some(self.0.size())
    }

    fn read_stream(&self) -> foreign::Result<BoxStream<'static, foreign::Result<Bytes>>> {
        let chunks = stream::try_unfold((Arc::clone(&self.0), 0), |(file, offset)| async move {
            let length = READ_BYTES.min(file.size() - offset);
            let chunk = file.read_at(offset, length as usize)?;
            Ok((length > 0).then(|| (chunk, (file, offset + length))))
        });
        Ok(chunks.boxed())
    }

    fn open_writer(&self) -> foreign::Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for Sequential {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_at(bytes, self.0.size()).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Sequential {
    fn finish(&mut self) -> foreign::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn a_file_can_be_read_more_than_once() {
        let written: Vec<u8> = (0..3 * READ_BYTES + 5).map(|at| (at % 251) as u8).collect();
        let file =
            Scratch::new(&SpillSettings::default()).unwrap().factory().create_temp_file("a test").unwrap();
        file.open_writer().unwrap().write_all(&written).unwrap();
        for reader in [file.read_stream().unwrap(), file.read_stream().unwrap()] {
            assert_eq!(reader.try_collect::<Vec<_>>().await.unwrap().concat(), written);
        }
    }

    #[test]
    fn files_share_the_limit_until_they_are_closed() {
        let folder = tempfile::tempdir().unwrap();
        let settings = SpillSettings { folder: Some(folder.path().join("spill")), limit: Some(100) };
        let scratch = Scratch::new(&settings).unwrap();
        let (first, second) = (scratch.new_file().unwrap(), scratch.new_file().unwrap());
        first.write_at(&[0; 60], 0).unwrap();
        assert!(second.write_at(&[0; 41], 0).unwrap_err().message.contains("--spill-limit"));
        assert_eq!(fs::read_dir(folder.path().join("spill")).unwrap().count(), 0);
        drop(first);
        second.write_at(&[0; 100], 0).unwrap();
        assert_eq!(scratch.used(), 100);
    }
}

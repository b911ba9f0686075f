//! Exchange buffers on disk. A task's channels share files, since there can be thousands of them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use linn_common::{Error, Result};
use parking_lot::Mutex;

use crate::scratch::{Scratch, ScratchFile};

/// A file is closed once all its batches are read, so smaller files return space sooner.
const FILE_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub(super) struct Spiller {
    /// The file being filled, and its length.
    current: Mutex<(Weak<ScratchFile>, u64)>,
    written: AtomicU64,
}

pub(super) struct Spilled {
    file: Arc<ScratchFile>,
    offset: u64,
    length: usize,
}

impl Spiller {
    pub fn write(&self, scratch: &Arc<Scratch>, bytes: &[u8]) -> Result<Spilled> {
        let (file, offset) = {
            let mut current = self.current.lock();
            let (file, offset) = match current.0.upgrade() {
                Some(file) if current.1 < FILE_BYTES => (file, current.1),
                _ => (scratch.new_file()?, 0),
            };
            *current = (Arc::downgrade(&file), offset + bytes.len() as u64);
            (file, offset)
        };
        file.write_at(bytes, offset)?;
        self.written.fetch_add(bytes.len() as u64, Relaxed);
        Ok(Spilled { file, offset, length: bytes.len() })
    }

    pub fn written(&self) -> u64 {
        self.written.load(Relaxed)
    }
}

impl Spilled {
    pub async fn read(self) -> Result<Bytes> {
        let read = tokio::task::spawn_blocking(move || self.file.read_at(self.offset, self.length));
        read.await.map_err(|error| Error::internal(error.to_string()))?
    }
}

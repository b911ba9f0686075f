//! The files that rows spill to. They have no names, so the system takes their space back however the process ends.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::stream::{self, BoxStream, StreamExt};
use linn_common::Error;

const READ_BYTES: usize = 128 << 10;

pub(crate) fn new_file() -> Result<Arc<File>, Error> {
    tempfile::tempfile().map(Arc::new).map_err(disk_error)
}

pub(crate) fn disk_error(error: io::Error) -> Error {
    Error::resources(format!("cannot spill rows to {}: {error}", std::env::temp_dir().display()))
}

/// Gives such files to operators.
pub(crate) struct Scratch;

impl TempFileFactory for Scratch {
    fn create_temp_file(&self, _purpose: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(ScratchFile(new_file()?)))
    }
}

/// Only the writer moves the file's cursor, so any number may read it.
#[derive(Clone)]
struct ScratchFile(Arc<File>);

impl SpillFile for ScratchFile {
    fn size(&self) -> Option<u64> {
        self.0.metadata().ok().map(|metadata| metadata.len())
    }

    fn read_stream(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let chunks = stream::try_unfold((Arc::clone(&self.0), 0), |(file, offset)| async move {
            let mut chunk = vec![0; READ_BYTES];
            let length = file.read_at(&mut chunk, offset).map_err(disk_error)?;
            chunk.truncate(length);
            Ok((length > 0).then(|| (Bytes::from(chunk), (file, offset + length as u64))))
        });
        Ok(chunks.boxed())
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for ScratchFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(|error| io::Error::new(error.kind(), disk_error(error)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for ScratchFile {
    fn finish(&mut self) -> Result<()> {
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
        let file = Scratch.create_temp_file("a test").unwrap();
        file.open_writer().unwrap().write_all(&written).unwrap();
        for reader in [file.read_stream().unwrap(), file.read_stream().unwrap()] {
            assert_eq!(reader.try_collect::<Vec<_>>().await.unwrap().concat(), written);
        }
    }
}

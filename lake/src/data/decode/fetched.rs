//! The fetched parts of a file, which decoders then read without waiting.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use linn_common::Result;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::storage::InputFile;

#[derive(Clone)]
pub struct Fetched {
    /// By their offset in the file, ascending.
    parts: Arc<[(u64, Bytes)]>,
    file_size: u64,
}

impl Fetched {
    /// One for each list of ranges. All are asked for at once, so that a remote file needs few requests.
    pub async fn each(file: &InputFile, mut lists: Vec<Vec<Range<u64>>>) -> Result<Vec<Self>> {
        for ranges in &mut lists {
            ranges.sort_by_key(|range| range.start);
            ranges.dedup_by(|next, last| {
                let touches = next.start <= last.end;
                if touches {
                    last.end = last.end.max(next.end);
                }
                touches
            });
        }
        let mut bytes = file.read_ranges(&lists.concat()).await?.into_iter();
        let fetched = lists.iter().map(|ranges| Self {
            parts: ranges.iter().map(|range| range.start).zip(&mut bytes).collect(),
            file_size: file.size(),
        });
        Ok(fetched.collect())
    }

    /// All that was fetched from `start` on, which must be at least `length` bytes.
    fn from(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let before = &self.parts[..self.parts.partition_point(|(offset, _)| *offset <= start)];
        match before.last().map(|(offset, bytes)| ((start - offset) as usize, bytes)) {
            Some((skip, bytes)) if skip.saturating_add(length) <= bytes.len() => Ok(bytes.slice(skip..)),
            _ => Err(ParquetError::EOF(format!("a page at byte {start} reaches outside its column"))),
        }
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.file_size
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.from(start, 0)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.from(start, length)?.slice(..length))
    }
}

//! How much of a file is read to learn its types, and where it is split.

use futures::{StreamExt, TryStreamExt, stream};
use linn_common::Result;

use crate::data::text::bytes::TextFile;

/// All the files of a query that together are no larger than this are read whole.
const WHOLE_BYTES: u64 = 16 << 20;
/// Of larger ones, this much is read from their starts together, and at least so much from each.
const START_BYTES: u64 = 2 << 20;
const LEAST_START_BYTES: u64 = 128 << 10;
const WINDOW_BYTES: usize = 128 << 10;
const SPLIT_BYTES: u64 = 8 << 20;
/// Each costs a window, so very large inputs get larger splits.
const MOST_SPLITS: u64 = 512;
/// How much smaller compressed text is taken to be, for the optimizer's sake.
const COMPRESSION_RATIO: u64 = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sampling {
    start_bytes: u64,
    split_bytes: u64,
    /// Offsets at which a row starts, in order.
    pub cuts: Vec<u64>,
    /// Those read so far, and after [`Self::windows`] an estimate of all.
    pub rows: u64,
}

impl Sampling {
    /// For one of so many files, with so many bytes together.
    pub fn new(files: usize, bytes: u64, reads_all: bool) -> Self {
        let start_bytes = match bytes {
            _ if reads_all => u64::MAX,
            // A compressed file's text is longer than the file.
            ..=WHOLE_BYTES => WHOLE_BYTES,
            _ => (START_BYTES / files as u64).max(LEAST_START_BYTES),
        };
        Self { start_bytes, split_bytes: SPLIT_BYTES.max(bytes / MOST_SPLITS), ..Self::default() }
    }

    /// Whether the row at `offset` is part of the start. It is asked about each in turn.
    pub fn wants(&mut self, offset: u64) -> bool {
        if offset >= self.next_cut() {
            self.cuts.push(offset);
        }
        offset < self.start_bytes
    }

    /// The text at each place after `read` bytes where the file should be split, with its offset.
    pub async fn windows(
        &mut self,
        file: &TextFile,
        read: u64,
        is_whole: bool,
    ) -> Result<Vec<(u64, Vec<u8>)>> {
        let (size, is_seekable) = (file.input().size(), file.form.is_seekable());
        if !is_whole {
            let text_bytes =
                if is_seekable { size } else { read.max(size.saturating_mul(COMPRESSION_RATIO)) };
            self.rows = (self.rows as f64 * text_bytes as f64 / read.max(1) as f64) as u64;
        }
        if !is_seekable {
            self.cuts.clear();
        }
        let end = if is_seekable && !is_whole { size.saturating_sub(self.split_bytes / 4) } else { 0 };
        let offsets = (self.next_cut().max(read)..end).step_by(self.split_bytes as usize);
        let window = |offset| async move { Ok((offset, file.window(offset, WINDOW_BYTES).await?.0)) };
        stream::iter(offsets.map(window).collect::<Vec<_>>()).buffered(16).try_collect().await
    }

    fn next_cut(&self) -> u64 {
        self.cuts.last().unwrap_or(&0) + self.split_bytes
    }
}

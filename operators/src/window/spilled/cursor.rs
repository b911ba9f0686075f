//! Reads some expressions over a partition on disk, forward only.

use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use futures::TryStreamExt;
use linn_common::{Error, Result};

use crate::BatchStream;
use crate::expression::{Compiled, evaluate_all};

pub(super) struct Cursor {
    batches: BatchStream,
    expressions: Vec<Compiled>,
    /// The positions in the partition of the batch at hand. Empty before the first.
    pub rows: Range<usize>,
    /// The expressions over that batch.
    pub columns: Vec<ArrayRef>,
}

impl Cursor {
    pub fn new(batches: BatchStream, expressions: Vec<Compiled>) -> Self {
        Self { batches, expressions, rows: 0..0, columns: Vec::new() }
    }

    /// Moves to the next batch, which must exist.
    pub async fn step(&mut self) -> Result<()> {
        let batch: RecordBatch = loop {
            match self.batches.try_next().await? {
                Some(batch) if batch.num_rows() == 0 => {}
                Some(batch) => break batch,
                None => return Err(Error::internal("a window frame reaches past its partition")),
            }
        };
        self.rows = self.rows.end..self.rows.end + batch.num_rows();
        self.columns = evaluate_all(&self.expressions, &batch)?;
        Ok(())
    }

    /// Moves to the batch that holds `position`, and returns its place in there.
    pub async fn seek(&mut self, position: usize) -> Result<usize> {
        while self.rows.end <= position {
            self.step().await?;
        }
        position.checked_sub(self.rows.start).ok_or_else(|| Error::internal("a window frame moved back"))
    }
}

//! Reads chosen rows of any column, nested or oddly encoded, with the `parquet` crate's reader.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use linn_common::Result;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};

use super::fetched::Fetched;
use super::{BATCH_ROWS, Footer, Rows};
use crate::storage::damaged;

/// Past a gap of this many unwanted rows, starting afresh beats decoding them.
const FAR: u32 = 4 * BATCH_ROWS as u32;

pub struct GeneralReader {
    bytes: Fetched,
    metadata: ArrowReaderMetadata,
    group: usize,
    root: usize,
    source: Option<ParquetRecordBatchReader>,
    batches: VecDeque<(Range<u32>, ArrayRef)>,
    /// The first row of the source's next batch.
    next_row: u32,
}

impl GeneralReader {
    pub(super) fn new(bytes: Fetched, footer: &Footer, group: usize, root: usize) -> Self {
        let metadata = footer.arrow().clone();
        Self { bytes, metadata, group, root, source: None, batches: VecDeque::new(), next_row: 0 }
    }

    pub(super) fn load(&mut self, rows: &Rows) -> Result<()> {
        while let Some(wanted) = rows.first_from(self.next_row) {
            let mut source = match self.source.take() {
                Some(source) if wanted - self.next_row < FAR => source,
                _ => self.start_at(wanted)?,
            };
            let batch = source.next().ok_or_else(|| damaged("a column has fewer rows than its row group"))?;
            let values = batch.map_err(damaged)?.remove_column(0);
            let held = self.next_row..self.next_row.saturating_add(values.len() as u32);
            (self.source, self.next_row) = (Some(source), held.end);
            if wanted < held.end {
                self.batches.push_back((held, values));
            }
        }
        Ok(())
    }

    fn start_at(&mut self, row: u32) -> Result<ParquetRecordBatchReader> {
        self.next_row = row;
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.bytes.clone(), self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), [self.root]))
            .with_row_groups(vec![self.group])
            .with_offset(row as usize)
            .with_batch_size(BATCH_ROWS)
            .build()
            .map_err(damaged)
    }

    pub(super) fn release(&mut self, row: u32) {
        while self.batches.pop_front_if(|(held, _)| held.end <= row).is_some() {}
    }

    pub(super) fn read(&self, rows: &Rows) -> Result<ArrayRef> {
        let parts = self
            .batches
            .iter()
            .flat_map(|(held, values)| rows.within(held.clone()).map(|part| part.take(values, held.start)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    }
}

//! Walks one row group: filters it a window at a time, and decodes the output when a batch of rows has passed.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use linn_common::Result;

use super::Scan;
use super::filters::{GroupFilters, Keys};
use super::key_range::Cut;
use crate::data::decode::{BATCH_ROWS, ColumnReader, Rows};
use crate::data::deletes::Deletes;

/// Rows wait for a full batch across at most this many rows of the file, whose pages stay in memory.
const LONGEST_WAIT: u32 = 8 * BATCH_ROWS as u32;

pub struct Cursor {
    columns: Vec<ColumnReader>,
    /// The rows that are still to be filtered.
    ranges: VecDeque<Range<u32>>,
    /// Set if the row group may have keys outside the split's range.
    cut: Option<Cut>,
    /// With the position in the file of the row group's first row.
    deletes: Option<(Arc<Deletes>, u64)>,
    filters: GroupFilters,
    /// Rows that have passed and are not yet emitted.
    passed: Vec<u32>,
}

impl Cursor {
    pub fn new(columns: Vec<ColumnReader>, ranges: Vec<Range<u32>>, keys: Keys, cut: Option<Cut>) -> Self {
        let rows = ranges.iter().map(ExactSizeIterator::len).sum();
        Self {
            columns,
            ranges: ranges.into(),
            cut,
            deletes: None,
            filters: GroupFilters::new(keys, rows),
            passed: Vec::new(),
        }
    }

    pub fn without(self, deletes: Option<(Arc<Deletes>, u64)>) -> Self {
        Self { deletes, ..self }
    }

    pub fn next(&mut self, scan: &Scan) -> Result<Option<RecordBatch>> {
        while self.passed.len() < BATCH_ROWS
            && let Some(range) = self.ranges.front_mut()
        {
            let oldest = self.passed.first().copied().unwrap_or(range.start);
            if range.start - oldest >= LONGEST_WAIT {
                break;
            }
            self.columns.iter_mut().for_each(|column| column.release(oldest));
            let window = range.start..range.end.min(range.start.saturating_add(BATCH_ROWS as u32));
            range.start = window.end;
            if range.start == range.end {
                self.ranges.pop_front();
            }
            let window_rows = window.len();
            // Deletes come first, so that no filter fails on a row that is gone.
            let mut rows = match &self.deletes {
                Some((deletes, first_row)) => deletes.apply(*first_row, window, &mut self.columns)?,
                None => Rows::Range(window),
            };
            if let Some(cut) = self.cut.as_ref().filter(|_| !rows.is_empty()) {
                rows = cut.narrow(&mut self.columns, rows)?;
            }
            let rows = self.filters.apply(scan, &mut self.columns, rows, window_rows)?;
            if self.passed.is_empty() && rows.len() >= BATCH_ROWS * 3 / 4 {
                return self.emit(scan, &rows).map(Some);
            }
            // A filter on an output column could otherwise skip these rows on its way to the next window.
            scan.output.iter().try_for_each(|column| self.columns[*column].load(&rows))?;
            rows.append_to(&mut self.passed);
        }
        let count = self.passed.len().min(BATCH_ROWS);
        let rows = match self.passed[..count] {
            [] => return Ok(None),
            [first, .., last] if (last - first) as usize + 1 == count => Rows::Range(first..last + 1),
            ref rows => Rows::List(rows.to_vec()),
        };
        self.passed.drain(..count);
        self.emit(scan, &rows).map(Some)
    }

    fn emit(&mut self, scan: &Scan, rows: &Rows) -> Result<RecordBatch> {
        let columns =
            scan.output.iter().map(|column| self.columns[*column].read(rows)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&scan.schema), columns, &options)?)
    }
}

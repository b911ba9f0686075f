//! A uniform sample of a stream of rows.
//!
//! Each row draws a lot, and the sample is the rows with the lowest. Any prefix of it is a uniform sample as
//! well, which is how samples of streams of different lengths are merged.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringViewArray, UInt32Array, new_null_array,
};
use arrow::compute::{filter, interleave, is_not_null, nullif, take};
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::execution::memory_pool::MemoryReservation;
use linn_common::{Error, Result};

use crate::data::types::compact;

pub const SAMPLE_ROWS: usize = 16_384;
/// Longer values are left out: they would fill the memory, and nobody compares with them.
const LONGEST_VALUE: usize = 256;

pub struct Sample {
    random: fastrand::Rng,
    /// A row whose lot is not below this can no longer be among the lowest.
    cutoff: u64,
    /// Batches of candidates, by column.
    parts: Vec<Vec<ArrayRef>>,
    /// Each candidate's lot, part and row.
    lots: Vec<(u64, usize, usize)>,
    memory: MemoryReservation,
}

impl Sample {
    pub fn new(seed: u64, memory: MemoryReservation) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            cutoff: u64::MAX,
            parts: Vec::new(),
            lots: Vec::new(),
            memory,
        }
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut rows = Vec::new();
        for row in 0..batch.num_rows() as u32 {
            let lot = self.random.u64(..);
            if lot < self.cutoff {
                self.lots.push((lot, self.parts.len(), rows.len()));
                rows.push(row);
            }
        }
        if rows.is_empty() {
            return Ok(());
        }
        let rows = UInt32Array::from(rows);
        let part =
            batch.columns().iter().map(|values| candidates(values, &rows)).collect::<Result<Vec<_>>>()?;
        self.memory.try_grow(size(&part))?;
        self.parts.push(part);
        if self.lots.len() >= 2 * SAMPLE_ROWS || self.parts.len() >= 256 {
            self.keep_lowest()?;
        }
        Ok(())
    }

    /// Leaves one part, in the order of the lots.
    fn keep_lowest(&mut self) -> Result<()> {
        self.lots.sort_unstable();
        self.cutoff = self.lots.get(SAMPLE_ROWS).map_or(self.cutoff, |(lot, ..)| *lot);
        self.lots.truncate(SAMPLE_ROWS);
        let rows: Vec<_> = self.lots.iter().map(|(_, part, row)| (*part, *row)).collect();
        let column = |column: usize| {
            let parts: Vec<&dyn Array> = self.parts.iter().map(|part| part[column].as_ref()).collect();
            Ok(compact(interleave(&parts, &rows)?))
        };
        let part = (0..self.parts.first().map_or(0, Vec::len)).map(column).collect::<Result<Vec<_>>>()?;
        self.lots.iter_mut().enumerate().for_each(|(row, entry)| *entry = (entry.0, 0, row));
        self.memory.try_resize(size(&part))?;
        self.parts = vec![part];
        Ok(())
    }

    /// For each column, its sampled values other than NULL, encoded. Empty if there were no rows.
    pub fn finish(mut self) -> Result<Vec<Option<Vec<u8>>>> {
        self.keep_lowest()?;
        let encode = |values: &ArrayRef| {
            let batch = RecordBatch::try_from_iter([("value", filter(values, &is_not_null(values)?)?)])?;
            let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
            writer.write(&batch)?;
            Ok(Some(writer.into_inner()?).filter(|_| batch.num_rows() > 0))
        };
        self.parts.iter().flatten().map(encode).collect()
    }
}

pub fn decode(bytes: &[u8]) -> Result<ArrayRef> {
    let batch = StreamReader::try_new(bytes, None)?.next().transpose()?;
    batch
        .and_then(|batch| batch.columns().first().cloned())
        .ok_or_else(|| Error::internal("a sample is empty"))
}

fn candidates(values: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
    if values.data_type().is_nested() || values.data_type().is_binary() {
        return Ok(new_null_array(&DataType::Boolean, rows.len()));
    }
    let values = take(values, rows, None)?;
    let Some(strings) = values.as_string_view_opt() else { return Ok(values) };
    let is_long = BooleanArray::from_unary(strings, |text| text.len() > LONGEST_VALUE);
    let short = nullif(strings, &is_long)?;
    Ok(Arc::new(short.as_string_view().iter().collect::<StringViewArray>()))
}

fn size(part: &[ArrayRef]) -> usize {
    part.iter().map(|values| values.get_array_memory_size()).sum()
}

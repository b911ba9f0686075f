//! Parses a CSV split a batch at a time, each of which the filters then treat as a row group.

use arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use linn_common::Result;

use super::Scan;
use super::cursor::Cursor;
use crate::data::csv::{ColumnBuilder, Records};
use crate::data::decode::{BATCH_ROWS, ColumnReader};
use crate::data::storage::InputFile;
use crate::data::{CsvLayout, Split};

/// Ends a batch of long rows early.
const BATCH_BYTES: u64 = 16 << 20;

pub struct CsvSplit {
    file: InputFile,
    records: Records,
    /// For each field of a row, its column's position in the table's schema.
    positions: Vec<usize>,
}

impl CsvSplit {
    pub fn open(split: &Split, layout: &CsvLayout, file: InputFile) -> Self {
        let mut records = Records::new(split.start.max(layout.first_row)..split.end, layout.delimiter);
        records.skips_spaces = layout.is_spaced;
        Self { file, records, positions: layout.columns.clone() }
    }

    pub async fn next_group(&mut self, scan: &Scan) -> Result<Option<Cursor>> {
        let field = |position: usize| -> &Field { scan.spec.schema.field(position) };
        let builder = |position: &usize| {
            scan.positions.contains(position).then(|| ColumnBuilder::new(field(*position).data_type()))
        };
        let mut builders: Vec<_> = self.positions.iter().map(builder).collect();
        let (mut rows, last_offset) = (0, self.records.offset() + BATCH_BYTES);
        while (rows == 0 || rows < BATCH_ROWS && self.records.offset() < last_offset)
            && self.records.advance(&self.file).await?
        {
            let record = &self.records.record;
            // With one column, a blank line is how NULL is written.
            if record.is_blank() && builders.len() > 1 {
                continue;
            }
            if record.width() != builders.len() {
                return Err(self.records.wrong_width(&self.file, builders.len()).await);
            }
            let problem =
                builders.iter_mut().zip(record.fields()).enumerate().find_map(|(index, (builder, text))| {
                    let expected = builder.as_mut()?.push(text).err()?;
                    let (name, text) = (field(self.positions[index]).name(), text.unwrap_or_default());
                    Some(format!(
                        "column `{name}`: {text:.80?} is not {expected}, as the values above it are"
                    ))
                });
            if let Some(problem) = problem {
                return Err(self.records.error(&self.file, &problem).await);
            }
            rows += 1;
        }
        if rows == 0 {
            return Ok(None);
        }
        let parsed: Vec<_> = builders.into_iter().map(|builder| builder.map(ColumnBuilder::finish)).collect();
        let column = |position: &usize| {
            Ok(
                match self
                    .positions
                    .iter()
                    .position(|own| own == position)
                    .and_then(|index| parsed[index].clone())
                {
                    Some(values) => ColumnReader::Decoded(values),
                    None => ColumnReader::Constant(ScalarValue::try_new_null(field(*position).data_type())?),
                },
            )
        };
        let columns = scan.positions.iter().map(column).collect::<Result<_>>()?;
        Ok(Some(Cursor::new(columns, Vec::from_iter(Some(0..rows as u32)), scan.filters.keys(), None)))
    }
}

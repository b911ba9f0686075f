//! Parses a CSV or JSON split a batch at a time, each of which the filters then treat as a row group.

use datafusion::common::ScalarValue;
use linn_common::Result;

use super::Scan;
use super::cursor::Cursor;
use crate::data::Split;
use crate::data::decode::ColumnReader;
use crate::data::text::{Rows, TextFormat};
use crate::storage::InputFile;

pub struct TextSplit(Box<Rows>);

impl TextSplit {
    pub fn open(split: &Split, format: &TextFormat, file: InputFile) -> Result<Self> {
        Ok(Self(Rows::open(split, format, file)?.into()))
    }

    pub async fn next_group(&mut self, scan: &Scan) -> Result<Option<Cursor>> {
        let (rows, parsed) = self.0.next(&scan.spec.schema, &scan.positions).await?;
        if rows == 0 {
            return Ok(None);
        }
        let column = |position: &usize| {
            let data_type = scan.spec.schema.field(*position).data_type();
            Ok(match parsed.get(position) {
                Some(values) => ColumnReader::Decoded(values.clone()),
                None => ColumnReader::Constant(ScalarValue::try_new_null(data_type)?),
            })
        };
        let columns = scan.positions.iter().map(column).collect::<Result<_>>()?;
        Ok(Some(Cursor::new(columns, Vec::from_iter(Some(0..rows as u32)), scan.filters.keys(), None)))
    }
}

//! CSV with a header row. NULL is an empty field and the empty string is `""`, which Arrow's writer cannot do.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use arrow::error::ArrowError;

use super::{Layout, formatters};

pub struct Csv {
    /// Empty once it has been printed.
    header: String,
}

impl Csv {
    pub fn new(schema: &Schema) -> Self {
        let mut header = String::new();
        for (position, field) in schema.fields().iter().enumerate() {
            header.push_str(if position == 0 { "" } else { "," });
            push_field(&mut header, field.name());
        }
        header.push('\n');
        Self { header }
    }
}

impl Layout for Csv {
    fn batch(&mut self, batch: &RecordBatch) -> Result<String, ArrowError> {
        let nulls: Vec<_> = batch.columns().iter().map(|column| column.logical_nulls()).collect();
        let formatters = formatters(batch)?;
        let (mut text, mut value) = (std::mem::take(&mut self.header), String::new());
        for row in 0..batch.num_rows() {
            for (position, (formatter, nulls)) in formatters.iter().zip(&nulls).enumerate() {
                text.push_str(if position == 0 { "" } else { "," });
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    value.clear();
                    formatter.value(row).write(&mut value)?;
                    push_field(&mut text, &value);
                }
            }
            text.push('\n');
        }
        Ok(text)
    }

    fn finish(&mut self) -> String {
        std::mem::take(&mut self.header)
    }
}

fn push_field(text: &mut String, value: &str) {
    if value.is_empty() || value.bytes().any(|byte| matches!(byte, b',' | b'"' | b'\n' | b'\r')) {
        text.push('"');
        text.push_str(&value.replace('"', "\"\""));
        text.push('"');
    } else {
        text.push_str(value);
    }
}

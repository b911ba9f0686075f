//! Prints results to stdout as they arrive. No format holds more than a screenful or a batch.

mod csv;
mod json;
mod table;

use std::io::ErrorKind;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use crate::failure::Failure;

#[derive(Clone, Copy, Debug, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// Turns one result into text, a batch at a time.
trait Layout {
    /// The batch's columns have no names.
    fn batch(&mut self, batch: &RecordBatch) -> Result<String, ArrowError>;

    /// What is left to print once all rows have come.
    fn finish(&mut self) -> String {
        String::new()
    }
}

/// Turns one result into text. Nothing comes before the first row or the end, so a query that fails at once prints
/// not even a header.
pub struct Printer {
    layout: Box<dyn Layout>,
    pub rows: u64,
}

impl Printer {
    pub fn new(format: Format, schema: &Schema) -> Self {
        let layout: Box<dyn Layout> = match format {
            Format::Table => Box::new(table::Table::new(schema, terminal_width())),
            Format::Csv => Box::new(csv::Csv::new(schema)),
            Format::Json => Box::new(json::Json::new(schema)),
        };
        Self { layout, rows: 0 }
    }

    /// What can be printed now, which may be nothing.
    pub fn batch(&mut self, batch: &RecordBatch) -> Result<String, ArrowError> {
        if batch.num_rows() == 0 {
            return Ok(String::new());
        }
        self.rows += batch.num_rows() as u64;
        self.layout.batch(&spell_uuids(batch)?)
    }

    pub fn finish(&mut self) -> String {
        self.layout.finish()
    }
}

/// `None` if stdout is a file or a pipe.
fn terminal_width() -> Option<usize> {
    console::Term::stdout().size_checked().map(|(_, columns)| columns.into())
}

/// Prints a result that is one batch.
pub async fn print_table(batch: &RecordBatch) -> Result<(), Failure> {
    let mut printer = Printer::new(Format::Table, &batch.schema());
    let text = printer.batch(batch)? + &printer.finish();
    write(&text).await
}

/// Writes to stdout without blocking this thread, which must still notice signals when the pipe is full.
pub async fn write(text: &str) -> Result<(), Failure> {
    let mut stdout = tokio::io::stdout();
    let written = async {
        stdout.write_all(text.as_bytes()).await?;
        stdout.flush().await
    };
    written.await.map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => Failure::failed("cannot write to stdout", error),
    })
}

pub fn count_rows(rows: u64) -> String {
    format!("{rows} {}", if rows == 1 { "row" } else { "rows" })
}

/// Formats each column's values as SQL literals spell them.
fn formatters(batch: &RecordBatch) -> Result<Vec<ArrayFormatter<'_>>, ArrowError> {
    let options = FormatOptions::new()
        .with_null("NULL")
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));
    batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options)).collect()
}

/// Arrow knows a UUID only as 16 bytes, and would print it without its dashes.
fn spell_uuids(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let spell = |column: &ArrayRef| -> ArrayRef {
        match column.as_fixed_size_binary_opt().filter(|bytes| bytes.value_length() == 16) {
            Some(uuids) => {
                let texts = uuids.iter().map(|bytes| Some(Uuid::from_slice(bytes?).ok()?.to_string()));
                Arc::new(texts.collect::<StringArray>())
            }
            None => Arc::clone(column),
        }
    };
    RecordBatch::try_from_iter(batch.columns().iter().map(|column| ("", spell(column))))
}

//! Aligned columns for people to read.
//!
//! The first rows are held back to settle the widths. A later, wider value widens its column from there on.

use std::fmt::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use unicode_width::UnicodeWidthStr;

use super::{Printer, formatters};

const ROWS_HELD_BACK: usize = 1000;

pub struct Table {
    columns: Vec<Column>,
    /// `None` once it has been printed.
    header: Option<Vec<String>>,
    rows: Vec<Vec<String>>,
}

struct Column {
    width: usize,
    right_aligned: bool,
}

impl Column {
    /// Makes room for a value, and returns it in a form that cannot steer the terminal.
    fn admit(&mut self, mut value: String) -> String {
        let steers = |c: char| c.is_control() && c != '\n';
        if value.contains(steers) {
            let escape = |c: char| if steers(c) { c.escape_debug().to_string() } else { c.to_string() };
            value = value.chars().map(escape).collect();
        }
        self.width = value.lines().map(str::width).fold(self.width, usize::max);
        value
    }
}

impl Table {
    pub fn new(schema: &Schema) -> Self {
        let (mut columns, mut header) = (Vec::new(), Vec::new());
        for field in schema.fields() {
            let mut column = Column { width: 0, right_aligned: field.data_type().is_numeric() };
            header.push(column.admit(field.name().clone()));
            columns.push(column);
        }
        Self { columns, header: Some(header), rows: Vec::new() }
    }

    /// A value with line breaks makes its row several lines high.
    fn push_row(&self, text: &mut String, row: &[String]) {
        let mut cells: Vec<_> = row.iter().map(|cell| cell.lines()).collect();
        for _ in 0..row.iter().map(|cell| cell.lines().count()).fold(1, usize::max) {
            for (position, (column, cell)) in self.columns.iter().zip(&mut cells).enumerate() {
                let value = cell.next().unwrap_or_default();
                let padding = " ".repeat(column.width.saturating_sub(value.width()));
                let (before, after) = if column.right_aligned { (&*padding, "") } else { ("", &*padding) };
                let _ = write!(text, "{}{before}{value}{after}", if position == 0 { " " } else { " │ " });
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
    }
}

impl Printer for Table {
    fn batch(&mut self, batch: &RecordBatch) -> Result<String, ArrowError> {
        let formatters = formatters(batch)?;
        for row in 0..batch.num_rows() {
            let cells = (formatters.iter().zip(&mut self.columns))
                .map(|(formatter, column)| Ok(column.admit(formatter.value(row).try_to_string()?)));
            self.rows.push(cells.collect::<Result<_, ArrowError>>()?);
        }
        let holding_back = self.header.is_some() && self.rows.len() < ROWS_HELD_BACK;
        Ok(if holding_back { String::new() } else { self.finish() })
    }

    fn finish(&mut self) -> String {
        let mut text = String::new();
        if let Some(header) = self.header.take() {
            self.push_row(&mut text, &header);
            let rules: Vec<_> = self.columns.iter().map(|column| "─".repeat(column.width + 2)).collect();
            text.push_str(&rules.join("┼"));
            text.push('\n');
        }
        for row in std::mem::take(&mut self.rows) {
            self.push_row(&mut text, &row);
        }
        text
    }
}

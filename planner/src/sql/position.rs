//! Points into the text of a statement.

use datafusion::sql::sqlparser::tokenizer::{Location, Span};
use linn_common::Error;

/// Adds the line, the column and the marked text to an error. An empty span or text adds nothing.
pub(crate) fn point_at(error: Error, text: &str, span: Span) -> Error {
    /// Characters shown on each side of the start of the span.
    const REACH: usize = 60;
    let Location { line, column } = span.start;
    let source = (line as usize).checked_sub(1).and_then(|index| text.split('\n').nth(index));
    let Some(source) = source.filter(|_| !text.is_empty()) else { return error };
    let start = (column as usize).saturating_sub(1);
    let skipped = start.saturating_sub(REACH);
    let mut rest = source.trim_end().chars().skip(skipped).map(|c| if c.is_control() { ' ' } else { c });
    let shown: String = rest.by_ref().take(start - skipped + REACH).collect();
    let (before, after) = (if skipped > 0 { "…" } else { "" }, if rest.next().is_some() { "…" } else { "" });

    let room = shown.chars().count().saturating_sub(start - skipped);
    let length = if span.end.line == line { span.end.column.saturating_sub(column) as usize } else { room };
    let carets = "^".repeat(length.min(room).max(1));
    let indent = " ".repeat(start - skipped + before.chars().count());
    let gutter = " ".repeat(line.to_string().len());
    let message = format!(
        "{} (line {line}, column {column})\n  {line} | {before}{shown}{after}\n  {gutter} | {indent}{carets}",
        error.message
    );
    Error { kind: error.kind, message }
}

/// Turns the tokenizer's lines and columns into byte offsets, in one pass over the text.
pub(super) struct Cursor<'a> {
    text: &'a str,
    offset: usize,
    location: Location,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0, location: Location::new(1, 1) }
    }

    /// Only moves forward.
    pub fn seek(&mut self, target: Location) -> usize {
        let mut rest = self.text[self.offset..].chars();
        while self.location < target
            && let Some(c) = rest.next()
        {
            self.offset += c.len_utf8();
            let Location { line, column } = self.location;
            self.location =
                if c == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
        }
        self.offset
    }
}

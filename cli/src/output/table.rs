//! Aligned columns for people to read.
//!
//! The first rows are held back to settle the widths. A later, wider value widens its column from there on.
//!
//! On a terminal no line is wider than it, and still nothing is left out: the widest columns wrap, and where the
//! columns are too many for that, each row becomes a block with a line for each.

use std::fmt::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Layout, formatters};

const ROWS_HELD_BACK: usize = 1000;
/// Text is not wrapped narrower than this.
const NARROWEST: usize = 12;
const SEPARATOR: &str = " │ ";

pub struct Table {
    columns: Vec<Column>,
    /// That of the terminal.
    most_width: Option<usize>,
    rows: Vec<Vec<String>>,
    /// `None` until the header has been printed.
    printed_rows: Option<usize>,
}

struct Column {
    name: String,
    widest_value: usize,
    is_number: bool,
    /// Numbers, dates and times are hard to read in pieces.
    wraps: bool,
}

impl Column {
    fn widest(&self) -> usize {
        self.widest_value.max(width(&self.name))
    }

    fn narrowest(&self) -> usize {
        self.widest().min(if self.wraps { NARROWEST } else { self.widest_value.max(NARROWEST) })
    }
}

impl Table {
    pub fn new(schema: &Schema, most_width: Option<usize>) -> Self {
        let columns = schema.fields().iter().map(|field| {
            let is_number = field.data_type().is_numeric();
            let wraps = !is_number && !field.data_type().is_temporal();
            Column { name: harmless(field.name().clone()), widest_value: 0, is_number, wraps }
        });
        Self { columns: columns.collect(), most_width, rows: Vec::new(), printed_rows: None }
    }

    /// `None` if the columns cannot stand side by side.
    fn widths(&self) -> Option<Vec<usize>> {
        let capped = |cap: usize| self.columns.iter().map(move |it| cap.clamp(it.narrowest(), it.widest()));
        let Some(most) = self.most_width else { return Some(capped(usize::MAX).collect()) };
        let room = (most + 1).checked_sub(self.columns.len() * SEPARATOR.width())?;
        (0..=room).rev().find(|cap| capped(*cap).sum::<usize>() <= room).map(|cap| capped(cap).collect())
    }

    fn push_columns(&self, text: &mut String, widths: &[usize]) {
        let cells = |row: &[String], text: &mut String| {
            let placed = row.iter().zip(widths).zip(&self.columns);
            push_row(text, placed.map(|((value, width), column)| (value.as_str(), *width, column.is_number)));
        };
        if self.printed_rows.is_none() {
            cells(&self.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>(), text);
            let rules: Vec<_> = widths.iter().map(|width| "─".repeat(width + 2)).collect();
            let _ = writeln!(text, "{}", rules.join("┼"));
        }
        self.rows.iter().for_each(|row| cells(row, text));
    }

    fn push_blocks(&self, text: &mut String, most: usize) {
        let names = self.columns.iter().map(|column| width(&column.name)).fold(0, usize::max).min(most / 2);
        let values = most.saturating_sub(names + SEPARATOR.width() + 1);
        // A result without rows still shows its columns.
        let blank = [vec![String::new(); self.columns.len()]];
        let is_empty = self.rows.is_empty() && self.printed_rows.is_none();
        for (position, row) in if is_empty { &blank[..] } else { &self.rows[..] }.iter().enumerate() {
            if !is_empty {
                let title = format!("─ row {} ", self.printed_rows.unwrap_or(0) + position + 1);
                let _ = writeln!(text, "{title:─<most$}");
            }
            for (column, value) in self.columns.iter().zip(row) {
                push_row(
                    text,
                    [(column.name.as_str(), names, false), (value.as_str(), values, false)].into_iter(),
                );
            }
        }
    }
}

impl Layout for Table {
    fn batch(&mut self, batch: &RecordBatch) -> Result<String, ArrowError> {
        let formatters = formatters(batch)?;
        for row in 0..batch.num_rows() {
            let cells = formatters.iter().zip(&mut self.columns).map(|(formatter, column)| {
                let value = harmless(formatter.value(row).try_to_string()?);
                column.widest_value = column.widest_value.max(width(&value));
                Ok(value)
            });
            self.rows.push(cells.collect::<Result<_, ArrowError>>()?);
        }
        let holding_back = self.printed_rows.is_none() && self.rows.len() < ROWS_HELD_BACK;
        Ok(if holding_back { String::new() } else { self.finish() })
    }

    fn finish(&mut self) -> String {
        let mut text = String::new();
        match self.widths() {
            Some(widths) => self.push_columns(&mut text, &widths),
            None => self.push_blocks(&mut text, self.most_width.unwrap_or_default()),
        }
        *self.printed_rows.get_or_insert(0) += self.rows.len();
        self.rows.clear();
        text
    }
}

/// Each cell is a value, the width that it has, and whether it is aligned right. The row is as high as they need.
fn push_row<'a>(text: &mut String, cells: impl Iterator<Item = (&'a str, usize, bool)>) {
    let mut cells: Vec<_> =
        cells.map(|(value, room, right)| (wrapped(value, room).into_iter(), room, right)).collect();
    for _ in 0..cells.iter().map(|(lines, ..)| lines.len()).fold(1, usize::max) {
        for (position, (lines, room, right_aligned)) in cells.iter_mut().enumerate() {
            let line = lines.next().unwrap_or_default();
            let padding = room.saturating_sub(line.width());
            let (before, after) = if *right_aligned { (padding, 0) } else { (0, padding) };
            text.push_str(if position == 0 { " " } else { SEPARATOR });
            text.extend(std::iter::repeat_n(' ', before));
            text.push_str(&line);
            text.extend(std::iter::repeat_n(' ', after));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
}

/// The rest of a line that is too wide keeps its indentation, and the branches of a plan's tree run on beside it.
fn wrapped(value: &str, room: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for line in value.lines() {
        if line.width() <= room {
            lines.push(line.to_owned());
            continue;
        }
        let margin = line.chars().take_while(|c| " │├└─".contains(*c)).take(room / 2);
        let margin: String = margin.map(|c| if "│├".contains(c) { '│' } else { ' ' }).collect();
        let (mut rest, mut indent) = (line, "");
        while !rest.is_empty() {
            let (fitting, left) = rest.split_at(fitting_bytes(rest, room - indent.width()));
            lines.push(format!("{indent}{fitting}"));
            (rest, indent) = (left, &margin);
        }
    }
    lines
}

/// As many words as fit, or else as many characters, and always at least one.
fn fitting_bytes(text: &str, room: usize) -> usize {
    let mut used = 0;
    let overflowing = text.char_indices().find(|(at, c)| {
        used += c.width().unwrap_or(0);
        used > room && *at > 0
    });
    let Some((cut, _)) = overflowing else { return text.len() };
    text[..cut].rfind(' ').filter(|space| *space >= cut / 2).map_or(cut, |space| space + 1)
}

/// That of the widest line.
fn width(value: &str) -> usize {
    value.lines().map(str::width).fold(0, usize::max)
}

/// The value in a form that cannot steer the terminal.
fn harmless(value: String) -> String {
    let steers = |c: char| c.is_control() && c != '\n';
    if !value.contains(steers) {
        return value;
    }
    value.chars().map(|c| if steers(c) { c.escape_debug().to_string() } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringArray};

    use super::*;

    fn printed(number: i64, note: &str, most_width: usize) -> Vec<String> {
        let number: ArrayRef = Arc::new(Int64Array::from(vec![number]));
        let batch =
            RecordBatch::try_from_iter([("id", number), ("note", Arc::new(StringArray::from(vec![note])))]);
        let batch = batch.unwrap();
        let mut table = Table::new(&batch.schema(), Some(most_width));
        (table.batch(&batch).unwrap() + &table.finish()).lines().map(str::to_owned).collect()
    }

    #[test]
    fn text_wraps_between_words() {
        let lines =
            [" id │ note", "────┼───────────────", "  7 │ the quick", "    │ brown fox", "    │ jumps"];
        assert_eq!(printed(7, "the quick brown fox\njumps", 20), lines);
    }

    #[test]
    fn a_wrapped_plan_keeps_its_tree() {
        assert_eq!(wrapped("  ├─ Scan orders files=1/2", 20), ["  ├─ Scan orders ", "  │  files=1/2"]);
    }

    #[test]
    fn a_row_that_cannot_fit_becomes_a_block() {
        let lines = ["─ row 1 ────────────────", " id   │ 1234567890123", " note │ twelve chars"];
        assert_eq!(printed(1_234_567_890_123, "twelve chars", 24), lines);
    }

    #[test]
    fn no_line_is_too_wide_and_no_character_is_lost() {
        let (mut random, alphabet) = (fastrand::Rng::with_seed(5), ['x', ' ', '\n', '日', 'é', '\u{301}']);
        for _ in 0..500 {
            let note: String =
                (0..random.usize(..80)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let most = random.usize(12..60);
            let lines = printed(5, &note, most);
            assert!(lines.iter().all(|line| line.width() <= most), "{most}: {lines:#?}");
            let letters =
                |text: &str| text.chars().filter(|c| "x日é\u{301}".contains(*c)).collect::<String>();
            assert_eq!(letters(&lines.concat()), letters(&note));
        }
    }
}

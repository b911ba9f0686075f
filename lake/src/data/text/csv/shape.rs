//! Finds the table in the first rows of a CSV file: its delimiter, and where it starts below any titles.

use itertools::Itertools;

use super::records::{Cut, Dialect, Record};
use crate::data::files::FileOptions;
use crate::data::text::bytes::Head;
use crate::data::text::profile::Profile;

/// The later ones are preferred: if commas and semicolons both fit, the commas are decimal ones.
const DELIMITERS: [u8; 4] = [b',', b'|', b';', b'\t'];
const FIRST_ROWS: usize = 200;
const MOST_TITLE_ROWS: usize = 20;

pub struct Shape {
    pub dialect: Dialect,
    /// Where the table's first row starts in the head.
    pub start: usize,
    width: usize,
    /// The share of rows that have that width.
    fit: f64,
}

/// A row that is not blank.
struct Row {
    start: usize,
    width: usize,
    filled: usize,
    /// How many of the filled cells are numbers, dates or booleans.
    typed: usize,
}

pub fn find(head: &Head, options: &FileOptions) -> Shape {
    let (mut start, mut stated) = (0, options.delimiter);
    // Excel's way to state the delimiter.
    if let [b's', b'e', b'p', b'=', delimiter @ ..=0x7f, b'\r' | b'\n', ..] = head.bytes[..] {
        (start, stated) = (next_line(&head.bytes, 0), stated.or(Some(delimiter)));
    }
    for _ in 0..options.skip.unwrap_or(0).min(head.bytes.len()) {
        start = next_line(&head.bytes, start);
    }
    let under = |delimiter| {
        let dialect = Dialect {
            delimiter,
            quote: options.quote.unwrap_or(Some(b'"')),
            escape: options.escape.filter(|escape| Some(*escape) != options.quote.unwrap_or(Some(b'"'))),
            is_spaced: false,
            null: options.null.clone(),
            keeps_empty_rows: options.empty_rows,
        };
        Shape::under(head, start, dialect, options.skip.is_none() && options.header != Some(false))
    };
    let others = DELIMITERS[1..].iter().filter(|_| stated.is_none()).map(|delimiter| under(*delimiter));
    others.fold(under(stated.unwrap_or(DELIMITERS[0])), |best, shape| {
        let is_better = best.width == 1 || (shape.fit, shape.width) >= (best.fit, best.width);
        if shape.width > 1 && is_better { shape } else { best }
    })
}

/// The start of the line after the one that holds `at`.
pub fn next_line(bytes: &[u8], at: usize) -> usize {
    let end = memchr::memchr2(b'\n', b'\r', &bytes[at..]).map_or(bytes.len(), |length| at + length + 1);
    end + usize::from(bytes[..end].ends_with(b"\r") && bytes[end..].starts_with(b"\n"))
}

impl Shape {
    fn under(head: &Head, mut at: usize, dialect: Dialect, may_have_titles: bool) -> Self {
        let (mut rows, mut record, mut is_malformed) = (Vec::new(), Record::default(), false);
        let first = at;
        while rows.len() < FIRST_ROWS && at < head.bytes.len() {
            let bytes = &head.bytes[at..];
            let cut = record.cut(bytes, head.is_whole, &dialect);
            is_malformed = matches!(cut, Cut::Malformed(_));
            let Cut::Row(length) = cut else { break };
            let cells = (0..record.width()).filter_map(|index| record.value(bytes, index, &dialect));
            let cells = cells.filter(|cell| !cell.trim_ascii().is_empty()).collect_vec();
            let typed = cells.iter().filter(|cell| !Profile::is_word(&String::from_utf8_lossy(cell))).count();
            rows.extend((!cells.is_empty()).then(|| Row {
                start: at,
                width: record.width(),
                filled: cells.len(),
                typed,
            }));
            at += length;
        }
        let titles = (1..=MOST_TITLE_ROWS).find(|titles| may_have_titles && is_below_titles(&rows, *titles));
        let rows = &rows[titles.unwrap_or(0)..];
        let (start, width) = rows.first().map_or((first, 1), |row| (row.start, row.width));
        let fitting = rows.iter().filter(|row| row.width == width).count();
        Self {
            dialect,
            start,
            width,
            fit: fitting as f64 / (rows.len() + usize::from(is_malformed)).max(1) as f64,
        }
    }
}

/// Whether the header is the row after the first few. A row of data must never be taken for it, as that would
/// lose rows. So it has only words, and either each row above it is one cell, or the row below it has numbers or
/// dates and those above it fill fewer cells than it does.
fn is_below_titles(rows: &[Row], count: usize) -> bool {
    let Some((titles, [header, next, ..])) = rows.split_at_checked(count) else { return false };
    // In two columns, `,name` above `one,two` is a header already.
    let is_one_cell = |title: &Row| title.filled == 1 && title.width != 2;
    let is_smaller = |title: &Row| {
        title.filled < header.filled && (title.width < header.width || 2 * title.filled <= header.filled)
    };
    header.filled > 1
        && header.typed == 0
        && header.width == next.width
        && (titles.iter().all(is_one_cell) || next.typed > 0 && titles.iter().all(is_smaller))
}

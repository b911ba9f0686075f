//! Finds out how a CSV file is laid out.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use linn_common::{Error, Result};
use moka::sync::Cache;

use super::records::{Record, Records};
use super::values::Kind;
use crate::data::storage::{FileVersion, InputFile};

/// In the order of preference: if commas and semicolons both fit, the commas are decimal ones.
const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];
/// The rows that decide the delimiter.
const FIRST_ROWS: usize = 200;
const MOST_TITLE_ROWS: usize = 10;
/// The bytes that decide the types. A field further on that does not fit its type is an error.
const SNIFFED_BYTES: u64 = 256 << 20;
const SPLIT_BYTES: u64 = 8 << 20;

static CACHE: LazyLock<Cache<FileVersion, Arc<Sniffed>>> = LazyLock::new(|| Cache::new(1024));

pub struct Sniffed {
    pub delimiter: u8,
    pub is_spaced: bool,
    /// Their names differ, also when case is ignored.
    pub columns: Vec<(String, Kind)>,
    /// Offsets at which a row starts, the first of them being that of the first row after the header.
    pub starts: Vec<u64>,
    /// An estimate, for a file too long to be read whole.
    pub rows: u64,
}

pub async fn sniff(file: &InputFile) -> Result<Arc<Sniffed>> {
    if let Some(sniffed) = CACHE.get(file.version()) {
        return Ok(sniffed);
    }
    let head = file.read(0..file.size().min(4096)).await?;
    let mark = if head.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let unreadable = match head[mark..] {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, ..] | [1..=0x7f, 0, _, 0, ..] => {
            Some("UTF-16 text")
        }
        [0x1f, 0x8b, ..] => Some("compressed with gzip"),
        [b'P', b'K', 3, 4, ..] => Some("a ZIP archive or a workbook"),
        _ if head.contains(&0) => Some("binary"),
        _ => None,
    };
    if let Some(form) = unreadable {
        return Err(Error::unsupported(format!("it is {form}, and linn reads CSV only as plain UTF-8")));
    }
    let shape = match head[mark..] {
        // Excel's way to state the delimiter.
        [b's', b'e', b'p', b'=', delimiter @ ..=0x7f, b'\r' | b'\n', ..] => {
            Shape::under(file, mark as u64 + 6, delimiter).await
        }
        _ => best_shape(file, mark as u64).await,
    };
    let sniffed = Arc::new(read_through(file, &shape).await?);
    CACHE.insert(file.version().clone(), Arc::clone(&sniffed));
    Ok(sniffed)
}

/// What the first rows look like under one delimiter.
struct Shape {
    delimiter: u8,
    /// Where the table starts, below any titles.
    start: u64,
    width: usize,
    /// The share of rows that have that width.
    fit: f64,
}

impl Shape {
    async fn under(file: &InputFile, start: u64, delimiter: u8) -> Self {
        let mut records = Records::new(start..file.size(), delimiter);
        // Each row's offset, width, number of filled fields, and whether it could be a header.
        let mut rows = Vec::new();
        let mut is_malformed = false;
        while rows.len() < FIRST_ROWS {
            let advanced = records.advance(file).await;
            is_malformed = advanced.is_err();
            if advanced != Ok(true) {
                break;
            }
            let record = &records.record;
            let filled = record.fields().flatten().filter(|text| !text.trim().is_empty()).count();
            if filled > 0 {
                let is_words =
                    record.fields().all(|field| field.is_some_and(|text| Kind::of(text) == Kind::Text));
                rows.push((record.offset, record.width(), filled, is_words));
            }
        }
        // A title fills one cell, and stands above a header of several that the next row lines up with. In
        // two columns, `,name` above `one,two` is a header already.
        let is_title = |(_, width, filled, _): &&(u64, usize, usize, bool)| *filled == 1 && *width != 2;
        let titles = rows.iter().take(MOST_TITLE_ROWS).take_while(is_title).count();
        let rows = match &rows[titles..] {
            table @ [(_, width @ 2.., _, true), (_, next, ..), ..] if width == next => table,
            _ => &rows[..],
        };
        let (start, width) = rows.first().map_or((start, 1), |first| (first.0, first.1));
        let fitting = rows.iter().filter(|row| row.1 == width).count();
        let fit = fitting as f64 / (rows.len() + usize::from(is_malformed)).max(1) as f64;
        Self { delimiter, start, width, fit }
    }
}

async fn best_shape(file: &InputFile, start: u64) -> Shape {
    let mut best = Shape::under(file, start, b',').await;
    for delimiter in DELIMITERS.into_iter().rev().skip(1) {
        let shape = Shape::under(file, start, delimiter).await;
        if shape.width > 1 && (best.width == 1 || (shape.fit, shape.width) >= (best.fit, best.width)) {
            best = shape;
        }
    }
    best
}

async fn read_through(file: &InputFile, shape: &Shape) -> Result<Sniffed> {
    let mut records = Records::new(shape.start..file.size(), shape.delimiter);
    if !records.advance(file).await? || records.record.is_blank() {
        return Err(Error::storage("it is empty, so its columns are unknown"));
    }
    let first = std::mem::take(&mut records.record);
    let mut kinds = vec![Kind::Empty; first.width()];
    let (mut starts, mut last_start, mut rows) = (vec![records.offset()], records.offset(), 0);
    while records.offset() < SNIFFED_BYTES && records.advance(file).await? {
        let record = &records.record;
        if record.is_blank() {
            continue;
        }
        if record.width() != kinds.len() {
            return Err(records.wrong_width(file, kinds.len()).await);
        }
        for (kind, field) in kinds.iter_mut().zip(record.fields()).filter(|(kind, _)| **kind != Kind::Text) {
            *kind = kind.merge(field.map_or(Kind::Empty, Kind::of));
        }
        if record.offset - last_start >= SPLIT_BYTES {
            last_start = record.offset;
            starts.push(record.offset);
        }
        rows += 1;
    }
    let names = if is_header(&first, &kinds) {
        names(first.fields())
    } else {
        (starts[0], rows) = (first.offset, rows + 1);
        for (kind, field) in kinds.iter_mut().zip(first.fields()) {
            *kind = kind.merge(field.map_or(Kind::Empty, Kind::of));
        }
        names(kinds.iter().map(|_| None))
    };
    let rows = (rows as f64 * file.size() as f64 / records.offset() as f64) as u64;
    Ok(Sniffed {
        delimiter: shape.delimiter,
        is_spaced: first.is_spaced(),
        columns: names.into_iter().zip(kinds).collect(),
        starts,
        rows,
    })
}

/// The first row is a header unless it has numbers or dates wherever the rows below it do.
fn is_header(first: &Record, below: &[Kind]) -> bool {
    let typed =
        below.iter().zip(first.fields()).filter(|(kind, _)| !matches!(kind, Kind::Text | Kind::Empty));
    let cells = typed.map(|(kind, field)| (*kind, field.map_or(Kind::Empty, Kind::of))).collect_vec();
    cells.iter().all(|(_, cell)| *cell == Kind::Empty)
        || cells.iter().any(|(kind, cell)| kind.merge(*cell) == Kind::Text)
}

/// A nameless column is called by its position, and a repeated name gets a number.
fn names<'a>(header: impl Iterator<Item = Option<&'a str>>) -> Vec<String> {
    let mut taken = HashSet::new();
    let name = |(position, field): (usize, Option<&str>)| {
        let stem = field.map(str::trim).filter(|name| !name.is_empty());
        let stem = stem.map_or_else(|| format!("column{position}"), str::to_string);
        let (mut name, mut copies) = (stem.clone(), 0);
        while !taken.insert(name.to_lowercase()) {
            copies += 1;
            name = format!("{stem}_{copies}");
        }
        name
    };
    header.enumerate().map(name).collect()
}

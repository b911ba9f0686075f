//! Reads the start of a CSV file and a window at each place where it is to be split.
//!
//! A line break may be inside quotes. So each window is parsed both ways, as if it started outside quotes and
//! inside, and the file is cut there only if exactly one of them gives rows of the table's width.

use std::collections::HashSet;

use linn_common::{Error, Result};

use super::records::{Cut, Dialect, Record, closing_quote};
use super::shape::{self, Shape, next_line};
use crate::data::files::FileOptions;
use crate::data::text::Syntax;
use crate::data::text::bytes::{Charset, Head, Step, TextFile};
use crate::data::text::profile::Profile;
use crate::data::text::table::{Evidence, Sampling, Survey};

struct Sampler<'a> {
    dialect: &'a Dialect,
    charset: Charset,
    record: Record,
    profiles: Vec<Profile>,
    /// Types are given, so a value that fits none does not end the search for the column's spelling.
    is_thorough: bool,
}

pub async fn survey(
    file: &TextFile,
    head: &Head,
    options: &FileOptions,
    mut sampling: Sampling,
) -> Result<Survey> {
    let Shape { mut dialect, start, .. } = shape::find(head, options);
    let (charset, start) = (file.form.charset()?, head.start + start as u64);
    let (mut text, mut record, mut first) = (file.read(start, None)?, Record::default(), Vec::new());
    let mut is_spaced = false;
    let take_first = |bytes: &[u8], is_last, _| {
        if !first.is_empty() {
            return Step::Stop;
        }
        let cut = record.cut(bytes, is_last, &dialect);
        if let Cut::Row(_) = cut {
            let cell = |index| Some(charset.decode(&record.value(bytes, index, &dialect)?)?.into_owned());
            (first, is_spaced) = ((0..record.width()).map(cell).collect(), record.is_spaced(bytes));
        }
        cut.into()
    };
    text.each(take_first).await?;
    if first.iter().flatten().all(|cell| cell.trim().is_empty()) {
        return Err(Error::storage("it is empty, so its columns are unknown"));
    }
    dialect.is_spaced = is_spaced;

    let profiles = vec![Profile::default(); first.len()];
    let is_thorough = options.target.is_some() || !options.types.is_empty();
    let mut sampler = Sampler { dialect: &dialect, charset, record, profiles, is_thorough };
    let mut first_row = text.offset();
    let take = |bytes: &[u8], is_last, offset| {
        if !sampling.wants(offset) {
            return Step::Stop;
        }
        let cut = sampler.add(bytes, is_last, offset);
        sampling.rows += u64::from(matches!(cut, Cut::Row(_)));
        cut.into()
    };
    let is_whole = text.each(take).await?;
    for (offset, window) in sampling.windows(file, text.offset(), is_whole).await? {
        if let Some(mut at) = sampler.row_start(&window) {
            sampling.cuts.push(offset + at as u64);
            while let Cut::Row(length) | Cut::Blank(length) =
                sampler.add(&window[at..], false, offset + at as u64)
            {
                at += length;
            }
        }
    }

    let mut profiles = sampler.profiles;
    let has_header = options.header.unwrap_or_else(|| is_header(&first, &profiles, options));
    if !has_header {
        (first_row, sampling.rows) = (start, sampling.rows + 1);
        profiles
            .iter_mut()
            .zip(&mut first)
            .for_each(|(profile, cell)| profile.add(&cell.take().unwrap_or_default(), start));
    }
    // Spreadsheets pad every row to the widest that the sheet ever had.
    let is_padding = |(cell, profile): &(&Option<String>, &Profile)| {
        has_header && cell.is_none() && !profile.has_values && sampling.rows > 0
    };
    let padding = first.iter().zip(&profiles).rev().take_while(is_padding).count();
    let mut fields: Vec<_> = names(&first)
        .into_iter()
        .zip(profiles)
        .map(|(name, profile)| Some((name, Evidence::Csv(profile.into()))))
        .collect();
    fields.iter_mut().rev().take(padding).for_each(|field| *field = None);
    Ok(Survey { syntax: Syntax::Csv(dialect), first_row, fields, has_names: has_header, sampling })
}

impl Sampler<'_> {
    fn add(&mut self, bytes: &[u8], is_last: bool, offset: u64) -> Cut {
        let cut = self.record.cut_row(bytes, is_last, self.dialect, self.profiles.len());
        if let Cut::Row(_) = cut {
            for (index, profile) in self.profiles.iter_mut().enumerate() {
                if (self.is_thorough || !profile.is_text())
                    && let Some(value) = self.record.value(bytes, index, self.dialect)
                {
                    profile.add(self.charset.decode(&value).as_deref().unwrap_or("\u{fffd}"), offset);
                }
            }
        }
        cut
    }

    /// Where a row starts in a window that may begin anywhere, if that is beyond doubt.
    fn row_start(&mut self, window: &[u8]) -> Option<usize> {
        let outside = next_line(window, 0);
        let closed =
            self.dialect.quote.and_then(|quote| closing_quote(window, outside, quote, self.dialect.escape));
        // The rest of the row whose quoted field the line break was in.
        let inside = closed.and_then(|(end, _)| match window.get(end + 1)? {
            b'\r' | b'\n' => Some(next_line(window, end)),
            next if *next == self.dialect.delimiter || *next == b' ' => {
                match self.record.cut(&window[end + 1..], false, self.dialect) {
                    Cut::Row(length) => Some(end + 1 + length),
                    _ => Some(window.len()),
                }
            }
            _ => None,
        });
        match (
            self.count_rows(&window[outside..]),
            inside.and_then(|inside| self.count_rows(&window[inside..])),
        ) {
            (Some(2..), None) => Some(outside),
            (None, Some(2..)) => inside,
            _ => None,
        }
    }

    /// `None` if one of them is not a row of this table.
    fn count_rows(&mut self, mut bytes: &[u8]) -> Option<usize> {
        let mut rows = 0;
        loop {
            match self.record.cut_row(bytes, false, self.dialect, self.profiles.len()) {
                Cut::Row(length) | Cut::Blank(length) => (bytes, rows) = (&bytes[length..], rows + 1),
                Cut::NeedsMore => return Some(rows),
                Cut::Malformed(_) => return None,
            }
        }
    }
}

/// The first row is a header unless it has numbers or dates wherever the rows below it do. Where all is text and
/// the rows are for a table, it is one only if it names one of that table's columns.
fn is_header(first: &[Option<String>], below: &[Profile], options: &FileOptions) -> bool {
    let cells =
        || first.iter().zip(below).filter_map(|(cell, profile)| Some((cell.as_deref()?.trim(), profile)));
    if let Some(table) = &options.target {
        let is_column = |name: &str| {
            table.fields().iter().any(|field| field.name().to_lowercase() == name.to_lowercase())
        };
        if cells().any(|(cell, _)| is_column(cell)) {
            return true;
        }
    }
    let mut typed = cells().filter(|(_, profile)| profile.has_values && !profile.is_text()).peekable();
    match typed.peek() {
        Some(_) => typed.any(|(cell, _)| Profile::is_word(cell)),
        None if options.target.is_some() => false,
        None => {
            below.iter().any(|profile| profile.has_values) || cells().all(|(cell, _)| Profile::is_word(cell))
        }
    }
}

/// A nameless column is called by its position, and a repeated name gets a number.
fn names(header: &[Option<String>]) -> Vec<String> {
    let mut taken = HashSet::new();
    let name = |(position, cell): (usize, &Option<String>)| {
        let stem = cell.as_deref().map(str::trim).filter(|name| !name.is_empty());
        let stem = stem.map_or_else(|| format!("column{position}"), str::to_string);
        let (mut name, mut copies) = (stem.clone(), 0);
        while !taken.insert(name.to_lowercase()) {
            copies += 1;
            name = format!("{stem}_{copies}");
        }
        name
    };
    header.iter().enumerate().map(name).collect()
}

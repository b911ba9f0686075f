//! Cuts the bytes of a CSV file into rows of fields.
//!
//! It is stricter than the `csv` crate, which takes an unclosed quote to hold the rest of the file, and it
//! tells `""` from an empty field.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr2};
use serde::{Deserialize, Serialize};

use crate::data::text::bytes::Step;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    /// `None` if quotes are text like any other.
    pub quote: Option<u8>,
    /// What stands before a quote within quotes, if that is not another quote.
    pub escape: Option<u8>,
    /// The spaces after a delimiter are not part of the field.
    pub is_spaced: bool,
    /// Means NULL unless it is quoted, as an empty field does.
    pub null: Option<String>,
    pub keeps_empty_rows: bool,
}

/// Where the fields of one row are. It is overwritten by the next.
#[derive(Default)]
pub struct Record(Vec<Span>);

struct Span {
    bytes: Range<usize>,
    is_quoted: bool,
    has_escapes: bool,
}

pub enum Cut {
    /// A row of this many bytes.
    Row(usize),
    Blank(usize),
    NeedsMore,
    Malformed(String),
}

impl From<Cut> for Step {
    fn from(cut: Cut) -> Self {
        match cut {
            Cut::Row(length) | Cut::Blank(length) => Self::Took(length),
            Cut::NeedsMore => Self::NeedsMore,
            Cut::Malformed(problem) => Self::Bad(problem),
        }
    }
}

impl Record {
    pub fn width(&self) -> usize {
        self.0.len()
    }

    /// `None` for NULL. `bytes` are those that the row was cut from.
    #[inline]
    pub fn value<'a>(&self, bytes: &'a [u8], index: usize, dialect: &Dialect) -> Option<Cow<'a, [u8]>> {
        let span = self.0.get(index)?;
        let value = &bytes[span.bytes.clone()];
        if span.has_escapes {
            return Some(unescape(value, dialect).into());
        }
        let is_null = value.is_empty() || dialect.null.as_ref().is_some_and(|null| null.as_bytes() == value);
        (span.is_quoted || !is_null).then_some(value.into())
    }

    /// Whether a space follows every delimiter, as in a file that was typed.
    pub fn is_spaced(&self, bytes: &[u8]) -> bool {
        let mut unquoted = self.0.iter().skip(1).filter(|span| !span.is_quoted).peekable();
        unquoted.peek().is_some() && unquoted.all(|span| bytes[span.bytes.clone()].starts_with(b" "))
    }

    /// As [`Self::cut`], for a row of a table that has `width` columns.
    #[inline]
    pub fn cut_row(&mut self, bytes: &[u8], is_last: bool, dialect: &Dialect, width: usize) -> Cut {
        let cut = self.cut(bytes, is_last, dialect);
        let Cut::Row(length) = cut else { return cut };
        let is_empty =
            self.0.iter().all(|span| !span.is_quoted && bytes[span.bytes.clone()].trim_ascii().is_empty());
        // With one column, a blank line is how NULL is written.
        match self.width() {
            found if found == width && (!is_empty || width == 1 || dialect.keeps_empty_rows) => cut,
            _ if is_empty => Cut::Blank(length),
            found => {
                let delimiter = char::from(dialect.delimiter);
                let column = found.min(width) + 1;
                Cut::Malformed(format!(
                    "column {column}: expected {width} fields separated by {delimiter:?}, but found {found}"
                ))
            }
        }
    }

    /// Cuts the first row off `bytes`, after which the file ends if `is_last`.
    pub fn cut(&mut self, bytes: &[u8], is_last: bool, dialect: &Dialect) -> Cut {
        self.0.clear();
        let spaces = |at: usize| {
            bytes[at..].iter().take_while(|byte| **byte == b' ' && dialect.delimiter != b' ').count()
        };
        let mut at = 0;
        loop {
            let first = at + spaces(at);
            if let Some(quote) = dialect.quote.filter(|quote| bytes.get(first) == Some(quote)) {
                let Some((end, has_escapes)) = closing_quote(bytes, first + 1, quote, dialect.escape) else {
                    return if is_last {
                        self.malformed(1, "a quote is never closed")
                    } else {
                        Cut::NeedsMore
                    };
                };
                self.0.push(Span { bytes: first + 1..end, is_quoted: true, has_escapes });
                at = end + 1 + spaces(end + 1);
            } else {
                let end = first + field_length(&bytes[first..], dialect.delimiter);
                let start = if dialect.is_spaced { first } else { at };
                self.0.push(Span { bytes: start..end, is_quoted: false, has_escapes: false });
                at = end;
            }
            match bytes[at..] {
                [byte, ..] if byte == dialect.delimiter => at += 1,
                [] | [b'\r'] if !is_last => return Cut::NeedsMore,
                [] => return Cut::Row(at),
                [b'\r', b'\n', ..] => return Cut::Row(at + 2),
                [b'\r' | b'\n', ..] => return Cut::Row(at + 1),
                _ => {
                    return self.malformed(0, "text follows a closing quote; write a quote inside a field twice, or use escape => '\\' or quote => ''");
                }
            }
        }
    }

    fn malformed(&self, fields_ahead: usize, problem: &str) -> Cut {
        Cut::Malformed(format!("column {}: {problem}", self.width() + fields_ahead))
    }
}

/// Up to the delimiter or the line's end. Most fields are short, so it looks at a word at a time and calls nothing.
#[inline]
fn field_length(bytes: &[u8], delimiter: u8) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        // The lowest bit that this sets is in the first byte that equals `byte`.
        let find = |byte: u8| {
            let zeroed = u64::from_le_bytes(*word) ^ (ONES * u64::from(byte));
            zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7)
        };
        let found = find(delimiter) | find(b'\n') | find(b'\r');
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + rest.iter().take_while(|byte| ![delimiter, b'\n', b'\r'].contains(byte)).count()
}

/// Where the quoted text that starts at `at` ends, and whether it has escapes.
pub fn closing_quote(bytes: &[u8], mut at: usize, quote: u8, escape: Option<u8>) -> Option<(usize, bool)> {
    let mut has_escapes = false;
    loop {
        let rest = bytes.get(at..)?;
        at += escape.map_or_else(|| memchr(quote, rest), |escape| memchr2(quote, escape, rest))?;
        if bytes[at] == quote && bytes.get(at + 1) != Some(&quote) {
            return Some((at, has_escapes));
        }
        (at, has_escapes) = (at + 2, true);
    }
}

fn unescape(value: &[u8], dialect: &Dialect) -> Vec<u8> {
    let is_special = |byte: &u8| [dialect.quote, dialect.escape].contains(&Some(*byte));
    let mut bytes = value.iter().copied().peekable();
    std::iter::from_fn(|| {
        bytes.next().map(|byte| bytes.next_if(|next| is_special(&byte) && is_special(next)).unwrap_or(byte))
    })
    .collect()
}

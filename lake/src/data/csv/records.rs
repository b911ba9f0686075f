//! Cuts the bytes of a CSV file into rows of fields.
//!
//! It is stricter than the `csv` crate, which takes an unclosed quote to hold the rest of the file, and it
//! tells `""` from an empty field.

use std::ops::Range;

use linn_common::{Error, Result};

use crate::data::storage::InputFile;

const BLOCK_BYTES: u64 = 1 << 20;
const LONGEST_ROW: usize = 64 << 20;

/// One row, which is overwritten by the next.
#[derive(Default)]
pub struct Record {
    /// Where it starts in the file.
    pub offset: u64,
    text: String,
    /// Where each field ends in `text`, and whether it was quoted.
    ends: Vec<(usize, bool)>,
}

impl Record {
    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// `None` for a field that is empty and not quoted.
    pub fn fields(&self) -> impl Iterator<Item = Option<&str>> {
        self.ends.iter().scan(0, |start, (end, is_quoted)| {
            let text = self.text.get(std::mem::replace(start, *end)..*end).unwrap_or_default();
            Some((*is_quoted || !text.is_empty()).then_some(text))
        })
    }

    /// Whether a space follows every delimiter, as in a file that was typed.
    pub fn is_spaced(&self) -> bool {
        let mut unquoted =
            self.fields().zip(&self.ends).skip(1).filter(|(_, (_, is_quoted))| !is_quoted).peekable();
        unquoted.peek().is_some() && unquoted.all(|(text, _)| text.is_some_and(|text| text.starts_with(' ')))
    }

    pub fn is_blank(&self) -> bool {
        matches!(self.ends[..], [(_, false)]) && self.text.trim().is_empty()
    }
}

pub struct Records {
    pub record: Record,
    /// Drop the spaces at the start of a field that is not quoted.
    pub skips_spaces: bool,
    delimiter: u8,
    buffer: Vec<u8>,
    /// How much of `buffer` has been cut into rows.
    used: usize,
    /// The part of the file that is still to be fetched.
    unread: Range<u64>,
}

enum Cut {
    /// A row of this many bytes.
    Row(usize),
    NeedsMore,
    Malformed(&'static str),
}

impl Records {
    /// `bytes` starts and ends between rows.
    pub fn new(bytes: Range<u64>, delimiter: u8) -> Self {
        Self {
            record: Record::default(),
            skips_spaces: false,
            delimiter,
            buffer: Vec::new(),
            used: 0,
            unread: bytes,
        }
    }

    /// Where the next row starts.
    pub fn offset(&self) -> u64 {
        self.unread.start - (self.buffer.len() - self.used) as u64
    }

    /// Moves `record` on to the next row, blank or not; false if there is none.
    pub async fn advance(&mut self, file: &InputFile) -> Result<bool> {
        loop {
            self.record.offset = self.offset();
            let (rest, is_last) = (&self.buffer[self.used..], self.unread.is_empty());
            if rest.is_empty() && is_last {
                return Ok(false);
            }
            let mut text = std::mem::take(&mut self.record.text).into_bytes();
            let problem = match cut(
                rest,
                is_last,
                (self.delimiter, self.skips_spaces),
                &mut text,
                &mut self.record.ends,
            ) {
                Cut::Row(length) => match String::from_utf8(text) {
                    Ok(text) if self.record.ends.iter().all(|(end, _)| text.is_char_boundary(*end)) => {
                        self.record.text = text;
                        self.used += length;
                        return Ok(true);
                    }
                    _ => "the text is not UTF-8; save the file in that encoding",
                },
                Cut::Malformed(problem) => problem,
                Cut::NeedsMore if rest.len() > LONGEST_ROW => {
                    "the row is longer than 64 MiB; is a quote left open?"
                }
                Cut::NeedsMore => {
                    self.fetch(file).await?;
                    continue;
                }
            };
            return Err(self.error(file, problem).await);
        }
    }

    async fn fetch(&mut self, file: &InputFile) -> Result<()> {
        tokio::task::yield_now().await;
        self.buffer.drain(..std::mem::take(&mut self.used));
        let end = self.unread.end.min(self.unread.start + BLOCK_BYTES.max(self.buffer.len() as u64));
        self.buffer.extend_from_slice(&file.read(self.unread.start..end).await?);
        self.unread.start = end;
        Ok(())
    }

    /// An error about the current row. Lines are counted only now, as a split does not know where it starts.
    pub async fn error(&self, file: &InputFile, problem: &str) -> Error {
        let (mut line, mut previous) = (1_u64, 0);
        for start in (0..self.record.offset).step_by(BLOCK_BYTES as usize) {
            let block = match file.read(start..self.record.offset.min(start + BLOCK_BYTES)).await {
                Ok(block) => block,
                Err(error) => return error,
            };
            for byte in block {
                line += u64::from(byte == b'\r' || byte == b'\n' && previous != b'\r');
                previous = byte;
            }
        }
        Error::bad_value(format!("cannot read {}: line {line}: {problem}", file.location()))
    }

    /// An error about the current row, which does not have `width` fields.
    pub async fn wrong_width(&self, file: &InputFile, width: usize) -> Error {
        let (found, delimiter) = (self.record.width(), char::from(self.delimiter));
        let problem = format!("expected {width} fields separated by {delimiter:?}, but found {found}");
        self.error(file, &problem).await
    }
}

/// Cuts the first row off `bytes`, after which the file ends if `is_last`.
fn cut(
    bytes: &[u8],
    is_last: bool,
    (delimiter, skips_spaces): (u8, bool),
    text: &mut Vec<u8>,
    ends: &mut Vec<(usize, bool)>,
) -> Cut {
    text.clear();
    ends.clear();
    let spaces = |at: usize| bytes[at..].iter().take_while(|byte| **byte == b' ').count();
    let mut at = 0;
    loop {
        let is_quoted = bytes.get(at + spaces(at)) == Some(&b'"');
        if is_quoted || skips_spaces {
            at += spaces(at);
        }
        if is_quoted {
            // A doubled quote closes the field and opens it again, leaving one quote behind.
            while bytes.get(at) == Some(&b'"') {
                let Some(length) = bytes[at + 1..].iter().position(|byte| *byte == b'"') else {
                    return if is_last { Cut::Malformed("a quote is never closed") } else { Cut::NeedsMore };
                };
                let is_doubled = bytes.get(at + length + 2) == Some(&b'"');
                text.extend_from_slice(&bytes[at + 1..][..length + usize::from(is_doubled)]);
                at += length + 2;
            }
            at += spaces(at);
        } else {
            let ends_field = |byte: &u8| *byte == delimiter || *byte == b'\n' || *byte == b'\r';
            let length = bytes[at..].iter().position(ends_field).unwrap_or(bytes.len() - at);
            text.extend_from_slice(&bytes[at..at + length]);
            at += length;
        }
        ends.push((text.len(), is_quoted));
        match bytes[at..] {
            [] | [b'\r'] if !is_last => return Cut::NeedsMore,
            [] => return Cut::Row(at),
            [b'\r', b'\n', ..] => return Cut::Row(at + 2),
            [b'\r' | b'\n', ..] => return Cut::Row(at + 1),
            [byte, ..] if byte == delimiter => at += 1,
            _ => {
                return Cut::Malformed(
                    "text follows a closing quote; a quote inside a field is written twice",
                );
            }
        }
    }
}

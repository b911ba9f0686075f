//! The text of a file: decompressed, and in an encoding in which the bytes below 128 are ASCII.
//!
//! UTF-8 and single-byte encodings pass as they are, and each field is decoded when it is used. Such a file can
//! be read from any offset, unless it is compressed.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::DataFusionError;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use linn_common::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::storage::{InputFile, damaged};

const BLOCK_BYTES: u64 = 1 << 20;
const REMOTE_BLOCK_BYTES: u64 = 4 << 20;
const LONGEST_ROW: usize = 64 << 20;
/// What decides a file's encoding, delimiter and header.
const HEAD_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
}

impl Codec {
    /// By its name or its files' extension.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "gz" | "gzip" => Self::Gzip,
            "zst" | "zstd" => Self::Zstd,
            "bz2" | "bzip2" => Self::Bzip2,
            "xz" => Self::Xz,
            _ => return None,
        })
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Zstd => "zst",
            Self::Bzip2 => "bz2",
            Self::Xz => "xz",
        }
    }

    fn of(start: &[u8]) -> Option<Self> {
        Some(match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, 0x59 | 0x45, ..] => Self::Bzip2,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            _ => return None,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Form {
    codec: Option<Codec>,
    /// `None` while all that was seen is ASCII.
    encoding: Option<String>,
}

impl Form {
    fn encoding(&self) -> Result<Option<&'static Encoding>> {
        let known = |name: &String| Encoding::for_label(name.as_bytes()).ok_or_else(|| Error::internal(name));
        self.encoding.as_ref().map(known).transpose()
    }

    fn transcoded_from(&self) -> Result<Option<&'static Encoding>> {
        Ok(self.encoding()?.filter(|encoding| *encoding != UTF_8 && !encoding.is_single_byte()))
    }

    pub fn is_seekable(&self) -> bool {
        self.codec.is_none() && self.transcoded_from() == Ok(None)
    }

    pub fn charset(&self) -> Result<Charset> {
        Ok(Charset(self.encoding()?.map(|encoding| if encoding.is_single_byte() { encoding } else { UTF_8 })))
    }
}

/// How a field's bytes become a string. If the file's start did not tell, it is UTF-8 or else Windows-1252.
#[derive(Clone, Copy)]
pub(super) struct Charset(Option<&'static Encoding>);

impl Charset {
    pub const UTF_8: Self = Self(Some(UTF_8));

    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        let decode =
            |encoding: &'static Encoding| encoding.decode_without_bom_handling_and_without_replacement(bytes);
        match self.0 {
            Some(encoding) if encoding != UTF_8 => decode(encoding),
            known => str::from_utf8(bytes)
                .ok()
                .map(Cow::Borrowed)
                .or_else(|| known.is_none().then(|| decode(WINDOWS_1252))?),
        }
    }
}

#[derive(Clone)]
pub(super) struct TextFile {
    file: Arc<InputFile>,
    pub form: Form,
}

/// The start of a file's text.
pub(super) struct Head {
    /// Without the byte order mark, after which it starts.
    pub bytes: Vec<u8>,
    pub start: u64,
    pub is_whole: bool,
}

impl TextFile {
    pub fn new(file: InputFile, form: Form) -> Self {
        Self { file: file.into(), form }
    }

    /// Finds out how a file is compressed and, unless the user has said, how it is encoded.
    pub async fn recognize(file: InputFile, stated: Option<&'static Encoding>) -> Result<(Self, Head)> {
        let codec = Codec::of(&file.read(0..file.size().min(8)).await?);
        let mut file = Self::new(file, Form { codec, encoding: None });
        let (mut bytes, mut is_whole) = file.window(0, HEAD_BYTES).await?;
        let encoding = Encoding::for_bom(&bytes).map(|found| found.0).or(stated).or_else(|| guess(&bytes));
        file.form.encoding = encoding.map(|encoding| encoding.name().into());
        if file.form.transcoded_from()?.is_some() {
            (bytes, is_whole) = file.window(0, HEAD_BYTES).await?;
        }
        let refusal = match bytes[..] {
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                "a workbook or a ZIP archive; save it as CSV"
            }
            [b'P', b'A', b'R', b'1', ..] if bytes.contains(&0) => "a Parquet file; read it with read_parquet",
            _ if bytes.iter().take(4096).any(|byte| *byte == 0) => "binary, not text",
            _ => {
                let start = if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
                return Ok((file, Head { bytes: bytes.split_off(start), start: start as u64, is_whole }));
            }
        };
        Err(Error::unsupported(format!("it is {refusal}")))
    }

    pub fn input(&self) -> &InputFile {
        &self.file
    }

    /// About `length` bytes from `start`, and whether the text ends with them.
    pub async fn window(&self, start: u64, length: usize) -> Result<(Vec<u8>, bool)> {
        let end = start + length as u64;
        let end = (self.form.is_seekable() && end < self.file.size()).then_some(end);
        let mut text = self.read(start, end)?;
        while !text.is_last && text.buffer.len() < length {
            text.fill().await?;
        }
        Ok((text.buffer, text.is_last && end.is_none()))
    }

    /// The text from `start` on. Only a file that is seekable can be given an `end`.
    pub fn read(&self, start: u64, end: Option<u64>) -> Result<Text> {
        let first = if self.form.is_seekable() { start } else { 0 };
        let (file, last) = (Arc::clone(&self.file), end.unwrap_or(self.file.size()));
        let block = if file.is_remote() { REMOTE_BLOCK_BYTES } else { BLOCK_BYTES };
        let ahead = if file.is_remote() { 2 } else { 1 };
        let blocks = stream::iter((first..last).step_by(block as usize)).map(move |at| {
            let file = Arc::clone(&file);
            async move { file.read(at..last.min(at + block)).await }
        });
        let mut chunks = blocks.buffered(ahead).boxed();
        if let Some(codec) = self.form.codec {
            chunks = decompress(chunks, codec)?;
        }
        if let Some(encoding) = self.form.transcoded_from()? {
            chunks = transcode(chunks, encoding);
        }
        let skipped = (start - first) as usize;
        Ok(Text { file: self.clone(), chunks, buffer: Vec::new(), used: 0, start, skipped, is_last: false })
    }

    /// An error about the row at `offset`. Lines are counted only now, as a split does not know where it starts.
    pub async fn error(&self, offset: u64, problem: &str) -> Error {
        let line = async {
            let (mut chunks, mut left) = (self.read(0, None)?.chunks, offset as usize);
            let (mut line, mut previous) = (1_u64, 0);
            while left > 0
                && let Some(chunk) = chunks.try_next().await?
            {
                for &byte in chunk.iter().take(left) {
                    line += u64::from(byte == b'\r' || byte == b'\n' && previous != b'\r');
                    previous = byte;
                }
                left = left.saturating_sub(chunk.len());
                tokio::task::yield_now().await;
            }
            Ok(line)
        };
        match line.await {
            Ok(line) => {
                Error::bad_value(format!("cannot read {}: line {line}: {problem}", self.file.location()))
            }
            Err(error) => error,
        }
    }
}

fn guess(start: &[u8]) -> Option<&'static Encoding> {
    match (start, str::from_utf8(start)) {
        ([1..=0x7f, 0, _, 0, ..], _) => Some(UTF_16LE),
        ([0, 1..=0x7f, 0, ..], _) => Some(UTF_16BE),
        _ if start.is_ascii() => None,
        // The last character may be cut off. A file that has any UTF-8 is damaged, not in another encoding.
        (_, Err(_)) if start.utf8_chunks().all(|chunk| chunk.valid().is_ascii()) => {
            start[..start.len().saturating_sub(3)].iter().any(|byte| !byte.is_ascii()).then_some(WINDOWS_1252)
        }
        _ => Some(UTF_8),
    }
}

type Chunks = BoxStream<'static, Result<Bytes>>;

fn decompress(chunks: Chunks, codec: Codec) -> Result<Chunks> {
    let decoder = match codec {
        Codec::Gzip => FileCompressionType::GZIP,
        Codec::Zstd => FileCompressionType::ZSTD,
        Codec::Bzip2 => FileCompressionType::BZIP2,
        Codec::Xz => FileCompressionType::XZ,
    };
    let plain = decoder.convert_stream(chunks.map_err(DataFusionError::from).boxed())?;
    Ok(plain.map_err(|error| damaged(Error::from(error).message)).boxed())
}

fn transcode(chunks: Chunks, encoding: &'static Encoding) -> Chunks {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let convert = move |chunk: Result<Option<Bytes>>| {
        let chunk = chunk?;
        let bytes = chunk.as_deref().unwrap_or_default();
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        match decoder.decode_to_string_without_replacement(bytes, &mut text, chunk.is_none()).0 {
            DecoderResult::InputEmpty => Ok(Bytes::from(text)),
            _ => Err(damaged(format!("it is not all {} text", encoding.name()))),
        }
    };
    chunks.map_ok(Some).chain(stream::iter([Ok(None)])).map(convert).boxed()
}

/// What a parser did with the bytes in front of it.
pub(super) enum Step {
    Took(usize),
    NeedsMore,
    Stop,
    Bad(String),
}

pub(super) struct Text {
    file: TextFile,
    chunks: Chunks,
    buffer: Vec<u8>,
    /// How much of `buffer` has been parsed.
    used: usize,
    /// Where `buffer` starts in the text.
    start: u64,
    /// How much of `chunks` lies before the part that is wanted.
    skipped: usize,
    is_last: bool,
}

impl Text {
    /// Where the next row starts.
    pub fn offset(&self) -> u64 {
        self.start + self.used as u64
    }

    /// Gives `take` the unparsed bytes, whether the text ends with them, and their offset, until it stops. True
    /// if the text ended first.
    pub async fn each(&mut self, mut take: impl FnMut(&[u8], bool, u64) -> Step) -> Result<bool> {
        loop {
            let rest = &self.buffer[self.used..];
            let problem = match rest {
                [] if self.is_last => return Ok(true),
                [] => None,
                _ => match take(rest, self.is_last, self.offset()) {
                    Step::Took(length) => {
                        self.used += length;
                        continue;
                    }
                    Step::Stop => return Ok(false),
                    Step::Bad(problem) => Some(problem),
                    Step::NeedsMore if self.is_last => Some("the file ends in the middle of this row".into()),
                    Step::NeedsMore if rest.len() > LONGEST_ROW => {
                        Some("the row is longer than 64 MiB; is a quote left open?".into())
                    }
                    Step::NeedsMore => None,
                },
            };
            match problem {
                Some(problem) => return Err(self.error(&problem).await),
                None => self.fill().await?,
            }
        }
    }

    pub async fn error(&mut self, problem: &str) -> Error {
        let (file, offset) = (self.file.clone(), self.offset());
        file.error(offset, problem).await
    }

    /// At least doubles what is unparsed, so that a long row is not parsed again and again.
    async fn fill(&mut self) -> Result<()> {
        tokio::task::yield_now().await;
        self.start += self.used as u64;
        self.buffer.drain(..std::mem::take(&mut self.used));
        let wanted = (2 * self.buffer.len()).max(HEAD_BYTES);
        while self.buffer.len() < wanted && !self.is_last {
            let chunk = self.chunks.try_next().await?;
            self.is_last = chunk.is_none();
            let chunk = chunk.unwrap_or_default();
            let skipped = self.skipped.min(chunk.len());
            self.skipped -= skipped;
            self.buffer.extend_from_slice(&chunk[skipped..]);
        }
        Ok(())
    }
}

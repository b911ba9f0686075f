//! A Parquet file's footer, checked once and then cached for as long as the file is unchanged.

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use futures::FutureExt;
use linn_common::{Error, Result};
use moka::future::Cache;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::schema::types::ColumnDescPtr;

use crate::storage::{FileVersion, InputFile, damaged};

const CACHE_BYTES: u64 = 128 << 20;
/// So much of a remote file's end is asked for first, in the hope that it holds the whole footer.
const LIKELY_FOOTER_BYTES: u64 = 32 << 10;

static CACHE: LazyLock<Cache<FileVersion, Footer>> = LazyLock::new(|| {
    let weight = |_: &FileVersion, footer: &Footer| {
        u32::try_from(footer.parquet().memory_size() + 256 * footer.fields().len()).unwrap_or(u32::MAX)
    };
    Cache::builder().max_capacity(CACHE_BYTES).weigher(weight).build()
});

/// Turns a panic into an error: the `parquet` crate asserts some things that a damaged file makes false.
pub async fn without_panic<T>(reading: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(reading).catch_unwind().await.unwrap_or_else(|panic| {
        let why =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(damaged(why.unwrap_or("it cannot be decoded")))
    })
}

/// Runs a load that other scans may wait for in a task of its own, as its caller may stop being polled.
pub async fn shared<T: Send + 'static>(
    loading: impl Future<Output = Result<T, Arc<Error>>> + Send + 'static,
) -> Result<T> {
    let loaded = tokio::spawn(loading).await.map_err(|error| Error::internal(error.to_string()))?;
    loaded.map_err(Arc::unwrap_or_clone)
}

#[derive(Clone)]
pub struct Footer(ArrowReaderMetadata);

impl Footer {
    pub async fn load(file: &InputFile) -> Result<Self> {
        if let Some(footer) = CACHE.get(file.version()).await {
            return Ok(footer);
        }
        if file.is_remote() {
            let file = file.clone();
            return shared(async move {
                CACHE.try_get_with_by_ref(file.version(), without_panic(Self::read(&file))).await
            })
            .await;
        }
        // Reading a local footer never waits, so the load cannot be left half done.
        CACHE
            .try_get_with_by_ref(file.version(), without_panic(Self::read(file)))
            .await
            .map_err(Arc::unwrap_or_clone)
    }

    async fn read(file: &InputFile) -> Result<Self> {
        let tail_start = file.size().saturating_sub(if file.is_remote() { LIKELY_FOOTER_BYTES } else { 8 });
        let (tail, end) = (file.read(tail_start..file.size()).await?, file.size().saturating_sub(8));
        let length = match *tail {
            [.., a, b, c, d, b'P', b'A', b'R', b'1'] => u64::from(u32::from_le_bytes([a, b, c, d])),
            [.., b'P', b'A', b'R', b'E'] => {
                return Err(Error::unsupported("it is an encrypted Parquet file"));
            }
            _ => return Err(Error::storage("it is not a Parquet file, or its end is cut off")),
        };
        let start = end.checked_sub(length).ok_or_else(|| damaged("its footer is longer than itself"))?;
        match start.checked_sub(tail_start) {
            Some(skip) => Self::decode(&tail[skip as usize..tail.len() - 8]),
            None => Self::decode(&file.read(start..end).await?),
        }
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let metadata = ParquetMetaDataReader::decode_metadata(bytes).map_err(damaged)?;
        let columns = metadata.file_metadata().schema_descr();
        for group in metadata.row_groups() {
            if u32::try_from(group.num_rows()).is_err() || group.num_columns() != columns.num_columns() {
                return Err(damaged("a row group has an impossible size"));
            }
        }
        // An Arrow schema that the writer left in the file is ignored: it only asks for other forms of the
        // same values.
        let plain =
            parquet_to_arrow_schema(columns, None).map_err(|error| Error::unsupported(error.to_string()))?;
        let mut leaves = columns.columns().iter();
        let fields: Fields = plain.fields().iter().map(|field| as_decoded(field, &mut leaves)).collect();
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        Ok(Self(ArrowReaderMetadata::try_new(Arc::new(metadata), options).map_err(damaged)?))
    }

    pub fn fields(&self) -> &Fields {
        self.0.schema().fields()
    }

    pub fn groups(&self) -> Range<usize> {
        0..self.parquet().num_row_groups()
    }

    pub fn rows(&self, group: usize) -> u32 {
        self.parquet().row_group(group).num_rows() as u32
    }

    /// The position in the file of a row group's first row.
    pub fn first_row(&self, group: usize) -> u64 {
        (0..group).map(|earlier| u64::from(self.rows(earlier))).sum()
    }

    /// From the first byte of a row group's columns to the last.
    pub fn bytes(&self, group: usize) -> Result<Range<u64>> {
        let mut chunks = self.parquet().row_group(group).columns().iter().map(byte_range);
        let first = chunks.next().unwrap_or(Ok(0..0))?;
        chunks.try_fold(first, |all, next| next.map(|next| all.start.min(next.start)..all.end.max(next.end)))
    }

    /// The leaf columns that make up the top-level column `root`.
    pub fn leaves(&self, root: usize) -> impl Iterator<Item = usize> {
        let columns = self.0.parquet_schema();
        (0..columns.num_columns()).filter(move |leaf| columns.get_column_root_idx(*leaf) == root)
    }

    pub fn chunk(&self, group: usize, leaf: usize) -> &ColumnChunkMetaData {
        self.parquet().row_group(group).column(leaf)
    }

    pub(super) fn parquet(&self) -> &ParquetMetaData {
        self.0.metadata()
    }

    pub(super) fn arrow(&self) -> &ArrowReaderMetadata {
        &self.0
    }
}

/// Asks for strings as views, and for INT96 in microseconds, since nanoseconds overflow in 2262.
fn as_decoded<'a>(field: &FieldRef, leaves: &mut impl Iterator<Item = &'a ColumnDescPtr>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|f| as_decoded(f, leaves)).collect()),
        DataType::List(item) => DataType::List(as_decoded(item, leaves)),
        DataType::Map(entries, sorted) => DataType::Map(as_decoded(entries, leaves), *sorted),
        leaf => match (leaf, leaves.next().map(|column| column.physical_type())) {
            (DataType::Utf8, _) => DataType::Utf8View,
            (_, Some(Type::INT96)) => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ => leaf.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

pub fn byte_range(chunk: &ColumnChunkMetaData) -> Result<Range<u64>> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    match (u64::try_from(start), u64::try_from(chunk.compressed_size())) {
        (Ok(start), Ok(length)) => Ok(start..start + length),
        _ => Err(damaged("a column lies at a negative offset")),
    }
}

/// Where a chunk's data pages are, if it has an offset index that tiles its rows.
pub async fn page_locations(
    file: &InputFile,
    chunk: &ColumnChunkMetaData,
    rows: u32,
) -> Result<Option<Vec<PageLocation>>> {
    let Some(range) = chunk.offset_index_range() else { return Ok(None) };
    let pages = decode_offset_index(&file.read(range).await?).map_err(damaged)?.page_locations;
    let bytes = byte_range(chunk)?;
    let is_inside = |page: &PageLocation| {
        bytes.contains(&(page.offset as u64))
            && page.compressed_page_size > 0
            && (0..i64::from(rows)).contains(&page.first_row_index)
    };
    let is_sound = pages.first().is_some_and(|first| first.first_row_index == 0)
        && pages.iter().all(is_inside)
        && pages.is_sorted_by(|a, b| a.first_row_index < b.first_row_index);
    Ok(is_sound.then_some(pages))
}

pub fn page_rows(pages: &[PageLocation], rows: u32) -> impl Iterator<Item = Range<u32>> {
    let starts = pages.iter().map(|page| page.first_row_index as u32);
    starts.clone().zip(starts.skip(1).chain([rows])).map(|(start, end)| start..end)
}

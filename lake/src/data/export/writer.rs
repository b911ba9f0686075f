//! Writes one file of an export.

use std::io::{self, Write};

use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::execution::memory_pool::MemoryReservation;
use linn_common::{Error, Result};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use uuid::Uuid;

use super::{Encoding, ExportSpec, encode};
use crate::data::text::Codec;
use crate::data::types::cast_exactly;
use crate::data::{SinkReport, WrittenFile};
use crate::storage::{NewFiles, OutputFile, io_error};

const ROW_GROUP_ROWS: usize = 128 * 1024;

/// Dropped unfinished, it removes its file.
pub struct ExportWriter {
    spec: ExportSpec,
    files: NewFiles,
    location: String,
    output: Output,
    rows: u64,
    memory: MemoryReservation,
}

enum Output {
    Parquet(Box<ArrowWriter<OutputFile>>),
    Text(Box<dyn Compressor>),
}

/// A writer that must be told where its input ends.
trait Compressor: Write + Send {
    fn end(self: Box<Self>) -> io::Result<OutputFile>;
}

impl Compressor for OutputFile {
    fn end(self: Box<Self>) -> io::Result<OutputFile> {
        Ok(*self)
    }
}

macro_rules! compressors {
    ($($encoder:ty),*) => {$(
        impl Compressor for $encoder {
            fn end(self: Box<Self>) -> io::Result<OutputFile> {
                (*self).finish()
            }
        }
    )*};
}

compressors!(
    flate2::write::GzEncoder<OutputFile>,
    zstd::Encoder<'static, OutputFile>,
    bzip2::write::BzEncoder<OutputFile>,
    liblzma::write::XzEncoder<OutputFile>
);

fn compressor(file: OutputFile, codec: Option<Codec>) -> io::Result<Box<dyn Compressor>> {
    Ok(match codec {
        None => Box::new(file),
        Some(Codec::Gzip) => Box::new(flate2::write::GzEncoder::new(file, Default::default())),
        Some(Codec::Zstd) => Box::new(zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        Some(Codec::Bzip2) => Box::new(bzip2::write::BzEncoder::new(file, Default::default())),
        // Higher levels take some 100 MiB for each writer.
        Some(Codec::Xz) => Box::new(liblzma::write::XzEncoder::new(file, 1)),
    })
}

pub(super) fn parquet_compression(name: &str) -> Option<Compression> {
    Some(match name {
        "zstd" => Compression::ZSTD(Default::default()),
        "gzip" => Compression::GZIP(Default::default()),
        "brotli" => Compression::BROTLI(Default::default()),
        "snappy" => Compression::SNAPPY,
        "lz4" => Compression::LZ4_RAW,
        "none" | "uncompressed" => Compression::UNCOMPRESSED,
        _ => return None,
    })
}

fn parquet_error(error: ParquetError) -> Error {
    match error {
        ParquetError::External(inner) => {
            inner.downcast().map_or_else(|other| Error::storage(other.to_string()), |error| io_error(*error))
        }
        other => Error::unsupported(other.to_string()),
    }
}

impl ExportWriter {
    pub fn new(spec: &ExportSpec, memory: MemoryReservation) -> Result<Self> {
        let mut files = spec.storage.new_files(&spec.folder);
        let published = spec.name.clone().filter(|_| !spec.is_local());
        let draft = || {
            format!(
                "{}-{:08x}.{}",
                spec.draft_prefix(),
                Uuid::new_v4().as_fields().0,
                spec.encoding.extension()
            )
        };
        let location = format!("{}/{}", spec.folder, published.clone().unwrap_or_else(draft));
        let file = if published.is_some() { files.replace(&location)? } else { files.create(&location)? };
        let output = match &spec.encoding {
            Encoding::Parquet(compression) => {
                let properties = WriterProperties::builder()
                    .set_compression(parquet_compression(compression).unwrap_or(Compression::UNCOMPRESSED))
                    .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
                // The Arrow schema would make other readers meet string views.
                let options = ArrowWriterOptions::new()
                    .with_properties(properties.build())
                    .with_skip_arrow_metadata(true);
                let writer = ArrowWriter::try_new_with_options(file, spec.schema.clone(), options);
                Output::Parquet(writer.map_err(parquet_error)?.into())
            }
            Encoding::Csv(_, codec) | Encoding::Json(codec) => {
                Output::Text(compressor(file, *codec).map_err(io_error)?)
            }
        };
        let mut writer = Self { spec: spec.clone(), files, location, output, rows: 0, memory };
        if let (Encoding::Csv(csv, _), Output::Text(output)) = (&spec.encoding, &mut writer.output)
            && csv.header
        {
            output.write_all(&encode::header(&spec.schema, csv)).map_err(io_error)?;
        }
        Ok(writer)
    }

    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (schema, rows) = (&self.spec.schema, batch.num_rows());
        let columns = batch
            .columns()
            .iter()
            .zip(schema.fields())
            .map(|(values, field)| cast_exactly(values, field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch =
            RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)?;
        self.rows += rows as u64;
        let written = match (&mut self.output, &self.spec.encoding) {
            (Output::Parquet(writer), _) => {
                let written = writer.write(&batch);
                let fits = self.memory.try_resize(writer.memory_size()).is_ok();
                written.and_then(|()| if fits { Ok(()) } else { writer.flush() }).map_err(parquet_error)
            }
            (Output::Text(output), Encoding::Csv(csv, _)) => {
                output.write_all(&encode::csv(&batch, csv)?).map_err(io_error)
            }
            (Output::Text(output), _) => output.write_all(&encode::json(&batch)?).map_err(io_error),
        };
        written.map_err(|error| error.context(format!("cannot write into {}", self.spec.folder)))
    }

    pub async fn finish(self) -> Result<SinkReport> {
        let file = match self.output {
            Output::Parquet(writer) => writer.into_inner().map_err(parquet_error),
            Output::Text(output) => output.end().map_err(io_error),
        };
        let kept = file.and_then(|mut file| file.close()).and_then(|()| self.files.keep());
        kept.map_err(|error| error.context(format!("cannot write into {}", self.spec.folder)))?;
        let files = vec![WrittenFile { path: self.location, rows: self.rows, ..WrittenFile::default() }];
        Ok(SinkReport { rows: self.rows, files, ..SinkReport::default() })
    }
}

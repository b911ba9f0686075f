//! Tests on real files.

mod decode;
mod deletes;
mod prune;
mod schema;
mod sink;
mod statistics;
mod text;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::Schema;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::logical_expr::Expr;
use futures::TryStreamExt;
use itertools::Itertools;
use linn_common::Result;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};

use super::*;

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true))).unwrap()
}

/// Row groups of `group_rows` rows, in pages of `page_rows`.
fn sized(group_rows: usize, page_rows: usize) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_max_row_group_row_count(Some(group_rows))
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows)
}

/// Writes a file with the `parquet` crate alone.
fn write(path: impl AsRef<Path>, rows: &RecordBatch, properties: WriterPropertiesBuilder) -> Split {
    let file = File::create(&path).unwrap();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).unwrap();
    writer.close().unwrap();
    let size = path.as_ref().metadata().unwrap().len();
    Split::whole(path.as_ref().to_str().unwrap(), size, rows.num_rows() as u64)
}

fn parquet_spec(schema: Arc<Schema>) -> ScanSpec {
    ScanSpec::new(Default::default(), schema, FileFormat::Parquet)
}

/// A request for `output` that binds just the columns which it and the filters use.
fn request(spec: &ScanSpec, output: &[&str], filters: Vec<Expr>) -> ScanRequest {
    let filtered = filters.iter().flat_map(|filter| filter.column_refs()).map(|column| column.name());
    let column = |name: &str| ScanColumn { name: name.into(), position: spec.schema.index_of(name).unwrap() };
    ScanRequest {
        columns: output.iter().copied().chain(filtered).unique().map(column).collect(),
        output: output.iter().map(ToString::to_string).collect(),
        filters,
        ..ScanRequest::default()
    }
}

/// Sends the spec and the splits through their wire form first, as a query does.
async fn scan(spec: &ScanSpec, splits: &[Split], request: &ScanRequest) -> Result<RecordBatch> {
    let scanner = Scanner::new(Arc::new(ScanSpec::from_bytes(&spec.to_bytes()?)?), request.clone())?;
    let mut batches = Vec::new();
    for split in splits {
        batches.extend(scanner.read(Split::from_bytes(&split.to_bytes()?)?).try_collect::<Vec<_>>().await?);
    }
    assert!(batches.iter().all(|batch| (1..=8192).contains(&batch.num_rows())));
    for values in batches.iter().flat_map(RecordBatch::columns) {
        values.to_data().validate_full().unwrap();
    }
    Ok(concat_batches(&scanner.schema(), &batches)?)
}

async fn scan_all(spec: &ScanSpec, splits: &[Split]) -> Result<RecordBatch> {
    let names = spec.schema.fields().iter().map(|field| field.name().as_str()).collect_vec();
    scan(spec, splits, &request(spec, &names, Vec::new())).await
}

async fn open_with(pattern: impl AsRef<Path>, options: &FileOptions) -> Result<FileSet> {
    let storage = crate::storage::Storage::default();
    FileSet::open(&storage, &storage.glob(pattern.as_ref().to_str().unwrap()).await?, options).await
}

async fn open_path(pattern: impl AsRef<Path>) -> Result<FileSet> {
    open_with(pattern, &FileOptions::default()).await
}

async fn read_path(pattern: impl AsRef<Path>) -> Result<RecordBatch> {
    let files = open_path(pattern).await?;
    scan_all(&files.spec, &files.splits).await
}

/// Each row as `a|b|c`.
fn lines(rows: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let columns = rows.columns().iter().map(|values| ArrayFormatter::try_new(values, &options).unwrap());
    let columns = columns.collect_vec();
    (0..rows.num_rows()).map(|row| columns.iter().map(|column| column.value(row)).join("|")).collect()
}

fn count(counter: &AtomicU64) -> u64 {
    counter.load(Ordering::Relaxed)
}

//! Files that a query names by path.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use linn_common::{ColumnStatistics, Error, PartitionGroup, Result, ScanFacts, ScanPart};

use super::csv::{Kind, sniff};
use super::decode::{Binding, Footer, Zones, common_type, without_panic};
use super::storage::{InputFile, io_error, local_path, naming, walk};
use super::{CsvLayout, FileFormat, ScanSpec, Split, engine_type};

/// Row groups smaller than this share a split.
const SPLIT_BYTES: u64 = 4 << 20;

/// The canonical paths, links resolved and sorted, of the files that a path, folder or glob names. It reads
/// none of them, so that the caller can first check that the user may. No match is an error.
pub async fn list_files(pattern: &str) -> Result<Vec<String>> {
    let cannot_list = |error| io_error(error).context(format!("cannot list '{pattern}'"));
    let path = local_path(pattern)?;
    let mut found: Vec<PathBuf> = Vec::new();
    if path.is_dir() {
        // Writers keep markers, checksums and unfinished work under names that start with `_` or `.`.
        let is_hidden = |name: &std::ffi::OsStr| matches!(name.as_encoded_bytes(), [b'_' | b'.', ..]);
        let mut visit = |file: PathBuf| {
            if !file.strip_prefix(path).is_ok_and(|below| below.iter().any(is_hidden)) {
                found.push(file);
            }
            Ok(())
        };
        walk(path, &mut visit).map_err(cannot_list)?;
    } else if path.exists() {
        found.push(path.into());
    } else {
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches = glob::glob_with(&path.to_string_lossy(), options)
            .map_err(|error| Error::invalid(format!("'{pattern}' is not a valid pattern: {}", error.msg)))?;
        for file in matches {
            found.push(file.map_err(|error| cannot_list(error.into()))?);
        }
    }
    let mut paths = Vec::new();
    for file in found.iter().filter(|file| file.is_file()) {
        let canonical = file.canonicalize().map_err(cannot_list)?.into_os_string().into_string();
        paths.push(canonical.map_err(|name| Error::unsupported(format!("the name {name:?} is not UTF-8")))?);
    }
    if paths.is_empty() {
        return Err(Error::unknown_table(format!("no file matches '{pattern}'")));
    }
    paths.sort_unstable();
    Ok(paths)
}

/// Files of one format, seen as a table.
#[derive(Clone, Debug)]
pub struct FileSet {
    /// Its schema is the union of the files' columns by name, in the engine's types.
    pub spec: ScanSpec,
    pub splits: Vec<Split>,
    pub facts: ScanFacts,
}

impl FileSet {
    /// Reads the footers of Parquet files, or sniffs CSV files.
    pub async fn open(paths: Vec<String>) -> Result<Self> {
        let (mut csv, mut parquet) = (None, None);
        for path in &paths {
            *(if is_csv(path)? { &mut csv } else { &mut parquet }) = Some(path);
        }
        let (spec, splits, columns) = match (csv, parquet) {
            (Some(csv), Some(parquet)) => {
                return Err(Error::invalid(format!("{csv} and {parquet} have different formats")));
            }
            (Some(_), None) => open_csv(&paths).await?,
            (None, _) => open_parquet(&paths).await?,
        };
        let (rows, files) = (splits.iter().map(|split| split.rows).sum(), paths.len() as u64);
        let facts = ScanFacts {
            table_rows: rows,
            table_files: files,
            kept_rows: rows,
            kept_files: files,
            columns: columns.into(),
            parts: vec![ScanPart {
                layout: Vec::new(),
                groups: vec![PartitionGroup { values: Vec::new(), rows }],
                files,
            }],
            ..ScanFacts::default()
        };
        Ok(Self { spec, splits, facts })
    }
}

/// Parquet is the default because Hive names its files without an extension.
fn is_csv(path: &str) -> Result<bool> {
    let extension = Path::new(path).extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match extension.as_str() {
        "csv" | "tsv" | "psv" | "txt" => Ok(true),
        "json" | "jsonl" | "ndjson" | "avro" | "orc" | "arrow" | "xls" | "xlsx" | "gz" | "zst" | "bz2"
        | "zip" => Err(Error::unsupported(format!(
            "cannot read {path}: linn reads Parquet and CSV, not .{extension} files"
        ))),
        _ => Ok(false),
    }
}

async fn reading<T>(path: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    without_panic(work).await.map_err(|error| naming(path, error))
}

type Opened = (ScanSpec, Vec<Split>, Vec<ColumnStatistics>);

async fn open_csv(paths: &[String]) -> Result<Opened> {
    let mut columns: Vec<(String, Kind)> = Vec::new();
    let (mut layouts, mut splits) = (BTreeMap::new(), Vec::new());
    for path in paths {
        let file = reading(path, InputFile::open(path, Arc::default())).await?;
        let sniffed = reading(path, sniff(&file)).await?;
        let position = |(name, kind): &(String, Kind)| {
            let known = columns.iter().position(|(known, _)| known.to_lowercase() == name.to_lowercase());
            let position = known.unwrap_or(columns.len());
            match columns.get_mut(position) {
                Some((_, so_far)) => *so_far = so_far.merge(*kind),
                None => columns.push((name.clone(), *kind)),
            }
            position
        };
        let positions = sniffed.columns.iter().map(position).collect();
        let layout = CsvLayout {
            delimiter: sniffed.delimiter,
            is_spaced: sniffed.is_spaced,
            first_row: sniffed.starts[0],
            columns: positions,
        };
        layouts.insert(path.clone(), layout);
        splits.extend(Split::whole(path, file.size(), sniffed.rows).divide(&sniffed.starts, 1));
    }
    let fields: Vec<_> =
        columns.into_iter().map(|(name, kind)| Field::new(name, kind.data_type(), true)).collect();
    let schema = Arc::new(Schema::new(fields));
    Ok((ScanSpec { schema, name_mapping: Vec::new(), format: FileFormat::Csv(layouts) }, splits, Vec::new()))
}

async fn open_parquet(paths: &[String]) -> Result<Opened> {
    let mut fields: Vec<Field> = Vec::new();
    let (mut footers, mut splits) = (Vec::new(), Vec::new());
    for path in paths {
        let file = reading(path, InputFile::open(path, Arc::default())).await?;
        let footer = reading(path, Footer::load(&file)).await?;
        add_columns(&mut fields, &footer, path)?;
        let starts = footer.groups().filter_map(|group| Some(footer.bytes(group).ok()?.start));
        let rows = footer.groups().map(|group| u64::from(footer.rows(group))).sum();
        splits.extend(Split::whole(path, file.size(), rows).divide(&starts.collect::<Vec<_>>(), SPLIT_BYTES));
        footers.push(footer);
    }
    let spec = ScanSpec {
        schema: Arc::new(Schema::new(fields)),
        name_mapping: Vec::new(),
        format: FileFormat::Parquet,
    };
    let mut columns = Vec::new();
    for position in 0..spec.schema.fields().len() {
        // Damaged statistics only cost the optimizer its estimates.
        columns
            .push(without_panic(async { statistics(&spec, position, &footers) }).await.unwrap_or_default());
    }
    Ok((spec, splits, columns))
}

fn add_columns(fields: &mut Vec<Field>, footer: &Footer, path: &str) -> Result<()> {
    for (position, stored) in footer.fields().iter().enumerate() {
        let (name, data_type) = (stored.name(), engine_type(stored.data_type()));
        if footer.fields()[..position].iter().any(|earlier| earlier.name() == name) {
            return Err(Error::unsupported(format!("cannot read {path}: it has two columns named `{name}`")));
        }
        let Some(field) = fields.iter_mut().find(|field| field.name() == name) else {
            fields.push(Field::new(name, data_type, true));
            continue;
        };
        let common = common_type(field.data_type(), &data_type).ok_or_else(|| {
            let earlier = field.data_type();
            Error::invalid(format!(
                "column `{name}` is {data_type} in {path}, but {earlier} in the files before it"
            ))
        })?;
        field.set_data_type(common);
    }
    Ok(())
}

fn statistics(spec: &ScanSpec, position: usize, footers: &[Footer]) -> Result<ColumnStatistics> {
    let data_type = spec.schema.field(position).data_type();
    let (mut least, mut greatest) =
        (MinAccumulator::try_new(data_type)?, MaxAccumulator::try_new(data_type)?);
    let (mut rows, mut nulls, mut stored_bytes) = (0.0, Some(0.0), 0.0);
    for footer in footers {
        let binding = Binding::new(spec, position, &Split::default(), footer)?;
        if let Binding::Stored(column) = &binding {
            stored_bytes += column.stored_bytes(footer) as f64;
        }
        rows += footer.groups().map(|group| f64::from(footer.rows(group))).sum::<f64>();
        let Some(zones) = Zones::of_groups(&binding, footer, &footer.groups().collect::<Vec<_>>())? else {
            nulls = None;
            continue;
        };
        nulls = zones
            .nulls
            .iter()
            .try_fold(0.0, |sum, nulls| Some(sum + nulls? as f64))
            .zip(nulls)
            .map(|(a, b)| a + b);
        least.update_batch(&[zones.min])?;
        greatest.update_batch(&[zones.max])?;
    }
    let known = |bound: ScalarValue| (!bound.is_null() && *data_type != DataType::Null).then_some(bound);
    Ok(ColumnStatistics {
        min: known(least.evaluate()?),
        max: known(greatest.evaluate()?),
        null_share: nulls.filter(|_| rows > 0.0).map(|nulls| nulls / rows),
        stored_bytes: (rows > 0.0).then(|| stored_bytes / rows),
        ..ColumnStatistics::default()
    })
}

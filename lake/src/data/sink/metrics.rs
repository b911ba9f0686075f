//! Derives a manifest's counts and bounds from the footer of a written file.

use arrow::datatypes::DataType;
use linn_functions::transform::decimal_bytes;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::ColumnMetrics;
use super::options::MetricsMode;
use super::schema::Leaf;
use crate::data::field_id;

/// `None` for a field without an id. `position` is the leaf's among the file's columns.
pub fn of_leaf(
    footer: &ParquetMetaData,
    position: usize,
    leaf: &Leaf,
    mode: MetricsMode,
) -> Option<ColumnMetrics> {
    let chunks: Vec<&ColumnChunkMetaData> =
        footer.row_groups().iter().map(|group| group.column(position)).collect();
    let mut metrics = ColumnMetrics {
        field_id: field_id(&leaf.field)?,
        stored_bytes: Some(chunks.iter().map(|chunk| chunk.compressed_size() as u64).sum()),
        ..ColumnMetrics::default()
    };
    // Inside a list or a map, Parquet counts an empty one as a NULL.
    if mode == MetricsMode::None || chunks.iter().any(|chunk| chunk.column_descr().max_rep_level() > 0) {
        return Some(metrics);
    }
    let data_type = leaf.field.data_type();
    let nulls = |chunk: &&ColumnChunkMetaData| chunk.statistics()?.null_count_opt();
    let has_values = |chunk: &&ColumnChunkMetaData| nulls(chunk) != Some(chunk.num_values() as u64);
    metrics.values = Some(chunks.iter().map(|chunk| chunk.num_values() as u64).sum());
    metrics.nulls = chunks.iter().map(nulls).sum();
    let filled = || chunks.iter().copied().filter(has_values).map(ColumnChunkMetaData::statistics);
    if data_type.is_floating() {
        metrics.nans = filled().map(|statistics| statistics?.nan_count_opt()).sum();
    }
    let ranges: Option<Vec<(Bound, Bound)>> =
        filled().map(|statistics| range(statistics?, data_type)).collect();
    if let (MetricsMode::Bounds(length), Some(ranges)) = (mode, ranges) {
        // A chunk's bounds are NaN only if all its values are.
        let (lows, highs): (Vec<_>, Vec<_>) = ranges.into_iter().filter(|(low, high)| low <= high).unzip();
        let lowest = lows.into_iter().reduce(|a, b| if b < a { b } else { a });
        let highest = highs.into_iter().reduce(|a, b| if b > a { b } else { a });
        metrics.lower = lowest.and_then(|bound| bound.encode(data_type, length, false));
        metrics.upper = highest.and_then(|bound| bound.encode(data_type, length, true));
    }
    Some(metrics)
}

#[derive(PartialEq, PartialOrd)]
enum Bound {
    Integer(i128),
    Float(f64),
    Bytes(Vec<u8>),
}

fn range(statistics: &Statistics, data_type: &DataType) -> Option<(Bound, Bound)> {
    fn both<T>(values: &ValueStatistics<T>, bound: impl Fn(&T) -> Bound) -> Option<(Bound, Bound)> {
        Some((bound(values.min_opt()?), bound(values.max_opt()?)))
    }
    let of_bytes = |bytes: &[u8]| match (data_type, bytes) {
        (DataType::Decimal128(..), [sign, rest @ ..]) => Bound::Integer(
            rest.iter().fold((*sign as i8).into(), |high: i128, byte| high << 8 | i128::from(*byte)),
        ),
        _ => Bound::Bytes(bytes.to_vec()),
    };
    match statistics {
        Statistics::Boolean(values) => both(values, |value| Bound::Bytes(vec![(*value).into()])),
        Statistics::Int32(values) => both(values, |value| Bound::Integer((*value).into())),
        Statistics::Int64(values) => both(values, |value| Bound::Integer((*value).into())),
        Statistics::Float(values) => both(values, |value| Bound::Float((*value).into())),
        Statistics::Double(values) => both(values, |value| Bound::Float(*value)),
        Statistics::ByteArray(values) => both(values, |value| of_bytes(value.data())),
        Statistics::FixedLenByteArray(values) => both(values, |value| of_bytes(value.data())),
        Statistics::Int96(_) => None,
    }
}

impl Bound {
    /// `None` if no bound of this length lies above the value.
    fn encode(self, data_type: &DataType, length: usize, is_upper: bool) -> Option<Vec<u8>> {
        Some(match (self, data_type) {
            (Self::Integer(value), DataType::Decimal128(..)) => decimal_bytes(&value.to_be_bytes()).to_vec(),
            (Self::Integer(value), _) => value.to_le_bytes()[..data_type.primitive_width()?.max(4)].to_vec(),
            (Self::Float(value), _) => {
                // Iceberg orders -0.0 below 0.0, so a bound at zero must cover both.
                let zero = if is_upper { 0.0 } else { -0.0 };
                let value = if value == 0.0 { zero } else { value };
                match data_type {
                    DataType::Float32 => (value as f32).to_le_bytes().to_vec(),
                    _ => value.to_le_bytes().to_vec(),
                }
            }
            (Self::Bytes(bytes), DataType::FixedSizeBinary(width)) => {
                Some(bytes).filter(|bytes| bytes.len() == *width as usize)?
            }
            (Self::Bytes(bytes), string) if string.is_string() => {
                let characters = String::from_utf8(bytes).ok()?.chars().collect();
                let next = |character: char| (character..=char::MAX).nth(1);
                truncate(characters, length, is_upper, next)?.into_iter().collect::<String>().into_bytes()
            }
            (Self::Bytes(bytes), _) => truncate(bytes, length, is_upper, |byte| byte.checked_add(1))?,
        })
    }
}

/// A prefix is below the whole, so an upper bound that is cut must also be raised.
fn truncate<T>(
    mut items: Vec<T>,
    length: usize,
    is_upper: bool,
    next: impl Fn(T) -> Option<T>,
) -> Option<Vec<T>> {
    let is_cut = items.len() > length;
    items.truncate(length);
    if is_cut && is_upper {
        let raised = loop {
            if let Some(raised) = next(items.pop()?) {
                break raised;
            }
        };
        items.push(raised);
    }
    Some(items)
}

//! What a Parquet file says about the values of a column in each row group or page.
//!
//! A bound that cannot be trusted is NULL, which rules nothing out.

use std::any::Any;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, Float64Type};
use linn_common::Result;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, SortOrder, Type};
use parquet::file::metadata::page_index::PageIndexProvider;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::index_reader::decode_column_index;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;

use super::{Binding, Footer, StoredColumn, footer};
use crate::storage::{InputFile, damaged};

/// One column over some runs of rows. The bounds have the table's type, and NaN counts as the greatest value.
pub struct Zones {
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub nulls: UInt64Array,
    pub rows: UInt64Array,
}

impl Zones {
    /// One zone for each of `groups`; `None` for a nested or computed column.
    pub fn of_groups(binding: &Binding, footer: &Footer, groups: &[usize]) -> Result<Option<Self>> {
        let rows = UInt64Array::from_iter_values(groups.iter().map(|group| footer.rows(*group).into()));
        let column = match binding {
            Binding::Constant(value) if value.data_type().is_nested() => return Ok(None),
            Binding::Constant(value) => {
                let bound = value.to_array_of_size(groups.len())?;
                let nulls = if value.is_null() { rows.clone() } else { vec![0; groups.len()].into() };
                return Ok(Some(Self { min: bound.clone(), max: bound, nulls, rows }));
            }
            Binding::Stored(column) => column,
            Binding::Counted(_) | Binding::Filled(..) => return Ok(None),
        };
        let Some((leaf, converter)) = converter(column, footer) else { return Ok(None) };
        let metadata = || groups.iter().map(|group| footer.parquet().row_group(*group));
        // The first statistics of the format compared everything as signed, which suits only signed numbers.
        let is_misordered = metadata().map(|group| {
            let chunk = group.column(leaf);
            let is_signed_number = chunk.column_descr().sort_order() != SortOrder::UNSIGNED
                && !matches!(chunk.column_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY);
            Some(!is_signed_number && chunk.statistics().is_some_and(|known| known.is_min_max_deprecated()))
        });
        let is_misordered: BooleanArray = is_misordered.collect();
        let zones = Self {
            min: nullif(&converter.row_group_mins(metadata()).map_err(damaged)?, &is_misordered)?,
            max: nullif(&converter.row_group_maxes(metadata()).map_err(damaged)?, &is_misordered)?,
            nulls: converter.row_group_null_counts(metadata()).map_err(damaged)?,
            rows,
        };
        zones.conform(column, &converter.row_group_nan_counts(metadata()).map_err(damaged)?).map(Some)
    }

    /// One zone for each page of a row group, and the rows of each; `None` without a page index.
    pub async fn of_pages(
        binding: &Binding,
        file: &InputFile,
        footer: &Footer,
        group: usize,
    ) -> Result<Option<(Self, Vec<Range<u32>>)>> {
        let Binding::Stored(column) = binding else { return Ok(None) };
        let Some((leaf, converter)) = converter(column, footer) else { return Ok(None) };
        let (chunk, rows) = (footer.chunk(group, leaf), footer.rows(group));
        let Some(range) = chunk.column_index_range() else { return Ok(None) };
        let Some(pages) = footer::page_locations(file, chunk, rows).await? else { return Ok(None) };
        let index = decode_column_index(&file.read(range).await?, chunk.column_type()).map_err(damaged)?;
        if pages.len() < 2 || index.num_pages() != pages.len() as u64 {
            return Ok(None);
        }
        let ranges: Vec<_> = footer::page_rows(&pages, rows).collect();
        let (index, group) = (OneIndex(index), [group]);
        let zones = Self {
            min: converter.data_page_mins(&index, &group).map_err(damaged)?,
            max: converter.data_page_maxes(&index, &group).map_err(damaged)?,
            nulls: converter.data_page_null_counts(&index, &group).map_err(damaged)?,
            rows: UInt64Array::from_iter_values(ranges.iter().map(|range| range.len() as u64)),
        };
        if [zones.min.len(), zones.max.len(), zones.nulls.len()] != [ranges.len(); 3] {
            return Ok(None);
        }
        let nans = converter.data_page_nan_counts(&index, &group).map_err(damaged)?;
        Ok(Some((zones.conform(column, &nans)?, ranges)))
    }

    fn conform(mut self, column: &StoredColumn, nans: &UInt64Array) -> Result<Self> {
        if column.stored.data_type().is_floating() {
            // Writers leave NaN out of the bounds, or let it spoil both.
            let (min, max) = (cast(&self.min, &DataType::Float64)?, cast(&self.max, &DataType::Float64)?);
            let bounds = min.as_primitive::<Float64Type>().iter().zip(max.as_primitive::<Float64Type>());
            let is_spoilt: Vec<bool> =
                bounds.map(|(min, max)| min.into_iter().chain(max).any(f64::is_nan)).collect();
            let has_no_nan = |zone: usize| zone < nans.len() && nans.is_valid(zone) && nans.value(zone) == 0;
            let may_be_nan = is_spoilt.iter().enumerate().map(|(zone, spoilt)| *spoilt || !has_no_nan(zone));
            self.max = nullif(&self.max, &may_be_nan.collect::<Vec<_>>().into())?;
            self.min = nullif(&self.min, &is_spoilt.into())?;
        }
        Ok(Self {
            min: cast(&self.min, &column.data_type)?,
            max: cast(&self.max, &column.data_type)?,
            ..self
        })
    }
}

fn converter<'a>(column: &'a StoredColumn, footer: &'a Footer) -> Option<(usize, StatisticsConverter<'a>)> {
    let (leaf, file) = (column.leaf?, footer.parquet().file_metadata());
    let has_order = file.schema_descr().column(leaf).sort_order() != SortOrder::UNDEFINED
        && file.column_orders().and_then(|orders| orders.get(leaf)) != Some(&ColumnOrder::UNKNOWN)
        && !column.stored.data_type().is_null();
    let converter = StatisticsConverter::from_column_index(leaf, &column.stored, file.schema_descr()).ok()?;
    has_order.then(|| (leaf, converter.with_missing_null_counts_as_zero(false)))
}

/// The page index of the one chunk that a converter is asked about.
#[derive(Debug)]
struct OneIndex(ColumnIndexMetaData);

impl PageIndexProvider for OneIndex {
    fn has_offset_indexes(&self) -> bool {
        false
    }

    fn has_column_indexes(&self) -> bool {
        true
    }

    fn column_index(&self, _: usize, _: usize) -> Option<&ColumnIndexMetaData> {
        Some(&self.0)
    }

    fn offset_index(&self, _: usize, _: usize) -> Option<&OffsetIndexMetaData> {
        None
    }

    fn as_any(&self) -> &dyn Any {
        self
    }
}

//! The sink of UPDATE, DELETE and MERGE: it writes new values as an insert does, and notes the rows that go.
//!
//! What becomes of those rows is decided only once all sinks have reported, by [`crate::Write::next`].

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Int64Type};
use arrow::util::display::array_value_to_string;
use datafusion::execution::memory_pool::MemoryReservation;
use itertools::Itertools;
use linn_common::{Error, Result};
use roaring::RoaringTreemap;

use super::{ChangeSinkSpec, NewRows, RemovedRows, SinkReport, check_width};
use crate::data::{MetadataColumn, field_id};

/// Measuring the bitmaps takes a pass over them, so it is done only after this many more rows.
const MEASURE_EVERY: usize = 1 << 18;

pub struct ChangeWriter {
    /// `None` if rows are only deleted.
    rows: Option<NewRows>,
    /// How many of the input's columns hold new values.
    width: usize,
    key: Vec<usize>,
    /// Positions, by file id.
    removed: BTreeMap<i64, RoaringTreemap>,
    updated: u64,
    unmeasured: usize,
    memory: MemoryReservation,
}

impl ChangeWriter {
    pub fn new(spec: &ChangeSinkSpec, memory: MemoryReservation) -> Result<Self> {
        let fields = spec.table.iter().flat_map(|table| table.schema.fields());
        let not_given = field_id(&MetadataColumn::LastSequenceNumber.field());
        Ok(Self {
            width: fields.filter(|field| field_id(field) != not_given).count(),
            rows: spec.table.as_ref().map(|table| NewRows::new(table, memory.new_empty())).transpose()?,
            key: spec.key.clone(),
            removed: BTreeMap::new(),
            updated: 0,
            unmeasured: 0,
            memory,
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        check_width(batch, self.width + 2 + usize::from(self.rows.is_some()))?;
        let adds = batch.columns().get(self.width + 2).map(|adds| adds.as_boolean_opt().ok_or_else(mistyped));
        let adds = adds.transpose()?;
        self.remove(batch, adds)?;
        let Some((rows, adds)) = self.rows.as_mut().zip(adds) else { return Ok(()) };
        let added = filter_record_batch(&batch.project(&(0..self.width).collect_vec())?, adds)?;
        if added.num_rows() == 0 {
            return Ok(());
        }
        // A row whose sequence number is NULL has that of the commit which adds its file.
        let unknown = || new_null_array(&DataType::Int64, added.num_rows());
        let columns = added.columns().iter().cloned().chain(std::iter::repeat_with(unknown));
        let names = rows.schema.fields().iter().map(|field| field.name());
        rows.write(&RecordBatch::try_from_iter(names.zip(columns))?)
    }

    pub fn finish(self) -> Result<SinkReport> {
        let report = self.rows.map(NewRows::finish).transpose()?.unwrap_or_default();
        let removed = self.removed.into_iter().map(|(file_id, mut positions)| {
            positions.optimize();
            RemovedRows { file_id, positions }
        });
        Ok(SinkReport { removed: removed.collect(), updated: self.updated, ..report })
    }

    fn remove(&mut self, batch: &RecordBatch, adds: Option<&BooleanArray>) -> Result<()> {
        let (files, positions) = (longs(batch.column(self.width))?, longs(batch.column(self.width + 1))?);
        for (row, place) in files.iter().zip(positions).enumerate() {
            let (Some(file), Some(position)) = place else { continue };
            let is_update = adds.is_some_and(|adds| adds.is_valid(row) && adds.value(row));
            self.updated += u64::from(is_update);
            if !self.removed.entry(file).or_default().insert(position as u64) && self.rows.is_some() {
                return Err(changed_twice(self.describe(batch, row)));
            }
        }
        self.unmeasured += batch.num_rows();
        if self.unmeasured >= MEASURE_EVERY {
            self.unmeasured = 0;
            // In memory, a bitmap's arrays have room to grow.
            let bytes: usize = self.removed.values().map(|positions| 2 * positions.serialized_size()).sum();
            self.memory.try_resize(bytes)?;
        }
        Ok(())
    }

    fn describe(&self, batch: &RecordBatch, row: usize) -> Option<String> {
        let schema = &self.rows.as_ref()?.schema;
        let part = |column: &usize| {
            let value = array_value_to_string(batch.columns().get(*column)?, row).ok()?;
            Some(format!("{} = {value}", schema.fields().get(*column)?.name()))
        };
        let parts: Vec<_> = self.key.iter().map(part).collect::<Option<_>>()?;
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

/// `key` tells which row it is, as in `id = 41`.
pub fn changed_twice(key: Option<String>) -> Error {
    let row = key.map_or("a row of the table".to_string(), |key| format!("the row with {key}"));
    Error::cardinality(format!(
        "more than one source row matches {row}; leave one source row for each, for example with GROUP BY"
    ))
}

fn longs(values: &ArrayRef) -> Result<&Int64Array> {
    values.as_primitive_opt::<Int64Type>().ok_or_else(mistyped)
}

fn mistyped() -> Error {
    Error::internal("the input of a change has columns of the wrong types")
}

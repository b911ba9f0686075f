//! What every sink learns about a column in passing: its NULLs, its size and its distinct values.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datasketches::hash::value::raw_bytes;
use datasketches::theta::{ThetaSketch, ThetaSketchBuilder};
use linn_common::{Error, Result};

use super::ColumnReport;
use super::values::for_each_distinct;

pub struct Profile {
    nulls: u64,
    bytes: Option<u64>,
    sketch: Option<ThetaSketch>,
}

impl Profile {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let sketch = (!data_type.is_nested()).then(|| ThetaSketchBuilder::default().build()).transpose();
        let is_fixed = data_type.primitive_width().is_some() || *data_type == DataType::Boolean;
        Ok(Self {
            nulls: 0,
            bytes: (!is_fixed).then_some(0),
            sketch: sketch.map_err(|error| Error::internal(error.to_string()))?,
        })
    }

    pub fn add(&mut self, values: &ArrayRef) -> Result<()> {
        self.nulls += values.logical_null_count() as u64;
        if let Some(bytes) = &mut self.bytes {
            *bytes += match values.as_string_view_opt() {
                Some(strings) => 16 * strings.len() + strings.total_buffer_bytes_used(),
                None => values.to_data().get_slice_memory_size()?,
            } as u64;
        }
        let Some(sketch) = &mut self.sketch else { return Ok(()) };
        // The sketches of other languages ignore the empty string, and these must merge with them.
        for_each_distinct(values, |bytes| {
            if !bytes.is_empty() {
                sketch.update(raw_bytes::from_slice(bytes));
            }
        })
    }

    pub fn report(self) -> ColumnReport {
        let sketch = self.sketch.map(|mut sketch| {
            sketch.trim();
            sketch.compact(true).serialize()
        });
        ColumnReport { nulls: self.nulls, bytes: self.bytes, sketch, sample: None }
    }
}

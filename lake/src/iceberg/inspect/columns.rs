//! Builds the columns of a metadata table from its rows, in the engine's types.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Int32Array, Int64Array, ListArray, MapArray, RecordBatch,
    StringViewArray, StructArray, TimestampMicrosecondArray, new_empty_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use linn_common::Result;

use crate::iceberg::values;

/// Named columns of one length. Each method adds one, with a value for each row.
pub(super) struct Columns<'a, R> {
    rows: &'a [R],
    columns: Vec<(String, ArrayRef)>,
}

impl<'a, R> Columns<'a, R> {
    pub fn of(rows: &'a [R]) -> Self {
        Self { rows, columns: Vec::new() }
    }

    pub fn with(mut self, name: &str, values: impl Array + 'static) -> Self {
        self.columns.push((name.to_string(), arrow::array::make_array(values.into_data())));
        self
    }

    pub fn boolean(self, name: &str, value: impl Fn(&'a R) -> Option<bool>) -> Self {
        let values: BooleanArray = self.rows.iter().map(value).collect();
        self.with(name, values)
    }

    pub fn int<T: TryInto<i32>>(self, name: &str, value: impl Fn(&'a R) -> Option<T>) -> Self {
        let values: Int32Array = self.rows.iter().map(|row| value(row)?.try_into().ok()).collect();
        self.with(name, values)
    }

    pub fn long<T: TryInto<i64>>(self, name: &str, value: impl Fn(&'a R) -> Option<T>) -> Self {
        let values: Int64Array = self.rows.iter().map(|row| value(row)?.try_into().ok()).collect();
        self.with(name, values)
    }

    pub fn time(self, name: &str, millis: impl Fn(&'a R) -> Option<i64>) -> Self {
        let values: TimestampMicrosecondArray =
            self.rows.iter().map(|row| millis(row)?.checked_mul(1000)).collect();
        self.with(name, values.with_timezone("UTC"))
    }

    pub fn text<T: AsRef<str>>(self, name: &str, value: impl Fn(&'a R) -> Option<T>) -> Self {
        let values: StringViewArray = self.rows.iter().map(value).collect();
        self.with(name, values)
    }

    pub fn binary(self, name: &str, value: impl Fn(&'a R) -> Option<&'a [u8]>) -> Self {
        let values: BinaryArray = self.rows.iter().map(value).collect();
        self.with(name, values)
    }

    /// From the single-value form. What does not fit the type is NULL.
    pub fn typed(
        self,
        name: &str,
        data_type: &DataType,
        bytes: impl Fn(&'a R) -> Option<&'a [u8]>,
    ) -> Result<Self> {
        if self.rows.is_empty() {
            return Ok(self.with(name, new_empty_array(data_type)));
        }
        let null = ScalarValue::try_new_null(data_type)?;
        let value = |row| values::decode(bytes(row)?, data_type)?.to_scalar(data_type);
        let values = ScalarValue::iter_to_array(
            self.rows.iter().map(|row| value(row).unwrap_or_else(|| null.clone())),
        )?;
        Ok(self.with(name, values))
    }

    /// A struct of `members`, unless there are none.
    pub fn nested(self, name: &str, members: Self) -> Result<Self> {
        Ok(if members.columns.is_empty() { self } else { self.with(name, members.into_struct()?) })
    }

    /// `build` gives the items one column, or several for a list of structs. An empty list is NULL.
    pub fn list<I>(
        self,
        name: &str,
        items: impl Fn(&'a R) -> Vec<I>,
        build: impl for<'i> Fn(Columns<'i, I>) -> Columns<'i, I>,
    ) -> Result<Self> {
        let (items, offsets, nulls) = self.flatten(items);
        let built = build(Columns::of(&items));
        let values = match &built.columns[..] {
            [(_, only)] => only.clone(),
            _ => Arc::new(built.into_struct()?),
        };
        let item = Field::new_list_field(values.data_type().clone(), true);
        Ok(self.with(name, ListArray::try_new(item.into(), offsets, values, nulls)?))
    }

    /// `build` gives the entries the columns `key` and `value`. An empty map is NULL.
    pub fn map<I>(
        self,
        name: &str,
        entries: impl Fn(&'a R) -> Vec<I>,
        build: impl for<'i> Fn(Columns<'i, I>) -> Columns<'i, I>,
    ) -> Result<Self> {
        let (entries, offsets, nulls) = self.flatten(entries);
        let pair = build(Columns::of(&entries)).columns.into_iter().map(|(name, values)| {
            (Arc::new(Field::new(&name, values.data_type().clone(), name != "key")), values)
        });
        let pairs = StructArray::from(pair.collect::<Vec<_>>());
        let field = Field::new("entries", pairs.data_type().clone(), false);
        Ok(self.with(name, MapArray::try_new(field.into(), offsets, pairs, nulls, false)?))
    }

    fn flatten<I>(&self, items: impl Fn(&'a R) -> Vec<I>) -> (Vec<I>, OffsetBuffer<i32>, Option<NullBuffer>) {
        let lists: Vec<_> = self.rows.iter().map(items).collect();
        let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
        let nulls = lists.iter().map(|list| !list.is_empty()).collect();
        (lists.into_iter().flatten().collect(), offsets, Some(nulls))
    }

    fn into_struct(self) -> Result<StructArray> {
        Ok(self.finish()?.into())
    }

    pub fn finish(self) -> Result<RecordBatch> {
        Ok(RecordBatch::try_from_iter_with_nullable(
            self.columns.into_iter().map(|(name, values)| (name, values, true)),
        )?)
    }
}

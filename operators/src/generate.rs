//! The operators that make rows from nothing: `Values` and `Series`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use futures::{StreamExt, stream};
use linn_common::{Error, Result};
use linn_functions::{physical, wire};
use linn_proto::plan;

use crate::BatchStream;
use crate::batch::{BATCH_ROWS, assemble, cast_exactly, compact};
use crate::expression::evaluate;
use crate::node::{Operator, Scope, Shape};

pub(crate) struct Values {
    schema: SchemaRef,
    /// Left encoded, because only one partition needs them, and only once.
    rows: Vec<plan::ExpressionRow>,
}

impl Values {
    pub fn new(planned: &plan::Values, shape: &Shape) -> Self {
        Self { schema: shape.schema.clone(), rows: planned.rows.clone() }
    }

    fn batch(&self, rows: &[plan::ExpressionRow]) -> Result<RecordBatch> {
        let one_row = assemble(&Arc::new(Schema::empty()), Vec::new(), 1)?;
        let columns = self.schema.fields().iter().enumerate().map(|(position, field)| {
            let cells = rows.iter().map(|row| {
                let encoded =
                    row.values.get(position).ok_or_else(|| Error::internal("a row of VALUES is short"))?;
                let cell = match wire::decode_expr(encoded)? {
                    Expr::Literal(value, _) => value.to_array()?,
                    other => evaluate(&physical(&other, one_row.schema_ref())?, &one_row)?,
                };
                cast_exactly(cell, field.data_type())
            });
            let cells = cells.collect::<Result<Vec<_>>>()?;
            Ok(compact(&concat(&cells.iter().map(AsRef::as_ref).collect::<Vec<_>>())?))
        });
        assemble(&self.schema, columns.collect::<Result<_>>()?, rows.len())
    }
}

impl Operator for Values {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let count = if scope.partition()? == 0 { self.rows.len() } else { 0 };
        let starts = stream::iter((0..count).step_by(BATCH_ROWS));
        Ok(starts.map(move |start| self.batch(&self.rows[start..count.min(start + BATCH_ROWS)])).boxed())
    }
}

pub(crate) struct Series {
    schema: SchemaRef,
    planned: plan::Series,
}

impl Series {
    pub fn new(planned: &plan::Series, shape: &Shape) -> Self {
        Self { schema: shape.schema.clone(), planned: *planned }
    }

    fn batch(&self, first: u64, rows: usize) -> Result<RecordBatch> {
        let plan::Series { start, step, .. } = self.planned;
        // Every value fits, but the product on the way to it need not.
        let value = |row: usize| start.wrapping_add(step.wrapping_mul((first + row as u64) as i64));
        let column = |_| Arc::new(Int64Array::from((0..rows).map(value).collect::<Vec<_>>())) as ArrayRef;
        assemble(&self.schema, self.schema.fields().iter().map(column).collect(), rows)
    }
}

impl Operator for Series {
    fn open(self: Arc<Self>, scope: &Scope) -> Result<BatchStream> {
        let share = |partition: usize| {
            (u128::from(self.planned.count) * partition as u128 / scope.task.partitions as u128) as u64
        };
        let partition = scope.partition()?;
        let (first, end) = (share(partition), share(partition + 1));
        let starts = stream::iter((first..end).step_by(BATCH_ROWS));
        Ok(starts.map(move |start| self.batch(start, (end - start).min(BATCH_ROWS as u64) as usize)).boxed())
    }
}

//! AND and OR whose right side sees only the rows that the left side leaves open.
//!
//! DataFusion skips the decided rows only when they are most of a batch, so whether `b <> 0 AND a / b > 1`
//! fails would depend on the data.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::compute::{and_kleene, or_kleene};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExpr;

#[derive(Debug, Eq)]
pub(crate) struct Guard {
    pub left: Arc<dyn PhysicalExpr>,
    /// `And` or `Or`.
    pub op: Operator,
    pub right: Arc<dyn PhysicalExpr>,
}

impl PhysicalExpr for Guard {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let first = self.left.evaluate(batch)?.into_array(batch.num_rows())?;
        let left = as_boolean_array(&first)?;
        let mut open = if self.op == Operator::And { left.values().clone() } else { !left.values() };
        if let Some(nulls) = left.nulls() {
            open = &open | &!nulls.inner();
        }
        if open.count_set_bits() == 0 {
            return Ok(ColumnarValue::Array(first));
        }
        let second = self.right.evaluate_selection(batch, &BooleanArray::new(open, None))?;
        let second = second.into_array(batch.num_rows())?;
        let combine = if self.op == Operator::And { and_kleene } else { or_kleene };
        Ok(ColumnarValue::Array(Arc::new(combine(left, as_boolean_array(&second)?)?)))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.left, &self.right]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        let [left, right] = take_function_args("a condition", children)?;
        Ok(Arc::new(Self { left, op: self.op, right }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({} {} {})", self.left, self.op, self.right)
    }
}

impl PartialEq for Guard {
    fn eq(&self, other: &Self) -> bool {
        (&self.left, self.op, &self.right) == (&other.left, other.op, &other.right)
    }
}

impl Hash for Guard {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.left, self.op, &self.right).hash(state);
    }
}

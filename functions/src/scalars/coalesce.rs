//! `coalesce`, which evaluates each argument once, and only for the rows that are still NULL.
//!
//! DataFusion runs it only as a CASE that has each argument twice. That doubles with every level of nesting.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::is_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Coalesce {
    pub arguments: Vec<Arc<dyn PhysicalExpr>>,
    pub data_type: DataType,
}

impl Coalesce {
    pub fn is_named(name: &str) -> bool {
        matches!(name, "coalesce" | "nvl")
    }
}

impl PhysicalExpr for Coalesce {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let mut result = arrow::array::new_null_array(&self.data_type, batch.num_rows());
        for argument in &self.arguments {
            let open = is_null(&result)?;
            if !open.has_true() {
                break;
            }
            let values = argument.evaluate_selection(batch, &open)?.cast_to(&self.data_type, None)?;
            result = zip(&open, &values.into_array(batch.num_rows())?, &result)?;
        }
        Ok(ColumnarValue::Array(result))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        self.arguments.iter().collect()
    }

    fn with_new_children(
        self: Arc<Self>,
        arguments: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { arguments, data_type: self.data_type.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Coalesce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments: Vec<_> = self.arguments.iter().map(ToString::to_string).collect();
        write!(f, "coalesce({})", arguments.join(", "))
    }
}

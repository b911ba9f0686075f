//! The check that a correlated scalar subquery has at most one row.
//!
//! Such a subquery is grouped by its correlation and then joined. Only a group that an outer row asks for may
//! raise the error, so the rows are counted below the join and the count is checked above it.

use std::sync::{Arc, LazyLock};

use arrow::compute::max;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::cast::as_int64_array;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::aggregates::more_than_one_row;

/// It is declared volatile so that no rewrite moves it below the join.
pub(super) static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Arc::new(ScalarUDF::new_from_impl(OnlyRow { signature: Signature::any(2, Volatility::Volatile) }))
});

/// `value`, with an error where the bigint `rows` is above one.
pub fn only_row(value: Expr, rows: Expr) -> Expr {
    FUNCTION.call(vec![value, rows])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OnlyRow {
    signature: Signature,
}

impl ScalarUDFImpl for OnlyRow {
    fn name(&self) -> &str {
        "only_row"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let [value, _] = take_function_args(self.name(), arguments)?;
        Ok(value.clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value, rows] = take_function_args(self.name(), args.args)?;
        if max(as_int64_array(&rows.into_array(args.number_rows)?)?) > Some(1) {
            return Err(more_than_one_row().into());
        }
        Ok(value)
    }
}

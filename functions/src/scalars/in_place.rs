//! Holds an expression where it is written.
//!
//! The optimizer moves a condition towards the scans unless it can fail, and does not count overflow as failing.
//! MERGE promises more: the condition of a clause sees only the rows that reach that clause.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

pub(super) static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Arc::new(ScalarUDF::new_from_impl(InPlace { signature: Signature::any(1, Volatility::Volatile) }))
});

/// `value`, declared volatile so that no rewrite moves or copies it.
pub fn in_place(value: Expr) -> Expr {
    FUNCTION.call(vec![value])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct InPlace {
    signature: Signature,
}

impl ScalarUDFImpl for InPlace {
    fn name(&self) -> &str {
        "in_place"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let [value] = take_function_args(self.name(), arguments)?;
        Ok(value.clone())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value] = take_function_args(self.name(), args.args)?;
        Ok(value)
    }
}

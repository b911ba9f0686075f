//! The division of decimals: its result is a double, but its divisor must not be zero.

use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, Datum};
use arrow::compute::kernels::numeric::div;
use arrow::datatypes::{DataType, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

pub(crate) const QUOTIENT: &str = "quotient";

pub(super) static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    let signature = Signature::exact(vec![DataType::Float64; 2], Volatility::Immutable);
    Arc::new(ScalarUDF::new_from_impl(Quotient { signature }))
});

/// `dividend / divisor`, both doubles, with an error where the divisor is zero.
pub fn quotient(dividend: Expr, divisor: Expr) -> Expr {
    FUNCTION.call(vec![dividend, divisor])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Quotient {
    signature: Signature,
}

impl ScalarUDFImpl for Quotient {
    fn name(&self) -> &str {
        QUOTIENT
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [dividend, divisor] = take_function_args(QUOTIENT, &args.args)?;
        apply(dividend, divisor, |dividend: &dyn Datum, divisor: &dyn Datum| {
            let result = div(dividend, divisor)?;
            let (divisors, constant) = divisor.get();
            let divisors = divisors.as_primitive::<Float64Type>().values();
            let by_zero = |row| divisors[if constant { 0 } else { row }] == 0.0 && result.is_valid(row);
            if divisors.contains(&0.0) && (0..result.len()).any(by_zero) {
                return Err(ArrowError::DivideByZero);
            }
            Ok(result)
        })
    }
}

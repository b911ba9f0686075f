//! An interval times a number, which Arrow computes but DataFusion has no type for.

use std::sync::{Arc, LazyLock};

use arrow::compute::kernels::numeric::mul;
use arrow::datatypes::{DataType, IntervalUnit};
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

pub(super) static FUNCTION: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    let forms =
        [DataType::Int64, DataType::Float64].map(|factor| TypeSignature::Exact(vec![INTERVAL, factor]));
    let signature = Signature::one_of(forms.to_vec(), Volatility::Immutable);
    Arc::new(ScalarUDF::new_from_impl(ScaleInterval { signature }))
});

/// `interval * factor`, for an interval of months, days and nanoseconds and a bigint or a double.
pub fn scale_interval(interval: Expr, factor: Expr) -> Expr {
    FUNCTION.call(vec![interval, factor])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ScaleInterval {
    signature: Signature,
}

impl ScalarUDFImpl for ScaleInterval {
    fn name(&self) -> &str {
        "scale_interval"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(INTERVAL)
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [interval, factor] = take_function_args(self.name(), &args.args)?;
        apply(interval, factor, mul)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::common::{DFSchema, ScalarValue};
    use datafusion::logical_expr::lit;

    use super::*;

    #[test]
    fn a_fraction_of_a_month_is_days() {
        let interval = |months, days| lit(ScalarValue::new_interval_mdn(months, days, 0));
        let times =
            |factor| crate::simplify(scale_interval(interval(1, 2), factor), &DFSchema::empty()).unwrap();
        assert_eq!(times(lit(3_i64)), interval(3, 6));
        assert_eq!(times(lit(1.5)), interval(1, 18));
    }
}

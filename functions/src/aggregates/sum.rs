//! `sum` and `avg`, which never wrap around.
//!
//! | argument | `sum` | `avg` |
//! |---|---|---|
//! | any integer | bigint | double |
//! | `decimal(p, s)` | `decimal(38, s)` | double |
//! | float, double | double | double |
//!
//! Intervals and durations are left to DataFusion's functions of the same names.

use std::sync::Arc;

use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Field, FieldRef, Float64Type, Int64Type,
};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, plan_err};
use datafusion::functions_aggregate::{average::avg_udaf, sum::sum_udaf};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};

use super::addend::{Call, Outcome};
use super::grouped::Grouped;
use super::ungrouped::{Distinct, Running, Sliding};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Sum {
    outcome: Outcome,
    signature: Signature,
    for_time: Arc<AggregateUDF>,
}

impl Sum {
    pub fn new(outcome: Outcome) -> Self {
        let for_time = if outcome == Outcome::Sum { sum_udaf() } else { avg_udaf() };
        Self { outcome, signature: Signature::user_defined(Volatility::Immutable), for_time }
    }

    /// `None` unless the one argument is a number.
    fn call(&self, arguments: &[FieldRef]) -> Option<Call> {
        let argument = arguments.first()?.data_type().clone();
        matches!(argument, DataType::Int64 | DataType::Decimal128(..) | DataType::Float64)
            .then_some(Call { outcome: self.outcome, argument })
    }
}

macro_rules! for_argument {
    ($accumulator:ident, $call:ident) => {
        match $call.argument {
            DataType::Int64 => Ok(Box::new($accumulator::<Int64Type>::new($call))),
            DataType::Float64 => Ok(Box::new($accumulator::<Float64Type>::new($call))),
            _ => Ok(Box::new($accumulator::<Decimal128Type>::new($call))),
        }
    };
}

impl AggregateUDFImpl for Sum {
    fn name(&self) -> &str {
        self.for_time.name()
    }

    fn aliases(&self) -> &[String] {
        self.for_time.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let [argument] = take_function_args(self.name(), arguments)?;
        Ok(vec![match argument {
            DataType::Dictionary(_, values) => {
                return self.coerce_types(std::slice::from_ref(values.as_ref()));
            }
            DataType::Decimal128(..) | DataType::Duration(_) => argument.clone(),
            DataType::Interval(_) if self.outcome == Outcome::Sum => argument.clone(),
            DataType::Decimal32(_, scale)
            | DataType::Decimal64(_, scale)
            | DataType::Decimal256(_, scale) => DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale),
            _ if argument.is_integer() || argument.is_null() => DataType::Int64,
            _ if argument.is_floating() => DataType::Float64,
            _ => return plan_err!("{} takes a number, not {argument}", self.name()),
        }])
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let [argument] = take_function_args(self.name(), self.coerce_types(arguments)?)?;
        Ok(match argument {
            _ if self.outcome == Outcome::Average && argument.is_numeric() => DataType::Float64,
            DataType::Decimal128(_, scale) => DataType::Decimal128(DECIMAL128_MAX_PRECISION, scale),
            _ => argument,
        })
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let Some(call) = self.call(args.input_fields) else { return self.for_time.state_fields(args) };
        let field =
            |part, data_type| Arc::new(Field::new(format_state_name(args.name, part), data_type, true));
        Ok(match self.outcome {
            _ if args.is_distinct => vec![field("values", DataType::new_list(call.argument, true))],
            Outcome::Sum => vec![field("sum", call.total_type())],
            Outcome::Average => vec![field("sum", call.total_type()), field("count", DataType::Int64)],
        })
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.call(args.expr_fields) {
            Some(call) if args.is_distinct => for_argument!(Distinct, call),
            Some(call) => for_argument!(Running, call),
            None => self.for_time.accumulator(args),
        }
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.call(args.expr_fields) {
            Some(call) if args.is_distinct => for_argument!(Distinct, call),
            Some(call) => for_argument!(Sliding, call),
            None => self.for_time.create_sliding_accumulator(args),
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        !args.is_distinct
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        match self.call(args.expr_fields) {
            Some(call) => for_argument!(Grouped, call),
            None => self.for_time.create_groups_accumulator(args),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Array, ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array};
    use arrow::datatypes::Schema;
    use datafusion::common::ScalarValue;
    use datafusion::execution::FunctionRegistry;
    use datafusion::logical_expr::expr::AggregateFunction;
    use datafusion::logical_expr::{EmitTo, Expr, col};
    use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
    use linn_common::{Error, ErrorKind};

    use super::*;
    use crate::{aggregate, registry};

    fn compiled(name: &str, distinct: bool, of: &ArrayRef) -> Arc<AggregateFunctionExpr> {
        let function = registry().udaf(name).unwrap();
        let call = AggregateFunction::new_udf(function, vec![col("a")], distinct, None, vec![], None);
        let schema = Schema::new(vec![Field::new("a", of.data_type().clone(), true)]);
        aggregate(&Expr::AggregateFunction(call), "out", &schema).unwrap()
    }

    /// Aggregates each half of `values` by itself, and merges the two states.
    fn in_halves(name: &str, distinct: bool, values: impl Array + 'static) -> Result<ScalarValue, Error> {
        let values: ArrayRef = Arc::new(values);
        let function = compiled(name, distinct, &values);
        let mut whole = function.create_accumulator()?;
        for half in [values.slice(0, values.len() / 2), values.slice(values.len() / 2, values.len() / 2)] {
            let mut part = function.create_accumulator()?;
            part.update_batch(&[half])?;
            let state = part.state()?.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>>>()?;
            for (column, field) in state.iter().zip(function.state_fields()?) {
                assert_eq!(column.data_type(), field.data_type());
            }
            whole.merge_batch(&state)?;
        }
        Ok(whole.evaluate()?)
    }

    fn decimals(values: Vec<i128>) -> Decimal128Array {
        Decimal128Array::from(values).with_precision_and_scale(38, 2).unwrap()
    }

    #[test]
    fn only_the_whole_sum_has_to_fit() {
        let cancelling = Int64Array::from(vec![i64::MAX, i64::MAX, -i64::MAX, -5]);
        assert_eq!(in_halves("sum", false, cancelling).unwrap(), (i64::MAX - 5).into());
        let too_large = Int64Array::from(vec![i64::MAX, 1]);
        assert_eq!(in_halves("sum", false, too_large).unwrap_err().kind, ErrorKind::Overflow);
        for digit in [5, 9] {
            let too_large = decimals(vec![digit * 10_i128.pow(37); 2]);
            assert_eq!(in_halves("sum", false, too_large).unwrap_err().kind, ErrorKind::Overflow);
        }
    }

    #[test]
    fn averages_are_doubles_and_skip_nulls() {
        assert_eq!(in_halves("avg", false, decimals(vec![100, 150])).unwrap(), 1.25.into());
        let gaps = Int64Array::from(vec![None, None, Some(1), Some(2)]);
        assert_eq!(in_halves("avg", false, gaps).unwrap(), 1.5.into());
        assert_eq!(in_halves("avg", false, Int64Array::new_null(2)).unwrap(), ScalarValue::Float64(None));
    }

    #[test]
    fn a_value_in_both_halves_is_one_distinct_value() {
        assert_eq!(in_halves("sum", true, Int64Array::from(vec![1, 2, 2, 4])).unwrap(), 7_i64.into());
        assert_eq!(
            in_halves("avg", true, Float64Array::from(vec![0.0, 3.0, -0.0, 3.0])).unwrap(),
            1.5.into()
        );
    }

    #[test]
    fn groups_agree_whether_rows_are_aggregated_or_passed_on() {
        let values: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), Some(4), None, Some(8), Some(16)]));
        let filter = BooleanArray::from(vec![Some(true), Some(true), Some(true), None, Some(true)]);
        let group_of = [0, 0, 1, 1, 2];
        let sums: ArrayRef = Arc::new(Int64Array::from(vec![Some(10), None, Some(32)]));
        let averages: ArrayRef = Arc::new(Float64Array::from(vec![Some(2.5), None, Some(16.0)]));
        for (name, expected) in [("sum", sums), ("avg", averages)] {
            let function = compiled(name, false, &values);
            let arguments = [Arc::clone(&values)];
            let [mut part, mut whole] = [(); 2].map(|()| function.create_groups_accumulator().unwrap());
            part.update_batch(&arguments, &group_of, Some(&filter), 3).unwrap();
            whole.merge_batch(&part.state(EmitTo::All).unwrap(), &[0, 1, 2], 3).unwrap();
            whole
                .merge_batch(&part.convert_to_state(&arguments, Some(&filter)).unwrap(), &group_of, 3)
                .unwrap();
            assert_eq!(&whole.evaluate(EmitTo::All).unwrap(), &expected);
        }
    }

    #[test]
    fn a_frame_forgets_an_infinity_that_has_left_it() {
        let values: ArrayRef =
            Arc::new(Float64Array::from(vec![Some(f64::INFINITY), Some(1.0), None, Some(2.0)]));
        let mut frame = compiled("sum", false, &values).create_sliding_accumulator().unwrap();
        frame.update_batch(&[values.slice(0, 2)]).unwrap();
        frame.retract_batch(&[values.slice(0, 1)]).unwrap();
        frame.update_batch(&[values.slice(2, 2)]).unwrap();
        assert_eq!(frame.evaluate().unwrap(), 3.0.into());
        frame.retract_batch(&[values.slice(1, 3)]).unwrap();
        assert_eq!(frame.evaluate().unwrap(), ScalarValue::Float64(None));
    }
}

//! The value of a scalar subquery, as an aggregate over its rows.

use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Expr, Signature, Volatility};
use linn_common::Error;

const NAME: &str = "single_value";

pub(super) static FUNCTION: LazyLock<Arc<AggregateUDF>> = LazyLock::new(|| {
    Arc::new(AggregateUDF::new_from_impl(SingleValue { signature: Signature::any(1, Volatility::Immutable) }))
});

/// An aggregate: `value` in the only row, NULL if there is no row, and an error if there are several.
pub fn single_value(value: Expr) -> Expr {
    FUNCTION.call(vec![value])
}

pub(crate) fn more_than_one_row() -> Error {
    Error::cardinality("more than one row returned by a subquery used as an expression")
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SingleValue {
    signature: Signature,
}

impl AggregateUDFImpl for SingleValue {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let [value] = take_function_args(NAME, arguments)?;
        Ok(value.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field =
            |part, data_type| Arc::new(Field::new(format_state_name(args.name, part), data_type, true));
        Ok(vec![field("value", args.return_type().clone()), field("seen", DataType::Boolean)])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Slot { value: ScalarValue::try_new_null(args.return_type())?, seen: false }))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

#[derive(Debug)]
struct Slot {
    value: ScalarValue,
    seen: bool,
}

impl Slot {
    fn fill(&mut self, values: &ArrayRef, row: usize) -> Result<()> {
        if std::mem::replace(&mut self.seen, true) {
            return Err(more_than_one_row().into());
        }
        self.value = ScalarValue::try_from_array(values, row)?.compacted();
        Ok(())
    }
}

impl Accumulator for Slot {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let [values] = take_function_args(NAME, arguments)?;
        (0..values.len()).try_for_each(|row| self.fill(values, row))
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let [values, seen] = take_function_args(NAME, states)?;
        let mut filled = as_boolean_array(seen)?.iter().enumerate().filter(|(_, seen)| *seen == Some(true));
        filled.try_for_each(|(row, _)| self.fill(values, row))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.value.clone(), self.seen.into()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.value.clone())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.value.size()
    }
}

#[cfg(test)]
mod tests {
    use linn_common::ErrorKind;

    use super::*;

    /// The result when each of `parts` is aggregated by itself and the states are merged.
    fn merged(parts: &[&[Option<i32>]]) -> Result<ScalarValue, Error> {
        let empty = || Slot { value: ScalarValue::Int32(None), seen: false };
        let mut whole = empty();
        for rows in parts {
            let mut part = empty();
            part.update_batch(&[Arc::new(arrow::array::Int32Array::from(rows.to_vec()))])?;
            whole
                .merge_batch(&part.state()?.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>>>()?)?;
        }
        Ok(whole.evaluate()?)
    }

    #[test]
    fn a_second_row_is_an_error_wherever_it_is() {
        assert_eq!(merged(&[&[], &[]]).unwrap(), ScalarValue::Int32(None));
        assert_eq!(merged(&[&[], &[Some(7)], &[]]).unwrap(), ScalarValue::Int32(Some(7)));
        assert_eq!(merged(&[&[Some(7), Some(7)]]).unwrap_err().kind, ErrorKind::Cardinality);
        assert_eq!(merged(&[&[None], &[None]]).unwrap_err().kind, ErrorKind::Cardinality);
    }
}

//! Computes the finest grouping set first, so that its groups are copied for the other sets, and not every row.
//!
//! That is done where one set has all the keys, as in ROLLUP and CUBE. Its groups are then part of the result in
//! any case, so the extra step is never larger than the result, and a sum that overflows in it would overflow anyway.

use arrow::datatypes::DataType;
use datafusion::logical_expr::registry::FunctionRegistry;
use datafusion::logical_expr::{cast, lit, when};
use linn_common::Result;
use linn_functions::registry;

use super::binder::Binder;
use crate::algebra::{ColumnId, Expr, Rel};

type Items = Vec<(ColumnId, Expr)>;

/// Aggregate functions in three steps.
#[derive(Default)]
pub(super) struct Steps {
    /// Over the rows, grouped by all keys.
    finest: Items,
    /// Over those groups, once for each set.
    pub merges: Items,
    /// The original functions' values, from the merged ones.
    results: Items,
}

impl Steps {
    pub fn below(&mut self, input: Rel, keys: &[ColumnId]) -> Rel {
        let functions = std::mem::take(&mut self.finest);
        Rel::Aggregate { input: Box::new(input), keys: keys.to_vec(), functions }
    }

    pub fn above(self, merged: Rel, keys: &[ColumnId]) -> Rel {
        let items = keys.iter().map(|id| (*id, id.expr())).chain(self.results).collect();
        Rel::Project { input: Box::new(merged), items }
    }
}

impl Binder<'_> {
    /// `None` if one of the functions cannot be put together from its results for parts of a group.
    pub fn in_steps(&mut self, functions: &[(ColumnId, Expr)]) -> Result<Option<Steps>> {
        let mut steps = Steps::default();
        for (id, function) in functions {
            let Expr::AggregateFunction(call) = function else { return Ok(None) };
            let [argument] = call.params.args.as_slice() else { return Ok(None) };
            if call.params.distinct || !call.params.order_by.is_empty() {
                return Ok(None);
            }
            let argument_type = self.columns.type_of(argument)?;
            let mut merged = |first: &str, argument: Expr, then: &str| -> Result<Expr> {
                let mut part = call.clone();
                (part.func, part.params.args) = (registry().udaf(first)?, vec![argument]);
                let part = Expr::AggregateFunction(part);
                let part_id = self.retyped(*id, self.columns.type_of(&part)?);
                let merged_id = self.columns.add_like(part_id);
                steps.finest.push((part_id, part));
                steps.merges.push((merged_id, registry().udaf(then)?.call(vec![part_id.expr()])));
                Ok(merged_id.expr())
            };
            let result = match call.func.name() {
                name @ ("sum" | "min" | "max") => merged(name, argument.clone(), name)?,
                "count" => {
                    let count = merged("count", argument.clone(), "sum")?;
                    when(count.clone().is_not_null(), count).otherwise(lit(0_i64))?
                }
                // The sum and the count would each draw their own rows.
                "avg" if call.params.filter.as_ref().is_some_and(|filter| filter.is_volatile()) => {
                    return Ok(None);
                }
                "avg" => {
                    let Some(addend) = addend(argument, &argument_type) else { return Ok(None) };
                    // The sum is NULL wherever the count is zero.
                    let (sum, count) =
                        (merged("sum", addend, "sum")?, merged("count", argument.clone(), "sum")?);
                    cast(sum, DataType::Float64) / cast(count, DataType::Float64)
                }
                _ => return Ok(None),
            };
            steps.results.push((*id, result));
        }
        Ok(Some(steps))
    }
}

/// The argument of `avg`, in a type whose sum cannot overflow.
fn addend(argument: &Expr, data_type: &DataType) -> Option<Expr> {
    match data_type {
        // It is evaluated twice, for the sum and for the count.
        _ if argument.is_volatile() => None,
        DataType::Float64 | DataType::Decimal128(..=24, _) => Some(argument.clone()),
        DataType::Int64 => Some(cast(argument.clone(), DataType::Decimal128(20, 0))),
        _ => None,
    }
}

//! `count(DISTINCT x)` becomes a grouping by `x` and then a plain count, both of which spread over all tasks.
//!
//! Other functions beside it are computed in both steps, if they can be: a sum of sums, a sum of counts. Wrong
//! for DISTINCT over two different arguments, since the distinct pairs repeat the values of each.

use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{DistinctHandling, lit};
use linn_common::Result;
use linn_functions::registry;

use crate::algebra::{Expr, Rel};
use crate::normalize::build::{Item, aggregate, column_for, extend};
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;
use crate::normalize::scalar::or_else;

pub fn apply(rel: &mut Rel, cx: &mut Context) -> Result<()> {
    let Rel::Aggregate { input, keys, functions } = rel else { return Ok(()) };
    for call in calls(functions).filter(|call| call.func.distinct_handling() == DistinctHandling::Insensitive)
    {
        call.params.distinct = false;
    }
    let Some(arguments) =
        calls(functions).find(|call| call.params.distinct).map(|call| call.params.args.clone())
    else {
        return Ok(());
    };
    if arguments.iter().any(Expr::is_volatile) || !calls(functions).all(|call| can_be_split(call, &arguments))
    {
        return Ok(());
    }

    let (mut computed, mut first_keys, mut values) = (Vec::new(), keys.clone(), Vec::new());
    for argument in arguments {
        // A constant argument, such as a separator, must stay one.
        if argument.as_literal().is_some() && !values.is_empty() {
            values.push(argument);
            continue;
        }
        let id = column_for(argument, &mut computed, &mut cx.columns)?;
        first_keys.extend((!first_keys.contains(&id)).then_some(id));
        values.push(id.expr());
    }
    let (mut first, mut counts) = (Vec::new(), Vec::new());
    for (id, function) in functions.iter_mut() {
        let Expr::AggregateFunction(call) = function else { continue };
        if call.params.distinct {
            call.params.distinct = false;
            call.params.args.clone_from(&values);
            continue;
        }
        let is_count = call.func.name() == "count";
        let again = if is_count { registry().udaf("sum")? } else { call.func.clone() };
        let partial = cx.columns.add_like(*id);
        first.push((partial, std::mem::replace(function, again.call(vec![partial.expr()]))));
        if is_count && keys.is_empty() {
            let total = cx.columns.add_like(*id);
            counts.push((std::mem::replace(id, total), or_else(total, lit(0_i64))));
        }
    }
    **input = aggregate(extend(input.take(), computed), first_keys, first);
    *rel = extend(rel.take(), counts);
    cx.fire(Rule::SplitDistinct);
    Ok(())
}

fn calls(functions: &mut [Item]) -> impl Iterator<Item = &mut AggregateFunction> {
    functions.iter_mut().filter_map(|(_, function)| match function {
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    })
}

fn can_be_split(call: &AggregateFunction, distinct_arguments: &[Expr]) -> bool {
    let params = &call.params;
    if params.distinct {
        params.args == distinct_arguments && params.filter.is_none() && params.order_by.is_empty()
    } else {
        matches!(call.func.name(), "count" | "sum" | "min" | "max")
    }
}

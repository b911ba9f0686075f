//! A scalar subquery becomes a lateral join with a subquery of at most one row.
//!
//! One that may have more gets an aggregate that checks. If it is correlated, the aggregate only counts and
//! the check comes after the join. Checking earlier would be wrong: `(SELECT name FROM d WHERE d.id = t.id)`
//! is grouped by `d.id`, and two rows under an id that `t` lacks are no error.

use datafusion::functions_aggregate::expr_fn::{first_value, min};
use linn_common::Result;
use linn_functions::{only_row, single_value};

use super::correlation;
use crate::algebra::{ApplyKind, ColumnId, ColumnSet, Rel};
use crate::normalize::build::{self, aggregate, extend, item};
use crate::normalize::context::Context;
use crate::normalize::facts::is_unique;
use crate::normalize::rule::Rule;
use crate::normalize::scalar::count_rows;

pub fn apply(input: Rel, subquery: Rel, value: ColumnId, result: ColumnId, cx: &mut Context) -> Result<Rel> {
    cx.fire(Rule::ScalarToLateral);
    let (subquery, value) = if is_unique(&subquery, &ColumnSet::new()) {
        (subquery, value.expr())
    } else if correlation(&input, &subquery).is_empty() {
        let only = cx.columns.add_like(value);
        (aggregate(subquery, vec![], vec![(only, single_value(value.expr()))]), only.expr())
    } else {
        let is_ordered =
            cx.columns.data_type(value).is_primitive() || cx.columns.data_type(value).is_string();
        let any = if is_ordered { min(value.expr()) } else { first_value(value.expr(), vec![]) };
        let (any, rows) = ((cx.columns.add_like(value), any), item(count_rows(), &mut cx.columns)?);
        let checked = only_row(any.0.expr(), rows.0.expr());
        (aggregate(subquery, vec![], vec![any, rows]), checked)
    };
    Ok(extend(build::apply(ApplyKind::Lateral { outer: true }, input, subquery), vec![(result, value)]))
}

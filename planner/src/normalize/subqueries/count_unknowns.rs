//! The three-valued `x op ANY (SELECT v ...)`, with no special join.
//!
//! It is true if some row matches. Otherwise it is NULL if some comparison is, which takes no second join to
//! know: either `x` is NULL and the subquery has a row, or some `v` is NULL.
//!
//! ```text
//! matched OR (NULL AND ((x IS NULL AND count(*) > 0) OR count(*) > count(v)))
//! ```
//!
//! Under `NOT IN` this simplifies to an anti join and a condition on the counts. The counts are of the whole
//! subquery, so the anti join can be split over tasks in any way.
//!
//! Wrong for rows of several values: `(1, 2) IN (SELECT 3, NULL)` is false in spite of the NULL. There a second
//! join looks for a row that cannot be ruled out.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::bool_and_or::bool_or;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Operator, binary_expr, lit};
use linn_common::Result;

use super::correlation;
use crate::algebra::{ApplyKind, ColumnId, Expr, Rel};
use crate::normalize::build::{self, aggregate, column_for, extend, filter, item};
use crate::normalize::context::Context;
use crate::normalize::copy::{copy, twin};
use crate::normalize::facts::{is_repeatable, reads_enclosing_recursion};
use crate::normalize::rule::Rule;
use crate::normalize::scalar::{chain, count_rows};

const LATERAL: ApplyKind = ApplyKind::Lateral { outer: false };

/// `operands op values`, for one row of the subquery.
pub struct Test {
    pub op: Operator,
    pub operands: Vec<Expr>,
    pub values: Vec<ColumnId>,
}

impl Test {
    pub fn comparisons(&self) -> Vec<Expr> {
        let pairs = self.operands.iter().zip(&self.values);
        pairs.map(|(operand, value)| binary_expr(operand.clone(), self.op, value.expr())).collect()
    }
}

pub fn apply(
    input: Rel,
    mut subquery: Rel,
    mut test: Test,
    result: ColumnId,
    cx: &mut Context,
) -> Result<Rel> {
    cx.fire(Rule::CountUnknowns);
    let mut drawn_once = Vec::new();
    for operand in test.operands.iter_mut().filter(|operand| operand.is_volatile()) {
        *operand = column_for(std::mem::take(operand), &mut drawn_once, &mut cx.columns)?.expr();
    }
    let input = extend(input, drawn_once);

    let (again, renames) = if is_repeatable(&subquery, &cx.columns) {
        copy(&subquery, cx)?
    } else if correlation(&input, &subquery).is_empty() && !reads_enclosing_recursion(&subquery) {
        twin(&mut subquery, cx)?
    } else {
        return in_one_run(input, subquery, &test, result, cx);
    };
    let matched = cx.columns.add("matched", DataType::Boolean);
    let rel =
        build::apply(ApplyKind::Exists { result: matched }, input, filter(subquery, test.comparisons()));

    // A lateral subquery can output a column of the outer row, and that has no copy.
    test.values.iter_mut().for_each(|id| *id = renames.get(id).copied().unwrap_or(*id));
    let (rel, unknown) = if let ([operand], [value]) = (&test.operands[..], &test.values[..]) {
        let counts = vec![item(count_rows(), &mut cx.columns)?, item(count(value.expr()), &mut cx.columns)?];
        let (rows, values) = (counts[0].0.expr(), counts[1].0.expr());
        let unknown = operand.clone().is_null().and(rows.clone().gt(lit(0_i64))).or(rows.gt(values));
        (build::apply(LATERAL, rel, aggregate(again, vec![], counts)), unknown)
    } else {
        let possible = cx.columns.add("possible", DataType::Boolean);
        let not_ruled_out = test.comparisons().into_iter().map(Expr::is_not_false).collect();
        (
            build::apply(ApplyKind::Exists { result: possible }, rel, filter(again, not_ruled_out)),
            possible.expr(),
        )
    };
    Ok(extend(rel, vec![(result, three_valued(matched.expr(), unknown))]))
}

/// For a subquery that can be neither run twice nor shared: compares every pair, and aggregates the outcomes.
fn in_one_run(input: Rel, subquery: Rel, test: &Test, result: ColumnId, cx: &mut Context) -> Result<Rel> {
    let outcome = chain(test.comparisons(), Operator::And);
    let matched = item(bool_or(outcome.clone()), &mut cx.columns)?;
    let unknown = item(bool_or(outcome.is_null()), &mut cx.columns)?;
    let value = three_valued(matched.0.expr().is_true(), unknown.0.expr().is_true());
    let rel = build::apply(LATERAL, input, aggregate(subquery, vec![], vec![matched, unknown]));
    Ok(extend(rel, vec![(result, value)]))
}

fn three_valued(matched: Expr, unknown: Expr) -> Expr {
    matched.or(unknown.and(lit(ScalarValue::Boolean(None))))
}

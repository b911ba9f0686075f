//! `x IN (SELECT v ...)` becomes `EXISTS (SELECT ... WHERE x = v)`, and likewise any other `op ANY`.
//!
//! EXISTS is false where IN is NULL. That makes no difference to a WHERE that reaches it through AND and OR,
//! nor where neither side can be NULL. Anywhere else it is wrong: `1 NOT IN (SELECT NULL)` is not true.

use datafusion::logical_expr::{BinaryExpr, Operator};
use linn_common::Result;

use super::count_unknowns::Test;
use crate::algebra::{ApplyKind, ColumnSet, Expr, Rel, columns_of};
use crate::normalize::build::{filter, passes};
use crate::normalize::context::Context;
use crate::normalize::facts::not_null;
use crate::normalize::nulls::is_never_null;
use crate::normalize::rule::Rule;

pub fn apply(rel: &mut Rel, wanted: &ColumnSet, cx: &mut Context) -> Result<()> {
    if !rel.nodes().any(|node| matches!(node, Rel::Apply { kind: ApplyKind::Any { .. }, .. })) {
        return Ok(());
    }
    let tells_null_from_false: ColumnSet = rel.nodes().flat_map(read_exactly).chain(wanted.clone()).collect();
    rel.top_down(&mut |node| {
        let Rel::Apply { kind, input, subquery } = node else { return Ok(()) };
        let ApplyKind::Any { result, op, operands, values } = kind else { return Ok(()) };
        let is_two_valued = || {
            let (outer, inner) = (not_null(input), not_null(subquery));
            operands.iter().all(|operand| is_never_null(operand, &outer))
                && values.iter().all(|id| inner.contains(id))
        };
        if operands.iter().any(Expr::is_volatile)
            || (tells_null_from_false.contains(result) && !is_two_valued())
        {
            return Ok(());
        }
        let test = Test { op: *op, operands: std::mem::take(operands), values: std::mem::take(values) };
        **subquery = filter(subquery.take(), test.comparisons());
        *kind = ApplyKind::Exists { result: *result };
        cx.fire(Rule::AnyToExists);
        Ok(())
    })
}

/// The columns of which `node` wants to know more than whether they are true.
fn read_exactly(node: &Rel) -> ColumnSet {
    match node {
        Rel::Filter { conditions, .. } | Rel::Join { conditions, .. } => {
            conditions.iter().flat_map(read_beyond_truth).collect()
        }
        Rel::Project { items, .. } => {
            items.iter().filter(|item| !passes(item)).flat_map(|(_, expr)| columns_of(expr)).collect()
        }
        _ => node.reads(),
    }
}

fn read_beyond_truth(condition: &Expr) -> ColumnSet {
    match condition {
        Expr::Column(_) => ColumnSet::new(),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
            &read_beyond_truth(left) | &read_beyond_truth(right)
        }
        _ => columns_of(condition),
    }
}

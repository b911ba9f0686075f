//! What NULL does to an expression. Every answer errs towards "nothing is known".

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Operator};
use linn_common::Result;

use super::build::null_for;
use super::scalar::{for_each_node, simplify, substitute};
use crate::algebra::{ColumnId, ColumnSet, Columns, Expr, columns_of};

/// Functions that DataFusion does not declare strict, though any NULL argument makes them NULL.
const STRICT: &[&str] =
    &["btrim", "character_length", "date_part", "lower", "starts_with", "substr", "upper"];

/// Whether `node` is NULL whenever one of its operands is. In a list, only the value looked for counts.
pub(super) fn passes_null_on(node: &Expr) -> bool {
    match node {
        Expr::BinaryExpr(BinaryExpr { op, .. }) => op.returns_null_on_null(),
        Expr::InList(list) => !list.list.is_empty(),
        Expr::ScalarFunction(call) => call.func.is_strict() || STRICT.contains(&call.name()),
        Expr::Column(_) | Expr::Literal(..) | Expr::Like(_) | Expr::SimilarTo(_) => true,
        Expr::Not(_) | Expr::Negative(_) | Expr::Cast(_) | Expr::TryCast(_) => true,
        _ => false,
    }
}

/// The columns of which any one, being NULL, makes `expr` NULL.
pub(super) fn nulled_by(expr: &Expr) -> ColumnSet {
    let mut columns = ColumnSet::new();
    let walked = expr.apply(|node| {
        columns.extend(ColumnId::of(node));
        Ok(match node {
            _ if !passes_null_on(node) => TreeNodeRecursion::Jump,
            Expr::InList(list) => {
                columns.extend(nulled_by(&list.expr));
                TreeNodeRecursion::Jump
            }
            _ => TreeNodeRecursion::Continue,
        })
    });
    debug_assert!(walked.is_ok());
    columns
}

/// The columns that are not NULL in any row for which `condition` is true.
pub(super) fn required_by(condition: &Expr) -> ColumnSet {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            &required_by(left) | &required_by(right)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            &required_by(left) & &required_by(right)
        }
        Expr::IsNotNull(inner) | Expr::IsTrue(inner) | Expr::IsFalse(inner) => nulled_by(inner),
        _ => nulled_by(condition),
    }
}

/// Whether `condition` cannot be true when all of `nulls` are NULL, as an outer join makes them.
pub(super) fn rejects(condition: &Expr, nulls: &ColumnSet, columns: &Columns) -> Result<bool> {
    Ok(match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            rejects(left, nulls, columns)? || rejects(right, nulls, columns)?
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            rejects(left, nulls, columns)? && rejects(right, nulls, columns)?
        }
        _ => !required_by(condition).is_disjoint(nulls) || folds_to_untrue(condition, nulls, columns)?,
    })
}

/// Tries the NULLs out. That is what it takes to see through a CASE, as in `coalesce(n, 0) > 0`.
fn folds_to_untrue(condition: &Expr, nulls: &ColumnSet, columns: &Columns) -> Result<bool> {
    let mut has_case = false;
    for_each_node(condition, |node| has_case |= matches!(node, Expr::Case(_)));
    if !has_case || columns_of(condition).is_disjoint(nulls) {
        return Ok(false);
    }
    let tried = substitute(condition.clone(), |id| null_for(*nulls.get(&id)?, columns).ok())?;
    Ok(is_never_true(&simplify(tried, columns)?))
}

/// Whether `condition` is the constant false or NULL.
pub(super) fn is_never_true(condition: &Expr) -> bool {
    condition.as_literal().is_some_and(|value| *value != true.into())
}

/// Whether `expr` has a value whenever the columns `present` do.
pub(super) fn is_never_null(expr: &Expr, present: &ColumnSet) -> bool {
    match expr {
        Expr::Column(column) => ColumnId::named(column).is_some_and(|id| present.contains(&id)),
        Expr::Literal(value, _) => !value.is_null(),
        Expr::Cast(cast) => is_never_null(&cast.expr, present),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Plus | Operator::Minus | Operator::Multiply,
            right,
        }) => is_never_null(left, present) && is_never_null(right, present),
        Expr::AggregateFunction(call) => call.func.name() == "count",
        _ => false,
    }
}

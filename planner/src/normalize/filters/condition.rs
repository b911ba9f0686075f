//! Conjuncts, and how freely each may move.

use std::collections::HashSet;

use datafusion::logical_expr::utils::{split_binary_owned, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Operator, lit};
use linn_common::Result;
use linn_functions::can_fail;

use super::factor_or;
use crate::algebra::{ColumnSet, Columns, Expr, columns_of};
use crate::normalize::context::Context;
use crate::normalize::nulls::is_never_true;
use crate::normalize::scalar::{chain, simplify};

#[derive(Clone, Debug)]
pub struct Condition {
    pub expr: Expr,
    pub columns: ColumnSet,
    pub freedom: Freedom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freedom {
    /// It may run on any rows, any number of times.
    Free,
    /// It can fail, so it must not run on rows that something else would have kept from it.
    Guarded,
    /// It is volatile, and runs exactly where it was written.
    Fixed,
}

impl Condition {
    pub fn new(expr: Expr, columns: &Columns) -> Self {
        let freedom = match () {
            () if expr.is_volatile() => Freedom::Fixed,
            () if can_fail(&expr, columns) => Freedom::Guarded,
            () => Freedom::Free,
        };
        Self { columns: columns_of(&expr), expr, freedom }
    }

    pub fn all(conjuncts: Vec<Expr>, columns: &Columns) -> Vec<Self> {
        conjuncts.into_iter().map(|expr| Self::new(expr, columns)).collect()
    }

    pub fn is_free(&self) -> bool {
        self.freedom == Freedom::Free
    }
}

/// Takes out the conditions that `fit` below an operator. A guarded one goes only if no other stays behind,
/// since that one may be its guard.
pub fn take_fitting(conditions: &mut Vec<Condition>, fits: impl Fn(&Condition) -> bool) -> Vec<Condition> {
    if conditions.iter().all(|condition| condition.freedom != Freedom::Fixed && fits(condition)) {
        return std::mem::take(conditions);
    }
    conditions.extract_if(.., |condition| condition.is_free() && fits(condition)).collect()
}

/// The conditions in the order in which they are to run, each once.
pub fn in_order(mut conditions: Vec<Condition>) -> Vec<Expr> {
    conditions.sort_by_key(|condition| !condition.is_free());
    let mut seen = HashSet::new();
    let is_new: Vec<_> =
        conditions.iter().map(|one| one.freedom == Freedom::Fixed || seen.insert(&one.expr)).collect();
    conditions
        .into_iter()
        .zip(is_new)
        .filter_map(|(condition, is_new)| is_new.then_some(condition.expr))
        .collect()
}

/// Simplifies a condition, of which only the truth matters, and splits it at its ANDs.
pub fn conjuncts(condition: Expr, cx: &mut Context) -> Result<Vec<Expr>> {
    let mut found = Vec::new();
    for written in split_conjunction_owned(condition) {
        for factor in factor_or::apply(written, cx) {
            found.extend(split_conjunction_owned(by_truth(simplify(factor, &cx.columns)?)));
        }
    }
    found.retain(|conjunct| *conjunct != lit(true));
    Ok(found)
}

/// Drops what only tells NULL from false.
fn by_truth(condition: Expr) -> Expr {
    match condition {
        Expr::IsTrue(inner) => by_truth(*inner),
        Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
            let mut operands: Vec<_> = split_binary_owned(condition, op).into_iter().map(by_truth).collect();
            if op == Operator::And && operands.iter().any(is_never_true) {
                return lit(false);
            }
            operands.retain(|operand| !is_never_true(operand));
            chain(operands, op)
        }
        _ if is_never_true(&condition) => lit(false),
        _ => condition,
    }
}

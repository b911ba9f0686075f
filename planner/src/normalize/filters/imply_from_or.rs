//! Derives, from an OR that cannot move down, a weaker one that can.
//!
//! `(a.x = 1 AND b.y = 2) OR (a.x = 3 AND b.y = 4)` implies `a.x = 1 OR a.x = 3`, which `a`'s scan can apply.
//! The original stays. Wrong if one branch says nothing of `a`, as in `a.x = 1 OR b.y = 4`.

use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{BinaryExpr, Operator};
use itertools::Itertools;
use linn_common::Result;

use super::Pusher;
use super::condition::{Condition, conjuncts};
use crate::algebra::{ColumnSet, Columns, Expr};
use crate::normalize::rule::Rule;
use crate::normalize::scalar::chain;

impl Pusher<'_> {
    /// What the ORs among `conditions` imply about each of the `targets` alone.
    pub fn implied(
        &mut self,
        conditions: &[Condition],
        targets: impl FnOnce() -> Vec<ColumnSet>,
    ) -> Result<Vec<Condition>> {
        let is_or =
            |one: &&Condition| matches!(one.expr, Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }));
        let mut implied = Vec::new();
        if !self.first || !conditions.iter().any(|one| is_or(&one)) {
            return Ok(implied);
        }
        for target in targets() {
            for or in conditions.iter().filter(is_or).filter(|or| !or.columns.is_disjoint(&target)) {
                if let Some(weaker) = weaken(&or.expr, &target, &self.cx.columns) {
                    self.cx.fire(Rule::ImplyFromOr);
                    implied.extend(Condition::all(conjuncts(weaker, self.cx)?, &self.cx.columns));
                }
            }
        }
        Ok(implied)
    }
}

/// A condition on `target` alone that is true whenever `expr` is.
fn weaken(expr: &Expr, target: &ColumnSet, columns: &Columns) -> Option<Expr> {
    let Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) = expr else {
        let leaf = Condition::new(expr.clone(), columns);
        return (leaf.is_free() && leaf.columns.is_subset(target)).then_some(leaf.expr);
    };
    let parts = split_binary(expr, *op).into_iter().map(|part| weaken(part, target, columns));
    let parts: Vec<_> =
        if *op == Operator::Or { parts.collect::<Option<_>>()? } else { parts.flatten().collect() };
    (!parts.is_empty()).then(|| chain(parts.into_iter().unique().collect(), *op))
}

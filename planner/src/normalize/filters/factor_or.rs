//! `(a AND b) OR (a AND c)` becomes `a AND (b OR c)`, so that `a` can be a join's key or reach a scan.
//!
//! Wrong for a volatile `a`, whose two draws may differ, and for one that can fail and that `b` may guard.

use std::collections::HashSet;

use datafusion::logical_expr::Operator;
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use linn_functions::can_fail;

use crate::algebra::Expr;
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;
use crate::normalize::scalar::chain;

/// Conditions that together say the same as `condition`.
pub fn apply(condition: Expr, cx: &mut Context) -> Vec<Expr> {
    let branches: Vec<_> =
        split_binary(&condition, Operator::Or).into_iter().map(split_conjunction).collect();
    let [first, others @ ..] = &branches[..] else { return vec![condition] };
    if others.is_empty() {
        return vec![condition];
    }
    let mut common = first.clone();
    for branch in others {
        let branch: HashSet<_> = branch.iter().collect();
        common.retain(|factor| branch.contains(factor));
    }
    common.retain(|factor| !factor.is_volatile() && !can_fail(factor, &cx.columns));
    if common.is_empty() {
        return vec![condition];
    }
    cx.fire(Rule::FactorOr);
    let rest = |branch: &Vec<&Expr>| {
        chain(branch.iter().filter(|part| !common.contains(part)).copied().cloned().collect(), Operator::And)
    };
    let rest = chain(branches.iter().map(rest).collect(), Operator::Or);
    common.into_iter().cloned().chain([rest]).collect()
}

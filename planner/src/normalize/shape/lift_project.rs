//! Moves a `Project` from between two joins to above them, so that the search can reorder them together.
//!
//! Wrong on a side that the join pads: in `a LEFT JOIN (SELECT 1 AS one FROM b, c)`, `one` is NULL where
//! nothing matches. Wrong too for a volatile expression, which would be drawn anew for each match.

use std::collections::HashMap;

use linn_common::Result;
use linn_functions::can_fail;

use crate::algebra::{ColumnId, Expr, JoinKind, Rel, columns_of};
use crate::normalize::build::{Item, extend, passes};
use crate::normalize::context::Context;
use crate::normalize::filters::conjuncts;
use crate::normalize::rule::Rule;
use crate::normalize::scalar::{size, substitute};

/// The most nodes of an expression that is worth computing both in a join's condition and above the join.
const CHEAP: usize = 8;

pub fn apply(rel: &mut Rel, cx: &mut Context) -> Result<()> {
    let Rel::Join { kind, left, right, conditions } = rel else { return Ok(()) };
    let mut lifted = Vec::new();
    if *kind != JoinKind::Full {
        lifted.extend(lift(left, conditions, cx)?);
    }
    if *kind == JoinKind::Inner {
        lifted.extend(lift(right, conditions, cx)?);
    }
    *rel = extend(rel.take(), lifted);
    Ok(())
}

/// Removes the `Project` at the top of `side`, if it may, and returns what that computed.
fn lift(side: &mut Rel, conditions: &mut Vec<Expr>, cx: &mut Context) -> Result<Vec<Item>> {
    let Rel::Project { input, items } = side else { return Ok(vec![]) };
    if !matches!(**input, Rel::Join { .. }) || items.iter().any(|(_, expr)| expr.is_volatile()) {
        return Ok(vec![]);
    }
    let computed: HashMap<ColumnId, &Expr> =
        items.iter().filter(|item| !passes(item)).map(|(id, expr)| (*id, expr)).collect();
    let mut read = conditions.iter().flat_map(columns_of).filter_map(|id| computed.get(&id));
    if read.any(|expr| size(expr) > CHEAP || can_fail(expr, &cx.columns)) {
        return Ok(vec![]);
    }
    for condition in std::mem::take(conditions) {
        if columns_of(&condition).iter().any(|id| computed.contains_key(id)) {
            conditions
                .extend(conjuncts(substitute(condition, |id| computed.get(&id).copied().cloned())?, cx)?);
        } else {
            conditions.push(condition);
        }
    }
    let lifted = items.extract_if(.., |item| !passes(item)).collect();
    *side = input.take();
    cx.fire(Rule::LiftProject);
    Ok(lifted)
}

//! Two `Project`s become one.
//!
//! Wrong if the upper one reads a volatile column twice, since `r - r` is 0 and `random() - random()` is not.
//! Any other expression read twice would be computed twice, so that is left alone too.

use std::collections::HashMap;

use linn_common::Result;

use crate::algebra::{ColumnId, Expr, Rel};
use crate::normalize::build::passes;
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;
use crate::normalize::scalar::{for_each_node, is_trivial, simplify, substitute};

pub fn apply(rel: &mut Rel, cx: &mut Context) -> Result<()> {
    let Rel::Project { input, items } = rel else { return Ok(()) };
    let Rel::Project { input: below, items: lower } = input.as_mut() else { return Ok(()) };
    let computed: HashMap<ColumnId, &Expr> =
        lower.iter().filter(|item| !passes(item)).map(|(id, expr)| (*id, expr)).collect();
    let mut reads: HashMap<ColumnId, usize> = HashMap::new();
    for (_, expr) in items.iter() {
        for_each_node(expr, |node| {
            ColumnId::of(node).into_iter().for_each(|id| *reads.entry(id).or_default() += 1)
        });
    }
    if computed.iter().any(|(id, expr)| !is_trivial(expr) && reads.get(id) > Some(&1)) {
        return Ok(());
    }
    let has_constants = computed.values().any(|expr| expr.as_literal().is_some());
    for (_, expr) in items {
        let merged = substitute(std::mem::take(expr), |id| computed.get(&id).copied().cloned())?;
        *expr = if has_constants { simplify(merged, &cx.columns)? } else { merged };
    }
    **input = below.take();
    cx.fire(Rule::MergeProjects);
    Ok(())
}

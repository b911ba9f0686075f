//! An expression that a `Project` or an `Aggregate` has twice is computed once, in a `Project` below.
//!
//! Wrong if it is volatile, and wrong if every use is conditional: the `a / b` of
//! `CASE WHEN b <> 0 THEN a / b END` would run on all rows.

use std::collections::HashMap;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Operator};
use linn_common::Result;

use crate::algebra::{ColumnId, Expr, Rel};
use crate::normalize::build::{Item, item, pass, project};
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;
use crate::normalize::scalar::is_trivial;

/// How deep to look. Each level hashes all that is below it once more.
const DEEPEST: usize = 32;

#[derive(Default)]
struct Uses {
    count: usize,
    on_every_row: bool,
}

pub fn apply(rel: &mut Rel, cx: &mut Context) -> Result<()> {
    let (Rel::Project { items, .. } | Rel::Aggregate { functions: items, .. }) = rel else { return Ok(()) };
    let mut uses = HashMap::new();
    for (_, expr) in items.iter() {
        count(expr, true, 0, &mut uses)?;
    }
    let repeated =
        uses.into_iter().filter(|(expr, uses)| uses.count > 1 && uses.on_every_row && !expr.is_volatile());
    let mut repeated: HashMap<Expr, Option<ColumnId>> =
        repeated.map(|(expr, _)| (expr.clone(), None)).collect();
    if repeated.is_empty() {
        return Ok(());
    }

    let mut shared: Vec<Item> = Vec::new();
    for (_, expr) in items {
        let replaced = std::mem::take(expr).transform_down(|node| {
            let Some(column) = repeated.get_mut(&node) else { return Ok(Transformed::no(node)) };
            if column.is_none() {
                shared.push(item(node, &mut cx.columns)?);
            }
            Ok(Transformed::yes(column.get_or_insert(shared[shared.len() - 1].0).expr()))
        });
        *expr = replaced?.data;
    }
    let passed = rel.reads().into_iter().filter(|id| shared.iter().all(|(new, _)| new != id));
    let items = passed.map(pass).collect::<Vec<_>>().into_iter().chain(shared).collect();
    let input = rel.inputs_mut().swap_remove(0);
    *input = project(input.take(), items);
    cx.fire(Rule::ShareSubexpressions);
    Ok(())
}

fn count<'a>(
    expr: &'a Expr,
    on_every_row: bool,
    depth: usize,
    all: &mut HashMap<&'a Expr, Uses>,
) -> Result<()> {
    if is_trivial(expr) || matches!(expr, Expr::Lambda(_)) || depth == DEEPEST {
        return Ok(());
    }
    if !matches!(expr, Expr::AggregateFunction(_)) {
        let uses = all.entry(expr).or_default();
        uses.count += 1;
        uses.on_every_row |= on_every_row;
        // The parts of a repeated expression are computed once along with it.
        if uses.count > 1 {
            return Ok(());
        }
    }
    // Whether the first operand, and whether the others, run whenever `expr` does.
    let (first, others) = match expr {
        Expr::Case(_) | Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => {
            (true, false)
        }
        Expr::AggregateFunction(call) if call.params.filter.is_some() => (false, false),
        Expr::ScalarFunction(call) if call.func.short_circuits() => (false, false),
        _ => (true, true),
    };
    let mut always = first;
    expr.apply_children(|child| {
        count(child, on_every_row && std::mem::replace(&mut always, others), depth + 1, all)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

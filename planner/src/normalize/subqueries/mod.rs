//! Turns every dependent join into plain joins, after Neumann and Kemper's "Unnesting Arbitrary Queries".
//!
//! The four kinds of [`Rel::Apply`] come down to two, and those to joins:
//!
//! ```text
//! Any ── any_to_exists ──▶ Exists ── exists_to_mark ──▶ a mark join
//!  └──── count_unknowns ─▶ Exists and Lateral
//! Scalar ── scalar_to_lateral ──▶ Lateral ── hoist_from_lateral, lateral_to_join ──▶ an inner or left join
//! ```
//!
//! Both last steps ask [`decorrelate`] for a subquery that reads no outer column.
//!
//! The outermost apply goes first. So an apply's input never reads an enclosing query, and can be copied or
//! shared. A mark join under a plain `WHERE EXISTS` becomes a semi join later, when that filter reaches it.

mod any_to_exists;
mod count_unknowns;
mod decorrelate;
mod exists_to_mark;
mod group_by_correlation;
mod hoist_from_lateral;
mod join_domain;
mod lateral_to_join;
mod number_rows_for_limit;
mod scalar_to_lateral;

use linn_common::Result;

use super::build::output_set;
use super::context::Context;
use super::filters::conjuncts;
use super::scalar::simplify;
use crate::algebra::{ApplyKind, ColumnSet, Rel};

/// Simplifies the expressions of `root` and of the shared CTEs, and removes their applies.
pub(super) fn unnest(root: &mut Rel, wanted: &ColumnSet, cx: &mut Context) -> Result<()> {
    let bound = cx.ctes.len();
    prepare(root, wanted, cx)?;
    remove_applies(root, cx)?;
    // The list grows as inputs are shared, and those come from trees that are already prepared.
    let mut next = 0;
    while let Some(cte) = cx.ctes.get_mut(next) {
        let mut rel = cte.rel.take();
        if next < bound {
            let wanted = output_set(&rel);
            prepare(&mut rel, &wanted, cx)?;
        }
        remove_applies(&mut rel, cx)?;
        cx.ctes[next].rel = rel;
        next += 1;
    }
    Ok(())
}

fn prepare(rel: &mut Rel, wanted: &ColumnSet, cx: &mut Context) -> Result<()> {
    rel.top_down(&mut |node| {
        if let Rel::Filter { conditions, .. } | Rel::Join { conditions, .. } = node {
            for condition in std::mem::take(conditions) {
                conditions.extend(conjuncts(condition, cx)?);
            }
        } else {
            for expr in node.expressions_mut() {
                *expr = simplify(std::mem::take(expr), &cx.columns)?;
            }
        }
        Ok(())
    })?;
    any_to_exists::apply(rel, wanted, cx)
}

fn remove_applies(rel: &mut Rel, cx: &mut Context) -> Result<()> {
    rel.top_down(&mut |node| {
        while let Rel::Apply { kind, input, subquery } = node {
            let (input, subquery) = (input.take(), subquery.take());
            *node = match kind.clone() {
                ApplyKind::Any { result, op, operands, values } => {
                    let test = count_unknowns::Test { op, operands, values };
                    count_unknowns::apply(input, subquery, test, result, cx)?
                }
                ApplyKind::Scalar { result, value } => {
                    scalar_to_lateral::apply(input, subquery, value, result, cx)?
                }
                ApplyKind::Exists { result } => exists_to_mark::apply(input, subquery, result, cx)?,
                ApplyKind::Lateral { outer } => lateral_to_join::apply(input, subquery, outer, cx)?,
            };
        }
        Ok(())
    })
}

/// The columns of `input` that `subquery` reads.
fn correlation(input: &Rel, subquery: &Rel) -> ColumnSet {
    let offered = output_set(input);
    subquery.nodes().flat_map(Rel::reads).filter(|id| offered.contains(id)).collect()
}

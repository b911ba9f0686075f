//! An operator over a relation that is known to be empty is worked out now.
//!
//! Most are empty in turn. That would be wrong for an aggregate without keys, which still has its one row, and
//! for a join that keeps the unmatched rows of its other side.

use datafusion::logical_expr::lit;
use linn_common::Result;

use crate::algebra::{JoinKind, Rel};
use crate::normalize::build::{empty, extend, nulls_for, project};
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;

pub fn apply(rel: &mut Rel, cx: &mut Context) -> Result<()> {
    if !rel.inputs().into_iter().any(is_empty) && !matches!(rel, Rel::Limit { fetch: Some(0), .. }) {
        return Ok(());
    }
    match rel {
        Rel::Aggregate { keys, .. } if keys.is_empty() => return Ok(()),
        Rel::Recursive { seed, .. } if !is_empty(&seed.0) => return Ok(()),
        Rel::Union { columns, inputs } if !inputs.iter().all(|(input, _)| is_empty(input)) => {
            inputs.retain(|(input, _)| !is_empty(input));
            if let [(only, own)] = &mut inputs[..] {
                *rel = project(
                    only.take(),
                    columns.iter().zip(own).map(|(id, own)| (*id, own.expr())).collect(),
                );
            }
        }
        Rel::Join { kind: JoinKind::Full, left, right, .. } if is_empty(left) => {
            *rel = extend(right.take(), nulls_for(left, &cx.columns)?);
        }
        Rel::Join { kind, left, right, .. } if !is_empty(left) => {
            *rel = match *kind {
                JoinKind::Left | JoinKind::Full => extend(left.take(), nulls_for(right, &cx.columns)?),
                JoinKind::Mark(mark) => extend(left.take(), vec![(mark, lit(false))]),
                JoinKind::Anti => left.take(),
                JoinKind::Inner | JoinKind::Semi => empty(rel.output()),
            };
        }
        _ => *rel = empty(rel.output()),
    }
    cx.fire(Rule::PropagateEmpty);
    Ok(())
}

fn is_empty(rel: &Rel) -> bool {
    matches!(rel, Rel::Values { rows, .. } if rows.is_empty())
}

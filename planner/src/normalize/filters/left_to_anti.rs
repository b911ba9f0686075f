//! `a LEFT JOIN b ON a.k = b.k WHERE b.k IS NULL` wants the rows without a match: an anti join.
//!
//! Wrong for a column that can be NULL in a row that does match.

use linn_common::Result;

use super::condition::Condition;
use crate::algebra::{ColumnId, Expr, JoinKind, Rel};
use crate::normalize::build::{extend, nulls_for};
use crate::normalize::context::Context;
use crate::normalize::facts::not_null;
use crate::normalize::nulls::required_by;
use crate::normalize::rule::Rule;

pub fn apply(rel: &mut Rel, above: &[Condition], cx: &mut Context) -> Result<()> {
    let Rel::Join { kind: kind @ JoinKind::Left, right, conditions, .. } = rel else { return Ok(()) };
    let mut wanted_null = above.iter().filter_map(|condition| match &condition.expr {
        Expr::IsNull(operand) => ColumnId::of(operand),
        _ => None,
    });
    let shows_a_match = |id: ColumnId| {
        right.output().contains(&id)
            && (conditions.iter().any(|on| required_by(on).contains(&id)) || not_null(right).contains(&id))
    };
    if wanted_null.any(shows_a_match) {
        let padding = nulls_for(right, &cx.columns)?;
        *kind = JoinKind::Anti;
        *rel = extend(rel.take(), padding);
        cx.fire(Rule::LeftToAnti);
    }
    Ok(())
}

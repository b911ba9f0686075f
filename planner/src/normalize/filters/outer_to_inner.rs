//! An outer join need not make the rows that it pads with NULLs if a condition above drops them all.
//!
//! A left join becomes inner, and a full join left or inner. Wrong for a condition that NULLs can pass, such as
//! `b.x > 1 OR a.y > 1` or `coalesce(b.x, 2) > 1`.

use linn_common::Result;

use super::condition::{Condition, Freedom};
use crate::algebra::{ColumnSet, JoinKind, Rel};
use crate::normalize::build::output_set;
use crate::normalize::context::Context;
use crate::normalize::nulls::rejects;
use crate::normalize::rule::Rule;

pub fn apply(rel: &mut Rel, above: &[Condition], required: &ColumnSet, cx: &mut Context) -> Result<()> {
    let Rel::Join { kind: kind @ (JoinKind::Left | JoinKind::Full), left, right, .. } = rel else {
        return Ok(());
    };
    let must_be_there = |side: &Rel| -> Result<bool> {
        let padded = output_set(side);
        let mut rejected = !required.is_disjoint(&padded);
        for condition in above.iter().filter(|condition| condition.freedom != Freedom::Fixed) {
            rejected = rejected || rejects(&condition.expr, &padded, &cx.columns)?;
        }
        Ok(rejected)
    };
    *kind = match (*kind == JoinKind::Left || must_be_there(left)?, must_be_there(right)?) {
        (true, true) => JoinKind::Inner,
        (true, false) if *kind == JoinKind::Full => JoinKind::Left,
        (false, true) => {
            std::mem::swap(left, right);
            JoinKind::Left
        }
        _ => return Ok(()),
    };
    cx.fire(Rule::OuterToInner);
    Ok(())
}

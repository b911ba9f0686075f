//! A mark join whose mark must be true is a semi join, and one whose mark must be false an anti join.
//!
//! Wrong if the mark is only one branch of an OR, since rows without a match may pass by the other.

use datafusion::logical_expr::lit;

use super::condition::Condition;
use crate::algebra::{JoinKind, Rel};
use crate::normalize::build::extend;
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;

pub fn apply(rel: &mut Rel, above: &[Condition], cx: &mut Context) {
    let Rel::Join { kind, .. } = rel else { return };
    let JoinKind::Mark(mark) = *kind else { return };
    let is_asked = |wanted| above.iter().any(|condition| condition.expr == wanted);
    let matched = match (is_asked(mark.expr()), is_asked(!mark.expr())) {
        (true, _) => true,
        (_, true) => false,
        _ => return,
    };
    *kind = if matched { JoinKind::Semi } else { JoinKind::Anti };
    *rel = extend(rel.take(), vec![(mark, lit(matched))]);
    cx.fire(Rule::MarkToSemi);
}

//! A join that keeps each left row exactly once, and whose added columns nobody reads, does nothing.
//!
//! Wrong for a left join that can match a row twice, since it repeats that row.

use crate::algebra::{ColumnId, ColumnSet, Expr, JoinKind, Rel, columns_of};
use crate::normalize::build::output_set;
use crate::normalize::context::Context;
use crate::normalize::facts::{has_exactly_one_row, is_unique};
use crate::normalize::rule::Rule;
use crate::normalize::scalar::equality;

/// Returns whether `rel` was such a join. `read` has every column that an operator above reads.
pub fn apply(rel: &mut Rel, read: &ColumnSet, cx: &mut Context) -> bool {
    let Rel::Join { kind, left, right, conditions } = rel else { return false };
    let is_unused = match kind {
        JoinKind::Mark(mark) => !read.contains(mark),
        JoinKind::Left => {
            let added = output_set(right);
            added.is_disjoint(read) && is_unique(right, &fixed_by_left_row(conditions, &added))
        }
        JoinKind::Inner => {
            conditions.is_empty() && has_exactly_one_row(right) && output_set(right).is_disjoint(read)
        }
        _ => false,
    };
    if is_unused {
        *rel = left.take();
        cx.fire(Rule::DropUnusedJoin);
    }
    is_unused
}

/// The `right` columns that have one value in all the matches of a left row.
fn fixed_by_left_row(conditions: &[Expr], right: &ColumnSet) -> ColumnSet {
    let sides = conditions.iter().filter_map(equality).flat_map(|(a, _, b)| [(a, b), (b, a)]);
    let fixed = sides.filter(|(_, value)| columns_of(value).is_disjoint(right) && !value.is_volatile());
    fixed.filter_map(|(column, _)| ColumnId::of(column)).collect()
}

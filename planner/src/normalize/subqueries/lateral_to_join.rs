//! A lateral join becomes an inner or left join, on the conditions that tied the subquery to the outer row.
//!
//! An outer one becomes inner if the subquery always has a row. Wrong for an aggregate with HAVING or GROUP BY,
//! which may have none.

use linn_common::Result;

use super::decorrelate::{Decorrelator, join_subquery};
use super::{correlation, group_by_correlation, hoist_from_lateral};
use crate::algebra::{JoinKind, Rel};
use crate::normalize::build::join;
use crate::normalize::context::Context;
use crate::normalize::facts::has_exactly_one_row;
use crate::normalize::rule::Rule;

pub fn apply(mut input: Rel, subquery: Rel, outer: bool, cx: &mut Context) -> Result<Rel> {
    cx.fire(Rule::LateralToJoin);
    let kind = if outer && !has_exactly_one_row(&subquery) { JoinKind::Left } else { JoinKind::Inner };
    match subquery {
        Rel::Values { columns, rows } if columns.is_empty() && rows.len() == 1 => Ok(input),
        _ if correlation(&input, &subquery).is_empty() => Ok(join(kind, input, subquery, vec![])),
        _ if kind == JoinKind::Inner && hoist_from_lateral::applies_to(&subquery) => {
            Ok(hoist_from_lateral::apply(input, subquery, cx))
        }
        Rel::Aggregate { ref keys, .. } if keys.is_empty() => {
            let groups = Decorrelator::new(&mut input, &subquery, cx).group(subquery)?;
            let (groups, conditions) = groups.into_join_input();
            group_by_correlation::join_with_defaults(input, groups, conditions, cx)
        }
        _ => join_subquery(kind, input, subquery, cx),
    }
}

//! Rules for the operators that have no input and read no table.

use super::{Alternative, Goal, Physical, enforcers};
use crate::memo::{Expression, Logical};
use crate::property::Distribution;

/// Reads a CTE that is computed once. Each reader has an exchange of its own, so any distribution can be had.
pub(super) const SHARED_CTE: &str = "SharedCte";

/// Rows that are made rather than read. Only a series can be made by many partitions together.
pub(super) fn generated(goal: Goal, expression: &Expression) -> Option<Alternative> {
    let direct = goal.direct(expression, vec![]);
    match (&goal.required.distribution, &expression.operator) {
        _ if !goal.required.order.is_empty() => None,
        (Distribution::Single, _) | (Distribution::Spread, Logical::Series { .. }) => Some(direct),
        (Distribution::Spread, Logical::Values { .. }) => {
            Some(Alternative { cost: expression.work, ..direct })
        }
        _ => None,
    }
}

pub(super) fn shared_cte(goal: Goal) -> Option<Alternative> {
    let cost = enforcers::exchange_cost(goal, goal.memo.model.even_share());
    goal.required.order.is_empty().then(|| Alternative::new(SHARED_CTE, Physical::Direct, vec![], cost))
}

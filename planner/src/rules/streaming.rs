//! Rules for the operators that leave each row where it is, and so hand a requirement on to their inputs.

use super::{Alternative, Goal};
use crate::algebra::{ColumnId, SortKey};
use crate::memo::{Expression, Logical};
use crate::property::{Distribution, Required};

/// Partitions a union by partitioning each of its inputs alike, which moves only those that are not yet.
///
/// Wrong if the inputs were divided by different schemes, so all are asked for the very same.
pub(super) const PARTITIONED_UNION: &str = "PartitionedUnion";

/// The required distribution, said of an input's columns.
fn translate(goal: Goal, counterpart: impl FnMut(ColumnId) -> Option<ColumnId>) -> Option<Distribution> {
    match &goal.required.distribution {
        Distribution::Partitioned(partitioning) => partitioning.translate(counterpart),
        other => Some(other.clone()),
    }
}

/// Filter, project, expand and unnest. A key or a sort column that they compute cannot be asked of the input.
pub(super) fn row_by_row(goal: Goal, expression: &Expression) -> Option<Alternative> {
    let input = expression.inputs[0];
    let terms = &goal.memo.terms;
    let counterpart = |key: ColumnId| match &expression.operator {
        _ if terms.is_within(key, &goal.memo.properties(input).columns) => Some(key),
        Logical::Project { origins, .. } => {
            origins.iter().find(|(item, _)| *item == key).map(|(_, origin)| *origin)
        }
        _ => None,
    };
    let keeps_order = matches!(expression.operator, Logical::Filter { .. } | Logical::Project { .. });
    let order = goal.required.order.iter().map(|key| {
        // A term would have to be computed twice, so the sort is better done above.
        let column = counterpart(key.column).filter(|column| keeps_order && terms.is_column(*column))?;
        Some(SortKey { column, ..*key })
    });
    let required = Required::new(translate(goal, counterpart)?).ordered(order.collect::<Option<_>>()?);
    // What multiplies rows may be cheaper after an exchange. The others never are.
    let required = if keeps_order { required.without_exchange() } else { required };
    Some(goal.direct(expression, vec![(input, required)]))
}

pub(super) fn union(
    goal: Goal,
    expression: &Expression,
    columns: &[ColumnId],
    branches: &[Vec<ColumnId>],
) -> Option<Alternative> {
    if !goal.required.order.is_empty() {
        return None;
    }
    let inputs = expression.inputs.iter().zip(branches).map(|(input, branch)| {
        let counterpart = |key| columns.iter().position(|column| *column == key).map(|at| branch[at]);
        Some((*input, Required::new(translate(goal, counterpart)?)))
    });
    let direct = goal.direct(expression, inputs.collect::<Option<_>>()?);
    Some(match goal.required.distribution {
        Distribution::Partitioned(_) => Alternative { rule: PARTITIONED_UNION, ..direct },
        _ => direct,
    })
}

/// A recursion runs in one partition, since each round waits for the last. What it reads may not.
pub(super) fn recursive(goal: Goal, expression: &Expression) -> Option<Alternative> {
    let inputs = expression.inputs.iter().map(|input| (*input, Required::new(Distribution::Single)));
    (goal.required.distribution == Distribution::Single && goal.required.order.is_empty())
        .then(|| goal.direct(expression, inputs.collect()))
}

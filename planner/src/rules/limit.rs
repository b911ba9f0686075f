//! Rules for LIMIT and OFFSET.

use super::{Alternative, Goal, Physical};
use crate::algebra::SortKey;
use crate::memo::Expression;
use crate::property::{Distribution, Required};

/// Keeps the best rows seen so far, in place of sorting them all.
pub(super) const TOP_K: &str = "TopK";

/// `last` is the position of the last row that is wanted. A limit holds for the whole result, so only its
/// `partial` half may run in many partitions.
pub(super) fn implement(
    goal: Goal,
    expression: &Expression,
    order_by: &[SortKey],
    last: Option<u64>,
    partial: bool,
) -> Vec<Alternative> {
    let distribution = if partial { Distribution::Spread } else { Distribution::Single };
    if goal.required.distribution != distribution || !order_by.starts_with(&goal.required.order) {
        return vec![];
    }
    let input = expression.inputs[0];
    let required = Required::new(distribution.clone());
    let mut alternatives =
        vec![goal.direct(expression, vec![(input, required.clone().ordered(order_by.to_vec()))])];
    if let Some(last) = last
        && !order_by.is_empty()
    {
        let mut each = goal.memo.properties(input).volume();
        each.rows *= goal.share(input, &distribution);
        let cost = goal.memo.model.sort(each, last as f64);
        alternatives.push(Alternative::new(TOP_K, Physical::TopK, vec![(input, required)], cost));
    }
    alternatives
}

//! Rules that give a group's rows a property which its own operators do not: exchanges and sorts.

use super::{Alternative, DIRECT, Goal, Physical, join, layouts, scan};
use crate::cost::Cost;
use crate::property::{Distribution, Required};

/// Brings all rows to one partition.
pub(super) const GATHER: &str = "Gather";
/// Gathers sorted partitions into one sorted stream.
pub(super) const MERGE_GATHER: &str = "MergeGather";
/// Sends each row to the partition of its keys.
pub(super) const REPARTITION: &str = "Repartition";
/// Copies all rows to every executor. They are computed once, so every copy is the same, even of `random()`.
pub(super) const BROADCAST: &str = "Broadcast";
/// Deals one partition's rows out to many.
pub(super) const SCATTER: &str = "Scatter";
/// Sorts each partition.
pub(super) const SORT: &str = "Sort";

/// Each alternative has the goal's own group as its input, under a requirement that asks for less or allows
/// fewer enforcers, so the search comes to an end.
pub(crate) fn enforce(goal: Goal) -> Vec<Alternative> {
    let required = goal.required;
    let mut alternatives = Vec::new();
    let mut offer = |rule, operator, input: Required, cost| {
        let regroups = rule == REPARTITION && required.distribution.dividers().is_some();
        let disobedience = if regroups { join::for_regrouping(goal) } else { 0 };
        alternatives.push(Alternative {
            disobedience,
            ..Alternative::new(rule, operator, vec![(goal.group, input)], cost)
        });
    };
    let exchange_from = |source: Distribution| Required::new(source).without_exchange();
    let may_exchange = !required.without_exchange && !goal.properties().is_in_recursion();
    let even = goal.memo.model.even_share();

    if !required.without_exchange {
        // A result that is computed in one partition of an executor has still to reach the coordinator.
        let delivery = if goal.group == goal.memo.root {
            goal.memo.model.send(goal.properties().volume())
        } else {
            Cost::default()
        };
        offer(DIRECT, Physical::Nothing, required.clone().without_exchange(), delivery);
    }
    if !required.order.is_empty() {
        let mut each = goal.properties().volume();
        each.rows *= goal.share(goal.group, &required.distribution);
        offer(SORT, Physical::Sort, required.clone().ordered(vec![]), goal.memo.model.sort(each, f64::MAX));
        if may_exchange && required.distribution == Distribution::Single {
            let sorted = exchange_from(Distribution::Spread).ordered(required.order.clone());
            offer(MERGE_GATHER, Physical::Exchange, sorted, exchange_cost(goal, even));
        }
    } else if may_exchange && !scan::is_stored_as_required(goal) {
        let rule = match required.distribution {
            Distribution::Single => GATHER,
            Distribution::Spread => SCATTER,
            Distribution::Replicated => BROADCAST,
            Distribution::Partitioned(_) => REPARTITION,
        };
        for (source, share) in [(Distribution::Spread, even), (Distribution::Single, 1.0)] {
            if source != required.distribution {
                offer(rule, Physical::Exchange, exchange_from(source), exchange_cost(goal, share));
            }
        }
    }
    alternatives
}

/// The cost of bringing the goal's rows into its distribution, when the busiest sender has the share `sender`.
pub(super) fn exchange_cost(goal: Goal, sender: f64) -> Cost {
    let (model, volume) = (goal.memo.model, goal.properties().volume());
    match &goal.required.distribution {
        Distribution::Single => model.gather(volume, !goal.required.order.is_empty()),
        Distribution::Replicated => model.broadcast(volume),
        stored @ Distribution::Partitioned(by) if stored.dividers().is_some() => {
            let groups = layouts::count_values(goal.memo, goal.group, by);
            model.regroup(volume, sender, goal.share(goal.group, stored)) + model.start_groups(groups)
        }
        other => model.repartition(volume, sender, goal.share(goal.group, other)),
    }
}

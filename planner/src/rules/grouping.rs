//! Rules for the operators that must see all rows of one key together: aggregates, windows and writers.

use itertools::Itertools;
use linn_common::PartitionField;

use super::layouts::{self, Choice};
use super::{Alternative, DIRECT, Goal, Physical};
use crate::algebra::{ColumnId, SortKey, Target};
use crate::cost::Cost;
use crate::divider::Divider;
use crate::memo::{Aggregate, Expression, GroupId, Phase};
use crate::property::{Distribution, Required, Scheme};
use crate::sql::ChangeKind;

/// Aggregates in many partitions, each of which has all the rows of its keys. Any subset of the keys will do.
///
/// Wrong if NULL keys are apart. After `a LEFT JOIN b`, a `GROUP BY b.k` would emit a NULL group in each task.
pub(super) const PARTITIONED_AGGREGATE: &str = "PartitionedAggregate";

/// The same for a window's PARTITION BY.
pub(super) const PARTITIONED_WINDOW: &str = "PartitionedWindow";

/// Sends all rows of a table's partition to one writer, so that files are few and large.
pub(super) const PARTITIONED_WRITE: &str = "PartitionedWrite";

/// The distributions of `input` that keep equal `keys` together and also meet the goal.
fn groupings(goal: Goal, input: GroupId, keys: &[ColumnId]) -> Vec<Distribution> {
    match &goal.required.distribution {
        Distribution::Single => vec![Distribution::Single],
        Distribution::Spread if !keys.is_empty() => {
            let choices =
                [layouts::stored(goal.memo, input, keys), layouts::hashed(goal.memo, &[(input, keys)])];
            let partitioned = |choice: Choice| {
                Distribution::partitioned(
                    choice.scheme,
                    choice.keys.iter().map(|at| keys[*at]).collect(),
                    true,
                )
            };
            choices.into_iter().flatten().map(partitioned).collect()
        }
        Distribution::Partitioned(wanted) => {
            let is_a_key = |(at, key): (usize, &ColumnId)| {
                keys.iter().any(|ours| goal.same_key(input, &wanted.scheme, at, *key, *ours))
            };
            let serves = wanted.keys.iter().enumerate().all(is_a_key);
            serves
                .then(|| Distribution::partitioned(wanted.scheme.clone(), wanted.keys.clone(), true))
                .into_iter()
                .collect()
        }
        Distribution::Spread | Distribution::Replicated => vec![],
    }
}

pub(super) fn aggregate(
    goal: Goal,
    expression: &Expression,
    aggregate: &Aggregate,
    phase: Phase,
) -> Vec<Alternative> {
    let (memo, input) = (goal.memo, expression.inputs[0]);
    let distributions = match (phase, &goal.required.distribution) {
        _ if !goal.required.order.is_empty() => vec![],
        (Phase::Partial, Distribution::Spread) => vec![Distribution::Spread],
        (Phase::Partial, _) => vec![],
        (Phase::Complete | Phase::Final, _) => groupings(goal, input, &aggregate.keys),
    };
    let alternative = |distribution: Distribution| {
        let (rule, tables) = match &distribution {
            Distribution::Partitioned(by) => (PARTITIONED_AGGREGATE, layouts::count_tables(memo, input, by)),
            Distribution::Spread => (DIRECT, memo.model.threads),
            _ => (DIRECT, 1.0),
        };
        let table = memo.model.aggregate_table(
            memo.properties(input).estimate.rows,
            goal.properties().volume(),
            tables,
        );
        let cost = (expression.work + table) * goal.share(input, &distribution);
        Alternative::new(rule, Physical::Direct, vec![(input, Required::new(distribution))], cost)
    };
    distributions.into_iter().map(alternative).collect()
}

pub(super) fn window(
    goal: Goal,
    expression: &Expression,
    partition_by: &[ColumnId],
    order_by: &[SortKey],
) -> Vec<Alternative> {
    // The partition keys may come in any order and direction, so those that are required anyway come first.
    let wanted = &goal.required.order;
    let leading = wanted.iter().copied().take_while(|key| partition_by.contains(&key.column));
    let others = partition_by.iter().copied().map(SortKey::ascending);
    let order: Vec<SortKey> =
        leading.chain(others).chain(order_by.iter().copied()).unique_by(|key| key.column).collect();
    if !order.starts_with(wanted) {
        return vec![];
    }
    let input = expression.inputs[0];
    let alternative = |distribution: Distribution| {
        let rule = if distribution == Distribution::Single { DIRECT } else { PARTITIONED_WINDOW };
        let cost = expression.work * goal.share(input, &distribution);
        Alternative::new(
            rule,
            Physical::Direct,
            vec![(input, Required::new(distribution).ordered(order.clone()))],
            cost,
        )
    };
    groupings(goal, input, partition_by).into_iter().map(alternative).collect()
}

pub(super) fn sink(goal: Goal, expression: &Expression) -> Vec<Alternative> {
    /// Each writer leaves a file, which every later scan has to open.
    const ANOTHER_FILE: f64 = 2e6;
    let (query, input) = (goal.memo.query, expression.inputs[0]);
    let column = |position: usize| query.output[position].0;
    let (fields, order) = match &query.target {
        Target::Table { partitioning, order, .. } | Target::Change { partitioning, order, .. } => {
            (&partitioning[..], order.iter().map(|key| SortKey::like(key, column(key.column))).collect())
        }
        Target::Files { .. } => (&[][..], query.order_by.clone()),
        Target::Client | Target::Chores { .. } | Target::Statistics { .. } => (&[][..], vec![]),
    };
    let together = |fields: &[PartitionField]| {
        let transforms = fields.iter().map(|field| Divider::Transform(field.transform)).collect();
        let keys = fields.iter().map(|field| column(field.column)).collect();
        Distribution::partitioned(Scheme::Stored(transforms), keys, true)
    };
    let distributions = match (&goal.required.distribution, &query.target) {
        _ if !goal.required.order.is_empty() => vec![],
        (Distribution::Single, _) => vec![Distribution::Single],
        (_, Target::Files { only_one: true, .. }) => vec![],
        (Distribution::Spread, _) if fields.is_empty() => vec![Distribution::Spread],
        // One field keeps a partition's rows together too, and a MERGE's join may have divided them by just that.
        (Distribution::Spread, Target::Change { .. }) if fields.len() > 1 => {
            [fields].into_iter().chain(fields.chunks(1)).map(together).collect()
        }
        (Distribution::Spread, _) => vec![together(fields)],
        _ => vec![],
    };
    let alternative = |distribution: Distribution| {
        let rule = if distribution.dividers().is_some() { PARTITIONED_WRITE } else { DIRECT };
        let leaves_files = !matches!(query.target, Target::Change { kind: ChangeKind::Delete, .. });
        let files =
            if distribution == Distribution::Spread && leaves_files { goal.memo.model.threads } else { 1.0 };
        let cost = expression.work * goal.share(input, &distribution) + Cost::cpu(ANOTHER_FILE * files);
        Alternative::new(
            rule,
            Physical::Direct,
            vec![(input, Required::new(distribution).ordered(order.clone()))],
            cost,
        )
    };
    distributions.into_iter().map(alternative).collect()
}

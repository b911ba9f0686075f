//! Rules for reading a table.

use std::collections::HashMap;

use datafusion::common::ScalarValue;
use linn_common::{ScanFacts, ScanPart};

use super::{Alternative, Goal, Physical, join};
use crate::algebra::{ColumnId, Scan};
use crate::cost::{Cost, Volume};
use crate::divider::{Divider, can_be_grouped};
use crate::memo::{Expression, Logical, Memo};
use crate::property::{Distribution, Partitioning};

/// Reads a table so that each stored group stays in one partition.
///
/// Wrong for a file that was written under other partition fields than those relied on.
pub(super) const GROUPED_SCAN: &str = "GroupedScan";

/// Reads a table in ranges of a key. A row group on a boundary is read for both ranges, each keeping its own.
pub(super) const RANGE_SCAN: &str = "RangeScan";

/// Reads the files of the specs that fit in their groups, and sends the other files' rows to join them.
pub(super) const PARTLY_GROUPED_SCAN: &str = "PartlyGroupedScan";

/// Merges the sorted files of each group, in place of a sort.
///
/// Wrong unless every file is sorted, and no rows arrive from elsewhere.
pub(super) const SORTED_SCAN: &str = "SortedScan";

/// The operators above a scan work about this many times as long as it does, and wait for the same group.
const WORK_ABOVE: f64 = 2.0;
/// Cutting ranges reads the footers, and testing rows against them takes a share of the scan's time.
const RANGES_START: f64 = 0.2e6;
const RANGE_TEST: f64 = 0.05;

#[derive(Clone, Debug)]
pub(crate) struct GroupedScan {
    /// The parts that stay: each one's position, and for each divider the field of its layout that refines it,
    /// or for a range the column's position in the table.
    pub staying: Vec<(usize, Vec<usize>)>,
    /// The positions of the parts whose rows are exchanged.
    pub moving: Vec<usize>,
}

pub(super) fn implement(
    goal: Goal,
    expression: &Expression,
    scan: &Scan,
    source: usize,
) -> Option<Alternative> {
    let (model, facts, order) = (goal.memo.model, &goal.memo.facts[source], &goal.required.order);
    let Distribution::Partitioned(partitioning) = &goal.required.distribution else {
        return order.is_empty().then(|| goal.direct(expression, vec![]));
    };
    let dividers = goal.required.distribution.dividers()?;
    let mut plan = GroupedScan { staying: vec![], moving: vec![] };
    for (at, part) in facts.parts.iter().enumerate() {
        match matching_fields(goal.memo, scan, part, partitioning) {
            Some(fields) => plan.staying.push((at, fields)),
            None => plan.moving.push(at),
        }
    }
    let can_sort = plan.moving.is_empty() && scan.sort_keys(&facts.sort_order).starts_with(order);
    if plan.staying.is_empty() || !(order.is_empty() || can_sort) {
        return None;
    }

    let sizes = group_sizes(facts, &plan, dividers);
    let staying_rows = sizes.iter().sum::<u64>().max(1) as f64;
    let mut groups = sizes.len().max(1) as f64;
    let mut largest = sizes.iter().max().map_or(0.0, |rows| *rows as f64 / staying_rows);
    let (mut rule, mut work, mut extra) = (GROUPED_SCAN, expression.work, Cost::default());
    if let Some(at) = dividers.iter().position(|divider| *divider == Divider::Range) {
        let column = plan.staying[0].1[at];
        let overlap = facts.clustering.iter().find(|known| known.column == column)?.overlap;
        (rule, groups, largest) = (RANGE_SCAN, groups * model.threads, largest / model.threads);
        work = work * (1.0 + RANGE_TEST + (model.threads - 1.0) * overlap);
        extra = Cost::cpu(RANGES_START);
    }
    let output = goal.properties().volume();
    let share = model.keyed_share(groups, 0.0).max(largest);
    if !plan.moving.is_empty() {
        let moving = plan.moving.iter().map(|part| facts.parts[*part].rows()).sum::<u64>() as f64;
        let moved = Volume { rows: output.rows * moving / (moving + staying_rows), ..output };
        (rule, extra) = (PARTLY_GROUPED_SCAN, extra + model.regroup(moved, model.even_share(), share));
    } else if !order.is_empty() {
        let files = facts.kept_files as f64 / sizes.len().max(1) as f64;
        (rule, extra) = (SORTED_SCAN, extra + model.merge(output.rows, files) * share);
    }
    let waiting = work * ((share - model.even_share()) * WORK_ABOVE);
    let cost = work * share + waiting + model.start_groups(groups) + extra;
    let disobedience = if plan.moving.is_empty() { 0 } else { join::for_regrouping(goal) };
    Some(Alternative {
        disobedience,
        ..Alternative::new(rule, Physical::GroupedScan(Box::new(plan)), vec![], cost)
    })
}

/// Whether the goal is a scan of which every file lies in the required groups already. An exchange would only
/// make the same groups, however uneven, a second time.
pub(super) fn is_stored_as_required(goal: Goal) -> bool {
    let Distribution::Partitioned(partitioning) = &goal.required.distribution else { return false };
    let Logical::Scan { scan, source } = &goal.memo.group(goal.group).expressions[0].operator else {
        return false;
    };
    let parts = &goal.memo.facts[*source].parts;
    goal.required.distribution.dividers().is_some_and(|dividers| !dividers.contains(&Divider::Range))
        && !parts.is_empty()
        && parts.iter().all(|part| matching_fields(goal.memo, scan, part, partitioning).is_some())
}

/// See [`GroupedScan::staying`].
fn matching_fields(
    memo: &Memo,
    scan: &Scan,
    part: &ScanPart,
    partitioning: &Partitioning,
) -> Option<Vec<usize>> {
    let field_on = |key: ColumnId, divider: Divider| {
        let data_type = memo.columns.data_type(key);
        let (_, column) = scan.columns.iter().find(|(id, _)| *id == key && can_be_grouped(data_type))?;
        match divider {
            Divider::Range => Some(*column),
            Divider::Transform(_) => part.layout.iter().position(|field| {
                field.column == *column
                    && Divider::Transform(field.transform).refines(divider, data_type.is_numeric())
            }),
        }
    };
    let field_for = |(key, divider): (&ColumnId, &Divider)| {
        let key = memo.terms.stored_as(*key, Some(*divider));
        let twins = scan.equal_columns().filter(|(ours, _)| *ours == key).map(|(_, twin)| twin);
        [key].into_iter().chain(twins).find_map(|column| field_on(column, *divider))
    };
    partitioning.keys.iter().zip(partitioning.scheme.dividers()).map(field_for).collect()
}

/// The rows of each group, once the stored ones are merged to the transforms among `dividers`.
fn group_sizes(facts: &ScanFacts, plan: &GroupedScan, dividers: &[Divider]) -> Vec<u64> {
    let mut sizes: HashMap<Vec<Option<ScalarValue>>, u64> = HashMap::new();
    for (part, fields) in &plan.staying {
        let part = &facts.parts[*part];
        for group in &part.groups {
            let merged = fields.iter().zip(dividers).map(|(field, divider)| {
                let Divider::Transform(to) = divider else { return None };
                linn_functions::transform::coarsen(
                    part.layout[*field].transform,
                    *to,
                    group.values.get(*field)?,
                )
                .ok()
            });
            *sizes.entry(merged.collect()).or_default() += group.rows;
        }
    }
    sizes.into_values().collect()
}

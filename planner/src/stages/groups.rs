//! Tells the scheduler what it may do with the stored groups of a co-located plan: skip some, and split some.

use crate::algebra::{Expr, JoinKind};
use crate::memo::{GroupId, Logical, Memo};
use crate::property::Distribution;
use crate::rules::Physical;
use crate::search::Node;

/// The parts that the scans of one grouping play. See `ScanGrouping` in `plan.proto`.
#[derive(Default)]
pub(super) struct Roles {
    pub essential: Vec<GroupId>,
    pub divisible: Option<GroupId>,
}

impl Roles {
    /// `top` is the operator that asks for the grouping.
    pub fn under(memo: &Memo, top: &Node) -> Self {
        let mut essential = Vec::new();
        find_essential(memo, top, &mut essential);
        // An operator that asks for groups and is not a join needs each of them whole.
        let may_divide = matches!(top.operator, Physical::Join(_)) && can_be_read_again(memo, top);
        Self { essential, divisible: find_divisible(memo, top).filter(|_| may_divide) }
    }
}

/// Whether `node` is a scan of which no file moves.
fn is_whole_scan(node: &Node) -> bool {
    matches!(&node.operator, Physical::GroupedScan(scan) if scan.moving.is_empty())
}

/// The scans without whose rows in a group `node` emits nothing for that group.
fn find_essential(memo: &Memo, node: &Node, found: &mut Vec<GroupId>) {
    let inputs = match node.logical(memo) {
        _ if is_whole_scan(node) => return found.push(node.group),
        _ if matches!(node.operator, Physical::Exchange) => &[],
        Some(Logical::Join(join)) => match join.kind {
            JoinKind::Inner | JoinKind::Semi => &node.inputs[..],
            JoinKind::Left | JoinKind::Anti | JoinKind::Mark(_) => &node.inputs[..1],
            JoinKind::Full => &[],
        },
        Some(Logical::Union { .. }) => &[],
        _ => &node.inputs[..],
    };
    inputs.iter().for_each(|input| find_essential(memo, input, found));
}

/// The largest scan of which each row gives its output rows alone, whatever the scan's other rows are.
fn find_divisible(memo: &Memo, node: &Node) -> Option<GroupId> {
    let inputs = match node.logical(memo) {
        _ if is_whole_scan(node) => return Some(node.group),
        _ if matches!(node.operator, Physical::Exchange) => &[],
        Some(Logical::Join(join)) => match join.kind {
            JoinKind::Inner => &node.inputs[..],
            JoinKind::Left | JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => &node.inputs[..1],
            JoinKind::Full => &[],
        },
        None | Some(Logical::Filter { .. } | Logical::Project { .. }) => &node.inputs[..],
        Some(_) => &[],
    };
    let rows = |scan: &GroupId| memo.properties(*scan).estimate.rows;
    inputs.iter().filter_map(|input| find_divisible(memo, input)).max_by(|a, b| rows(a).total_cmp(&rows(b)))
}

/// Whether several partitions can each compute the same group of `node`, and get the same rows.
fn can_be_read_again(memo: &Memo, node: &Node) -> bool {
    let is_repeatable = match node.logical(memo) {
        _ if node.required.distribution == Distribution::Replicated => return true,
        Some(Logical::Scan { .. }) => is_whole_scan(node),
        None => !matches!(node.operator, Physical::Exchange),
        Some(Logical::Filter { conditions }) => !conditions.iter().any(Expr::is_volatile),
        Some(Logical::Project { items, .. }) => !items.iter().any(|(_, expr)| expr.is_volatile()),
        Some(Logical::Join(join)) => !join.conditions.iter().any(|condition| condition.is_volatile()),
        Some(Logical::Aggregate(aggregate, _)) => aggregate.functions.is_empty(),
        Some(Logical::Union { .. }) => true,
        Some(_) => false,
    };
    is_repeatable && node.inputs.iter().all(|input| can_be_read_again(memo, input))
}

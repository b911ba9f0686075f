//! Scores a join by how well it does what the user asked.
//!
//! A wish is not a filter on the alternatives, since it may be illegal for some joins and legal for others,
//! depending on their order. It is the first part of a plan's [`crate::cost::Score`], so the search finds the
//! cheapest of the plans that grant the most.

use super::{Algorithm, JoinPlan};
use crate::JoinStrategy;
use crate::algebra::HintKind;
use crate::memo::GroupId;
use crate::rules::Goal;

/// A hint names one join, so it outweighs the session's setting.
const DEFYING_A_HINT: i32 = 32;
const ANOTHER_STRATEGY: i32 = 4;
/// A forced strategy also means "on the executors", which a local join is the furthest from.
const STAYING_LOCAL: i32 = 8;
/// When `colocated` is forced, moving one side is better than moving both, and worse than moving neither.
const REGROUPING: i32 = 1;

/// The disobedience of sending rows into stored groups.
pub(in crate::rules) fn for_regrouping(goal: Goal) -> i32 {
    if goal.settings.join_strategy == Some(JoinStrategy::Colocated) { REGROUPING } else { 0 }
}

/// Records in `plan` the hints that it obeys and defies, and returns its disobedience.
pub(super) fn judge(goal: Goal, inputs: [GroupId; 2], plan: &mut JoinPlan) -> i32 {
    let hints = inputs.map(|input| goal.memo.properties(input).hints);
    for (bit, hint) in goal.memo.query.hints.iter().enumerate().take(u64::BITS as usize) {
        // A hint is about the join of what it names with something else.
        let Some(side) = (0..2).find(|side| (hints[*side] & !hints[1 - side]) >> bit & 1 == 1) else {
            continue;
        };
        let builds_it = plan.algorithm == Algorithm::Hash && plan.build == side;
        let obeys = match hint.kind {
            Some(HintKind::Broadcast) => builds_it && plan.strategy == JoinStrategy::Broadcast,
            Some(HintKind::ShuffleHash) => {
                builds_it && matches!(plan.strategy, JoinStrategy::Repartition | JoinStrategy::Colocated)
            }
            Some(HintKind::Merge) => plan.algorithm == Algorithm::Merge,
            None => continue,
        };
        *(if obeys { &mut plan.obeyed } else { &mut plan.defied }) |= 1 << bit;
    }
    let by_setting = match goal.settings.join_strategy {
        Some(forced) if forced != plan.strategy && plan.strategy == JoinStrategy::Local => STAYING_LOCAL,
        Some(forced) if forced != plan.strategy => ANOTHER_STRATEGY,
        _ => 0,
    };
    by_setting + DEFYING_A_HINT * plan.defied.count_ones() as i32
}

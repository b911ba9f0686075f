//! The lines under EXPLAIN's tree, which say what a user would want to change.

use itertools::Itertools;

use super::advice;
use crate::Settings;
use crate::memo::Memo;
use crate::rules::{JoinPlan, Physical};
use crate::search::{Node, Outcome};

fn joins<'n>(node: &'n Node, found: &mut Vec<(&'n Node, &'n JoinPlan)>) {
    if let Physical::Join(plan) = &node.operator {
        found.push((node, plan));
    }
    node.inputs.iter().for_each(|input| joins(input, found));
}

pub(super) fn about(memo: &Memo, outcome: &Outcome, settings: Settings) -> Vec<String> {
    let mut found = Vec::new();
    [&outcome.root].into_iter().chain(outcome.ctes.values()).for_each(|top| joins(top, &mut found));
    let (obeyed, defied) =
        found.iter().fold((0, 0), |(obeyed, defied), (_, plan)| (obeyed | plan.obeyed, defied | plan.defied));

    let hints = memo.query.hints.iter().enumerate().filter_map(|(bit, hint)| {
        let reason = match u32::try_from(bit).ok().and_then(|bit| 1u64.checked_shl(bit)) {
            _ if hint.kind.is_none() => "the known hints are BROADCAST, SHUFFLE_HASH and MERGE",
            _ if hint.relations.is_empty() => "the query reads no table of that name",
            None => "only the first 64 hints are read",
            Some(mask) if defied & mask != 0 => "that join cannot be done so, or another hint prevailed",
            Some(mask) if obeyed & mask == 0 => "that table is not joined to anything",
            Some(_) => return None,
        };
        Some(format!("hint {} was not obeyed: {reason}", hint.text))
    });
    let advice = found.iter().filter_map(|(node, plan)| advice::on_layout(memo, node, plan, settings));
    memo.query.notes.iter().cloned().chain(hints).chain(advice.unique()).collect()
}

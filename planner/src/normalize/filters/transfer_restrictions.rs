//! What is known of a column holds for the columns equal to it: `a = 5 AND b = a` gives `b = 5`, which can
//! prune `b`'s files. Ranges and lists carry over in the same way.
//!
//! Wrong towards a side whose unmatched rows are kept: `a LEFT JOIN b ON a.k = b.k AND b.k = 5` says nothing of
//! the rows of `a`. Which way to transfer is for the caller to say.

use std::collections::HashMap;

use datafusion::logical_expr::{BinaryExpr, Operator};
use linn_common::Result;

use super::condition::{Condition, conjuncts};
use crate::algebra::{ColumnId, ColumnSet, Expr};
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;
use crate::normalize::scalar::{comparison, equality, substitute};

/// The most restrictions that one column takes over. In a large join each table could get those of all others.
const MOST: usize = 16;

/// The equalities and restrictions among some true conditions.
#[derive(Default)]
pub struct Known<'a> {
    equal: HashMap<ColumnId, Vec<ColumnId>>,
    restrictions: HashMap<ColumnId, Vec<&'a Expr>>,
}

impl<'a> Known<'a> {
    pub fn new(conditions: impl Iterator<Item = &'a Expr>) -> Self {
        let mut known = Self::default();
        for condition in conditions {
            if let Some(id) = restricted(condition) {
                known.restrictions.entry(id).or_default().push(condition);
            } else if let Some((left, _, right)) = equality(condition)
                && let (Some(left), Some(right)) = (ColumnId::of(left), ColumnId::of(right))
            {
                known.equal.entry(left).or_default().push(right);
                known.equal.entry(right).or_default().push(left);
            }
        }
        known
    }

    /// The restrictions on `id` and on the columns equal to it, said of `subject`.
    fn about(&self, id: ColumnId, subject: &Expr) -> Result<Vec<Expr>> {
        let (mut seen, mut pending, mut found) = (ColumnSet::from([id]), vec![id], Vec::new());
        while let Some(id) = pending.pop().filter(|_| found.len() < MOST && !self.restrictions.is_empty()) {
            for restriction in self.restrictions.get(&id).into_iter().flatten() {
                let restated = substitute((*restriction).clone(), |_| Some(subject.clone()))?;
                if !found.contains(&restated) {
                    found.push(restated);
                }
            }
            pending.extend(self.equal.get(&id).into_iter().flatten().filter(|other| seen.insert(**other)));
        }
        Ok(found)
    }
}

/// The one column that `condition` compares with constants, if that is all it does.
fn restricted(condition: &Expr) -> Option<ColumnId> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
            restricted(left).filter(|id| restricted(right) == Some(*id))
        }
        Expr::InList(list) if list.list.iter().all(|value| value.as_literal().is_some()) => {
            ColumnId::of(&list.expr)
        }
        _ => {
            comparison(condition).and_then(|(column, _, value)| value.as_literal().and(ColumnId::of(column)))
        }
    }
}

/// Conditions for the columns `target`, from what is known of the columns that a join's conditions `on` equate
/// with them. Those that `target` already `has` are left out.
pub fn across_join(
    on: &[Condition],
    source: &Known,
    (target, has): (&ColumnSet, &Known),
    cx: &mut Context,
) -> Result<Vec<Condition>> {
    let mut derived = Vec::new();
    let mut served = ColumnSet::new();
    for (left, _, right) in on.iter().filter(|one| one.is_free()).filter_map(|one| equality(&one.expr)) {
        for (from, to) in [(left, right), (right, left)] {
            let column = if let Expr::Cast(cast) = to { &cast.expr } else { to };
            let (Some(from), Some(id)) = (ColumnId::of(from), ColumnId::of(column)) else { continue };
            if target.contains(&from) || !target.contains(&id) {
                continue;
            }
            let offered = source.about(from, to)?;
            if !offered.is_empty() && served.insert(id) {
                let old = has.about(id, column)?;
                for restriction in offered {
                    derived.extend(conjuncts(restriction, cx)?.into_iter().filter(|new| !old.contains(new)));
                }
            }
        }
    }
    Ok(finish(derived, cx))
}

/// More conditions that follow from `conditions`, all of one relation.
pub fn within(conditions: &[Condition], cx: &mut Context) -> Result<Vec<Condition>> {
    let known = Known::new(conditions.iter().map(|condition| &condition.expr));
    let mut derived = Vec::new();
    for id in known.equal.keys().copied().collect::<ColumnSet>() {
        derived.extend(known.about(id, &id.expr())?);
    }
    derived.retain(|new| conditions.iter().all(|old| old.expr != *new));
    Ok(finish(derived, cx))
}

fn finish(derived: Vec<Expr>, cx: &mut Context) -> Vec<Condition> {
    if !derived.is_empty() {
        cx.fire(Rule::TransferRestrictions);
    }
    Condition::all(derived, &cx.columns)
}

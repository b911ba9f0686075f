//! [`super::push_filter`] at a join: which conditions go to which side.
//!
//! | join | from above, to | from its own conditions, to |
//! |---|---|---|
//! | inner | either side, or the join | either side |
//! | semi | the left | either side |
//! | left, anti, mark | the left | the right |
//! | full | nowhere | nowhere |
//!
//! Anything more is wrong. `a LEFT JOIN b ON a.x = 1` keeps the rows of `a` that fail, and `WHERE b.y IS NULL`
//! above it keeps the rows that the join pads, which `b` does not have.
//!
//! A join drops rows, so it guards a condition that can fail: in `a JOIN b USING (k) WHERE 1 / a.x > 0` a zero
//! in a row without a match is no error. Such a condition stays above, unless it is some join's key, for then
//! the only other way to run it is on every pair of rows.

use linn_common::Result;

use super::Pusher;
use super::condition::{Condition, Freedom, in_order, take_fitting};
use super::transfer_restrictions::{Known, across_join};
use crate::algebra::{ColumnSet, Expr, JoinKind, Rel, columns_of};
use crate::normalize::build::output_set;
use crate::normalize::facts;
use crate::normalize::nulls::required_by;
use crate::normalize::scalar::equality;

/// One input of a join, and what is on its way into it.
struct Side<'a> {
    rel: &'a mut Rel,
    columns: ColumnSet,
    conditions: Vec<Condition>,
}

impl Pusher<'_> {
    /// Leaves in `above` what must stay there.
    pub fn push_into_join(
        &mut self,
        kind: JoinKind,
        inputs: [&mut Rel; 2],
        conditions: &mut Vec<Expr>,
        above: &mut Vec<Condition>,
        mut required: ColumnSet,
    ) -> Result<()> {
        let [mut left, mut right] =
            inputs.map(|rel| Side { columns: output_set(rel), rel, conditions: Vec::new() });
        let mut to_match: ColumnSet = conditions.iter().flat_map(required_by).collect();
        let mut on = Condition::all(std::mem::take(conditions), &self.cx.columns);
        let keeps_only_matches = matches!(kind, JoinKind::Inner | JoinKind::Semi);

        if kind == JoinKind::Inner {
            on.extend(above.extract_if(.., |condition| condition.freedom != Freedom::Fixed));
            required.append(&mut to_match);
            to_match.clone_from(&required);
        } else if kind == JoinKind::Semi {
            required.extend(&to_match);
        } else if kind == JoinKind::Full {
            to_match.clear();
        }
        if matches!(kind, JoinKind::Left | JoinKind::Mark(_)) {
            left.conditions = take_fitting(above, |condition| condition.columns.is_subset(&left.columns));
        } else if kind != JoinKind::Full {
            left.take(above);
        }
        if keeps_only_matches {
            left.take(&mut on);
        }
        if kind != JoinKind::Full {
            right.take(&mut on);
            self.derive(&on, &left, &mut right)?;
            self.weaken_for(above, &mut left)?;
        }
        if keeps_only_matches {
            self.derive(&on, &right, &mut left)?;
        }
        if kind == JoinKind::Inner {
            let is_one_sided = |one: &mut Condition| {
                one.freedom == Freedom::Guarded
                    && [&left, &right].iter().any(|side| one.columns.is_subset(&side.columns))
            };
            above.splice(..0, on.extract_if(.., is_one_sided).collect::<Vec<_>>());
        }

        *conditions = in_order(on);
        *left.rel = self.push(left.rel.take(), left.conditions, required)?;
        *right.rel = self.push(right.rel.take(), right.conditions, to_match)?;
        Ok(())
    }

    /// Adds what a row of `to` must satisfy if it is to match one of `from`.
    fn derive(&mut self, on: &[Condition], from: &Side, to: &mut Side) -> Result<()> {
        if on.iter().any(|condition| equality(&condition.expr).is_some()) {
            let derived = across_join(on, &from.known(on), (&to.columns, &to.known(&[])), self.cx)?;
            to.conditions.extend(derived);
        }
        self.weaken_for(on, to)
    }

    /// Adds what follows for `side` from conditions that cannot go there themselves.
    fn weaken_for(&mut self, conditions: &[Condition], side: &mut Side) -> Result<()> {
        side.conditions.extend(self.implied(conditions, || leaves(side.rel))?);
        side.conditions.extend(self.lenient_copies(conditions, &side.columns)?);
        Ok(())
    }
}

impl Side<'_> {
    /// Takes the conditions on this side alone that may run before the join.
    fn take(&mut self, conditions: &mut Vec<Condition>) {
        let can_go = |condition: &mut Condition| {
            condition.columns.is_subset(&self.columns)
                && (condition.is_free()
                    || (condition.freedom == Freedom::Guarded && is_key(condition, self.rel)))
        };
        let taken: Vec<_> = conditions.extract_if(.., can_go).collect();
        self.conditions.extend(taken);
    }

    /// What holds for the rows of this side that pass `on`.
    fn known<'a>(&'a self, on: &'a [Condition]) -> Known<'a> {
        let own = on.iter().filter(|condition| condition.columns.is_subset(&self.columns));
        Known::new(self.conditions.iter().chain(own).map(|one| &one.expr).chain(facts::conditions(self.rel)))
    }
}

/// Whether `condition` equates values from different inputs of the joins in `rel`.
fn is_key(condition: &Condition, rel: &Rel) -> bool {
    equality(&condition.expr).is_some_and(|(left, _, right)| {
        let (left, right) = (columns_of(left), columns_of(right));
        !left.is_empty()
            && !right.is_empty()
            && leaves(rel).iter().all(|leaf| leaf.is_disjoint(&left) || leaf.is_disjoint(&right))
    })
}

/// The columns of each relation that the joins at the top of `rel` put together.
fn leaves(rel: &Rel) -> Vec<ColumnSet> {
    match rel {
        Rel::Join { kind: JoinKind::Inner | JoinKind::Left | JoinKind::Full, left, right, .. } => {
            let mut found = leaves(left);
            found.extend(leaves(right));
            found
        }
        Rel::Join { left: input, .. } | Rel::Filter { input, .. } => leaves(input),
        _ => vec![output_set(rel)],
    }
}

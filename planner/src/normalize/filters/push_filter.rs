//! Moves each condition as far down as it gives the same rows, into the scan if it can.
//!
//! | through | if it reads only | or else it would be wrong, because |
//! |---|---|---|
//! | `Project` | columns that are not volatile | a second `random()` is another number |
//! | `Aggregate` | keys, and there are some | `count(*)` of no rows is still a row |
//! | `Window` | partition keys | the rows that stay would be numbered differently |
//! | `Expand`, `Unnest` | the input's columns | |
//! | `Union` | anything | |
//! | `Limit`, `Recursive` | never | other rows would take the place of those dropped |

use std::collections::HashMap;

use linn_common::Result;

use super::condition::{Condition, conjuncts, in_order, take_fitting};
use super::{Pusher, left_to_anti, mark_to_semi, outer_to_inner, transfer_restrictions};
use crate::algebra::{ColumnId, ColumnSet, Expr, Rel};
use crate::normalize::build::{Item, empty, filter, output_set, passes};
use crate::normalize::nulls::{is_never_true, nulled_by, required_by};
use crate::normalize::rule::Rule;
use crate::normalize::scalar::{Renames, for_each_node, rename, size, substitute};

/// The most nodes by which a `Project` may make a condition grow. Under a stack of `SELECT a + a AS a` it would
/// double each time.
const MOST_GROWTH: usize = 256;

impl Pusher<'_> {
    /// The rows of `rel` that pass `above`. A row with a NULL in a `required` column may be dropped or kept.
    pub fn push(&mut self, mut rel: Rel, mut above: Vec<Condition>, mut required: ColumnSet) -> Result<Rel> {
        if above.iter().any(|condition| is_never_true(&condition.expr)) {
            self.cx.fire(Rule::PropagateEmpty);
            return Ok(empty(rel.output()));
        }
        outer_to_inner::apply(&mut rel, &above, &required, self.cx)?;
        left_to_anti::apply(&mut rel, &above, self.cx)?;
        mark_to_semi::apply(&mut rel, &above, self.cx);

        let arrived = above.len();
        match &mut rel {
            Rel::Filter { input, conditions } => {
                required.extend(conditions.iter().flat_map(required_by));
                let mut all = Condition::all(std::mem::take(conditions), &self.cx.columns);
                all.append(&mut above);
                return self.push(input.take(), all, required);
            }
            Rel::Join { kind, left, right, conditions } => {
                self.push_into_join(*kind, [left, right], conditions, &mut above, required)?;
            }
            Rel::Scan(scan) => {
                let mut filters = Condition::all(std::mem::take(&mut scan.filters), &self.cx.columns);
                filters.extend(take_fitting(&mut above, |_| true));
                filters.extend(transfer_restrictions::within(&filters, self.cx)?);
                scan.filters = in_order(filters);
            }
            Rel::Project { input, items } => {
                let below = self.through_project(items, &mut above, &mut required)?;
                **input = self.push(input.take(), below, required)?;
            }
            Rel::Aggregate { input, keys, .. } | Rel::Window { input, partition_by: keys, .. }
                if !keys.is_empty() =>
            {
                self.push_onto(input, keys.iter().copied().collect(), &mut above, &required)?;
            }
            Rel::Expand { input, .. } | Rel::Unnest { input, .. } => {
                let passed = output_set(input);
                self.push_onto(input, passed, &mut above, &required)?;
            }
            Rel::Union { columns, inputs } => {
                let below = take_fitting(&mut above, |_| true);
                for (input, own) in inputs {
                    let renames = columns.iter().copied().zip(own.iter().copied()).collect();
                    *input = self.push_renamed(input.take(), &below, &required, &renames)?;
                }
            }
            _ => {
                for input in rel.inputs_mut() {
                    *input = self.push(input.take(), Vec::new(), ColumnSet::new())?;
                }
            }
        }
        if above.len() < arrived {
            self.cx.fire(Rule::PushFilter);
        }
        Ok(filter(rel, in_order(above)))
    }

    /// Pushes what `above` says of the `passed` columns into `input`.
    fn push_onto(
        &mut self,
        input: &mut Rel,
        passed: ColumnSet,
        above: &mut Vec<Condition>,
        required: &ColumnSet,
    ) -> Result<()> {
        let mut below = take_fitting(above, |condition| condition.columns.is_subset(&passed));
        let required = required & &passed;
        below.extend(self.implied(above, || vec![passed])?);
        *input = self.push(input.take(), below, required)?;
        Ok(())
    }

    fn push_renamed(
        &mut self,
        input: Rel,
        all: &[Condition],
        required: &ColumnSet,
        renames: &Renames,
    ) -> Result<Rel> {
        let renamed =
            |one: &Condition| Ok(Condition::new(rename(one.expr.clone(), renames)?, &self.cx.columns));
        let below = all.iter().map(renamed).collect::<Result<_>>()?;
        self.push(input, below, required.iter().filter_map(|id| renames.get(id)).copied().collect())
    }

    /// Takes out the conditions that can be said of a `Project`'s input, and says them so.
    fn through_project(
        &mut self,
        items: &[Item],
        above: &mut Vec<Condition>,
        required: &mut ColumnSet,
    ) -> Result<Vec<Condition>> {
        let computed: HashMap<ColumnId, &Expr> =
            items.iter().filter(|item| !passes(item)).map(|(id, expr)| (*id, expr)).collect();
        let needed =
            computed.iter().filter(|(id, _)| required.contains(id)).flat_map(|(_, expr)| nulled_by(expr));
        required.extend(needed.collect::<Vec<_>>());

        let fits = |condition: &Condition| {
            let (mut growth, mut is_volatile) = (0, false);
            for_each_node(&condition.expr, |node| {
                if let Some(value) = ColumnId::of(node).and_then(|id| computed.get(&id)) {
                    growth += size(value) - 1;
                    is_volatile |= value.is_volatile();
                }
            });
            growth <= MOST_GROWTH && !is_volatile
        };
        let mut below = Vec::new();
        for condition in take_fitting(above, fits) {
            if condition.columns.iter().any(|id| computed.contains_key(id)) {
                let restated = substitute(condition.expr, |id| computed.get(&id).copied().cloned())?;
                let restated = conjuncts(restated, self.cx)?;
                required.extend(restated.iter().flat_map(required_by));
                below.extend(Condition::all(restated, &self.cx.columns));
            } else {
                below.push(condition);
            }
        }
        Ok(below)
    }
}

//! The way that always works: join the subquery with its *domain*, the distinct outer values that it is run for.
//!
//! Each row then says which values it is for, and the operators above read those in place of the outer
//! columns. Joining back with `=` would be wrong, since a subquery run for NULL can have rows, as in
//! `WHERE s.k < t.k OR t.k IS NULL`.

use linn_common::Result;

use super::decorrelate::{Decorrelated, Decorrelator, StandIns, Tie};
use crate::algebra::{ApplyKind, ColumnSet, JoinKind, Rel};
use crate::normalize::build::{aggregate, join, output_set};
use crate::normalize::copy::twin;
use crate::normalize::rule::Rule;

impl Decorrelator<'_> {
    pub fn domain(&mut self) -> Result<(Rel, StandIns)> {
        self.cx.fire(Rule::JoinDomain);
        let (rows, renames) = twin(source(self.input, &self.outer, self.can_fail), self.cx)?;
        let stand_ins = StandIns(self.outer.iter().map(|id| (*id, renames[id])).collect());
        Ok((aggregate(rows, stand_ins.columns(), vec![]), stand_ins))
    }

    /// The same rows, with a stand-in for every outer column.
    pub fn with_stand_ins(&mut self, subquery: Decorrelated) -> Result<(Rel, StandIns)> {
        match subquery.tie {
            Tie::StandIns(stand_ins) => Ok((subquery.rel, stand_ins)),
            Tie::Conditions(conditions) => {
                let (domain, stand_ins) = self.domain()?;
                Ok((join(JoinKind::Inner, domain, subquery.rel, stand_ins.put_into(conditions)?), stand_ins))
            }
        }
    }

    pub fn bind(&mut self, subquery: Decorrelated) -> Result<Decorrelated> {
        let (rel, stand_ins) = self.with_stand_ins(subquery)?;
        Ok(Decorrelated { rel, tie: Tie::StandIns(stand_ins) })
    }
}

/// The part of `input` below its other subqueries, since copying those too would double the plan with each one.
/// Unless it must be `exact`, that part may have rows which they go on to drop.
fn source<'a>(input: &'a mut Rel, outer: &ColumnSet, exact: bool) -> &'a mut Rel {
    let has_all = |rel: &Rel| outer.is_subset(&output_set(rel));
    let is_spare = match &*input {
        Rel::Filter { .. } | Rel::Apply { kind: ApplyKind::Lateral { .. }, .. } if exact => false,
        Rel::Apply { input: below, .. } | Rel::Project { input: below, .. } => has_all(below),
        Rel::Filter { input: below, .. } => matches!(&**below, Rel::Apply { input, .. } if has_all(input)),
        _ => false,
    };
    if is_spare { source(input.inputs_mut().swap_remove(0), outer, exact) } else { input }
}

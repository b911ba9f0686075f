//! Finds the clause that each row takes: the first of its kind whose condition holds.
//!
//! Nothing of a clause is computed for a row that does not reach it, so it cannot raise an error there either.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{BinaryExpr, Case, Operator, lit};
use linn_common::Result;
use linn_functions::{can_fail, in_place};

use super::rows::Rows;
use super::{Clause, Effect, number};
use crate::algebra::{ApplyKind, ColumnId, Expr, Rel};
use crate::bind::binder::{Binder, filtered};
use crate::bind::subquery::{PendingApply, apply_to};
use crate::sql::When;

/// The first `then` whose `when` is true. What follows it is not computed.
fn first_of(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    if branches.is_empty() {
        return otherwise.unwrap_or_else(|| lit(ScalarValue::Int32(None)));
    }
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then)));
    Expr::Case(Case::new(None, branches.collect(), otherwise.map(Box::new)))
}

/// The number of the clause that a row takes among `clauses`, or NULL. Those that do nothing count as 0.
fn choice_among(rows: &Rows, clauses: &[Clause]) -> Result<Expr> {
    let of_kind = |when: When| {
        let (mut branches, mut otherwise) = (Vec::new(), None);
        for (at, clause) in clauses.iter().enumerate().filter(|(_, clause)| clause.when == when) {
            let taken = if matches!(clause.effect, Effect::Nothing) { lit(0) } else { number(at) };
            match &clause.condition {
                Some(condition) => branches.push((condition.clone(), taken)),
                None => otherwise = Some(taken),
            }
        }
        first_of(branches, otherwise)
    };
    let mut kinds = rows.kinds.clone();
    let last = kinds.pop().map(of_kind);
    let others = kinds.into_iter().map(|when| Ok((rows.is(when)?, of_kind(when))));
    Ok(first_of(others.collect::<Result<_>>()?, last))
}

impl Binder<'_> {
    /// Drops the rows that nothing is done to, and adds the clauses' subqueries. Returns the column that has the
    /// number of each row's clause, unless all rows take the same.
    pub(super) fn choose(&mut self, rows: &mut Rows, clauses: &mut Vec<Clause>) -> Result<Option<ColumnId>> {
        clauses.retain(|clause| rows.kinds.contains(&clause.when));
        let acts = |clause: &Clause| !matches!(clause.effect, Effect::Nothing);
        if let [only] = clauses.as_mut_slice()
            && acts(only)
            && only.condition_applies.is_empty()
            && only.condition.as_ref().is_none_or(|condition| self.is_harmless(condition))
        {
            let kept = filtered(rows.rel.take(), Vec::from_iter(only.condition.take()));
            rows.rel = std::mem::take(&mut only.value_applies).into_iter().fold(kept, apply_to);
            return Ok(None);
        }
        self.narrow(rows, clauses);

        for at in 0..clauses.len() {
            let applies = std::mem::take(&mut clauses[at].condition_applies);
            let is_open = choice_among(rows, &clauses[..at])?.is_null();
            let reaches =
                if rows.kinds.len() > 1 { rows.is(clauses[at].when)?.and(is_open) } else { is_open };
            self.apply_where(rows, applies, reaches.clone())?;
            // The choice and the guards of later clauses must see the same draw.
            if let Some(condition) = clauses[at].condition.take_if(|condition| condition.is_volatile()) {
                let holds = self.add_column(rows, "holds", first_of(vec![(reaches, condition)], None))?;
                clauses[at].condition = Some(holds.expr());
            }
        }
        let is_total = |when: &When| clauses.iter().any(|it| it.when == *when && it.condition.is_none());
        let acts_on_all = rows.kinds.iter().all(is_total) && clauses.iter().all(acts);
        let choice = choice_among(rows, clauses)?;
        let chosen = self.add_column(rows, "clause", if acts_on_all { choice } else { in_place(choice) })?;
        if !acts_on_all {
            rows.rel = filtered(rows.rel.take(), vec![chosen.expr().gt(lit(0))]);
        }
        for (at, clause) in clauses.iter_mut().enumerate() {
            self.apply_where(rows, std::mem::take(&mut clause.value_applies), chosen.expr().eq(number(at)))?;
        }
        Ok(Some(chosen))
    }

    /// Adds a condition that every changed row passes, and that can move on to prune the scans.
    fn narrow(&self, rows: &mut Rows, clauses: &[Clause]) {
        let conditions =
            clauses.iter().filter(|clause| !matches!(clause.effect, Effect::Nothing)).map(|clause| {
                clause
                    .condition
                    .clone()
                    .filter(|it| clause.condition_applies.is_empty() && self.is_harmless(it))
            });
        if let ([_], Some(conditions)) = (rows.kinds.as_slice(), conditions.collect::<Option<Vec<_>>>()) {
            let any = itertools::Itertools::tree_reduce(conditions.into_iter(), Expr::or);
            rows.rel = filtered(rows.rel.take(), vec![any.unwrap_or(lit(false))]);
        }
    }

    /// Whether `expr` may be computed for any row, any number of times. Unlike [`can_fail`], this minds overflow.
    fn is_harmless(&self, expr: &Expr) -> bool {
        use Operator::{Minus, Multiply, Plus};
        let overflows = expr.exists(|node| {
            let computes = matches!(
                node,
                Expr::BinaryExpr(BinaryExpr { op: Plus | Minus | Multiply, .. })
                    | Expr::Negative(_)
                    | Expr::ScalarFunction(_)
            );
            let is_exact = |of: DataType| of.is_integer() || of.is_decimal();
            Ok(computes && node.any_column_refs() && self.columns.type_of(node).map_or(true, is_exact))
        });
        !overflows.unwrap_or(true) && !expr.is_volatile() && !can_fail(expr, &self.columns)
    }

    fn add_column(&mut self, rows: &mut Rows, label: &str, value: Expr) -> Result<ColumnId> {
        let ids;
        (rows.rel, ids) = self.materialize(rows.rel.take(), vec![value])?;
        self.columns.relabel(ids[0], label);
        Ok(ids[0])
    }

    /// Adds subqueries that only the rows which pass `wanted` need. For the others, one that could fail is empty.
    fn apply_where(&mut self, rows: &mut Rows, applies: Vec<PendingApply>, wanted: Expr) -> Result<()> {
        let mut guard = None;
        for mut apply in applies {
            let has_one_row =
                matches!(without_projects(&apply.subquery), Rel::Aggregate { keys, .. } if keys.is_empty());
            let is_risky =
                apply.subquery.nodes().flat_map(Rel::expressions).any(|expr| can_fail(expr, &self.columns))
                    || (matches!(apply.kind, ApplyKind::Scalar { .. }) && !has_one_row);
            let operands = match &mut apply.kind {
                ApplyKind::Any { operands, .. } => {
                    operands.iter_mut().filter(|it| !self.is_harmless(it)).collect()
                }
                _ => Vec::new(),
            };
            if is_risky || !operands.is_empty() {
                let guard = match guard {
                    Some(id) => id,
                    None => *guard.insert(self.add_column(rows, "wanted", wanted.clone())?),
                };
                for operand in operands {
                    *operand = first_of(vec![(guard.expr(), std::mem::take(operand))], None);
                }
                if is_risky {
                    guard_subquery(&mut apply.subquery, guard);
                }
            }
            rows.rel = apply_to(rows.rel.take(), apply);
        }
        Ok(())
    }
}

fn without_projects(rel: &Rel) -> &Rel {
    if let Rel::Project { input, .. } = rel { without_projects(input) } else { rel }
}

/// The filter goes below the select list, so that this is not computed either.
fn guard_subquery(subquery: &mut Rel, guard: ColumnId) {
    match subquery {
        Rel::Project { input, .. } => guard_subquery(input, guard),
        _ => *subquery = filtered(subquery.take(), vec![guard.expr()]),
    }
}

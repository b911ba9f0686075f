//! Computes a correlated aggregate for all outer rows at once, by grouping on what ties it to them.
//!
//! `(SELECT avg(x) FROM s WHERE s.k = t.k)` becomes `SELECT k, avg(x) FROM s GROUP BY k`, joined on `k`. Wrong
//! for `s.k < t.k`, where an outer row draws on many groups; that takes the domain.
//!
//! An aggregate without keys has a row even where nothing matches, so its join is a left join, and a count
//! that the join leaves NULL is set to 0.

use datafusion::logical_expr::{binary_expr, lit};
use linn_common::Result;

use super::decorrelate::{Decorrelated, Decorrelator, Tie};
use crate::algebra::{ColumnId, ColumnSet, Expr, JoinKind, Rel, columns_of};
use crate::normalize::build::{column_for, extend, join};
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;
use crate::normalize::scalar::{equality, or_else};

impl Decorrelator<'_> {
    /// Decorrelates an `Aggregate`, but leaves out the row that one without keys makes from no input.
    pub fn group(&mut self, mut aggregate: Rel) -> Result<Decorrelated> {
        let (tie, by) = self.pull_partitioned(&mut aggregate)?;
        if let Rel::Aggregate { keys, .. } = &mut aggregate {
            let added: Vec<_> = by.into_iter().filter(|id| !keys.contains(id)).collect();
            if !added.is_empty() {
                keys.extend(added);
                self.cx.fire(Rule::GroupByCorrelation);
            }
        }
        Ok(Decorrelated { rel: aggregate, tie })
    }

    /// Decorrelates the input of `node`, and finds columns of it such that the rows of one outer row are one
    /// whole group.
    pub fn pull_partitioned(&mut self, node: &mut Rel) -> Result<(Tie, Vec<ColumnId>)> {
        let mut input = self.pull_input(node)?;
        if matches!(&input.tie, Tie::Conditions(all) if !all.iter().all(|one| selects_a_group(one, &self.outer)))
        {
            input = self.bind(input)?;
        }
        let mut computed = Vec::new();
        if let Tie::Conditions(conditions) = &mut input.tie {
            for condition in conditions {
                if let Some((inner, op, outer)) = key_equality(condition, &self.outer) {
                    let key = column_for(inner.clone(), &mut computed, &mut self.cx.columns)?;
                    *condition = binary_expr(outer.clone(), op, key.expr());
                }
            }
        }
        let by = input.tie.columns(&self.outer);
        self.put_back(node, extend(input.rel, computed), &input.tie)?;
        Ok((input.tie, by))
    }
}

fn selects_a_group(condition: &Expr, outer: &ColumnSet) -> bool {
    columns_of(condition).is_subset(outer) || key_equality(condition, outer).is_some()
}

/// The inner side, the operator and the outer side.
fn key_equality<'a>(
    condition: &'a Expr,
    outer: &ColumnSet,
) -> Option<(&'a Expr, datafusion::logical_expr::Operator, &'a Expr)> {
    let (left, op, right) = equality(condition)?;
    [(left, op, right), (right, op, left)].into_iter().find(|(inner, _, other)| {
        let (inner, other) = (columns_of(inner), columns_of(other));
        !inner.is_empty() && inner.is_disjoint(outer) && !other.is_empty() && other.is_subset(outer)
    })
}

/// Joins each row of `left` with its one group, or with what the functions give for no rows.
pub fn join_with_defaults(
    left: Rel,
    mut groups: Rel,
    conditions: Vec<Expr>,
    cx: &mut Context,
) -> Result<Rel> {
    let mut defaults = Vec::new();
    if let Rel::Aggregate { functions, .. } = &mut groups {
        for (id, function) in functions {
            let Expr::AggregateFunction(call) = function else { continue };
            let default = call.func.default_value(cx.columns.data_type(*id))?;
            if !default.is_null() {
                let joined = cx.columns.add_like(*id);
                defaults.push((std::mem::replace(id, joined), or_else(joined, lit(default))));
            }
        }
    }
    Ok(extend(join(JoinKind::Left, left, groups, conditions), defaults))
}

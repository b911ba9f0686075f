//! Rewrites a subquery so that it runs once for all outer rows, and says which of its rows are whose.
//!
//! It works from the leaves up. As long as it can, it just lifts the conditions that read outer columns, so
//! that they end up in the join. At an operator that they cannot pass it falls back on the domain, and from
//! there up the outer columns have stand-ins.

use std::collections::BTreeMap;

use datafusion::logical_expr::{Operator, binary_expr};
use linn_common::Result;
use linn_functions::can_fail;

use super::correlation;
use super::group_by_correlation::join_with_defaults;
use crate::algebra::{ApplyKind, ColumnId, ColumnSet, Expr, JoinKind, Rel, columns_of};
use crate::normalize::build::{extend, filter, join, pass};
use crate::normalize::context::Context;
use crate::normalize::scalar::{or_else, substitute};

/// A subquery that reads no outer column.
pub struct Decorrelated {
    pub rel: Rel,
    pub tie: Tie,
}

/// Which rows of a decorrelated subquery belong to an outer row.
pub enum Tie {
    /// Those that pass these conditions. With none, the subquery never was correlated.
    Conditions(Vec<Expr>),
    /// Those whose stand-ins are not distinct from the outer row's values.
    StandIns(StandIns),
}

/// For each outer column, the subquery's column that has its value.
pub struct StandIns(pub BTreeMap<ColumnId, ColumnId>);

pub struct Decorrelator<'a> {
    /// The outer rows.
    pub input: &'a mut Rel,
    /// The columns of `input` that the subquery reads.
    pub outer: ColumnSet,
    pub cx: &'a mut Context,
    /// Whether the subquery can fail, and so must not run for values that no outer row has.
    pub can_fail: bool,
    /// The recursions being decorrelated. Their work tables carry stand-ins from round to round.
    recursions: Vec<u32>,
}

/// Joins `input` with a subquery that reads its columns.
pub fn join_subquery(kind: JoinKind, mut input: Rel, subquery: Rel, cx: &mut Context) -> Result<Rel> {
    // Columns that only the topmost filter reads need not be in a domain.
    let (subquery, topmost) = match subquery {
        Rel::Filter { input, conditions } if !conditions.iter().any(Expr::is_volatile) => {
            (*input, conditions)
        }
        other => (other, vec![]),
    };
    let (subquery, mut conditions) =
        Decorrelator::new(&mut input, &subquery, cx).pull(subquery)?.into_join_input();
    conditions.extend(topmost);
    Ok(join(kind, input, subquery, conditions))
}

impl<'a> Decorrelator<'a> {
    pub fn new(input: &'a mut Rel, subquery: &Rel, cx: &'a mut Context) -> Self {
        let can_fail = subquery.nodes().any(|node| {
            matches!(node, Rel::Apply { kind: ApplyKind::Scalar { .. }, .. })
                || node.expressions().iter().any(|expr| can_fail(expr, &cx.columns))
        });
        Self { outer: correlation(input, subquery), input, cx, can_fail, recursions: Vec::new() }
    }

    fn pull(&mut self, mut rel: Rel) -> Result<Decorrelated> {
        if !self.is_correlated(&rel) {
            return Ok(Decorrelated { rel, tie: Tie::Conditions(vec![]) });
        }
        match rel {
            Rel::Filter { input, conditions } => self.filter(*input, conditions),
            Rel::Join { kind, left, right, conditions } => self.join(kind, *left, *right, conditions),
            Rel::Union { columns, inputs } => self.union(columns, inputs),
            Rel::Limit { .. } => self.limit(rel),
            Rel::Aggregate { ref keys, .. } if keys.is_empty() => {
                let (groups, conditions) = self.group(rel)?.into_join_input();
                let (domain, stand_ins) = self.domain()?;
                let rel = join_with_defaults(domain, groups, stand_ins.put_into(conditions)?, self.cx)?;
                Ok(Decorrelated { rel, tie: Tie::StandIns(stand_ins) })
            }
            Rel::Aggregate { .. } => self.group(rel),
            Rel::Window { .. } => {
                let (tie, by) = self.pull_partitioned(&mut rel)?;
                if let Rel::Window { partition_by, .. } = &mut rel {
                    partition_by.retain(|id| !by.contains(id));
                    partition_by.extend(by);
                }
                Ok(Decorrelated { rel, tie })
            }
            Rel::Values { columns, rows } => {
                let (domain, stand_ins) = self.domain()?;
                let rows = rows.into_iter().map(|row| stand_ins.put_into(row)).collect::<Result<_>>()?;
                Ok(Decorrelated {
                    rel: Rel::Expand { input: Box::new(domain), columns, rows },
                    tie: Tie::StandIns(stand_ins),
                })
            }
            Rel::Recursive { id, mut columns, seed, step, distinct } => {
                self.recursions.push(id);
                let (seed, step) = (Box::new(self.branch(*seed)?), Box::new(self.branch(*step)?));
                let tie = self.add_stand_ins(&mut columns);
                Ok(Decorrelated { rel: Rel::Recursive { id, columns, seed, step, distinct }, tie })
            }
            Rel::WorkTable { id, mut columns } => {
                let tie = self.add_stand_ins(&mut columns);
                Ok(Decorrelated { rel: Rel::WorkTable { id, columns }, tie })
            }
            // The rest take one row at a time.
            _ => {
                let Decorrelated { rel: input, tie } = self.pull_input(&mut rel)?;
                self.put_back(&mut rel, input, &tie)?;
                if let Rel::Project { items, .. } = &mut rel {
                    let mut missing = tie.columns(&self.outer);
                    missing.retain(|id| items.iter().all(|(item, _)| item != id));
                    items.extend(missing.into_iter().map(pass));
                }
                Ok(Decorrelated { rel, tie })
            }
        }
    }

    fn is_correlated(&self, rel: &Rel) -> bool {
        rel.nodes().any(|node| match node {
            Rel::WorkTable { id, .. } => self.recursions.contains(id),
            _ => !node.reads().is_disjoint(&self.outer),
        })
    }

    fn reads_outer(&self, expr: &Expr) -> bool {
        !columns_of(expr).is_disjoint(&self.outer)
    }

    /// Whether `expr` must not see the rows that a lifted condition would have kept from it, or must be drawn
    /// anew for each outer row.
    fn is_delicate(&self, expr: &Expr) -> bool {
        expr.is_volatile() || can_fail(expr, &self.cx.columns)
    }

    /// Takes the first input out of `node` and decorrelates it, with stand-ins if `node` needs them.
    pub fn pull_input(&mut self, node: &mut Rel) -> Result<Decorrelated> {
        let input = self.pull(node.inputs_mut().swap_remove(0).take())?;
        let needs_stand_ins = self.is_correlated(node)
            || matches!(node, Rel::Apply { kind: ApplyKind::Scalar { .. }, .. })
            || node.nodes().flat_map(Rel::expressions).any(|expr| self.is_delicate(expr));
        if needs_stand_ins { self.bind(input) } else { Ok(input) }
    }

    /// Gives `node` its decorrelated input, and makes it and its own subquery read the stand-ins.
    pub fn put_back(&self, node: &mut Rel, input: Rel, tie: &Tie) -> Result<()> {
        if let Tie::StandIns(stand_ins) = tie {
            node.top_down(&mut |node| node.rename(&|id| stand_ins.0.get(&id).copied()))?;
        }
        *node.inputs_mut().swap_remove(0) = input;
        Ok(())
    }

    fn filter(&mut self, input: Rel, mut conditions: Vec<Expr>) -> Result<Decorrelated> {
        let mut input = self.pull(input)?;
        if conditions.iter().any(Expr::is_volatile) {
            input = self.bind(input)?;
        }
        match &mut input.tie {
            Tie::StandIns(stand_ins) => conditions = stand_ins.put_into(conditions)?,
            Tie::Conditions(lifted) => lifted.extend(self.liftable(&mut conditions)),
        }
        Ok(Decorrelated { rel: filter(input.rel, conditions), tie: input.tie })
    }

    /// Takes out the conditions that read outer columns, and those that they may guard.
    fn liftable(&self, conditions: &mut Vec<Expr>) -> Vec<Expr> {
        conditions.extract_if(.., |expr| self.reads_outer(expr) || self.is_delicate(expr)).collect()
    }

    fn join(&mut self, kind: JoinKind, left: Rel, right: Rel, mut on: Vec<Expr>) -> Result<Decorrelated> {
        let (mut left, mut right) = (self.pull(left)?, self.pull(right)?);
        if let (Tie::Conditions(lifted), Tie::Conditions(from_right)) = (&mut left.tie, &mut right.tie)
            && !on.iter().any(Expr::is_volatile)
        {
            // A condition on the right of any other join decides what matches, not which rows come out.
            let only_left_is_tied = from_right.is_empty()
                && !on.iter().any(|expr| self.reads_outer(expr) || self.is_delicate(expr));
            if kind == JoinKind::Inner || (kind != JoinKind::Full && only_left_is_tied) {
                lifted.append(from_right);
                lifted.extend(self.liftable(&mut on));
                return Ok(Decorrelated { rel: join(kind, left.rel, right.rel, on), tie: left.tie });
            }
        }
        if kind == JoinKind::Inner && matches!(left.tie, Tie::Conditions(_)) {
            std::mem::swap(&mut left, &mut right);
        }
        let (left, stand_ins) = self.with_stand_ins(left)?;
        if kind == JoinKind::Full {
            return self.full_join((left, stand_ins), right, on);
        }
        let (right, mut conditions) = right.into_join_input();
        conditions.extend(on);
        Ok(Decorrelated {
            rel: join(kind, left, right, stand_ins.put_into(conditions)?),
            tie: Tie::StandIns(stand_ins),
        })
    }

    /// Either side may be missing from a row, so both need stand-ins.
    fn full_join(
        &mut self,
        (left, ours): (Rel, StandIns),
        right: Decorrelated,
        on: Vec<Expr>,
    ) -> Result<Decorrelated> {
        let (right, theirs) = self.with_stand_ins(right)?;
        let conditions = ours.put_into(theirs.conditions().into_iter().chain(on).collect())?;
        let mut merged = Vec::new();
        let tie = self.add_stand_ins(&mut merged);
        let values =
            ours.columns().into_iter().zip(theirs.columns()).map(|(left, right)| or_else(left, right.expr()));
        let rel =
            extend(join(JoinKind::Full, left, right, conditions), merged.into_iter().zip(values).collect());
        Ok(Decorrelated { rel, tie })
    }

    fn union(
        &mut self,
        mut columns: Vec<ColumnId>,
        inputs: Vec<(Rel, Vec<ColumnId>)>,
    ) -> Result<Decorrelated> {
        let inputs = inputs.into_iter().map(|input| self.branch(input)).collect::<Result<_>>()?;
        let tie = self.add_stand_ins(&mut columns);
        Ok(Decorrelated { rel: Rel::Union { columns, inputs }, tie })
    }

    /// An input of a union or a recursion, with its stand-ins after its columns.
    fn branch(&mut self, (rel, mut columns): (Rel, Vec<ColumnId>)) -> Result<(Rel, Vec<ColumnId>)> {
        let pulled = self.pull(rel)?;
        let (rel, stand_ins) = self.with_stand_ins(pulled)?;
        columns.extend(stand_ins.columns());
        Ok((rel, columns))
    }

    fn add_stand_ins(&mut self, columns: &mut Vec<ColumnId>) -> Tie {
        let stand_ins = StandIns(self.outer.iter().map(|id| (*id, self.cx.columns.add_like(*id))).collect());
        columns.extend(stand_ins.columns());
        Tie::StandIns(stand_ins)
    }
}

impl Decorrelated {
    /// The subquery, and the conditions on which to join it with the outer rows.
    pub fn into_join_input(self) -> (Rel, Vec<Expr>) {
        match self.tie {
            Tie::Conditions(conditions) => (self.rel, conditions),
            Tie::StandIns(stand_ins) => (self.rel, stand_ins.conditions()),
        }
    }
}

impl Tie {
    /// The subquery's own columns that the tie reads.
    pub fn columns(&self, outer: &ColumnSet) -> Vec<ColumnId> {
        match self {
            Self::Conditions(conditions) => conditions
                .iter()
                .flat_map(columns_of)
                .collect::<ColumnSet>()
                .difference(outer)
                .copied()
                .collect(),
            Self::StandIns(stand_ins) => stand_ins.columns(),
        }
    }
}

impl StandIns {
    /// In the order of the outer columns.
    pub fn columns(&self) -> Vec<ColumnId> {
        self.0.values().copied().collect()
    }

    pub fn put_into(&self, expressions: Vec<Expr>) -> Result<Vec<Expr>> {
        expressions
            .into_iter()
            .map(|expr| substitute(expr, |id| self.0.get(&id).map(|id| id.expr())))
            .collect()
    }

    fn conditions(&self) -> Vec<Expr> {
        self.0
            .iter()
            .map(|(outer, own)| binary_expr(outer.expr(), Operator::IsNotDistinctFrom, own.expr()))
            .collect()
    }
}

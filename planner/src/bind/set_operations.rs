//! UNION, INTERSECT and EXCEPT. In all of them NULL equals NULL.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Operator, lit};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier, Spanned};
use itertools::Itertools;
use linn_common::{Error, Result};

use super::binder::{Binder, Bound, counted, unsupported};
use super::coerce::{Mixing, common_type};
use crate::algebra::{JoinKind, Rel};
use crate::sql::{equal_but_for_case, limits};

pub(super) fn keeps_duplicates(quantifier: SetQuantifier) -> bool {
    matches!(quantifier, SetQuantifier::All | SetQuantifier::AllByName)
}

fn goes_by_name(quantifier: SetQuantifier) -> bool {
    matches!(quantifier, SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName)
}

pub(super) fn check_widths(left: usize, op: SetOperator, right: usize) -> Result<()> {
    if left == right {
        return Ok(());
    }
    let (left, right) = (counted(left, "column"), counted(right, "column"));
    Err(Error::invalid(format!("the sides of {op} must have as many columns, but have {left} and {right}")))
}

fn distinct(bound: Bound) -> Bound {
    let keys = bound.ids();
    Bound {
        rel: Rel::Aggregate { input: Box::new(bound.rel), keys, functions: Vec::new() },
        order: Vec::new(),
        ..bound
    }
}

impl Binder<'_> {
    /// Binds a chain from left to right. A run of unions becomes one operator, however long it is.
    pub fn set_operations(&mut self, mut first: &SetExpr) -> Result<Bound> {
        let mut steps = Vec::new();
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = first {
            steps.push((*op, *set_quantifier, &**right));
            first = left;
        }
        // The result so far is the union of `branches`, without duplicates if `is_distinct`.
        let (mut branches, mut is_distinct) = (vec![self.body(first)?], false);
        let mut levels = 0;
        for (op, quantifier, written) in steps.into_iter().rev() {
            let mut right = self.body(written)?;
            let all = keeps_duplicates(quantifier);
            if op != SetOperator::Union || (all && is_distinct) || goes_by_name(quantifier) {
                branches = vec![self.union(branches, std::mem::take(&mut is_distinct))?];
                levels += 1;
                limits::SET_LEVELS.check(levels)?;
            }
            if goes_by_name(quantifier) {
                if op != SetOperator::Union {
                    return Err(unsupported(format!("{op} BY NAME")));
                }
                let names =
                    branches.iter().chain([&right]).flat_map(|side| &side.columns).map(|(_, name)| name);
                let names: Vec<_> = names.unique_by(|name| name.to_lowercase()).cloned().collect();
                branches = branches.into_iter().map(|left| self.arranged(left, &names)).try_collect()?;
                right = self.arranged(right, &names)?;
            }
            check_widths(branches[0].columns.len(), op, right.columns.len())
                .map_err(|error| self.locate(error, || written.span()))?;
            if op == SetOperator::Union {
                branches.push(right);
                is_distinct = !all;
            } else {
                branches = vec![self.intersect_or_except(branches.remove(0), op, all, right)?];
            }
        }
        self.union(branches, is_distinct)
    }

    /// The columns of `side` in the order of `names`, with NULL for those that it lacks.
    fn arranged(&mut self, side: Bound, names: &[Arc<str>]) -> Result<Bound> {
        let column = |name: &Arc<str>| match side
            .columns
            .iter()
            .filter(|(_, own)| equal_but_for_case(own, name))
            .at_most_one()
        {
            Ok(found) => Ok(found.map_or(lit(ScalarValue::Null), |(id, _)| id.expr())),
            Err(_) => Err(Error::invalid(format!("a side of UNION BY NAME has two columns named `{name}`"))),
        };
        let exprs = names.iter().map(column).try_collect()?;
        let (rel, ids) = self.materialize(side.rel, exprs)?;
        Ok(Bound { rel, columns: ids.into_iter().zip(names.iter().cloned()).collect(), order: Vec::new() })
    }

    fn common_types(&self, sides: &[&Bound], op: SetOperator) -> Result<Vec<DataType>> {
        let mut types = vec![DataType::Null; sides[0].columns.len()];
        for (position, (common, (_, name))) in types.iter_mut().zip(&sides[0].columns).enumerate() {
            let construct = format!("the column `{name}` of {op}");
            for side in sides {
                *common = common_type(
                    common,
                    self.columns.data_type(side.columns[position].0),
                    Mixing::Results(&construct),
                )?;
            }
        }
        Ok(types)
    }

    fn converted(&mut self, side: Bound, types: &[DataType]) -> Result<Bound> {
        let ids = side.ids();
        let (rel, ids) = self.convert(side.rel, &ids, types)?;
        let columns = ids.into_iter().zip(side.columns).map(|(id, (_, name))| (id, name)).collect();
        Ok(Bound { rel, columns, order: Vec::new() })
    }

    /// All `branches` have as many columns, and there is at least one.
    pub fn union(&mut self, mut branches: Vec<Bound>, is_distinct: bool) -> Result<Bound> {
        if branches.len() == 1 {
            return Ok(branches.remove(0));
        }
        let types = self.common_types(&branches.iter().collect::<Vec<_>>(), SetOperator::Union)?;
        let column = |((_, name), data_type): (&(_, Arc<str>), &DataType)| {
            (self.columns.add(Arc::clone(name), data_type.clone()), Arc::clone(name))
        };
        let columns: Vec<_> = branches[0].columns.iter().zip(&types).map(column).collect();
        let input = |branch: Bound| {
            let ids = branch.ids();
            self.convert(branch.rel, &ids, &types)
        };
        let inputs = branches.into_iter().map(input).try_collect()?;
        let rel = Rel::Union { columns: columns.iter().map(|(id, _)| *id).collect(), inputs };
        let all = Bound { rel, columns, order: Vec::new() };
        Ok(if is_distinct { distinct(all) } else { all })
    }

    /// A semi or anti join. For the ALL forms, each side numbers its copies of a row, and a copy matches only the
    /// copy of the same number: of three copies against two, INTERSECT keeps two and EXCEPT one.
    fn intersect_or_except(
        &mut self,
        left: Bound,
        op: SetOperator,
        all: bool,
        right: Bound,
    ) -> Result<Bound> {
        let types = self.common_types(&[&left, &right], op)?;
        let (mut left, mut right) = (self.converted(left, &types)?, self.converted(right, &types)?);
        let (left_ids, right_ids) = (left.ids(), right.ids());
        let same =
            |(a, b): (&_, &_)| self.compare(self.column(*a), Operator::IsNotDistinctFrom, self.column(*b));
        let mut conditions: Vec<_> = left_ids.iter().zip(&right_ids).map(same).try_collect()?;
        if all {
            let (left_copy, right_copy);
            (left.rel, left_copy) = self.number_rows(left.rel, &left_ids, Vec::new())?;
            (right.rel, right_copy) = self.number_rows(right.rel, &right_ids, Vec::new())?;
            conditions.push(left_copy.expr.eq(right_copy.expr));
        } else {
            left = distinct(left);
        }
        let kind = if op == SetOperator::Intersect { JoinKind::Semi } else { JoinKind::Anti };
        let rel = Rel::Join { kind, left: Box::new(left.rel), right: Box::new(right.rel), conditions };
        Ok(Bound { rel, ..left })
    }
}

//! Subqueries in expressions. Each becomes a column, which a [`Rel::Apply`] adds just below its first reader.

use arrow::datatypes::DataType;
use datafusion::logical_expr::Operator;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::sql::sqlparser::ast;
use linn_common::{Error, Result};

use super::binder::{Binder, Bound, counted, filtered, unsupported};
use super::coerce::Mixing;
use super::operators::{comparison_operator, row_of};
use super::scalar::Typed;
use crate::algebra::{ApplyKind, ColumnId, ColumnSet, Expr, Rel, columns_of};
use crate::sql::limits;

/// An apply that has no input yet.
pub(super) struct PendingApply {
    pub result: ColumnId,
    pub kind: ApplyKind,
    pub subquery: Rel,
    /// The columns of its frame that the subquery reads.
    pub correlated: ColumnSet,
}

impl PendingApply {
    /// The columns that the apply needs from its input, or from enclosing queries.
    pub fn reads(&self) -> ColumnSet {
        let mut reads = self.correlated.clone();
        if let ApplyKind::Any { operands, .. } = &self.kind {
            reads.extend(operands.iter().flat_map(columns_of));
        }
        reads
    }
}

impl Binder<'_> {
    fn subquery(&mut self, query: &ast::Query) -> Result<(Bound, ColumnSet)> {
        let (first_read, depth) = (self.outer_reads.len(), self.frames.len() - 1);
        let bound = self.query(query)?;
        let reads = self.outer_reads[first_read..].iter().filter(|(read_depth, _)| *read_depth == depth);
        Ok((bound, reads.map(|(_, id)| *id).collect()))
    }

    fn postpone(
        &mut self,
        result: ColumnId,
        kind: ApplyKind,
        subquery: Rel,
        correlated: ColumnSet,
    ) -> Result<Typed> {
        let applies = &mut self.frame().applies;
        applies.push(PendingApply { result, kind, subquery, correlated });
        limits::SUBQUERIES.check(applies.len())?;
        Ok(self.column(result))
    }

    pub fn scalar_subquery(&mut self, query: &ast::Query) -> Result<Typed> {
        let (bound, correlated) = self.subquery(query)?;
        let [(value, _)] = bound.columns[..] else {
            let count = bound.columns.len();
            return Err(Error::invalid(format!(
                "a subquery used as a value must have one column, but has {count}"
            )));
        };
        let result = self.columns.add_like(value);
        self.postpone(result, ApplyKind::Scalar { result, value }, bound.rel, correlated)
    }

    pub fn exists(&mut self, query: &ast::Query) -> Result<Typed> {
        let (bound, correlated) = self.subquery(query)?;
        let result = self.columns.add("exists", DataType::Boolean);
        self.postpone(result, ApplyKind::Exists { result }, bound.rel, correlated)
    }

    /// `left op ANY (right)` or `left op ALL (right)`, over a subquery or an array.
    pub fn quantified(
        &mut self,
        node: &ast::Expr,
        left: &ast::Expr,
        op: &ast::BinaryOperator,
        right: &ast::Expr,
    ) -> Result<Typed> {
        let is_all = matches!(node, ast::Expr::AllOp { .. });
        let any_op = comparison_operator(op).and_then(|op| if is_all { op.negate() } else { Some(op) });
        let any_op =
            any_op.filter(|op| !matches!(op, Operator::IsDistinctFrom | Operator::IsNotDistinctFrom));
        let any_op = any_op.ok_or_else(|| unsupported(format!("{op} with ANY or ALL")))?;
        let any = match row_of(right) {
            [ast::Expr::Subquery(query)] => self.any_subquery(left, any_op, query)?,
            _ => self.any_element(left, any_op, right)?,
        };
        Ok(any.negated_if(is_all))
    }

    pub fn any_subquery(&mut self, left: &ast::Expr, op: Operator, query: &ast::Query) -> Result<Typed> {
        let operands = self.scalars(row_of(left))?;
        let (bound, correlated) = self.subquery(query)?;
        if operands.len() != bound.columns.len() {
            let (left, right) = (counted(operands.len(), "value"), counted(bound.columns.len(), "column"));
            return Err(Error::invalid(format!("cannot compare {left} with a subquery of {right}")));
        }
        if operands.len() > 1 && op != Operator::Eq {
            return Err(unsupported("comparing a row with a subquery, other than by IN or NOT IN,"));
        }
        let values = bound.ids();
        self.any(operands, op, bound.rel, values, correlated)
    }

    /// `left op ANY (array)` is `left op ANY (SELECT unnest(array))`, but NULL if the array is.
    fn any_element(&mut self, left: &ast::Expr, op: Operator, array: &ast::Expr) -> Result<Typed> {
        if let (Operator::Eq, ast::Expr::Array(ast::Array { elem: list, .. })) = (op, array)
            && !list.is_empty()
        {
            return self.in_list(left, list, false);
        }
        let (operand, array) = (self.scalar(left)?, self.scalar(array)?);
        let has_array = self.copy(&array)?.expr.is_not_null();
        let (element, list) = self.elements_of(array, "element")?;
        let correlated = columns_of(&list);
        if correlated.iter().any(|id| self.frame().is_window(*id)) {
            return Err(unsupported("ANY or ALL over the result of a window function"));
        }
        let input = Box::new(super::binder::one_row());
        let elements = Rel::Unnest { input, lists: vec![(element, list)], outer: false };
        let any = self.any(vec![operand], op, elements, vec![element], correlated)?;
        Ok(Typed::boolean(datafusion::logical_expr::when(has_array, any.expr).end()?))
    }

    fn any(
        &mut self,
        operands: Vec<Typed>,
        op: Operator,
        subquery: Rel,
        values: Vec<ColumnId>,
        correlated: ColumnSet,
    ) -> Result<Typed> {
        let (mut left, mut right) = (Vec::new(), Vec::new());
        for (operand, value) in operands.into_iter().zip(values) {
            let (operand, value, _) = self.unify_pair(operand, self.column(value), Mixing::Compared)?;
            left.push(operand);
            right.push(value);
        }
        let (subquery, values) = self.materialize(subquery, right)?;
        let result = self.columns.add("in", DataType::Boolean);
        self.postpone(result, ApplyKind::Any { result, op, operands: left, values }, subquery, correlated)
    }

    /// Takes from the frame the applies that `exprs` need, directly or through each other, in the order to run.
    pub fn take_applies<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<PendingApply> {
        let pending = &mut self.frame().applies;
        if pending.is_empty() {
            return Vec::new();
        }
        let mut needed: ColumnSet = exprs.into_iter().flat_map(columns_of).collect();
        // An apply can only read those that were bound before it.
        for apply in pending.iter().rev() {
            if needed.contains(&apply.result) {
                needed.extend(apply.reads());
            }
        }
        pending.extract_if(.., |apply| needed.contains(&apply.result)).collect()
    }

    /// Adds to `input` the subqueries that `exprs` read.
    pub fn attach<'e>(&mut self, input: Rel, exprs: impl IntoIterator<Item = &'e Expr>) -> Rel {
        self.take_applies(exprs).into_iter().fold(input, apply_to)
    }

    /// Keeps the rows of `input` that satisfy `condition`. Its subqueries run only for the rows that pass the rest.
    pub fn filter(&mut self, input: Rel, condition: Expr) -> Rel {
        let (plain, with_subqueries) = self.split_by_subqueries(condition);
        let input = self.attach(filtered(input, plain), &with_subqueries);
        filtered(input, with_subqueries)
    }

    /// The conjuncts of `condition` that read no pending subquery, and those that do.
    pub fn split_by_subqueries(&mut self, condition: Expr) -> (Vec<Expr>, Vec<Expr>) {
        let pending: ColumnSet = self.frame().applies.iter().map(|apply| apply.result).collect();
        let conjuncts = split_conjunction_owned(condition).into_iter();
        conjuncts.partition(|conjunct| pending.is_empty() || columns_of(conjunct).is_disjoint(&pending))
    }
}

pub(super) fn apply_to(input: Rel, apply: PendingApply) -> Rel {
    Rel::Apply { kind: apply.kind, input: Box::new(input), subquery: Box::new(apply.subquery) }
}

/// For each of `applies`, whether it can run on the right side of a join. `None` if one reads both sides.
pub(super) fn sides_of(applies: &[PendingApply], left: &Rel, right: &Rel) -> Option<Vec<bool>> {
    let mut sides: [ColumnSet; 2] = [left, right].map(|side| side.output().into_iter().collect());
    let place = |apply: &PendingApply| {
        let reads = apply.reads();
        let on_right = reads.is_disjoint(&sides[0]);
        if !on_right && !reads.is_disjoint(&sides[1]) {
            return None;
        }
        sides[usize::from(on_right)].insert(apply.result);
        Some(on_right)
    };
    applies.iter().map(place).collect()
}

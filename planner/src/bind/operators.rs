//! Comparisons and arithmetic, with PostgreSQL's types.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{Operator, binary_expr, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, UnaryOperator};
use itertools::Itertools;
use linn_common::{Error, Result};

use super::binder::{Binder, counted, unsupported};
use super::cast::plain_cast;
use super::coerce::{Mixing, as_decimal};
use super::literal;
use super::scalar::Typed;
use crate::algebra::Expr;
use crate::sql::types::{INTERVAL, STRING, TIMESTAMP};
use crate::sql::{limits, type_name};

pub(super) fn comparison_operator(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

/// The members of `(a, b)`. Anything else is a row of one.
pub(super) fn row_of(node: &ast::Expr) -> &[ast::Expr] {
    match node {
        ast::Expr::Tuple(members) => members,
        ast::Expr::Nested(inner) => row_of(inner),
        single => std::slice::from_ref(single),
    }
}

/// Joins conditions in a tree of logarithmic depth.
fn joined(conditions: Vec<Expr>, op: Operator) -> Expr {
    let neutral = || Expr::Literal(ScalarValue::Boolean(Some(op == Operator::And)), None);
    conditions.into_iter().tree_reduce(|left, right| binary_expr(left, op, right)).unwrap_or_else(neutral)
}

impl Binder<'_> {
    pub fn unary(&mut self, op: &UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        match (op, operand) {
            (UnaryOperator::Not, _) => Ok(Typed::boolean(!self.condition(operand, "NOT")?)),
            (
                UnaryOperator::Minus,
                ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }),
            ) => literal::number(&format!("-{digits}")),
            (UnaryOperator::Minus | UnaryOperator::Plus, _) => {
                let value = self.scalar(operand)?;
                let data_type = &value.data_type;
                let is_signed = data_type.is_numeric()
                    || matches!(data_type, DataType::Interval(_) | DataType::Duration(_));
                if !is_signed && !data_type.is_null() {
                    Err(Error::invalid(format!("cannot compute {op}{}", type_name(data_type))))
                } else if *op == UnaryOperator::Plus || data_type.is_null() {
                    Ok(value)
                } else {
                    Ok(Typed::new(Expr::Negative(Box::new(value.expr)), value.data_type))
                }
            }
            _ => Err(unsupported(format!("the operator {op}"))),
        }
    }

    pub fn binary(
        &mut self,
        node: &ast::Expr,
        left: &ast::Expr,
        op: &BinaryOperator,
        right: &ast::Expr,
    ) -> Result<Typed> {
        if let Some(op) = comparison_operator(op) {
            return self.comparison(left, op, right);
        }
        let op = match op {
            BinaryOperator::And => {
                return Ok(Typed::boolean(self.condition(left, "AND")?.and(self.condition(right, "AND")?)));
            }
            BinaryOperator::Or => {
                return Ok(Typed::boolean(self.condition(left, "OR")?.or(self.condition(right, "OR")?)));
            }
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Modulo,
            BinaryOperator::StringConcat => Operator::StringConcat,
            _ => return self.by_library(node),
        };
        let (left, right) = (self.scalar(left)?, self.scalar(right)?);
        if op == Operator::StringConcat {
            self.concatenate(left, right)
        } else {
            self.arithmetic(left, op, right)
        }
    }

    pub fn comparison(&mut self, left: &ast::Expr, op: Operator, right: &ast::Expr) -> Result<Typed> {
        let (left, right) = (self.scalars(row_of(left))?, self.scalars(row_of(right))?);
        self.compare_rows(left, op, right).map(Typed::boolean)
    }

    pub fn compare(&self, left: Typed, op: Operator, right: Typed) -> Result<Expr> {
        let (left, right, data_type) = self.unify_pair(left, right, Mixing::Compared)?;
        let typed = |expr| match data_type {
            DataType::Null => Ok(plain_cast(Typed::new(expr, DataType::Null), &DataType::Boolean)?.expr),
            _ => Ok::<_, Error>(expr),
        };
        Ok(binary_expr(typed(left)?, op, typed(right)?))
    }

    fn compare_rows(&mut self, left: Vec<Typed>, op: Operator, right: Vec<Typed>) -> Result<Expr> {
        if left.len() != right.len() {
            let (left, right) = (counted(left.len(), "value"), counted(right.len(), "value"));
            return Err(Error::invalid(format!("cannot compare {left} with {right}")));
        }
        let pairs = left.into_iter().zip(right);
        let strict = match op {
            Operator::Lt | Operator::LtEq => Operator::Lt,
            Operator::Gt | Operator::GtEq => Operator::Gt,
            _ => {
                let each = pairs.map(|(left, right)| self.compare(left, op, right)).collect::<Result<_>>()?;
                let needs_all = matches!(op, Operator::Eq | Operator::IsNotDistinctFrom);
                return Ok(joined(each, if needs_all { Operator::And } else { Operator::Or }));
            }
        };
        // The first pair that differs decides.
        limits::BRACKETS.check(pairs.len())?;
        let mut rest = None;
        for (left, right) in pairs.rev() {
            rest = Some(match rest {
                None => self.compare(left, op, right)?,
                Some(rest) => {
                    let copies = (self.copy(&left)?, self.copy(&right)?);
                    let ties = self.compare(copies.0, Operator::Eq, copies.1)?;
                    self.compare(left, strict, right)?.or(ties.and(rest))
                }
            });
        }
        rest.ok_or_else(|| Error::invalid("cannot compare empty rows"))
    }

    pub fn between(
        &mut self,
        value: &ast::Expr,
        low: &ast::Expr,
        high: &ast::Expr,
        negated: bool,
    ) -> Result<Typed> {
        let (value, low, high) = (self.scalar(value)?, self.scalar(low)?, self.scalar(high)?);
        let copy = self.copy(&value)?;
        Ok(Typed::boolean(if negated {
            self.compare(copy, Operator::Lt, low)?.or(self.compare(value, Operator::Gt, high)?)
        } else {
            self.compare(copy, Operator::GtEq, low)?.and(self.compare(value, Operator::LtEq, high)?)
        }))
    }

    pub fn in_list(&mut self, value: &ast::Expr, list: &[ast::Expr], negated: bool) -> Result<Typed> {
        if let members @ [_, _, ..] = row_of(value) {
            let row = self.scalars(members)?;
            let mut matches = Vec::with_capacity(list.len());
            for candidate in list {
                let copy = row.iter().map(|member| self.copy(member)).collect::<Result<_>>()?;
                let candidate = self.scalars(row_of(candidate))?;
                matches.push(self.compare_rows(copy, Operator::Eq, candidate)?);
            }
            return Ok(Typed::boolean(joined(matches, Operator::Or)).negated_if(negated));
        }
        let all = self.scalars([value].into_iter().chain(list))?;
        let (mut list, data_type) = self.unify(all, Mixing::Compared)?;
        if data_type == DataType::Null {
            return Ok(Typed::literal(ScalarValue::Boolean(None)));
        }
        Ok(Typed::boolean(list.remove(0).in_list(list, negated)))
    }

    fn concatenate(&self, left: Typed, right: Typed) -> Result<Typed> {
        let is_list = |value: &Typed| matches!(value.data_type, DataType::List(_) | DataType::LargeList(_));
        let data_type = match (is_list(&left), is_list(&right)) {
            (true, true) => return self.call("array_concat", vec![left, right]),
            (true, false) => return self.call("array_append", vec![left, right]),
            (false, true) => return self.call("array_prepend", vec![left, right]),
            _ if left.data_type == DataType::Binary && right.data_type == DataType::Binary => {
                DataType::Binary
            }
            _ => STRING,
        };
        let (left, right) = (self.cast(left, &data_type)?, self.cast(right, &data_type)?);
        Ok(Typed::new(binary_expr(left.expr, Operator::StringConcat, right.expr), data_type))
    }

    /// `INTERVAL '3' DAY`, or `INTERVAL (n) DAY` with a computed count.
    pub fn interval(&mut self, node: &ast::Expr, interval: &ast::Interval) -> Result<Typed> {
        let is_literal = matches!(&*interval.value, ast::Expr::Value(it) if !matches!(it.value, ast::Value::Placeholder(_)));
        if is_literal || interval.leading_field.is_none() {
            return self.library_constant(node.clone());
        }
        let one = Box::new(ast::Expr::value(ast::Value::Number("1".into(), false)));
        let unit =
            self.library_constant(ast::Expr::Interval(ast::Interval { value: one, ..interval.clone() }))?;
        let count = self.scalar(&interval.value)?;
        self.arithmetic(unit, Operator::Multiply, count)
    }

    fn arithmetic(&self, left: Typed, op: Operator, right: Typed) -> Result<Typed> {
        let (left_type, right_type) = (left.data_type.clone(), right.data_type.clone());
        let (left, right) = (self.operand(left, op, &right_type)?, self.operand(right, op, &left_type)?);
        let result = if left.data_type.is_numeric() && right.data_type.is_numeric() {
            Some(self.numeric(left, op, right)?)
        } else {
            self.temporal(left, op, right)?
        };
        result.ok_or_else(|| {
            Error::invalid(format!(
                "cannot compute {} {op} {}",
                type_name(&left_type),
                type_name(&right_type)
            ))
        })
    }

    /// Gives a bare NULL or string the type that makes sense beside `other`.
    fn operand(&self, value: Typed, op: Operator, other: &DataType) -> Result<Typed> {
        let scales = matches!(op, Operator::Multiply | Operator::Divide);
        match (value.text().filter(|_| value.is_bare), other) {
            (Some(text), _) if other.is_numeric() => literal::number(text.trim()),
            (Some(_), DataType::Timestamp(..) | DataType::Date32) if op == Operator::Plus => {
                self.cast(value, &INTERVAL)
            }
            (Some(_), DataType::Timestamp(..) | DataType::Date32) => {
                self.cast(value.clone(), other).or_else(|_| self.cast(value, &INTERVAL))
            }
            _ if !value.data_type.is_null() => Ok(value),
            _ if other.is_numeric() => self.cast(value, other),
            _ if other.is_null() || *other == DataType::Date32 || scales => {
                self.cast(value, &DataType::Int64)
            }
            _ => self.cast(value, &INTERVAL),
        }
    }

    fn numeric(&self, left: Typed, op: Operator, right: Typed) -> Result<Typed> {
        let has_decimal =
            [&left, &right].iter().any(|side| matches!(side.data_type, DataType::Decimal128(..)));
        let exact = as_decimal(&left.data_type).zip(as_decimal(&right.data_type)).filter(|_| has_decimal);
        let Some(((_, left_scale), (_, right_scale))) = exact else {
            // Beside a literal, small integers count as ints.
            let widened = |side: Typed, other_is_bare: bool| match side.data_type {
                DataType::Int8 | DataType::Int16 if other_is_bare => plain_cast(side, &DataType::Int32),
                _ => Ok(side),
            };
            let bare = (left.is_bare, right.is_bare);
            let (left, right) = (widened(left, bare.1)?, widened(right, bare.0)?);
            let (left, right, data_type) = self.unify_pair(left, right, Mixing::Results("arithmetic"))?;
            return Ok(Typed::new(binary_expr(left, op, right), data_type));
        };
        if op == Operator::Divide {
            // No scale fixed in advance suits every quotient.
            let (left, right) =
                (plain_cast(left, &DataType::Float64)?, plain_cast(right, &DataType::Float64)?);
            return Ok(Typed::new(linn_functions::quotient(left.expr, right.expr), DataType::Float64));
        }
        let shared_scale = if op == Operator::Multiply { 0 } else { left_scale.max(right_scale) };
        let (left, right) = (decimal_operand(left, shared_scale)?, decimal_operand(right, shared_scale)?);
        let data_type = BinaryTypeCoercer::new(&left.data_type, &op, &right.data_type)
            .get_result_type()
            .map_err(|_| {
                let (left, right) = (type_name(&left.data_type), type_name(&right.data_type));
                Error::overflow(format!(
                    "{left} {op} {right} needs more than 38 digits after the point; cast one side"
                ))
            })?;
        Ok(Typed::new(binary_expr(left.expr, op, right.expr), data_type))
    }

    fn temporal(&self, left: Typed, op: Operator, right: Typed) -> Result<Option<Typed>> {
        use DataType::{Date32, Duration, Float64, Int32, Int64, Interval, Time64, Timestamp};
        use Operator::{Divide, Minus, Multiply, Plus};
        let (left, right) = match (&left.data_type, op, &right.data_type) {
            (count, Plus, Date32) if count.is_integer() => return self.temporal(right, op, left),
            (Interval(_) | Duration(_), Plus, Date32 | Timestamp(..)) => {
                return self.temporal(right, op, left);
            }
            (factor, Multiply, Interval(_) | Duration(_)) if factor.is_numeric() => {
                return self.temporal(right, op, left);
            }
            (Date32, Plus | Minus, count) if count.is_integer() => {
                let days = binary_expr(plain_cast(left, &Int32)?.expr, op, plain_cast(right, &Int32)?.expr);
                return plain_cast(Typed::new(days, Int32), &Date32).map(Some);
            }
            (Date32, Plus | Minus, Interval(_) | Duration(_)) => (plain_cast(left, &TIMESTAMP)?, right),
            (Date32, Plus, Time64(_)) => {
                let since_midnight = plain_cast(right, &Int64)?;
                let duration = Duration(arrow::datatypes::TimeUnit::Microsecond);
                (plain_cast(left, &TIMESTAMP)?, plain_cast(since_midnight, &duration)?)
            }
            (Timestamp(..), Plus | Minus, Interval(_) | Duration(_)) => (self.in_session_zone(left)?, right),
            (Date32 | Timestamp(..), Minus, Date32 | Timestamp(..)) => {
                let (left, right, data_type) =
                    self.unify_pair(left, right, Mixing::Results("subtraction"))?;
                (Typed::new(left, data_type.clone()), Typed::new(right, data_type))
            }
            (Interval(_) | Duration(_), Multiply | Divide, factor) if factor.is_numeric() => {
                let factor_type = if op == Multiply && factor.is_integer() { Int64 } else { Float64 };
                let mut factor = plain_cast(right, &factor_type)?.expr;
                if op == Divide {
                    factor = linn_functions::quotient(lit(1.0_f64), factor);
                }
                let scaled = linn_functions::scale_interval(plain_cast(left, &INTERVAL)?.expr, factor);
                return Ok(Some(Typed::new(scaled, INTERVAL)));
            }
            (a, Plus | Minus, b) if a.is_temporal() && b.is_temporal() => (left, right),
            _ => return Ok(None),
        };
        Ok(self.library_operator(left, op, right).ok())
    }
}

/// An exact number as a decimal. A literal takes only the digits that it needs, so that the result stays narrow
/// enough to need no overflow check, and at least `scale`, so that it is not rescaled for every row.
fn decimal_operand(value: Typed, scale: i8) -> Result<Typed> {
    let narrowed =
        value.value().filter(|_| value.is_bare).and_then(literal::exact).and_then(|(unscaled, own_scale)| {
            let scale = scale.max(own_scale);
            let unscaled = literal::rescaled(unscaled, own_scale, scale)?;
            let precision = literal::digit_count(unscaled).max(scale as u8);
            (precision <= DECIMAL128_MAX_PRECISION).then_some(ScalarValue::Decimal128(
                Some(unscaled),
                precision,
                scale,
            ))
        });
    match (narrowed, as_decimal(&value.data_type)) {
        (Some(narrowed), _) => Ok(Typed::literal(narrowed)),
        (None, Some((precision, scale))) => plain_cast(value, &DataType::Decimal128(precision, scale)),
        (None, None) => Ok(value),
    }
}

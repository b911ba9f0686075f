//! Turns filters into a [`Predicate`].
//!
//! In SQL's three-valued logic "is false" is not the opposite of "is true". So each expression is translated
//! for the truth value that is wanted of it, and NOT only swaps which one that is.

use std::cmp::Ordering;
use std::ops::Bound::{Excluded, Included, Unbounded};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int32Type, Schema, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use linn_common::{PartitionField, Transform};
use linn_functions::transform;

use super::predicate::Test;
use super::{ABOVE_ALL_TEXT, MICROS_PER_DAY, Predicate, Value};

/// Deeper alternations of AND, OR and NOT are not looked into. Chains of one operator count once.
const MAX_DEPTH: usize = 32;

impl Predicate {
    /// `partitioning` has the fields of all the table's specs, so that values can be hashed here, once.
    pub fn new(filters: &[Expr], schema: &Schema, partitioning: &[PartitionField]) -> Self {
        let translator = Translator { schema, partitioning };
        Self::All(filters.iter().map(|filter| translator.translate(filter, true, 0)).collect())
    }

    /// What every row meets that some filter drops. So where this cannot match, all rows pass.
    pub fn dropped_by(filters: &[Expr], schema: &Schema, partitioning: &[PartitionField]) -> Self {
        let translator = Translator { schema, partitioning };
        Self::Any(filters.iter().map(|filter| translator.false_or_null(filter, 0)).collect())
    }
}

struct Translator<'a> {
    schema: &'a Schema,
    partitioning: &'a [PartitionField],
}

/// A column, perhaps under a cast that keeps its order. The cast gives `floor(value * times / over)`,
/// where one of the two is 1.
struct Operand<'a> {
    column: usize,
    data_type: &'a DataType,
    times: i128,
    over: i128,
}

/// Types of one kind differ only in how many steps they divide a unit into.
#[derive(PartialEq)]
enum Kind {
    Number,
    Instant,
    Float,
    Text,
    Other(DataType),
}

impl Translator<'_> {
    fn translate(&self, expr: &Expr, wanted: bool, depth: usize) -> Predicate {
        let understood = if depth < MAX_DEPTH { self.understand(expr, wanted, depth + 1) } else { None };
        understood.unwrap_or(Predicate::ANYTHING)
    }

    fn false_or_null(&self, expr: &Expr, depth: usize) -> Predicate {
        use Operator::*;
        let is_false = || self.translate(expr, false, depth);
        match expr {
            Expr::BinaryExpr(BinaryExpr { op: op @ (And | Or), .. }) if depth < MAX_DEPTH => {
                let parts = chain(expr, *op).into_iter().map(|part| self.false_or_null(part, depth + 1));
                if *op == And { Predicate::Any(parts.collect()) } else { Predicate::All(parts.collect()) }
            }
            Expr::IsTrue(inner) if depth < MAX_DEPTH => self.false_or_null(inner, depth + 1),
            Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsNotTrue(_) | Expr::IsNotFalse(_) => is_false(),
            Expr::BinaryExpr(BinaryExpr { op: IsDistinctFrom | IsNotDistinctFrom, .. }) => is_false(),
            _ => {
                // Nothing else that is understood is NULL unless one of its columns is.
                let makes_nulls = |node: &Expr| {
                    Ok(matches!(node, Expr::TryCast(_)) || literal(node).is_some_and(ScalarValue::is_null))
                };
                if expr.exists(makes_nulls).unwrap_or(true) {
                    return Predicate::ANYTHING;
                }
                let nulls = expr.column_refs().into_iter().map(|column| {
                    let position = self.schema.index_of(&column.name);
                    position.map_or(Predicate::ANYTHING, |position| Predicate::Column(position, Test::Null))
                });
                Predicate::Any(nulls.chain([is_false()]).collect())
            }
        }
    }

    fn understand(&self, expr: &Expr, wanted: bool, depth: usize) -> Option<Predicate> {
        let join = |all: bool, parts| if all { Predicate::All(parts) } else { Predicate::Any(parts) };
        match expr {
            Expr::Alias(alias) => Some(self.translate(&alias.expr, wanted, depth)),
            Expr::Not(inner) => Some(self.translate(inner, !wanted, depth)),
            Expr::IsTrue(inner) if wanted => Some(self.translate(inner, true, depth)),
            Expr::IsFalse(inner) if wanted => Some(self.translate(inner, false, depth)),
            Expr::IsNotTrue(inner) if !wanted => Some(self.translate(inner, true, depth)),
            Expr::IsNotFalse(inner) if !wanted => Some(self.translate(inner, false, depth)),
            Expr::Literal(value, _) => {
                let is_wanted = *value == ScalarValue::Boolean(Some(wanted));
                Some(if is_wanted { Predicate::ANYTHING } else { Predicate::NOTHING })
            }
            Expr::Column(_) => self.among(expr, &[&ScalarValue::Boolean(Some(wanted))]),
            Expr::IsNull(inner) => self.null_test(inner, wanted),
            Expr::IsNotNull(inner) => self.null_test(inner, !wanted),
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                let parts = chain(expr, *op).into_iter().map(|part| self.translate(part, wanted, depth));
                Some(join((*op == Operator::And) == wanted, parts.collect()))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => self.comparison(left, *op, right, wanted),
            Expr::Between(between) => {
                let inside = wanted != between.negated;
                let ends =
                    [(Operator::GtEq, &between.low), (Operator::LtEq, &between.high)].map(|(op, end)| {
                        self.comparison(&between.expr, op, end, inside).unwrap_or(Predicate::ANYTHING)
                    });
                Some(join(inside, ends.into()))
            }
            Expr::InList(list) => {
                let values = list.list.iter().map(literal).collect::<Option<Vec<_>>>()?;
                if wanted == list.negated {
                    self.not_among(&list.expr, &values)
                } else {
                    self.among(&list.expr, &values)
                }
            }
            Expr::Like(like) if !like.case_insensitive => self.like(like, wanted != like.negated),
            _ => None,
        }
    }

    fn null_test(&self, expr: &Expr, is_null: bool) -> Option<Predicate> {
        // TRY_CAST makes NULLs of its own.
        if is_null && matches!(expr, Expr::TryCast(_)) {
            return None;
        }
        Some(Predicate::Column(self.operand(expr)?.column, if is_null { Test::Null } else { Test::NOT_NULL }))
    }

    fn comparison(&self, left: &Expr, op: Operator, right: &Expr, wanted: bool) -> Option<Predicate> {
        use Operator::*;
        if !matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) {
            return None;
        }
        let (expr, op, scalar) = match (literal(left), literal(right)) {
            (None, Some(scalar)) => (left, op, scalar),
            (Some(scalar), None) => (right, op.swap()?, scalar),
            _ => return None,
        };
        match if wanted { op } else { op.negate()? } {
            op @ (IsDistinctFrom | IsNotDistinctFrom) if scalar.is_null() => {
                self.null_test(expr, op == IsNotDistinctFrom)
            }
            _ if scalar.is_null() => Some(Predicate::NOTHING),
            Eq | IsNotDistinctFrom => self.among(expr, &[scalar]),
            NotEq => self.not_among(expr, &[scalar]),
            IsDistinctFrom => {
                Some(Predicate::Any(vec![self.not_among(expr, &[scalar])?, self.null_test(expr, true)?]))
            }
            op => {
                let operand = self.operand(expr)?;
                let (above, strict) = (matches!(op, Gt | GtEq), matches!(op, Gt | Lt));
                let end = match operand.value(scalar)? {
                    Value::Int(end) if above => {
                        Included(Value::Int(operand.first(end.checked_add(strict.into())?)?))
                    }
                    Value::Int(end) => Included(Value::Int(operand.last(end.checked_sub(strict.into())?)?)),
                    end if strict => Excluded(end),
                    end => Included(end),
                };
                let test = if above { Test::Within(end, Unbounded) } else { Test::Within(Unbounded, end) };
                Some(Predicate::Column(operand.column, test))
            }
        }
    }

    fn among(&self, expr: &Expr, scalars: &[&ScalarValue]) -> Option<Predicate> {
        let operand = self.operand(expr)?;
        let (mut values, mut ranges) = (Vec::new(), Vec::new());
        for scalar in scalars.iter().filter(|scalar| !scalar.is_null()) {
            match operand.value(scalar)? {
                Value::Int(value) => {
                    let (first, last) = (operand.first(value)?, operand.last(value)?);
                    match first.cmp(&last) {
                        Ordering::Equal => values.push(Value::Int(first)),
                        Ordering::Less => {
                            let test = Test::Within(Included(Value::Int(first)), Included(Value::Int(last)));
                            ranges.push(Predicate::Column(operand.column, test));
                        }
                        Ordering::Greater => {}
                    }
                }
                value => values.push(value),
            }
        }
        let column_type = self.schema.field(operand.column).data_type();
        values.retain(|value| value.to_scalar(column_type).is_some());
        values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        let buckets = self.partitioning.iter().filter(|field| field.column == operand.column);
        let buckets = buckets.filter_map(|field| buckets_of(&values, column_type, field.transform)).collect();
        ranges.push(Predicate::Column(operand.column, Test::In { values, buckets }));
        Some(Predicate::Any(ranges))
    }

    fn not_among(&self, expr: &Expr, scalars: &[&ScalarValue]) -> Option<Predicate> {
        if scalars.iter().any(|scalar| scalar.is_null()) {
            return Some(Predicate::NOTHING);
        }
        let operand = self.operand(expr)?;
        // Leaving a value out only lets more through.
        let values = scalars.iter().filter_map(|scalar| match operand.value(scalar)? {
            Value::Int(value) => {
                operand.first(value).filter(|first| Some(*first) == operand.last(value)).map(Value::Int)
            }
            value => Some(value),
        });
        Some(Predicate::Column(operand.column, Test::NotIn(values.collect())))
    }

    fn like(&self, like: &Like, matches: bool) -> Option<Predicate> {
        let operand = self.operand(&like.expr).filter(|operand| operand.data_type.is_string())?;
        let pattern = literal(&like.pattern)?.try_as_str()??;
        let is_special = |c: char| matches!(c, '%' | '_' | '\\') || Some(c) == like.escape_char;
        let (prefix, rest) = pattern.split_at(pattern.find(is_special).unwrap_or(pattern.len()));
        let first = Value::Bytes(prefix.as_bytes().to_vec().into());
        let beyond = Value::Bytes([prefix.as_bytes(), &[ABOVE_ALL_TEXT]].concat().into());
        let within = |from, to| Predicate::Column(operand.column, Test::Within(from, to));
        if matches {
            return Some(within(Included(first), Excluded(beyond)));
        }
        let is_prefix_test = rest == "%" && like.escape_char != Some('%');
        is_prefix_test.then(|| {
            Predicate::Any(vec![within(Unbounded, Excluded(first)), within(Excluded(beyond), Unbounded)])
        })
    }

    fn operand<'a>(&'a self, expr: &'a Expr) -> Option<Operand<'a>> {
        let (inner, target) = match expr {
            Expr::Cast(cast) => (cast.expr.as_ref(), Some(cast.field.data_type())),
            Expr::TryCast(cast) => (cast.expr.as_ref(), Some(cast.field.data_type())),
            _ => (expr, None),
        };
        let Expr::Column(name) = inner else { return None };
        let (column, field) = self.schema.column_with_name(&name.name)?;
        let data_type = target.unwrap_or(field.data_type());
        let ((from_kind, from_steps), (to_kind, to_steps)) =
            (measure(field.data_type())?, measure(data_type)?);
        // Of the casts that lose precision, only the one to a date is known to round down.
        let rounds =
            to_steps < from_steps || (*data_type == DataType::Float32 && field.data_type() != data_type);
        if from_kind != to_kind || (rounds && *data_type != DataType::Date32) {
            return None;
        }
        let (times, over) = ((to_steps / from_steps).max(1), (from_steps / to_steps).max(1));
        Some(Operand { column, data_type, times, over })
    }
}

impl Operand<'_> {
    /// The literal, if it is counted in the operand's own steps.
    fn value(&self, scalar: &ScalarValue) -> Option<Value<'static>> {
        let comparable = measure(&scalar.data_type())? == measure(self.data_type)?;
        Value::from_scalar(scalar).filter(|value| comparable && !value.is_nan()).map(Value::into_owned)
    }

    /// The least value of the column that the cast takes to `result` or above.
    fn first(&self, result: i128) -> Option<i128> {
        Some(result.checked_mul(self.over)?.checked_add(self.times - 1)?.div_euclid(self.times))
    }

    /// The greatest value of the column that the cast takes to `result` or below.
    fn last(&self, result: i128) -> Option<i128> {
        self.first(result.checked_add(1)?)?.checked_sub(1)
    }
}

fn measure(data_type: &DataType) -> Option<(Kind, i128)> {
    Some(match data_type {
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 => (Kind::Number, 1),
        DataType::Decimal128(_, scale) => (Kind::Number, 10_i128.checked_pow((*scale).try_into().ok()?)?),
        DataType::Date32 => (Kind::Instant, 1),
        DataType::Timestamp(_, Some(zone)) if !matches!(zone.as_ref(), "UTC" | "+00:00") => return None,
        DataType::Timestamp(TimeUnit::Microsecond, _) => (Kind::Instant, MICROS_PER_DAY),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => (Kind::Instant, 1000 * MICROS_PER_DAY),
        DataType::Float32 | DataType::Float64 => (Kind::Float, 1),
        DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => (Kind::Text, 1),
        other => (Kind::Other(other.clone()), 1),
    })
}

fn literal(expr: &Expr) -> Option<&ScalarValue> {
    match expr {
        Expr::Literal(value, _) => Some(value),
        _ => None,
    }
}

/// The operands of `a OR b OR c ...`, found without recursion, since the chain can be long.
fn chain(expr: &Expr, op: Operator) -> Vec<&Expr> {
    let (mut pending, mut operands) = (vec![expr], Vec::new());
    while let Some(next) = pending.pop() {
        match next {
            Expr::BinaryExpr(binary) if binary.op == op => pending.extend([&*binary.right, &*binary.left]),
            _ => operands.push(next),
        }
    }
    operands
}

fn buckets_of(values: &[Value], data_type: &DataType, bucket: Transform) -> Option<(u32, Vec<i32>)> {
    let Transform::Bucket(count) = bucket else { return None };
    let array =
        ScalarValue::iter_to_array(values.iter().filter_map(|value| value.to_scalar(data_type))).ok()?;
    let buckets = transform::apply(bucket, &array).ok()?;
    Some((count, buckets.as_primitive_opt::<Int32Type>()?.values().to_vec()))
}

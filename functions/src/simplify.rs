//! Simplifies scalars with DataFusion's rules, but with linn's arithmetic.
//!
//! Constants are folded here, by [`physical`], and DataFusion sees some kinds of expression only as
//! placeholders:
//!
//! - A constant that fails, such as `2147483647 + 1`. It may lie in a branch that never runs, so it stays as
//!   it is and raises its error if a row gets there.
//! - A long chain of AND or OR, on which DataFusion's rules take quadratic time.
//! - A `coalesce` of large or volatile arguments, which DataFusion would write out twice.
//! - A cast that can lose part of a number, which DataFusion may drop from a comparison.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::{split_binary, split_binary_owned};
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, Operator, TryCast, Volatility, binary_expr, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use linn_common::Result;

use crate::failure::cast_can_fail;
use crate::scalars::Coalesce;
use crate::{physical, registry};

const ROUNDS: usize = 4;
const LONG_CHAIN: usize = 24;
/// The most nodes of an argument of `coalesce` that may be computed twice.
const SMALL: usize = 8;
/// Starts the name of a placeholder. No parameter of a statement can be named so.
const HIDDEN: &str = "#";

/// An expression with the same value and type as `expr`, and no error that `expr` lacks.
pub fn simplify(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let context = SimplifyContext::builder()
        .with_schema(Arc::new(schema.clone()))
        .with_config_options(Arc::clone(registry().config()))
        .build();
    // A second cycle would fold the constants that the first one made, and wrap around.
    let rules = ExprSimplifier::new(context).with_max_cycles(1);
    let mut folder = Folder { schema, hidden: Vec::new() };
    let data_type = expr.get_type(schema)?;
    let mut expr = folder.fold(expr, None)?.0;
    for _ in 0..ROUNDS {
        let simpler = rules.simplify(expr.clone())?;
        if simpler == expr {
            break;
        }
        expr = folder.fold(simpler, None)?.0;
    }
    let expr = folder.reveal(expr)?;
    Ok(if expr.get_type(schema)? == data_type { expr } else { expr.cast_to(&data_type, schema)? })
}

struct Folder<'a> {
    schema: &'a DFSchema,
    hidden: Vec<Expr>,
}

/// What an expression's value depends on, in rising order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Depends {
    Nothing,
    /// A lambda, or a part of one. The call that it is passed to can still be a constant.
    Parameters,
    Row,
}

impl Folder<'_> {
    /// `chain` is the operator of the parent, if that is a link of a chain that is known to be short.
    fn fold(&mut self, expr: Expr, chain: Option<Operator>) -> Result<(Expr, Depends)> {
        let link = match &expr {
            Expr::Literal(..) => return Ok((expr, Depends::Nothing)),
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => Some(*op),
            _ => None,
        };
        if let Some(op) = link.filter(|op| link != chain && split_binary(&expr, *op).len() > LONG_CHAIN) {
            let chain = self.simplify_chain(expr, op)?;
            return Ok((self.hide(chain)?, Depends::Row));
        }
        if self.is_mishandled(&expr)? {
            let parts =
                self.reveal(expr)?.map_children(|part| Ok(Transformed::yes(simplify(part, self.schema)?)));
            let expr = parts?.data;
            return Ok((self.hide(expr)?, Depends::Row));
        }
        let mut depends = own_dependence(&expr);
        let expr = expr.map_children(|child| {
            let (child, on) = self.fold(child, link)?;
            depends = depends.max(on);
            Ok(Transformed::yes(child))
        });
        let expr = expr?.data;
        let is_call = matches!(expr, Expr::HigherOrderFunction(_));
        if depends == Depends::Row || (depends == Depends::Parameters && !is_call) {
            return Ok((expr, depends));
        }
        Ok(match evaluate(&expr) {
            Ok(value) => (lit(value), Depends::Nothing),
            Err(_) if is_rewritten(&expr) => (expr, Depends::Row),
            Err(_) => (self.hide(expr)?, Depends::Row),
        })
    }

    fn is_mishandled(&self, expr: &Expr) -> Result<bool> {
        Ok(match expr {
            Expr::ScalarFunction(call) if Coalesce::is_named(call.name()) => {
                call.args.iter().rev().skip(1).any(|argument| is_large(argument) || argument.is_volatile())
            }
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                field.data_type().is_numeric()
                    && expr.any_column_refs()
                    && loses_digits(&expr.get_type(self.schema)?, field.data_type())
            }
            _ => false,
        })
    }

    /// Simplifies each operand by itself, and gathers `a = 1 OR a = 2 OR ...` into `a IN (1, 2, ...)`.
    fn simplify_chain(&self, chain: Expr, op: Operator) -> Result<Expr> {
        let mut operands: Vec<Expr> = Vec::new();
        let mut lists: HashMap<Column, usize> = HashMap::new();
        for operand in split_binary_owned(self.reveal(chain)?, op) {
            let operand = simplify(operand, self.schema)?;
            let Some((column, value)) = equality(&operand).filter(|_| op == Operator::Or) else {
                operands.push(operand);
                continue;
            };
            match lists.entry(column.clone()) {
                Entry::Occupied(entry) => {
                    if let Expr::InList(list) = &mut operands[*entry.get()] {
                        list.list.push(value.clone());
                    }
                }
                Entry::Vacant(entry) => {
                    entry.insert(operands.len());
                    operands.push(Expr::Column(column.clone()).in_list(vec![value.clone()], false));
                }
            }
        }
        Ok(balanced(operands, op))
    }

    fn hide(&mut self, expr: Expr) -> Result<Expr> {
        let field = Arc::new(Field::new("", expr.get_type(self.schema)?, true));
        self.hidden.push(expr);
        Ok(Expr::Placeholder(Placeholder::new_with_field(
            format!("{HIDDEN}{}", self.hidden.len() - 1),
            Some(field),
        )))
    }

    fn reveal(&self, expr: Expr) -> Result<Expr> {
        if self.hidden.is_empty() {
            return Ok(expr);
        }
        let revealed = expr.transform_up(|node| {
            let Expr::Placeholder(placeholder) = &node else { return Ok(Transformed::no(node)) };
            let index = placeholder.id.strip_prefix(HIDDEN).and_then(|number| number.parse::<usize>().ok());
            Ok(index
                .and_then(|index| self.hidden.get(index))
                .cloned()
                .map_or(Transformed::no(node), Transformed::yes))
        })?;
        Ok(revealed.data)
    }
}

fn is_large(expr: &Expr) -> bool {
    let mut nodes = 0;
    let too_many = |_: &Expr| {
        nodes += 1;
        Ok(nodes > SMALL)
    };
    expr.exists(too_many).unwrap_or(true)
}

fn loses_digits(from: &DataType, to: &DataType) -> bool {
    let scale = |of: &DataType| if let DataType::Decimal128(_, scale) = of { *scale } else { 0 };
    from.is_numeric() && (cast_can_fail(from, to) || (!to.is_floating() && scale(to) < scale(from)))
}

fn own_dependence(expr: &Expr) -> Depends {
    match expr {
        Expr::Lambda(_) | Expr::LambdaVariable(_) => Depends::Parameters,
        Expr::Column(_) | Expr::Placeholder(_) | Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
            Depends::Row
        }
        Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Volatile => {
            Depends::Row
        }
        _ => Depends::Nothing,
    }
}

/// Whether this may be a function such as `nvl2`, which runs only as what DataFusion rewrites it to.
fn is_rewritten(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(_))
}

fn evaluate(constant: &Expr) -> Result<ScalarValue> {
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &one_row)?;
    let value = physical(constant, batch.schema_ref())?.evaluate(&batch)?;
    Ok(ScalarValue::try_from_array(&value.into_array(1)?, 0)?)
}

fn equality(expr: &Expr) -> Option<(&Column, &Expr)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = expr else { return None };
    Some((left.try_as_col()?, right.as_ref())).filter(|(_, value)| value.as_literal().is_some())
}

/// Joins the operands, in their order, into a tree of the least depth.
fn balanced(mut operands: Vec<Expr>, op: Operator) -> Expr {
    if operands.len() < 2 {
        return operands.pop().unwrap_or_else(|| lit(op == Operator::And));
    }
    let second_half = operands.split_off(operands.len() / 2);
    binary_expr(balanced(operands, op), op, balanced(second_half, op))
}

#[cfg(test)]
mod tests {
    use datafusion::functions::expr_fn::coalesce;
    use datafusion::logical_expr::{cast, col, try_cast, when};

    use super::*;

    fn simplified(expr: Expr) -> Expr {
        let schema = Schema::new(vec![
            Field::new("a", DataType::Int32, true),
            Field::new("d", DataType::Decimal128(9, 2), true),
        ]);
        simplify(expr, &DFSchema::try_from(schema).unwrap()).unwrap()
    }

    #[test]
    fn constants_are_folded_and_casts_unwrapped() {
        assert_eq!(
            simplified(cast(col("a"), DataType::Int64).eq(lit(2_i64) + lit(3_i64))),
            col("a").eq(lit(5))
        );
        assert_eq!(simplified(coalesce(vec![lit(ScalarValue::Int32(None)), lit(4)])), lit(4));
    }

    #[test]
    fn a_constant_that_overflows_is_left_to_fail() {
        let overflow = lit(i32::MAX) + lit(1);
        assert_eq!(simplified(overflow.clone()), overflow);
        let uncovered = when(lit(true), lit(i32::MAX)).otherwise(col("a")).unwrap() + lit(1);
        assert_eq!(simplified(uncovered), overflow);
    }

    #[test]
    fn a_branch_that_may_not_run_raises_nothing() {
        let bad = || cast(lit("x"), DataType::Int32);
        let maybe = when(col("a").gt(lit(0)), bad()).otherwise(lit(1)).unwrap();
        assert_eq!(simplified(maybe.clone()), maybe);
        assert_eq!(simplified(when(lit(false), bad()).otherwise(lit(1)).unwrap()), lit(1));
    }

    #[test]
    fn a_cast_that_narrows_stays_in_a_comparison() {
        let zero = lit(ScalarValue::Decimal128(Some(0), 2, 2));
        let narrowed = try_cast(col("d"), DataType::Decimal128(2, 2)).gt(zero);
        assert_eq!(simplified(narrowed.clone()), narrowed);
    }

    #[test]
    fn nested_coalesces_do_not_double() {
        let nested = (0..40).fold(col("a"), |inner, _| coalesce(vec![inner + lit(1), col("a")]));
        assert!(simplified(nested).to_string().len() < 10_000);
    }

    #[test]
    fn many_equalities_become_one_list() {
        let chain = (0..100).map(|value| col("a").eq(lit(value))).reduce(Expr::or).unwrap();
        assert_eq!(simplified(chain), col("a").in_list((0..100).map(lit).collect(), false));
    }
}

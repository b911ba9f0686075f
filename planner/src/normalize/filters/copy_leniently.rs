//! A condition that can fail stays above a join, but a copy that cannot may go ahead and drop most rows early.
//!
//! In the copy a cast is a TRY_CAST and a zero divisor is NULL. It drops only the rows for which it is false:
//! dropping those for which it is NULL would be wrong, as that hides the error that they are to raise. For the
//! same reason there is no copy where something, such as a CASE, can turn that NULL into false.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions::expr_fn::nullif;
use datafusion::logical_expr::{BinaryExpr, Operator, TryCast, lit};
use linn_common::Result;
use linn_functions::{can_fail, quotient};

use super::Pusher;
use super::condition::{Condition, Freedom};
use crate::algebra::{ColumnSet, Columns, Expr};
use crate::normalize::nulls::passes_null_on;
use crate::normalize::rule::Rule;
use crate::normalize::scalar::for_each_node;

impl Pusher<'_> {
    /// Copies of the guarded `conditions` that read only the columns of one `side`.
    pub fn lenient_copies(&mut self, conditions: &[Condition], side: &ColumnSet) -> Result<Vec<Condition>> {
        let mut copies = Vec::new();
        for condition in conditions.iter().filter(|one| self.first && one.freedom == Freedom::Guarded) {
            let mut is_strict = true;
            for_each_node(&condition.expr, |node| is_strict &= passes_null_on(node));
            if is_strict && condition.columns.is_subset(side) {
                let copy = lenient(condition.expr.clone(), &self.cx.columns)?.is_not_false();
                copies.push(Condition::new(copy, &self.cx.columns));
            }
        }
        copies.retain(Condition::is_free);
        if !copies.is_empty() {
            self.cx.fire(Rule::CopyLeniently);
        }
        Ok(copies)
    }
}

fn lenient(expr: Expr, columns: &Columns) -> Result<Expr> {
    let unless_zero = |divisor: &Expr| -> Result<Expr> {
        Ok(nullif(divisor.clone(), lit(ScalarValue::new_zero(&columns.type_of(divisor)?)?)))
    };
    let rewritten = expr.transform_up(|node| {
        Ok(Transformed::yes(match node {
            _ if !can_fail(&node, columns) => node,
            Expr::Cast(cast) => Expr::TryCast(TryCast::new_from_field(cast.expr, cast.field)),
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Divide | Operator::Modulo), right }) => {
                Expr::BinaryExpr(BinaryExpr::new(left, op, Box::new(unless_zero(&right)?)))
            }
            Expr::ScalarFunction(ref call)
                if let ("quotient", [dividend, divisor]) = (call.name(), &call.args[..]) =>
            {
                quotient(dividend.clone(), unless_zero(divisor)?)
            }
            _ => node,
        }))
    })?;
    Ok(rewritten.data)
}

//! Aggregates one input of a join before the join, so that fewer rows reach it.
//!
//! ```text
//! Aggregate name: sum(amount), count(*)        Aggregate name: sum(s), sum(n)
//! └─ Join on id = buyer                        └─ Join on id = buyer
//!    ├─ people                           →        ├─ people
//!    └─ sales                                     └─ Aggregate buyer: sum(amount) as s, count(*) as n
//!                                                    └─ sales
//! ```
//!
//! The lower aggregate groups by every column that the joins or the upper keys read, so the rows that it merges
//! are alike to them. A join that repeats a merged row repeats its sum, as it would have repeated each part.

use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::registry::FunctionRegistry;
use datafusion::logical_expr::{cast, lit, when};
use linn_common::Result;

use super::joins::JoinOrders;
use super::{GroupId, Memo};
use crate::algebra::{ColumnId, ColumnSet, Expr, columns_of};

/// Wrong for a DISTINCT function, since two merged rows may hold the same value. Wrong too, below an outer
/// join, for an argument such as `coalesce(amount, 1)` that has a value in the rows that the join pads.
pub(super) const AGGREGATE_BELOW_JOIN: &str = "AggregateBelowJoin";

/// The join orders are listed a second time, which is not worth it unless the input shrinks to this share.
const WORTHWHILE_SHARE: f64 = 0.5;

/// A function whose results for parts of a group give its result for the whole.
fn decomposable(call: &Expr) -> Option<&AggregateFunction> {
    let Expr::AggregateFunction(function) = call else { return None };
    let plain =
        !function.params.distinct && function.params.order_by.is_empty() && function.params.filter.is_none();
    (plain && matches!(function.func.name(), "sum" | "count" | "min" | "max")).then_some(function)
}

fn without_cast(argument: &Expr) -> &Expr {
    if let Expr::Cast(cast) = argument { &cast.expr } else { argument }
}

fn or_else(column: ColumnId, default: i64) -> Result<Expr> {
    Ok(when(column.expr().is_not_null(), column.expr()).otherwise(lit(default))?)
}

impl Memo<'_> {
    /// `original`, but in a wider type if it sums bigints: a part of a sum may overflow where the whole does not.
    fn without_overflow(&self, original: &Expr, call: &AggregateFunction) -> Result<Expr> {
        Ok(match &call.params.args[..] {
            [argument]
                if call.func.name() == "sum"
                    && self.columns.type_of(without_cast(argument))? == DataType::Int64 =>
            {
                call.func.call(vec![cast(argument.clone(), DataType::Decimal128(20, 0))])
            }
            _ => original.clone(),
        })
    }

    /// Adds to `group`, which aggregates the join of `orders`, a way that aggregates one input first.
    pub(super) fn aggregate_below_join(
        &mut self,
        group: GroupId,
        orders: JoinOrders,
        keys: &[ColumnId],
        functions: &[(ColumnId, Expr)],
    ) -> Result<()> {
        let Some(calls) = functions.iter().map(|(_, call)| decomposable(call)).collect::<Option<Vec<_>>>()
        else {
            return Ok(());
        };
        let arguments = || calls.iter().flat_map(|call| &call.params.args);
        let read: ColumnSet = arguments().flat_map(columns_of).collect();
        let rows = |input: GroupId| self.properties(input).estimate.rows;
        let largest = orders
            .visible_inputs()
            .filter(|(_, input, _)| read.is_subset(&self.properties(*input).columns))
            .max_by(|a, b| rows(a.1).total_cmp(&rows(b.1)));
        let Some((vertex, input, padded)) = largest else { return Ok(()) };

        let is_null_when_padded = |call: &&AggregateFunction| {
            call.params.args.iter().all(|argument| ColumnId::of(without_cast(argument)).is_some())
                || counts_rows(call)
        };
        // The arguments would be computed for rows that the join drops, and once for a row that it repeats.
        let is_risky =
            |argument: &Expr| argument.is_volatile() || linn_functions::can_fail(argument, &self.columns);
        if arguments().any(is_risky) || (padded && !calls.iter().all(is_null_when_padded)) {
            return Ok(());
        }
        let compared: ColumnSet = orders.compared_columns().chain(keys.iter().copied()).collect();
        let lower_keys: Vec<_> = self.properties(input).columns.intersection(&compared).copied().collect();
        // Without keys, an empty input would become one row.
        if lower_keys.is_empty() || self.count_groups(input, &lower_keys) > WORTHWHILE_SHARE * rows(input) {
            return Ok(());
        }

        let (mut lower, mut upper) = (Vec::new(), Vec::new());
        let mut results: Vec<_> = keys.iter().map(|key| (*key, key.expr())).collect();
        for ((id, original), call) in functions.iter().zip(&calls) {
            let partial = self.without_overflow(original, call)?;
            let part = self.columns.add(self.columns.label(*id).to_owned(), self.columns.type_of(&partial)?);
            let is_count = call.func.name() == "count";
            let merge = linn_functions::registry().udaf(if is_count { "sum" } else { call.func.name() })?;
            // A padded row is one row, though it has no partial count.
            let merge =
                merge.call(vec![if padded && counts_rows(call) { or_else(part, 1)? } else { part.expr() }]);
            let merged = self.columns.add(self.columns.label(*id).to_owned(), self.columns.type_of(&merge)?);
            let wanted: &DataType = self.columns.data_type(*id);
            let result = match () {
                () if is_count => or_else(merged, 0)?,
                () if wanted == self.columns.data_type(merged) => merged.expr(),
                () => cast(merged.expr(), wanted.clone()),
            };
            lower.push((part, partial));
            upper.push((merged, merge));
            results.push((*id, result));
        }

        let with = |keys: &[ColumnId], functions: &[(ColumnId, Expr)]| -> ColumnSet {
            keys.iter().copied().chain(functions.iter().map(|(id, _)| *id)).collect()
        };
        let reduced = self.aggregate_group(input, &lower_keys, &lower, with(&lower_keys, &lower))?;
        let joined = orders.replace_input(vertex, reduced, with(keys, &lower)).enumerate(self)?;
        let merged = self.aggregate_group(joined, keys, &upper, with(keys, &upper))?;
        let project = self.project(results)?;
        self.add(group, project, vec![merged], Some(AGGREGATE_BELOW_JOIN));
        Ok(())
    }
}

/// Whether this is `count(*)`.
fn counts_rows(call: &AggregateFunction) -> bool {
    call.func.name() == "count"
        && call.params.args.iter().all(|arg| arg.as_literal().is_some_and(|one| !one.is_null()))
}

//! The share of rows that a condition keeps.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use linn_common::ColumnStatistics;

use super::column::{is_discrete, position};
use super::{ColumnEstimate, Estimate};
use crate::algebra::{ColumnId, Columns, Expr, columns_of};

/// Shares for conditions that statistics say nothing about.
const ANY_CONDITION: f64 = 0.5;
const ANY_RANGE: f64 = 1.0 / 3.0;
const ANY_PATTERN: f64 = 0.08;

impl Estimate {
    /// The rows for which all `conditions` hold.
    pub fn filter<'a>(&self, conditions: impl IntoIterator<Item = &'a Expr>, columns: &Columns) -> Self {
        let (by_column, share_of_rest) = Selectivity { input: self, columns }.of_conjuncts(conditions);
        let share = by_column.values().product::<f64>() * share_of_rest;
        let mut output = self.keep_share(share);
        for (id, own_share) in by_column {
            let Some(before) = self.column(id) else { continue };
            // A condition on the column itself picks values, where the others pick rows.
            let values = (own_share / (1.0 - before.null_share).max(f64::MIN_POSITIVE)).min(1.0);
            let narrowed = ColumnEstimate {
                distinct: (before.distinct * values).max(1.0),
                domain: (before.domain * values).max(1.0),
                null_share: 0.0,
                values: before.values.clone().filter(|_| values > 0.9),
                ..before.clone()
            };
            let mut narrowed =
                narrowed.thinned(self.rows * own_share, share / own_share.max(f64::MIN_POSITIVE));
            narrowed.distinct = narrowed.distinct.min(output.rows);
            output.set(id, narrowed);
        }
        output
    }

    pub fn selectivity<'a>(&self, conditions: impl IntoIterator<Item = &'a Expr>, columns: &Columns) -> f64 {
        Selectivity { input: self, columns }.of_all(conditions)
    }
}

#[derive(Clone, Copy)]
struct Selectivity<'a> {
    input: &'a Estimate,
    columns: &'a Columns,
}

/// The part of a column's non-NULL rows that lies between two bounds, as shares of the rows below each.
struct Range {
    from: f64,
    to: f64,
}

impl Selectivity<'_> {
    fn of_all<'e>(self, conditions: impl IntoIterator<Item = &'e Expr>) -> f64 {
        let (by_column, rest) = self.of_conjuncts(conditions);
        by_column.values().product::<f64>() * rest
    }

    /// The share for each column's own conditions, and for all others together. The two ends of a range are
    /// anything but independent, so they are measured as one.
    fn of_conjuncts<'e>(
        self,
        conditions: impl IntoIterator<Item = &'e Expr>,
    ) -> (BTreeMap<ColumnId, f64>, f64) {
        let mut ranges: BTreeMap<ColumnId, Range> = BTreeMap::new();
        let mut by_column: BTreeMap<ColumnId, f64> = BTreeMap::new();
        let mut rest = 1.0;
        for condition in conditions.into_iter().flat_map(split_conjunction) {
            if let Some((id, bound)) = self.range_of(condition) {
                let range = ranges.entry(id).or_insert(Range { from: 0.0, to: 1.0 });
                *range = Range { from: range.from.max(bound.from), to: range.to.min(bound.to) };
                continue;
            }
            let read = columns_of(condition);
            let share = self.of(condition).clamp(0.0, 1.0);
            match read.first() {
                // Several conditions on one column mostly restate each other.
                Some(id) if read.len() == 1 => {
                    let least = by_column.entry(*id).or_insert(1.0);
                    *least = least.min(share);
                }
                _ => rest *= share,
            }
        }
        for (id, range) in ranges {
            let column = self.input.of_expr(&id.expr());
            let share = (range.to - range.from).max(1.0 / column.domain) * (1.0 - column.null_share);
            let least = by_column.entry(id).or_insert(1.0);
            *least = least.min(share);
        }
        (by_column, rest)
    }

    fn of(self, condition: &Expr) -> f64 {
        match condition {
            Expr::Literal(value, _) => f64::from(*value == ScalarValue::Boolean(Some(true))),
            Expr::IsNull(value) => self.input.of_expr(value).null_share,
            Expr::IsNotNull(value) => 1.0 - self.input.of_expr(value).null_share,
            Expr::IsTrue(inner) => self.of_all([inner.as_ref()]),
            Expr::Not(inner) | Expr::IsFalse(inner) | Expr::IsNotTrue(inner) => {
                1.0 - self.of_all([inner.as_ref()])
            }
            Expr::InList(list) => {
                let column = self.input.of_expr(&list.expr);
                let listed =
                    list.list.iter().map(|value| equal_share(&column, value.as_literal())).sum::<f64>();
                negated_if(list.negated, listed, &column)
            }
            Expr::Like(like) => self
                .sampled(condition)
                .unwrap_or_else(|| negated_if(like.negated, ANY_PATTERN, &self.input.of_expr(&like.expr))),
            Expr::BinaryExpr(binary) => match binary.op {
                Operator::And => self.of_all([condition]),
                Operator::Or => self.of_disjunction(condition),
                Operator::Eq | Operator::IsNotDistinctFrom => {
                    self.of_equality(condition, &binary.left, &binary.right)
                }
                Operator::NotEq | Operator::IsDistinctFrom => {
                    let equal = binary.left.as_ref().clone().eq(binary.right.as_ref().clone());
                    let share = self.of_equality(&equal, &binary.left, &binary.right);
                    negated_if(true, share, &self.input.of_expr(&binary.left))
                }
                Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => {
                    let between_columns = binary.left.any_column_refs() && binary.right.any_column_refs();
                    self.sampled(condition).unwrap_or(if between_columns { ANY_CONDITION } else { ANY_RANGE })
                }
                _ => self.sampled(condition).unwrap_or(ANY_PATTERN),
            },
            Expr::ScalarFunction(_) => self.sampled(condition).unwrap_or(ANY_PATTERN),
            _ => self.sampled(condition).unwrap_or(ANY_CONDITION),
        }
    }

    fn of_disjunction(self, condition: &Expr) -> f64 {
        let shares = split_binary(condition, Operator::Or).into_iter().map(|branch| self.of_all([branch]));
        if columns_of(condition).len() == 1 {
            // Alternatives for one column rarely overlap.
            shares.sum()
        } else {
            1.0 - shares.map(|share| 1.0 - share).product::<f64>()
        }
    }

    fn of_equality(self, condition: &Expr, left: &Expr, right: &Expr) -> f64 {
        let (value, other) = if left.as_literal().is_some() { (right, left) } else { (left, right) };
        let column = self.input.of_expr(value);
        match other.as_literal() {
            Some(literal) if ColumnId::of(value).is_some() => equal_share(&column, Some(literal)),
            Some(_) => self.sampled(condition).unwrap_or_else(|| equal_share(&column, None)),
            None => {
                let other = self.input.of_expr(other);
                (1.0 - column.null_share) * (1.0 - other.null_share) / column.distinct.max(other.distinct)
            }
        }
    }

    /// Measures `column < literal` and its like against the column's histogram or bounds.
    fn range_of(self, condition: &Expr) -> Option<(ColumnId, Range)> {
        let Expr::BinaryExpr(binary) = condition else { return None };
        let (id, op, bound) = match ColumnId::of(&binary.left) {
            Some(id) => (id, binary.op, binary.right.as_literal()?),
            None => (ColumnId::of(&binary.right)?, binary.op.swap()?, binary.left.as_literal()?),
        };
        let values = self.input.column(id)?.values.as_ref()?;
        let range = match op {
            Operator::Lt => Range { from: 0.0, to: share_below(values, bound, false)? },
            Operator::LtEq => Range { from: 0.0, to: share_below(values, bound, true)? },
            Operator::Gt => Range { from: share_below(values, bound, true)?, to: 1.0 },
            Operator::GtEq => Range { from: share_below(values, bound, false)?, to: 1.0 },
            _ => return None,
        };
        Some((id, range))
    }

    /// Runs a condition on one column over that column's histogram bounds, which are a fair sample of it.
    fn sampled(self, condition: &Expr) -> Option<f64> {
        const SMALLEST_SAMPLE: usize = 10;
        let read = columns_of(condition);
        let id = *read.first().filter(|_| read.len() == 1 && !condition.is_volatile())?;
        let column = self.input.column(id)?;
        let sample = &column.values.as_ref()?.histogram;
        if sample.len() < SMALLEST_SAMPLE {
            return None;
        }
        let schema = Arc::new(self.columns.schema([id]));
        let array = ScalarValue::iter_to_array(sample.iter().cloned()).ok()?;
        let batch = RecordBatch::try_new(Arc::clone(&schema), vec![array]).ok()?;
        let verdicts = linn_functions::physical(condition, &schema).ok()?.evaluate(&batch).ok()?;
        let passed = verdicts.into_array(sample.len()).ok()?.as_boolean_opt()?.true_count();
        // That no value of a small sample passes does not mean that none does.
        Some((passed as f64).max(0.4) / sample.len() as f64 * (1.0 - column.null_share))
    }
}

fn negated_if(negated: bool, share: f64, column: &ColumnEstimate) -> f64 {
    let not_null = 1.0 - column.null_share;
    if negated { (not_null - share).max(0.0) } else { share.min(not_null) }
}

/// The share of rows that equal `value`, or an unknown value.
fn equal_share(column: &ColumnEstimate, value: Option<&ScalarValue>) -> f64 {
    let not_null = 1.0 - column.null_share;
    let (Some(value), Some(values)) = (value, &column.values) else { return not_null / column.distinct };
    if let Some((_, share)) = values.frequent.iter().find(|(frequent, _)| frequent == value) {
        return *share;
    }
    let is = |bound: &Option<ScalarValue>, side| {
        bound.as_ref().and_then(|bound| value.partial_cmp(bound)) == Some(side)
    };
    if value.is_null() || is(&values.min, Ordering::Less) || is(&values.max, Ordering::Greater) {
        return 0.0;
    }
    let frequent_share = values.frequent.iter().map(|(_, share)| share).sum::<f64>();
    (not_null - frequent_share).max(0.0) / (column.distinct - values.frequent.len() as f64).max(1.0)
}

/// The share of a column's non-NULL rows that lie below `bound`, or at it if `inclusive`.
fn share_below(values: &ColumnStatistics, bound: &ScalarValue, inclusive: bool) -> Option<f64> {
    let fences: Vec<f64> = match &values.histogram[..] {
        [] | [_] => vec![position(values.min.as_ref()?)?, position(values.max.as_ref()?)?],
        histogram => histogram.iter().map(position).collect::<Option<_>>()?,
    };
    // A whole number takes up the unit that follows it, so that `x <= 1` keeps a tenth of 1 to 10.
    let unit = f64::from(is_discrete(&bound.data_type()));
    let at = position(bound)? + if inclusive { unit } else { 0.0 };
    let below = |fence: f64| fence < at || (inclusive && unit == 0.0 && fence == at);
    let part = |pair: &[f64]| match (below(pair[0]), below(pair[1])) {
        (false, _) => 0.0,
        (true, true) => 1.0,
        (true, false) => ((at - pair[0]) / (pair[1] + unit - pair[0])).clamp(0.0, 1.0),
    };
    let share = fences.windows(2).map(part).sum::<f64>() / (fences.len() - 1) as f64;
    share.is_finite().then_some(share)
}

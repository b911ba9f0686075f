//! Writes the planner's values in the form that they have on the wire.

use bytes::Bytes;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::conjunction;
use linn_common::{Result, Transform};
use linn_functions::wire::{encode_expr, encode_schema};
use linn_proto::plan::{self, transform::Kind};

use crate::algebra::{ColumnId, Expr, SortKey, substitute};
use crate::divider::Divider;
use crate::memo::Memo;

pub(super) fn expr(expr: &Expr) -> Result<Bytes> {
    Ok(encode_expr(expr)?.into())
}

pub(super) fn exprs<'a>(all: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Bytes>> {
    all.into_iter().map(expr).collect()
}

pub(super) fn literals(values: &[ScalarValue]) -> Result<Vec<Bytes>> {
    values.iter().map(|value| expr(&Expr::Literal(value.clone(), None))).collect()
}

/// `key` with the first column of each pair replaced by the second.
pub(super) fn renamed(key: Expr, columns: &[(ColumnId, ColumnId)]) -> Result<Bytes> {
    expr(&substitute(key, |id| columns.iter().find(|(from, _)| *from == id).map(|(_, to)| to.expr()))?)
}

/// The AND of `conditions`. Those that can fail go last, so that they see only the rows that the others keep.
pub(super) fn all_of<'a>(
    memo: &Memo,
    conditions: impl IntoIterator<Item = &'a Expr>,
) -> Result<Option<Bytes>> {
    let mut conditions: Vec<Expr> = conditions.into_iter().cloned().collect();
    conditions.sort_by_cached_key(|condition| linn_functions::can_fail(condition, &memo.columns));
    conjunction(conditions).as_ref().map(expr).transpose()
}

/// A column that is listed again gets a name of its own, since only a consumer by position asks for that.
pub(super) fn schema(memo: &Memo, columns: impl IntoIterator<Item = ColumnId>) -> Result<Bytes> {
    let schema = memo.columns.schema(columns);
    let mut seen = std::collections::HashSet::new();
    let fields = schema.fields().iter().enumerate().map(|(at, field)| match seen.insert(field.name()) {
        true => field.as_ref().clone(),
        false => field.as_ref().clone().with_name(format!("{}_{at}", field.name())),
    });
    Ok(encode_schema(&arrow::datatypes::Schema::new(fields.collect::<Vec<_>>()))?.into())
}

pub(super) fn sort_keys(memo: &Memo, keys: &[SortKey]) -> Result<Vec<plan::SortKey>> {
    let key = |key: &SortKey| {
        let expression = expr(&memo.terms.expr(key.column))?;
        Ok(plan::SortKey { expression, descending: key.descending, nulls_first: key.nulls_first })
    };
    keys.iter().map(key).collect()
}

pub(super) fn named(id: ColumnId, expression: &Expr) -> Result<plan::NamedExpression> {
    Ok(plan::NamedExpression { name: id.name(), expression: expr(expression)? })
}

pub(super) fn grouping(dividers: &[Divider]) -> plan::Grouping {
    let transform = |divider: &Divider| {
        let Divider::Transform(transform) = *divider else {
            return plan::Transform { kind: Kind::Range.into(), argument: 0 };
        };
        let (kind, argument) = match transform {
            Transform::Identity => (Kind::Identity, 0),
            Transform::Bucket(count) => (Kind::Bucket, count),
            Transform::Truncate(width) => (Kind::Truncate, width),
            Transform::Year => (Kind::Year, 0),
            Transform::Month => (Kind::Month, 0),
            Transform::Day => (Kind::Day, 0),
            Transform::Hour => (Kind::Hour, 0),
        };
        plan::Transform { kind: kind.into(), argument }
    };
    plan::Grouping { transforms: dividers.iter().map(transform).collect() }
}

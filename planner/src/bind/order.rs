//! ORDER BY, LIMIT and OFFSET.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, LimitClause, OrderByKind, OrderBySort, Spanned};
use linn_common::{Error, Result};

use super::binder::{Binder, Bound, refuse_any};
use super::coerce::folded;
use super::literal;
use super::scope::{Clause, Frame, Scope};
use super::select::sort_keys;
use super::select_list::Item;
use crate::algebra::{Expr, Rel, SortKey};
use crate::sql::limits;

/// Something to sort or to tell rows apart by.
#[derive(Clone)]
pub(super) enum Key {
    /// A position in the select list.
    Item(usize),
    Computed(Expr),
}

pub(super) struct Ordering {
    pub key: Key,
    pub descending: bool,
    pub nulls_first: bool,
}

impl From<SortKey> for Ordering {
    fn from(key: SortKey) -> Self {
        Self {
            key: Key::Computed(key.column.expr()),
            descending: key.descending,
            nulls_first: key.nulls_first,
        }
    }
}

impl Ordering {
    /// NULL counts as larger than any value.
    fn new(key: Key, options: &ast::OrderByOptions) -> Result<Self> {
        refuse_any(&[(matches!(options.sort, Some(OrderBySort::Using(_))), "ORDER BY ... USING")])?;
        let descending = options.sort == Some(OrderBySort::Desc);
        Ok(Self { key, descending, nulls_first: options.nulls_first.unwrap_or(descending) })
    }
}

impl Binder<'_> {
    pub fn key_of(&mut self, node: &ast::Expr, items: &[Item], clause: &str) -> Result<Key> {
        Ok(match self.item_named(node, items, clause)? {
            Some(position) => Key::Item(position),
            None => Key::Computed(self.scalar(node)?.expr),
        })
    }

    pub fn orderings(&mut self, order_by: &ast::OrderBy, items: &[Item]) -> Result<Vec<Ordering>> {
        refuse_any(&[(order_by.interpolate.is_some(), "INTERPOLATE")])?;
        match &order_by.kind {
            OrderByKind::All(options) => {
                (0..items.len()).map(|item| Ordering::new(Key::Item(item), options)).collect()
            }
            OrderByKind::Expressions(terms) => {
                limits::COLUMNS.check(terms.len())?;
                let ordering = |term: &ast::OrderByExpr| {
                    refuse_any(&[(term.with_fill.is_some(), "WITH FILL")])?;
                    Ordering::new(self.key_of(&term.expr, items, "ORDER BY")?, &term.options)
                };
                terms.iter().map(ordering).collect()
            }
        }
    }

    /// Orders the result of a set operation, of VALUES or of a query in brackets, by its own columns.
    pub fn order_result(&mut self, bound: Bound, order_by: &ast::OrderBy) -> Result<Bound> {
        let item = |(id, name): &(_, Arc<str>)| Item {
            name: Arc::clone(name),
            value: self.column(*id),
            written_at: 0,
        };
        let items: Vec<_> = bound.columns.iter().map(item).collect();
        let frame = Frame::new(Scope::new([].into(), bound.columns), Clause::OrderOfResult);
        let ordered = self.within(frame, |binder| {
            let order = binder.orderings(order_by, &items)?;
            let keys = order.iter().map(|ordering| ordering.key.clone()).collect();
            let (projected, keys) = binder.project_with_keys(bound.rel, items, keys)?;
            Ok(Bound { order: sort_keys(&order, keys), ..projected })
        });
        Ok(ordered?.0)
    }

    pub fn limit(&mut self, bound: Bound, query: &ast::Query) -> Result<Bound> {
        let (fetch, offset) = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
                refuse_any(&[(!limit_by.is_empty(), "LIMIT BY")])?;
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
            None => (None, None),
        };
        let mut fetch = self.row_count(fetch, "LIMIT")?;
        if let Some(first) = &query.fetch {
            refuse_any(&[
                (first.with_ties, "FETCH ... WITH TIES"),
                (first.percent, "FETCH ... PERCENT"),
                (fetch.is_some(), "FETCH together with LIMIT"),
            ])?;
            fetch = if first.quantity.is_some() {
                self.row_count(first.quantity.as_ref(), "FETCH")?
            } else {
                Some(1)
            };
        }
        let offset = self.row_count(offset, "OFFSET")?.unwrap_or(0);
        if fetch.is_none() && offset == 0 {
            return Ok(bound);
        }
        let rel = Rel::Limit { input: Box::new(bound.rel), order_by: bound.order.clone(), offset, fetch };
        Ok(Bound { rel, ..bound })
    }

    /// NULL is the same as no clause.
    fn row_count(&mut self, node: Option<&ast::Expr>, clause: &str) -> Result<Option<u64>> {
        let Some(node) = node else { return Ok(None) };
        let (count, _) =
            self.within(Frame::new(Scope::default(), Clause::Limit), |binder| binder.scalar(node))?;
        let count = folded(self.or_sample(count, ScalarValue::Int64(Some(1))));
        if count.value().is_some_and(|value| value.is_null()) {
            return Ok(None);
        }
        let whole = count
            .value()
            .and_then(literal::exact)
            .and_then(|(digits, scale)| literal::rescaled(digits, scale, 0));
        match whole.map(i64::try_from) {
            Some(Ok(rows @ 0..)) => Ok(Some(rows.unsigned_abs())),
            _ => {
                let error =
                    Error::invalid(format!("{clause} needs a constant whole number from 0 to {}", i64::MAX));
                Err(self.locate(error, || node.span()))
            }
        }
    }
}

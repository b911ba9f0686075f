//! A whole query, at any level: WITH, a body, ORDER BY and LIMIT.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, SetExpr, Spanned};
use linn_common::{Error, Result};

use super::binder::{Binder, Bound, counted, one_row, refuse_any, unsupported};
use super::coerce::Mixing;
use super::scope::{Clause, Frame, Scope};
use crate::algebra::{ColumnId, Expr, Rel};
use crate::sql::limits;

impl Binder<'_> {
    pub fn query(&mut self, query: &ast::Query) -> Result<Bound> {
        self.query_with(query, |binder| match (&*query.body, &query.order_by) {
            (SetExpr::Select(select), order_by) => binder.select(select, order_by.as_ref()),
            (body, None) => binder.body(body),
            (body, Some(order_by)) => {
                let bound = binder.body(body)?;
                binder.order_result(bound, order_by)
            }
        })
    }

    /// Binds the WITH and the LIMIT of `query` around `body`, which binds the rest.
    pub fn query_with(
        &mut self,
        query: &ast::Query,
        body: impl FnOnce(&mut Self) -> Result<Bound>,
    ) -> Result<Bound> {
        refuse_any(&[
            (!query.locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (query.for_clause.is_some(), "FOR XML or FOR JSON"),
            (query.settings.is_some(), "SETTINGS"),
            (query.format_clause.is_some(), "FORMAT"),
            (!query.pipe_operators.is_empty(), "the pipe operator"),
        ])?;
        self.counts.depth += 1;
        limits::QUERY_DEPTH.check(self.counts.depth)?;
        let outer_names = self.with.len();
        if let Some(with) = &query.with {
            self.define_all(with)?;
        }
        let bound = body(self)?;
        let bound = self.limit(bound, query)?;
        self.with.truncate(outer_names);
        self.counts.depth -= 1;
        Ok(bound)
    }

    pub fn body(&mut self, body: &SetExpr) -> Result<Bound> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { .. } => self.set_operations(body),
            SetExpr::Values(values) => self.values(values, |binder, cells, _| {
                let cells = binder.scalars(cells)?;
                binder.unify(cells, Mixing::Results("a column of VALUES"))
            }),
            SetExpr::Table(_) => Err(unsupported("TABLE as a query")),
            SetExpr::Insert(_) => Err(unsupported("INSERT inside a query")),
            SetExpr::Update(_) => Err(unsupported("UPDATE")),
            SetExpr::Delete(_) => Err(unsupported("DELETE")),
            SetExpr::Merge(_) => Err(unsupported("MERGE")),
        }
    }

    /// `bind_column` gets the cells of one column and its position, and gives them one type.
    pub fn values(
        &mut self,
        values: &ast::Values,
        mut bind_column: impl FnMut(
            &mut Self,
            Vec<&ast::Expr>,
            usize,
        ) -> Result<(Vec<Expr>, arrow::datatypes::DataType)>,
    ) -> Result<Bound> {
        self.count_relations(1)?;
        let width = values.rows.first().map_or(0, |row| row.content.len());
        limits::COLUMNS.check(width)?;
        if let Some(row) = values.rows.iter().find(|row| row.content.len() != width || width == 0) {
            let found = counted(row.content.len(), "value");
            let error =
                Error::invalid(format!("this row of VALUES has {found}, but each needs {}", width.max(1)));
            return Err(self.locate(error, || row.opening_token.0.span.union(&row.closing_token.0.span)));
        }
        let bound = self.within(Frame::new(Scope::default(), Clause::Values), |binder| {
            let mut rows: Vec<Vec<Expr>> = values.rows.iter().map(|_| Vec::with_capacity(width)).collect();
            let mut columns = Vec::with_capacity(width);
            for position in 0..width {
                let cells = values.rows.iter().map(|row| &row.content[position]).collect();
                let (cells, data_type) = bind_column(binder, cells, position)
                    .map_err(|error| binder.locate(error, || values.span()))?;
                rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
                let name = Arc::<str>::from(format!("column{}", position + 1));
                columns.push((binder.columns.add(Arc::clone(&name), data_type), name));
            }
            let rel = binder.rows(columns.iter().map(|(id, _)| *id).collect(), rows);
            Ok(Bound { rel, columns, order: Vec::new() })
        });
        Ok(bound?.0)
    }

    /// A row that has a subquery needs an input for it to apply to, so it becomes a branch of a union.
    fn rows(&mut self, columns: Vec<ColumnId>, rows: Vec<Vec<Expr>>) -> Rel {
        if self.frame().applies.is_empty() {
            return Rel::Values { columns, rows };
        }
        let copy =
            |binder: &mut Self| columns.iter().map(|id| binder.columns.add_like(*id)).collect::<Vec<_>>();
        let (mut inputs, mut plain) = (Vec::new(), Vec::new());
        for row in rows {
            match self.attach(one_row(), &row) {
                Rel::Values { .. } => plain.push(row),
                input => {
                    let ids = copy(self);
                    let items = ids.iter().copied().zip(row).collect();
                    inputs.push((Rel::Project { input: Box::new(input), items }, ids));
                }
            }
        }
        let ids = copy(self);
        inputs.push((Rel::Values { columns: ids.clone(), rows: plain }, ids));
        Rel::Union { columns, inputs }
    }
}

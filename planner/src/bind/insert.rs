//! Shapes a query's rows to the table that they go into.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, SetExpr, Spanned};
use linn_common::{Error, Result, did_you_mean};

use super::InsertTarget;
use super::binder::{Binder, Bound, counted};
use super::cast::{engine_type, plain_cast};
use super::scalar::Typed;
use crate::algebra::{ColumnId, Expr, Rel};
use crate::sql::type_name;

/// The positions in the table of the columns that the query fills, in the query's order.
fn filled_columns(table: &InsertTarget) -> Result<Vec<usize>> {
    let fields = table.schema.fields();
    if table.columns.is_empty() {
        return Ok((0..fields.len()).collect());
    }
    let names = fields.iter().map(|field| field.name());
    let mut positions = Vec::new();
    for column in &table.columns {
        let position = column.position_in(names.clone()).ok_or_else(|| {
            let near = did_you_mean(&column.text, names.clone());
            Error::unknown_column(format!("the table {} has no column `{}`{near}", table.name, column.text))
        })?;
        if positions.contains(&position) {
            return Err(Error::invalid(format!("INSERT lists the column `{}` twice", column.text)));
        }
        positions.push(position);
    }
    Ok(positions)
}

fn check_count(table: &InsertTarget, wanted: usize, given: usize) -> Result<()> {
    if wanted == given {
        return Ok(());
    }
    let (wanted, given) = (counted(wanted, "column"), counted(given, "value"));
    let has = if table.columns.is_empty() {
        format!("the table {} has", table.name)
    } else {
        "INSERT lists".into()
    };
    Err(Error::invalid(format!("{has} {wanted}, but each row has {given}")))
}

fn is_default(node: &ast::Expr) -> bool {
    matches!(node, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

impl Binder<'_> {
    pub fn insert(&mut self, query: &ast::Query, table: &InsertTarget) -> Result<Bound> {
        let fields = table.schema.fields();
        let filled = filled_columns(table)?;
        let bound = match (&*query.body, &query.order_by) {
            // Each value goes straight to its column's type, so the rows need not agree with each other.
            (SetExpr::Values(values), None) => self.query_with(query, |binder| {
                check_count(table, filled.len(), values.rows.first().map_or(0, |row| row.content.len()))?;
                binder.values(values, |binder, cells, position| {
                    let field = &fields[filled[position]];
                    let cell = |node: &ast::Expr| {
                        let value = if is_default(node) {
                            Typed::bare(ScalarValue::Null)
                        } else {
                            binder.scalar(node)?
                        };
                        binder.assign(value, field).map_err(|error| binder.locate(error, || node.span()))
                    };
                    Ok((cells.into_iter().map(cell).collect::<Result<_>>()?, field.data_type().clone()))
                })
            })?,
            _ => self.query(query)?,
        };
        check_count(table, filled.len(), bound.columns.len())?;

        let mut values = vec![Typed::bare(ScalarValue::Null); fields.len()];
        filled
            .iter()
            .zip(&bound.columns)
            .for_each(|(position, (id, _))| values[*position] = self.column(*id));
        let (mut items, mut columns) = (Vec::new(), Vec::new());
        for (field, value) in fields.iter().zip(values) {
            let (name, expr) = (Arc::<str>::from(field.name().as_str()), self.assign(value, field)?);
            let id = ColumnId::of(&expr)
                .unwrap_or_else(|| self.columns.add(Arc::clone(&name), field.data_type().clone()));
            items.push((id, expr));
            columns.push((id, name));
        }
        Ok(Bound { rel: Rel::Project { input: Box::new(bound.rel), items }, columns, order: Vec::new() })
    }

    /// As CAST, except that a number is not taken for a time or a truth, nor the other way round.
    fn assign(&self, value: Typed, field: &Field) -> Result<Expr> {
        let (from, to) = (&value.data_type, field.data_type());
        if from == to {
            return Ok(value.expr);
        }
        let is_no_number = |data_type: &DataType| data_type.is_temporal() || *data_type == DataType::Boolean;
        let stored = if (from.is_numeric() && is_no_number(to)) || (is_no_number(from) && to.is_numeric()) {
            Err(Error::invalid(format!(
                "it is of type {}, and the value is of type {}",
                type_name(to),
                type_name(from)
            )))
        } else {
            self.cast(value, &engine_type(to)).and_then(|value| plain_cast(value, to))
        };
        Ok(stored
            .map_err(|error| error.context(format_args!("cannot insert into the column `{}`", field.name())))?
            .expr)
    }
}

//! Shapes a query's rows to the table that they go into.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, SetExpr};
use linn_common::{Error, Result};

use super::InsertTarget;
use super::binder::{Binder, Bound, counted};
use super::scalar::Typed;
use crate::algebra::{ColumnId, Rel};
use crate::sql::Identifier;

/// The positions of the columns that are `listed` or, if none is, of all that PARTITION leaves open.
pub(super) fn filled_columns(table: &InsertTarget, listed: &[Identifier]) -> Result<Vec<usize>> {
    let is_open = |position: &usize| table.fixed.iter().all(|(fixed, _)| fixed != position);
    if listed.is_empty() {
        return Ok((0..table.schema.fields().len()).filter(is_open).collect());
    }
    let mut positions = Vec::new();
    for column in listed {
        let position = table.position_of(column)?;
        if positions.contains(&position) {
            return Err(Error::invalid(format!("INSERT lists the column `{}` twice", column.text)));
        }
        if !is_open(&position) {
            return Err(Error::invalid(format!("the column `{}` has its value from PARTITION", column.text)));
        }
        positions.push(position);
    }
    Ok(positions)
}

pub(super) fn check_count(table: &InsertTarget, wanted: usize, given: usize) -> Result<()> {
    if wanted == given {
        return Ok(());
    }
    let (wanted, given) = (counted(wanted, "column"), counted(given, "value"));
    let has = match () {
        () if !table.columns.is_empty() => format!("INSERT lists {wanted}"),
        () if !table.fixed.is_empty() => format!("the table {} has {wanted} outside PARTITION", table.name),
        () => format!("the table {} has {wanted}", table.name),
    };
    Err(Error::invalid(format!("{has}, but each row has {given}")))
}

impl Binder<'_> {
    pub fn insert(&mut self, query: &ast::Query, table: &InsertTarget) -> Result<Bound> {
        let batch = self.batch()?;
        let mut bound = match (&*query.body, &query.order_by) {
            // Each value goes straight to its column's type, so the rows need not agree with each other.
            (SetExpr::Values(values), None) => self.query_with(query, |binder| {
                let filled = filled_columns(table, &table.columns)?;
                check_count(table, filled.len(), values.rows.first().map_or(0, |row| row.content.len()))?;
                binder.values(values, |binder, cells, at| {
                    let cells = cells.into_iter().map(|node| binder.column_value(node, table, filled[at]));
                    Ok((cells.collect::<Result<_>>()?, table.schema.field(filled[at]).data_type().clone()))
                })
            })?,
            _ => self.query(query)?,
        };
        if let Some(batch) = batch {
            let Rel::Values { columns, rows } = bound.rel else {
                return Err(Error::internal("only VALUES take a batch of parameters"));
            };
            bound.rel = Rel::Expand { input: Box::new(batch), columns, rows };
        }
        self.shape_to(bound, table)
    }

    /// Gives `rows` the columns of `table`.
    pub fn shape_to(&mut self, rows: Bound, table: &InsertTarget) -> Result<Bound> {
        let filled = if table.by_name {
            let name = |(_, name): &(_, Arc<str>)| Identifier { text: name.to_string(), quoted: false };
            let given = filled_columns(table, &rows.columns.iter().map(name).collect::<Vec<_>>())?;
            let listed = filled_columns(table, &table.columns)?;
            if let Some(other) = given.iter().find(|position| !listed.contains(position)) {
                let name = table.schema.field(*other).name();
                return Err(Error::invalid(format!(
                    "the rows have a column `{name}`, which is not among those listed"
                )));
            }
            given
        } else {
            filled_columns(table, &table.columns)?
        };
        check_count(table, filled.len(), rows.columns.len())?;

        let fields = table.schema.fields();
        let mut values: Vec<_> = (0..fields.len()).map(|position| table.default_of(position)).collect();
        for (position, value) in &table.fixed {
            values[*position] = Typed::literal(value.clone());
        }
        for (position, (id, _)) in filled.into_iter().zip(&rows.columns) {
            values[position] = self.column(*id);
        }
        let (mut items, mut columns) = (Vec::new(), Vec::new());
        for (field, value) in fields.iter().zip(values) {
            let (name, expr) = (Arc::<str>::from(field.name().as_str()), self.assign(value, field)?);
            let id = ColumnId::of(&expr)
                .unwrap_or_else(|| self.columns.add(Arc::clone(&name), field.data_type().clone()));
            items.push((id, expr));
            columns.push((id, name));
        }
        Ok(Bound { rel: Rel::Project { input: Box::new(rows.rel), items }, columns, order: Vec::new() })
    }
}

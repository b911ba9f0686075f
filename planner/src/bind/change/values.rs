//! The row that a clause writes: a value for each of the table's columns, of that column's type.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, Spanned};
use itertools::Itertools;
use linn_common::{Error, Result, did_you_mean};

use super::rows::Rows;
use crate::algebra::Expr;
use crate::bind::InsertTarget;
use crate::bind::assign::is_default;
use crate::bind::binder::Binder;
use crate::bind::insert::{check_count, filled_columns};
use crate::bind::scalar::Typed;
use crate::sql::{Assignment, Identifier, Name, type_name};

/// The fields that lead from a column to what is set in it, and the value.
type Part<'n> = (&'n [Identifier], Typed);

/// `name` without the target's name or alias in front. It has at least one part.
fn unqualified<'n>(name: &'n Name, rows: &Rows) -> &'n [Identifier] {
    let parts = name.0.as_slice();
    let qualifies = |length: &usize| {
        let (qualifier, column) = (&parts[..*length], &parts[*length]);
        rows.target.0.iter().any(|ours| ours.belongs_to(qualifier) && column.matches(&ours.name))
    };
    let belongs = |length: &usize| rows.target.0.iter().any(|ours| ours.belongs_to(&parts[..*length]));
    let is_column = rows.target.0.iter().any(|ours| parts[0].matches(&ours.name));
    let lengths = || (1..parts.len()).rev();
    &parts
        [lengths().find(qualifies).or_else(|| lengths().find(belongs).filter(|_| !is_column)).unwrap_or(0)..]
}

impl Binder<'_> {
    pub(super) fn updated(
        &mut self,
        assignments: &[Assignment],
        rows: &Rows,
        table: &InsertTarget,
    ) -> Result<Vec<Expr>> {
        let fields = table.schema.fields();
        let mut parts: Vec<Vec<Part>> = fields.iter().map(|_| Vec::new()).collect();
        for Assignment { column, value: node } in assignments {
            let path = unqualified(column, rows);
            let position = table.position_of(&path[0])?;
            let value = match &path[1..] {
                [] => Typed::new(
                    self.column_value(node, table, position)?,
                    fields[position].data_type().clone(),
                ),
                _ if is_default(node) => Typed::bare(ScalarValue::Null),
                _ => self.scalar(node)?,
            };
            parts[position].push((&path[1..], value));
            let old = self.column(rows.target.0[position].id);
            // Trying each in turn gives a mistake its place in the text.
            if path.len() > 1 || parts[position].len() > 1 {
                let tried = self.replaced(old, fields[position].data_type(), parts[position].clone());
                tried.map_err(|error| {
                    self.locate(error.context(format_args!("cannot set `{column}`")), || node.span())
                })?;
            }
        }
        let columns = fields.iter().zip(&rows.target.0).zip(parts);
        columns
            .map(|((field, old), parts)| {
                Ok(self.replaced(self.column(old.id), field.data_type(), parts)?.expr)
            })
            .collect()
    }

    /// `old` with `parts` in it. A struct that was NULL gets NULL for the fields that are not set.
    fn replaced(&self, old: Typed, data_type: &DataType, mut parts: Vec<Part>) -> Result<Typed> {
        let is_whole = parts.iter().any(|(path, _)| path.is_empty());
        let fields = match data_type {
            _ if is_whole && parts.len() > 1 => return Err(Error::invalid("it is set twice")),
            _ if is_whole || parts.is_empty() => {
                return self.stored_as(parts.pop().map_or(old, |(_, value)| value), data_type);
            }
            DataType::Struct(fields) => fields,
            other => {
                return Err(Error::invalid(format!("a value of type {} has no fields", type_name(other))));
            }
        };
        let names = fields.iter().map(|field| field.name());
        let mut inner: Vec<Vec<Part>> = fields.iter().map(|_| Vec::new()).collect();
        for (path, value) in parts {
            let position = path[0].position_in(names.clone()).ok_or_else(|| {
                let near = did_you_mean(&path[0].text, names.clone());
                Error::unknown_column(format!("unknown field `{}`{near}", path[0].text))
            })?;
            inner[position].push((&path[1..], value));
        }
        let values = fields.iter().zip(inner).map(|(field, parts)| {
            let old = self.field(old.clone(), &Identifier { text: field.name().clone(), quoted: true })?;
            self.replaced(old, field.data_type(), parts)
        });
        self.struct_of(fields, values.try_collect()?)
    }

    pub(super) fn inserted(
        &mut self,
        listed: &[Name],
        nodes: &[ast::Expr],
        rows: &Rows,
        table: &InsertTarget,
    ) -> Result<Vec<Expr>> {
        let column = |name| match unqualified(name, rows) {
            [column] => Ok(column.clone()),
            _ => Err(Error::invalid(format!(
                "INSERT lists whole columns of the target, which `{name}` is not"
            ))),
        };
        let filled = filled_columns(table, &listed.iter().map(column).collect::<Result<Vec<_>>>()?)?;
        check_count(table, filled.len(), nodes.len())?;
        let value = |(position, field): (usize, &arrow::datatypes::FieldRef)| match filled
            .iter()
            .position(|filled| *filled == position)
        {
            Some(at) => self.column_value(&nodes[at], table, position),
            None => self.assign(table.default_of(position), field),
        };
        table.schema.fields().iter().enumerate().map(value).collect()
    }

    /// Each column from the source's column of its name. The source may have more.
    pub(super) fn copied(&self, action: &str, rows: &Rows, table: &InsertTarget) -> Result<Vec<Expr>> {
        let value = |field: &arrow::datatypes::FieldRef| {
            let name = Identifier { text: field.name().clone(), quoted: false };
            let Some(position) = rows.source.find(&[], &name)? else {
                let near = did_you_mean(&name.text, rows.source.listed().map(|column| &column.name));
                let message = format!("{action} needs a column `{}` in the source{near}", name.text);
                return Err(Error::unknown_column(message));
            };
            self.assign(self.column(rows.source.0[position].id), field)
        };
        table.schema.fields().iter().map(value).collect()
    }
}

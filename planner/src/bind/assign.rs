//! Values on their way into a table's columns.

use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, Spanned};
use linn_common::{Error, Result, did_you_mean};

use super::InsertTarget;
use super::binder::Binder;
use super::cast::{engine_type, plain_cast};
use super::library::in_engine_type;
use super::scalar::Typed;
use crate::algebra::Expr;
use crate::sql::{Identifier, type_name};

pub(super) fn is_default(node: &ast::Expr) -> bool {
    matches!(node, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

impl InsertTarget {
    /// The position of the column that `name` means.
    pub fn position_of(&self, name: &Identifier) -> Result<usize> {
        let names = self.schema.fields().iter().map(|field| field.name());
        name.position_in(names.clone()).ok_or_else(|| {
            let near = did_you_mean(&name.text, names);
            Error::unknown_column(format!("the table {} has no column `{}`{near}", self.name, name.text))
        })
    }

    /// What a column holds if it is given nothing.
    pub(super) fn default_of(&self, position: usize) -> Typed {
        self.defaults.get(position).cloned().flatten().map_or(Typed::bare(ScalarValue::Null), Typed::literal)
    }
}

/// A cast would take a number for a time or a truth, and would drop the fields that a struct has too many.
fn check_assignable(from: &DataType, to: &DataType) -> Result<()> {
    let is_no_number = |data_type: &DataType| data_type.is_temporal() || *data_type == DataType::Boolean;
    match (from, to) {
        (DataType::Struct(given), DataType::Struct(fields)) => given.iter().try_for_each(|given| {
            let Some((_, field)) = fields.find(given.name()) else {
                let near = did_you_mean(given.name(), fields.iter().map(|field| field.name()));
                return Err(Error::invalid(format!("it has no field `{}`{near}", given.name())));
            };
            check_assignable(given.data_type(), field.data_type())
        }),
        (DataType::List(given) | DataType::LargeList(given), DataType::List(item)) => {
            check_assignable(given.data_type(), item.data_type())
        }
        (DataType::Map(given, _), DataType::Map(entries, _)) => {
            match (given.data_type(), entries.data_type()) {
                (DataType::Struct(given), DataType::Struct(pair)) => (given.iter().zip(pair.iter()))
                    .try_for_each(|(given, field)| check_assignable(given.data_type(), field.data_type())),
                _ => Ok(()),
            }
        }
        _ if (from.is_numeric() && is_no_number(to)) || (is_no_number(from) && to.is_numeric()) => {
            let (from, to) = (type_name(from), type_name(to));
            Err(Error::invalid(format!("it is of type {to}, and the value is of type {from}")))
        }
        _ => Ok(()),
    }
}

impl Binder<'_> {
    /// Binds `node`, which may be DEFAULT, as the value of a table's column.
    pub fn column_value(&mut self, node: &ast::Expr, table: &InsertTarget, position: usize) -> Result<Expr> {
        let value = if is_default(node) { table.default_of(position) } else { self.scalar(node)? };
        self.assign(value, table.schema.field(position)).map_err(|error| self.locate(error, || node.span()))
    }

    pub fn assign(&self, value: Typed, field: &Field) -> Result<Expr> {
        let stored = self.stored_as(value, field.data_type());
        Ok(stored
            .map_err(|error| error.context(format_args!("cannot write to the column `{}`", field.name())))?
            .expr)
    }

    /// As CAST, but stricter. A struct's fields go by name, and those of `struct(1, 'a')` by position.
    pub fn stored_as(&self, value: Typed, to: &DataType) -> Result<Typed> {
        if value.data_type == *to {
            return Ok(value);
        }
        if let (Expr::ScalarFunction(call), DataType::Struct(fields)) = (&value.expr, to)
            && call.name() == "struct"
            && call.args.len() == fields.len()
        {
            let member =
                |member: &Expr| in_engine_type(Typed::new(member.clone(), self.columns.type_of(member)?));
            return self.struct_of(fields, call.args.iter().map(member).collect::<Result<_>>()?);
        }
        check_assignable(&value.data_type, to)?;
        plain_cast(self.cast(value, &engine_type(to))?, to)
    }

    /// A struct with a value for each of `fields`.
    pub fn struct_of(&self, fields: &Fields, values: Vec<Typed>) -> Result<Typed> {
        let mut arguments = Vec::with_capacity(2 * values.len());
        for (field, value) in fields.iter().zip(values) {
            let stored = self.stored_as(value, field.data_type());
            let stored =
                stored.map_err(|error| error.context(format_args!("the field `{}`", field.name())))?;
            arguments.extend([Typed::string(field.name()), stored]);
        }
        plain_cast(self.call("named_struct", arguments)?, &DataType::Struct(fields.clone()))
    }
}

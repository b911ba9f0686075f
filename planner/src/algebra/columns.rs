//! Column ids, and the one place that knows their types and their names.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DataFusionError, ExprSchema};
use datafusion::logical_expr::{Expr, ExprSchemable};
use linn_common::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ColumnId(u32);

pub type ColumnSet = BTreeSet<ColumnId>;

impl ColumnId {
    /// The column's name in expressions and on the wire. Users never see it.
    pub fn name(self) -> String {
        format!("c{}", self.0)
    }

    pub fn expr(self) -> Expr {
        Expr::Column(Column::new_unqualified(self.name()))
    }

    /// The column that `expr` is, if it is a bare column.
    pub fn of(expr: &Expr) -> Option<Self> {
        match expr {
            Expr::Column(column) => Self::named(column),
            _ => None,
        }
    }

    pub fn named(column: &Column) -> Option<Self> {
        column.name.strip_prefix('c')?.parse().ok().map(Self)
    }

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The columns that `expr` reads.
pub fn columns_of(expr: &Expr) -> ColumnSet {
    expr.column_refs().into_iter().filter_map(ColumnId::named).collect()
}

/// `expr` with each column for which `new` has an expression replaced by it.
pub(crate) fn substitute(expr: Expr, new: impl Fn(ColumnId) -> Option<Expr>) -> Result<Expr> {
    let replace =
        |node| Ok(ColumnId::of(&node).and_then(&new).map_or(Transformed::no(node), Transformed::yes));
    Ok(expr.transform_up(replace)?.data)
}

/// All the columns of one query.
///
/// Every column counts as nullable here, since one id may be NULL above an outer join and not below it.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    fields: Vec<FieldRef>,
    labels: Vec<Arc<str>>,
}

impl Columns {
    /// Makes a column. `label` is what EXPLAIN calls it.
    pub fn add(&mut self, label: impl Into<Arc<str>>, data_type: DataType) -> ColumnId {
        let id = ColumnId(self.fields.len() as u32);
        self.fields.push(Arc::new(Field::new(id.name(), data_type, true)));
        self.labels.push(label.into());
        id
    }

    /// Makes a column with the label and type of another.
    pub fn add_like(&mut self, other: ColumnId) -> ColumnId {
        self.add(Arc::clone(&self.labels[other.index()]), self.data_type(other).clone())
    }

    /// Makes a column to hold the value of `expr`.
    pub fn add_for(&mut self, expr: &Expr) -> Result<ColumnId> {
        Ok(self.add(self.describe(expr), self.type_of(expr)?))
    }

    pub fn relabel(&mut self, id: ColumnId, label: impl Into<Arc<str>>) {
        self.labels[id.index()] = label.into();
    }

    pub fn label(&self, id: ColumnId) -> &str {
        &self.labels[id.index()]
    }

    pub fn data_type(&self, id: ColumnId) -> &DataType {
        self.fields[id.index()].data_type()
    }

    pub fn type_of(&self, expr: &Expr) -> Result<DataType> {
        Ok(expr.get_type(self)?)
    }

    pub fn schema(&self, ids: impl IntoIterator<Item = ColumnId>) -> Schema {
        Schema::new(ids.into_iter().map(|id| Arc::clone(&self.fields[id.index()])).collect::<Vec<_>>())
    }

    /// A schema of just the columns that `expr` reads.
    pub fn schema_for(&self, expr: &Expr) -> Result<DFSchema> {
        Ok(DFSchema::try_from(self.schema(columns_of(expr)))?)
    }

    /// `expr` as a user would write it, cut short if it is long.
    pub fn describe(&self, expr: &Expr) -> String {
        super::text::sql_text(expr, self)
    }
}

impl ExprSchema for Columns {
    fn field_from_column(&self, column: &Column) -> Result<&FieldRef, DataFusionError> {
        ColumnId::named(column)
            .and_then(|id| self.fields.get(id.index()))
            .ok_or_else(|| Error::internal(format!("column {column} has no id")).into())
    }
}

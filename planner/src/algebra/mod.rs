//! The relational algebra that a query is in from binding until the search.
//!
//! Columns have ids, never names or positions, and each id is defined by exactly one operator, so an operator
//! can be moved without renaming anything. Scalars are DataFusion's [`Expr`], with every cast explicit, with
//! columns made by [`ColumnId::expr`], and without aliases or subqueries.

mod columns;
mod query;
mod rel;
mod text;
mod walk;

pub(crate) use columns::substitute;
pub use columns::{ColumnId, ColumnSet, Columns, columns_of};
pub use datafusion::logical_expr::Expr;
pub use query::{Cte, CteId, Hint, HintKind, Query, Table, Target};
pub use rel::{ApplyKind, JoinKind, Rel, Scan, SortKey};

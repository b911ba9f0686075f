//! SQL text in, [`Statement`]s out.
//!
//! Queries are parsed by `sqlparser`; the table statements, which follow Spark's Iceberg SQL, are parsed here.
//! Every word of a statement is either understood or refused: none is skipped. What comes out is within the
//! [`limits`], so no later step needs a guard against deep recursion.

mod dialect;
pub(crate) mod limits;
mod name;
mod parser;
mod position;
mod query;
mod refusals;
mod script;
mod session;
mod statement;
mod tables;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod types;

use linn_common::Result;

pub(crate) use name::equal_but_for_case;
pub use name::{Identifier, Name};
use parser::Parser;
pub(crate) use position::point_at;
pub use query::{ParsedQuery, Source};
pub use script::{Script, split};
pub use statement::{
    ColumnDefinition, CreateTable, CreateView, NamePattern, OrderTerm, PartitionTerm, Properties, Show,
    Statement, TIME_ZONE, TableChange,
};
pub use types::type_name;

/// The stack that [`parse`], [`parse_query`], binding and the rest of planning need for the largest statement
/// that the limits let through. What the parser returns may be cloned and dropped on any thread.
pub const PLANNING_STACK_BYTES: usize = 256 << 20;

/// Parses one statement, which may end in a semicolon.
pub fn parse(text: &str) -> Result<Statement> {
    Parser::parse_all(text, |parser| parser.statement())
}

/// Parses a text that must be a query, such as that of a view.
pub fn parse_query(text: &str) -> Result<ParsedQuery> {
    Parser::parse_all(text, |parser| parser.query())
}

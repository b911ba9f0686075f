//! Expressions that stand outside any query: a default, an argument of a procedure, a point in a table's history.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use linn_common::{Error, Result, Sendable};

use super::query::inspect;

/// An expression that is within the limits and reads no table. Cheap to clone.
#[derive(Clone)]
pub struct Constant(Arc<Sendable<ast::Expr>>);

impl Constant {
    pub(super) fn new(mut tree: ast::Expr) -> Result<Self> {
        if !inspect(&mut tree)?.is_empty() {
            return Err(Error::invalid("a constant is needed here, and cannot read a table"));
        }
        Ok(Self(Arc::new(Sendable::new(tree))))
    }

    pub fn has_parameter(&self) -> bool {
        let found = ast::visit_expressions(self.tree(), |expr| match expr {
            ast::Expr::Value(value) if matches!(value.value, ast::Value::Placeholder(_)) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        });
        found.is_break()
    }

    /// Refuses a function, whose value may depend on when it is called. A table stores a default as a value.
    pub(super) fn check_fixed(&self) -> Result<()> {
        let found = ast::visit_expressions(self.tree(), |expr| match expr {
            ast::Expr::Function(function) => ControlFlow::Break(function.name.to_string()),
            _ => ControlFlow::Continue(()),
        });
        found.break_value().map_or(Ok(()), |name| {
            Err(Error::invalid(format!("a DEFAULT is stored as one fixed value, so it cannot use {name}")))
        })
    }

    pub(crate) fn tree(&self) -> &ast::Expr {
        &self.0
    }
}

impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.tree(), f)
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Constant({self})")
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.tree() == other.tree()
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.tree().hash(state);
    }
}

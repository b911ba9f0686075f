//! Names as the user wrote them, and the one rule for matching them.

use std::fmt;

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use linn_common::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identifier {
    /// Without quotes, in the case that it was written in.
    pub text: String,
    pub quoted: bool,
}

impl Identifier {
    /// A quoted identifier matches exactly; any other matches without regard to case.
    pub fn matches(&self, name: &str) -> bool {
        if self.quoted { self.text == name } else { equal_but_for_case(&self.text, name) }
    }

    /// The name to give a new table, view or namespace: in lower case unless quoted.
    pub fn folded(&self) -> String {
        if self.quoted { self.text.clone() } else { self.text.to_lowercase() }
    }

    /// The position of the name that this identifier means. Among several that match, its exact spelling wins.
    pub fn position_in<S: AsRef<str>>(&self, names: impl IntoIterator<Item = S>) -> Option<usize> {
        let matching = names.into_iter().enumerate().filter(|(_, name)| self.matches(name.as_ref()));
        matching.min_by_key(|(_, name)| name.as_ref() != self.text).map(|(position, _)| position)
    }
}

pub(crate) fn equal_but_for_case(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && !b.is_ascii() && a.to_lowercase() == b.to_lowercase())
}

impl From<&ast::Ident> for Identifier {
    fn from(ident: &ast::Ident) -> Self {
        Self { text: ident.value.clone(), quoted: ident.quote_style.is_some() }
    }
}

impl fmt::Display for Identifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.quoted {
            write!(f, "\"{}\"", self.text.replace('"', "\"\""))
        } else {
            f.write_str(&self.text)
        }
    }
}

/// A dotted name such as `lake.default.orders`. It has at least one part.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name(pub Vec<Identifier>);

impl TryFrom<&ast::ObjectName> for Name {
    type Error = Error;

    fn try_from(name: &ast::ObjectName) -> Result<Self> {
        let parts: Option<Vec<_>> = name.0.iter().map(|part| part.as_ident().map(Identifier::from)).collect();
        parts
            .filter(|parts| !parts.is_empty())
            .map(Self)
            .ok_or_else(|| Error::syntax(format!("`{name}` is not a name")))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.iter().format("."))
    }
}

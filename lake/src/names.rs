//! Names as users write them, and the rule by which they find stored names.

use std::fmt;

use linn_common::{Error, Result};

/// The name of the default catalog.
pub const CATALOG: &str = "lake";
/// The namespace that the default catalog always has.
pub const DEFAULT_NAMESPACE: &str = "default";

/// Starts the name of every scratch catalog, and of no other.
pub(crate) const SCRATCH_PREFIX: &str = "temp#";

const MAX_NAME_CHARS: usize = 255;
const MAX_FOLDER_CHARS: usize = 64;

/// One identifier. What is created under it is stored with exactly this text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub text: String,
    /// A quoted name matches only itself; any other matches without regard to case.
    pub quoted: bool,
}

/// A table or view of a catalog.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    /// As [`crate::Warehouse::catalog`] or a [`crate::Scratch`] spells it, never as a user wrote it.
    pub catalog: String,
    /// With dots between the levels of a nested one.
    pub namespace: Name,
    pub table: Name,
}

impl Name {
    pub fn unquoted(text: impl Into<String>) -> Self {
        Self { text: text.into(), quoted: false }
    }

    pub fn quoted(text: impl Into<String>) -> Self {
        Self { text: text.into(), quoted: true }
    }

    /// The position of the stored name that this one means. The same spelling wins over any other.
    pub(crate) fn find<'a>(&self, stored: impl IntoIterator<Item = &'a str>) -> Result<Option<usize>> {
        let folded = self.text.to_lowercase();
        let mut alike = Vec::new();
        for (position, name) in stored.into_iter().enumerate() {
            if name == self.text {
                return Ok(Some(position));
            }
            if !self.quoted && name.to_lowercase() == folded {
                alike.push((position, name));
            }
        }
        match alike[..] {
            [] => Ok(None),
            [(position, _)] => Ok(Some(position)),
            [(_, first), (_, second), ..] => Err(Error::invalid(format!(
                "`{self}` could mean `{first}` or `{second}`; quote the one that you want"
            ))),
        }
    }

    /// Refuses what the catalog's columns cannot hold.
    pub(crate) fn check_storable(&self) -> Result<()> {
        if self.text.is_empty() {
            Err(Error::invalid("a name cannot be empty"))
        } else if self.text.chars().count() > MAX_NAME_CHARS {
            Err(Error::invalid(format!("the name `{self}` is longer than {MAX_NAME_CHARS} characters")))
        } else if self.text.contains('\0') {
            Err(Error::invalid("a name cannot contain a NUL character"))
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl TableName {
    pub fn is_temporary(&self) -> bool {
        self.catalog.starts_with(SCRATCH_PREFIX)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", shown(&self.catalog), self.namespace, self.table)
    }
}

/// A catalog's name for people: every scratch catalog is `temp`.
pub(crate) fn shown(catalog: &str) -> &str {
    catalog.split('#').next().unwrap_or(catalog)
}

/// A single, harmless path component that resembles `name`. Two names may share one.
pub(crate) fn folder_name(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    name.chars().take(MAX_FOLDER_CHARS).map(safe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unquoted_name_ignores_case() {
        assert_eq!(Name::unquoted("ÄPFEL").find(["birnen", "äpfel"]).unwrap(), Some(1));
        assert_eq!(Name::quoted("ÄPFEL").find(["birnen", "äpfel"]).unwrap(), None);
    }

    #[test]
    fn the_same_spelling_settles_a_tie() {
        assert_eq!(Name::unquoted("Ab").find(["AB", "aB", "Ab"]).unwrap(), Some(2));
        let error = Name::unquoted("ab").find(["AB", "aB"]).unwrap_err();
        assert!(error.message.contains("could mean `AB` or `aB`"), "{error}");
    }
}

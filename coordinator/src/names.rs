//! Turns the dotted names of SQL into the catalog's, filling in what they leave out.

use linn_common::{Error, Result};
use linn_lake::{CATALOG, Name, TableName};
use linn_planner::sql::{self, Identifier};

use crate::system;

/// `[[catalog.]namespace.]table`, with `current` for a missing namespace.
pub fn table(name: &sql::Name, current: &str) -> Result<TableName> {
    match name.0.as_slice() {
        [table] => Ok(TableName { namespace: Name::quoted(current), table: stored(table) }),
        [namespace, table] => Ok(TableName { namespace: stored(namespace), table: stored(table) }),
        [catalog, namespace, table] if catalog.matches(CATALOG) => {
            Ok(TableName { namespace: stored(namespace), table: stored(table) })
        }
        [catalog, _, _] => Err(unknown_catalog(catalog)),
        _ => Err(Error::unknown_table(format!("there is no `{name}`: a name is catalog.namespace.table"))),
    }
}

/// As [`table`], for a statement that changes it.
pub fn writable_table(name: &sql::Name, current: &str) -> Result<TableName> {
    let name = table(name, current)?;
    refuse_system(&name.namespace)?;
    Ok(name)
}

/// As [`table`], for a statement that makes it.
pub fn new_table(name: &sql::Name, current: &str) -> Result<TableName> {
    let name = writable_table(name, current)?;
    Ok(TableName { table: folded(name.table), ..name })
}

/// `[catalog.]namespace`.
pub fn namespace(name: &sql::Name) -> Result<Name> {
    match name.0.as_slice() {
        [namespace] => Ok(stored(namespace)),
        [catalog, namespace] if catalog.matches(CATALOG) => Ok(stored(namespace)),
        [catalog, _] => Err(unknown_catalog(catalog)),
        _ => Err(Error::unsupported(format!("namespaces cannot be nested, as in `{name}`"))),
    }
}

/// As [`namespace`], for a statement that makes or drops it.
pub fn writable_namespace(name: &sql::Name) -> Result<Name> {
    let name = namespace(name)?;
    refuse_system(&name)?;
    Ok(name)
}

/// What is made under an unquoted name is stored in lower case.
pub fn folded(name: Name) -> Name {
    if name.quoted { name } else { Name::unquoted(name.text.to_lowercase()) }
}

pub fn stored(identifier: &Identifier) -> Name {
    Name { text: identifier.text.clone(), quoted: identifier.quoted }
}

pub fn means(name: &Name, stored: &str) -> bool {
    Identifier { text: name.text.clone(), quoted: name.quoted }.matches(stored)
}

pub fn unknown_catalog(name: impl std::fmt::Display) -> Error {
    Error::unknown_object(format!("there is no catalog `{name}`; the only one is `{CATALOG}`"))
}

fn refuse_system(namespace: &Name) -> Result<()> {
    if means(namespace, system::NAMESPACE) {
        return Err(Error::denied(format!(
            "the namespace `{}` is linn's own, and read-only",
            system::NAMESPACE
        )));
    }
    Ok(())
}

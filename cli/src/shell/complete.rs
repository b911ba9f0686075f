//! The names that can stand at the cursor. They are looked up at each Tab, so they are never stale.

use std::collections::BTreeSet;

use linn_lake::MetadataTable;

use super::place::{Mention, Place, Wanted};
use super::{lookup, words};
use crate::connection::Connection;

/// Where the text to replace starts, and what can replace it.
pub async fn at(connection: &Connection, text: &str, cursor: usize) -> (usize, Vec<String>) {
    let Some(Place { start, typed, qualifier, wanted }) = Place::of(text, cursor) else {
        return (cursor, Vec::new());
    };
    let names = match &wanted {
        Wanted::Keyword => Vec::new(),
        Wanted::Setting => settings(connection, qualifier).await,
        Wanted::Namespace => namespaces(connection, qualifier).await,
        Wanted::Table => {
            [tables(connection, qualifier).await, namespaces(connection, qualifier).await].concat()
        }
        Wanted::Column(mentions) => columns(connection, qualifier, mentions).await,
    };
    let quote = typed.chars().next().filter(|first| matches!(first, '"' | '`'));
    let prefix = unquoted(typed);
    let matching = names.iter().filter(|name| name.to_lowercase().starts_with(&prefix));
    let mut candidates: BTreeSet<String> = matching.map(|name| spelled(name, quote)).collect();
    // Where a name is likely, a keyword that starts alike would keep it from being completed.
    let takes_keywords = candidates.is_empty() || wanted == Wanted::Setting;
    if takes_keywords && qualifier.is_empty() && quote.is_none() && !typed.is_empty() {
        let in_typed_case = if typed == prefix { str::to_lowercase } else { str::to_uppercase };
        let keywords = words::keywords().filter(|keyword| keyword.to_lowercase().starts_with(&prefix));
        candidates.extend(keywords.map(in_typed_case));
    }
    (start, candidates.into_iter().collect())
}

async fn column_of(connection: &Connection, sql: &str, position: usize) -> Vec<String> {
    let rows = lookup::rows(connection, sql).await;
    rows.into_iter().filter_map(|row| row.into_iter().nth(position)).collect()
}

/// The next part of each dotted name that starts with `qualifier`.
fn next_parts(names: Vec<String>, qualifier: &[&str]) -> Vec<String> {
    let next = |name: &String| {
        let mut parts = name.split('.');
        let matches = qualifier
            .iter()
            .all(|wanted| parts.next().is_some_and(|part| part.to_lowercase() == unquoted(wanted)));
        parts.next().filter(|_| matches).map(str::to_owned)
    };
    names.iter().filter_map(next).collect()
}

async fn settings(connection: &Connection, qualifier: &str) -> Vec<String> {
    let parts: Vec<_> = qualifier.split_terminator('.').collect();
    next_parts(column_of(connection, "SHOW ALL", 0).await, &parts)
}

/// Without a qualifier, the catalogs too.
async fn namespaces(connection: &Connection, qualifier: &str) -> Vec<String> {
    let catalogs = column_of(connection, "SHOW CATALOGS", 0).await;
    match qualifier.split_terminator('.').collect::<Vec<_>>().as_slice() {
        [] => [next_parts(column_of(connection, "SHOW NAMESPACES", 0).await, &[]), catalogs].concat(),
        [catalog, levels @ ..] if catalogs.iter().any(|name| name.to_lowercase() == unquoted(catalog)) => {
            next_parts(column_of(connection, &format!("SHOW NAMESPACES IN {catalog}"), 0).await, levels)
        }
        _ => Vec::new(),
    }
}

/// Those in a namespace, or the metadata tables of a table.
async fn tables(connection: &Connection, qualifier: &str) -> Vec<String> {
    if qualifier.is_empty() {
        return column_of(connection, "SHOW TABLES", 1).await;
    }
    let tables = column_of(connection, &format!("SHOW TABLES IN {qualifier}"), 1).await;
    if tables.is_empty() && !lookup::rows(connection, &format!("DESCRIBE {qualifier}.refs")).await.is_empty()
    {
        return MetadataTable::NAMES.iter().map(|(name, _)| (*name).to_owned()).collect();
    }
    tables
}

async fn columns(connection: &Connection, qualifier: &str, mentions: &[Mention<'_>]) -> Vec<String> {
    // A select list is typed before its FROM, so any table at hand may be meant.
    if mentions.is_empty() && qualifier.is_empty() {
        let Some(namespace) = column_of(connection, "SHOW CURRENT NAMESPACE", 1).await.pop() else {
            return Vec::new();
        };
        let all = "SELECT column_name FROM information_schema.columns WHERE table_schema =";
        return column_of(connection, &format!("{all} '{}'", namespace.replace('\'', "''")), 0).await;
    }
    let is_meant = |it: &&Mention| {
        [unquoted(it.known_as), unquoted(it.table), String::new()].contains(&unquoted(qualifier))
    };
    let mut tables: BTreeSet<&str> = mentions.iter().filter(is_meant).map(|mention| mention.table).collect();
    if tables.is_empty() {
        tables.insert(qualifier);
    }
    let mut names = Vec::new();
    for table in tables {
        names.extend(column_of(connection, &format!("DESCRIBE {table}"), 0).await);
    }
    names
}

/// In lower case.
fn unquoted(name: &str) -> String {
    name.trim_matches(['"', '`']).to_lowercase()
}

/// In quotes if the user has begun with one, or if the name needs them.
fn spelled(name: &str, quote: Option<char>) -> String {
    let is_plain = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !words::is_reserved(name);
    match quote.or((!is_plain).then_some('"')) {
        Some(quote) => format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}"))),
        None => name.to_owned(),
    }
}

//! Reads a config file. Any string in it can be `{ file = "..." }` or `{ env = "..." }` instead.
//!
//! The file holds secrets, so an error gives the line's number and never its text.

use std::ops::Range;
use std::path::{Path, PathBuf};

use linn_common::did_you_mean;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

pub struct Parsed<T> {
    pub value: T,
    /// The files that strings were taken from.
    pub files: Vec<PathBuf>,
    /// The top-level keys that were left out because a file or variable under them is missing, each with why.
    pub unresolved: Vec<(String, String)>,
}

pub fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<Parsed<T>, String> {
    let wrong = |span: Option<Range<usize>>, cause: &str| {
        let line =
            |span: Range<usize>| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
        let place = span.map(|span| format!(", line {}", line(span))).unwrap_or_default();
        format!("{}{place}: {cause}", path.display())
    };
    let explained = |error: toml::de::Error| wrong(error.span(), &explain(error.message()));
    let mut root = DeTable::parse(text).map_err(explained)?;
    let (mut files, mut unresolved) = (Vec::new(), Vec::new());
    for (key, mut value) in std::mem::take(root.get_mut()) {
        match resolve(&mut value, path.parent().unwrap_or(Path::new("")), &mut files) {
            Ok(()) => drop(root.get_mut().insert(key, value)),
            Err((span, cause)) => unresolved.push((key.get_ref().to_string(), wrong(Some(span), &cause))),
        }
    }
    let value = T::deserialize(Deserializer::from(root)).map_err(explained)?;
    Ok(Parsed { value, files, unresolved })
}

fn resolve(
    value: &mut Spanned<DeValue<'_>>,
    folder: &Path,
    files: &mut Vec<PathBuf>,
) -> Result<(), (Range<usize>, String)> {
    let text = match reference(value.get_ref()) {
        Some(("env", name)) => std::env::var(name).map_err(|_| format!("the variable {name} is not set")),
        Some(("file", name)) => {
            let file = folder.join(name);
            let read =
                std::fs::read_to_string(&file).map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
            let read = read.map_err(|error| format!("cannot read {}: {error}", file.display()));
            files.push(file);
            read
        }
        _ => {
            return match value.get_mut() {
                DeValue::Table(table) => {
                    table.iter_mut().try_for_each(|(_, value)| resolve(value, folder, files))
                }
                DeValue::Array(values) => {
                    values.iter_mut().try_for_each(|value| resolve(value, folder, files))
                }
                _ => Ok(()),
            };
        }
    };
    let text = text.map_err(|cause| (value.span(), cause))?;
    *value.get_mut() = DeValue::String(text.into());
    Ok(())
}

/// The key and the string of a table that holds nothing else.
fn reference<'a>(value: &'a DeValue<'_>) -> Option<(&'a str, &'a str)> {
    let (key, value) = value.as_table().filter(|table| table.len() == 1)?.iter().next()?;
    Some((key.get_ref().as_ref(), value.get_ref().as_str()?))
}

/// Rewrites serde's messages, which list every key and quote the value.
fn explain(message: &str) -> String {
    if let Some(rest) = message.strip_prefix("unknown field ") {
        let mut names = rest.split('`').skip(1).step_by(2);
        let key = names.next().unwrap_or_default();
        return format!("unknown key `{key}`{}", did_you_mean(key, names));
    }
    match message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((_, expected)) => format!("expected {expected}"),
        None => message.trim_end().to_owned(),
    }
}

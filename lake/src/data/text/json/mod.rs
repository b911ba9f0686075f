//! JSON: a row is an object. Objects follow each other, one to a line or not, or stand in one array.
//!
//! `serde_json` checks the syntax and hands each value over as its text, so that no number loses a digit.

mod nested;
mod sample;

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use linn_common::Result;
use serde::Deserialize;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

pub(super) use self::nested::Nested;
pub(super) use self::sample::{Shape, survey};
use super::bytes::{Step, Text};
use super::column::{Column, Values};

#[derive(Deserialize)]
struct Unquoted<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's keys, and the text of their values.
pub(super) struct Members<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Unquoted(key), value)) = map.next_entry::<_, &RawValue>()? {
            self.0.push((key, value.get()));
        }
        Ok(self)
    }
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| cause(&error))
}

/// Without the position, which counts from the start of the value.
fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).into()
}

/// A string gives its content. A text column takes any other value as JSON.
fn push(column: &mut Column, value: &str) -> Result<(), String> {
    match (value.as_bytes().first(), &column.values) {
        (Some(b'n'), _) => column.push_null(),
        (Some(b'"'), Values::Nested(_)) => Err("expected an object or an array, but found a string".into()),
        (Some(b'"'), _) => column.push(parse::<Unquoted>(value)?.0.as_bytes()),
        _ => column.push(value.as_bytes()),
    }
}

/// The columns of an object, by key.
pub(super) struct Keys {
    names: Vec<String>,
    positions: HashMap<String, usize>,
}

impl Keys {
    pub fn of<'a>(names: impl Iterator<Item = &'a String>) -> Self {
        let names: Vec<_> = names.cloned().collect();
        Self { positions: names.iter().cloned().zip(0..).collect(), names }
    }

    /// A key that is missing is NULL. One that is unknown is an error, since its value would be lost.
    pub fn push(&self, members: &Members, columns: &mut [Option<Column>]) -> Result<(), String> {
        let mut values = vec!["null"; self.names.len()];
        for (usual, (key, value)) in members.0.iter().enumerate() {
            let position = self.names.get(usual).filter(|name| *name == key).map(|_| usual);
            let any_case = || self.names.iter().position(|name| name.to_lowercase() == key.to_lowercase());
            match position.or_else(|| self.positions.get(key.as_ref()).copied()).or_else(any_case) {
                Some(position) => values[position] = value,
                None if *value == "null" => {}
                None => {
                    return Err(format!(
                        "`{key}` is not among the columns; if the sample missed it, use sample => false"
                    ));
                }
            }
        }
        for ((column, value), name) in columns.iter_mut().zip(values).zip(&self.names) {
            if let Some(column) = column {
                push(column, value).map_err(|problem| format!("column `{name}`: {problem}"))?;
            }
        }
        Ok(())
    }
}

/// Cuts objects off a file's text, and follows the array around them if there is one.
pub(super) struct Array {
    is_open: bool,
}

impl Array {
    /// The text starts after the array's opening bracket.
    pub fn new(is_open: bool) -> Self {
        Self { is_open }
    }

    pub fn take(
        &mut self,
        bytes: &[u8],
        is_last: bool,
        row: impl FnOnce(&Members) -> Result<(), String>,
    ) -> Step {
        match bytes.first() {
            Some(byte) if byte.is_ascii_whitespace() || *byte == b',' && self.is_open => {
                return Step::Took(1);
            }
            Some(b']') if self.is_open => {
                self.is_open = false;
                return Step::Took(1);
            }
            _ => {}
        }
        let mut objects = serde_json::Deserializer::from_slice(bytes).into_iter::<Members>();
        match objects.next() {
            Some(Ok(members)) => row(&members).map_or_else(Step::Bad, |()| Step::Took(objects.byte_offset())),
            Some(Err(error)) if !error.is_eof() || is_last => match error.line() {
                1 => Step::Bad(format!("character {}: {}", error.column(), cause(&error))),
                _ => Step::Bad(format!("in the object that starts here: {}", cause(&error))),
            },
            _ => Step::NeedsMore,
        }
    }

    pub async fn check_closed(&mut self, text: &mut Text) -> Result<()> {
        if self.is_open { Err(text.error("the file ends before its array does").await) } else { Ok(()) }
    }
}

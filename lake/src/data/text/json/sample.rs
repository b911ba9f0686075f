//! Finds the columns of a JSON file and their types, and where it can be split.

use arrow::datatypes::{DataType, Field};
use linn_common::{Error, Result};
use serde_json::value::RawValue;

use super::{Array, Members, Unquoted, parse};
use crate::data::text::Syntax;
use crate::data::text::bytes::{Head, Step, TextFile};
use crate::data::text::profile::Kind;
use crate::data::text::table::{Evidence, Sampling, Survey};

/// Deeper values, and objects with more keys, are kept as JSON text. Such keys are data rather than names.
const DEEPEST: usize = 16;
const MOST_KEYS: usize = 2000;

/// The narrowest type of some values.
#[derive(Clone)]
pub enum Shape {
    Scalar(Kind),
    List(Box<Shape>),
    Object(Vec<(String, Shape)>),
}

impl Shape {
    pub const EMPTY: Self = Self::Scalar(Kind::Empty);
    const TEXT: Self = Self::Scalar(Kind::Text);

    fn of(value: &str, depth: usize) -> Self {
        let shape = match value.as_bytes().first() {
            Some(b'n') => Some(Self::EMPTY),
            Some(b't' | b'f') => Some(Self::Scalar(Kind::Boolean)),
            Some(b'"') => parse(value).ok().and_then(|Unquoted(text)| {
                // Programs write dates in one way, so any other spelling is text.
                Kind::of_date(&text, None)
                    .filter(|_| matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, ..]))
                    .map(Self::Scalar)
            }),
            Some(b'[' | b'{') if depth == DEEPEST => None,
            Some(b'[') => parse::<Vec<&RawValue>>(value).ok().map(|values| {
                let mut element = Self::EMPTY;
                values.iter().for_each(|value| element.merge(Self::of(value.get(), depth + 1)));
                Self::List(element.into())
            }),
            Some(b'{') => parse(value).ok().map(|members| Self::of_object(&members, depth + 1)),
            _ => Kind::of_number(value).map(Self::Scalar),
        };
        shape.unwrap_or(Self::TEXT)
    }

    fn of_object(members: &Members, depth: usize) -> Self {
        let fields = members.0.iter().map(|(key, value)| (key.to_string(), Self::of(value, depth)));
        let mut shape = Self::Object(Vec::new());
        shape.merge(if members.0.len() > MOST_KEYS { Self::TEXT } else { Self::Object(fields.collect()) });
        shape
    }

    pub fn merge(&mut self, other: Self) {
        match (&mut *self, other) {
            (_, Self::Scalar(Kind::Empty)) => {}
            (Self::Scalar(Kind::Empty), other) => *self = other,
            (Self::Scalar(kind), Self::Scalar(other)) => *kind = kind.merge(other),
            (Self::List(element), Self::List(other)) => element.merge(*other),
            (Self::Object(fields), Self::Object(others)) if fields.len() <= MOST_KEYS => {
                for (usual, (key, shape)) in others.into_iter().enumerate() {
                    let position = fields.get(usual).filter(|field| field.0 == key).map(|_| usual);
                    match position
                        .or_else(|| fields.iter().position(|field| field.0.eq_ignore_ascii_case(&key)))
                    {
                        Some(position) => fields[position].1.merge(shape),
                        None => fields.push((key, shape)),
                    }
                }
            }
            _ => *self = Self::TEXT,
        }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Scalar(kind) => kind.data_type(),
            Self::List(element) => DataType::new_list(element.data_type(), true),
            // Neither Parquet nor Iceberg has a struct without fields.
            Self::Object(fields) if fields.is_empty() => Kind::Text.data_type(),
            Self::Object(fields) => DataType::Struct(
                fields.iter().map(|(name, shape)| Field::new(name, shape.data_type(), true)).collect(),
            ),
        }
    }
}

pub async fn survey(file: &TextFile, head: &Head, mut sampling: Sampling) -> Result<Survey> {
    let blank = head.bytes.len() - head.bytes.trim_ascii_start().len();
    let is_array = head.bytes[blank..].starts_with(b"[");
    let first_row = head.start + (blank + usize::from(is_array)) as u64;
    let (mut text, mut array, mut shape) =
        (file.read(first_row, None)?, Array::new(is_array), Shape::Object(Vec::new()));
    let mut is_lines = !is_array;
    let take = |bytes: &[u8], is_last, offset| {
        if !sampling.wants(offset) {
            return Step::Stop;
        }
        let step = array.take(bytes, is_last, |members| {
            shape.merge(Shape::of_object(members, 0));
            sampling.rows += 1;
            Ok(())
        });
        is_lines &= !matches!(step, Step::Took(length @ 2..) if bytes[..length].contains(&b'\n'));
        step
    };
    let is_whole = text.each(take).await?;
    for (offset, window) in sampling.windows(file, text.offset(), is_whole).await? {
        let mut lines = window.split_inclusive(|byte| *byte == b'\n');
        let start = offset + lines.next().unwrap_or_default().len() as u64;
        let objects: Vec<_> = lines
            .filter(|line| line.ends_with(b"\n") && !line.trim_ascii().is_empty())
            .map(serde_json::from_slice::<Members>)
            .collect();
        if !objects.is_empty() && objects.iter().all(Result::is_ok) {
            objects.iter().flatten().for_each(|members| shape.merge(Shape::of_object(members, 0)));
            sampling.cuts.push(start);
        }
    }
    if !is_lines {
        sampling.cuts.clear();
    }
    let Shape::Object(fields) = shape else {
        return Err(Error::unsupported(format!("its objects have more than {MOST_KEYS} different keys")));
    };
    let fields = fields.into_iter().map(|(name, shape)| Some((name, Evidence::Json(shape)))).collect();
    Ok(Survey { syntax: Syntax::Json { is_array }, first_row, fields, has_names: true, sampling })
}

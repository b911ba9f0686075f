//! Tells the type of a CSV field from its text, and parses it.
//!
//! Only spellings with one meaning have a type: `007`, `1,5` and `01/02/2024` are text.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanBuilder, Date32Builder, Float64Builder, Int64Builder, StringViewBuilder,
    TimestampMicrosecondBuilder,
};
use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::{DataType, Date32Type, TimeUnit};

/// A double holds every whole number of up to this many digits.
const DOUBLE_DIGITS: usize = 15;

/// The narrowest type of some fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Empty,
    Boolean,
    Integer,
    /// An integer that a double might round.
    LongInteger,
    Double,
    Date,
    Timestamp,
    ZonedTimestamp,
    Text,
}

impl Kind {
    pub fn of(text: &str) -> Self {
        let text = text.trim_ascii();
        let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
        match digits {
            _ if text.is_empty() => Self::Empty,
            [_, _, _, _, b'-', _, _, b'-', _, _] if date(text).is_some() => Self::Date,
            [_, _, _, _, b'-', _, _, b'-', _, _, _, time @ ..] if timestamp(text).is_some() => {
                let is_zoned = time.iter().any(|byte| !matches!(byte, b'0'..=b'9' | b':' | b'.'));
                if is_zoned { Self::ZonedTimestamp } else { Self::Timestamp }
            }
            // Leading zeros and plus signs belong to codes and telephone numbers.
            [b'0', b'0'..=b'9', ..] | [b'+', ..] => Self::Text,
            _ if digits.iter().all(u8::is_ascii_digit) => match text.parse::<i64>() {
                Ok(_) if digits.len() <= DOUBLE_DIGITS => Self::Integer,
                Ok(_) => Self::LongInteger,
                Err(_) => Self::Text,
            },
            _ if double(text).is_some() => Self::Double,
            _ if boolean(text).is_some() => Self::Boolean,
            _ => Self::Text,
        }
    }

    pub fn merge(self, other: Self) -> Self {
        use Kind::*;
        match (self, other) {
            _ if self == other => self,
            (Empty, kind) | (kind, Empty) => kind,
            (Integer, wider @ (LongInteger | Double)) | (wider @ (LongInteger | Double), Integer) => wider,
            (Date, Timestamp) | (Timestamp, Date) => Timestamp,
            _ => Text,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer | Self::LongInteger => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::ZonedTimestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Empty | Self::Text => DataType::Utf8View,
        }
    }
}

fn boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .iter()
        .find(|(word, _)| text.eq_ignore_ascii_case(word))
        .map(|known| known.1)
}

fn double(text: &str) -> Option<f64> {
    // `Nan` is a name, and `12e999` a code.
    let is_special = || matches!(text, "NaN" | "nan" | "inf" | "-inf" | "Infinity" | "-Infinity");
    text.parse().ok().filter(|number: &f64| number.is_finite() || is_special())
}

fn date(text: &str) -> Option<i32> {
    Date32Type::parse(text).filter(|_| text.len() == "1970-01-01".len())
}

fn timestamp(text: &str) -> Option<i64> {
    let instant = match string_to_datetime(&chrono::Utc, text) {
        Err(_) if text.len() == "1970-01-01 00:00".len() => {
            string_to_datetime(&chrono::Utc, &format!("{text}:00"))
        }
        parsed => parsed,
    };
    instant.ok().map(|instant| instant.timestamp_micros())
}

pub enum ColumnBuilder {
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Double(Float64Builder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Text(StringViewBuilder),
}

impl ColumnBuilder {
    /// `data_type` is that of a [`Kind`].
    pub fn new(data_type: &DataType) -> Self {
        match data_type {
            DataType::Boolean => Self::Boolean(BooleanBuilder::new()),
            DataType::Int64 => Self::Integer(Int64Builder::new()),
            DataType::Float64 => Self::Double(Float64Builder::new()),
            DataType::Date32 => Self::Date(Date32Builder::new()),
            DataType::Timestamp(_, zone) => {
                Self::Timestamp(TimestampMicrosecondBuilder::new().with_timezone_opt(zone.clone()))
            }
            _ => Self::Text(StringViewBuilder::new()),
        }
    }

    /// The error says what the field should have been.
    pub fn push(&mut self, field: Option<&str>) -> Result<(), &'static str> {
        fn parsed<T>(field: Option<&str>, parse: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
            field
                .map(str::trim_ascii)
                .filter(|text| !text.is_empty())
                .map_or(Some(None), |text| parse(text).map(Some))
        }
        match self {
            Self::Boolean(column) => column.append_option(parsed(field, boolean).ok_or("a boolean")?),
            Self::Integer(column) => {
                column.append_option(parsed(field, |t| t.parse().ok()).ok_or("an integer")?)
            }
            Self::Double(column) => column.append_option(parsed(field, double).ok_or("a number")?),
            Self::Date(column) => column.append_option(parsed(field, date).ok_or("a date")?),
            Self::Timestamp(column) => column.append_option(parsed(field, timestamp).ok_or("a timestamp")?),
            Self::Text(column) => column.append_option(field),
        }
        Ok(())
    }

    pub fn finish(self) -> ArrayRef {
        match self {
            Self::Boolean(mut column) => Arc::new(column.finish()),
            Self::Integer(mut column) => Arc::new(column.finish()),
            Self::Double(mut column) => Arc::new(column.finish()),
            Self::Date(mut column) => Arc::new(column.finish()),
            Self::Timestamp(mut column) => Arc::new(column.finish()),
            Self::Text(mut column) => Arc::new(column.finish()),
        }
    }
}

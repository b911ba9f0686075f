//! Builds one column from the text of its values.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Decimal128Builder, Float32Builder, Float64Builder, Int64Builder,
    StringViewBuilder,
};
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type};
use chrono::{NaiveTime, Timelike};
use linn_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::bytes::Charset;
use super::dates::{DateOrder, moment, time};
use super::json::Nested;
use super::numbers::{double, integer, is_code, is_long, plain};
use crate::data::decode::BATCH_ROWS;
use crate::data::types::cast_exactly;

/// How one file writes the values of one column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Spelling {
    pub decimal_comma: bool,
    pub date_order: Option<DateOrder>,
    /// The type came from a sample, so a value that it would change, such as `007`, is an error.
    pub is_inferred: bool,
    pub is_required: bool,
}

pub(super) struct Column {
    data_type: DataType,
    spelling: Spelling,
    charset: Charset,
    pub values: Values,
}

pub(super) enum Values {
    Boolean(BooleanBuilder),
    /// Also dates and times, as the numbers that Arrow stores.
    Integer(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder, u8, i8),
    Text(StringViewBuilder),
    Binary(BinaryBuilder),
    Nested(Box<Nested>),
}

impl Column {
    pub fn new(data_type: &DataType, spelling: Spelling, charset: Charset) -> Result<Self> {
        use DataType::*;
        let values = match data_type {
            Boolean => Values::Boolean(BooleanBuilder::new()),
            Int8 | Int16 | Int32 | Int64 | Date32 | Time64(_) | Timestamp(..) => {
                Values::Integer(Int64Builder::with_capacity(BATCH_ROWS))
            }
            Float32 => Values::Float(Float32Builder::new()),
            Float64 => Values::Double(Float64Builder::with_capacity(BATCH_ROWS)),
            Decimal128(precision, scale) => Values::Decimal(
                Decimal128Builder::new().with_data_type(data_type.clone()),
                *precision,
                *scale,
            ),
            Utf8View => Values::Text(StringViewBuilder::with_capacity(BATCH_ROWS)),
            Binary | FixedSizeBinary(_) => Values::Binary(BinaryBuilder::new()),
            List(_) | Struct(_) | Map(..) => Values::Nested(Nested::new(data_type, spelling)?.into()),
            other => {
                return Err(Error::unsupported(format!("a value of type {other} cannot be read from text")));
            }
        };
        Ok(Self { data_type: data_type.clone(), spelling, charset, values })
    }

    /// The error says what is wrong with the value.
    pub fn push_null(&mut self) -> Result<(), String> {
        match &mut self.values {
            _ if self.spelling.is_required => return Err("it has no value, and is NOT NULL".into()),
            Values::Boolean(values) => values.append_null(),
            Values::Integer(values) => values.append_null(),
            Values::Float(values) => values.append_null(),
            Values::Double(values) => values.append_null(),
            Values::Decimal(values, ..) => values.append_null(),
            Values::Text(values) => values.append_null(),
            Values::Binary(values) => values.append_null(),
            Values::Nested(values) => values.push_null()?,
        }
        Ok(())
    }

    /// Other than in a text or binary column, spaces around a value do not count, and nothing but spaces is NULL.
    #[inline]
    pub fn push(&mut self, bytes: &[u8]) -> Result<(), String> {
        if let (Values::Integer(values), DataType::Int64) = (&mut self.values, &self.data_type)
            && let Some(number) = integer(bytes).filter(|_| !is_code(bytes))
        {
            values.append_value(number);
            return Ok(());
        }
        let Some(text) = self.charset.decode(bytes) else {
            return Err("it is not in the encoding of the file's start; name the right one, as in encoding => 'windows-1252'".into());
        };
        if let Values::Text(values) = &mut self.values {
            values.append_value(text);
            return Ok(());
        }
        match (text.trim(), &mut self.values) {
            ("", Values::Binary(values)) if self.data_type == DataType::Binary => values.append_value([]),
            ("", _) => self.push_null()?,
            (text, Values::Nested(values)) => values.push(text)?,
            (text, _) => self.parse(text).ok_or_else(|| self.misfit(text))?,
        }
        Ok(())
    }

    fn parse(&mut self, text: &str) -> Option<()> {
        let Spelling { decimal_comma, date_order, is_inferred, .. } = self.spelling;
        let number = || plain(text, decimal_comma).filter(|_| !(is_inferred && is_code(text.as_bytes())));
        let whole = |limit: i64| {
            let number = number()?;
            // Programs that hold a column with gaps as floats write 3 as `3.0`.
            let digits = number.split_once('.').filter(|(_, zeros)| zeros.bytes().all(|digit| digit == b'0'));
            integer(digits.map_or(&*number, |(digits, _)| digits).as_bytes())
                .filter(|number| (!limit..=limit).contains(number))
        };
        match (&mut self.values, &self.data_type) {
            (Values::Boolean(values), _) => values.append_value(boolean(text, is_inferred)?),
            (Values::Integer(values), DataType::Date32) => {
                let moment = moment(text, date_order)
                    .filter(|moment| !moment.has_zone && moment.at.time() == NaiveTime::MIN)?;
                values.append_value(Date32Type::from_naive_date(moment.at.date()).into());
            }
            (Values::Integer(values), DataType::Timestamp(_, zone)) => {
                let moment = moment(text, date_order).filter(|moment| moment.has_zone == zone.is_some())?;
                values.append_value(moment.at.and_utc().timestamp_micros());
            }
            (Values::Integer(values), DataType::Time64(_)) => {
                let (time, _) = time(text).filter(|(_, rest)| rest.is_empty())?;
                let seconds = i64::from(time.num_seconds_from_midnight());
                values.append_value(seconds * 1_000_000 + i64::from(time.nanosecond() / 1000));
            }
            (Values::Integer(values), data_type) => {
                values.append_value(whole(i64::MAX >> (64 - 8 * data_type.primitive_width()?))?);
            }
            (Values::Double(values), _) => {
                values.append_value(double(
                    &number().filter(|number| !(is_inferred && is_long(number.as_bytes())))?,
                )?);
            }
            (Values::Float(values), _) => {
                let number = number()?;
                let is_finite = double(&number)?.is_finite();
                values.append_value(
                    number.parse().ok().filter(|single: &f32| single.is_finite() == is_finite)?,
                );
            }
            (Values::Decimal(values, precision, scale), _) => {
                values.append_value(parse_decimal::<Decimal128Type>(&number()?, *precision, *scale).ok()?);
            }
            (Values::Binary(values), data_type) => {
                let fits = |bytes: &Vec<u8>| !matches!(data_type, DataType::FixedSizeBinary(size) if *size as usize != bytes.len());
                values.append_value(hexadecimal(text).filter(fits)?);
            }
            (Values::Text(_) | Values::Nested(_), _) => return None,
        }
        Some(())
    }

    pub fn misfit(&self, text: &str) -> String {
        let expected = match &self.data_type {
            DataType::Boolean => "true or false".into(),
            DataType::Int64 => "an integer".into(),
            narrow if narrow.is_integer() => {
                format!("an integer of {} bits", 8 * narrow.primitive_width().unwrap_or(8))
            }
            DataType::Decimal128(precision, scale) => format!("a decimal({precision},{scale})"),
            DataType::Float32 | DataType::Float64 => "a number".into(),
            DataType::Date32 => "a date".into(),
            DataType::Time64(_) => "a time".into(),
            DataType::Timestamp(_, None) => "a timestamp without a zone".into(),
            DataType::Timestamp(..) => "a timestamp with a zone".into(),
            _ => "hexadecimal bytes of the column's length".to_string(),
        };
        let advice = match self.spelling {
            Spelling { date_order: None, .. }
                if DateOrder::ALL.iter().any(|order| moment(text, Some(*order)).is_some())
                    && moment(text, None).is_none() =>
            {
                "; say how to read it with date_order => 'dmy', 'mdy' or 'ymd'"
            }
            Spelling { is_inferred: true, .. } => {
                ", as the sampled values are; use sample => false, or name the type as in types => 'code string'"
            }
            _ => "",
        };
        format!("{:?} is not {expected}{advice}", text.chars().take(80).collect::<String>())
    }

    pub fn finish(self) -> Result<ArrayRef> {
        let values: ArrayRef = match self.values {
            Values::Boolean(mut values) => Arc::new(values.finish()),
            Values::Integer(mut values) => Arc::new(values.finish()),
            Values::Float(mut values) => Arc::new(values.finish()),
            Values::Double(mut values) => Arc::new(values.finish()),
            Values::Decimal(mut values, ..) => Arc::new(values.finish()),
            Values::Text(mut values) => Arc::new(values.finish()),
            Values::Binary(mut values) => Arc::new(values.finish()),
            Values::Nested(values) => values.finish()?,
        };
        cast_exactly(&values, &self.data_type)
    }
}

fn boolean(text: &str, is_inferred: bool) -> Option<bool> {
    let words = [["false", "true"], ["f", "t"], ["0", "1"], ["no", "yes"], ["n", "y"]];
    let mut pairs = words.iter().take(if is_inferred { 1 } else { words.len() });
    pairs.find_map(|pair| pair.iter().position(|word| text.eq_ignore_ascii_case(word))).map(|at| at == 1)
}

/// With PostgreSQL's `\x` or without, and with a UUID's hyphens or without.
fn hexadecimal(text: &str) -> Option<Vec<u8>> {
    let digits = text.strip_prefix("\\x").unwrap_or(text).chars().filter(|c| *c != '-');
    let digits = digits.map(|digit| digit.to_digit(16)).collect::<Option<Vec<_>>>()?;
    let (pairs, []) = digits.as_chunks() else { return None };
    Some(pairs.iter().map(|[high, low]| (high * 16 + low) as u8).collect())
}

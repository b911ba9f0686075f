//! Literals: their types as written, and which other types hold them exactly.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::Value;
use itertools::Itertools;
use linn_common::{Error, Result};

use super::binder::{shortened, unsupported};
use super::scalar::Typed;

pub(super) const MICROS_PER_DAY: i64 = 86_400_000_000;

pub(super) fn value(written: &Value) -> Result<Typed> {
    Ok(match written {
        Value::Null => Typed::bare(ScalarValue::Null),
        Value::Boolean(truth) => Typed::literal(ScalarValue::Boolean(Some(*truth))),
        Value::Number(digits, _) => number(digits)?,
        Value::SingleQuotedString(text)
        | Value::EscapedStringLiteral(text)
        | Value::UnicodeStringLiteral(text)
        | Value::NationalStringLiteral(text)
        | Value::SingleQuotedRawStringLiteral(text) => Typed::string(text),
        Value::DollarQuotedString(text) => Typed::string(&text.value),
        Value::HexStringLiteral(digits) => {
            let bytes = from_hex(digits)
                .ok_or_else(|| Error::bad_value("X'...' needs pairs of hexadecimal digits"))?;
            Typed::literal(ScalarValue::Binary(Some(bytes)))
        }
        other => return Err(unsupported(format!("the literal {other}"))),
    })
}

pub(super) fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let digits: Vec<u32> = digits.chars().map(|digit| digit.to_digit(16)).collect::<Option<_>>()?;
    digits
        .len()
        .is_multiple_of(2)
        .then(|| digits.iter().tuples().map(|(high, low)| (high * 16 + low) as u8).collect())
}

/// `1` is a bigint, `1.5` a decimal, and `1e5` a double, as is any number with more digits than a decimal holds.
pub(super) fn number(written: &str) -> Result<Typed> {
    if let Ok(whole) = written.parse() {
        return Ok(Typed::bare(ScalarValue::Int64(Some(whole))));
    }
    if written.contains('_') {
        return number(&written.replace('_', ""));
    }
    let (whole, fraction) = written.split_once('.').unwrap_or((written, ""));
    let most = usize::from(DECIMAL128_MAX_PRECISION);
    let whole_digits = whole.trim_start_matches(['-', '+', '0']).len();
    if whole_digits + fraction.len() <= most
        && let Ok(unscaled) = format!("{whole}{fraction}").parse()
    {
        let precision = (whole_digits.max(1) + fraction.len()).min(most);
        return Ok(Typed::bare(ScalarValue::Decimal128(
            Some(unscaled),
            precision as u8,
            fraction.len() as i8,
        )));
    }
    match written.parse::<f64>() {
        Ok(real) if real.is_finite() || !written.contains(|c: char| c.is_ascii_digit()) => {
            Ok(Typed::bare(ScalarValue::Float64(Some(real))))
        }
        Ok(_) => Err(Error::overflow(format!("{} is out of range for double", shortened(written.into())))),
        Err(_) => Err(Error::bad_value(format!("cannot read '{}' as a number", shortened(written.into())))),
    }
}

/// The digits and the scale of an integer or a decimal.
pub(super) fn exact(value: &ScalarValue) -> Option<(i128, i8)> {
    Some(match *value {
        ScalarValue::Int8(Some(whole)) => (whole.into(), 0),
        ScalarValue::Int16(Some(whole)) => (whole.into(), 0),
        ScalarValue::Int32(Some(whole)) => (whole.into(), 0),
        ScalarValue::Int64(Some(whole)) => (whole.into(), 0),
        ScalarValue::Decimal128(Some(unscaled), _, scale) => (unscaled, scale),
        _ => return None,
    })
}

pub(super) fn digit_count(unscaled: i128) -> u8 {
    unscaled.unsigned_abs().checked_ilog10().map_or(1, |log| log as u8 + 1)
}

pub(super) fn rescaled(unscaled: i128, from: i8, to: i8) -> Option<i128> {
    let factor = 10_i128.checked_pow(from.abs_diff(to).into())?;
    if to >= from {
        unscaled.checked_mul(factor)
    } else {
        (unscaled % factor == 0).then(|| unscaled / factor)
    }
}

/// The same value in the type `to`, if that type has it. A float has every number, to the nearest.
pub(super) fn fit(value: &ScalarValue, to: &DataType) -> Option<ScalarValue> {
    if value.is_null() {
        return ScalarValue::try_from(to).ok();
    }
    if let Some((unscaled, scale)) = exact(value) {
        let whole = || rescaled(unscaled, scale, 0);
        let real = || format!("{unscaled}e{}", -i32::from(scale));
        return Some(match *to {
            DataType::Int8 => ScalarValue::Int8(Some(whole()?.try_into().ok()?)),
            DataType::Int16 => ScalarValue::Int16(Some(whole()?.try_into().ok()?)),
            DataType::Int32 => ScalarValue::Int32(Some(whole()?.try_into().ok()?)),
            DataType::Int64 => ScalarValue::Int64(Some(whole()?.try_into().ok()?)),
            DataType::Float32 => ScalarValue::Float32(Some(real().parse().ok()?)),
            DataType::Float64 => ScalarValue::Float64(Some(real().parse().ok()?)),
            DataType::Decimal128(precision, to_scale) => {
                let fitted =
                    rescaled(unscaled, scale, to_scale).filter(|new| digit_count(*new) <= precision)?;
                ScalarValue::Decimal128(Some(fitted), precision, to_scale)
            }
            _ => return None,
        });
    }
    match (value, to) {
        (ScalarValue::TimestampMicrosecond(Some(micros), None), DataType::Date32)
            if micros % MICROS_PER_DAY == 0 =>
        {
            Some(ScalarValue::Date32(Some((micros / MICROS_PER_DAY).try_into().ok()?)))
        }
        // The difference of two timestamps is a duration. To compare with it, a month has 30 days.
        (ScalarValue::IntervalMonthDayNano(Some(interval)), DataType::Duration(TimeUnit::Microsecond)) => {
            let days = i64::from(interval.months) * 30 + i64::from(interval.days);
            let micros = days.checked_mul(MICROS_PER_DAY)?.checked_add(interval.nanoseconds / 1000)?;
            Some(ScalarValue::DurationMicrosecond(Some(micros)))
        }
        _ => None,
    }
}

//! Iceberg's partition transforms, bit for bit as its specification defines them.
//!
//! Other engines prune and join linn's tables by these values, so none of them may ever change. NULL maps to
//! NULL, and every division rounds down, also before 1970.

mod bucket;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int32Array, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimeUnit};
use datafusion::common::ScalarValue;
use linn_common::{Error, Result, Transform};

pub use bucket::decimal_bytes;

/// `Int32` for bucket, year, month and hour, `Date32` for day, and the source's type otherwise.
pub fn result_type(transform: Transform, source: &DataType) -> Result<DataType> {
    use DataType::*;
    if let Transform::Bucket(argument) | Transform::Truncate(argument) = transform
        && !(1..=i32::MAX as u32).contains(&argument)
    {
        let name = name(transform);
        return Err(Error::invalid(format!("{name} needs a number from 1 to {}, not {argument}", i32::MAX)));
    }
    let can_be_cut = matches!(
        source,
        Int32 | Int64 | Decimal128(..) | Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView
    );
    let is_dated = matches!(source, Date32 | Timestamp(..));
    let is_only_hashed = matches!(source, Int8 | Int16 | Time64(TimeUnit::Microsecond) | FixedSizeBinary(_));
    match transform {
        Transform::Identity if !source.is_nested() => Ok(source.clone()),
        Transform::Bucket(_) if can_be_cut || is_dated || is_only_hashed => Ok(Int32),
        Transform::Truncate(_) if can_be_cut => Ok(source.clone()),
        Transform::Year | Transform::Month if is_dated => Ok(Int32),
        Transform::Day if is_dated => Ok(Date32),
        Transform::Hour if matches!(source, Timestamp(..)) => Ok(Int32),
        _ => {
            let takes = match transform {
                Transform::Identity => "any type that is not nested",
                Transform::Bucket(_) => "integers, decimals, dates, times, timestamps, strings and binaries",
                Transform::Truncate(_) => "integers, decimals, strings and binaries",
                Transform::Year | Transform::Month | Transform::Day => "dates and timestamps",
                Transform::Hour => "timestamps",
            };
            let name = name(transform);
            Err(Error::invalid(format!("the {name} transform takes {takes}, not {}", describe(source))))
        }
    }
}

pub fn apply(transform: Transform, values: &ArrayRef) -> Result<ArrayRef> {
    result_type(transform, values.data_type())?;
    Ok(match transform {
        Transform::Identity => Arc::clone(values),
        Transform::Bucket(count) => Arc::new(bucket::buckets(values, count)?),
        Transform::Truncate(width) => truncate(values, width)?,
        Transform::Year => Arc::new(days(values)?.unary::<_, Int32Type>(|day| month_of(day).div_euclid(12))),
        Transform::Month => Arc::new(days(values)?.unary::<_, Int32Type>(month_of)),
        Transform::Day => Arc::new(days(values)?.reinterpret_cast::<Date32Type>()),
        Transform::Hour => Arc::new(periods::<3_600>(values)?),
    })
}

pub fn apply_scalar(transform: Transform, value: &ScalarValue) -> Result<ScalarValue> {
    Ok(ScalarValue::try_from_array(&apply(transform, &value.to_array()?)?, 0)?)
}

/// The value that `to` gives for all the keys for which `from` gives `value`. It is an error if they differ,
/// that is, if `to` is not `from` or coarser.
pub fn coarsen(from: Transform, to: Transform, value: &ScalarValue) -> Result<ScalarValue> {
    use Transform::*;
    let number = || match value {
        ScalarValue::Int32(number) | ScalarValue::Date32(number) => Ok(*number),
        _ => Err(Error::internal(format!("{value:?} is no value of the {} transform", name(from)))),
    };
    let keeps_prefix = !value.data_type().is_numeric();
    match (from, to) {
        (Identity, _) => apply_scalar(to, value),
        (Bucket(many), Bucket(few)) if few > 0 && many % few == 0 => {
            Ok(ScalarValue::Int32(number()?.map(|bucket| (bucket as u32 % few) as i32)))
        }
        (Truncate(long), Truncate(short)) if keeps_prefix && short <= long => apply_scalar(to, value),
        (Truncate(narrow), Truncate(wide)) if !keeps_prefix && wide.is_multiple_of(narrow) => {
            apply_scalar(to, value)
        }
        (Hour, Hour) | (Month, Month) | (Year, Year) => Ok(ScalarValue::Int32(number()?)),
        (Hour, Day | Month | Year) => {
            apply_scalar(to, &ScalarValue::Date32(number()?.map(|hour| hour.div_euclid(24))))
        }
        (Day, Day | Month | Year) => apply_scalar(to, &ScalarValue::Date32(number()?)),
        (Month, Year) => Ok(ScalarValue::Int32(number()?.map(|month| month.div_euclid(12)))),
        _ => Err(Error::internal(format!("{} does not determine {}", from.to_sql("key"), to.to_sql("key")))),
    }
}

fn name(transform: Transform) -> &'static str {
    match transform {
        Transform::Identity => "identity",
        Transform::Bucket(_) => "bucket",
        Transform::Truncate(_) => "truncate",
        Transform::Year => "years",
        Transform::Month => "months",
        Transform::Day => "days",
        Transform::Hour => "hours",
    }
}

fn describe(source: &DataType) -> String {
    match source {
        DataType::Int32 => "int".into(),
        DataType::Int64 => "bigint".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Decimal128(..) => "decimal".into(),
        DataType::Date32 => "date".into(),
        DataType::Time64(_) => "time".into(),
        DataType::Timestamp(..) => "timestamp".into(),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "string".into(),
        other => other.to_string().to_lowercase(),
    }
}

/// The lowest integers wrap around, as they do in Iceberg's own libraries.
fn truncate(values: &ArrayRef, width: u32) -> Result<ArrayRef> {
    let length = width as usize;
    Ok(match values.data_type() {
        DataType::Int32 => {
            let floor = |value: i32| value.wrapping_sub(value.rem_euclid(width as i32));
            Arc::new(values.as_primitive::<Int32Type>().unary::<_, Int32Type>(floor))
        }
        DataType::Int64 => {
            let floor = |value: i64| value.wrapping_sub(value.rem_euclid(width.into()));
            Arc::new(values.as_primitive::<Int64Type>().unary::<_, Int64Type>(floor))
        }
        decimal @ DataType::Decimal128(..) => {
            let floor = |value: i128| value.wrapping_sub(value.rem_euclid(width.into()));
            let floors = values.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(floor);
            Arc::new(floors.with_data_type(decimal.clone()))
        }
        string @ (DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View) => {
            let views = cast(values, &DataType::Utf8View)?;
            let prefixes = views.as_string_view().iter().map(|text| {
                text.map(|text| text.char_indices().nth(length).map_or(text, |(end, _)| &text[..end]))
            });
            cast(&prefixes.collect::<StringViewArray>(), string)?
        }
        binary => {
            let views = cast(values, &DataType::BinaryView)?;
            let prefixes =
                views.as_binary_view().iter().map(|bytes| bytes.map(|b| &b[..b.len().min(length)]));
            cast(&prefixes.collect::<BinaryArray>(), binary)?
        }
    })
}

fn days(values: &ArrayRef) -> Result<Int32Array> {
    match values.as_primitive_opt::<Date32Type>() {
        Some(dates) => Ok(dates.reinterpret_cast()),
        None => periods::<86_400>(values),
    }
}

/// How many whole periods of `SECONDS` lie between 1970 and each timestamp.
fn periods<const SECONDS: i64>(timestamps: &ArrayRef) -> Result<Int32Array> {
    let ticks = cast(timestamps, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    // Each arm divides by a constant, which compiles to a multiplication.
    Ok(match timestamps.data_type() {
        DataType::Timestamp(TimeUnit::Second, _) => ticks.unary(|tick| tick.div_euclid(SECONDS) as i32),
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            ticks.unary(|tick| tick.div_euclid(SECONDS * 1_000) as i32)
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            ticks.unary(|tick| tick.div_euclid(SECONDS * 1_000_000_000) as i32)
        }
        _ => ticks.unary(|tick| tick.div_euclid(SECONDS * 1_000_000) as i32),
    })
}

/// Months since January 1970, for any day at all: a calendar library stops short of `i32`'s range.
fn month_of(day: i32) -> i32 {
    // Years are counted from March of the year 0, so that a leap day is the last of its year.
    const DAYS_BEFORE_1970: i64 = 719_468;
    const DAYS_IN_400_YEARS: i64 = 146_097;
    let quarter_days = (i64::from(day) + DAYS_BEFORE_1970) * 4 + 3;
    let century = quarter_days.div_euclid(DAYS_IN_400_YEARS);
    let quarter_days = quarter_days.rem_euclid(DAYS_IN_400_YEARS) | 3;
    let (year, day_of_year) = (century * 100 + quarter_days / 1_461, quarter_days % 1_461 / 4);
    // From March on, every five months have 153 days.
    let months_since_march = (day_of_year * 5 + 2) / 153;
    ((year - 1970) * 12 + months_since_march + 2) as i32
}

//! What one column can hold in some rows.

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;
use chrono::NaiveDate;
use linn_common::Transform;

use super::{ABOVE_ALL_TEXT, MICROS_PER_DAY, MICROS_PER_HOUR, Value};

/// A superset of a column's values. Each field says what *may* be there.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Extent<'a> {
    pub nulls: bool,
    pub nans: bool,
    /// Values that are neither NULL nor NaN. The other fields describe only these.
    pub values: bool,
    /// Inclusive, and not always reached: a string's bounds are cut short.
    pub lower: Option<Value<'a>>,
    pub upper: Option<Value<'a>>,
    /// The number of buckets, and those that the values fall in.
    pub buckets: Option<(u32, RangeInclusive<i128>)>,
}

impl<'a> Extent<'a> {
    pub fn anything(data_type: &DataType) -> Self {
        let nans = data_type.is_floating();
        Self { nulls: true, nans, values: true, lower: None, upper: None, buckets: None }
    }

    /// One value, or NULL.
    pub fn exactly(value: Option<Value<'a>>) -> Self {
        let (nulls, nans) = (value.is_none(), value.as_ref().is_some_and(Value::is_nan));
        let value = value.filter(|_| !nans);
        Self { nulls, nans, values: value.is_some(), lower: value.clone(), upper: value, buckets: None }
    }

    /// Adds bounds that a writer recorded, unless they cannot be trusted.
    pub fn bounded(self, lower: Option<Value<'a>>, upper: Option<Value<'a>>, data_type: &DataType) -> Self {
        // Writers disagree on whether UUIDs are signed, and some old ones let NaN into a bound.
        let is_uuid = *data_type == DataType::FixedSizeBinary(16);
        let has_nan = lower.iter().chain(&upper).any(Value::is_nan);
        let crossed = lower.as_ref().zip(upper.as_ref()).is_some_and(|(lower, upper)| lower > upper);
        if is_uuid || has_nan || crossed { self } else { Self { lower, upper, ..self } }
    }

    /// What both extents allow.
    pub fn intersect(self, other: Self) -> Self {
        let tighter = |a: Option<Value<'a>>, b: Option<Value<'a>>, keep_greater: bool| match (a, b) {
            (Some(a), Some(b)) => Some(if (a > b) == keep_greater { a } else { b }),
            (a, b) => a.or(b),
        };
        Self {
            nulls: self.nulls && other.nulls,
            nans: self.nans && other.nans,
            values: self.values && other.values,
            lower: tighter(self.lower, other.lower, true),
            upper: tighter(self.upper, other.upper, false),
            buckets: self.buckets.or(other.buckets),
        }
    }

    /// Whether some value, NULL or NaN could be in both.
    pub fn overlaps(self, other: Self) -> bool {
        let both = self.intersect(other);
        let is_crossed = both.lower.zip(both.upper).is_some_and(|(lower, upper)| lower > upper);
        both.nulls || both.nans || (both.values && !is_crossed)
    }

    /// Turns the extent of a partition field into that of its source column.
    pub fn before(self, transform: Transform, source: &DataType) -> Self {
        let number = |bound: &Option<Value>| match bound {
            Some(Value::Int(number)) => Some(*number),
            _ => None,
        };
        let (first, last) = (number(&self.lower), number(&self.upper));
        let unbounded = Self { lower: None, upper: None, buckets: None, ..self };
        let (lower, upper) = match transform {
            Transform::Identity => return self,
            Transform::Bucket(count) => {
                return Self {
                    buckets: first.zip(last).map(|(first, last)| (count, first..=last)),
                    ..unbounded
                };
            }
            Transform::Truncate(_) if *source == DataType::Binary => (self.lower, None),
            Transform::Truncate(_) if *source == DataType::Utf8View => {
                // The greatest partition value stands for every string that starts with it.
                let upper = self.upper.and_then(|upper| match upper {
                    Value::Bytes(prefix) => {
                        Some(Value::Bytes([&prefix, &[ABOVE_ALL_TEXT][..]].concat().into()))
                    }
                    _ => None,
                });
                (self.lower, upper)
            }
            Transform::Truncate(width) => {
                // Rounding down the least integers wraps around to the greatest.
                let may_have_wrapped = |value: i128| {
                    [i32::MAX.into(), i64::MAX.into()]
                        .iter()
                        .any(|max: &i128| (max - i128::from(width)..=*max).contains(&value))
                };
                match last.filter(|last| !may_have_wrapped(*last)) {
                    Some(last) => (self.lower, last.checked_add(i128::from(width) - 1).map(Value::Int)),
                    None => (None, None),
                }
            }
            Transform::Year | Transform::Month | Transform::Day | Transform::Hour => {
                // Early writers rounded times before 1970 up rather than down.
                let first = first.map(|period| if period <= 0 { period - 1 } else { period });
                let lower = first.and_then(|period| start_of(period, transform, source));
                let upper =
                    last.and_then(|period| start_of(period + 1, transform, source)).map(|next| next - 1);
                (lower.map(Value::Int), upper.map(Value::Int))
            }
        };
        Self { lower, upper, ..unbounded }
    }
}

/// The first date or timestamp of a year, month, day or hour that is counted from 1970.
fn start_of(period: i128, transform: Transform, source: &DataType) -> Option<i128> {
    let first_of_month = |months: i128| {
        let year = i32::try_from(1970 + months.div_euclid(12)).ok()?;
        let date = NaiveDate::from_ymd_opt(year, months.rem_euclid(12) as u32 + 1, 1)?;
        Some(i128::from((date - NaiveDate::default()).num_days()))
    };
    let days = match transform {
        Transform::Year => first_of_month(period * 12)?,
        Transform::Month => first_of_month(period)?,
        Transform::Day => period,
        _ => return Some(period * MICROS_PER_HOUR),
    };
    Some(if *source == DataType::Date32 { days } else { days * MICROS_PER_DAY })
}

//! Dates and times in the common spellings: `2026-01-31`, `31.01.2026`, `1/31/26 2:05 PM`, `31 Jan 2026`.

use arrow::array::timezone::Tz;
use chrono::{Month, NaiveDate, NaiveDateTime, NaiveTime, TimeZone};
use serde::{Deserialize, Serialize};

/// As in Excel, a year of two digits lies in the century from this one on.
const FIRST_SHORT_YEAR: u32 = 1930;

/// How to read a date of three numbers that does not start with a year of four digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

impl DateOrder {
    pub const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Moment {
    /// In UTC if it has a zone.
    pub at: NaiveDateTime,
    pub has_time: bool,
    pub has_zone: bool,
}

pub(super) fn moment(text: &str, order: Option<DateOrder>) -> Option<Moment> {
    let (date, rest) = date(text, order)?;
    if rest.is_empty() {
        return Some(Moment { at: date.into(), has_time: false, has_zone: false });
    }
    let (time, zone) = time(rest.strip_prefix([' ', 'T', ','])?.trim_start())?;
    let local = date.and_time(time);
    let at = match zone {
        "" | "Z" | "UTC" => local,
        zone => zone.parse::<Tz>().ok()?.from_local_datetime(&local).earliest()?.naive_utc(),
    };
    Some(Moment { at, has_time: true, has_zone: !zone.is_empty() })
}

/// A time of day, and what follows it.
pub(super) fn time(text: &str) -> Option<(NaiveTime, &str)> {
    let (hour, rest) = digits(text);
    let (minute, mut rest) = digits(rest.strip_prefix(':')?);
    let (mut second, mut fraction) = ("00", "");
    if let Some(after) = rest.strip_prefix(':') {
        (second, rest) = digits(after);
        if let Some(after) = rest.strip_prefix(['.', ',']) {
            (fraction, rest) = digits(after);
        }
    }
    let mut hour = number(hour, 1, 2)?;
    rest = rest.trim_start();
    for (suffix, noon) in [("am", 0), ("pm", 12)] {
        if rest.get(..2).is_some_and(|start| start.eq_ignore_ascii_case(suffix)) && !rest.contains('/') {
            (hour, rest) = ((1..=12).contains(&hour).then_some(hour % 12 + noon)?, rest[2..].trim_start());
        }
    }
    let micros =
        fraction.bytes().chain([b'0'; 6]).take(6).fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
    Some((NaiveTime::from_hms_micro_opt(hour, number(minute, 2, 2)?, number(second, 2, 2)?, micros)?, rest))
}

/// A date, and what follows it.
fn date(text: &str, order: Option<DateOrder>) -> Option<(NaiveDate, &str)> {
    let (first, rest) = word(text);
    let (gap, rest) = rest.split_at(rest.bytes().take(2).take_while(|byte| b"-/., ".contains(byte)).count());
    let (second, rest) = word(rest);
    let has_name = [first, second].iter().any(|part| part.starts_with(|c: char| c.is_ascii_alphabetic()));
    let (third, rest) = match gap {
        _ if has_name => digits(rest.strip_prefix(['-', '/', '.', ',', ' '])?.trim_start()),
        "-" | "/" | "." | ". " => digits(rest.strip_prefix(gap)?),
        _ => return None,
    };
    let (year, month, day) = match (first.len(), order) {
        _ if first.starts_with(|c: char| c.is_ascii_alphabetic()) => (third, first, second),
        (4, _) => (first, second, third),
        _ if has_name => (third, second, first),
        // `1.2.10` is a version. No country writes the month first with dots.
        _ if gap == "." && third.len() == 2 && first.len() + second.len() < 4 => return None,
        _ if gap.starts_with('.') && third.len() == 4 && order != Some(DateOrder::Mdy) => {
            (third, second, first)
        }
        (_, Some(DateOrder::Dmy)) => (third, second, first),
        (_, Some(DateOrder::Mdy)) => (third, first, second),
        (_, Some(DateOrder::Ymd)) => (first, second, third),
        (_, None) => return None,
    };
    let year = match number(year, 2, 2) {
        Some(short) => FIRST_SHORT_YEAR + (short + 100 - FIRST_SHORT_YEAR % 100) % 100,
        None => number(year, 4, 4)?,
    };
    let named = || {
        Some(if month.eq_ignore_ascii_case("sept") {
            9
        } else {
            month.parse::<Month>().ok()?.number_from_month()
        })
    };
    Some((
        NaiveDate::from_ymd_opt(year as i32, number(month, 1, 2).or_else(named)?, number(day, 1, 2)?)?,
        rest,
    ))
}

fn digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

fn word(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_alphanumeric).count())
}

fn number(text: &str, shortest: usize, longest: usize) -> Option<u32> {
    let add = |sum: u32, digit: u8| digit.is_ascii_digit().then(|| sum * 10 + u32::from(digit - b'0'));
    (shortest..=longest).contains(&text.len()).then(|| text.bytes().try_fold(0, add))?
}

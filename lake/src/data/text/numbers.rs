//! Numbers with a decimal point or a decimal comma, and with or without groups of thousands.

use std::borrow::Cow;

/// A double holds every whole number of up to this many digits.
pub(super) const DOUBLE_DIGITS: usize = 15;

/// Leading zeros and plus signs belong to codes and telephone numbers.
pub(super) fn is_code(text: &[u8]) -> bool {
    matches!(text.strip_prefix(b"-").unwrap_or(text), [b'0', b'0'..=b'9', ..] | [b'+', ..])
}

/// Digits after an optional sign.
pub(super) fn integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [b'-', digits @ ..] => (-1, digits),
        [b'+', digits @ ..] | digits => (1, digits),
    };
    let add = |sum: i64, digit: &u8| {
        sum.checked_mul(10)?.checked_add(sign * i64::from(digit.is_ascii_digit().then(|| digit - b'0')?))
    };
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}

/// Of a number that is written as programs write it.
pub(super) fn double(text: &str) -> Option<f64> {
    // `Nan` is a name, and `12e999` a code.
    let is_special = || matches!(text, "NaN" | "nan" | "inf" | "-inf" | "Infinity" | "-Infinity");
    text.parse().ok().filter(|number: &f64| number.is_finite() || is_special())
}

/// Whether it is a whole number that a double might round.
pub(super) fn is_long(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    digits.len() > DOUBLE_DIGITS && digits.iter().all(u8::is_ascii_digit)
}

/// The text with a decimal point and without groups, unless those are not groups of three digits.
pub(super) fn plain(text: &str, decimal_comma: bool) -> Option<Cow<'_, str>> {
    let is_plain = |byte: u8| {
        byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+') || byte == b'.' && !decimal_comma
    };
    if text.bytes().all(is_plain) {
        return Some(text.into());
    }
    let (mark, separator) = if decimal_comma { (',', '.') } else { ('.', ',') };
    let (sign, unsigned) =
        text.strip_prefix(['-', '\u{2212}']).map_or(("", text), |unsigned| ("-", unsigned));
    let (whole, fraction) =
        unsigned.split_once(mark).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
    // Without a fraction, digits with spaces between them are more often a telephone number.
    let separates = |c| {
        c == separator
            || matches!(c, '\'' | '\u{2019}' | '\u{a0}' | '\u{202f}')
            || c == ' ' && fraction.is_some()
    };
    let mut groups = whole.split(separates);
    let first = groups.next()?;
    let mut plain = format!("{sign}{first}");
    for group in groups {
        if group.len() != 3
            || !group.bytes().all(|byte| byte.is_ascii_digit())
            || !(1..=3).contains(&first.len())
            || first.starts_with('0')
        {
            return None;
        }
        plain.push_str(group);
    }
    plain.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
    Some(plain.into())
}

//! Sizes and lengths of time, as flags and config files write them.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

/// An amount of memory or disk, written with a unit: `512MiB`, `1.5GB`. It is zero or at least 1MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Bytes(pub usize);

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const LEAST: f64 = (1 << 20) as f64;
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = match unit.trim().to_lowercase().as_str() {
            "" | "b" => Some(1_u64),
            "kb" => Some(1_000),
            "mb" => Some(1_000_000),
            "gb" => Some(1_000_000_000),
            "tb" => Some(1_000_000_000_000),
            "k" | "kib" => Some(1 << 10),
            "m" | "mib" => Some(1 << 20),
            "g" | "gib" => Some(1 << 30),
            "t" | "tib" => Some(1 << 40),
            _ => None,
        };
        match number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit as f64) {
            Some(bytes) if bytes >= LEAST || bytes == 0.0 => Ok(Self(bytes as usize)),
            Some(_) => Err(format!("`{text}` is less than 1MiB; give a size such as 512MiB or 4GiB")),
            None => Err(format!("`{text}` is not a size such as 512MiB or 4GiB")),
        }
    }
}

impl TryFrom<Written> for Bytes {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        written.parse()
    }
}

/// A length of time, written with a unit (`30s`, `1h 30m`) or as a number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Period(pub Duration);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number with a unit, such as \"4GiB\" or \"30s\"")]
enum Written {
    Number(u64),
    Text(String),
}

impl Written {
    fn parse<T: FromStr>(self) -> Result<T, T::Err> {
        match self {
            Self::Number(number) => number.to_string().parse(),
            Self::Text(text) => text.parse(),
        }
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        /// Longer ones overflow the clocks that they are added to.
        const MOST: Duration = Duration::from_secs(u32::MAX as u64);
        let seconds = text.parse().map(Duration::from_secs);
        match seconds.or_else(|_| humantime::parse_duration(text)) {
            Ok(length) if length <= MOST => Ok(Self(length)),
            _ => Err(format!("`{text}` is not a length of time such as 30s or 8h")),
        }
    }
}

impl TryFrom<Written> for Period {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        written.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_binary_and_decimal_units() {
        assert_eq!("4GiB".parse(), Ok(Bytes(4 << 30)));
        assert_eq!("1.5 gb".parse(), Ok(Bytes(1_500_000_000)));
        assert_eq!("2097152".parse(), Ok(Bytes(2 << 20)));
        for wrong in ["", "GiB", "4", "-1GiB", "4 gigs", "nan"] {
            assert!(wrong.parse::<Bytes>().unwrap_err().contains("such as 512MiB"), "{wrong}");
        }
    }

    #[test]
    fn a_period_without_a_unit_is_seconds() {
        assert_eq!("90".parse(), Ok(Period(Duration::from_secs(90))));
        assert_eq!("1h 30m".parse(), Ok(Period(Duration::from_secs(5400))));
        for wrong in ["", "-1s", "soon", "9999999years"] {
            assert!(wrong.parse::<Period>().unwrap_err().contains("such as 30s"), "{wrong}");
        }
    }
}

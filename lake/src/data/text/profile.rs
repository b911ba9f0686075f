//! What the sampled values of a column say about its type and spelling.
//!
//! Each value rules out the readings that it does not fit: `13/01/2026` is not month first, and `1,5` has no
//! decimal point. If readings remain that give different values, the file's other columns decide, or else the user.

use arrow::datatypes::{DataType, TimeUnit};

use super::dates::{DateOrder, moment};
use super::numbers::{double, integer, is_code, is_long, plain};

/// The narrowest type of some values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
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
    /// Of a number that is written as programs write it.
    pub fn of_number(text: &str) -> Option<Self> {
        match (integer(text.as_bytes()), is_long(text.as_bytes())) {
            (Some(_), false) => Some(Self::Integer),
            (Some(_), true) => Some(Self::LongInteger),
            (None, true) => None,
            (None, false) => double(text).map(|_| Self::Double),
        }
    }

    pub fn of_date(text: &str, order: Option<DateOrder>) -> Option<Self> {
        moment(text, order).map(|moment| match (moment.has_time, moment.has_zone) {
            (false, _) => Self::Date,
            (true, false) => Self::Timestamp,
            (true, true) => Self::ZonedTimestamp,
        })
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

/// The `N` ways to read a family of values, numbers or dates.
#[derive(Clone)]
pub(super) struct Readings<const N: usize> {
    /// The kind of the values so far under each reading; `None` once one has not fitted it.
    pub kinds: [Option<Kind>; N],
    /// The first value that the readings do not agree on, and where its row starts.
    pub telling: Option<(String, u64)>,
}

impl<const N: usize> Default for Readings<N> {
    fn default() -> Self {
        Self { kinds: [Some(Kind::Empty); N], telling: None }
    }
}

impl<const N: usize> Readings<N> {
    /// A value that fits none of the readings left changes nothing, and gives false.
    fn add(&mut self, kinds: [Option<Kind>; N], is_telling: bool, (text, offset): (&str, u64)) -> bool {
        let merged = std::array::from_fn(|reading| Some(self.kinds[reading]?.merge(kinds[reading]?)));
        let fits = merged.iter().any(Option::is_some);
        if fits {
            self.kinds = merged;
            self.telling = self.telling.take().or_else(|| is_telling.then(|| (text.into(), offset)));
        }
        fits
    }

    /// The one reading that the values leave, if they rule out the others.
    pub fn proven(&self) -> Option<usize> {
        let mut left = (0..N).filter(|reading| self.kinds[*reading].is_some());
        left.next().filter(|_| left.next().is_none())
    }
}

#[derive(Clone, Default)]
pub(super) struct Profile {
    /// With a decimal point, and with a decimal comma.
    pub numbers: Readings<2>,
    /// By [`DateOrder::ALL`].
    pub dates: Readings<3>,
    pub has_values: bool,
    pub has_commas: bool,
    pub is_not_boolean: bool,
    pub is_not_number: bool,
    pub is_not_date: bool,
}

impl Profile {
    /// Whether no further value can make it anything but text.
    pub fn is_text(&self) -> bool {
        self.is_not_boolean && self.is_not_number && self.is_not_date
    }

    /// Of a single value: whether it could be a column's name.
    pub fn is_word(text: &str) -> bool {
        let mut profile = Self::default();
        profile.add(text, 0);
        profile.is_text()
    }

    pub fn add(&mut self, text: &str, offset: u64) {
        let text = text.trim();
        if text.is_empty() {
            return;
        }
        self.has_values = true;
        self.is_not_boolean |= !(text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"));
        let is_number = self.add_number(text, offset);
        self.is_not_number |= !is_number || is_code(text.as_bytes());
        self.is_not_date |= is_number || !self.add_date(text, offset);
    }

    fn add_number(&mut self, text: &str, offset: u64) -> bool {
        let kind = |decimal_comma| Kind::of_number(&plain(text, decimal_comma)?);
        let has_commas = text.contains(',');
        let is_telling = has_commas || text.contains('.');
        let point = kind(false);
        let comma = if is_telling { self.numbers.kinds[1].and_then(|_| kind(true)) } else { point };
        let fits = self.numbers.add([point, comma], is_telling, (text, offset));
        self.has_commas |= fits && has_commas;
        fits
    }

    fn add_date(&mut self, text: &str, offset: u64) -> bool {
        if let Some(kind) = Kind::of_date(text, None) {
            return self.dates.add([Some(kind); 3], false, (text, offset));
        }
        let [first, second, third] = DateOrder::ALL.map(|order| moment(text, Some(order)));
        let readings = [first, second, third].into_iter().flatten();
        let is_telling =
            readings.clone().count() == 1 || !itertools::Itertools::all_equal(&mut readings.clone());
        self.dates.add(
            DateOrder::ALL.map(|order| Kind::of_date(text, Some(order))),
            is_telling,
            (text, offset),
        )
    }
}

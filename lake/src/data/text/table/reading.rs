//! Chooses how to read each column of a CSV file, where its values allow more than one way.

use arrow::datatypes::DataType;

use crate::data::files::FileOptions;
use crate::data::text::column::Spelling;
use crate::data::text::dates::DateOrder;
use crate::data::text::profile::{Kind, Profile};

/// What a value could mean, and where its row starts.
pub struct Ambiguity(pub String, pub u64);

/// The habits of one file: what the user has said of them, or else what its columns prove.
pub struct Habits<'a> {
    options: &'a FileOptions,
    delimiter: u8,
    decimal_comma: Option<bool>,
    date_order: Option<usize>,
}

impl<'a> Habits<'a> {
    pub fn new<'p>(
        options: &'a FileOptions,
        delimiter: u8,
        columns: impl Iterator<Item = &'p Profile> + Clone,
    ) -> Self {
        fn agreed<T: PartialEq>(mut proofs: impl Iterator<Item = T>) -> Option<T> {
            proofs.next().filter(|first| proofs.all(|proof| proof == *first))
        }
        // `10.0.0.1` proves nothing, and between commas `1,2` is as likely a list.
        let proves = |column: &Profile| match column.numbers.proven()? {
            0 => Some(false),
            _ => (column.has_commas && delimiter != b',').then_some(true),
        };
        let numbers = columns.clone().filter(|column| !column.is_not_number).filter_map(proves);
        let dates = columns.filter(|column| !column.is_not_date).filter_map(|column| column.dates.proven());
        Self { options, delimiter, decimal_comma: agreed(numbers), date_order: agreed(dates) }
    }

    /// `stated` is the column's type, if the user or the table has one for it.
    pub fn read(&self, column: &Profile, stated: Option<&DataType>) -> Result<(Kind, Spelling), Ambiguity> {
        let mut spelling = Spelling {
            decimal_comma: self.options.decimal_comma.unwrap_or_default(),
            date_order: self.options.date_order,
            ..Spelling::default()
        };
        let is = |is_family: fn(&DataType) -> bool, is_not: bool| stated.map_or(!is_not, is_family);
        let kind = if !column.has_values {
            Kind::Empty
        } else if is(DataType::is_numeric, column.is_not_number) {
            let reading = self.number_reading(column, stated.is_some())?;
            spelling.decimal_comma = reading.unwrap_or_default();
            reading.and_then(|comma| column.numbers.kinds[usize::from(comma)]).unwrap_or(Kind::Text)
        } else if is(DataType::is_temporal, column.is_not_date) {
            let reading = self.date_reading(column)?;
            spelling.date_order = reading.map(|reading| DateOrder::ALL[reading]);
            reading
                .map_or_else(
                    || column.dates.kinds.into_iter().flatten().next(),
                    |reading| column.dates.kinds[reading],
                )
                .unwrap_or(Kind::Text)
        } else if column.is_not_boolean {
            Kind::Text
        } else {
            Kind::Boolean
        };
        Ok((kind, spelling))
    }

    /// Whether the comma is the decimal mark. `None` if the column is better left as text.
    fn number_reading(&self, column: &Profile, is_stated: bool) -> Result<Option<bool>, Ambiguity> {
        let usual = self.decimal_comma;
        Ok(match (self.options.decimal_comma, column.numbers.proven(), &column.numbers.telling) {
            (Some(stated), ..) => Some(stated),
            (_, Some(0), _) => Some(false),
            (_, Some(_), _) => {
                (is_stated || usual == Some(true) || column.has_commas && self.delimiter != b',')
                    .then_some(true)
            }
            (_, None, Some((value, offset)))
                if usual.is_none() && (column.has_commas || self.delimiter == b';') =>
            {
                let advice = "say which with decimal => '.' or decimal => ','";
                return Err(Ambiguity(
                    format!("{value:?} could have a decimal mark or a thousands separator; {advice}"),
                    *offset,
                ));
            }
            _ => Some(usual.unwrap_or_default()),
        })
    }

    /// A position in [`DateOrder::ALL`]. `None` if no value needs one.
    fn date_reading(&self, column: &Profile) -> Result<Option<usize>, Ambiguity> {
        let stated = DateOrder::ALL.iter().position(|order| Some(*order) == self.options.date_order);
        let usual = self.date_order.filter(|reading| column.dates.kinds[*reading].is_some());
        match (stated.or(column.dates.proven()).or(usual), &column.dates.telling) {
            (None, Some((value, offset))) => {
                let advice = "say which with date_order => 'dmy', 'mdy' or 'ymd'";
                Err(Ambiguity(format!("{value:?} could be more than one date; {advice}"), *offset))
            }
            // Dates such as 01/01/2026 are the same in every order that they fit.
            (None, None) if column.dates.kinds.contains(&None) => {
                Ok(column.dates.kinds.iter().position(Option::is_some))
            }
            (reading, _) => Ok(reading),
        }
    }
}

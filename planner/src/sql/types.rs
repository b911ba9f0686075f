//! SQL's types and Arrow's, each in terms of the other.

use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, IntervalUnit, TimeUnit};
use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef, ExactNumberInfo, TimezoneInfo};
use itertools::Itertools;
use linn_common::{Error, Result, did_you_mean};

use super::limits;

pub(crate) const STRING: DataType = DataType::Utf8View;
pub(crate) const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub(crate) const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub(crate) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub(crate) const UUID: DataType = DataType::FixedSizeBinary(16);
pub(crate) const UTC: &str = "UTC";

pub(crate) fn timestamp_in(zone: &str) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into()))
}

#[rustfmt::skip]
const TYPE_NAMES: [&str; 20] = [
    "boolean", "tinyint", "smallint", "int", "integer", "bigint", "long", "float", "double", "decimal", "string",
    "varchar", "binary", "uuid", "date", "time", "timestamp", "timestamptz", "timestamp_ntz", "timestamp_ltz",
];

pub(crate) fn arrow_type(sql: &ast::DataType) -> Result<DataType> {
    convert(sql, 1)
}

fn convert(sql: &ast::DataType, depth: usize) -> Result<DataType> {
    use TimezoneInfo::{Tz, WithTimeZone, WithoutTimeZone};
    use ast::DataType as Sql;
    limits::TYPE_DEPTH.check(depth)?;
    let inner = |sql| convert(sql, depth + 1);
    Ok(match sql {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(_) => DataType::Int8,
        Sql::SmallInt(_) | Sql::Int2(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) => DataType::Int32,
        Sql::BigInt(_) | Sql::Int8(_) => DataType::Int64,
        Sql::Float(ExactNumberInfo::Precision(25..=53)) => DataType::Float64,
        Sql::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(1..=24)) | Sql::Real | Sql::Float4 => {
            DataType::Float32
        }
        Sql::Double(ExactNumberInfo::None) | Sql::DoublePrecision | Sql::Float8 => DataType::Float64,
        Sql::Decimal(digits) | Sql::Numeric(digits) | Sql::Dec(digits) => decimal(digits)?,
        Sql::String(_) | Sql::Text | Sql::Varchar(_) | Sql::Nvarchar(_) | Sql::Char(_) => STRING,
        Sql::Character(_) | Sql::CharacterVarying(_) | Sql::CharVarying(_) => STRING,
        Sql::Binary(_) | Sql::Varbinary(_) | Sql::Blob(_) | Sql::Bytea => DataType::Binary,
        Sql::Uuid => UUID,
        Sql::Date => DataType::Date32,
        Sql::Time(None | Some(..=6), TimezoneInfo::None | WithoutTimeZone) => TIME,
        Sql::Timestamp(None | Some(..=6), TimezoneInfo::None | WithoutTimeZone) => TIMESTAMP,
        Sql::TimestampNtz(None | Some(..=6)) | Sql::Datetime(None | Some(..=6)) => TIMESTAMP,
        Sql::Timestamp(None | Some(..=6), WithTimeZone | Tz) => timestamp_in(UTC),
        Sql::Interval { fields: None, precision: None } => INTERVAL,
        Sql::Array(
            ArrayElemTypeDef::AngleBracket(element)
            | ArrayElemTypeDef::SquareBracket(element, _)
            | ArrayElemTypeDef::Qualified(element, _),
        ) => DataType::new_list(inner(element)?, true),
        Sql::Map(key, value, _) => {
            let entry = vec![Field::new("key", inner(key)?, false), Field::new("value", inner(value)?, true)];
            DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
        }
        Sql::Struct(members, _) if !members.is_empty() => {
            let mut fields: Vec<Field> = Vec::new();
            for member in members {
                let Some(name) = &member.field_name else {
                    return Err(Error::invalid("each field of a struct needs a name, as in struct<x: int>"));
                };
                if fields.iter().any(|field| super::equal_but_for_case(field.name(), &name.value)) {
                    return Err(Error::invalid(format!("a struct has two fields named `{}`", name.value)));
                }
                fields.push(Field::new(&name.value, inner(&member.field_type)?, true));
            }
            DataType::Struct(fields.into())
        }
        Sql::Custom(name, arguments) => {
            match (name.to_string().to_lowercase().as_str(), arguments.as_slice()) {
                ("timestamp_ltz", []) => timestamp_in(UTC),
                ("short", []) => DataType::Int16,
                ("byte", []) => DataType::Int8,
                (name, _) => {
                    let near = did_you_mean(name, TYPE_NAMES);
                    return Err(Error::unknown_object(format!("unknown type `{name}`{near}")));
                }
            }
        }
        other => return Err(Error::unsupported(format!("the type {other} is not supported"))),
    })
}

fn decimal(digits: &ExactNumberInfo) -> Result<DataType> {
    let (precision, scale) = match *digits {
        ExactNumberInfo::None => (38, 10),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    if !(1..=u64::from(DECIMAL128_MAX_PRECISION)).contains(&precision)
        || !(0..=precision as i64).contains(&scale)
    {
        return Err(Error::invalid(format!(
            "decimal({precision},{scale}) is not a type: the precision is 1 to 38, and the scale is 0 to the precision"
        )));
    }
    Ok(DataType::Decimal128(precision as u8, scale as i8))
}

/// A type as a user would write it.
pub fn type_name(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Null => "null",
        DataType::Boolean => "boolean",
        DataType::Int8 => "tinyint",
        DataType::Int16 => "smallint",
        DataType::Int32 => "int",
        DataType::Int64 => "bigint",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "string",
        DataType::FixedSizeBinary(16) => "uuid",
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            "binary"
        }
        DataType::Date32 | DataType::Date64 => "date",
        DataType::Time32(_) | DataType::Time64(_) => "time",
        DataType::Timestamp(_, None) => "timestamp",
        DataType::Timestamp(_, Some(_)) => "timestamptz",
        DataType::Interval(_) | DataType::Duration(_) => "interval",
        DataType::Decimal128(precision, scale) => return format!("decimal({precision},{scale})"),
        DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
            return format!("array<{}>", type_name(element.data_type()));
        }
        DataType::Struct(fields) => {
            let mut fields = fields.iter().map(|field| {
                let is_word = field.name().starts_with(|first: char| first.is_alphabetic() || first == '_')
                    && field.name().chars().all(|c| c.is_alphanumeric() || c == '_');
                let name = super::Identifier { text: field.name().clone(), quoted: !is_word };
                format!("{name}: {}", type_name(field.data_type()))
            });
            return format!("struct<{}>", fields.join(", "));
        }
        DataType::Map(entry, _) => match entry.data_type() {
            DataType::Struct(pair) => {
                return format!("map<{}>", pair.iter().map(|field| type_name(field.data_type())).join(", "));
            }
            _ => "map",
        },
        other => return other.to_string().to_lowercase(),
    };
    name.to_owned()
}

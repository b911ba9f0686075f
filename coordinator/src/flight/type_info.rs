//! The column types, as GetXdbcTypeInfo lists them.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{Nullable, Searchable, XdbcDataType, XdbcDatetimeSubcode};

use super::columns::{bare_type_name, precision_and_scale};

pub fn all() -> Result<XdbcTypeInfoData> {
    use DataType::*;
    use XdbcDataType::*;
    let micros = TimeUnit::Microsecond;
    // With the start of a literal, where it is quoted.
    let types = [
        (Boolean, XdbcBit, None),
        (Int32, XdbcInteger, None),
        (Int64, XdbcBigint, None),
        (Float32, XdbcReal, None),
        (Float64, XdbcDouble, None),
        (Decimal128(DECIMAL128_MAX_PRECISION, 0), XdbcDecimal, None),
        (Utf8View, XdbcVarchar, Some("'")),
        (BinaryView, XdbcVarbinary, Some("X'")),
        (FixedSizeBinary(16), XdbcBinary, Some("UUID '")),
        (Date32, XdbcDate, Some("DATE '")),
        (Time64(micros), XdbcTime, Some("TIME '")),
        (Timestamp(micros, None), XdbcTimestamp, Some("TIMESTAMP '")),
        (Timestamp(micros, Some("UTC".into())), XdbcTimestamp, Some("TIMESTAMPTZ '")),
    ];
    let mut builder = XdbcTypeInfoDataBuilder::new();
    types
        .into_iter()
        .for_each(|(data_type, code, prefix)| builder.append(describe(&data_type, code, prefix)));
    builder.build()
}

fn describe(data_type: &DataType, code: XdbcDataType, literal_prefix: Option<&str>) -> XdbcTypeInfo {
    let (precision, scale) = precision_and_scale(data_type).unzip();
    let (is_decimal, is_number) = (code == XdbcDataType::XdbcDecimal, data_type.is_numeric());
    let subcode = match code {
        // The protocol's names for the subcodes are those of intervals.
        XdbcDataType::XdbcDate => XdbcDatetimeSubcode::try_from(1).ok(),
        XdbcDataType::XdbcTime => XdbcDatetimeSubcode::try_from(2).ok(),
        XdbcDataType::XdbcTimestamp => XdbcDatetimeSubcode::try_from(3).ok(),
        _ => None,
    };
    XdbcTypeInfo {
        type_name: bare_type_name(data_type),
        data_type: code,
        column_size: precision.or(Some(i32::MAX)),
        literal_prefix: literal_prefix.map(str::to_owned),
        literal_suffix: literal_prefix.map(|_| "'".to_owned()),
        create_params: is_decimal.then(|| vec!["precision".to_owned(), "scale".to_owned()]),
        nullable: Nullable::NullabilityNullable,
        case_sensitive: data_type.is_string(),
        searchable: if data_type.is_string() { Searchable::Full } else { Searchable::Basic },
        unsigned_attribute: is_number.then_some(false),
        fixed_prec_scale: false,
        auto_increment: is_number.then_some(false),
        local_type_name: None,
        minimum_scale: scale.flatten(),
        maximum_scale: if is_decimal { precision } else { scale.flatten() },
        sql_data_type: if subcode.is_some() { XdbcDataType::XdbcDatetime } else { code },
        datetime_subcode: subcode,
        num_prec_radix: is_number.then_some(10),
        interval_precision: None,
    }
}

//! `date_trunc` for all years.
//!
//! DataFusion's works in nanoseconds, which end in 2262, and many tables say "for ever" with 9999-12-31. A batch
//! that it refuses is done again here, by the calendar.

use std::sync::{Arc, LazyLock};

use arrow::array::AsArray;
use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, FieldRef, TimestampMicrosecondType};
use chrono::{DateTime, Datelike, NaiveDate, TimeZone, Timelike, Weekday};
use datafusion::common::Result;
use datafusion::functions::datetime::date_trunc;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

pub(super) static FUNCTION: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Arc::new(ScalarUDF::new_from_impl(DateTrunc { near: date_trunc() })));

#[derive(Debug, PartialEq, Eq, Hash)]
struct DateTrunc {
    near: Arc<ScalarUDF>,
}

impl ScalarUDFImpl for DateTrunc {
    fn name(&self) -> &str {
        self.near.name()
    }

    fn aliases(&self) -> &[String] {
        self.near.aliases()
    }

    fn signature(&self) -> &Signature {
        self.near.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.near.return_type(arguments)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.near.return_field_from_args(args)
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn preimage(
        &self,
        arguments: &[Expr],
        value: &Expr,
        context: &SimplifyContext,
    ) -> Result<PreimageResult> {
        self.near.preimage(arguments, value, context)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.near.invoke_with_args(args.clone()).or_else(|error| by_calendar(&args).ok_or(error))
    }
}

fn by_calendar(args: &ScalarFunctionArgs) -> Option<ColumnarValue> {
    let [ColumnarValue::Scalar(unit), times] = &args.args[..] else { return None };
    let unit = unit.try_as_str()??.to_lowercase();
    let times = times.to_array(args.number_rows).ok()?;
    let times = times.as_primitive_opt::<TimestampMicrosecondType>()?;
    let zone: Tz = times.timezone().unwrap_or("+00:00").parse().ok()?;
    let truncated =
        times.try_unary::<_, TimestampMicrosecondType, _>(|time| truncate(time, &unit, zone).ok_or(()));
    Some(ColumnarValue::Array(Arc::new(truncated.ok()?.with_timezone_opt(times.timezone()))))
}

fn truncate(micros: i64, unit: &str, zone: Tz) -> Option<i64> {
    let time = DateTime::from_timestamp_micros(micros)?.with_timezone(&zone);
    let day = time.date_naive();
    let first_day = match unit {
        "hour" => {
            let past = i64::from(time.minute() * 60 + time.second()) * 1_000_000;
            return Some(micros - micros.rem_euclid(1_000_000) - past);
        }
        "day" => day,
        "week" => day.week(Weekday::Mon).checked_first_day()?,
        "month" => day.with_day(1)?,
        "quarter" => NaiveDate::from_ymd_opt(day.year(), day.month0() / 3 * 3 + 1, 1)?,
        "year" => day.with_ordinal(1)?,
        _ => return None,
    };
    // Where the clocks go forward at midnight, the day starts at one.
    let at = |hour| zone.from_local_datetime(&first_day.and_hms_opt(hour, 0, 0)?).earliest();
    Some(at(0).or_else(|| at(1))?.timestamp_micros())
}

#[cfg(test)]
mod tests {
    use datafusion::common::{DFSchema, ScalarValue};
    use datafusion::logical_expr::lit;

    use super::*;

    #[test]
    fn a_far_year_is_truncated_in_its_zone() {
        let time = |text| {
            let micros = DateTime::parse_from_rfc3339(text).unwrap().timestamp_micros();
            lit(ScalarValue::TimestampMicrosecond(Some(micros), Some("+05:30".into())))
        };
        for (unit, expected) in [
            ("hour", "9999-12-31T01:00:00+05:30"),
            ("day", "9999-12-31T00:00:00+05:30"),
            ("week", "9999-12-27T00:00:00+05:30"),
            ("MONTH", "9999-12-01T00:00:00+05:30"),
            ("quarter", "9999-10-01T00:00:00+05:30"),
            ("year", "9999-01-01T00:00:00+05:30"),
        ] {
            let call = FUNCTION.call(vec![lit(unit), time("9999-12-31T01:02:03.5+05:30")]);
            assert_eq!(crate::simplify(call, &DFSchema::empty()).unwrap(), time(expected), "{unit}");
        }
    }
}

use chrono::{Datelike, NaiveDate};
use datafusion::common::ScalarValue::{self, *};
use linn_common::Transform::{self, *};

use super::{DataType, apply_scalar, bucket, coarsen, decimal_bytes, month_of, result_type};

fn text(value: &str) -> ScalarValue {
    Utf8View(Some(value.into()))
}

fn micros(value: i64) -> ScalarValue {
    TimestampMicrosecond(Some(value), None)
}

fn of(transform: Transform, value: ScalarValue) -> ScalarValue {
    apply_scalar(transform, &value).unwrap()
}

#[test]
fn hashes_are_those_of_the_specification() {
    let uuid = 0xf79c3e09_677c_4bbd_a479_3f349cb785e7_u128.to_be_bytes().to_vec();
    let instant = 1_510_871_468_000_000;
    for (value, expected) in [
        (Int32(Some(34)), 2017239379),
        (Int64(Some(34)), 2017239379),
        (Decimal128(Some(1420), 4, 2), -500754589),
        (Date32(Some(17486)), -653330422),
        (Time64Microsecond(Some(81_068_000_000)), -662762989),
        (micros(instant), -2047944441),
        (micros(instant + 1), -1207196810),
        (TimestampMicrosecond(Some(instant), Some("-08:00".into())), -2047944441),
        (TimestampNanosecond(Some(instant * 1000 + 1001), None), -1207196810),
        (text("iceberg"), 1210000089),
        (Utf8(Some("iceberg".into())), 1210000089),
        (FixedSizeBinary(16, Some(uuid)), 1488055340),
        (Binary(Some(vec![0, 1, 2, 3])), -188683207),
    ] {
        assert_eq!(bucket::hashes(&value.to_array().unwrap()).unwrap(), [expected], "{value:?}");
        for count in [1, 12, 16] {
            assert_eq!(of(Bucket(count), value.clone()), Int32(Some((expected & i32::MAX) % count as i32)));
        }
    }
}

#[test]
fn a_negative_int_hashes_like_the_long() {
    let expected = mur3::murmurhash3_x86_32(&(-7_i64).to_le_bytes(), 0) as i32;
    assert_eq!(bucket::hashes(&Int32(Some(-7)).to_array().unwrap()).unwrap(), [expected]);
}

#[test]
fn a_decimal_takes_the_fewest_bytes_that_keep_its_sign() {
    let cases: [(i128, &[u8]); 6] =
        [(0, &[0]), (127, &[127]), (128, &[0, 128]), (-1, &[255]), (-128, &[128]), (-129, &[255, 127])];
    for (value, expected) in cases {
        assert_eq!(decimal_bytes(&value.to_be_bytes()), expected);
    }
}

#[test]
fn truncation_rounds_down_and_counts_characters() {
    assert_eq!(of(Truncate(10), Int32(Some(-1))), Int32(Some(-10)));
    assert_eq!(of(Truncate(10), Int64(Some(19))), Int64(Some(10)));
    assert_eq!(of(Truncate(50), Decimal128(Some(1065), 4, 2)), Decimal128(Some(1050), 4, 2));
    assert_eq!(of(Truncate(2), text("žluť")), text("žl"));
    assert_eq!(of(Truncate(9), text("ab")), text("ab"));
    assert_eq!(of(Truncate(2), Binary(Some(vec![1, 2, 3]))), Binary(Some(vec![1, 2])));
}

#[test]
fn the_last_moment_of_1969_is_in_period_minus_one() {
    for transform in [Year, Month, Hour] {
        assert_eq!(of(transform, micros(-1)), Int32(Some(-1)));
        assert_eq!(of(transform, micros(0)), Int32(Some(0)));
    }
    assert_eq!(of(Day, micros(-1)), Date32(Some(-1)));
    assert_eq!(of(Day, micros(-86_400_000_000)), Date32(Some(-1)));
}

#[test]
fn months_agree_with_the_calendar() {
    for day in (-40_000..60_000).chain((-9_000_000..9_000_000).step_by(997)) {
        let date = NaiveDate::from_epoch_days(day).unwrap();
        assert_eq!(month_of(day), (date.year() - 1970) * 12 + date.month0() as i32, "{date}");
    }
}

#[test]
fn null_stays_null() {
    assert_eq!(of(Bucket(4), Utf8View(None)), Int32(None));
    assert_eq!(of(Truncate(4), Int64(None)), Int64(None));
    assert_eq!(of(Day, TimestampMicrosecond(None, None)), Date32(None));
    assert_eq!(coarsen(Hour, Year, &Int32(None)).unwrap(), Int32(None));
}

#[test]
fn coarsening_gives_what_the_coarse_transform_gives() {
    let check = |fine: Transform, coarse: Transform, key: ScalarValue| {
        assert_eq!(coarsen(fine, coarse, &of(fine, key.clone())).unwrap(), of(coarse, key));
    };
    for key in (-500..500).map(|step: i64| step * 977_777_777_771) {
        let periods = [Identity, Hour, Day, Month, Year];
        for (index, fine) in periods.into_iter().enumerate() {
            periods[index..].iter().for_each(|coarse| check(fine, *coarse, micros(key)));
        }
        check(Bucket(12), Bucket(4), Int64(Some(key)));
        check(Truncate(5), Truncate(15), Int64(Some(key)));
        check(Truncate(5), Truncate(3), text(&key.to_string()));
    }
    assert!(coarsen(Bucket(12), Bucket(8), &Int32(Some(1))).is_err());
    assert!(coarsen(Truncate(10), Truncate(5), &Int32(Some(10))).is_err());
    assert!(coarsen(Truncate(2), Truncate(4), &text("ab")).is_err());
    assert!(coarsen(Month, Day, &Int32(Some(1))).is_err());
}

#[test]
fn an_illegal_pair_is_named() {
    let message = |transform, source| result_type(transform, &source).unwrap_err().message;
    assert_eq!(message(Hour, DataType::Date32), "the hours transform takes timestamps, not date");
    assert!(message(Bucket(4), DataType::Float64).ends_with("not double"));
    assert_eq!(message(Bucket(0), DataType::Int32), "bucket needs a number from 1 to 2147483647, not 0");
}

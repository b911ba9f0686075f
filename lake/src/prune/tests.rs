use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, col, lit, try_cast};
use datafusion::prelude::SessionContext;
use linn_common::{PartitionField, Transform};
use linn_functions::transform;

use super::{Extent, MICROS_PER_DAY, Predicate, Value};

const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
const DAY: i64 = MICROS_PER_DAY as i64;

fn schema(data_type: &DataType) -> Schema {
    Schema::new(vec![Field::new("x", data_type.clone(), true)])
}

fn text(value: &str) -> ScalarValue {
    ScalarValue::Utf8View(Some(value.to_string()))
}

/// Whether a file of exactly these values is kept, judged by its bounds or by its partition values.
fn keeps(filter: &Expr, rows: &[ScalarValue], partition: Option<Transform>) -> bool {
    may_match(Predicate::new, filter, rows, partition)
}

fn may_match(
    translate: fn(&[Expr], &Schema, &[PartitionField]) -> Predicate,
    filter: &Expr,
    rows: &[ScalarValue],
    partition: Option<Transform>,
) -> bool {
    let source = rows[0].data_type();
    let fields = partition.map(|transform| PartitionField { column: 0, transform });
    let predicate = translate(std::slice::from_ref(filter), &schema(&source), fields.as_slice());
    let transform = partition.unwrap_or(Transform::Identity);
    let stored: Vec<_> = rows.iter().map(|row| transform::apply_scalar(transform, row).unwrap()).collect();
    let values = || stored.iter().filter_map(Value::from_scalar);
    let ordered = || values().filter(|value| !value.is_nan());
    let extent = Extent {
        nulls: stored.iter().any(ScalarValue::is_null),
        nans: values().any(|value| value.is_nan()),
        values: ordered().next().is_some(),
        lower: ordered().min_by(|a, b| a.partial_cmp(b).unwrap()),
        upper: ordered().max_by(|a, b| a.partial_cmp(b).unwrap()),
        buckets: None,
    };
    predicate.may_match(&|_| extent.clone().before(transform, &source))
}

fn ints(values: &[i32]) -> Vec<ScalarValue> {
    values.iter().copied().map(ScalarValue::from).collect()
}

#[test]
fn bounds_rule_out_comparisons_and_their_combinations() {
    let x = || col("x");
    let cases = [
        (x().lt(lit(10)), false),
        (x().lt_eq(lit(10)), true),
        (lit(20).lt(x()), false),
        (x().in_list(vec![lit(5), lit(25)], false), false),
        (x().in_list(vec![lit(5), lit(15)], false), true),
        (x().in_list(vec![lit(5), lit(ScalarValue::Int32(None))], true), false),
        (x().lt(lit(5)).or(x().gt(lit(25))), false),
        (!x().between(lit(10), lit(20)), false),
        (x().is_null(), false),
        (x().lt(lit(5)).or((x() + lit(1)).eq(lit(0))), true),
        (cast(x(), DataType::Int64).gt(lit(20_i64)), false),
        (cast(x(), DataType::Decimal128(12, 1)).eq(lit(ScalarValue::Decimal128(Some(155), 12, 1))), false),
        (cast(x(), DataType::Decimal128(12, 1)).gt(lit(ScalarValue::Decimal128(Some(199), 12, 1))), true),
        (cast(x(), DataType::Utf8View).lt(lit(text("0"))), true),
    ];
    for (filter, kept) in cases {
        assert_eq!(keeps(&filter, &ints(&[10, 20]), None), kept, "{filter}");
    }
}

#[test]
fn nan_is_above_the_upper_bound() {
    let rows = [1.0, 2.0, f64::NAN].map(ScalarValue::from);
    assert!(keeps(&col("x").gt(lit(5.0)), &rows, None));
    assert!(keeps(&col("x").eq(lit(f64::NAN)), &rows, None));
    assert!(keeps(&col("x").not_eq(lit(2.0)), &rows[1..], None));
    assert!(!keeps(&col("x").gt(lit(5.0)), &rows[..2], None));
    assert!(!keeps(&col("x").lt(lit(1.0)), &rows, None));
}

#[test]
fn a_prefix_prunes_by_bounds_and_by_truncated_partitions() {
    let rows = [text("iceberg"), text("icecap")];
    let like = |pattern| col("x").like(lit(text(pattern)));
    assert!(keeps(&like("icec%"), &rows, None));
    assert!(!keeps(&like("iced%"), &rows, None));
    assert!(!keeps(&!like("ice%"), &rows, Some(Transform::Truncate(3))));
    assert!(keeps(&like("iced%"), &rows, Some(Transform::Truncate(3))));
    assert!(!keeps(&like("id%"), &rows, Some(Transform::Truncate(3))));
}

#[test]
fn a_bucket_prunes_equality_only() {
    // The specification hashes 34 to 2017239379, which is bucket 3 of 16.
    let predicate = |filter: Expr| {
        let field = PartitionField { column: 0, transform: Transform::Bucket(16) };
        Predicate::new(&[filter], &schema(&DataType::Int32), &[field])
    };
    let kept = |predicate: Predicate| {
        let extent = |bucket| {
            Extent::exactly(Some(Value::Int(bucket))).before(Transform::Bucket(16), &DataType::Int32)
        };
        (0..16).filter(|bucket| predicate.may_match(&|_| extent(*bucket))).collect::<Vec<_>>()
    };
    assert_eq!(kept(predicate(col("x").eq(lit(34)))), [3]);
    assert_eq!(
        kept(predicate(cast(col("x"), DataType::Int64).in_list(vec![lit(34_i64), lit(1_i64 << 40)], false))),
        [3]
    );
    assert_eq!(kept(predicate(col("x").not_eq(lit(34)))).len(), 16);
}

#[test]
fn a_date_prunes_the_days_of_a_timestamp() {
    let rows = [ScalarValue::TimestampMicrosecond(Some(100 * DAY + 5), None)];
    let on = |day| cast(col("x"), DataType::Date32).eq(lit(ScalarValue::Date32(Some(day))));
    assert_eq!([99, 100, 101].map(|day| keeps(&on(day), &rows, Some(Transform::Day))), [false, true, false]);
    // Day 100 is in April 1970, which has the days 90 to 119.
    let months = [89, 90, 119, 120].map(|day| keeps(&on(day), &rows, Some(Transform::Month)));
    assert_eq!(months, [false, true, true, false]);
}

#[test]
fn a_long_chain_of_ors_is_understood() {
    let filter = (0..1000).map(|value| col("x").eq(lit(value))).reduce(Expr::or).unwrap();
    assert!(keeps(&filter, &ints(&[0]), None));
    assert!(!keeps(&filter, &ints(&[1000]), None));
}

/// Values close together, so that they meet at the edges of bounds and partitions.
fn draw(random: &mut fastrand::Rng, data_type: &DataType) -> ScalarValue {
    let small = random.i32(-12..12);
    match data_type {
        _ if random.u8(..12) == 0 => ScalarValue::try_from(data_type).unwrap(),
        DataType::Boolean => random.bool().into(),
        DataType::Int32 => small.into(),
        DataType::Int64 => i64::from(small).into(),
        DataType::Decimal128(precision, scale) => {
            ScalarValue::Decimal128(Some((small * 5).into()), *precision, *scale)
        }
        DataType::Float32 => if small == 11 { f32::NAN } else { small as f32 / 2.0 }.into(),
        DataType::Float64 => if small == 11 { f64::NAN } else { f64::from(small) / 2.0 }.into(),
        DataType::Date32 => ScalarValue::Date32(Some(small / 4 * 31)),
        DataType::Timestamp(..) => {
            ScalarValue::TimestampMicrosecond(Some(i64::from(small / 4 * 31) * DAY + random.i64(-1..2)), None)
        }
        _ => text(
            &(0..random.u8(..4)).map(|_| ['a', 'b', 'é', '%', '_'][random.usize(..5)]).collect::<String>(),
        ),
    }
}

fn draw_filter(random: &mut fastrand::Rng, source: &DataType, casts: &[DataType], depth: u8) -> Expr {
    if depth > 0 && random.bool() {
        let [left, right] = [(); 2].map(|()| draw_filter(random, source, casts, depth - 1));
        return match random.u8(..6) {
            0 => left.and(right),
            1 => left.or(right),
            2 => left.is_not_true(),
            3 => left.is_false(),
            _ => Expr::Not(left.into()),
        };
    }
    let (operand, data_type) = match casts.get(random.usize(..=casts.len() + 1)) {
        Some(target) if random.bool() => (cast(col("x"), target.clone()), target),
        Some(target) => (try_cast(col("x"), target.clone()), target),
        None => (col("x"), source),
    };
    let [first, second] = [(); 2].map(|()| lit(draw(random, data_type)));
    use Operator::*;
    let op = [Eq, NotEq, Lt, LtEq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom][random.usize(..8)];
    match random.u8(..8) {
        0 => operand.is_null(),
        1 => operand.in_list(vec![first, second], random.bool()),
        2 => operand.between(first, second),
        3 | 4 if data_type.is_string() => operand.like(first),
        3 if *data_type == DataType::Boolean => operand,
        5 => binary_expr(first, op, operand),
        _ => binary_expr(operand, op, first),
    }
}

#[test]
fn no_file_is_wrongly_taken_to_pass_not_at_all_or_whole() {
    use DataType::*;
    use Transform::*;
    let numeric = vec![Bucket(3), Truncate(4)];
    let columns = [
        (Boolean, vec![], vec![]),
        (Int32, vec![Int64, Decimal128(12, 1), Float64], numeric.clone()),
        (Decimal128(9, 1), vec![Decimal128(12, 2), Int32], numeric),
        (Float32, vec![Float64], vec![]),
        (Utf8View, vec![], vec![Bucket(3), Truncate(1), Truncate(2)]),
        (Date32, vec![TIMESTAMP], vec![Bucket(3), Year, Month, Day]),
        (TIMESTAMP, vec![Date32], vec![Bucket(3), Year, Month, Day, Hour]),
    ];
    let (context, mut random, mut pruned) = (SessionContext::new(), fastrand::Rng::with_seed(1), 0);
    let mut whole = 0;
    for (source, casts, transforms) in &columns {
        let schema = Arc::new(schema(source));
        let names = DFSchema::try_from(schema.clone()).unwrap();
        for _ in 0..400 {
            let filter = draw_filter(&mut random, source, casts, 3);
            let physical = context.create_physical_expr(filter.clone(), &names).unwrap();
            for _ in 0..4 {
                let rows: Vec<_> = (0..random.u8(1..4)).map(|_| draw(&mut random, source)).collect();
                let column = ScalarValue::iter_to_array(rows.clone()).unwrap();
                let batch = RecordBatch::try_new(schema.clone(), vec![column]).unwrap();
                let passing = physical.evaluate(&batch).unwrap().into_array(rows.len()).unwrap();
                for partition in transforms.iter().copied().map(Some).chain([None]) {
                    if !keeps(&filter, &rows, partition) {
                        assert_eq!(
                            passing.as_boolean().true_count(),
                            0,
                            "{filter} on {rows:?} by {partition:?}"
                        );
                        pruned += 1;
                    }
                    if !may_match(Predicate::dropped_by, &filter, &rows, partition) {
                        let passed = passing.as_boolean().true_count();
                        assert_eq!(passed, rows.len(), "{filter} on {rows:?} by {partition:?}");
                        whole += 1;
                    }
                }
            }
        }
    }
    assert!(pruned > 5000, "only {pruned} files were pruned");
    assert!(whole > 3000, "only {whole} files passed whole");
}

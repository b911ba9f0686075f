//! A scan gives the rows that went into a file, however it is encoded and whatever the filters.

use arrow::array::*;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Int32Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{col, lit};
use fastrand::Rng;
use linn_common::ErrorKind;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterVersion};

use super::*;

/// Has runs, NULLs alone and in runs, and short, long and non-ASCII strings.
fn table(random: &mut Rng, rows: usize) -> RecordBatch {
    let mut numbers = |distinct: i64| {
        let mut last = None;
        let next = |row: usize| {
            if row / 700 % 5 != 3 || random.u8(..100) == 0 {
                last = (random.u8(..8) > 0).then(|| random.i64(0..distinct) - distinct / 4);
            }
            last
        };
        (0..rows).map(next).collect_vec()
    };
    let decimals = |numbers: Vec<Option<i64>>, precision| {
        let decimals: Decimal128Array = numbers.into_iter().map(|number| number.map(i128::from)).collect();
        Arc::new(decimals.with_precision_and_scale(precision, 2).unwrap())
    };
    let text = |number: i64| {
        format!("{number}{}", ["", "é", " long enough to lie in a buffer"][number.rem_euclid(3) as usize])
    };
    let float = |number: i64| [f64::NAN, -0.0, 0.0].get(number as usize).copied().unwrap_or(number as f64);
    let list = |number: i64| (0..number.rem_euclid(3)).map(move |item| (item != 1).then_some(number as i32));
    batch([
        ("id", Arc::new(Int64Array::from_iter_values(0..rows as i64))),
        ("few", cast(&Int64Array::from(numbers(8)), &DataType::Int32).unwrap()),
        ("many", Arc::new(Int64Array::from(numbers(1 << 40)))),
        ("small", decimals(numbers(50), 9)),
        ("medium", decimals(numbers(5_000), 15)),
        ("large", decimals(numbers(5_000), 30)),
        ("float", Arc::new(Float64Array::from_iter(numbers(400).into_iter().map(|n| n.map(float))))),
        ("word", Arc::new(StringViewArray::from_iter(numbers(20).into_iter().map(|n| n.map(text))))),
        ("text", Arc::new(StringViewArray::from_iter(numbers(9_000).into_iter().map(|n| n.map(text))))),
        ("flag", Arc::new(BooleanArray::from_iter(numbers(4).into_iter().map(|n| n.map(|n| n > 0))))),
        (
            "list",
            Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
                numbers(9).into_iter().map(|n| n.map(list)),
            )),
        ),
    ])
}

fn filter(random: &mut Rng, rows: &RecordBatch) -> Expr {
    let column = random.usize(..rows.num_columns() - 1);
    let mut value =
        || lit(ScalarValue::try_from_array(rows.column(column), random.usize(..rows.num_rows())).unwrap());
    let (name, a, b) = (col(rows.schema().field(column).name()), value(), value());
    match random.u8(..10) {
        0 => name.eq(a),
        1 => name.not_eq(a),
        2 | 3 => name.gt(a),
        4 | 5 => name.lt_eq(a),
        6 => name.in_list(vec![a, b], random.bool()),
        7 => name.clone().is_null().or(name.gt_eq(a)),
        8 => name.lt(a).or(col("few").is_null()),
        _ => (col("id") % lit(random.i64(2..3_000))).eq(lit(1_i64)),
    }
}

#[tokio::test]
async fn filtering_while_decoding_equals_filtering_afterwards() {
    let folder = tempfile::tempdir().unwrap();
    let mut random = Rng::with_seed(7);
    let rows = table(&mut random, 20_000);
    let spec = parquet_spec(rows.schema());
    let encodings = [
        sized(20_000, 3_000).set_compression(Compression::SNAPPY),
        sized(9_000, 500).set_dictionary_enabled(false),
        sized(20_000, 900)
            .set_dictionary_page_size_limit(4_000)
            .set_statistics_enabled(EnabledStatistics::None),
        sized(12_000, 1_000).set_writer_version(WriterVersion::PARQUET_2_0),
        sized(20_000, 700)
            .set_writer_version(WriterVersion::PARQUET_2_0)
            .set_dictionary_enabled(false)
            .set_column_encoding("float".into(), Encoding::BYTE_STREAM_SPLIT),
    ];
    for (index, properties) in encodings.into_iter().enumerate() {
        let file = write(folder.path().join(index.to_string()), &rows, properties);
        let arbitrary_cuts = [0, file.file_size / 3, file.file_size / 2];
        let splits = file.divide(&arbitrary_cuts, 1);
        assert!(scan_all(&spec, &splits).await.unwrap() == rows, "encoding {index}");
        for _ in 0..12 {
            let filters = (0..random.usize(1..4)).map(|_| filter(&mut random, &rows)).collect_vec();
            let output =
                (0..rows.num_columns()).filter(|column| *column == 0 || random.u8(..3) == 0).collect_vec();
            let names = output.iter().map(|column| spec.schema.field(*column).name().as_str()).collect_vec();
            let all = filters.iter().cloned().reduce(Expr::and).unwrap();
            let keep = linn_functions::physical(&all, &spec.schema).unwrap().evaluate(&rows).unwrap();
            let keep = keep.into_array(rows.num_rows()).unwrap();
            let expected = filter_record_batch(&rows.project(&output).unwrap(), keep.as_boolean()).unwrap();
            let found = scan(&spec, &splits, &request(&spec, &names, filters)).await.unwrap();
            assert!(found == expected, "encoding {index}, {names:?} where {all}");
        }
    }
}

#[tokio::test]
async fn a_filter_that_can_fail_sees_only_the_rows_before_it_left() {
    let folder = tempfile::tempdir().unwrap();
    let divisors = Int64Array::from_iter_values((0..30_000).map(|row| row % 4));
    let rows = batch([("b", Arc::new(divisors))]);
    let (spec, splits) =
        (parquet_spec(rows.schema()), [write(folder.path().join("f"), &rows, sized(30_000, 5_000))]);
    let quotient = (lit(6_i64) / col("b")).eq(lit(3_i64));
    let guarded = request(&spec, &[], vec![col("b").not_eq(lit(0_i64)), quotient.clone()]);
    assert_eq!(scan(&spec, &splits, &guarded).await.unwrap().num_rows(), 7_500);
    let unguarded = scan(&spec, &splits, &request(&spec, &[], vec![quotient])).await;
    assert_eq!(unguarded.unwrap_err().kind, ErrorKind::DivisionByZero);
}

#[tokio::test]
async fn a_far_jump_in_a_nested_column_lands_on_the_right_row() {
    let folder = tempfile::tempdir().unwrap();
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>((0..90_000).map(|row| Some([Some(row)])));
    let rows = batch([("id", Arc::new(Int32Array::from_iter_values(0..90_000))), ("list", Arc::new(lists))]);
    let (spec, split) =
        (parquet_spec(rows.schema()), write(folder.path().join("f"), &rows, sized(90_000, 4_000)));
    let some =
        request(&spec, &["list"], vec![col("id").in_list(vec![lit(5), lit(9_000), lit(88_888)], false)]);
    assert_eq!(lines(&scan(&spec, &[split], &some).await.unwrap()), ["[5]", "[9000]", "[88888]"]);
}

#[tokio::test]
async fn a_damaged_file_is_an_error_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("damaged.parquet");
    let mut random = Rng::with_seed(3);
    let rows = table(&mut random, 60);
    let (spec, splits) = (parquet_spec(rows.schema()), [write(&path, &rows, sized(60, 25))]);
    let sound = std::fs::read(&path).unwrap();
    let mut errors = 0;
    for round in 0..300 {
        let mut bytes = sound.clone();
        for _ in 0..3 {
            bytes[random.usize(..sound.len())] = random.u8(..);
        }
        let copy = folder.path().join(format!("damaged-{round}"));
        std::fs::write(&copy, bytes).unwrap();
        if let Err(error) =
            scan_all(&spec, &[Split { path: copy.display().to_string(), ..splits[0].clone() }]).await
        {
            assert!(error.message.contains("damaged-"), "{error}");
            errors += 1;
        }
    }
    assert!(errors > 50);
    std::fs::write(&path, &sound[..100]).unwrap();
    assert!(scan_all(&spec, &splits).await.unwrap_err().message.contains("cut off"));
    assert!(
        read_path(&path).await.unwrap_err().message.contains("damaged.parquet: it is not a Parquet file")
    );
    std::fs::remove_file(&path).unwrap();
    assert!(scan_all(&spec, &splits).await.unwrap_err().message.contains("damaged.parquet: no such file"));
}

#[tokio::test]
async fn a_rewritten_path_is_read_afresh() {
    let folder = tempfile::tempdir().unwrap();
    let (path, draft) = (folder.path().join("f.parquet"), folder.path().join("draft"));
    for name in ["a", "b"] {
        write(&draft, &batch([(name, Arc::new(Int32Array::from(vec![1])))]), sized(10, 10));
        std::fs::rename(&draft, &path).unwrap();
        assert_eq!(read_path(&path).await.unwrap().schema().field(0).name(), name);
    }
}

#[tokio::test]
async fn a_wrongly_stated_size_loses_no_rows() {
    let folder = tempfile::tempdir().unwrap();
    let rows = batch([("n", Arc::new(Int32Array::from_iter_values(0..100)))]);
    let (spec, file) = (parquet_spec(rows.schema()), write(folder.path().join("f"), &rows, sized(10, 10)));
    let understated = Split::whole(file.path, 200, 100);
    assert_eq!(scan_all(&spec, std::slice::from_ref(&understated)).await.unwrap(), rows);
    assert!(
        scan_all(&spec, &understated.divide(&[4, 100], 1)).await.unwrap_err().message.contains("has changed")
    );
}

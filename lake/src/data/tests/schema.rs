//! How a table's columns are found in files that were written under other schemas.

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int32Type};
use datafusion::logical_expr::{col, lit};
use linn_common::{PartitionField, Transform};

use super::*;

fn field(id: i32, name: &str, data_type: DataType) -> Field {
    with_field_id(Field::new(name, data_type, true), id)
}

fn ints(values: &[i32]) -> ArrayRef {
    Arc::new(Int32Array::from(values.to_vec()))
}

fn table(fields: Vec<Field>) -> ScanSpec {
    parquet_spec(Arc::new(Schema::new(fields)))
}

#[tokio::test]
async fn ids_survive_renaming_reordering_and_widening() {
    let folder = tempfile::tempdir().unwrap();
    let inner = StructArray::from(vec![(Arc::new(field(5, "x", DataType::Int32)), ints(&[7, 8]))]);
    let price = Decimal128Array::from(vec![150, -1]).with_precision_and_scale(4, 2).unwrap();
    let columns =
        [("a", ints(&[1, 2])), ("b", ints(&[30, 40])), ("price", Arc::new(price)), ("s", Arc::new(inner))];
    let fields =
        columns.iter().zip(1..).map(|((name, values), id)| field(id, name, values.data_type().clone()));
    let schema = Arc::new(Schema::new(fields.collect_vec()));
    let rows = RecordBatch::try_new(schema, columns.map(|(_, values)| values).into()).unwrap();
    let splits = [write(folder.path().join("f"), &rows, sized(1, 1))];
    let inner = vec![field(7, "x", DataType::Utf8View), field(5, "y", DataType::Int64)];
    let spec = table(vec![
        field(2, "a", DataType::Int64),
        field(6, "b", DataType::Int32),
        field(3, "cost", DataType::Decimal128(20, 2)),
        field(4, "s", DataType::Struct(inner.into())),
    ]);
    let all = scan_all(&spec, &splits).await.unwrap();
    assert_eq!(lines(&all), ["30|NULL|1.50|{x: NULL, y: 7}", "40|NULL|-0.01|{x: NULL, y: 8}"]);
    assert_eq!(all.schema(), engine_schema(&spec.schema));
    let filtered = request(&spec, &["cost"], vec![col("a").gt(lit(35_i64)), col("b").is_null()]);
    assert_eq!(lines(&scan(&spec, &splits, &filtered).await.unwrap()), ["-0.01"]);
    assert_eq!(count(&filtered.metrics.pruned_rows), 1);
    let wrong = scan_all(&table(vec![field(1, "a", DataType::Utf8View)]), &splits).await.unwrap_err();
    assert!(wrong.message.ends_with("column `a`: the file holds Int32, which is not Utf8View"), "{wrong}");
}

#[tokio::test]
async fn a_file_without_ids_is_read_through_the_name_mapping_and_its_partition() {
    let folder = tempfile::tempdir().unwrap();
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(5), None])]);
    let rows = batch([("old", ints(&[1])), ("dropped", ints(&[2])), ("list", Arc::new(lists))]);
    let identity = PartitionField { column: 3, transform: Transform::Identity };
    let partition = vec![PartitionValue { field: identity, value: 9.into() }];
    let splits = [Split { partition, ..write(folder.path().join("f"), &rows, sized(9, 9)) }];
    let mapped = |id, name: &str| MappedField {
        field_id: Some(id),
        names: vec!["other".into(), name.into()],
        fields: Vec::new(),
    };
    let spec = ScanSpec {
        name_mapping: vec![mapped(1, "old"), mapped(2, "dropped"), mapped(3, "list")],
        ..table(vec![
            field(1, "new", DataType::Int32),
            field(8, "dropped", DataType::Int32),
            field(3, "list", DataType::List(Arc::new(field(4, "element", DataType::Int64)))),
            field(5, "shop", DataType::Int64),
        ])
    };
    assert_eq!(lines(&scan_all(&spec, &splits).await.unwrap()), ["1|NULL|[5, NULL]|9"]);
    let elsewhere = request(&spec, &["new"], vec![col("shop").eq(lit(8_i64))]);
    assert_eq!(scan(&spec, &splits, &elsewhere).await.unwrap().num_rows(), 0);
}

#[tokio::test]
async fn files_by_path_are_united_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let kinds: DictionaryArray<Int32Type> = ["x", "x"].into_iter().collect();
    let stamps = TimestampNanosecondArray::from(vec![1_500_000]).with_timezone("+02:00");
    write(
        folder.path().join("a.parquet"),
        &batch([("n", ints(&[1, 2])), ("kind", Arc::new(kinds))]),
        sized(9, 9),
    );
    let second = batch([("at", Arc::new(stamps)), ("n", Arc::new(UInt32Array::from(vec![u32::MAX])))]);
    write(folder.path().join("b.parquet"), &second, sized(9, 9));
    std::fs::write(folder.path().join("_SUCCESS"), "").unwrap();
    let expected = ["1|x|NULL", "2|x|NULL", "4294967295|NULL|1970-01-01T00:00:00.001500Z"];
    assert_eq!(lines(&read_path(folder.path().join("*.parquet")).await.unwrap()), expected);
    let FileSet { facts, .. } = open_path(folder.path()).await.unwrap();
    assert_eq!((facts.table_rows, facts.table_files, facts.columns[2].null_share), (3, 2, Some(2.0 / 3.0)));
    assert_eq!(facts.columns[0].max, Some(4_294_967_295_i64.into()));

    write(folder.path().join("c.parquet"), &batch([("kind", ints(&[1]))]), sized(9, 9));
    assert!(read_path(folder.path()).await.unwrap_err().message.starts_with("column `kind` is Int32 in"));
    assert!(read_path(folder.path().join("*.csv")).await.unwrap_err().message.starts_with("no file matches"));
    assert!(read_path("hdfs://host/key").await.unwrap_err().message.contains("hdfs"));
}

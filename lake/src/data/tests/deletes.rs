//! Deletes and metadata columns, on delete files that the `parquet` and `roaring` crates wrote.

use arrow::array::*;
use arrow::datatypes::{DataType, Field};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool};
use datafusion::logical_expr::{col, lit};
use linn_common::ErrorKind;
use roaring::RoaringTreemap;

use super::*;

fn field(id: i32, name: &str, data_type: DataType) -> Field {
    with_field_id(Field::new(name, data_type, true), id)
}

fn with_ids(columns: Vec<(i32, &str, ArrayRef)>) -> RecordBatch {
    let fields = columns.iter().map(|(id, name, values)| field(*id, name, values.data_type().clone()));
    let schema = Arc::new(Schema::new(fields.collect_vec()));
    RecordBatch::try_new(schema, columns.into_iter().map(|(.., values)| values).collect()).unwrap()
}

fn longs(values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values))
}

fn delete_file(path: &Path, rows: &RecordBatch, kind: DeleteKind) -> DeleteFile {
    let written = write(path, rows, sized(10_000, 1000));
    DeleteFile { path: written.path, file_size: written.file_size, kind }
}

fn position_deletes(path: &Path, deletes: &[(&str, u64)]) -> DeleteFile {
    let paths = Arc::new(StringArray::from_iter_values(deletes.iter().map(|(path, _)| path)));
    let positions = longs(deletes.iter().map(|(_, position)| Some(*position as i64)));
    let rows = with_ids(vec![(2_147_483_546, "file_path", paths), (2_147_483_545, "pos", positions)]);
    delete_file(path, &rows, DeleteKind::Positions)
}

/// The blob that the Puffin specification describes, between other bytes.
fn vector(path: &Path, positions: &RoaringTreemap) -> DeleteFile {
    let mut body = vec![0xd1, 0xd3, 0x39, 0x64];
    positions.serialize_into(&mut body).unwrap();
    let (length, checksum) = ((body.len() as u32).to_be_bytes(), crc32fast::hash(&body).to_be_bytes());
    let bytes = [b"PFA1", &length[..], &body, &checksum, b"PFA1"].concat();
    std::fs::write(path, &bytes).unwrap();
    let file_size = bytes.len() as u64;
    DeleteFile { path: path.display().to_string(), file_size, kind: DeleteKind::Vector(4..file_size - 4) }
}

/// `request`, with metadata columns at the end of its output.
fn with_metadata(spec: &ScanSpec, mut request: ScanRequest, columns: &[MetadataColumn]) -> ScanRequest {
    for column in columns {
        let position = spec.schema.fields().len() + *column as usize;
        request.columns.push(ScanColumn { name: column.name().into(), position });
        request.output.push(column.name().into());
    }
    request
}

#[tokio::test]
async fn positions_count_from_the_start_of_the_file_whatever_is_pruned() {
    const ROWS: i64 = 30_000;
    let folder = tempfile::tempdir().unwrap();
    let text = |n: i64| (n % 7 != 0).then(|| format!("a text too long to be inline {n}"));
    let rows = with_ids(vec![
        (1, "n", longs((0..ROWS).map(Some))),
        (2, "kind", longs((0..ROWS).map(|n| Some(n % 3)))),
        (3, "text", Arc::new(StringArray::from_iter((0..ROWS).map(text)))),
        (4, "is_even", Arc::new(BooleanArray::from_iter((0..ROWS).map(|n| Some(n % 2 == 0))))),
    ]);
    let properties = sized(11_000, 700).set_column_dictionary_enabled("text".into(), false);
    let (whole, spec) = (write(folder.path().join("data"), &rows, properties), parquet_spec(rows.schema()));
    let mut random = fastrand::Rng::with_seed(5);
    for percent in [1, 40] {
        // The second row group is gone altogether.
        let is_deleted = |n: &u64| (11_000..22_000).contains(n) || random.u8(..100) < percent;
        let deleted: RoaringTreemap = (0..ROWS as u64).filter(is_deleted).collect();
        let third = |which: u64| deleted.iter().filter(move |n| n % 3 == which);
        let by_file = third(0).map(|n| (whole.path.as_str(), n)).chain((0..9).map(|n| ("another", n)));
        let deletes = vec![
            position_deletes(&folder.path().join(format!("positions{percent}")), &by_file.collect_vec()),
            vector(&folder.path().join(format!("vector{percent}")), &third(1).collect()),
        ];
        let split = Split { deletes, removed: third(2).collect(), ..whole.clone() };
        assert_eq!(deleted_positions(&spec.storage, &split).await.unwrap(), deleted);
        let splits = split.divide(&[4, whole.file_size / 2], 1);
        let cases: [(_, fn(_) -> _); 3] = [
            (Vec::new(), |_: i64| true),
            (vec![col("kind").eq(lit(1_i64))], |n| n % 3 == 1),
            (vec![col("n").gt(lit(25_000_i64)), col("text").is_not_null()], |n| n > 25_000 && n % 7 != 0),
        ];
        for (filters, passes) in cases {
            let asked = request(&spec, &["n", "text", "is_even"], filters);
            let found = scan(&spec, &splits, &with_metadata(&spec, asked, &[MetadataColumn::Position]))
                .await
                .unwrap();
            let live = (0..ROWS).filter(|n| passes(*n) && !deleted.contains(*n as u64));
            let expected =
                live.map(|n| format!("{n}|{}|{}|{n}", text(n).unwrap_or("NULL".into()), n % 2 == 0));
            assert_eq!(lines(&found), expected.collect_vec());
        }
        let counted = scan(&spec, &splits, &request(&spec, &[], Vec::new())).await.unwrap();
        assert_eq!(counted.num_rows() as u64, ROWS as u64 - deleted.len());
    }
}

#[tokio::test]
async fn a_filter_never_sees_a_deleted_row() {
    let folder = tempfile::tempdir().unwrap();
    let rows = with_ids(vec![(1, "n", longs([2, 0, 5].map(Some)))]);
    let split = Split { removed: [1].into(), ..write(folder.path().join("data"), &rows, sized(9, 9)) };
    let spec = parquet_spec(rows.schema());
    let divides = request(&spec, &["n"], vec![(lit(10_i64) / col("n")).gt(lit(3_i64))]);
    assert_eq!(lines(&scan(&spec, &[split], &divides).await.unwrap()), ["2"]);
}

#[tokio::test]
async fn equality_deletes_compare_null_nested_widened_and_dropped_fields() {
    let folder = tempfile::tempdir().unwrap();
    let ints = |values: &[Option<i32>]| Arc::new(Int32Array::from(values.to_vec())) as ArrayRef;
    let point = |x: &[Option<i32>], is_valid: &[bool]| {
        let members = vec![field(5, "x", DataType::Int32)];
        Arc::new(StructArray::new(members.into(), vec![ints(x)], Some(is_valid.into()))) as ArrayRef
    };
    let rows = with_ids(vec![
        (1, "id", ints(&[1, 2, 3, 4, 5].map(Some))),
        (2, "gone", ints(&[Some(10), None, Some(10), None, Some(11)])),
        (4, "at", point(&[Some(7), Some(8), None, Some(7), Some(9)], &[true, true, true, false, true])),
    ]);
    let whole = write(folder.path().join("data"), &rows, sized(2, 2));
    let at =
        DataType::Struct(vec![field(6, "y", DataType::Int32), field(5, "renamed", DataType::Int64)].into());
    let columns =
        vec![field(1, "id", DataType::Int64), field(4, "at", at), field(7, "added", DataType::Int32)];
    let spec = ScanSpec {
        former_columns: Arc::new(Schema::new(vec![field(2, "gone", DataType::Int32)])),
        defaults: vec![FieldDefault { field_id: 7, value: 42.into() }],
        ..parquet_spec(Arc::new(Schema::new(columns)))
    };
    let left_by = async |name: &str, ids: &[i32], keys| {
        let deletes =
            vec![delete_file(&folder.path().join(name), &with_ids(keys), DeleteKind::Equality(ids.into()))];
        let found =
            scan(&spec, &[Split { deletes, ..whole.clone() }], &request(&spec, &["id"], Vec::new())).await;
        found.map(|found| lines(&found).join(" "))
    };
    assert_eq!(
        left_by("widened", &[1], vec![(1, "id", ints(&[Some(2), Some(5), None]))]).await.unwrap(),
        "1 3 4"
    );
    assert_eq!(left_by("dropped", &[2], vec![(2, "gone", ints(&[None]))]).await.unwrap(), "1 3 5");
    let pairs =
        vec![(1, "id", ints(&[Some(1), Some(4), Some(5)])), (2, "gone", ints(&[Some(10), None, Some(10)]))];
    assert_eq!(left_by("pair", &[2, 1], pairs).await.unwrap(), "2 3 5");
    assert_eq!(
        left_by("nested", &[5], vec![(4, "at", point(&[Some(7)], &[true]))]).await.unwrap(),
        "2 3 4 5"
    );
    assert_eq!(
        left_by("no parent", &[5], vec![(4, "at", point(&[Some(7)], &[false]))]).await.unwrap(),
        "1 2 5"
    );
    assert_eq!(left_by("default", &[7], vec![(7, "added", ints(&[Some(42)]))]).await.unwrap(), "");
    let error = left_by("keyless", &[2], vec![(1, "id", ints(&[Some(1)]))]).await.unwrap_err();
    assert!(error.message.contains("keyless: it lacks `gone`"), "{error}");
}

#[tokio::test]
async fn a_missing_or_damaged_delete_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let rows = with_ids(vec![(1, "n", longs([1, 2].map(Some)))]);
    let (whole, spec) = (write(folder.path().join("data"), &rows, sized(9, 9)), parquet_spec(rows.schema()));
    let files = [
        (vector(&folder.path().join("vector"), &[0].into()), "wrong checksum"),
        (position_deletes(&folder.path().join("positions"), &[(&whole.path, 0)]), "not a Parquet file"),
    ];
    for (file, words) in files {
        let splits = [Split { deletes: vec![file.clone()], ..whole.clone() }];
        let mut bytes = std::fs::read(&file.path).unwrap();
        bytes.iter_mut().rev().take(9).for_each(|byte| *byte ^= 1);
        std::fs::write(&file.path, bytes).unwrap();
        let error = scan_all(&spec, &splits).await.unwrap_err();
        assert!(error.message.contains(&file.path) && error.message.contains(words), "{error}");
        std::fs::remove_file(&file.path).unwrap();
        let error = scan_all(&spec, &splits).await.unwrap_err();
        assert!(error.message.contains(&format!("{}: no such file", file.path)), "{error}");
    }
}

#[tokio::test]
async fn delete_files_count_once_against_the_memory_of_their_scan() {
    let folder = tempfile::tempdir().unwrap();
    let rows = with_ids(vec![(1, "n", longs([-1, 2].map(Some)))]);
    let keys = with_ids(vec![(1, "n", longs((0..5000).map(Some)))]);
    let deletes = vec![delete_file(&folder.path().join("keys"), &keys, DeleteKind::Equality(vec![1]))];
    let split = Split { deletes, ..write(folder.path().join("data"), &rows, sized(9, 9)) };
    let spec = parquet_spec(rows.schema());
    let within = |bytes: usize| {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(bytes));
        let deletes = HeldDeletes::new(MemoryConsumer::new("deletes").register(&pool)).into();
        (pool, ScanRequest { deletes, ..request(&spec, &["n"], Vec::new()) })
    };
    // The keys alone are 40,000 bytes, and with their table under 200,000.
    let (pool, roomy) = within(300_000);
    assert_eq!(lines(&scan(&spec, &vec![split.clone(); 9], &roomy).await.unwrap()), ["-1"; 9]);
    assert!(pool.reserved() > 40_000);
    drop(roomy);
    assert_eq!(pool.reserved(), 0);
    assert_eq!(scan(&spec, &[split], &within(40_000).1).await.unwrap_err().kind, ErrorKind::Resources);
}

#[tokio::test]
async fn row_lineage_is_stored_or_else_inherited() {
    use MetadataColumn::*;
    let folder = tempfile::tempdir().unwrap();
    let rows = with_ids(vec![
        (1, "n", longs([1, 2, 3].map(Some))),
        (2_147_483_540, "_row_id", longs([Some(7), None, Some(9)])),
        (2_147_483_539, "_last_updated_sequence_number", longs([Some(2), None, None])),
    ]);
    let plain = rows.project(&[0]).unwrap();
    let spec = parquet_spec(plain.schema());
    let asked =
        with_metadata(&spec, request(&spec, &[], Vec::new()), &[File, FileId, RowId, LastSequenceNumber]);
    let cases = [
        (&rows, Some(100), ["f|3|7|2", "f|3|101|5", "f|3|9|5"]),
        (&plain, Some(100), ["f|3|100|5", "f|3|101|5", "f|3|102|5"]),
        (&plain, None, ["f|3|NULL|NULL"; 3]),
    ];
    for (number, (rows, first_row_id, expected)) in cases.into_iter().enumerate() {
        let origin = Origin { id: 3, alias: Some("f".into()), first_row_id, sequence_number: 5 };
        let split = Split { origin, ..write(folder.path().join(number.to_string()), rows, sized(2, 1)) };
        let found = scan(&spec, &[split], &asked).await.unwrap();
        assert_eq!(lines(&found), expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn scans_that_start_together_read_a_footer_once() {
    let folder = tempfile::tempdir().unwrap();
    let rows = with_ids(vec![(1, "n", longs((0..900).map(Some)))]);
    let (split, spec) = (write(folder.path().join("data"), &rows, sized(3, 3)), parquet_spec(rows.schema()));
    let bytes = std::fs::read(&split.path).unwrap();
    let footer = u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap()) + 8;
    let asked = request(&spec, &[], Vec::new());
    let scans = (0..8).map(|_| {
        let scanner = Scanner::new(Arc::new(spec.clone()), asked.clone()).unwrap();
        tokio::spawn(scanner.read(split.clone()).try_collect::<Vec<_>>())
    });
    for scan in scans.collect_vec() {
        assert_eq!(scan.await.unwrap().unwrap().iter().map(RecordBatch::num_rows).sum::<usize>(), 900);
    }
    assert_eq!(count(&asked.metrics.bytes), u64::from(footer));
}

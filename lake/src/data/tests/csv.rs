use super::*;

async fn read(text: impl AsRef<[u8]>) -> Result<RecordBatch> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.csv"), text).unwrap();
    read_path(folder.path().join("in.csv")).await
}

fn header(rows: &RecordBatch) -> String {
    rows.schema().fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())).join(", ")
}

#[tokio::test]
async fn one_table_in_many_spellings() {
    for text in [
        "id,name\n1,\"a, \"\"b\"\"\"\n2,\n",
        "\u{feff}id,name\r\n1,\"a, \"\"b\"\"\"\r\n\r\n2,",
        "id;name\r1;a, \"b\"\r2;\r",
        "id\tname\n1\ta, \"b\"\n2\t\n\n\n",
        "id; name\n1; a, \"b\"\n2; \n",
        "sep=|\n\"id\"|\"name\"\n\"1\"|\"a, \"\"b\"\"\"\n\"2\"|\n",
        "Sales report\n\nid, name\n 1 , \"a, \"\"b\"\"\"\n2,\n",
    ] {
        let rows = read(text).await.unwrap();
        assert_eq!(header(&rows), "id Int64, name Utf8View", "{text:?}");
        assert_eq!(lines(&rows), ["1|a, \"b\"", "2|NULL"], "{text:?}");
    }
}

#[tokio::test]
async fn only_spellings_with_one_meaning_get_a_type() {
    for (values, data_type, shown) in [
        (["-1", "20"], "Int64", ["-1", "20"]),
        (["1", "2.5e1"], "Float64", ["1.0", "25.0"]),
        (["TRUE", "false"], "Boolean", ["true", "false"]),
        (["2024-02-29", "\"\""], "Date32", ["2024-02-29", "NULL"]),
        (["2024-02-29", "2024-03-01 10:30"], "Timestamp(µs)", ["2024-02-29T00:00:00", "2024-03-01T10:30:00"]),
        (["2024-03-01T10:30:00+02:00", ""], "Timestamp(µs, \"UTC\")", ["2024-03-01T08:30:00Z", "NULL"]),
        (["007", "12"], "Utf8View", ["007", "12"]),
        (["1,5", "2"], "Utf8View", ["1,5", "2"]),
        (["2023-02-29", "01/02/2024"], "Utf8View", ["2023-02-29", "01/02/2024"]),
        (["9007199254740993", "0.5"], "Utf8View", ["9007199254740993", "0.5"]),
        (["\"\"", "\"two\nlines\""], "Utf8View", ["", "two\nlines"]),
    ] {
        let rows =
            read(format!("v;n\n{};1\n{};2\n", values[0], values[1])).await.unwrap().project(&[0]).unwrap();
        assert_eq!((header(&rows), lines(&rows)), (format!("v {data_type}"), shown.map(String::from).into()));
    }
}

#[tokio::test]
async fn a_first_row_of_data_is_kept_and_names_are_made_unique() {
    let rows = read("1,a\n2,b\n").await.unwrap();
    assert_eq!(header(&rows), "column0 Int64, column1 Utf8View");
    assert_eq!(lines(&rows), ["1|a", "2|b"]);
    assert_eq!(header(&read("a,A,\n").await.unwrap()), "a Utf8View, A_1 Utf8View, column2 Utf8View");
    assert_eq!(lines(&read("n\n1\n\n3\n").await.unwrap()), ["1", "NULL", "3"]);
}

#[tokio::test]
async fn what_cannot_be_read_is_named() {
    let cases: [(&[u8], &str); 6] = [
        (b"a,b\r\n\"1\r\n\",2\r\n3\r\n", "in.csv: line 4: expected 2 fields separated by ',', but found 1"),
        (b"a,b\n1,2\n3,\"open\n4,5\n", "in.csv: line 3: a quote is never closed"),
        (b"a,b\n1,\"x\"y\n", "in.csv: line 2: text follows a closing quote"),
        (b"a,b\n1,caf\xe9\n", "in.csv: line 2: the text is not UTF-8"),
        (b"\xff\xfea\0,\0b\0", "in.csv: it is UTF-16 text"),
        (b"", "in.csv: it is empty"),
    ];
    for (text, expected) in cases {
        let error = read(text).await.unwrap_err();
        assert!(error.message.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_field_that_does_not_fit_its_type_gives_line_and_column() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("in.csv");
    std::fs::write(&path, "a,b\n1,2\n3,4\n").unwrap();
    let files = FileSet::open(vec![path.display().to_string()]).await.unwrap();
    std::fs::write(&path, "a,b\n1,2\n3,x\n").unwrap();
    let error = scan_all(&files.spec, &files.splits).await.unwrap_err();
    assert!(error.message.contains("in.csv: line 3: column `b`: \"x\" is not an integer"), "{error}");
}

#[tokio::test]
async fn a_long_file_is_split_between_rows_and_never_inside_quotes() {
    let folder = tempfile::tempdir().unwrap();
    let note = "1,not a row\n".repeat(80);
    let text: String = (0..9_000).map(|id| format!("{id},\"{note}\"\n")).collect();
    std::fs::write(folder.path().join("a.csv"), format!("id,note\n{text}")).unwrap();
    std::fs::write(folder.path().join("b.csv"), "extra;ID\nx;9000\n").unwrap();
    let files = FileSet::open(list_files(folder.path().to_str().unwrap()).await.unwrap()).await.unwrap();
    assert_eq!((files.splits.len(), files.facts.table_rows), (3, 9_001));
    let ids = scan(&files.spec, &files.splits, &request(&files.spec, &["id"], Vec::new())).await.unwrap();
    assert_eq!(lines(&ids), (0..=9_000).map(|id| id.to_string()).collect_vec());
}

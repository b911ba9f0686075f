use std::io::Write;

use super::*;

async fn read(text: impl AsRef<[u8]>) -> Result<RecordBatch> {
    read_file("in.csv", text, &[]).await
}

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn one_table_in_many_spellings() {
    let clean = "id,name\n1,\"é, \"\"b\"\"\"\n2,\n";
    let texts = [
        clean,
        "\u{feff}id,name\r\n1,\"é, \"\"b\"\"\"\r\n\r\n2,",
        "id;name\r1;é, \"b\"\r;\r2;\r",
        "id\tname\n1\té, \"b\"\n2\t\n\n\n",
        "id; name\n1; é, \"b\"\n2; \n",
        "sep=|\n\"id\"|\"name\"\n\"1\"|\"é, \"\"b\"\"\"\n\"2\"|\n",
        "Sales report\n\nid, name\n 1 , \"é, \"\"b\"\"\"\n2,\n",
        "Sales report,\n,\nid,name\n1,\"é, \"\"b\"\"\"\n2,\n,\n",
        "id,name,,\n1,\"é, \"\"b\"\"\",,\n2,,,\n",
    ];
    let utf16 = |bytes: fn(u16) -> [u8; 2], mark: &str| {
        format!("{mark}{clean}").encode_utf16().flat_map(bytes).collect_vec()
    };
    let encoded = [
        utf16(u16::to_le_bytes, "\u{feff}"),
        utf16(u16::to_be_bytes, "\u{feff}"),
        utf16(u16::to_le_bytes, ""),
        clean.chars().map(|c| c as u8).collect(),
        [gzip(&clean.as_bytes()[..9]), gzip(&clean.as_bytes()[9..])].concat(),
        gzip(&utf16(u16::to_le_bytes, "\u{feff}")),
        zstd::encode_all(clean.as_bytes(), 1).unwrap(),
    ];
    for text in texts.map(|text| text.as_bytes().to_vec()).into_iter().chain(encoded) {
        let (shown, rows) = (String::from_utf8_lossy(&text), read(&text).await.unwrap());
        assert_eq!(header(&rows), "id Int64, name Utf8View", "{shown:?}");
        assert_eq!(lines(&rows), ["1|é, \"b\"", "2|NULL"], "{shown:?}");
    }
}

#[tokio::test]
async fn only_spellings_with_one_meaning_get_a_type() {
    let dates = ["2024-02-29", "2024-03-01"];
    for (values, data_type, shown) in [
        (["-1", "20"], "Int64", ["-1", "20"]),
        (["1", "2.5e1"], "Float64", ["1.0", "25.0"]),
        (["1,5", "2.000"], "Float64", ["1.5", "2000.0"]),
        (["1,234.5", "2,000"], "Float64", ["1234.5", "2000.0"]),
        (["TRUE", "false"], "Boolean", ["true", "false"]),
        (["2024-02-29", "\"\""], "Date32", ["2024-02-29", "NULL"]),
        (["29/02/2024", "01/03/2024"], "Date32", dates),
        (["2/29/24", "3/1/24"], "Date32", dates),
        (["29.02.2024", "1.3.2024"], "Date32", dates),
        (["29-Feb-24", "March 1, 2024"], "Date32", dates),
        (["2024/02/29", "1 Mar 2024"], "Date32", dates),
        (["2024-02-29", "2024-03-01 10:30"], "Timestamp(µs)", ["2024-02-29T00:00:00", "2024-03-01T10:30:00"]),
        (
            ["2/29/2024 12:05 AM", "3/1/2024 1:00:01.5 PM"],
            "Timestamp(µs)",
            ["2024-02-29T00:05:00", "2024-03-01T13:00:01.500"],
        ),
        (["2024-03-01T10:30:00+02:00", ""], "Timestamp(µs, \"UTC\")", ["2024-03-01T08:30:00Z", "NULL"]),
        (["007", "12"], "Utf8View", ["007", "12"]),
        (["1.2.10", "1.3.11"], "Utf8View", ["1.2.10", "1.3.11"]),
        (["192.168.100.200", "10.100.100.100"], "Utf8View", ["192.168.100.200", "10.100.100.100"]),
        (["2023-02-29", "01/02/2024"], "Utf8View", ["2023-02-29", "01/02/2024"]),
        (["13/01/2024", "01/13/2024"], "Utf8View", ["13/01/2024", "01/13/2024"]),
        (["9007199254740993", "0.5"], "Utf8View", ["9007199254740993", "0.5"]),
        (["\"\"", "\"two\nlines\""], "Utf8View", ["", "two\nlines"]),
    ] {
        let rows =
            read(format!("v;n\n{};1\n{};2\n", values[0], values[1])).await.unwrap().project(&[0]).unwrap();
        assert_eq!((header(&rows), lines(&rows)), (format!("v {data_type}"), shown.map(String::from).into()));
    }
}

#[tokio::test]
async fn an_ambiguous_value_is_settled_by_an_option_or_another_column() {
    let dates = "n,day\n1,01/02/03\n";
    assert_refused(
        read(dates).await,
        "line 2: column 2 (`day`): \"01/02/03\" could be more than one date; say which with date_order",
    );
    for (order, expected) in [("dmy", "1|2003-02-01"), ("mdy", "1|2003-01-02"), ("ymd", "1|2001-02-03")] {
        assert_eq!(lines(&read_file("in.csv", dates, &[("date_order", order)]).await.unwrap()), [expected]);
    }
    assert_eq!(lines(&read("a,b\n01/02/2003,25/12/2003\n").await.unwrap()), ["2003-02-01|2003-12-25"]);

    assert_refused(read("a;b\n1.234;x\n").await, "decimal => '.' or decimal => ','");
    assert_eq!(lines(&read_file("in.csv", "a;b\n1.234;x\n", &[("decimal", ",")]).await.unwrap()), ["1234|x"]);
    assert_eq!(lines(&read("a;b\n1.234;0,5\n").await.unwrap()), ["1234|0.5"]);
    assert_eq!(lines(&read("a,b\n1.234,\"1,2\"\n").await.unwrap()), ["1.234|1,2"]);
}

#[tokio::test]
async fn options_override_what_would_be_found() {
    let options = [
        ("skip", "1"),
        ("header", "false"),
        ("escape", "\\"),
        ("null", "NA"),
        ("types", "column0 decimal(20, 2), column2 string"),
    ];
    let text = "a,b,c\n123456789012345678.25,\"say \\\"x\\\"\",1.50\nNA,\"NA\",NA\n";
    assert_eq!(
        lines(&read_file("in.csv", text, &options).await.unwrap()),
        ["123456789012345678.25|say \"x\"|1.50", "NULL|NA|NULL"]
    );
    assert_eq!(read_file("in.csv", "a,b\n,\n1,2\n", &[("empty_rows", "true")]).await.unwrap().num_rows(), 2);
    assert_refused(read_file("in.csv", text, &[("delimeter", ";")]).await, "`delimiter`");
    assert_refused(read_file("in.csv", "price\n1\n", &[("types", "prise int")]).await, "`price`");
    assert_refused(read_file("in.json", "{}", &[("header", "true")]).await, "does not apply to json");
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
    let long = (0..2000).map(|n| format!("{n},x\n")).join("");
    let cut = |bytes: Vec<u8>| bytes[..bytes.len() - 20].to_vec();
    let cases: [(&[u8], &str); 8] = [
        (
            b"a,b\r\n\"1\r\n\",2\r\n3\r\n",
            "in.csv: line 4: column 2: expected 2 fields separated by ',', but found 1",
        ),
        (b"a,b\n1,2\n3,\"open\n4,5\n", "in.csv: line 3: column 2: a quote is never closed"),
        (b"a,b\n1,\"x\"y\n", "in.csv: line 2: column 2: text follows a closing quote"),
        (b"a,b\n1,caf\xc3\xa9\n2,caf\xe9\n", "in.csv: line 3: column 2 (`b`): it is not in the encoding"),
        (b"PK\x03\x04\x14\0", "in.csv: it is a workbook"),
        (b"", "in.csv: it is empty"),
        (&cut(gzip(long.as_bytes())), "in.csv: the file is damaged"),
        (&cut(zstd::encode_all(long.as_bytes(), 1).unwrap()), "in.csv: the file is damaged"),
    ];
    for (text, expected) in cases {
        assert_refused(read(text).await, expected);
    }
}

#[tokio::test]
async fn a_value_that_the_sampled_type_would_change_gives_line_and_column() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("in.csv");
    std::fs::write(&path, "a,b\n1,2\n3,400\n").unwrap();
    let files = open_path(&path).await.unwrap();
    std::fs::write(&path, "a,b\n1,2\n3,007\n").unwrap();
    assert_refused(
        scan_all(&files.spec, &files.splits).await,
        "in.csv: line 3: column 2 (`b`): \"007\" is not an integer",
    );
}

#[tokio::test]
async fn a_long_file_is_split_between_rows_and_never_inside_quotes() {
    let folder = tempfile::tempdir().unwrap();
    let note = "1,looks like a row\n".repeat(200);
    let text: String = (0..7_000).map(|id| format!("{id},\"{note}\"\n")).collect();
    std::fs::write(folder.path().join("a.csv"), format!("id,note\n{text}")).unwrap();
    std::fs::write(folder.path().join("b.csv"), "extra;ID\nx;7000\n").unwrap();
    let files = open_path(folder.path()).await.unwrap();
    assert!(files.splits.len() > 2, "{:?}", files.splits);
    let ids = scan(&files.spec, &files.splits, &request(&files.spec, &["id"], Vec::new())).await.unwrap();
    assert_eq!(lines(&ids), (0..=7_000).map(|id| id.to_string()).collect_vec());
}

#[tokio::test]
async fn random_bytes_give_rows_or_an_error_and_never_a_panic() {
    let pieces: [&[u8]; 18] = [
        b",",
        b";",
        b"\"",
        b"\n",
        b"\r",
        b" ",
        b"1",
        b"02",
        b"2024",
        b"/",
        b".",
        b":",
        b"-",
        b"a",
        b"pm",
        b"\xc3\xa9",
        b"\xff",
        b"\\",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..400 {
        let text =
            (0..random.usize(..30)).flat_map(|_| pieces[random.usize(..pieces.len())]).copied().collect_vec();
        if let Err(error) = read(&text).await {
            let is_ours =
                ["line ", "it is empty", "it is not all"].iter().any(|words| error.message.contains(words));
            assert!(is_ours, "{:?}: {error}", String::from_utf8_lossy(&text));
        }
    }
}

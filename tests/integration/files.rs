//! Users' own files: loading them, and writing them with `COPY`.

use std::fs;

use linn_tests::Server;

use crate::LINN;

const CLEAN: &str = "zip,town,opened,sales\n01067,\"Köln, \"\"Mitte\"\"\",2024-02-29,1234.5\n80331,\"two\nlines\",2024-03-01,\n";
const ROWS: [&str; 2] = ["01067 Köln, \"Mitte\" 2024-02-29 1234.5", "80331 two\nlines 2024-03-01 NULL"];

#[test]
fn a_file_from_a_spreadsheet_loads_to_the_same_table_as_a_clean_one() {
    let server = Server::start(LINN, 2);
    let client = server.connect();
    let german = "Filialen 2024;;;\r\n;;;\r\nzip;town;opened;sales\r\n\
        01067;\"Köln, \"\"Mitte\"\"\";29.02.2024;1.234,5\r\n;;;\r\n80331;\"two\nlines\";01.03.2024;\r\n";
    let american = "\u{feff}zip\ttown\topened\tsales\r\n\
        01067\t\"Köln, \"\"Mitte\"\"\"\t2/29/24\t1,234.5\r\n80331\t\"two\nlines\"\t3/1/24\t\r\n";
    let files: [(&str, Vec<u8>); 3] = [
        ("clean.csv", CLEAN.into()),
        ("windows-1252.csv", german.chars().map(|c| c as u8).collect()),
        ("utf-16.txt", american.encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ];
    for (name, bytes) in files {
        fs::write(server.folder().join(name), bytes).unwrap();
        client.run(&format!("CREATE OR REPLACE TABLE t AS SELECT * FROM '{name}'"));
        assert_eq!(client.rows("SELECT * FROM t ORDER BY zip"), ROWS, "{name}");
        client.run("TRUNCATE TABLE t");
        client.run(&format!("COPY t FROM '{name}'"));
        assert_eq!(client.rows("SELECT * FROM t ORDER BY zip"), ROWS, "{name}");
    }
}

#[test]
fn a_load_that_meets_a_bad_or_ambiguous_row_names_it_and_changes_nothing() {
    let server = Server::start(LINN, 2);
    let client = server.connect();
    client.run("CREATE TABLE t (n int NOT NULL, day date)");
    fs::write(server.folder().join("a.csv"), "n,day\n1,2024-01-31\n").unwrap();
    for (text, expected) in [
        ("n,day\n2,01/02/03\n", "b.csv: line 2: column 2 (`day`): \"01/02/03\" could be more than one date"),
        ("n,day\n2,\n3000000000,\n", "b.csv: line 3: column 1 (`n`)"),
        ("n,day\n2,\n,2024-01-31\n", "b.csv: line 3: column 1 (`n`)"),
        ("n,dya\n2,\n", "`dya`"),
    ] {
        fs::write(server.folder().join("b.csv"), text).unwrap();
        let error = client.error("COPY t FROM '*.csv'");
        assert!(error.message().contains(expected), "{error}");
        assert_eq!(client.number("SELECT count(*) FROM t"), 0);
    }
    fs::write(server.folder().join("b.csv"), "day,n\n01/02/03,2\n").unwrap();
    client.run("COPY t FROM '*.csv' (date_order 'dmy')");
    assert_eq!(client.rows("SELECT * FROM t ORDER BY n"), ["1 2024-01-31", "2 2003-02-01"]);
}

#[test]
fn copy_writes_whole_files_or_none() {
    let server = Server::start(LINN, 2);
    let client = server.connect();
    client.run("COPY (SELECT i, 'a;b' AS s FROM generate_series(1, 2) g(i) ORDER BY i DESC) TO 'out.csv' (delimiter ';')");
    let written = || fs::read_to_string(server.folder().join("out.csv")).unwrap();
    assert_eq!(written(), "i;s\n2;\"a;b\"\n1;\"a;b\"\n");

    let failing = "(SELECT 1 / (50000 - i) AS q FROM generate_series(1, 50000) g(i))";
    for path in ["out.csv", "parts/"] {
        assert!(client.error(&format!("COPY {failing} TO '{path}'")).message().contains("zero"));
    }
    assert_eq!(written(), "i;s\n2;\"a;b\"\n1;\"a;b\"\n");
    assert_eq!(server.folder().join("parts").read_dir().into_iter().flatten().count(), 0);

    let numbers =
        "COPY (SELECT i FROM generate_series(1, 50000) g(i)) TO 'parts/' (format json, compression gzip)";
    client.run(numbers);
    assert_eq!(client.rows("SELECT count(*), sum(i) FROM 'parts'"), ["50000 1250025000"]);
    assert!(client.error(numbers).message().contains("not empty"));
}

//! What writes and answers from metadata cost and show. Which rows they leave is for `tests/cases`.

use linn_tests::{Client, Server};

use crate::LINN;

const MERGE: &str = "MERGE INTO t USING s ON t.k = s.k \
    WHEN MATCHED THEN UPDATE SET v = t.v + s.v WHEN NOT MATCHED THEN INSERT *";

fn scanned_files(client: &Client, sql: &str, expected: &str) -> String {
    assert_eq!(client.rows(sql), [expected], "{sql}");
    client.recorded(sql, "scanned_files")
}

#[test]
fn a_merge_on_the_bucket_key_moves_no_row_in_either_mode() {
    let server = Server::start(LINN, 2);
    let client = server.connect();
    client.run(
        "CREATE TABLE s PARTITIONED BY (bucket(8, k)) AS SELECT i * 3 AS k, 1 AS v FROM range(2000) r(i)",
    );
    client.run("SET linn.join_strategy = 'colocated'");
    for mode in ["copy-on-write", "merge-on-read"] {
        client.run(&format!(
            "CREATE OR REPLACE TABLE t PARTITIONED BY (bucket(8, k)) TBLPROPERTIES ('write.merge.mode' = '{mode}') \
             AS SELECT i AS k, 10 AS v FROM range(3000) r(i)"
        ));
        let plan = client.explain(MERGE);
        assert!(plan.contains("Merge into lake.default.t") && plan.contains("strategy=colocated"), "{plan}");
        assert_eq!(client.number("SELECT sum(v) FROM t"), 30_000, "EXPLAIN must not write");
        assert_eq!(client.update(MERGE).unwrap(), 2000);
        assert_eq!(client.recorded(MERGE, "shuffled_bytes, executor_tasks > 0"), "0 true", "{mode}");
        assert_eq!(client.rows("SELECT count(*), sum(v) FROM t"), ["4000 32000"]);
    }
}

#[test]
fn metadata_answers_only_what_it_knows_exactly() {
    let server = Server::start(LINN, 0);
    let client = server.connect();
    client.run(
        "CREATE TABLE t (p int, n bigint, x double, s string) PARTITIONED BY (p) \
         TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')",
    );
    let long = "z".repeat(40);
    client
        .run(&format!("INSERT INTO t VALUES (1, 5, 1.5, 'a'), (1, NULL, 'NaN', '{long}'), (2, -7, -2, 'b')"));
    let totals = "SELECT count(*), count(n), min(n), max(n) FROM t";
    assert_eq!(scanned_files(&client, totals, "3 2 -7 5"), "0");
    assert!(client.explain(totals).contains("the metadata of lake.default.t answers"));
    assert_eq!(scanned_files(&client, "SELECT count(*), min(n) FROM t WHERE p = 1", "2 5"), "0");
    assert_eq!(scanned_files(&client, "SELECT count(*) FROM t WHERE n > 0", "1"), "1");
    assert_eq!(client.rows("SELECT min(x) = -2, isnan(max(x)) FROM t"), ["true true"]);
    assert_eq!(client.rows("SELECT max(s) FROM t"), [long]);

    // The same text again, so a kept plan would give the old answer.
    client.run("INSERT INTO t VALUES (2, 9, 0, 'c'), (2, 8, 0, 'c')");
    assert_eq!(scanned_files(&client, totals, "5 4 -7 9"), "0");
    client.run("DELETE FROM t WHERE n = 9");
    assert_ne!(scanned_files(&client, totals, "4 3 -7 8"), "0");
    assert_eq!(client.number("SELECT count(*) FROM t"), 4);

    let whole = "DELETE FROM t WHERE p = 1";
    assert!(client.explain(whole).contains("only metadata changes"));
    assert_eq!(client.update(whole).unwrap(), 2);
    assert_eq!(client.recorded(whole, "scanned_files"), "0");
    let analyzed = client.rows("EXPLAIN ANALYZE UPDATE t SET n = 0 WHERE n = 8").join("\n");
    assert!(
        analyzed.contains("Update lake.default.t") && analyzed.contains("Committed: rows=1"),
        "{analyzed}"
    );
    assert_eq!(client.rows(totals), ["2 2 -7 0"]);
}

#[test]
fn copy_writes_rows_in_the_order_asked_for_and_loads_them_by_name() {
    let server = Server::start(LINN, 2);
    let client = server.connect();
    client
        .run("CREATE TABLE t PARTITIONED BY (bucket(4, k)) AS SELECT i AS k, -i AS v FROM range(5000) r(i)");
    client.run("SET linn.join_strategy = 'repartition'");
    assert_eq!(client.update("COPY (SELECT k FROM t ORDER BY v) TO 'out.csv'").unwrap(), 5000);
    let expected: String = (0..5000).rev().map(|k| format!("{k}\n")).collect();
    assert_eq!(std::fs::read_to_string(server.folder().join("out.csv")).unwrap(), format!("k\n{expected}"));

    client.run("CREATE TABLE u (note string DEFAULT 'none', k int) TBLPROPERTIES ('format-version' = '3')");
    assert_eq!(client.update("COPY u FROM 'out.csv'").unwrap(), 5000);
    assert_eq!(client.rows("SELECT note, sum(k) FROM u GROUP BY note"), [format!("none {}", 4999 * 2500)]);
    client.run("COPY u TO 'out.parquet'");
    assert!(
        client.error("COPY u (k) FROM 'out.parquet'").message().contains("`note`, which is not among those")
    );
}

#[test]
fn a_change_touches_only_the_files_that_lose_a_row() {
    let server = Server::start(LINN, 0);
    let client = server.connect();
    let files = || client.rows("SELECT file_path FROM t.files WHERE content = 0");
    for (mode, version, replaced, deletes) in [
        ("copy-on-write", 2, 1, vec![]),
        ("merge-on-read", 2, 0, vec!["PARQUET 2"]),
        ("merge-on-read", 3, 0, vec!["PUFFIN 2"]),
    ] {
        client.run(&format!(
            "CREATE OR REPLACE TABLE t (k int, v int) TBLPROPERTIES ('format-version' = '{version}', \
             'write.merge.mode' = '{mode}', 'write.delete.mode' = '{mode}')"
        ));
        // The files' bounds overlap, so none of them can be pruned.
        for rest in 0..3 {
            client.run(&format!("INSERT INTO t SELECT i * 3 + {rest}, 0 FROM range(100) r(i)"));
        }
        let before = files();
        assert_eq!(client.update("DELETE FROM t WHERE k = 150").unwrap(), 1);
        // The row with 151 is matched, but takes no clause.
        let merge = "MERGE INTO t USING (VALUES (151), (153)) s(k) ON t.k = s.k \
            WHEN MATCHED AND s.k % 3 = 0 THEN UPDATE SET v = 1";
        assert_eq!(client.update(merge).unwrap(), 1);
        let after = files();
        assert_eq!(before.iter().filter(|file| !after.contains(file)).count(), replaced, "{mode}");
        assert_eq!(after.len(), 4 - replaced, "{mode}");
        assert_eq!(client.rows("SELECT file_format, record_count FROM t.files WHERE content > 0"), deletes);
        assert_eq!(client.rows("SELECT count(*), sum(v) FROM t"), ["299 1"]);
    }
}

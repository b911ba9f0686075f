//! Writes, pruning, the plan cache and what `system.queries` says about them.

use linn_tests::{Client, Server};

use crate::LINN;

#[test]
fn concurrent_inserts_all_land() {
    let server = Server::start(LINN, 2);
    server.connect().run("CREATE TABLE t (writer int, n int) PARTITIONED BY (bucket(2, n))");
    std::thread::scope(|scope| {
        for writer in 0..6 {
            let client = server.connect();
            scope.spawn(move || {
                (1..=4).for_each(|n| drop(client.run(&format!("INSERT INTO t VALUES ({writer}, {n})"))))
            });
        }
    });
    assert_eq!(server.connect().rows("SELECT count(*), count(DISTINCT writer), sum(n) FROM t"), ["24 6 60"]);
}

#[test]
fn a_self_join_reads_one_snapshot_while_others_write() {
    let server = Server::start(LINN, 0);
    let (reader, writer) = (server.connect(), server.connect());
    reader.update("CREATE TABLE t (a int); CREATE VIEW v AS SELECT * FROM t").unwrap();
    let writing =
        std::thread::spawn(move || (0..20).for_each(|_| drop(writer.run("INSERT INTO t VALUES (1)"))));
    while !writing.is_finished() {
        assert_eq!(
            reader.number("SELECT (SELECT count(*) FROM lake.default.T) - (SELECT count(*) FROM v)"),
            0
        );
    }
    writing.join().unwrap();
}

#[test]
fn a_failed_write_changes_nothing_and_leaves_no_file() {
    for executors in [0, 2] {
        let server = Server::start(LINN, executors);
        let client = server.connect();
        let options =
            "PARTITIONED BY (bucket(4, i)) TBLPROPERTIES ('write.target-file-size-bytes' = '20000')";
        client.run(&format!(
            "CREATE TABLE t {options} AS SELECT CAST(1 AS bigint) AS i, CAST(1 AS bigint) AS q"
        ));
        let before = server.warehouse_files("");
        let failing = "SELECT i, 100 / (i - 299999) AS q FROM generate_series(1, 300000) AS s(i)";
        for sql in [format!("INSERT INTO t {failing}"), format!("CREATE TABLE u {options} AS {failing}")] {
            let error = client.error(&sql);
            assert!(
                error.message().contains("by zero") && error.message().contains("Nothing was committed"),
                "{error}"
            );
            assert_eq!(server.warehouse_files(""), before);
        }
        assert_eq!(client.rows("SHOW TABLES"), ["default t table"]);
        assert_eq!(client.rows("SELECT * FROM t"), ["1 1"]);
    }
}

#[test]
fn a_scan_opens_only_the_files_that_can_match() {
    let server = Server::start(LINN, 0);
    let client = server.connect();
    client.run("CREATE TABLE t (shop int, n bigint) PARTITIONED BY (shop)");
    // Three commits of four partitions: twelve files.
    for first in [0, 100, 200] {
        client.run(&format!(
            "INSERT INTO t SELECT i % 4, i FROM generate_series({first}, {first} + 99) AS s(i)"
        ));
    }
    for (condition, files, sum) in [
        ("true", 12, "44850"),
        ("shop = 1", 3, "11175"),
        ("n >= 200", 4, "24950"),
        ("shop = 1 AND n < 100", 1, "1225"),
        ("n > 999", 0, "NULL"),
    ] {
        let sql = format!("SELECT sum(n) FROM t WHERE {condition}");
        assert_eq!(client.rows(&sql), [sum], "{sql}");
        assert_eq!(
            client.recorded(&sql, "scanned_files, scanned_bytes > 0"),
            format!("{files} {}", files > 0),
            "{sql}"
        );
    }
}

#[test]
fn system_queries_tells_what_a_statement_did() {
    let server = Server::start(LINN, 2);
    let client = server.connect();
    let create =
        "CREATE TABLE t PARTITIONED BY (bucket(4, i)) AS SELECT i FROM generate_series(1, 5000) AS s(i)";
    client.run(create);
    assert_eq!(client.recorded(create, "state, error, result_rows"), "finished NULL 5000");
    let times = "planning_ms > 0 AND elapsed_ms >= planning_ms AND started_at <= now()";
    let join = "SELECT a.i FROM t a JOIN t b ON a.i = b.i";
    for (strategy, shuffles) in [("repartition", true), ("colocated", false)] {
        client.run(&format!("SET linn.join_strategy = '{strategy}'"));
        client.run(join);
        let figures =
            client.recorded(join, &format!("result_rows, executor_tasks > 0, shuffled_bytes > 0, {times}"));
        assert_eq!(figures, format!("5000 true {shuffles} true"), "{strategy}");
    }
    client.run("SELECT 1");
    assert_eq!(client.recorded("SELECT 1", "executor_tasks"), "0");
}

#[test]
fn explain_runs_a_write_only_with_analyze() {
    let server = Server::start(LINN, 0);
    let client = server.connect();
    client.run("EXPLAIN CREATE TABLE t AS SELECT 1 AS a");
    assert!(client.rows("SHOW TABLES").is_empty());
    client.run("EXPLAIN ANALYZE CREATE TABLE t AS SELECT 1 AS a");
    client.run("EXPLAIN INSERT INTO t VALUES (2)");
    client.run("EXPLAIN ANALYZE INSERT INTO t VALUES (3)");
    assert_eq!(client.rows("SELECT a FROM t ORDER BY a"), ["1", "3"]);
    assert!(client.explain("ANALYZE SELECT * FROM t").contains("Total: "));
}

#[test]
fn show_create_makes_the_same_table_again() {
    let server = Server::start(LINN, 0);
    let client = server.connect();
    client.run(
        r#"CREATE TABLE t ("select" bigint NOT NULL COMMENT 'it''s the key', "a ""b""" decimal(9,2), at timestamptz,
             s struct<"x y": int, "from": date>)
           PARTITIONED BY (bucket(4, "select"), days(at)) TBLPROPERTIES ('owner' = 'o''brien')"#,
    );
    client.run("ALTER TABLE t WRITE ORDERED BY at DESC");
    let (statement, columns) = (client.rows("SHOW CREATE TABLE t"), client.rows("DESCRIBE t"));
    assert_eq!(columns[0], "select bigint false bucket(4, select) it's the key");
    client.run("DROP TABLE t");
    client.update(&statement[0]).unwrap();
    assert_eq!((client.rows("SHOW CREATE TABLE t"), client.rows("DESCRIBE t")), (statement, columns));
}

/// The rows, and whether the plan came from the cache.
fn run(client: &Client, sql: &str) -> (String, bool) {
    (client.rows(sql).join(", "), client.recorded(sql, "plan_cached") == "true")
}

#[test]
fn a_cached_plan_serves_every_session_and_sees_new_rows() {
    let server = Server::start(LINN, 0);
    let (client, other) = (server.connect(), server.connect());
    client.run("CREATE TABLE t (shop int, n int) PARTITIONED BY (shop)");
    let sql = "SELECT sum(n) FROM t WHERE shop = 1";
    assert_eq!(run(&client, sql), ("NULL".into(), false));
    client.run("INSERT INTO t VALUES (1, 5), (2, 6)");
    assert_eq!(run(&other, "SELECT sum(n)\n  FROM t /* again */ WHERE shop = 1"), ("5".into(), true));
    other.run("SET linn.plan_cache = false");
    assert_eq!(run(&other, sql), ("5".into(), false));

    let clock = "SELECT count(*) FROM t WHERE now() > TIMESTAMP '2000-01-01 00:00:00'";
    assert_eq!([run(&client, clock), run(&client, clock)], [("2".into(), false), ("2".into(), false)]);
}

#[test]
fn a_cached_plan_is_not_used_once_what_it_rests_on_has_changed() {
    let server = Server::start(LINN, 0);
    let client = server.connect();
    client.update("CREATE TABLE t AS SELECT 1 AS n; CREATE VIEW v AS SELECT n FROM t").unwrap();
    let sql = "SELECT max(abs(n)) FROM v";
    for (change, answer) in [
        ("SELECT 1", "1"),
        ("CREATE OR REPLACE VIEW v AS SELECT n + 1 AS n FROM t", "2"),
        ("DROP TABLE t; CREATE TABLE t AS SELECT 'x' AS s, 10 AS n", "11"),
        ("ANALYZE TABLE t", "11"),
        ("INSERT INTO t SELECT 'y', i FROM generate_series(1, 50000) AS s(i)", "50001"),
        ("SET linn.branch_and_bound = false", "50001"),
        ("SET TIME ZONE '+02:00'", "50001"),
        ("CREATE NAMESPACE n; USE n; CREATE TABLE v AS SELECT 7 AS n", "7"),
    ] {
        client.update(change).unwrap();
        assert_eq!(
            [run(&client, sql), run(&client, sql)],
            [(answer.into(), false), (answer.into(), true)],
            "{change}"
        );
    }
    let _executor = server.add_executor(&["--threads", "3"]);
    assert_eq!(run(&client, sql), ("7".into(), false));
}

#[test]
fn a_cached_colocated_join_is_planned_again_when_the_layout_changes() {
    let server = Server::start(LINN, 2);
    let client = server.connect();
    let setup =
        "CREATE TABLE t PARTITIONED BY (bucket(4, i)) AS SELECT i FROM generate_series(1, 100) AS s(i);
                 SET linn.join_strategy = 'colocated';
                 ALTER TABLE t REPLACE PARTITION FIELD bucket(4, i) WITH bucket(3, i)";
    client.update(setup).unwrap();
    let sql = "SELECT count(*) FROM t a JOIN t b ON a.i = b.i";
    assert_eq!([run(&client, sql), run(&client, sql)], [("100".into(), false), ("100".into(), true)]);
    client.run("INSERT INTO t SELECT i FROM t");
    assert_eq!(run(&client, sql).0, "400");
}

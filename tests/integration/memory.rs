//! Queries that outgrow the memory of their executors.

use linn_tests::{Client, Server, wait_until};

use crate::LINN;

const ROWS: i64 = 300_000;

/// Its table `t` has `i` from 1 to [`ROWS`], and `s`, which is `i` in 60 digits.
fn cramped(memory: &str, flags: &[&str]) -> (Server, Client) {
    let server = Server::start_with(LINN, 2, &[&["--memory", memory], flags].concat());
    let client = server.connect();
    client.run(&format!(
        "CREATE TABLE t AS SELECT i, lpad(CAST(i AS string), 60, '0') AS s FROM generate_series(1, {ROWS}) g(i)"
    ));
    (server, client)
}

#[track_caller]
fn assert_spills(client: &Client, sql: &str, expected: &str) {
    assert_eq!(client.rows(sql), [expected], "{sql}");
    assert_ne!(client.recorded(sql, "spilled_bytes"), "0", "{sql}");
}

fn wait_until_all_is_given_back(client: &Client) {
    let held = "SELECT sum(reserved_bytes) + sum(spill_bytes) FROM system.executors";
    wait_until("the executors hold no memory or disk", || client.number(held) == 0);
}

#[test]
fn joins_spill_under_each_strategy_and_when_one_key_has_all_the_rows() {
    let (_server, client) = cramped("16MiB", &[]);
    let join = "SELECT count(*), sum(b.i), count(DISTINCT b.i % 10) FROM t a JOIN t b ON a.s = b.s";
    for strategy in ["broadcast", "repartition"] {
        client.run(&format!("SET linn.join_strategy = '{strategy}'"));
        assert_spills(&client, join, &format!("{ROWS} {} 10", ROWS * (ROWS + 1) / 2));
    }
    // Every row of `a` has the key 0 and every row of `b` the key 1, but for one of each.
    let skewed = format!(
        "SELECT count(*), count(a.s), count(b.s), max(length(a.s) + length(b.s)) FROM t a FULL JOIN t b \
         ON a.i / {ROWS} * 2 = b.i / {ROWS} + 1"
    );
    assert_spills(&client, &skewed, &format!("{} {ROWS} {ROWS} 120", 2 * ROWS - 1));
    wait_until_all_is_given_back(&client);
}

#[test]
fn a_window_partition_that_does_not_fit_is_read_from_disk() {
    let (_server, client) = cramped("32MiB", &[]);
    let sql = format!(
        "SELECT count(*) FROM (SELECT i, s, sum(i) OVER w AS rest, last_value(s) OVER w AS last FROM t \
         WINDOW w AS (ORDER BY s ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)) \
         WHERE rest = (i + {ROWS}) * ({ROWS} - i + 1) / 2 AND CAST(last AS bigint) = {ROWS}"
    );
    assert_spills(&client, &sql, &ROWS.to_string());
    wait_until_all_is_given_back(&client);
}

#[test]
fn a_write_to_many_partitions_and_a_merge_of_all_rows_fit() {
    let (_server, client) = cramped("16MiB", &[]);
    client.run("CREATE TABLE u PARTITIONED BY (bucket(64, i)) AS SELECT * FROM t");
    client.run("MERGE INTO u USING t ON u.s = t.s WHEN MATCHED THEN UPDATE SET i = 2 * t.i");
    assert_eq!(client.rows("SELECT count(*), sum(i) FROM u"), [format!("{ROWS} {}", ROWS * (ROWS + 1))]);
    wait_until_all_is_given_back(&client);
}

#[test]
fn a_query_that_passes_the_spill_limit_fails_alone_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let (server, client) =
        cramped("16MiB", &["--spill-dir", folder.path().to_str().unwrap(), "--spill-limit", "1MiB"]);
    let error = client.error("SELECT count(*) FROM t a JOIN t b ON a.s = b.s");
    assert!(error.message().contains("--spill-limit"), "{error}");
    wait_until_all_is_given_back(&client);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    assert_eq!(server.executor_pids().len(), 2);
    assert_eq!(client.number("SELECT sum(i) FROM t"), ROWS * (ROWS + 1) / 2);
}

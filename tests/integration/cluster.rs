//! Executors as processes: dying, freezing, being refused, and working with little memory or uneven data.

use std::process::Stdio;
use std::time::Duration;

use linn_tests::{Client, Server, command, signal, wait_until};

use crate::LINN;

pub const ENDLESS: &str = "generate_series(1, 1000000000000)";

/// Forcing a strategy also keeps a small join from running in the coordinator.
pub fn repartitioning(server: &Server) -> Client {
    let client = server.connect();
    client.run("SET linn.join_strategy = 'repartition'");
    client
}

/// Streams for ever through a repartition.
pub fn endless_join() -> String {
    format!("SELECT i, j FROM {ENDLESS} AS a(i) LEFT JOIN generate_series(1, 1000) AS b(j) ON i = j")
}

pub fn wait_until_idle(client: &Client) {
    let load = "SELECT sum(running_tasks) + sum(reserved_bytes) + sum(spill_bytes) FROM system.executors";
    wait_until("the executors have no tasks and hold no memory or disk", || client.number(load) == 0);
}

fn a_lost_executor_is_named(lose: i32) {
    let server = Server::start(LINN, 1);
    let victim = server.add_executor(&[]);
    let client = repartitioning(&server);
    let name =
        format!("SELECT executor_id, 'at', address FROM system.executors WHERE pid = {}", victim.pid());
    let name = client.rows(&name).concat();

    let mut rows = client.stream(&endless_join()).expect("the query starts");
    assert!(matches!(rows.next(), Some(Ok(_))));
    signal(victim.pid(), lose);
    let error = rows.find_map(Result::err).expect("an error, not the end of the rows");
    assert!(error.message().contains(&format!("lost executor {name}")), "{error}");

    wait_until("it leaves the list", || server.executor_pids().len() == 1);
    wait_until_idle(&client);
    let join =
        "SELECT count(*) FROM generate_series(1, 5000) a(i) JOIN generate_series(1, 700) b(j) ON i = j";
    assert_eq!(client.number(join), 700);
    assert_ne!(client.recorded(join, "executor_tasks"), "0");

    if lose == libc::SIGSTOP {
        signal(victim.pid(), libc::SIGCONT);
        wait_until("it joins again", || server.executor_pids().contains(&victim.pid()));
        wait_until_idle(&client);
        assert_eq!(client.number(join), 700);
    }
}

#[test]
fn a_killed_executor_is_named_and_the_others_carry_on() {
    a_lost_executor_is_named(libc::SIGKILL);
}

#[test]
fn a_frozen_executor_is_named_and_joins_again_when_it_thaws() {
    a_lost_executor_is_named(libc::SIGSTOP);
}

#[test]
fn dropping_the_result_or_timing_out_stops_the_tasks_and_frees_their_memory() {
    let server = Server::start(LINN, 2);
    let client = repartitioning(&server);
    let mut rows = client.stream(&endless_join()).unwrap();
    rows.next().unwrap().unwrap();
    wait_until("memory is in use", || client.number("SELECT sum(reserved_bytes) FROM system.executors") > 0);
    drop(rows);
    wait_until_idle(&client);

    client.run("SET linn.query_timeout = '500ms'");
    let error = client.error(&format!("SELECT count(DISTINCT i) FROM {ENDLESS} AS s(i)"));
    assert!(error.message().contains("57014"), "{error}");
    wait_until_idle(&server.connect());
}

#[test]
fn a_limit_stops_the_tasks_below_it() {
    let server = Server::start(LINN, 2);
    let client = repartitioning(&server);
    let limited = format!("{} LIMIT 5", endless_join());
    // Abandoned streams are reset, and their connection must stay good however many there are.
    for _ in 0..30 {
        assert_eq!(client.rows(&limited).len(), 5);
    }
    assert_ne!(client.recorded(&limited, "executor_tasks"), "0");
    wait_until_idle(&client);
}

#[test]
fn a_slow_client_stalls_the_query_without_spilling_and_holds_up_no_other() {
    let server = Server::start(LINN, 2);
    let client = repartitioning(&server);
    let mut rows = client.stream(&endless_join()).unwrap();
    rows.next().unwrap().unwrap();

    let mut before = String::new();
    wait_until("no more rows are shuffled", || {
        std::thread::sleep(Duration::from_millis(1500));
        let now = client.recorded(&endless_join(), "shuffled_bytes");
        std::mem::replace(&mut before, now) == before
    });
    assert_eq!(client.recorded(&endless_join(), "state, spilled_bytes"), "running 0");
    assert!(client.number("SELECT max(reserved_bytes) FROM system.executors") < 64 << 20);

    let join =
        "SELECT count(*) FROM generate_series(1, 300000) a(i) JOIN generate_series(1, 200000) b(j) ON i = j";
    assert_eq!(client.number(join), 200_000);
    wait_until("reading lets it go on", || {
        rows.by_ref().take(50).for_each(|batch| drop(batch.unwrap()));
        client.recorded(&endless_join(), "shuffled_bytes") != before
    });
}

#[test]
fn with_little_memory_a_query_spills_or_fails_alone() {
    let server = Server::start_with(LINN, 2, &["--memory", "16MiB"]);
    let client = repartitioning(&server);
    let groups = "SELECT count(*), sum(n) FROM \
        (SELECT i * 7919 % 1000003 AS k, count(*) AS n FROM generate_series(1, 1000003) s(i) GROUP BY k) WHERE n = 1";
    assert_eq!(client.rows(groups), ["1000003 1000003"]);
    assert_ne!(client.recorded(groups, "spilled_bytes"), "0");

    let sorted =
        "SELECT i FROM generate_series(1, 400000) s(i) ORDER BY lpad(CAST(i AS string), 40, '0') DESC";
    assert!(client.rows(sorted).into_iter().eq((1..=400_000).rev().map(|i| i.to_string())));
    assert_ne!(client.recorded(sorted, "spilled_bytes"), "0");

    let error = client.error(&format!("SELECT array_agg(i) FROM {ENDLESS} s(i)"));
    assert!(error.message().contains("out of memory") && error.message().contains("--memory"), "{error}");
    assert_eq!(server.executor_pids().len(), 2);
    wait_until_idle(&client);
}

#[test]
fn shapes_that_make_one_consumer_wait_for_another_finish() {
    let server = Server::start_with(LINN, 2, &["--memory", "32MiB"]);
    let client = repartitioning(&server);
    client.run(
        "CREATE TABLE t PARTITIONED BY (bucket(16, i)) AS SELECT i FROM generate_series(1, 200000) s(i)",
    );

    let both_sides = "WITH s AS (SELECT i, random() AS r FROM t) \
        SELECT count(*) FROM s a JOIN s b ON a.i = b.i WHERE b.i <= 1000 OR a.r < 0";
    assert_eq!(client.number(both_sides), 1000);
    assert_ne!(client.recorded(both_sides, "executor_tasks"), "0");

    // Sixteen groups on four threads: first rows wait for partitions that have not started, then the merge does.
    client.run("SET linn.join_strategy = 'colocated'");
    let one_side_moves = "SELECT count(*) FROM t JOIN generate_series(1, 600000) s(j) ON i = j";
    assert_eq!(client.number(one_side_moves), 200_000);
    let merged = "SELECT a.i FROM t a JOIN t b ON a.i = b.i ORDER BY a.i";
    assert!(client.rows(merged).into_iter().eq((1..=200_000).map(|i| i.to_string())));
    assert_ne!(client.recorded(merged, "executor_tasks"), "0");
    wait_until_idle(&client);
}

#[test]
fn an_executor_that_sees_another_warehouse_exits_and_says_which() {
    let server = Server::start(LINN, 0);
    let warehouse = server.warehouse().canonicalize().unwrap();
    std::fs::rename(&warehouse, server.folder().join("elsewhere")).unwrap();
    std::fs::create_dir(&warehouse).unwrap();

    let mut executor = command(LINN);
    let output =
        executor.args(["executor", "--coordinator", server.url()]).stderr(Stdio::piped()).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert!(message.contains(warehouse.to_str().unwrap()), "{message}");
}

#[test]
fn half_of_all_rows_on_one_key_or_on_null_are_shared_evenly() {
    let server = Server::start(LINN, 2);
    let client = repartitioning(&server);
    client.run("CREATE TABLE keys AS SELECT i AS k FROM generate_series(1, 20000) s(i)");
    // The odd numbers up to 20,000 have a match, and so has 7.
    for (table, frequent, matches) in [("sevens", "7", 30_000), ("nulls", "NULL", 10_000)] {
        let key = format!("CASE WHEN i % 2 = 0 THEN {frequent} ELSE i END");
        client.run(&format!("CREATE TABLE {table} AS SELECT {key} AS k FROM generate_series(1, 40000) s(i)"));
        client.run(&format!("ANALYZE TABLE {table}"));
        let join = format!("SELECT count(*), count(keys.k) FROM {table} t LEFT JOIN keys ON t.k = keys.k");
        assert_eq!(client.rows(&join), [format!("40000 {matches}")]);

        let plan = client.explain(&format!("ANALYZE {join}"));
        let busiest = plan.split_whitespace().filter_map(|word| word.strip_prefix("busiest="));
        let busiest: Vec<f64> = busiest.map(|ratio| ratio.parse().unwrap()).collect();
        assert!(!busiest.is_empty() && busiest.iter().all(|&ratio| ratio <= 1.3), "{plan}");
    }
}

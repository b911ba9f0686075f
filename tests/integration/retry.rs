//! Statements that outlive an executor, and executors that outlive a coordinator.
//!
//! An executor is frozen before a statement starts, so that the statement surely waits for it.

use std::net::TcpListener;

use linn_tests::{Client, Process, Server, command, signal, wait_until};

use crate::LINN;
use crate::cluster::{ENDLESS, endless_join, repartitioning, wait_until_idle};

const JOIN: &str = "SELECT count(*), sum(j) FROM t JOIN generate_series(1, 5000) s(j) ON i = j";

/// A child executor, one more, and a table of the numbers up to 1,000.
fn cluster() -> (Server, Process, Client) {
    let server = Server::start(LINN, 1);
    let (victim, watcher) = (server.add_executor(&[]), server.connect());
    watcher
        .run("CREATE TABLE t PARTITIONED BY (bucket(4, i)) AS SELECT i FROM generate_series(1, 1000) s(i)");
    (server, victim, watcher)
}

fn wait_until_started(watcher: &Client, start: &str) {
    let started = format!(
        "SELECT count(*) FROM system.queries WHERE starts_with(sql, '{start}') AND executor_tasks > 0"
    );
    wait_until("its tasks have started", || watcher.number(&started) > 0);
}

#[test]
fn a_query_that_has_sent_no_rows_runs_again_on_the_same_snapshot() {
    let (server, mut victim, watcher) = cluster();
    let client = repartitioning(&server);
    signal(victim.pid(), libc::SIGSTOP);
    std::thread::scope(|scope| {
        let query = scope.spawn(|| client.rows(JOIN));
        wait_until_started(&watcher, JOIN);
        let insert = ["sql", "-c", "INSERT INTO t VALUES (2000)"];
        assert!(command(LINN).current_dir(server.folder()).args(insert).output().unwrap().status.success());
        victim.kill();
        assert_eq!(query.join().unwrap(), ["1000 500500"]);
    });
    assert_eq!(watcher.recorded(JOIN, "state, retries"), "finished 1");
    assert_eq!(client.rows(JOIN), ["1001 502500"]);
    wait_until_idle(&client);
}

#[test]
fn a_write_runs_again_and_the_executor_that_wakes_afterwards_does_no_harm() {
    let (server, victim, watcher) = cluster();
    watcher.run("CREATE TABLE u (i bigint)");
    let insert = "INSERT INTO u SELECT j FROM generate_series(1, 3000000) s(j)";
    signal(victim.pid(), libc::SIGSTOP);
    assert_eq!(repartitioning(&server).update(insert).unwrap(), 3_000_000);
    assert_eq!(watcher.recorded(insert, "state, retries"), "finished 1");

    signal(victim.pid(), libc::SIGCONT);
    wait_until("it joins again", || server.executor_pids().contains(&victim.pid()));
    wait_until_idle(&watcher);
    assert_eq!(watcher.rows("SELECT count(*), sum(i) FROM u"), ["3000000 4500001500000"]);
    let listed =
        ["t", "u"].map(|table| watcher.number(&format!("SELECT count(*) FROM lake.default.{table}.files")));
    assert_eq!(server.warehouse_files(".parquet").len() as i64, listed[0] + listed[1]);
}

#[test]
fn a_write_that_is_killed_after_a_retry_leaves_nothing() {
    let (server, mut victim, watcher) = cluster();
    let (writer, files) = (server.connect(), server.warehouse_files(".parquet"));
    let insert = format!("INSERT INTO t SELECT i * 7919 FROM {ENDLESS} AS s(i)");
    let error = std::thread::scope(|scope| {
        let writing = scope.spawn(|| writer.error(&insert));
        wait_until("both write", || watcher.number("SELECT min(running_tasks) FROM system.executors") > 0);
        victim.kill();
        wait_until("it starts again", || watcher.recorded(&insert, "retries") == "1");
        watcher.run(&format!("KILL QUERY '{}'", watcher.recorded(&insert, "query_id")));
        writing.join().unwrap()
    });
    assert!(error.message().contains("KILL QUERY"), "{error}");
    assert_eq!(watcher.number("SELECT count(*) FROM t"), 1000);
    wait_until("the write's files are gone", || server.warehouse_files(".parquet") == files);
}

#[test]
fn an_executor_that_is_heard_but_cannot_be_reached_is_left_out() {
    let server = Server::start(LINN, 1);
    let client = repartitioning(&server);
    client.run("CREATE TABLE t AS SELECT i FROM generate_series(1, 1000) s(i)");
    let dead_end = TcpListener::bind("127.0.0.1:0").unwrap();
    let _executor = server.add_executor(&["--advertise", &dead_end.local_addr().unwrap().to_string()]);
    std::thread::spawn(move || dead_end.incoming().for_each(drop));

    assert_eq!(client.rows(JOIN), ["1000 500500"]);
    assert_ne!(client.recorded(JOIN, "retries"), "0");
    assert_eq!(server.executor_pids().len(), 2);
    wait_until_idle(&client);
}

#[test]
fn sigterm_lets_an_executor_finish_what_it_has_over_tls() {
    let server = Server::start_secure(LINN, 1, "");
    let (mut leaving, client, watcher) =
        (server.add_executor(&[]), repartitioning(&server), server.connect());
    let mut rows = client.stream(&endless_join()).unwrap();
    rows.next().unwrap().unwrap();

    signal(leaving.pid(), libc::SIGTERM);
    let state = format!("SELECT state FROM system.executors WHERE pid = {}", leaving.pid());
    wait_until("it drains", || watcher.rows(&state) == ["draining"]);
    rows.by_ref().take(100).for_each(|batch| drop(batch.unwrap()));
    drop(rows);
    assert!(leaving.wait().success());
    assert!(!server.log().contains("lost executor"), "{}", server.log());
}

#[test]
fn an_executor_stops_a_dead_coordinators_tasks_and_joins_its_successor() {
    let server = Server::start(LINN, 0);
    let (executor, client) = (server.add_executor(&[]), repartitioning(&server));
    let mut rows = client.stream(&endless_join()).unwrap();
    rows.next().unwrap().unwrap();

    let address = server.url().trim_start_matches("grpc://").to_owned();
    let server = Server::start_in(server.stop(), LINN, 0, &["--listen", &address]);
    wait_until("it joins again", || server.executor_pids() == [executor.pid()]);
    wait_until_idle(&server.connect());
}

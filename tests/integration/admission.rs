//! Waiting in the queue, being turned away, and being stopped by others.

use std::thread::JoinHandle;

use linn_tests::{Client, Server, user_entry, wait_until};

use crate::LINN;
use crate::cluster::{ENDLESS, wait_until_idle};

/// A long query that never gives a row.
fn long(mark: u32) -> String {
    format!("SELECT max(i % 1000 + {mark}) FROM {ENDLESS} AS s(i)")
}

/// Starts a long query, and waits until it is in `state`. The thread gives the error in which it ends.
fn start(client: Client, watcher: &Client, mark: u32, state: &str) -> JoinHandle<String> {
    let thread = std::thread::spawn(move || client.error(&long(mark)).message().to_owned());
    wait_for_state(watcher, mark, state);
    thread
}

fn wait_for_state(watcher: &Client, mark: u32, state: &str) {
    // A query is also `running` while it is planned.
    let (sql, has_started) = (long(mark), "(state <> 'running' OR executor_tasks > 0)");
    let found = format!(
        "SELECT count(*) FROM system.queries WHERE sql = '{sql}' AND state = '{state}' AND {has_started}"
    );
    wait_until(&format!("`{sql}` is {state}"), || watcher.number(&found) == 1);
}

fn kill(watcher: &Client, mark: u32) -> String {
    format!("KILL QUERY '{}'", watcher.recorded(&long(mark), "query_id"))
}

#[test]
fn long_queries_queue_up_to_a_bound_and_short_ones_pass() {
    let server = Server::start_with_config(LINN, 1, "[admission]\nmax-running = 1\nmax-queued = 2");
    let watcher = server.connect();
    let [first, second, third] = [(1, "running"), (2, "queued"), (3, "queued")]
        .map(|(mark, state)| start(server.connect(), &watcher, mark, state));
    let refusal = watcher.error(&long(4));
    assert!(
        refusal.message().contains("max-queued is 2") && refusal.message().contains("53000"),
        "{refusal}"
    );
    assert_eq!(watcher.number("SELECT sum(i) FROM generate_series(1, 100) s(i)"), 5050);

    watcher.run(&kill(&watcher, 2));
    assert!(second.join().unwrap().contains("KILL QUERY"));
    assert_eq!(watcher.recorded(&long(2), "state, executor_tasks"), "cancelled 0");
    watcher.run(&kill(&watcher, 1));
    wait_for_state(&watcher, 3, "running");
    assert_eq!(watcher.recorded(&long(3), "queued_ms > 0"), "true");
    watcher.run(&kill(&watcher, 3));
    assert!([first, third].into_iter().all(|query| query.join().unwrap().contains("57014")));
    wait_until_idle(&watcher);
}

#[test]
fn a_cursor_that_is_left_open_shuts_nobody_out() {
    let server = Server::start_with_config(LINN, 0, "[admission]\nmax-running = 1");
    let clients = [server.connect(), server.connect()];
    let mut cursors = clients.each_ref().map(|client| {
        let mut rows = client.stream(&format!("SELECT i FROM {ENDLESS} AS s(i)")).unwrap();
        rows.next().unwrap().unwrap();
        rows
    });
    assert_eq!(cursors[0].by_ref().take(500).flatten().count(), 500);
}

#[test]
fn a_statement_that_waits_too_long_never_starts() {
    let server = Server::start_with_config(LINN, 1, "[admission]\nmax-running = 1\nqueue-timeout = '200ms'");
    let client = server.connect();
    let running = start(server.connect(), &client, 1, "running");
    let refusal = client.error(&long(2));
    assert!(refusal.message().contains("admission.queue-timeout (200ms)"), "{refusal}");
    assert_eq!(client.recorded(&long(2), "state, executor_tasks"), "failed 0");
    client.run(&kill(&client, 1));
    running.join().unwrap();
}

#[test]
fn the_servers_time_limit_holds_whatever_the_session_sets() {
    let server = Server::start_with_config(LINN, 0, "[admission]\nquery-timeout = '1s'");
    let client = server.connect();
    // The limit holds for this statement too.
    wait_until("the session has its own limit", || client.try_run("SET linn.query_timeout = '1h'").is_ok());
    let error = client.error(&long(1));
    assert!(error.message().contains("admission.query-timeout (1s)"), "{error}");
}

#[test]
fn users_have_limits_of_their_own_and_stop_only_their_own_queries() {
    let users =
        [user_entry(LINN, "ann", &[]), user_entry(LINN, "bob", &[]), user_entry(LINN, "admin", &["--admin"])];
    let config =
        format!("[admission]\nmax-running-per-user = 1\nmax-queued-per-user = 0\n{}", users.join("\n"));
    let server = Server::start_with_config(LINN, 1, &config);
    let [ann, bob, admin] = ["ann", "bob", "admin"].map(|user| server.connect_as(user));
    let [anns, bobs] =
        [("ann", 1), ("bob", 2)].map(|(user, mark)| start(server.connect_as(user), &admin, mark, "running"));
    assert!(ann.error(&long(3)).message().contains("admission.max-queued-per-user is 0"));

    let (kill_anns, kill_bobs) = (kill(&admin, 1), kill(&admin, 2));
    for statement in [kill_anns.as_str(), "KILL QUERY 'nonsense'"] {
        assert!(bob.error(statement).message().contains("there is no query"));
    }
    assert_eq!(admin.recorded(&long(1), "state"), "running");
    ann.run(&kill_anns);
    admin.run(&kill_bobs);
    assert!(anns.join().unwrap().contains("user `ann` ran KILL QUERY"));
    assert!(bobs.join().unwrap().contains("user `admin` ran KILL QUERY"));
    assert!(admin.error(&kill_bobs).message().contains("has already ended"));
}

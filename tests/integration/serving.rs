//! `linn serve` as a process: its ports, its children, its end, and the files that it lets SQL read.

use std::fs;
use std::os::unix::fs::symlink;

use linn_tests::{Process, Server, command, is_running, signal, wait_until};
use tempfile::tempdir;
use tonic::Code;

use crate::LINN;
use crate::cluster::repartitioning;

#[test]
fn children_have_joined_when_it_is_ready_and_end_when_it_is_killed() {
    let mut server = Server::start_with(LINN, 2, &["--memory", "256MiB"]);
    let executors =
        "SELECT state, threads, memory_bytes, running_tasks, reserved_bytes FROM system.executors";
    assert_eq!(server.connect().rows(executors), ["active 2 268435456 0 0"; 2]);
    let pids = server.executor_pids();
    assert!(pids.len() == 2 && pids.iter().copied().all(is_running));
    server.process.kill();
    wait_until("the children end", || !pids.iter().copied().any(is_running));
}

#[test]
fn sigterm_cancels_a_write_and_leaves_no_file_and_no_child() {
    let mut server = Server::start(LINN, 2);
    let (client, pids) = (server.connect(), server.executor_pids());
    client.run("CREATE TABLE t (i bigint) TBLPROPERTIES ('write.target-file-size-bytes' = '100000')");
    let endless = "INSERT INTO t SELECT i * 7919 FROM generate_series(1, 1000000000000) AS s(i)";
    let writer = std::thread::spawn(move || client.error(endless));
    wait_until("a file is written", || !server.warehouse_files(".parquet").is_empty());
    signal(server.process.pid(), libc::SIGTERM);
    assert_eq!(server.process.wait().code(), Some(0));
    writer.join().unwrap();
    assert_eq!(server.warehouse_files(".parquet"), [] as [std::path::PathBuf; 0]);
    assert!(!pids.into_iter().any(is_running));
}

#[test]
fn what_was_acknowledged_survives_a_kill() {
    let server = Server::start(LINN, 0);
    server.connect().run("CREATE TABLE t AS SELECT 1 AS a");
    server.connect().run("INSERT INTO t VALUES (2)");
    let server = Server::start_in(server.stop(), LINN, 0, &[]);
    assert_eq!(server.connect().rows("SELECT a FROM t ORDER BY a"), ["1", "2"]);
}

#[test]
fn a_port_in_use_is_named() {
    let (taken, folder) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), tempdir().unwrap());
    let address = taken.local_addr().unwrap().to_string();
    let coordinator = format!("--coordinator=grpc://{address}");
    for [role, other, flag] in [
        ["serve", "--http=127.0.0.1:0", "--listen"],
        ["serve", "--listen=127.0.0.1:0", "--http"],
        ["executor", &coordinator, "--listen"],
        ["executor", &coordinator, "--http"],
    ] {
        let mut serve = command(LINN);
        serve.current_dir(folder.path()).args([role, other, flag, &address]);
        let output = serve.output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
        assert!(
            message.contains(&format!("cannot listen on {address}")) && message.contains(flag),
            "{message}"
        );
    }
}

#[test]
fn a_misspelt_key_stops_a_server_with_one_line() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("linn.toml"), "threads = 1\nmemroy = '1GiB'\n").unwrap();
    for role in ["serve", "executor"] {
        let output =
            command(LINN).current_dir(folder.path()).args([role, "--config=linn.toml"]).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        let expected = "error: linn.toml, line 2: unknown key `memroy`; did you mean `memory`?\n";
        assert_eq!(String::from_utf8_lossy(&output.stderr), expected);
    }
}

#[test]
fn an_executor_says_once_that_it_cannot_reach_its_coordinator() {
    let (dead_end, folder) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), tempdir().unwrap());
    let (url, log) = (format!("grpc://{}", dead_end.local_addr().unwrap()), folder.path().join("log"));
    let mut executor = command(LINN);
    executor.args(["executor", "--coordinator", &url]).env_remove("LINN_LOG");
    let mut executor = Process::spawn(executor.stderr(fs::File::create(&log).unwrap()));
    dead_end.incoming().take(4).for_each(drop);
    signal(executor.pid(), libc::SIGTERM);
    assert!(executor.wait().success());
    let log = fs::read_to_string(log).unwrap();
    assert!(log.lines().count() == 1 && log.contains(&format!("cannot reach {url}: ")), "{log}");
}

#[test]
fn the_coordinator_and_its_executors_log_a_failure_with_the_querys_id() {
    let server = Server::start_with(LINN, 1, &["--log-format=json"]);
    let client = repartitioning(&server);
    let sql =
        "SELECT sum(1 / (i - j)) FROM generate_series(1, 9) a(i) JOIN generate_series(1, 9) b(j) ON i = j";
    client.error(sql);
    let id = client.recorded(sql, "query_id");
    let has_line = |fields: &[(&str, &str)]| {
        let log = server.log();
        let mut lines = log.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        lines.any(|line| {
            fields.iter().all(|(path, text)| line.pointer(path).is_some_and(|found| found == text))
        })
    };
    wait_until("the statement is logged", || {
        has_line(&[("/query_id", &id), ("/message", "failed"), ("/sql", sql)])
    });
    wait_until("its task is logged", || has_line(&[("/span/query_id", &id), ("/message", "a task failed")]));
}

#[test]
fn sql_reads_files_only_under_the_allowed_folders() {
    let (folder, allowed, outside) = (tempdir().unwrap(), tempdir().unwrap(), tempdir().unwrap());
    for (place, value) in [(&folder, 1), (&allowed, 2), (&outside, 3)] {
        fs::write(place.path().join("data.csv"), format!("n\n{value}\n")).unwrap();
    }
    fs::write(folder.path().join("config.csv"), "threads = 1\n").unwrap();
    fs::create_dir(folder.path().join("links")).unwrap();
    symlink(outside.path().join("data.csv"), folder.path().join("links/file.csv")).unwrap();
    symlink(outside.path(), folder.path().join("door")).unwrap();
    let outside_name = outside.path().file_name().unwrap().to_str().unwrap();
    let (allowed, outside) = (allowed.path().to_str().unwrap(), outside.path().to_str().unwrap());
    let server = Server::start_in(folder, LINN, 0, &["--allow-path", allowed, "--config", "config.csv"]);
    let client = server.connect();
    client.run("CREATE TABLE t AS SELECT 4 AS n");
    let stored = server.warehouse_files(".parquet").remove(0);
    let metadata = server.warehouse_files(".metadata.json").remove(0);

    assert_eq!(client.rows("SELECT n FROM 'data.csv'"), ["1"]);
    assert_eq!(client.rows(&format!("SELECT n FROM '{allowed}/*.csv'")), ["2"]);
    for source in [
        format!("'{outside}/data.csv'"),
        format!("'file://{outside}/data.csv'"),
        format!("'{outside}/missing.csv'"),
        format!("'{outside}/*.csv'"),
        format!("'../{outside_name}/data.csv'"),
        format!("'l*/../../{outside_name}/data.csv'"),
        "'links/file.csv'".to_owned(),
        "'links/*.csv'".to_owned(),
        "'door/data.csv'".to_owned(),
        "'config.csv'".to_owned(),
        "'**/*.parquet'".to_owned(),
        format!("'{}'", stored.display()),
        format!("iceberg_scan('{}')", metadata.display()),
        format!("iceberg_scan('{outside}')"),
    ] {
        let error = client.error(&format!("SELECT * FROM {source}"));
        assert_eq!(error.code(), Code::PermissionDenied, "{source}: {}", error.message());
    }
}

#[test]
fn a_view_does_not_carry_its_makers_right_to_a_path() {
    let (folder, outside) = (tempdir().unwrap(), tempdir().unwrap());
    let file = outside.path().join("data.csv");
    fs::write(&file, "n\n1\n").unwrap();
    let create = format!("CREATE VIEW v AS SELECT * FROM '{}'", file.display());
    assert!(
        command(LINN).current_dir(folder.path()).args(["sql", "-c", &create]).status().unwrap().success()
    );
    let server = Server::start_in(folder, LINN, 0, &[]);
    assert_eq!(server.connect().error("SELECT * FROM v").code(), Code::PermissionDenied);
}

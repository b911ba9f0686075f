//! `linn sql` and `linn demo`: formats, exit statuses, and where settings come from.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use linn_tests::{Process, Server, command, is_running, signal};
use tempfile::tempdir;

use crate::LINN;

const ENDLESS: &str = "SELECT i FROM generate_series(1, 1000000000000) AS s(i)";

#[derive(Debug)]
struct Ran {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

fn linn(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = command(LINN);
    command.current_dir(folder).args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn run(command: &mut Command) -> Ran {
    let output = command.output().expect("linn starts");
    let text = |bytes| String::from_utf8(bytes).expect("UTF-8");
    Ran { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

#[track_caller]
fn stdout(command: &mut Command) -> String {
    let ran = run(command);
    assert_eq!(ran.status, Some(0), "{ran:?}");
    ran.stdout
}

fn printed(format: &str, sql: &str) -> String {
    stdout(&mut linn(tempdir().expect("a folder").path(), &["sql", "--format", format, "-c", sql]))
}

const AWKWARD: &str =
    r#"SELECT * FROM (VALUES (1, 'a,"b"'), (20, ''), (NULL, NULL), (-3, '日本')) AS v(n, s) ORDER BY n"#;

#[test]
fn csv_tells_null_from_the_empty_string() {
    assert_eq!(printed("csv", AWKWARD), "n,s\n-3,日本\n1,\"a,\"\"b\"\"\"\n20,\"\"\n,\n");
    assert_eq!(printed("csv", "SELECT 1 AS \"a,b\" WHERE false"), "\"a,b\"\n");
}

#[test]
fn json_has_an_object_for_each_row_and_a_key_for_each_column() {
    let rows = [
        r#"{"n":-3,"s":"日本"}"#,
        r#"{"n":1,"s":"a,\"b\""}"#,
        r#"{"n":20,"s":""}"#,
        r#"{"n":null,"s":null}"#,
    ];
    assert_eq!(printed("json", AWKWARD).lines().collect::<Vec<_>>(), rows);
    let floats = "SELECT CAST('NaN' AS double) AS x, CAST(0.5 AS double) AS x";
    assert_eq!(printed("json", floats), "{\"x\":\"NaN\",\"x_2\":0.5}\n");
}

#[test]
fn a_table_aligns_numbers_right_and_text_left() {
    let lines = ["    n │ s", "──────┼───────", "   -3 │ 日本", "    1 │ a,\"b\"", "   20 │", " NULL │ NULL"];
    assert_eq!(printed("table", AWKWARD).lines().collect::<Vec<_>>(), lines);
    assert_eq!(printed("table", "SELECT chr(27) AS c").lines().last(), Some(" \\u{1b}"));
}

#[test]
fn a_script_stops_at_its_first_error_and_says_where() {
    let folder = tempdir().unwrap();
    let script = "CREATE TABLE t (s string);\n-- a comment; with a semicolon\nINSERT INTO t VALUES ('a;b');\n\
                  SELECT * FROM t;\nSELECT nope FROM t;\nDROP TABLE t";
    fs::write(folder.path().join("script.sql"), script).unwrap();
    let ran = run(&mut linn(folder.path(), &["sql", "--format", "csv", "-f", "script.sql"]));
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(1), "s\na;b\n"));
    for words in ["error: ", "nope", "42703", "line 5 of script.sql"] {
        assert!(ran.stderr.contains(words), "{words}: {ran:?}");
    }
    let after =
        stdout(&mut linn(folder.path(), &["sql", "--format", "csv", "-c", "SELECT count(*) AS n FROM t"]));
    assert_eq!(after, "n\n1\n");
}

#[test]
fn stdin_is_answered_a_statement_at_a_time() {
    let folder = tempdir().unwrap();
    let mut process = Process::spawn(linn(folder.path(), &["sql", "--format", "json"]).stdin(Stdio::piped()));
    let mut stdin = process.0.stdin.take().unwrap();
    let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
    stdin.write_all(b"SELECT\n1 AS a;\nSELECT 2").unwrap();
    stdin.write_all(b"\n").unwrap();
    assert_eq!(lines.next().unwrap().unwrap(), r#"{"a":1}"#);
    stdin.write_all(b"AS b").unwrap();
    drop(stdin);
    assert_eq!(lines.next().unwrap().unwrap(), r#"{"b":2}"#);
    assert!(process.wait().success());
}

#[test]
fn wrong_usage_has_status_2_and_makes_no_warehouse() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("typo.toml"), "thread = 2").unwrap();
    let cases: [(&[&str], &str); 10] = [
        (&["sqll"], "sqll"),
        (&["sql", "--format", "xml"], "csv"),
        (&["sql", "-c", "SELECT 1", "-f", "x.sql"], "cannot be used with"),
        (&["sql", "-f", "missing.sql"], "missing.sql"),
        (&["sql", "--memory", "lots"], "4GiB"),
        (&["sql", "--threads", "0"], "--threads"),
        (&["sql", "--url", "nowhere"], "grpc://HOST:PORT"),
        (&["sql", "--config", "typo.toml"], "unknown key `thread`; did you mean `threads`"),
        (&["serve", "--allow-path", "missing"], "missing"),
        (&["executor"], "--coordinator"),
    ];
    for (arguments, words) in cases {
        let ran = run(&mut linn(folder.path(), arguments));
        assert!(
            ran.status == Some(2) && ran.stdout.is_empty() && ran.stderr.contains(words),
            "{arguments:?}: {ran:?}"
        );
    }
    assert!(!folder.path().join("warehouse").exists());
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let folder = tempdir().unwrap();
    fs::create_dir(folder.path().join("etc")).unwrap();
    let config = "threads = 3\nmemory = '64MiB'\nformat = 'csv'\nwarehouse = 'tables'";
    fs::write(folder.path().join("etc/linn.toml"), config).unwrap();
    let sql = "SELECT threads, memory_bytes FROM system.executors";
    let mut command = linn(folder.path(), &["sql", "--config", "etc/linn.toml", "-c", sql]);
    assert_eq!(stdout(&mut command), "threads,memory_bytes\n3,67108864\n");
    assert_eq!(stdout(command.env("LINN_THREADS", "4")), "threads,memory_bytes\n4,67108864\n");
    assert_eq!(stdout(command.args(["--threads", "5"])), "threads,memory_bytes\n5,67108864\n");
    assert!(folder.path().join("etc/tables/catalog.db").exists());
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let folder = tempdir().unwrap();
    for (sql, status) in [(ENDLESS.to_owned(), 0), (format!("{ENDLESS}; SELECT 'never run'"), 141)] {
        let mut process = Process::spawn(&mut linn(folder.path(), &["sql", "-c", &sql]));
        process.0.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
        assert_eq!(process.wait().code(), Some(status));
        assert_eq!(std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap(), "");
    }
}

#[test]
fn ctrl_c_ends_it_even_while_the_pipe_is_full() {
    let folder = tempdir().unwrap();
    let mut process = Process::spawn(&mut linn(folder.path(), &["sql", "-c", ENDLESS]));
    process.0.stdout.as_mut().unwrap().read_exact(&mut [0; 100]).unwrap();
    signal(process.pid(), libc::SIGINT);
    assert_eq!(process.wait().code(), Some(130));
}

#[test]
fn child_executors_do_the_work_and_are_gone_afterwards() {
    let folder = tempdir().unwrap();
    let sql = "SELECT pid FROM system.executors";
    let output = stdout(&mut linn(folder.path(), &["sql", "--executors", "2", "--format", "csv", "-c", sql]));
    let pids: Vec<u32> = output.lines().skip(1).map(|pid| pid.parse().unwrap()).collect();
    assert_eq!(pids.len(), 2);
    assert!(!pids.into_iter().any(is_running));
}

#[test]
fn url_runs_a_whole_script_in_one_session_of_the_server() {
    let (server, folder) = (Server::start(LINN, 0), tempdir().unwrap());
    let script =
        "CREATE NAMESPACE n; USE n; CREATE TABLE t AS SELECT 'x' AS s; SELECT * FROM t; SELECT * FROM u";
    let ran = run(&mut linn(folder.path(), &["sql", "--url", server.url(), "--format", "csv", "-c", script]));
    assert_eq!((ran.status, ran.stdout.as_str()), (Some(1), "s\nx\n"), "{ran:?}");
    assert!(ran.stderr.contains("1 row written") && ran.stderr.contains("42P01"), "{ran:?}");
    assert_eq!(server.connect().rows("SELECT * FROM n.t"), ["x"]);
    assert!(!folder.path().join("warehouse").exists());
}

fn demo_pids(line: &str) -> Vec<u32> {
    let (_, pids) = line.split_once("pids").expect("the demo names its executors");
    pids.split(|c: char| !c.is_ascii_digit()).filter_map(|pid| pid.parse().ok()).collect()
}

#[test]
fn the_demo_shows_each_strategy_and_leaves_nothing() {
    let folder = tempdir().unwrap();
    let output = stdout(linn(folder.path(), &["demo"]).env("TMPDIR", folder.path()));
    for (section, strategy) in output.split("\n== ").skip(1).zip(["broadcast", "repartition", "colocated"]) {
        assert!(
            section.contains(&format!("strategy={strategy}")) && section.contains("shuffled"),
            "{section}"
        );
    }
    assert!(output.contains("the same answer"), "{output}");
    assert_eq!(output.contains("unoptimized"), cfg!(debug_assertions));
    let pids = demo_pids(output.lines().find(|line| line.contains("pids")).unwrap());
    assert!(pids.len() == 2 && !pids.into_iter().any(is_running));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn an_interrupted_demo_leaves_nothing() {
    let folder = tempdir().unwrap();
    let mut process = Process::spawn(linn(folder.path(), &["demo"]).env("TMPDIR", folder.path()));
    let mut lines = BufReader::new(process.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let pids = demo_pids(&lines.find(|line| line.contains("pids")).unwrap());
    signal(process.pid(), libc::SIGINT);
    assert_eq!(process.wait().code(), Some(130));
    assert!(!pids.into_iter().any(is_running));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

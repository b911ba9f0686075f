//! The HTTP port and the log. The page itself is tested in a browser, by `tests/python/test_web.py`.

use std::io::Write;
use std::net::TcpStream;

use linn_tests::{Client, Server, password_of, user_entry, wait_until};
use serde_json::{Value, json};

use crate::LINN;

/// Returns the status and the body. It is a POST if there is a `body`.
fn http(address: &str, path: &str, headers: &[&str], body: Option<&str>) -> (u16, String) {
    let mut request = format!("{} {path} HTTP/1.1\r\n", if body.is_some() { "POST" } else { "GET" });
    let body = body.unwrap_or_default();
    let (host, length) = (format!("Host: {address}"), format!("Content-Length: {}", body.len()));
    let defaults = [host.as_str(), &length, "Content-Type: application/json", "Connection: close"];
    let is_given =
        |default: &str| headers.iter().any(|header| header.split(':').next() == default.split(':').next());
    for header in headers.iter().chain(defaults.iter().filter(|default| !is_given(default))) {
        request += &format!("{header}\r\n");
    }
    let mut connection = TcpStream::connect(address).expect("the port is open");
    connection.write_all(format!("{request}\r\n{body}").as_bytes()).expect("the request is sent");
    let answer = std::io::read_to_string(connection).expect("an answer");
    (answer[9..12].parse().expect("a status"), answer.split_once("\r\n\r\n").expect("a body").1.to_owned())
}

fn metric(address: &str, name: &str) -> f64 {
    let (_, text) = http(address, "/metrics", &[], None);
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in\n{text}")).parse().expect("a number")
}

#[test]
fn probes_and_metrics_follow_the_cluster() {
    let mut server = Server::start(LINN, 0);
    let _executor = server.add_executor(&["--http=127.0.0.1:0", "--memory=64MiB"]);
    let (log, coordinator) = (server.log(), server.http_address());
    let executor = log.rsplit_once("serving HTTP at http://").unwrap().1.lines().next().unwrap();
    for address in [&coordinator, executor] {
        assert_eq!(http(address, "/health", &[], None), (200, "ok\n".into()));
        wait_until("it is ready", || http(address, "/ready", &[], None).0 == 200);
    }
    server.connect().error("SELECT 1 / 0");
    assert_eq!(metric(&coordinator, "linn_queries_total{state=\"failed\"}"), 1.0);
    assert_eq!(metric(&coordinator, "linn_executors"), 1.0);
    assert_eq!(metric(executor, "linn_memory_bytes"), f64::from(64 << 20));

    server.process.kill();
    wait_until("the executor is not ready", || http(executor, "/ready", &[], None).0 == 503);
    assert_eq!(http(executor, "/health", &[], None).0, 200);
}

#[test]
fn another_site_cannot_use_a_server_without_users() {
    let server = Server::start(LINN, 0);
    let address = server.http_address();
    let create =
        |headers: &[&str]| http(&address, "/api/sql", headers, Some(r#"{"sql":"CREATE TABLE t (n int)"}"#));
    let rebound = ["Host: rebound.example", "Origin: http://rebound.example", "Sec-Fetch-Site: same-origin"];
    assert_eq!(create(&rebound).0, 403);
    assert_eq!(http(&address, "/api/overview", &rebound[..1], None).0, 403);
    for header in [
        "Origin: http://other.example",
        "Origin: http://127.0.0.1",
        "Origin: null",
        "Sec-Fetch-Site: same-site",
    ] {
        assert_eq!(create(&[header]).0, 403, "{header}");
    }
    assert_eq!(create(&["Content-Type: text/plain"]).0, 415);
    assert_eq!(http(&address, "/api/sql", &[], Some("{")).0, 400);
    assert_eq!(server.connect().rows("SHOW TABLES").len(), 0);
    assert_eq!(create(&[&format!("Origin: http://{address}")]).0, 200);
    assert_eq!(server.connect().rows("SHOW TABLES").len(), 1);
    assert_eq!(http(&address, "/health", &rebound[..1], None).0, 200);
}

#[test]
fn the_page_has_the_same_users_and_rights() {
    let config = [user_entry(LINN, "ann", &[]), user_entry(LINN, "admin", &["--admin"])].concat();
    let server = Server::start_with_config(LINN, 0, &config);
    let address = server.http_address();
    let call = |header: &str, path: &str, body: Option<&str>| {
        let (status, text) = http(&address, path, &[header], body);
        (status, serde_json::from_str::<Value>(&text).unwrap())
    };
    let basic = |name: &str, password: &str| {
        use base64::Engine;
        format!(
            "Authorization: Basic {}",
            base64::prelude::BASE64_STANDARD.encode(format!("{name}:{password}"))
        )
    };
    let [ann, admin] = ["ann", "admin"].map(|name| {
        let (_, answer) = call(&basic(name, &password_of(name)), "/api/token", Some(""));
        format!("Authorization: Bearer {}", answer["token"].as_str().unwrap())
    });
    let create = json!({ "sql": "CREATE TABLE t (n int)" }).to_string();
    let error = call(&ann, "/api/sql", Some(&create)).1["error"].to_string();
    assert!(error.contains("user `ann` may not") && error.contains("42501"), "{error}");
    let made = call(&admin, "/api/sql", Some(&create)).1;
    let page = format!("/api/queries/{}", made["id"].as_str().unwrap());
    assert_eq!((call(&admin, &page, None).0, call(&ann, &page, None).0), (200, 404));
    let listed = |header| call(header, "/api/overview", None).1["queries"].as_array().unwrap().len();
    assert_eq!((listed(&admin), listed(&ann)), (2, 1));

    for header in
        ["Accept: */*", "Authorization: Bearer linn-1", "Authorization: Basic ?", &basic("ann", "x")]
    {
        for (path, body) in [("/api/overview", None), (&page, None), ("/api/sql", Some(create.as_str()))] {
            assert_eq!(call(header, path, body).0, 401, "{header} {path}");
        }
    }
    assert_eq!(call(&ann, "/api/token", Some("")).0, 401, "a token does not renew itself");
    assert_eq!(Client::connect(server.url()).error("SELECT 1").code(), tonic::Code::Unauthenticated);
}

#[test]
fn a_statement_is_one_line_of_the_log_with_its_id() {
    for format in ["text", "json"] {
        let server = Server::start_with(LINN, 1, &["--log-format", format]);
        let client = server.connect();
        client.error("SELECT \"one\nforged line\"");
        let id = client.rows("SELECT query_id FROM system.queries WHERE state = 'failed'").remove(0);
        wait_until("the statement is logged", || server.log().contains("forged"));
        let log = server.log();
        let lines: Vec<&str> = log.lines().filter(|line| line.contains("forged")).collect();
        assert!(lines.len() == 1 && lines[0].contains("query_id") && lines[0].contains(&id), "{log}");
        let is_json = |line| serde_json::from_str::<Value>(line).is_ok();
        assert!(
            log.split_inclusive('\n')
                .filter(|line| line.ends_with('\n'))
                .all(|line| is_json(line) == (format == "json"))
        );
    }
}

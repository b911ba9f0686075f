//! Sessions: who they belong to, how they end, and what a client is told when its own has gone.

use arrow_flight::sql::{ActionClosePreparedStatementRequest, ProstMessageExt};
use arrow_flight::{CancelFlightInfoRequest, FlightDescriptor};
use linn_tests::{Client, Server, user_entry, wait_until};
use prost::Message;
use tonic::{Code, Status};

use crate::LINN;
use crate::flight_sql::{ENDLESS, fetched, refusal};

const LOST: (Code, &str) = (Code::Unauthenticated, "08003");
const UNKNOWN_CALLER: (Code, &str) = (Code::Unauthenticated, "28000");

/// Of servers that accept each other's tokens.
fn config() -> String {
    let users = ["ann", "bob"].map(|name| user_entry(LINN, name, &["--write", "default"]));
    format!("secret = 'a secret that both servers have'\n{}", users.join("\n"))
}

fn close(client: &Client, handle: &[u8]) -> Result<Vec<u8>, Status> {
    let request = ActionClosePreparedStatementRequest { prepared_statement_handle: handle.to_vec().into() };
    client.action("ClosePreparedStatement", request.as_any().encode_to_vec())
}

#[test]
fn each_connection_has_a_session_by_token_or_by_cookie() {
    let server = Server::start(LINN, 0);
    let (adbc, jdbc, other) =
        (server.connect(), Client::connect_with_cookies(server.url()), server.connect());
    for (client, namespace, strategy) in [(&adbc, "a", "broadcast"), (&jdbc, "j", "colocated")] {
        client.run(&format!("SET linn.join_strategy = '{strategy}'"));
        client.run(&format!("CREATE NAMESPACE {namespace}"));
        client.run(&format!("USE {namespace}"));
        client.run(&format!("CREATE TABLE t AS SELECT '{namespace}' AS owner"));
    }
    assert_eq!([adbc.rows("SELECT * FROM t"), jdbc.rows("SELECT * FROM t")], [["a"], ["j"]]);
    assert_eq!(other.error("SELECT * FROM t").code(), Code::NotFound);
    let strategies = [&adbc, &jdbc, &other].map(|client| client.rows("SHOW linn.join_strategy").concat());
    assert_eq!(strategies, ["broadcast", "colocated", "auto"]);
}

#[test]
fn headers_choose_where_a_session_starts_and_do_not_undo_use() {
    let server = Server::start(LINN, 0);
    let script = "CREATE NAMESPACE a; CREATE TABLE a.t AS SELECT 1 AS n; CREATE TABLE t AS SELECT 2 AS n";
    server.connect().update(script).unwrap();
    let client = server.connect().with_header("database", "lake").with_header("schema", "a");
    assert_eq!(client.number("SELECT n FROM t"), 1);
    client.run("USE default");
    assert_eq!(client.number("SELECT n FROM t"), 2);
    let misspelt = server.connect().with_header("schema", "b").try_run("SELECT 1");
    assert_eq!(refusal(misspelt), (Code::NotFound, "42704"));
}

#[test]
fn a_closed_session_is_refused_and_what_it_held_is_gone() {
    let server = Server::start(LINN, 0);
    let client = server.connect();
    client.run("CREATE TEMPORARY TABLE staged AS SELECT 1 AS n");
    let (prepared, rows) = (client.prepare("SELECT 1").unwrap(), client.stream(ENDLESS).unwrap());
    assert_eq!(fetched(&server.connect(), &prepared.query()), ["1"]);

    client.action("CloseSession", Vec::new()).unwrap();
    assert_eq!(rows.filter_map(Result::err).next().unwrap().code(), Code::Cancelled);
    assert_eq!(refusal(client.try_run("SELECT 1")), LOST);
    assert_eq!(refusal(server.connect().flight_info(&prepared.query())).0, Code::NotFound);
    close(&client, &prepared.result.prepared_statement_handle).unwrap();
    client.action("CloseSession", Vec::new()).unwrap();
}

#[test]
fn idle_sessions_prepared_statements_and_unread_results_expire() {
    let server = Server::start_with(LINN, 0, &["--session-timeout", "2"]);
    let (idle, stalled) = (server.connect(), server.connect());
    let prepared = idle.prepare("SELECT 1").unwrap();
    let unfetched = idle.start(ENDLESS).unwrap();
    let mut unread = stalled.stream(ENDLESS).unwrap();
    unread.next().unwrap().unwrap();

    let states = format!("SELECT state FROM system.queries WHERE sql = '{ENDLESS}'");
    wait_until("both results expire", || server.connect().rows(&states) == ["cancelled"; 2]);
    let error = unread.find_map(Result::err).unwrap();
    assert!(error.code() == Code::Cancelled && error.message().contains("not read for 2s"), "{error}");
    // Asking about any of them would keep it alive. This one has been idle for less time, and ends visibly.
    let later = format!("{ENDLESS} WHERE i > 0");
    server.connect().start(&later).unwrap();
    wait_until("a later result expires", || server.connect().recorded(&later, "state") == "cancelled");
    assert_eq!(refusal(server.connect().fetch(&unfetched)), (Code::NotFound, "42704"));
    assert_eq!(refusal(server.connect().flight_info(&prepared.query())), (Code::NotFound, "42704"));
    assert_eq!(refusal(idle.try_run("SELECT 1")), LOST);
}

#[test]
fn closing_a_prepared_statement_ends_a_result_that_nobody_came_for() {
    let server = Server::start(LINN, 0);
    let client = server.connect();
    let (read, abandoned) = (client.prepare(ENDLESS).unwrap(), client.prepare(ENDLESS).unwrap());
    let mut rows = client.fetch(&client.flight_info(&read.query()).unwrap()).unwrap();
    client.flight_info(&abandoned.query()).unwrap();
    for prepared in [read, abandoned] {
        close(&client, &prepared.result.prepared_statement_handle).unwrap();
    }
    let states = format!("SELECT state FROM system.queries WHERE sql = '{ENDLESS}' ORDER BY query_id");
    wait_until("the second is cancelled", || client.rows(&states) == ["running", "cancelled"]);
    rows.next().unwrap().unwrap();
}

#[test]
fn tickets_handles_and_sessions_serve_only_their_own_user() {
    let server = Server::start_with_config(LINN, 0, &config());
    let (ann, bob) = (server.connect_as("ann"), server.connect_as("bob"));
    let (info, prepared) = (ann.start("SELECT 42").unwrap(), ann.prepare("SELECT 7").unwrap());
    let ticket = info.endpoint[0].ticket.clone().unwrap().ticket;
    let cancel = CancelFlightInfoRequest::new(info.clone()).encode_to_vec();
    let refusals = [
        refusal(bob.fetch(&info)),
        refusal(bob.poll(FlightDescriptor::new_cmd(ticket))),
        refusal(bob.action("CancelFlightInfo", cancel)),
        refusal(bob.flight_info(&prepared.query())),
        refusal(bob.put(&prepared.update())),
        refusal(close(&bob, &prepared.result.prepared_statement_handle)),
    ];
    assert_eq!(refusals, [(Code::PermissionDenied, "42501"); 6]);

    let bearer = ann.header("authorization");
    let cookie = format!("linn_session={}", bearer.split_once('.').unwrap().1);
    let stranger = || Client::connect(server.url());
    assert_eq!(refusal(stranger().fetch(&info)), UNKNOWN_CALLER);
    assert_eq!(refusal(stranger().with_header("cookie", &cookie).try_run("SELECT 1")), UNKNOWN_CALLER);
    let forged = bearer.replacen("linn-", "linn-9", 1);
    assert_eq!(refusal(stranger().with_header("authorization", &forged).try_run("SELECT 1")), UNKNOWN_CALLER);
    assert_eq!(refusal(bob.with_header("cookie", &cookie).try_run("SELECT 1")), LOST);
    assert_eq!(refusal(server.sign_in("ann", "wrong")), UNKNOWN_CALLER);

    assert_eq!(server.connect_as("ann").fetch(&info).unwrap().count(), 1);
    assert_eq!(fetched(&ann, &prepared.query()), ["7"]);
}

#[test]
fn another_coordinator_takes_the_token_but_says_that_the_session_is_lost() {
    let config = config();
    let [home, other] = [0, 1].map(|_| Server::start_with_config(LINN, 0, &config));
    let ann = home.connect_as("ann");
    ann.run("SET linn.join_strategy = 'broadcast'");
    let with_her_token = |server: &Server| {
        Client::connect(server.url()).with_header("authorization", &ann.header("authorization"))
    };

    let moved = with_her_token(&other);
    for _ in 0..2 {
        assert_eq!(refusal(moved.try_run("CREATE TABLE t (a int)")), LOST);
    }
    // A handshake is a new connection, also where the session is alive.
    for client in [moved, with_her_token(&home)] {
        client.handshake().unwrap();
        assert_eq!(client.rows("SHOW linn.join_strategy"), ["auto"]);
        assert_eq!(client.rows("SHOW TABLES").len(), 0);
    }
    assert_eq!(ann.rows("SHOW linn.join_strategy"), ["broadcast"]);
}

#[test]
fn a_session_outlasts_its_token_which_then_opens_no_other() {
    let server = Server::start_with_config(LINN, 0, &format!("token-lifetime = '1s'\n{}", config()));
    let ann = server.connect_as("ann");
    let handshake = || {
        Client::connect(server.url()).with_header("authorization", &ann.header("authorization")).handshake()
    };
    wait_until("the token expires", || handshake().is_err());
    assert_eq!(refusal(handshake()), UNKNOWN_CALLER);
    assert_eq!(ann.number("SELECT 1"), 1);
}

#[test]
fn a_prepared_statement_finds_its_tables_in_the_session_that_runs_it() {
    let server = Server::start(LINN, 0);
    let (maker, other) = (server.connect(), server.connect());
    maker.update("CREATE TABLE t AS SELECT 1 AS n; CREATE TEMPORARY TABLE t AS SELECT 2 AS n").unwrap();
    let query = maker.prepare("SELECT n FROM t").unwrap().query();
    assert_eq!([fetched(&other, &query), fetched(&maker, &query)], [["1"], ["2"]]);
}

#[test]
fn two_hundred_connections_at_once_keep_their_own_settings() {
    let server = Server::start(LINN, 0);
    let all_are_set = std::sync::Barrier::new(200);
    std::thread::scope(|threads| {
        for number in 0..200 {
            let (server, all_are_set) = (&server, &all_are_set);
            threads.spawn(move || {
                let (client, zone) = (server.connect(), format!("+{:02}:{:02}", number / 60, number % 60));
                let set = client.try_run(&format!("SET TIME ZONE '{zone}'"));
                all_are_set.wait();
                set.unwrap();
                assert_eq!(
                    client.number("SELECT extract(epoch FROM TIMESTAMPTZ '1970-01-01')::bigint"),
                    -60 * number
                );
            });
        }
    });
}

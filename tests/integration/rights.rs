//! What one session or user can learn of another's: through names, listings, hints and `system`.

use linn_tests::{Server, user_entry, wait_until};
use tonic::Code;

use crate::LINN;

/// A second catalog, and the user `ann`, who has rights only in a namespace of each.
fn server() -> Server {
    let ann = user_entry(LINN, "ann", &["--write=sales", "--write=payrol", "--read=far.open"]);
    let folder = tempfile::tempdir().expect("a folder");
    let catalogs = ["far", "hidden"].map(|name| {
        format!("[catalogs.{name}]\ntype = 'sqlite'\nwarehouse = '{}'\n", folder.path().join(name).display())
    });
    let config = catalogs.concat() + &user_entry(LINN, "admin", &["--admin"]) + &ann;
    std::fs::write(folder.path().join("linn.toml"), config).expect("the config can be written");
    let server = Server::start_in(folder, LINN, 0, &[]);
    let admin = server.connect();
    for namespace in ["sales", "payroll", "far.open", "far.closed", "hidden.sales"] {
        admin.run(&format!("CREATE NAMESPACE {namespace}"));
        admin.run(&format!("CREATE TABLE {namespace}.t AS SELECT '{namespace}' AS place"));
    }
    server
}

#[test]
fn a_user_finds_only_what_is_granted_in_each_catalog() {
    let server = server();
    let (admin, ann) = (server.connect(), server.connect_as("ann"));
    assert_eq!(ann.rows("SHOW CATALOGS"), ["far", "lake"]);
    assert_eq!(ann.rows("SHOW NAMESPACES IN far"), ["information_schema", "open", "system"]);
    let tables = |catalog| {
        ann.rows(&format!(
            "SELECT table_schema FROM {catalog}.information_schema.tables WHERE table_name = 't'"
        ))
    };
    assert_eq!([tables("lake"), tables("far")], [["sales"], ["open"]]);
    assert_eq!(ann.rows("SELECT a.place, b.place FROM sales.t a, far.open.t b"), ["sales far.open"]);

    for sql in ["FROM hidden.sales.t", "USE CATALOG hidden", "FROM hidden.information_schema.tables"] {
        assert!(ann.error(sql).message().contains("no catalog `hidden`"), "{sql}");
    }
    ann.run("CREATE TEMPORARY VIEW mine AS FROM sales.t");
    admin.run("CREATE VIEW sales.nested AS SELECT 1 WHERE EXISTS (FROM far.closed.t.files)");
    for sql in [
        "USE payroll",
        "SHOW TABLES IN far.closed",
        "SHOW TABLES",
        "SHOW TBLPROPERTIES payroll.t",
        "SHOW COLUMNS FROM payroll.t",
        "DESCRIBE FROM payroll.t",
        "DESCRIBE payroll.t.snapshots",
        "FROM payroll.t.branch_main",
        "FROM sales.nested",
        "CREATE OR REPLACE TEMPORARY VIEW mine AS FROM payroll.t",
        "DELETE FROM sales.t WHERE false AND EXISTS (FROM payroll.t)",
        "INSERT INTO far.open.t VALUES ('x')",
        "DELETE FROM far.open.t.branch_main",
        "DROP TABLE IF EXISTS payroll.missing",
        "DROP NAMESPACE IF EXISTS missing",
        "CREATE NAMESPACE payrol WITH PROPERTIES ('location' = 'moved')",
        "CREATE VIEW sales.v TBLPROPERTIES ('write.metadata.path' = 'moved') AS SELECT 1",
        "CREATE TABLE IF NOT EXISTS payroll.t (a int)",
    ] {
        assert_eq!(ann.error(sql).code(), Code::PermissionDenied, "{sql}");
    }
    assert_eq!(
        ann.prepare("SELECT 1 FROM payroll.t WHERE place = ?").err().map(|it| it.code()),
        Some(Code::PermissionDenied)
    );

    // `payrol` is granted and was never made.
    for sql in [
        "FROM payrol.t",
        "FROM \"payrol\".t",
        "USE payrol",
        "DROP TABLE payrol.t",
        "CREATE TABLE payrol.t (a int)",
    ] {
        assert!(!ann.error(sql).message().contains("payroll"), "{sql}");
        assert!(admin.error(sql).message().contains("did you mean `payroll`"), "{sql}");
    }
    ann.run("DROP TABLE IF EXISTS payrol.t");

    // The same text means another table after USE, also when its plan is cached.
    for (namespace, place) in [("sales", "sales"), ("far.open", "far.open"), ("lake.sales", "sales")] {
        ann.run(&format!("USE {namespace}"));
        assert_eq!(ann.rows("SELECT place FROM t"), [place]);
    }
}

#[test]
fn only_an_admin_sees_and_stops_the_queries_of_others() {
    let server = server();
    let (admin, ann) = (server.connect(), server.connect_as("ann"));
    admin.run("CREATE VIEW sales.everybodys AS FROM system.queries");
    let _running = admin.stream("FROM generate_series(1, 1000000000000)").unwrap();
    let id = admin.rows("SELECT query_id FROM system.queries WHERE sql LIKE 'FROM generate%'").remove(0);
    let users = "SELECT DISTINCT user_name FROM sales.everybodys ORDER BY 1";
    assert_eq!([admin.rows(users), ann.rows(users)], [["admin"], ["ann"]]);
    assert_eq!(admin.rows(users), ["admin", "ann"]);
    assert_eq!(ann.error(&format!("KILL QUERY '{id}'")).code(), Code::NotFound);
    let state = format!("SELECT state FROM system.queries WHERE query_id = '{id}'");
    assert_eq!(admin.rows(&state), ["running"]);
    admin.run(&format!("KILL QUERY '{id}'"));
    wait_until("the query has stopped", || admin.rows(&state) == ["cancelled"]);
}

#[test]
fn temporary_tables_and_views_belong_to_their_session() {
    let server = Server::start(LINN, 1);
    let (own, other) = (server.connect(), server.connect());
    own.run("CREATE TABLE t AS SELECT 'stored' AS s");
    own.run("CREATE VIEW v AS FROM t");
    let stored_files = server.warehouse_files(".parquet");
    assert_eq!(own.rows("FROM t"), ["stored"]);
    for (client, name) in [(&own, "own"), (&other, "other")] {
        client.run(&format!("CREATE TEMPORARY TABLE t AS SELECT '{name}' AS s"));
    }
    own.run("CREATE TEMPORARY VIEW private AS FROM t");
    own.run("SET linn.join_strategy = 'repartition'");
    assert_eq!(own.rows("SELECT t.s, v.s FROM t JOIN private USING (s), v"), ["own stored"]);
    assert_eq!([other.rows("FROM t"), server.connect().rows("FROM t")], [["other"], ["stored"]]);
    for sql in ["FROM private", "FROM temp.default.private", "DROP VIEW private"] {
        assert_eq!(other.error(sql).code(), Code::NotFound, "{sql}");
    }
    assert_eq!(other.number("SELECT count(*) FROM information_schema.views WHERE table_name = 'private'"), 0);

    assert_eq!(server.warehouse_files(".parquet").len(), stored_files.len() + 2);
    for client in [own, other] {
        client.action("CloseSession", Vec::new()).unwrap();
    }
    wait_until("their files are gone", || server.warehouse_files(".parquet") == stored_files);
}

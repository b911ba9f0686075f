//! Users, tokens, TLS and rights, through the real binary.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Output};

use linn_tests::{Client, Server, command, password_of, user_entry, write_certificates};
use tempfile::tempdir;
use tonic::Code;

use crate::LINN;

fn users(entries: &[(&str, &[&str])]) -> String {
    entries.iter().map(|(name, rights)| user_entry(LINN, name, rights)).collect()
}

fn linn(folder: &Path, arguments: &[&str]) -> Command {
    let mut linn = command(LINN);
    linn.current_dir(folder).args(arguments);
    linn
}

#[track_caller]
fn fails(linn: &mut Command, status: i32, words: &str) {
    let Output { status: found, stderr, .. } = linn.output().expect("the linn binary starts");
    let message = String::from_utf8_lossy(&stderr);
    assert!(found.code() == Some(status) && message.contains(words), "{linn:?}: {found}: {message}");
}

#[track_caller]
fn denied(client: &Client, statements: &[&str]) {
    for sql in statements {
        let error = client.error(sql);
        assert_eq!(error.code(), Code::PermissionDenied, "{sql}: {}", error.message());
    }
}

#[test]
fn a_cluster_under_tls_shuffles_rows_and_shows_no_secret() {
    let server = Server::start_secure(LINN, 1, "");
    let joined = server.add_executor(&[]);
    assert!(server.url().starts_with("grpc+tls://"));
    let admin = server.connect();
    admin.run("CREATE TABLE t AS SELECT i FROM generate_series(1, 1000) AS s(i)");
    admin.run("SET linn.join_strategy = 'repartition'");
    assert_eq!(admin.number("SELECT sum(a.i) FROM t a JOIN t b ON a.i = b.i + 1"), 500_499);
    assert!(admin.number("SELECT max(shuffled_bytes) FROM system.queries") > 0);

    for (user, password) in [("admin", "a wrong guess"), ("nobody", &password_of("admin")), ("admin", "")] {
        let refusal = server.sign_in(user, password).err().unwrap();
        assert_eq!(refusal.code(), Code::Unauthenticated);
        assert!(refusal.message().contains("wrong user name or password"), "{refusal}");
    }
    let mut shown = server.log();
    for pid in server.executor_pids().into_iter().chain([server.process.pid(), joined.pid()]) {
        shown += &fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    }
    for sql in ["SELECT * FROM system.queries", "SELECT * FROM system.executors", "SHOW ALL"] {
        shown += &admin.rows(sql).concat();
    }
    for secret in ["the secret of", "correct horse", "a wrong guess", "$argon2", "PRIVATE KEY"] {
        assert!(!shown.contains(secret), "{secret}");
    }
}

#[test]
fn the_command_signs_in_and_checks_the_servers_certificate() {
    let (server, other) = (Server::start_secure(LINN, 0, ""), tempdir().unwrap());
    write_certificates(other.path(), &["127.0.0.1"]);
    let sql = |folder: &Path, url: &str, more: &[&str]| {
        let mut sql = linn(folder, &["sql", "--url", url, "--format=csv", "-c", "SELECT 7 AS n"]);
        sql.args(more).env("LINN_PASSWORD", password_of("admin"));
        sql
    };
    let (here, url, trusting) = (server.folder(), server.url(), ["--user=admin", "--tls-ca=ca.pem"]);
    assert_eq!(sql(here, url, &trusting).output().unwrap().stdout, b"n\n7\n");
    assert_eq!(sql(here, url, &["--user=admin", "--tls-ca=cert.pem"]).output().unwrap().stdout, b"n\n7\n");
    fails(sql(here, url, &trusting).env("LINN_PASSWORD", "wrong"), 1, "wrong user name or password");
    fails(&mut sql(here, url, &["--tls-ca=ca.pem"]), 1, "needs a user name and a password");
    fails(&mut sql(other.path(), url, &trusting), 1, "invalid peer certificate");
    fails(sql(here, url, &trusting).arg("--tls-name=elsewhere"), 1, "not valid for name");
    fails(&mut sql(here, &url.replace("+tls", ""), &trusting), 2, "use grpc+tls://");
    fails(&mut sql(here, &url.replace("://", "://admin:x@"), &[]), 2, "cannot hold credentials");
}

#[test]
fn rights_go_by_namespace() {
    let config = users(&[("reader", &["--read=sales"]), ("writer", &["--write=lake.sales", "--write=own"])]);
    let server = Server::start_secure(LINN, 0, &config);
    let [admin, reader, writer] = ["admin", "reader", "writer"].map(|name| server.connect_as(name));
    for sql in [
        "CREATE NAMESPACE sales",
        "CREATE NAMESPACE pay",
        "CREATE TABLE sales.t AS SELECT 1 AS n",
        "CREATE TABLE pay.t AS SELECT 2 AS n",
        "CREATE VIEW sales.peek AS SELECT * FROM pay.t",
        // These put the plans into the cache.
        "SELECT * FROM pay.t",
        "SELECT * FROM sales.peek",
    ] {
        admin.run(sql);
    }

    let other_namespace = [
        "SELECT * FROM pay.t",
        "SELECT * FROM PAY.T",
        "SELECT * FROM pay.missing",
        "SELECT * FROM sales.peek",
        "SELECT (SELECT max(n) FROM pay.t)",
        "SELECT count(*) FROM pay.t",
        "SELECT * FROM lake.pay.t.snapshots",
        "SELECT * FROM pay.t VERSION AS OF 'main'",
        "EXPLAIN SELECT * FROM pay.t",
        "DESCRIBE pay.t",
        "SHOW CREATE TABLE pay.t",
        "INSERT INTO sales.t SELECT * FROM pay.t",
        "CREATE TEMPORARY TABLE copy AS SELECT * FROM pay.t",
        "ALTER TABLE sales.t RENAME TO pay.moved",
        "ALTER TABLE pay.t RENAME TO sales.moved",
        "DROP NAMESPACE pay CASCADE",
        "CREATE NAMESPACE fresh",
        "CALL system.expire_snapshots(table => 'pay.t')",
    ];
    denied(&reader, &other_namespace);
    denied(&writer, &other_namespace);
    let changes = [
        "INSERT INTO sales.t VALUES (3)",
        "EXPLAIN ANALYZE INSERT INTO sales.t VALUES (3)",
        "UPDATE sales.t SET n = n + 1",
        "MERGE INTO sales.t t USING (SELECT 2 AS n) s ON t.n = s.n WHEN MATCHED THEN DELETE",
        "DELETE FROM sales.t WHERE n = 4",
        "INSERT OVERWRITE sales.t VALUES (5)",
        "TRUNCATE TABLE sales.t",
        "ANALYZE TABLE sales.t",
        "ALTER TABLE sales.t ADD COLUMN m int",
        "ALTER TABLE sales.t CREATE TAG v1",
        "CALL system.rewrite_data_files(table => 'sales.t')",
        "CREATE TABLE sales.u (n int)",
        "CREATE OR REPLACE VIEW sales.peek AS SELECT 1 AS n",
        "DROP VIEW sales.peek",
        "DROP TABLE sales.t",
    ];
    denied(&reader, &changes);
    assert_eq!(reader.rows("SELECT n FROM sales.t"), ["1"]);
    assert!(!reader.rows("SHOW NAMESPACES").contains(&"pay".to_owned()));
    assert_eq!(
        reader.number("SELECT count(*) FROM information_schema.columns WHERE table_schema = 'pay'"),
        0
    );
    assert_eq!(reader.rows("SELECT DISTINCT user_name FROM system.queries"), ["reader"]);
    assert_eq!(admin.number("SELECT count(DISTINCT user_name) FROM system.queries"), 3);
    for sql in changes.into_iter().filter(|sql| !sql.starts_with("EXPLAIN")).chain(["CREATE NAMESPACE own"]) {
        writer.run(sql);
    }
}

#[test]
fn reading_and_writing_a_path_are_rights_of_their_own() {
    let config = users(&[
        ("tables", &["--write=*"]),
        ("importer", &["--write=*", "--read-paths"]),
        ("exporter", &["--write=*", "--write-paths"]),
    ]);
    let server =
        Server::start_secure(LINN, 0, &format!("spill-dir = 'spill'\ncache-dir = 'cache'\n{config}"));
    let (here, outside) = (server.folder(), tempdir().unwrap());
    fs::write(here.join("in.csv"), "n\n1\n").unwrap();
    symlink(outside.path().join("new.csv"), here.join("dangling.csv")).unwrap();
    symlink("key.pem", here.join("key.csv")).unwrap();
    let [admin, tables, importer, exporter] =
        ["admin", "tables", "importer", "exporter"].map(|name| server.connect_as(name));
    admin.run("CREATE TABLE t (n bigint)");
    admin.run("SELECT * FROM 'in.csv'");

    let reads = ["SELECT * FROM 'in.csv'", "COPY t FROM 'in.csv'"];
    let placed = format!("CREATE TABLE placed (n int) LOCATION '{}/placed'", here.display());
    let moved = format!("ALTER TABLE t SET TBLPROPERTIES ('write.data.path' = '{}/moved')", here.display());
    let writes = ["COPY t TO 'out.csv'", &placed, &moved];
    for client in [&tables, &exporter] {
        denied(client, &reads);
    }
    for client in [&tables, &importer] {
        denied(client, &writes);
    }
    importer.run(reads[1]);
    exporter.run(writes[0]);
    assert_eq!(fs::read_to_string(here.join("out.csv")).unwrap(), "n\n1\n");

    let elsewhere = format!("{}/x.csv", outside.path().display());
    let private =
        ["linn.toml", "secret.txt", "key.pem", "key.csv", "warehouse/catalog.db", "spill/x", "cache/x"];
    for path in private.into_iter().chain(["dangling.csv", &elsewhere]) {
        let copy = format!("COPY (SELECT 1 AS n) TO '{path}' (FORMAT csv)");
        denied(&admin, &[&format!("SELECT * FROM read_csv('{path}')"), &copy]);
    }
    denied(&exporter, &["COPY t TO 'placed/metadata/v1.metadata.json'"]);
    denied(&admin, &[&format!("CREATE TABLE away (n int) LOCATION '{}'", outside.path().display())]);
    assert_eq!(outside.path().read_dir().unwrap().count(), 0);
}

#[test]
fn adding_a_user_keeps_the_rest_of_the_file() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("linn.toml");
    let add = |name: &str, password: &str, more: &[&str]| {
        let mut add = linn(folder.path(), &["user", "add", name, "--config=linn.toml"]);
        add.args(more).env("LINN_PASSWORD", password);
        add
    };
    assert!(add("first", "x", &[]).output().unwrap().status.success());
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    fs::write(&file, "# Ours.\nthreads = 1 # few\n").unwrap();
    assert!(add("a.n\"n", "old", &["--admin"]).output().unwrap().status.success());
    let text = fs::read_to_string(&file).unwrap();
    assert!(text.starts_with("# Ours.\nthreads = 1 # few\n") && text.contains("$argon2id$"), "{text}");

    fails(&mut add("a.n\"n", "new", &[]), 2, "add --replace");
    fails(&mut add("bob", "x", &["--read=sal*"]), 2, "is not NAMESPACE");
    fails(&mut add("b:ob", "x", &[]), 2, "cannot be empty, or hold `:`");
    fails(&mut add("bob", "", &[]), 2, "the password is empty");
    assert_eq!(fs::read_to_string(&file).unwrap(), text);

    assert!(add("a.n\"n", "nöw: 2", &["--replace"]).output().unwrap().status.success());
    let server = Server::start_in(folder, LINN, 1, &[]);
    assert!(server.sign_in("a.n\"n", "old").is_err());
    denied(&server.sign_in("a.n\"n", "nöw: 2").unwrap(), &["CREATE TABLE t (n int)"]);
}

#[test]
fn an_unsafe_or_broken_setup_is_refused_by_name() {
    let (folder, other) = (tempdir().unwrap(), tempdir().unwrap());
    for place in [&folder, &other] {
        write_certificates(place.path(), &["localhost"]);
    }
    let other_key = format!("--tls-key={}/key.pem", other.path().display());
    let serve = |flags: &[&str]| {
        let mut serve = linn(folder.path(), &["serve"]);
        serve.args(flags).env("LINN_LISTEN", "127.0.0.1:0").env("LINN_HTTP", "127.0.0.1:0");
        serve
    };
    fails(&mut serve(&["--listen=0.0.0.0:0"]), 2, "there are no users");
    fails(serve(&["--http=0.0.0.0:0"]).env("LINN_SECRET", "a secret is not a user"), 2, "--insecure");
    fails(serve(&[]).env("LINN_SECRET", "short"), 2, "at least 16 characters");
    fails(&mut serve(&["--tls-cert=cert.pem"]), 2, "both --tls-cert and --tls-key");
    fails(&mut serve(&["--tls-cert=key.pem", "--tls-key=key.pem"]), 2, "key.pem holds no certificate");
    fails(&mut serve(&["--tls-cert=cert.pem", "--tls-key=cert.pem"]), 2, "no unencrypted private key");
    fails(&mut serve(&["--tls-cert=cert.pem", &other_key]), 2, "is not the key of the certificate");
    let executor = |flags: &[&str]| linn(folder.path(), &[&["executor"], flags].concat());
    fails(&mut executor(&["--coordinator=grpc://127.0.0.1:0", "--listen=0.0.0.0:0"]), 2, "has no secret");
    fails(&mut executor(&["--coordinator=grpc+tls://127.0.0.1:0"]), 2, "needs --tls-cert");
    assert!(!folder.path().join("warehouse").exists());
}

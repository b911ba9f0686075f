//! The statements that change rows, schemas and references; parameters and time travel.

use super::*;

fn change(text: &str) -> TableChange {
    match parse(text).unwrap() {
        Statement::AlterTable { change, .. } => change,
        other => panic!("{other:?}"),
    }
}

fn sources(text: &str) -> Vec<Source> {
    parse(text).unwrap().query().unwrap().sources().to_vec()
}

fn options(pairs: &[(&str, &str)]) -> Properties {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[test]
fn a_change_names_its_target_among_its_sources() {
    for (text, expected, read) in [
        ("UPDATE n.t x SET x.a = s.a FROM s WHERE x.k = s.k", ChangeKind::Update, 2),
        ("DELETE FROM n.t WHERE k IN (SELECT k FROM s)", ChangeKind::Delete, 2),
        ("TRUNCATE TABLE n.t", ChangeKind::Delete, 1),
        (
            "WITH s AS (SELECT 1 k) MERGE INTO n.t USING s ON t.k = s.k WHEN MATCHED THEN DELETE",
            ChangeKind::Merge,
            1,
        ),
    ] {
        let Statement::Change { kind, table, query } = parse(text).unwrap() else { panic!("{text}") };
        assert_eq!((kind, table, query.sources().len()), (expected, name("n.t"), read), "{text}");
        assert!(query.sources().contains(&Source::Named(name("n.t"))), "{text}");
    }
}

#[test]
fn an_insert_takes_a_partition_and_a_leading_with() {
    let text =
        "WITH c AS (SELECT 1 FROM u) INSERT OVERWRITE TABLE t PARTITION (day = -2, shop) (a, shop) FROM c";
    let Statement::Insert(insert) = parse(text).unwrap() else { panic!() };
    let values: Vec<_> =
        insert.partition.iter().map(|(_, value)| value.as_ref().map(Constant::to_string)).collect();
    assert_eq!(
        (insert.kind, values, insert.columns.len()),
        (InsertKind::Overwrite, vec![Some("-2".into()), None], 2)
    );
    assert_eq!(insert.query.sources(), [Source::Named(name("u"))]);
}

#[test]
fn options_of_files_arrive_as_text() {
    let files = |format: Option<&str>, pairs| {
        [Source::Files {
            path: "it's.csv".into(),
            format: format.map(str::to_owned),
            options: options(pairs),
        }]
    };
    let pairs = [("delimiter", "'"), ("header", "true"), ("names", "a,b")];
    let read = "FROM Read_CSV('it''s.csv', Delimiter => '''', header = true, names => ['a', 'b'])";
    assert_eq!(sources(read), files(Some("csv"), &pairs));
    assert_eq!(
        sources("COPY t (a) FROM 'it''s.csv' WITH (DELIMITER '''', HEADER, names (a, b))"),
        files(None, &pairs)
    );
    assert_eq!(sources("COPY t FROM 'it''s.csv'"), files(None, &[]));
    assert_eq!(sources("DESCRIBE read_json('it''s.csv')"), files(Some("json"), &[]));

    let Statement::CopyTo { query, path, options: given } =
        parse("COPY t (a, b) TO 'x' (FORMAT csv)").unwrap()
    else {
        panic!()
    };
    assert_eq!(query.tree().to_string(), "SELECT a, b FROM t");
    assert_eq!((path.as_str(), given), ("x", options(&[("format", "csv")])));
}

#[test]
fn every_spelling_of_time_travel_is_kept() {
    let as_of = |clause: &str| match sources(&format!("SELECT * FROM t {clause} old")).as_slice() {
        [Source::AsOf(_, AsOf::Version(version))] => format!("version {version}"),
        [Source::AsOf(_, AsOf::Timestamp(time))] => format!("time {time}"),
        other => panic!("{other:?}"),
    };
    assert_eq!(as_of("VERSION AS OF 'v1'"), "version 'v1'");
    assert_eq!(as_of("for system_version as of 12 AS"), "version 12");
    assert_eq!(as_of("FOR TIMESTAMP AS OF TIMESTAMP '2026-01-31'"), "time TIMESTAMP '2026-01-31'");
    assert_eq!(as_of("FOR SYSTEM_TIME AS OF ?"), "time $1");
    let by_path = sources("FROM iceberg_scan('p') FOR VERSION AS OF 1 x");
    assert!(matches!(&by_path[..], [Source::AsOf(table, _)] if **table == Source::Iceberg("p".into())));
    let normalized = |text| parse_query(text).unwrap().normalized().to_owned();
    assert_ne!(normalized("FROM t VERSION AS OF 1"), normalized("FROM t TIMESTAMP AS OF 1"));
    for text in ["FROM t before, t changes, t at", "SELECT version AS of, now() AT TIME ZONE 'UTC' FROM t"] {
        assert_eq!(sources(text), [Source::Named(name("t"))], "{text}");
    }
}

#[test]
fn parameters_are_numbered_in_the_order_of_the_text() {
    let query = parse_query("SELECT ?, '?' /* ? */ FROM t WHERE a=? LIMIT ?").unwrap();
    assert_eq!(query.tree().to_string(), "SELECT $1, '?' FROM t WHERE a = $2 LIMIT $3");
    assert_eq!(parse("INSERT INTO t VALUES ($3, $1, $3)").unwrap().parameter_count(), 3);
    assert_eq!(parse("CALL system.p(?, b => array(?))").unwrap().parameter_count(), 2);
    assert!(parse("SELECT ?").unwrap().check_values().unwrap_err().message.contains("$1 has no value"));
}

#[test]
fn a_call_takes_lists_and_maps() {
    let text =
        "CALL c.system.p('t', Table => 1 + 1, ids => ARRAY[1, 2], none => array(), options => map('k', 'v'))";
    let Statement::Call(call) = parse(text).unwrap() else { panic!() };
    let shown = call
        .arguments
        .iter()
        .map(|(name, argument)| format!("{}={argument:?}", name.as_deref().unwrap_or("")));
    assert_eq!(
        shown.collect::<Vec<_>>().join(" "),
        "=One(Constant('t')) table=One(Constant(1 + 1)) ids=List([Constant(1), Constant(2)]) none=List([]) \
         options=Map([(Constant('k'), Constant('v'))])"
    );
}

#[test]
fn columns_change_several_at_once() {
    let text = "ALTER TABLE t ADD COLUMNS (p.x int DEFAULT -1 NOT NULL FIRST, y string AFTER a), DROP COLUMN IF EXISTS a, b, \
                ALTER c TYPE bigint COMMENT 'n', RENAME p.x TO Z, DROP tag";
    let TableChange::Columns(changes) = change(text) else { panic!() };
    let [ColumnChange::Add { parent, column, position, .. }, ColumnChange::Add { .. }, rest @ ..] =
        &changes[..]
    else {
        panic!("{changes:?}")
    };
    assert_eq!((&parent[..], column.nullable, position), (&[word("p")][..], false, &Some(Position::First)));
    assert_eq!(column.default.as_ref().unwrap().to_string(), "-1");
    let expected = [
        ColumnChange::Drop { column: name("a"), if_exists: true },
        ColumnChange::Drop { column: name("b"), if_exists: true },
        ColumnChange::SetType { column: name("c"), data_type: DataType::Int64 },
        ColumnChange::SetComment { column: name("c"), comment: "n".into() },
        ColumnChange::Rename { column: name("p.x"), to: "Z".into() },
        ColumnChange::Drop { column: name("tag"), if_exists: false },
    ];
    assert_eq!(rest, expected);
}

#[test]
fn a_branch_takes_sparks_clauses() {
    let text = "ALTER TABLE t CREATE OR REPLACE BRANCH `a-b` AS OF VERSION 7 RETAIN 2 DAYS \
                WITH SNAPSHOT RETENTION 3 SNAPSHOTS 4 HOURS";
    let expected = RefDefinition {
        kind: RefKind::Branch,
        name: "a-b".into(),
        create: true,
        replace: true,
        if_not_exists: false,
        snapshot: Some(7),
        max_ref_age_ms: Some(2 * 24 * 3_600_000),
        min_snapshots: Some(3),
        max_snapshot_age_ms: Some(4 * 3_600_000),
    };
    assert_eq!(change(text), TableChange::SetRef(expected));
}

#[test]
fn mistakes_are_named() {
    for (text, expected) in [
        ("SELECT ?, $1", "either ? or $1"),
        ("SELECT $70000", "more than 65535 parameters"),
        ("CREATE VIEW v AS SELECT ?", "cannot hold a parameter"),
        ("ALTER TABLE t ADD c int DEFAULT ?", "cannot hold a parameter"),
        ("CREATE TABLE t (at timestamp DEFAULT now())", "cannot use now"),
        ("CREATE VIEW v AS DELETE FROM t", "expected a query"),
        ("CALL system.p(a => 1, 2)", "cannot follow one with a name"),
        ("CALL system.p(a => 1, A => 2)", "`a` is given twice"),
        ("CALL system.p((SELECT max(a) FROM t))", "cannot read a table"),
        ("UPDATE t VERSION AS OF 1 SET a = 1", "past cannot be changed"),
        ("DELETE FROM 'x.csv'", "one table, given by its name"),
        ("WITH t AS (SELECT 1) DELETE FROM t", "is a WITH query"),
        ("MERGE INTO t USING s ON true", "at least one WHEN"),
        ("MERGE INTO t USING s ON true WHEN MATCHED THEN DELETE WHEN MATCHED THEN DELETE", "never reached"),
        ("COPY t TO 'x' (header, HEADER false)", "`header` is given twice"),
        ("CREATE TEMPORARY TABLE t (a int) LOCATION 'x'", "has no LOCATION"),
        ("ALTER TABLE t CREATE TAG v RETAIN 3 WEEKS", "DAYS, HOURS or MINUTES"),
    ] {
        let message = error(text).message;
        assert!(message.contains(expected), "{text}: {message}");
    }
    assert!(parse_filter(&name("t"), "a = 1 UNION SELECT * FROM u").is_err());
}

//! Joins on each kind of stored layout: which strategy runs, how many bytes move, and which rows come out.
//!
//! Every table holds the rows of [`left`] or of [`right`], and the expected answers are computed from those here.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use linn_tests::{Client, Server};

use crate::LINN;

#[derive(Clone, Copy)]
struct Row {
    k: Option<i64>,
    /// Days since 1969-12-20.
    d: i64,
    v: i64,
}

const LEFT: &str = "SELECT CASE WHEN i % 101 = 0 THEN NULL ELSE i % 3000 - 500 END AS k, i AS v,
    CAST(DATE '1969-12-20' + CAST(i % 50 AS int) AS date) AS d FROM generate_series(1, 12000) AS s(i)";
const RIGHT: &str = "SELECT CASE WHEN i % 89 = 0 THEN NULL ELSE i * 3 % 4000 - 200 END AS k, i AS v,
    CAST(DATE '1969-12-20' + CAST(i % 40 + 8 AS int) AS date) AS d FROM generate_series(1, 6000) AS s(i)";

fn left() -> Vec<Row> {
    (1..=12000).map(|i| Row { k: (i % 101 != 0).then_some(i % 3000 - 500), d: i % 50, v: i }).collect()
}

fn right() -> Vec<Row> {
    (1..=6000).map(|i| Row { k: (i % 89 != 0).then_some(i * 3 % 4000 - 200), d: i % 40 + 8, v: i }).collect()
}

const TOTALS: &str = "count(*), coalesce(sum(x.v), 0), coalesce(sum(y.v), 0)";
const KINDS: [&str; 4] = ["INNER", "LEFT", "RIGHT", "FULL"];

/// [`TOTALS`] of a join of this kind. A row without a key matches nothing.
fn totals<K: Hash + Eq>(kind: &str, x: &[Row], y: &[Row], key: impl Fn(&Row) -> Option<K>) -> String {
    let mut matches: HashMap<K, (i64, i64)> = HashMap::new();
    for (key, row) in y.iter().filter_map(|row| Some((key(row)?, row))) {
        let (count, sum) = matches.entry(key).or_default();
        (*count, *sum) = (*count + 1, *sum + row.v);
    }
    let (mut rows, mut x_sum, mut y_sum) = (0, 0, 0);
    for row in x {
        let unmatched = (i64::from(matches!(kind, "LEFT" | "FULL")), 0);
        let (count, sum) = key(row).and_then(|key| matches.get(&key).copied()).unwrap_or(unmatched);
        (rows, x_sum, y_sum) = (rows + count, x_sum + count * row.v, y_sum + sum);
    }
    let x_keys: HashSet<K> = x.iter().filter_map(&key).collect();
    for row in y.iter().filter(|row| key(row).is_none_or(|key| !x_keys.contains(&key))) {
        if matches!(kind, "RIGHT" | "FULL") {
            (rows, y_sum) = (rows + 1, y_sum + row.v);
        }
    }
    format!("{rows} {x_sum} {y_sum}")
}

fn on_k(kind: &str) -> String {
    totals(kind, &left(), &right(), |row| row.k)
}

fn on_k_and_d(kind: &str) -> String {
    totals(kind, &left(), &right(), |row| Some((row.k?, row.d)))
}

fn join(x: &str, kind: &str, y: &str, on: &str) -> String {
    format!("SELECT {TOTALS} FROM {x} x {kind} JOIN {y} y ON {on}")
}

/// Three executors, on which co-location is forced: these tables are too small for cost to care.
struct Lake {
    client: Client,
    _server: Server,
}

/// What running a query showed.
struct Run {
    plan: String,
    shuffled: u64,
}

impl Lake {
    /// Each table is a name, its rows and its partitioning.
    fn with(tables: &[(&str, &str, &str)]) -> Self {
        let server = Server::start(LINN, 3);
        let client = server.connect();
        for (name, rows, layout) in tables {
            let layout = if layout.is_empty() { String::new() } else { format!("PARTITIONED BY ({layout})") };
            client.run(&format!("CREATE TABLE {name} {layout} AS {rows}"));
        }
        client.run("SET linn.join_strategy = 'colocated'");
        Self { client, _server: server }
    }

    /// A table that is written in the order of `k`, with many row groups, in two commits that each span all keys.
    fn add_sorted(&self, name: &str, rows: &str, layout: &str) {
        let small_row_groups = "TBLPROPERTIES ('write.parquet.row-group-size-bytes' = '8192')";
        self.client
            .run(&format!("CREATE TABLE {name} (k bigint, v bigint, d date) {layout} {small_row_groups}"));
        self.client.run(&format!("ALTER TABLE {name} WRITE ORDERED BY k"));
        for half in 0..2 {
            self.client.run(&format!("INSERT INTO {name} SELECT * FROM ({rows}) r WHERE v / 7 % 2 = {half}"));
        }
    }

    #[track_caller]
    fn run(&self, sql: &str, expected: &str) -> Run {
        let plan = format!("{sql}\n{}", self.client.explain(sql));
        assert_eq!(self.client.rows(sql), [expected], "{plan}");
        assert_eq!(self.client.recorded(sql, "executor_tasks > 0"), "true", "{plan}");
        Run { plan, shuffled: self.client.recorded(sql, "shuffled_bytes").parse().expect("a number") }
    }

    /// Every join is co-located, and no row moves before the final gather.
    #[track_caller]
    fn assert_nothing_moves(&self, sql: &str, expected: &str) -> Run {
        let run = self.run(sql, expected);
        let joins = run.plan.matches("strategy=").count();
        assert!(joins > 0 && run.plan.matches("strategy=colocated").count() == joins, "{}", run.plan);
        assert_eq!(run.shuffled, 0, "{}", run.plan);
        run
    }

    /// The join is co-located, and moves some bytes, but at most this share of what a repartition moves.
    #[track_caller]
    fn assert_part_moves(&self, sql: &str, expected: &str, share: f64) {
        let run = self.run(sql, expected);
        assert!(run.plan.contains("strategy=colocated"), "{}", run.plan);
        self.client.run("SET linn.join_strategy = 'repartition'");
        let all = self.run(sql, expected).shuffled;
        self.client.run("SET linn.join_strategy = 'colocated'");
        let moved = run.shuffled;
        assert!(
            moved > 0 && moved as f64 <= all as f64 * share,
            "{moved} of {all} bytes moved in {}",
            run.plan
        );
    }
}

#[test]
fn every_transform_colocates_every_kind_of_join() {
    let timed = |rows| format!("SELECT v, CAST(d AS timestamp) AS t FROM ({rows}) r");
    let (left_timed, right_timed) = (timed(LEFT), timed(RIGHT));
    let lake = Lake::with(&[]);
    for (n, layout) in ["bucket(8, k)", "truncate(500, k)", "d, bucket(2, k)"].into_iter().enumerate() {
        let (x, y) = (format!("x{n}"), format!("y{n}"));
        lake.client.run(&format!("CREATE TABLE {x} PARTITIONED BY ({layout}) AS {LEFT}"));
        lake.client.run(&format!("CREATE TABLE {y} PARTITIONED BY ({layout}) AS {RIGHT}"));
        for kind in KINDS {
            lake.assert_nothing_moves(&join(&x, kind, &y, "x.k = y.k AND x.d = y.d"), &on_k_and_d(kind));
        }
    }
    let early = |rows: Vec<Row>| rows.into_iter().filter(|row| row.v <= 100).collect::<Vec<_>>();
    let expected = totals("FULL", &early(left()), &early(right()), |row| Some(row.d));
    for unit in ["years", "months", "days", "hours"] {
        for (side, rows) in [("x", &left_timed), ("y", &right_timed)] {
            lake.client.run(&format!(
                "CREATE TABLE {side}_{unit} PARTITIONED BY ({unit}(t)) AS {rows} WHERE v <= 100"
            ));
        }
        lake.assert_nothing_moves(
            &join(&format!("x_{unit}"), "FULL", &format!("y_{unit}"), "x.t = y.t"),
            &expected,
        );
    }
}

#[test]
fn semi_anti_mark_and_null_safe_joins_are_colocated() {
    let lake = Lake::with(&[("a", LEFT, "bucket(8, k)"), ("b", RIGHT, "bucket(8, k)")]);
    let keys: HashSet<_> = right().iter().filter_map(|row| row.k).collect();
    let count = |keep: &dyn Fn(&Row, bool) -> bool| {
        left().iter().filter(|row| keep(row, row.k.is_some_and(|k| keys.contains(&k)))).count().to_string()
    };
    let exists = "EXISTS (SELECT 1 FROM b WHERE b.k = a.k)";
    lake.assert_nothing_moves(&format!("SELECT count(*) FROM a WHERE {exists}"), &count(&|_, found| found));
    lake.assert_nothing_moves(
        &format!("SELECT count(*) FROM a WHERE NOT {exists}"),
        &count(&|_, found| !found),
    );
    let either = count(&|row, found| row.v < 3000 || found);
    lake.assert_nothing_moves(&format!("SELECT count(*) FROM a WHERE v < 3000 OR {exists}"), &either);
    let null_safe = totals("FULL", &left(), &right(), |row| Some(row.k));
    lake.assert_nothing_moves(&join("a", "FULL", "b", "x.k IS NOT DISTINCT FROM y.k"), &null_safe);
}

#[test]
fn the_keys_may_be_fewer_than_the_partition_columns_or_reach_them_indirectly() {
    let narrow = format!("SELECT CAST(k AS int) AS k, v FROM ({RIGHT}) r");
    let tables = [
        ("a", LEFT, "months(d), bucket(4, k)"),
        ("b", RIGHT, "bucket(4, k)"),
        ("narrow", &narrow, "bucket(4, k)"),
    ];
    let lake = Lake::with(&tables);
    lake.assert_nothing_moves(&join("a", "FULL", "b", "x.k = y.k"), &on_k("FULL"));
    lake.assert_nothing_moves(&join("a", "FULL", "narrow", "x.k = y.k"), &on_k("FULL"));
    let renamed = "(SELECT k AS id, v + 0 AS v FROM a WHERE v > 0)";
    lake.assert_nothing_moves(&join(renamed, "FULL", "b", "x.id = y.k"), &on_k("FULL"));

    lake.client.run("CREATE TABLE twins PARTITIONED BY (bucket(4, k)) AS SELECT k, v, v - 500 AS u FROM a");
    let same: Vec<_> = left().into_iter().filter(|row| row.k == Some(row.v - 500)).collect();
    let sql = join("(SELECT u, v FROM twins WHERE u = k)", "LEFT", "b", "x.u = y.k");
    lake.assert_nothing_moves(&sql, &totals("LEFT", &same, &right(), |row| row.k));
}

#[test]
fn unequal_layouts_meet_in_a_coarser_one() {
    let lake = Lake::with(&[
        ("a32", LEFT, "bucket(32, k)"),
        ("a12", LEFT, "bucket(12, k)"),
        ("b8", RIGHT, "bucket(8, k)"),
        ("a_days", LEFT, "days(d)"),
        ("b_months", RIGHT, "months(d)"),
    ]);
    for kind in KINDS {
        lake.assert_nothing_moves(&join("a32", kind, "b8", "x.k = y.k"), &on_k(kind));
        lake.assert_nothing_moves(&join("a12", kind, "b8", "x.k = y.k"), &on_k(kind));
        lake.assert_nothing_moves(
            &join("a_days", kind, "b_months", "x.k = y.k AND x.d = y.d"),
            &on_k_and_d(kind),
        );
    }
}

#[test]
fn only_the_side_without_a_layout_moves() {
    let lake = Lake::with(&[("a", LEFT, "bucket(8, k)"), ("b", RIGHT, "")]);
    // That side has a third of the rows. An inner join's runtime filter would blur the comparison.
    lake.assert_part_moves(&join("a", "FULL", "b", "x.k = y.k"), &on_k("FULL"), 0.5);
    for kind in KINDS {
        let run = lake.run(&join("a", kind, "b", "x.k = y.k"), &on_k(kind));
        assert!(
            run.plan.contains("strategy=colocated") && run.plan.contains("Repartition by bucket(8,"),
            "{}",
            run.plan
        );
        assert_eq!(run.plan.matches("Repartition by").count(), 1, "{}", run.plan);
    }
}

#[test]
fn sorted_tables_are_cut_into_ranges_of_the_key() {
    let lake = Lake::with(&[]);
    lake.add_sorted("a", LEFT, "");
    lake.add_sorted("b", RIGHT, "");
    for kind in KINDS {
        lake.assert_nothing_moves(&join("a", kind, "b", "x.k = y.k"), &on_k(kind));
    }
}

#[test]
fn row_groups_that_all_span_the_whole_key_are_shuffled() {
    let lake = Lake::with(&[]);
    let small_row_groups = "TBLPROPERTIES ('write.parquet.row-group-size-bytes' = '8192')";
    let scattered = "SELECT i * 7919 % 20000 AS k, i AS v FROM generate_series(1, 20000) AS s(i)";
    lake.client.run(&format!("CREATE TABLE t {small_row_groups} AS {scattered}"));
    // The files were written before the order was declared, and do not have it.
    lake.client.run("ALTER TABLE t WRITE ORDERED BY k");
    // 7919 is prime to 20000, so each row matches only itself.
    let run = lake.run(&join("t", "FULL", "t", "x.k = y.k"), "20000 200010000 200010000");
    assert!(run.plan.contains("strategy=repartition") && run.shuffled > 0, "{}", run.plan);
}

#[test]
fn after_partition_evolution_only_files_of_an_unusable_spec_move() {
    let lake = Lake::with(&[("b", RIGHT, "bucket(8, k)")]);
    let third = |n| format!("SELECT * FROM ({LEFT}) r WHERE v % 3 = {n}");
    for (table, first_layout) in [("from_none", ""), ("from_32", "PARTITIONED BY (bucket(32, k))")] {
        lake.client.run(&format!("CREATE TABLE {table} {first_layout} AS {}", third(0)));
    }
    lake.client.run("ALTER TABLE from_32 DROP PARTITION FIELD bucket(32, k)");
    for table in ["from_none", "from_32"] {
        lake.client.run(&format!("ALTER TABLE {table} ADD PARTITION FIELD bucket(4, k)"));
        lake.client.run(&format!("INSERT INTO {table} {}", third(1)));
        lake.client
            .run(&format!("ALTER TABLE {table} REPLACE PARTITION FIELD bucket(4, k) WITH bucket(16, k)"));
        lake.client.run(&format!("INSERT INTO {table} {}", third(2)));
    }
    lake.assert_nothing_moves(&join("from_32", "FULL", "b", "x.k = y.k"), &on_k("FULL"));
    // 4,000 of the 18,000 rows.
    lake.assert_part_moves(&join("from_none", "FULL", "b", "x.k = y.k"), &on_k("FULL"), 0.33);

    // Each spec prunes its own files: one bucket of each is left.
    let sum: i64 = left().iter().filter(|row| row.k == Some(17)).map(|row| row.v).sum();
    let point = "SELECT sum(v) FROM from_32 WHERE k = 17";
    assert_eq!(lake.client.number(point), sum);
    assert!(lake.client.recorded(point, "scanned_files").parse::<u32>().unwrap() <= 3);
}

#[test]
fn a_chain_of_seven_full_joins_needs_no_exchange() {
    let lake = Lake::with(&[("a", LEFT, "bucket(8, k)")]);
    let day =
        |n| format!("(SELECT k, sum(v) AS v FROM a WHERE v % 7 = {n} AND k IS NOT NULL GROUP BY k) d{n}");
    let keyed: Vec<_> = left().into_iter().filter(|row| row.k.is_some()).collect();
    let keys = keyed.iter().map(|row| row.k).collect::<HashSet<_>>().len();
    let expected = format!("{keys} {}", keyed.iter().map(|row| row.v).sum::<i64>());
    let sum = (0..7).map(|n| format!("coalesce(d{n}.v, 0)")).collect::<Vec<_>>().join(" + ");

    let (mut using, mut on, mut earlier) = (day(0), day(0), "d0.k".to_owned());
    for n in 1..7 {
        using += &format!(" FULL JOIN {} USING (k)", day(n));
        on += &format!(" FULL JOIN {} ON coalesce({earlier}) = d{n}.k", day(n));
        earlier += &format!(", d{n}.k");
    }
    for chain in [using, on] {
        lake.assert_nothing_moves(&format!("SELECT count(*), sum({sum}) FROM {chain}"), &expected);
    }
}

#[test]
fn unions_groups_and_windows_on_the_key_need_no_exchange() {
    let lake = Lake::with(&[("a", LEFT, "bucket(16, k)"), ("b", RIGHT, "bucket(8, k)")]);
    let (all, mut smallest) = ([left(), right()].concat(), HashMap::new());
    for row in left() {
        smallest.entry(row.k).or_insert(row);
    }
    let smallest: Vec<_> = smallest.into_values().collect();
    let keys_alone: Vec<_> = smallest.iter().map(|row| Row { v: 1, ..*row }).collect();
    for (input, rows) in [
        ("(SELECT k, v FROM a UNION ALL SELECT k, v FROM b)", &all),
        ("(SELECT k, min(v) AS v FROM a GROUP BY k)", &smallest),
        ("(SELECT DISTINCT k, 1 AS v FROM a)", &keys_alone),
        (
            "(SELECT k, v FROM (SELECT k, v, rank() OVER (PARTITION BY k ORDER BY v) AS n FROM a) w WHERE n = 1)",
            &smallest,
        ),
    ] {
        lake.assert_nothing_moves(
            &join(input, "FULL", "b", "x.k = y.k"),
            &totals("FULL", rows, &right(), |row| row.k),
        );
    }
}

#[test]
fn groups_that_cannot_match_are_not_read() {
    let few = format!("SELECT * FROM ({RIGHT}) r WHERE d = DATE '1969-12-30' OR d = DATE '1970-01-29'");
    let lake = Lake::with(&[("a", LEFT, "d"), ("b", &few, "d")]);
    let few: Vec<_> = right().into_iter().filter(|row| row.d == 10 || row.d == 40).collect();
    for (kind, files) in [("INNER", "4"), ("RIGHT", "4"), ("LEFT", "52")] {
        let sql = join("a", kind, "b", "x.k = y.k AND x.d = y.d");
        lake.assert_nothing_moves(&sql, &totals(kind, &left(), &few, |row| Some((row.k?, row.d))));
        assert_eq!(lake.client.recorded(&sql, "scanned_files"), files, "{kind}");
    }
}

#[test]
fn a_group_far_larger_than_the_rest_gives_each_row_once() {
    let lake = Lake::with(&[("b", RIGHT, "bucket(8, k)")]);
    lake.client.run(&format!("CREATE TABLE a PARTITIONED BY (bucket(8, k)) AS {LEFT}"));
    let mut rows = left();
    // Several files, so that the group can be divided.
    for _ in 0..6 {
        lake.client.run("INSERT INTO a (k, v) SELECT 10, i FROM generate_series(1, 10000) AS s(i)");
        rows.extend((1..=10000).map(|v| Row { k: Some(10), d: 0, v }));
    }
    for kind in KINDS {
        lake.assert_nothing_moves(
            &join("a", kind, "b", "x.k = y.k"),
            &totals(kind, &rows, &right(), |row| row.k),
        );
    }
}

#[test]
fn sorted_groups_are_merged_without_a_sort() {
    let lake = Lake::with(&[]);
    lake.add_sorted("a", LEFT, "PARTITIONED BY (bucket(4, k))");
    lake.add_sorted("b", RIGHT, "PARTITIONED BY (bucket(4, k))");
    for kind in KINDS {
        let sql = join("a", kind, "b", "x.k = y.k").replacen("SELECT", "SELECT /*+ MERGE(y) */", 1);
        let run = lake.assert_nothing_moves(&sql, &on_k(kind));
        assert!(run.plan.contains("MergeJoin") && !run.plan.contains("Sort by"), "{}", run.plan);
    }
}

#[test]
fn tables_that_only_look_alike_are_shuffled() {
    let cast = |rows, to| format!("SELECT CAST(k AS {to}) AS k, v FROM ({rows}) r");
    let lake = Lake::with(&[
        ("a", LEFT, "bucket(8, k)"),
        ("b", RIGHT, "bucket(8, k)"),
        ("a_tenths", &cast(LEFT, "decimal(12,1)"), "bucket(8, k)"),
        ("b_thousandths", &cast(RIGHT, "decimal(12,3)"), "bucket(8, k)"),
        ("b_text", &cast(RIGHT, "string"), "bucket(8, k)"),
    ]);
    for (x, y, on) in [
        ("a", "b_thousandths", "x.k = y.k"),
        ("a_tenths", "b_thousandths", "x.k = y.k"),
        ("a", "b_text", "x.k = CAST(y.k AS bigint)"),
        ("a", "b", "x.k * 2 + 1 = 1 + y.k + y.k"),
    ] {
        let run = lake.run(&join(x, "FULL", y, on), &on_k("FULL"));
        assert!(run.shuffled > 0, "{}", run.plan);
    }
}

#[test]
fn cost_picks_colocation_for_large_tables_and_explain_says_how_to_get_it() {
    let large = "SELECT i * 7919 % 400000 AS k, i AS v FROM generate_series(1, 400000) AS s(i)";
    let lake =
        Lake::with(&[("a", large, "bucket(12, k)"), ("b", large, "bucket(12, k)"), ("plain", large, "")]);
    lake.client.run("RESET linn.join_strategy");
    // Each row matches only its twin.
    let expected = "400000 80000200000 80000200000";
    let run = lake.assert_nothing_moves(&join("a", "INNER", "b", "x.k = y.k"), expected);
    assert!(!run.plan.contains("not co-located"), "{}", run.plan);

    let run = lake.run(&join("plain", "INNER", "plain", "x.k = y.k"), expected);
    let advice = run.plan.lines().find(|line| line.contains("not co-located"));
    assert!(advice.is_some_and(|line| line.contains("plain") && line.contains("bucket(")), "{}", run.plan);
}

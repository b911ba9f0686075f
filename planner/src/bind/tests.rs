//! What can be seen of a bound query without running it. The rows are checked by `tests/cases/sql_*.slt`.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::TreeNode;
use itertools::Itertools;
use linn_common::ErrorKind;

use super::*;
use crate::algebra::{ApplyKind, ColumnId, ColumnSet, Expr, HintKind, JoinKind, Rel, columns_of};
use crate::sql::tests::on_planning_stack;
use crate::sql::{Statement, parse, parse_query, type_name};

fn tables_of(script: &str) -> Vec<Arc<Table>> {
    let table = |(handle, text)| {
        let Ok(Statement::CreateTable(table)) = parse(text) else { panic!("{text}") };
        let fields =
            table.columns.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true));
        Arc::new(Table::new(handle, table.name.to_string(), Arc::new(Schema::new(fields.collect_vec()))))
    };
    crate::sql::split(script).complete.into_iter().enumerate().map(table).collect()
}

fn tables() -> Vec<Arc<Table>> {
    tables_of(
        "CREATE TABLE emp (id int, dept int, pay decimal(9,2), hired date, UserId string, tags array<string>);
         CREATE TABLE dept (id int, name string, opened timestamptz, site struct<City: string>);",
    )
}

fn try_bind(sql: &str) -> Result<Query> {
    on_planning_stack(|| bind_text(sql, &tables()).inspect(check))
}

fn bound(sql: &str) -> Query {
    try_bind(sql).unwrap_or_else(|error| panic!("{sql}: {error}"))
}

/// Checks the algebra's promises: a column is defined once, is read only where it exists, and has the type of its
/// definition.
fn check(query: &Query) {
    let mut defined = ColumnSet::new();
    for rel in query.ctes.iter().map(|cte| &cte.rel).chain([&query.root]) {
        check_rel(query, rel, &ColumnSet::new(), &mut defined);
    }
    let output: ColumnSet = query.root.output().into_iter().collect();
    let wanted = query.output.iter().map(|(id, _)| *id).chain(query.order_by.iter().map(|key| key.column));
    assert!(wanted.into_iter().all(|id| output.contains(&id)));
}

fn check_rel(query: &Query, rel: &Rel, outer: &ColumnSet, defined: &mut ColumnSet) {
    let mut below = ColumnSet::new();
    for input in rel.inputs() {
        let visible = if matches!(rel, Rel::Apply { .. }) { outer | &below } else { outer.clone() };
        check_rel(query, input, &visible, defined);
        below.extend(input.output());
    }
    for id in rel.output().into_iter().filter(|id| !below.contains(id)) {
        assert!(defined.insert(id), "{} is defined twice", query.columns.label(id));
    }
    let (mut keys, mut conditions, mut values): (Vec<ColumnId>, Vec<&Expr>, Vec<(ColumnId, Expr)>) =
        Default::default();
    match rel {
        Rel::Filter { conditions: all, .. } | Rel::Join { conditions: all, .. } => conditions.extend(all),
        Rel::Project { items, .. } => values.extend(items.clone()),
        Rel::Values { columns, rows } | Rel::Expand { columns, rows, .. } => {
            values.extend(rows.iter().flat_map(|row| columns.iter().copied().zip_eq(row.clone())));
        }
        Rel::Aggregate { keys: all, functions, .. } => (keys, values) = (all.clone(), functions.clone()),
        Rel::Window { partition_by, order_by, functions, .. } => {
            keys.extend(partition_by.iter().copied().chain(order_by.iter().map(|key| key.column)));
            values.extend(functions.clone());
        }
        Rel::Limit { order_by, .. } => keys.extend(order_by.iter().map(|key| key.column)),
        Rel::Union { columns, inputs } => {
            values.extend(
                inputs
                    .iter()
                    .flat_map(|(_, ids)| columns.iter().copied().zip_eq(ids.iter().map(|id| id.expr()))),
            );
        }
        Rel::Apply { kind: ApplyKind::Any { operands, values: ids, .. }, .. } => {
            values.extend(ids.iter().copied().zip_eq(operands.clone()));
        }
        _ => {}
    }
    assert!(keys.iter().all(|key| below.contains(key)));
    for expr in conditions.into_iter().chain(values.iter().map(|(_, expr)| expr)) {
        let is_there = |id: &ColumnId| below.contains(id) || outer.contains(id);
        assert!(
            columns_of(expr).iter().all(is_there),
            "{} reads what is not there",
            query.columns.describe(expr)
        );
        assert!(!expr.exists(|node| Ok(matches!(node, Expr::Alias(_)))).unwrap());
    }
    for (id, expr) in &values {
        assert_eq!(&query.columns.type_of(expr).unwrap(), query.columns.data_type(*id), "{expr}");
    }
}

fn find<'q>(rel: &'q Rel, wanted: &impl Fn(&Rel) -> bool) -> Vec<&'q Rel> {
    let below = rel.inputs().into_iter().flat_map(|input| find(input, wanted));
    wanted(rel).then_some(rel).into_iter().chain(below).collect()
}

fn names(sql: &str) -> String {
    bound(sql).output.iter().map(|(_, name)| name).join(" | ")
}

#[test]
fn columns_are_named_as_users_expect() {
    assert_eq!(
        names("SELECT userid, e.ID, id, 1, pay AS Wage, id+1 FROM emp e"),
        "UserId | id | id | 1 | Wage | id + 1"
    );
    assert_eq!(names("SELECT COUNT(*), Sum(pay) FROM emp"), "count(*) | sum(pay)");
    assert_eq!(
        names("SELECT * EXCLUDE (tags, site, pay) FROM emp JOIN dept USING (id)"),
        "id | dept | hired | UserId | name | opened"
    );
    assert_eq!(names("SELECT site.*, d.site.city FROM dept d"), "City | city");
}

#[test]
fn types_are_postgresqls() {
    for (expr, expected) in [
        ("1", "bigint"),
        ("1.50", "decimal(3,2)"),
        ("1e3", "double"),
        ("id + 1", "int"),
        ("id + 5000000000", "bigint"),
        ("id * CAST(2 AS bigint)", "bigint"),
        ("id / 2", "int"),
        ("pay / 2", "double"),
        ("pay * (1 - pay)", "decimal(20,4)"),
        ("CASE WHEN true THEN id ELSE 1.0 END", "decimal(11,1)"),
        ("coalesce(hired, '2020-01-01')", "date"),
        ("hired + 1", "date"),
        ("hired + INTERVAL '1' HOUR", "timestamp"),
        ("hired - hired", "bigint"),
        ("date_trunc('month', hired)", "timestamp"),
        ("now()", "timestamptz"),
        ("row_number() OVER ()", "bigint"),
        ("upper(userid) || id", "string"),
        ("tags[1]", "string"),
    ] {
        let query = bound(&format!("SELECT {expr} FROM emp"));
        assert_eq!(type_name(query.output_schema().field(0).data_type()), expected, "{expr}");
    }
}

#[test]
fn a_constant_gives_way_to_the_column() {
    for condition in [
        "id = 5",
        "id IN (1, 2.0, '3')",
        "pay BETWEEN 1 AND 0.06 + 0.01",
        "hired < '2020-01-01'",
        "hired <= DATE '1998-12-01' - INTERVAL '90' DAY",
        "opened > TIMESTAMP '2020-01-01 10:00:00'",
        "userid = 'x'",
    ] {
        let query = bound(&format!("SELECT 1 FROM emp, (SELECT opened FROM dept) WHERE {condition}"));
        let [Rel::Filter { conditions, .. }] =
            find(&query.root, &|rel| matches!(rel, Rel::Filter { .. }))[..]
        else {
            panic!("{condition}")
        };
        let casts = |condition: &Expr| condition.exists(|node| Ok(matches!(node, Expr::Cast(_)))).unwrap();
        assert!(!conditions.iter().any(casts), "{condition}: {conditions:?}");
    }
}

#[test]
fn every_kind_of_query_keeps_the_algebras_promises() {
    for sql in [
        "SELECT id, id, count(*), count(*) FROM emp GROUP BY id",
        "SELECT (SELECT d.name FROM dept d WHERE d.id = dept), sum((SELECT pay)) FROM emp GROUP BY dept",
        "SELECT dept, (SELECT max(id) FROM dept WHERE id > emp.dept), grouping(dept) FROM emp GROUP BY ROLLUP (dept)",
        "SELECT (SELECT sum(e.pay) + count(*) FROM dept) FROM emp e GROUP BY CUBE (pay, id + 1)",
        "SELECT array_agg(id), count(*) FROM emp GROUP BY GROUPING SETS (ROLLUP (dept), (), ())",
        "SELECT sum(pay) AS pay FROM emp GROUP BY dept HAVING pay > ALL (SELECT id FROM dept) ORDER BY -pay",
        "SELECT rank() OVER w IN (SELECT id FROM dept) FROM emp GROUP BY id WINDOW w AS (ORDER BY sum(pay))",
        "SELECT * FROM emp WHERE (id, dept) NOT IN (SELECT id, 1 FROM dept) ORDER BY (SELECT dept)",
        "SELECT * FROM emp e LEFT JOIN dept d ON d.id IN (SELECT e.id) AND EXISTS (SELECT d.id)",
        "SELECT * FROM emp e FULL JOIN dept d ON d.id = (SELECT e.id) AND EXISTS (SELECT d.id)",
        "SELECT * FROM emp e FULL JOIN dept d ON e.pay > 0 AND e.id IN (SELECT d.id + dept FROM emp)",
        "SELECT * FROM emp e, dept d LEFT JOIN LATERAL (SELECT e.id + d.id AS n LIMIT 1) x ON n > 0",
        "SELECT * FROM emp e LEFT JOIN unnest(e.tags) WITH ORDINALITY t(tag, n) ON true, generate_series(1, id)",
        "SELECT (WITH c AS (SELECT e.id) SELECT count(*) FROM c, (SELECT * FROM c) d) FROM emp e",
        "SELECT DISTINCT ON (dept) unnest(tags) FROM emp ORDER BY dept, pay DESC",
        "SELECT DISTINCT id + 1 FROM emp ORDER BY -(id + 1)",
        "SELECT id, pay FROM emp EXCEPT ALL SELECT id, id FROM dept UNION BY NAME SELECT 1 AS x ORDER BY x LIMIT 2",
        "VALUES (1, NULL), ((SELECT max(id) FROM emp), 'a') ORDER BY 1",
        "WITH RECURSIVE r(n, up) AS (SELECT 1.0, NULL UNION SELECT n + 1, 'x' FROM r WHERE n < 5) FROM r",
        "SELECT 'a' = ANY (tags) FROM emp",
    ] {
        bound(sql);
    }
}

#[test]
fn an_inner_order_is_lifted_only_through_plain_selects() {
    let is_ordered = |outer: &str| {
        !bound(&format!("WITH o AS (SELECT id, dept FROM emp ORDER BY pay) {outer}")).order_by.is_empty()
    };
    assert!(is_ordered("SELECT id + 1 FROM (SELECT * FROM o) WHERE dept > 0 LIMIT 3"));
    assert!(!is_ordered("SELECT DISTINCT id FROM o") && !is_ordered("SELECT count(*) FROM o"));
    assert!(!is_ordered("SELECT * FROM o, dept"));
}

#[test]
fn unions_are_flat_and_windows_are_shared() {
    let query = bound("SELECT 1 UNION ALL SELECT 2 UNION SELECT 3 UNION SELECT 4");
    let unions = find(&query.root, &|rel| matches!(rel, Rel::Union { .. }));
    assert_eq!(unions.iter().map(|union| union.inputs().len()).collect_vec(), [4]);
    let query =
        bound("SELECT rank() OVER (ORDER BY id), sum(pay) OVER (ORDER BY id), sum(pay) OVER () FROM emp");
    assert_eq!(find(&query.root, &|rel| matches!(rel, Rel::Window { .. })).len(), 2);
}

#[test]
fn a_right_join_is_a_left_join_with_its_sides_swapped() {
    let query = bound("SELECT 1 FROM emp e RIGHT JOIN dept d ON e.id = d.id");
    let [Rel::Join { kind: JoinKind::Left, left, conditions, .. }] = query.root.inputs()[..] else {
        panic!()
    };
    assert!(matches!(&**left, Rel::Scan(scan) if scan.table.name == "dept"));
    assert_eq!(query.columns.describe(&conditions[0]), "e.id = d.id");
}

#[test]
fn only_the_clock_makes_a_query_unrepeatable() {
    assert!(!bound("SELECT (SELECT current_date)").repeatable);
    assert!(bound("SELECT random()").repeatable);
}

#[test]
fn hints_find_the_scans_inside_what_they_name() {
    let query = bound(
        "WITH c AS (SELECT * FROM emp) SELECT /*+ MAPJOIN(c, D), shuffle_hash(j) MERGE(nope) COALESCE(3) */ 1
         FROM c, dept d, (SELECT 1 FROM emp, c) j",
    );
    let hints = query
        .hints
        .iter()
        .map(|hint| (hint.text.as_str(), hint.kind, hint.relations.as_slice()))
        .collect_vec();
    assert_eq!(
        hints,
        [
            ("MAPJOIN(c)", Some(HintKind::Broadcast), &[0][..]),
            ("MAPJOIN(D)", Some(HintKind::Broadcast), &[1]),
            ("shuffle_hash(j)", Some(HintKind::ShuffleHash), &[2, 0]),
            ("MERGE(nope)", Some(HintKind::Merge), &[]),
            ("COALESCE(3)", None, &[]),
        ]
    );
}

#[test]
fn an_unknown_name_is_shown_with_the_nearest_one() {
    let error = try_bind("SELECT id,\n  1 + e.hried FROM emp e").unwrap_err();
    assert_eq!(error.kind, ErrorKind::UnknownColumn);
    assert_eq!(
        error.message,
        "unknown column `e.hried`; did you mean `hired`? (line 2, column 7)\n  2 |   1 + e.hried FROM emp e\n    |       ^^^^^^^"
    );
}

/// Binds `sql` where every name but `emp` is a view, whose text `define` gives.
fn with_views(sql: &str, define: impl Fn(&str) -> String + Sync) -> Result<Query> {
    on_planning_stack(|| {
        let query = parse_query(sql)?;
        let mut relations = Relations::new(&query, Vec::new());
        while let Some(reference) = relations.next_wanted() {
            let Source::Named(name) = &reference.source else { panic!() };
            let name = name.to_string();
            let relation = match name.as_str() {
                "emp" => Relation::Table(tables().remove(0)),
                _ => Relation::View(View {
                    query: parse_query(&define(&name))?,
                    name,
                    namespace: vec![],
                    columns: vec![],
                    query_columns: vec![],
                }),
            };
            relations.provide(reference, Ok(relation));
        }
        bind(&query, &relations, &Context::default()).inspect(check)
    })
}

#[test]
fn a_view_sees_nothing_of_its_reader() {
    let query = with_views("WITH emp AS (SELECT 1 AS x) SELECT pay FROM v", |_| "SELECT * FROM emp".into());
    assert_eq!(query.unwrap().output[0].1, "pay");
    let error = with_views("SELECT (SELECT * FROM v) FROM emp", |_| "SELECT pay".into()).unwrap_err();
    assert!(error.message.starts_with("in the view `v`: unknown column `pay` (line 1, column 8)"), "{error}");
}

#[test]
fn views_that_never_end_are_refused() {
    let error =
        with_views("FROM a", |name| format!("FROM {}", if name == "a" { "b" } else { "a" })).unwrap_err();
    assert!(error.message.contains("the view `a` reads itself: a -> b -> a"), "{error}");
    let doubling = |name: &str| match name.len() {
        40 => "SELECT 1".into(),
        _ => format!("FROM {name}v UNION ALL FROM {name}v"),
    };
    assert_eq!(with_views("FROM v", doubling).unwrap_err().kind, ErrorKind::TooComplex);
}

#[test]
fn a_short_text_cannot_make_a_huge_query() {
    let steps = |step: fn(usize) -> String| (1..60).map(step).join("");
    for sql in [
        format!(
            "WITH c0 AS (SELECT 1){} FROM c59",
            steps(|n| format!(", c{n} AS (SELECT 1 FROM c{0} a, c{0} b)", n - 1))
        ),
        format!("SELECT 1 AS a0{}", steps(|n| format!(", a{0} + a{0} AS a{n}", n - 1))),
        format!("{}SELECT 1{}", steps(|_| "SELECT *, * FROM (".into()), steps(|_| ")".into())),
        format!("SELECT {}true{}", steps(|_| "(".into()), steps(|_| " BETWEEN false AND true)".into())),
        format!("SELECT 1 FROM emp GROUP BY CUBE (id{})", steps(|n| format!(", id + {n}"))),
        format!("SELECT 1 FROM emp{}", ", emp".repeat(300)),
    ] {
        assert_eq!(try_bind(&sql).map(drop).unwrap_err().kind, ErrorKind::TooComplex, "{sql}");
    }
}

#[test]
fn the_limits_lie_above_real_use() {
    bound(&format!("SELECT 1 FROM emp WHERE id IN ({})", (0..10_000).join(", ")));
    bound(&format!("SELECT 1 FROM emp WHERE {}", (0..5_000).map(|n| format!("id = {n}")).join(" OR ")));
    bound(&format!("SELECT id{} FROM emp", " + 1".repeat(1_000)));
    let unions = bound(&(0..500).map(|n| format!("SELECT id + {n} FROM emp")).join(" UNION ALL "));
    assert_eq!(unions.root.inputs().len(), 500);
    let joins = (1..100).map(|n| format!(" JOIN emp e{n} ON e{n}.id = e{}.dept", n - 1)).join("");
    assert_eq!(bound(&format!("SELECT * FROM emp e0{joins}")).output.len(), 600);
}

#[test]
fn an_insert_is_cast_and_padded_to_its_table() {
    let insert = |columns: &[&str], sql: &str| {
        let query = parse_query(sql).unwrap();
        let columns = columns.iter().map(|text| Identifier { text: (*text).into(), quoted: false }).collect();
        let schema = Arc::clone(&tables()[0].schema);
        let target = InsertTarget { columns, ..InsertTarget::new("emp".into(), schema) };
        let context = Context { insert: Some(target), ..Context::default() };
        bind(&query, &Relations::new(&query, vec![]), &context).inspect(check)
    };
    for sql in
        ["VALUES ('2020-01-01', 1), (DATE '2020-01-02', 'x'), (DEFAULT, NULL)", "SELECT '2020-01-01', 1"]
    {
        assert_eq!(insert(&["HIRED", "userid"], sql).unwrap().output_schema(), *tables()[0].schema);
    }
    for (columns, sql, expected) in [
        (&[][..], "VALUES (1)", "the table emp has 6 columns, but each row has 1 value"),
        (&["hird"], "VALUES (1)", "no column `hird`; did you mean `hired`?"),
        (&["id", "ID"], "VALUES (1, 1)", "lists the column `ID` twice"),
        (&["id"], "VALUES (5000000000)", "column `id`: numeric overflow: 5000000000 is out of range for int"),
        (&["hired"], "SELECT 1", "column `hired`: it is of type date, and the value is of type bigint"),
    ] {
        let message = insert(columns, sql).unwrap_err().message;
        assert!(message.contains(expected), "{message}");
    }
}

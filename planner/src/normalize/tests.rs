//! Queries too large for a plan test. Each checks that the result stays in proportion to the text.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;

use super::scalar::size;
use super::{normalize, shareable};
use crate::algebra::{Query, Rel, Table};
use crate::bind::bind_text;
use crate::sql::PLANNING_STACK_BYTES;

fn bound(sql: &str) -> Query {
    let fields = ["a", "b"].map(|name| Field::new(name, DataType::Int32, true));
    let table = Table::new(0, "t".into(), Arc::new(Schema::new(fields.to_vec())));
    bind_text(sql, &[Arc::new(table)]).unwrap()
}

/// Normalizes `sql`, and adds up `measure` over all the operators.
fn total(sql: &str, measure: fn(&Rel) -> usize) -> usize {
    let run = || {
        let query = normalize(bound(sql), &BTreeSet::new()).unwrap();
        query.ctes.iter().map(|cte| &cte.rel).chain([&query.root]).flat_map(Rel::nodes).map(measure).sum()
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PLANNING_STACK_BYTES);
        thread.spawn_scoped(scope, run).unwrap().join().unwrap()
    })
}

fn operators(_: &Rel) -> usize {
    1
}

fn scan_filters(rel: &Rel) -> usize {
    if let Rel::Scan(scan) = rel { scan.filters.len() } else { 0 }
}

#[test]
fn a_constant_reaches_each_of_100_joined_tables() {
    let joins = (1..100).map(|n| format!("JOIN t t{n} ON t{n}.a = t{}.a", n - 1)).join(" ");
    let sql = format!("SELECT t0.b FROM t t0 {joins} WHERE t50.a = 7");
    assert_eq!(total(&sql, scan_filters), 100);
}

#[test]
fn a_union_of_500_branches_is_one_operator() {
    let sql = format!("SELECT a FROM ({}) u WHERE b > 0", ["SELECT a, b FROM t"; 500].join(" UNION ALL "));
    assert_eq!(total(&sql, operators), 1 + 500);
}

#[test]
fn each_side_gets_one_condition_from_1000_ors() {
    let ors = (0..1000).map(|n| format!("(x.a = y.a AND x.b = {n} AND y.b > {n})")).join(" OR ");
    assert_eq!(total(&format!("SELECT x.a FROM t x, t y WHERE {ors}"), scan_filters), 2);
}

#[test]
fn a_list_of_10000_values_crosses_a_join() {
    let sql = format!("SELECT x.b FROM t x JOIN t y USING (a) WHERE x.a IN ({})", (0..10_000).join(", "));
    assert_eq!(total(&sql, scan_filters), 2);
}

#[test]
fn ctes_that_double_with_each_link_are_shared() {
    let links = (1..=10).map(|n| format!("c{n} AS (SELECT a FROM c{0} UNION ALL SELECT a FROM c{0})", n - 1));
    let sql = format!("WITH c0 AS (SELECT a FROM t), {} SELECT a FROM c10", links.collect_vec().join(", "));
    assert!(total(&sql, |rel| matches!(rel, Rel::Scan(_)).into()) < 1 << 10);
}

#[test]
fn a_condition_does_not_double_with_each_subquery() {
    let nest = |inner, _| format!("(SELECT a + a AS a FROM {inner} s)");
    let sql = format!("SELECT a FROM {} s WHERE a > 0", (0..30).fold("t".to_owned(), nest));
    assert!(total(&sql, |rel| rel.expressions().into_iter().map(size).sum()) < 10_000);
}

#[test]
fn one_subquery_is_not_copied_for_the_next() {
    let subqueries = (0..30).map(|n| format!("(SELECT max(b) FROM t s WHERE s.a < t.a + {n})")).join(", ");
    // Each takes two joins, two scans and two aggregates.
    assert_eq!(total(&format!("SELECT {subqueries} FROM t"), operators), 1 + 30 * 6);
}

#[test]
fn only_costly_ctes_with_two_readers_are_worth_sharing() {
    let query = bound(
        "WITH plain AS (SELECT a FROM t), twice AS (SELECT max(a) FROM t), once AS (SELECT min(a) FROM t)
         SELECT * FROM plain p, plain q, twice x, twice y, once",
    );
    let names = query.ctes.iter().filter(|cte| shareable(&query).contains(&cte.id)).map(|cte| &cte.name);
    assert_eq!(names.collect_vec(), ["twice"]);
}

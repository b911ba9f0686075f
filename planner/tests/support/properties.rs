//! Properties of the search that hold for any query, checked on seeded random ones.

use fastrand::Rng;
use linn_planner::{ClusterSize, JoinStrategy, Plan, Settings};

use super::{Options, Tables, on_big_stack};

const CLUSTER: ClusterSize = ClusterSize { executors: 3, threads: 6, memory_bytes: 1 << 32 };

fn random_tables(rng: &mut Rng, count: usize) -> Tables {
    let mut tables = Tables::default();
    for at in 0..count {
        let rows = 10f64.powf(1.0 + rng.f64() * 7.0).round();
        let layout = [
            "",
            "",
            " by=bucket(8,a)",
            " by=bucket(12,b)",
            " by=bucket(4,a)|bucket(16,a)",
            " clustered=a:0.01",
        ];
        tables.declare(&format!(
            "table t{at} (a bigint, b bigint, v int) rows={rows}{}",
            layout[rng.usize(..layout.len())]
        ));
        for column in ["a", "b", "v"] {
            let frequent = if rng.u8(..5) == 0 { " frequent=7:0.3" } else { "" };
            tables.declare(&format!(
                "column t{at}.{column} distinct={}{frequent}",
                rows.powf(0.3 + rng.f64() * 0.7).round()
            ));
        }
    }
    tables
}

/// An equality of each table but the first with an earlier one.
fn random_edges(rng: &mut Rng, count: usize) -> Vec<String> {
    let mut column = |table: Option<usize>, before: usize| {
        format!("t{}.{}", table.unwrap_or_else(|| rng.usize(..before)), ["a", "b"][rng.usize(..2)])
    };
    (1..count).map(|at| format!("{} = {}", column(None, at), column(Some(at), at))).collect()
}

fn plan(tables: &Tables, sql: &str, settings: Settings) -> Plan {
    tables.plan(tables.bind(sql, &Options::parse("")).unwrap(), CLUSTER, settings).unwrap().0
}

fn alternatives_costed(plan: &Plan) -> f64 {
    let summary = Options::parse(&plan.explain_memo()[0]);
    summary.number("alternatives").unwrap() - summary.number("pruned").unwrap()
}

#[test]
fn branch_and_bound_finds_the_cost_that_exhaustive_search_finds() {
    on_big_stack(|| {
        let (mut with_pruning, mut without) = (0.0, 0.0);
        for seed in 0..150 {
            let mut rng = Rng::with_seed(seed);
            let count = rng.usize(2..=6);
            let tables = random_tables(&mut rng, count);
            let kinds = ["JOIN", "JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];
            let joins = random_edges(&mut rng, count).into_iter().enumerate();
            let joins: String = joins
                .map(|(at, on)| format!(" {} t{} ON {on}", kinds[rng.usize(..kinds.len())], at + 1))
                .collect();
            let sql = match rng.u8(..4) {
                0 => format!("SELECT t0.a, sum(t1.v) FROM t0{joins} GROUP BY t0.a"),
                1 => format!("SELECT t0.v, t1.v FROM t0{joins} ORDER BY t1.v LIMIT 10"),
                2 => format!("SELECT rank() OVER (PARTITION BY t1.b ORDER BY t0.v) FROM t0{joins}"),
                _ => format!(
                    "SELECT count(*) FROM t0{joins} WHERE NOT EXISTS (SELECT 1 FROM t0 x WHERE x.a = t1.b)"
                ),
            };
            let strategies = [None, None, Some(JoinStrategy::Broadcast), Some(JoinStrategy::Colocated)];
            let settings = Settings { join_strategy: strategies[rng.usize(..4)], ..Settings::default() };

            let pruned = plan(&tables, &sql, settings);
            let exhaustive = plan(&tables, &sql, Settings { branch_and_bound: false, ..settings });
            let (a, b) = (pruned.cost(), exhaustive.cost());
            assert!((a - b).abs() <= 1e-6 * b, "seed {seed}: {a} with pruning and {b} without, for {sql}");
            with_pruning += alternatives_costed(&pruned);
            without += alternatives_costed(&exhaustive);
        }
        assert!(with_pruning < without / 2.0, "pruning costed {with_pruning} alternatives of {without}");
    });
}

#[test]
fn the_order_of_the_from_list_does_not_change_the_cost() {
    on_big_stack(|| {
        for seed in 0..40 {
            let mut rng = Rng::with_seed(seed);
            let count = rng.usize(3..=6);
            let tables = random_tables(&mut rng, count);
            let edges = random_edges(&mut rng, count).join(" AND ");
            let mut names: Vec<String> = (0..count).map(|at| format!("t{at}")).collect();
            let mut cost = || {
                rng.shuffle(&mut names);
                plan(
                    &tables,
                    &format!("SELECT t0.v, t1.v FROM {} WHERE {edges}", names.join(", ")),
                    Settings::default(),
                )
                .cost()
            };
            let (a, b) = (cost(), cost());
            assert!(
                a.max(b) <= 1.1 * a.min(b),
                "seed {seed}: {a} in one order and {b} in another, for {edges}"
            );
        }
    });
}

#[test]
fn a_hundred_tables_are_joined_without_a_cross_product_and_always_alike() {
    on_big_stack(|| {
        let mut rng = Rng::with_seed(1);
        let tables = random_tables(&mut rng, 100);
        let mut names: Vec<String> = (0..100).map(|at| format!("t{at}")).collect();
        rng.shuffle(&mut names);
        let sql = format!(
            "SELECT count(*) FROM {} WHERE {}",
            names.join(", "),
            random_edges(&mut rng, 100).join(" AND ")
        );
        let shape = plan(&tables, &sql, Settings::default()).shape();
        assert_eq!(shape.iter().filter(|line| line.contains("Join inner on")).count(), 99);
        assert_eq!(shape, plan(&tables, &sql, Settings::default()).shape());
    });
}

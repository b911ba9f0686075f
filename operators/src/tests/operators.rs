//! The operators other than joins, on rows few enough to work out by hand.

use arrow::array::{Float64Array, ListArray};
use arrow::datatypes::Int64Type;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{ExprFunctionExt, WindowFrame, col, lit};
use linn_common::ErrorKind;
use linn_functions::registry;
use linn_proto::plan::JoinKind;
use linn_proto::plan::aggregate::Phase;

use super::*;

pub(super) fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    registry().udaf(name).unwrap().call(arguments)
}

pub(super) fn aggregate(phase: Phase, keys: &[&str], functions: &[Expr], arguments: &Schema) -> Operator {
    Operator::Aggregate(plan::Aggregate {
        phase: phase.into(),
        keys: keys.iter().map(ToString::to_string).collect(),
        functions: functions.iter().map(encode).collect(),
        argument_schema: wire::encode_schema(arguments).unwrap().into(),
    })
}

fn by(name: &str, descending: bool) -> plan::SortKey {
    plan::SortKey { expression: encode(&col(name)), descending, nulls_first: false }
}

fn named(name: &str, expression: &Expr) -> plan::NamedExpression {
    plan::NamedExpression { name: name.into(), expression: encode(expression) }
}

fn filter(condition: Expr) -> Operator {
    Operator::Filter(plan::Filter { condition: encode(&condition) })
}

fn awkward_floats() -> RecordBatch {
    let floats =
        Float64Array::from(vec![Some(0.0), Some(-f64::NAN), Some(-0.0), None, Some(f64::NAN), Some(1.0)]);
    table([("x", Arc::new(floats) as ArrayRef), ("n", longs(1..=6))])
}

#[tokio::test]
async fn a_series_is_shared_out_without_gaps_or_overflow() {
    let mut stage = Stage::new();
    stage.series("n", i64::MIN, i64::MAX, 3);
    let prepared = stage.prepare(5);
    let mut rows = Vec::new();
    for partition in 0..5 {
        rows.extend(read(&prepared, partition).await.unwrap());
    }
    assert_eq!(rows, [i64::MIN, -1, i64::MAX - 1].map(|n| n.to_string()));
}

#[tokio::test]
async fn values_come_from_the_first_partition_in_their_declared_types() {
    let mut stage = Stage::new();
    let rows = [[lit(1i64) + lit(2i64), lit("a")], [lit(4i64), lit(datafusion::common::ScalarValue::Null)]];
    let rows =
        rows.iter().map(|row| plan::ExpressionRow { values: row.iter().map(encode).collect() }).collect();
    stage.add(
        Operator::Values(plan::Values { rows }),
        &[],
        &schema(&[("n", DataType::Int64), ("s", DataType::Utf8View)]),
    );
    let prepared = stage.prepare(2);
    assert_eq!(read(&prepared, 0).await.unwrap(), ["3 a", "4 NULL"]);
    assert_eq!(read(&prepared, 1).await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn a_limit_over_a_rare_filter_stops_an_endless_input() {
    let mut stage = Stage::new();
    let numbers = stage.series("n", 0, 1, u64::MAX / 2);
    let few = stage.add(filter(col("n").lt(lit(5i64))), &[numbers], &bigints(&["n"]));
    stage.add(Operator::Limit(plan::Limit { offset: 1, fetch: Some(3) }), &[few], &bigints(&["n"]));
    assert_eq!(stage.run().await, ["1", "2", "3"]);
}

#[tokio::test]
async fn rows_with_no_columns_are_still_counted() {
    let mut stage = Stage::new();
    let mut branches = Vec::new();
    for branch in 0..500 {
        let numbers = stage.series("n", 0, 1, branch % 4);
        branches.push(stage.add(filter(col("n").gt(lit(0i64))), &[numbers], &bigints(&[])));
    }
    let all = stage.add(Operator::Union(plan::Union {}), &branches, &bigints(&[]));
    let rows = vec![plan::ExpressionRow::default(); 2];
    let twice = stage.add(Operator::Expand(plan::Expand { rows }), &[all], &bigints(&[]));
    let count = aggregate(Phase::Complete, &[], &[call("count", vec![lit(1i64)])], &bigints(&[]));
    stage.add(count, &[twice], &bigints(&["count"]));
    assert_eq!(stage.run().await, [(125 * (1 + 2) * 2).to_string()]);
}

#[tokio::test]
async fn rows_in_memory_are_scanned_with_columns_and_filters() {
    let mut stage = Stage::new();
    stage.feed(vec![in_batches(&table([("a", longs(0..4)), ("b", longs(4..8)), ("c", longs(8..12))]), 10)]);
    let columns =
        [("z", 2), ("x", 0)].map(|(name, position)| plan::ScanColumn { name: name.into(), position });
    let filters = vec![encode(&col("x").gt(lit(1i64)))];
    stage.add(
        Operator::Scan(plan::Scan { columns: columns.into(), filters, ..plan::Scan::default() }),
        &[],
        &bigints(&["z"]),
    );
    assert_eq!(stage.run().await, ["10", "11"]);
}

#[tokio::test]
async fn both_zeros_and_all_nans_are_one_group_through_both_phases() {
    let (mut stage, rows) = (Stage::new(), awkward_floats());
    let input = stage.input(&rows, 2);
    let functions = [
        call("max", vec![col("n")]),
        call("count", vec![col("n")]).filter(col("n").gt(lit(1i64))).build().unwrap(),
    ];
    let output = schema(&[("x", DataType::Float64), ("max", DataType::Int64), ("count", DataType::Int64)]);
    let partial =
        stage.add(aggregate(Phase::Partial, &["x"], &functions, rows.schema_ref()), &[input], &output);
    stage.add(aggregate(Phase::Final, &["x"], &functions, rows.schema_ref()), &[partial], &output);
    assert_eq!(sorted(stage.run().await), ["0.0 3 1", "1.0 6 1", "NULL 4 1", "NaN 5 2"]);
}

#[tokio::test]
async fn aggregates_see_their_rows_in_their_own_order() {
    let mut stage = Stage::new();
    let rows = table([("a", longs([2, 3, 1])), ("b", longs([30, 10, 20]))]);
    let input = stage.input(&rows, 2);
    let ordered = |function: Expr, key: &str, ascending| {
        function.order_by(vec![col(key).sort(ascending, false)]).build().unwrap()
    };
    let functions = [
        ordered(call("array_agg", vec![col("a")]), "b", true),
        ordered(call("array_agg", vec![col("b")]), "a", false),
        ordered(call("first_value", vec![col("a")]), "b", false),
        ordered(call("nth_value", vec![col("b"), lit(1i64)]), "a", true),
    ];
    let list = DataType::new_list(DataType::Int64, true);
    let output = schema(&[("p", list.clone()), ("q", list), ("r", DataType::Int64), ("s", DataType::Int64)]);
    stage.add(aggregate(Phase::Complete, &[], &functions, rows.schema_ref()), &[input], &output);
    assert_eq!(stage.run().await, ["[3, 1, 2] [10, 30, 20] 2 20"]);
}

#[tokio::test]
async fn a_sort_ties_the_zeros_and_puts_every_nan_above_the_numbers() {
    for (fetch, expected) in [(None, 6), (Some(4), 4), (Some(0), 0), (Some(u64::MAX), 6)] {
        let mut stage = Stage::new();
        let input = stage.input(&awkward_floats(), 4);
        let sort = plan::Sort { keys: vec![by("x", false), by("n", false)], fetch };
        stage.add(Operator::Sort(sort), &[input], &bigints(&["n"]));
        assert_eq!(stage.run().await, ["1", "3", "6", "2", "5", "4"][..expected]);
    }
}

#[tokio::test]
async fn a_sort_that_does_not_fit_spills() {
    let mut stage = Stage::with_memory(4 << 20);
    let numbers = stage.series("n", 0, 1, 400_000);
    let sort = stage.add(
        Operator::Sort(plan::Sort { keys: vec![by("n", true)], fetch: None }),
        &[numbers],
        &bigints(&["n"]),
    );
    stage.add(Operator::Limit(plan::Limit { offset: 399_998, fetch: None }), &[sort], &bigints(&["n"]));
    let prepared = stage.prepare(1);
    assert_eq!(read(&prepared, 0).await.unwrap(), ["1", "0"]);
    assert!(prepared.metrics()[sort as usize].spilled_bytes > 0);
}

#[tokio::test]
async fn sorted_producers_are_merged() {
    let mut stage = Stage::new();
    let runs =
        [vec![9, 4, 1], vec![], vec![8, 7, 4]].map(|run| in_batches(&table([("sent", longs(run))]), 2));
    let exchange = stage.feed(runs.into());
    stage.add(Operator::Input(plan::Input { exchange, merge: vec![by("n", true)] }), &[], &bigints(&["n"]));
    assert_eq!(stage.run().await, ["9", "8", "7", "4", "4", "1"]);
}

#[tokio::test]
async fn windows_do_not_depend_on_where_batches_end() {
    let rows = table([("k", longs([Some(2), Some(2), Some(2), Some(1), None, None])), ("n", longs(1..=6))]);
    let cases = [
        (Some(true), ["1 1", "2 2", "3 3", "4 1", "5 1", "6 2"]),
        (None, ["1 3", "2 3", "3 3", "4 1", "5 2", "6 2"]),
    ];
    for size in 1..=6 {
        for (ordered, expected) in cases {
            let mut count = WindowFunction::new(registry().udaf("count").unwrap(), vec![col("n")]);
            count.params.partition_by = vec![col("k")];
            count.params.order_by = ordered.iter().map(|_| col("n").sort(true, false)).collect();
            count.params.window_frame = WindowFrame::new(ordered);
            let mut stage = Stage::new();
            let input = stage.input(&rows, size);
            let window = plan::Window { functions: vec![named("w", &count.into())] };
            stage.add(Operator::Window(window), &[input], &bigints(&["n", "w"]));
            assert_eq!(stage.run().await, expected, "batches of {size}");
        }
    }
}

#[tokio::test]
async fn lists_are_unnested_side_by_side() {
    let lists = |rows: [Option<Vec<i64>>; 3]| -> ArrayRef {
        let rows = rows.map(|row| row.map(|values| values.into_iter().map(Some)));
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(rows))
    };
    let (a, b) = (lists([Some(vec![1, 2]), Some(vec![]), None]), lists([Some(vec![3]), None, Some(vec![4])]));
    let rows = table([("a", a), ("b", b), ("n", longs(0..3))]);
    for outer in [false, true] {
        let mut stage = Stage::new();
        let input = stage.input(&rows, 2);
        let unnest = plan::Unnest { lists: vec![named("x", &col("a")), named("y", &col("b"))], outer };
        stage.add(Operator::Unnest(unnest), &[input], &bigints(&["y", "n", "x"]));
        let mut expected = vec!["3 0 1", "NULL 0 2", "NULL 1 NULL", "4 2 NULL"];
        expected.retain(|row| outer || *row != "NULL 1 NULL");
        assert_eq!(stage.run().await, expected);
    }
}

#[tokio::test]
async fn a_recursion_walks_a_cycle_once_and_reads_its_edges_once() {
    for edges_are_built in [false, true] {
        let mut stage = Stage::new();
        let start = stage.series("node", 1, 0, 2);
        let edges =
            stage.input(&table([("source", longs([1, 2, 3, 3, 7])), ("target", longs([2, 3, 1, 4, 8]))]), 2);
        let last = stage.add(Operator::WorkTable(plan::WorkTable { id: 5 }), &[], &bigints(&["last"]));
        let (join, inputs) = if edges_are_built {
            (join_on(JoinKind::Inner, "last", "source"), [last, edges])
        } else {
            (join_on(JoinKind::Inner, "source", "last"), [edges, last])
        };
        let step = stage.add(Operator::Join(join), &inputs, &bigints(&["target"]));
        stage.add(
            Operator::Recursive(plan::Recursive { id: 5, distinct: true }),
            &[start, step],
            &bigints(&["n"]),
        );
        assert_eq!(stage.run().await, ["1", "2", "3", "4"]);
    }
}

#[tokio::test]
async fn an_endless_recursion_runs_out_of_memory_cleanly() {
    let mut stage = Stage::with_memory(100_000);
    let start = stage.series("n", 0, 1, 100);
    let last = stage.add(Operator::WorkTable(plan::WorkTable { id: 0 }), &[], &bigints(&["last"]));
    let step = stage.project(last, &[col("last") + lit(100i64)], &bigints(&["next"]));
    stage.add(
        Operator::Recursive(plan::Recursive { id: 0, distinct: true }),
        &[start, step],
        &bigints(&["n"]),
    );
    let error = stage.try_run().await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Resources);
    assert!(error.message.contains("recursive query"), "{error}");
}

#[tokio::test]
async fn a_file_out_of_its_claimed_order_is_refused_wherever_batches_end() {
    let cases = [
        (vec![Some(1), Some(2), Some(2), None], true),
        (vec![Some(1), Some(3), Some(2), Some(4)], false),
        (vec![Some(1), None, Some(2), None], false),
    ];
    let order =
        Arc::new(crate::expression::compile_order(&[by("n", false)], &bigints(&["n"])).unwrap().unwrap());
    for (values, is_sorted) in cases {
        for size in 1..=4 {
            let rows = in_batches(&table([("n", longs(values.clone()))]), size);
            let read = crate::ordered::checked(rows, order.clone(), "a.parquet".into())
                .try_collect::<Vec<_>>()
                .await;
            let is_refused =
                read.is_err_and(|error| error.message.contains("a.parquet: its rows are not in"));
            assert_eq!(is_refused, !is_sorted, "{values:?} in batches of {size}");
        }
    }
}

#[tokio::test]
async fn aggregates_can_need_orders_that_conflict() {
    let mut stage = Stage::new();
    let rows =
        table([("k", longs([7, 8, 7, 7])), ("a", longs([2, 5, 3, 1])), ("b", longs([30, 50, 10, 20]))]);
    let input = stage.input(&rows, 3);
    let first = |value: &str, key: &str| {
        call("nth_value", vec![col(value), lit(1i64)]).order_by(vec![col(key).sort(true, false)])
    };
    let functions = [
        first("a", "b").build().unwrap(),
        first("b", "a").filter(col("b").not_eq(lit(50i64))).build().unwrap(),
        call("sum", vec![col("a")]),
    ];
    stage.add(
        aggregate(Phase::Complete, &["k"], &functions, rows.schema_ref()),
        &[input],
        &bigints(&["k", "p", "q", "r"]),
    );
    assert_eq!(stage.run().await, ["7 3 20 6", "8 5 NULL 5"]);
}

#[tokio::test]
async fn an_aggregate_that_cannot_retract_works_over_narrow_and_wide_frames() {
    use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
    let value = |row: usize| row as i64 * 7919 % 1009;
    for width in [2, 200] {
        let mut stage = Stage::new();
        let input = stage.input(&table([("n", longs(0..500)), ("v", longs((0..500).map(value)))]), 77);
        let mut bits = WindowFunction::new(
            registry().udaf("bit_or").unwrap(),
            vec![lit(1i64) << (col("v") % lit(61i64))],
        );
        bits.params.order_by = vec![col("n").sort(true, false)];
        bits.params.filter = Some(Box::new(col("v").lt(lit(200i64))));
        let following = |rows: usize| WindowFrameBound::Following((rows as u64).into());
        bits.params.window_frame =
            WindowFrame::new_bounds(WindowFrameUnits::Rows, following(1), following(width));
        let window = plan::Window { functions: vec![named("w", &bits.into())] };
        stage.add(Operator::Window(window), &[input], &bigints(&["w"]));
        let expected = (0..500).map(|row| {
            let frame = (row + 1..500.min(row + width + 1)).map(value).filter(|&value| value < 200);
            frame
                .map(|value| 1i64 << (value % 61))
                .reduce(|a, b| a | b)
                .map_or("NULL".into(), |bits| bits.to_string())
        });
        assert_eq!(stage.run().await, expected.collect::<Vec<String>>(), "{width} rows");
    }
}

#[tokio::test]
async fn a_moving_variance_recovers_from_an_infinity() {
    use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
    let mut stage = Stage::new();
    let values = Float64Array::from(vec![1e17, f64::INFINITY, 2.0, 3.0, 5.0]);
    let input = stage.input(&table([("x", Arc::new(values) as ArrayRef)]), 2);
    let mut variance = WindowFunction::new(registry().udaf("var_samp").unwrap(), vec![col("x")]);
    let (start, end) = (WindowFrameBound::Preceding(1u64.into()), WindowFrameBound::CurrentRow);
    variance.params.window_frame = WindowFrame::new_bounds(WindowFrameUnits::Rows, start, end);
    let window = plan::Window { functions: vec![named("w", &variance.into())] };
    stage.add(Operator::Window(window), &[input], &schema(&[("w", DataType::Float64)]));
    assert_eq!(stage.run().await[3..], ["0.5", "2.0"]);
}

#[tokio::test]
async fn the_peers_of_a_range_frame_spill() {
    let mut stage = Stage::with_memory(200_000);
    let input = stage.series("n", 1, 0, 50_000);
    let mut count = WindowFunction::new(registry().udaf("count").unwrap(), vec![col("n")]);
    count.params.order_by = vec![col("n").sort(true, false)];
    count.params.window_frame = WindowFrame::new(Some(false));
    let window = plan::Window { functions: vec![named("w", &count.into())] };
    let node = stage.add(Operator::Window(window), &[input], &bigints(&["w"]));
    let prepared = stage.prepare(1);
    assert_eq!(read(&prepared, 0).await.unwrap(), vec!["50000"; 50_000]);
    assert!(prepared.metrics()[node as usize].spilled_bytes > 0);
}

//! A window partition on disk must give what DataFusion gives in memory.

use datafusion::common::ScalarValue;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits, col, lit};
use fastrand::Rng;
use linn_functions::registry;

use super::*;

fn random_function(random: &mut Rng) -> WindowFunction {
    let count = |random: &mut Rng| lit(random.i64(1..6) * [1, 1, -1, 20][random.usize(..4)]);
    let standard = |name: &str, arguments| WindowFunction::new(registry().udwf(name).unwrap(), arguments);
    let mut function = match random.usize(..6) {
        0 => standard(
            ["row_number", "rank", "dense_rank", "percent_rank", "cume_dist"][random.usize(..5)],
            vec![],
        ),
        1 if random.bool() => standard("ntile", vec![lit(random.i64(1..400))]),
        1 => standard("nth_value", vec![col("v"), count(random)]),
        2 => standard(["first_value", "last_value"][random.usize(..2)], vec![col("v")]),
        3 => standard(["lag", "lead"][random.usize(..2)], vec![col("v"), count(random), lit(-1_i64)]),
        _ => {
            let name = ["count", "sum", "min", "max", "bit_xor"][random.usize(..5)];
            let mut function = WindowFunction::new(registry().udaf(name).unwrap(), vec![col("v")]);
            function.params.filter = random.bool().then(|| col("v").gt(lit(300_i64)).into());
            return function;
        }
    };
    function.params.null_treatment = random.bool().then_some(NullTreatment::IgnoreNulls);
    function
}

fn random_frame(random: &mut Rng) -> WindowFrame {
    let units =
        [WindowFrameUnits::Rows, WindowFrameUnits::Range, WindowFrameUnits::Groups][random.usize(..3)];
    let mut offsets = [(); 2].map(|()| random.i64(-3..=3) * [1, 10, 60][random.usize(..3)]);
    offsets.sort_unstable();
    let value = |offset: Option<i64>| match units {
        WindowFrameUnits::Range => ScalarValue::Int64(offset.map(i64::abs)),
        _ => ScalarValue::UInt64(offset.map(i64::unsigned_abs)),
    };
    let bound = |offset: i64| match offset {
        ..0 => WindowFrameBound::Preceding(value(Some(offset))),
        0 => WindowFrameBound::CurrentRow,
        1.. => WindowFrameBound::Following(value(Some(offset))),
    };
    let start =
        if random.u8(..3) == 0 { WindowFrameBound::Preceding(value(None)) } else { bound(offsets[0]) };
    let end = if random.u8(..3) == 0 { WindowFrameBound::Following(value(None)) } else { bound(offsets[1]) };
    WindowFrame::new_bounds(units, start, end)
}

#[tokio::test]
async fn a_partition_on_disk_gives_the_same_values() {
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let (ascending, nulls_first, rows) = (random.bool(), random.bool(), random.usize(1..500));
        let mut keys: Vec<(bool, Option<i64>)> = (0..rows)
            .map(|_| (random.u8(..5) == 0, (random.u8(..9) > 0).then(|| random.i64(0..150))))
            .collect();
        keys.sort_by_key(|&(part, key)| {
            (part, key.is_none() != nulls_first, key.map(|key| if ascending { key } else { -key }))
        });
        let rows = table([
            ("part", longs(keys.iter().map(|key| i64::from(key.0)))),
            ("key", longs(keys.iter().map(|key| key.1))),
            ("v", longs(keys.iter().map(|_| (random.u8(..3) > 0).then(|| random.i64(0..1000))))),
        ]);
        // `cume_dist` needs whole partitions, so the function beside it does not stream.
        let mut functions = [
            random_function(&mut random),
            WindowFunction::new(registry().udwf("cume_dist").unwrap(), vec![]),
        ];
        for function in &mut functions {
            function.params.partition_by = vec![col("part")];
            function.params.order_by = vec![col("key").sort(ascending, nulls_first)];
            function.params.window_frame = random_frame(&mut random);
        }
        let named = |(name, function): (&str, &WindowFunction)| plan::NamedExpression {
            name: name.into(),
            expression: encode(&function.clone().into()),
        };
        let window = plan::Window { functions: ["w", "c"].into_iter().zip(&functions).map(named).collect() };
        let mut results = Vec::new();
        for memory in [1 << 30, 20_000] {
            let mut stage = Stage::with_memory(memory);
            let input = stage.input(&rows, [40, 200][random.usize(..2)]);
            let output =
                schema(&[("v", DataType::Int64), ("w", DataType::Float64), ("c", DataType::Float64)]);
            let node = stage.add(Operator::Window(window.clone()), &[input], &output);
            let prepared = stage.prepare(1);
            results.push(read(&prepared, 0).await.unwrap());
            let has_spilled = prepared.metrics()[node as usize].spilled_bytes > 0;
            assert!(has_spilled == (memory < 1 << 30) || keys.len() < 400, "seed {seed}");
            assert_eq!(stage.host.reserved(), 0);
        }
        assert_eq!(results[0], results[1], "seed {seed}: {}", Expr::from(functions[0].clone()));
    }
}

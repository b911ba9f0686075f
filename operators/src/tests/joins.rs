//! Joins are compared with a nested loop over the numbers that their keys stand for.

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{Float64Type, i256};
use datafusion::logical_expr::{col, lit};
use fastrand::Rng;
use linn_proto::plan::JoinKind::{self, *};

use super::*;

const KINDS: [JoinKind; 10] =
    [Inner, ProbeOuter, BuildOuter, Full, ProbeSemi, BuildSemi, ProbeAnti, BuildAnti, ProbeMark, BuildMark];
pub(super) const KEY_TYPES: usize = 17;

/// A column of one of the key types, in which equal numbers, and only they, are equal values. The order of
/// the numbers is kept. Under a NULL lies some other value.
pub(super) fn key_column(key_type: usize, numbers: &[Option<i64>], rng: &mut Rng) -> ArrayRef {
    let nulls = Some(NullBuffer::from_iter(numbers.iter().map(Option::is_some)));
    let filled: Vec<i64> = numbers.iter().map(|number| number.unwrap_or_else(|| rng.i64(0..40))).collect();
    let all = filled.iter().copied();
    let mut float = |n: i64| match n {
        0 => [0.0, -0.0][rng.usize(..2)],
        39 => [f64::NAN, -f64::NAN][rng.usize(..2)],
        _ => n as f64 / 4.0,
    };
    let words = numbers.iter().map(|n| n.map(|n| format!("{n:02}{}", "x".repeat(n as usize % 23))));
    match key_type {
        0 => Arc::new(Int64Array::new(all.map(|n| n - 5).collect(), nulls)),
        1 => Arc::new(Int64Array::new(all.map(|n| n * 3001).collect(), nulls)),
        2 => Arc::new(Int64Array::new(all.map(|n| n << 40).collect(), nulls)),
        3 => {
            let extreme = |n: i64| if n % 39 == 0 { [i64::MIN, i64::MAX][n as usize / 39] } else { n };
            Arc::new(Int64Array::new(all.map(extreme).collect(), nulls))
        }
        4 => Arc::new(Int32Array::new(all.map(|n| (n as i32 - 20) * 100_000_000).collect(), nulls)),
        5 => Arc::new(UInt8Array::new(all.map(|n| n as u8 * 6).collect(), nulls)),
        6 => Arc::new(Date32Array::new(all.map(|n| n as i32).collect(), nulls)),
        7 => Arc::new(Float64Array::new(all.map(float).collect(), nulls)),
        8 => Arc::new(Float32Array::new(all.map(|n| float(n) as f32).collect(), nulls)),
        9 => Arc::new(Decimal128Array::new(all.map(|n| i128::from(n) - 3).collect(), nulls)),
        10 => Arc::new(Decimal128Array::new(all.map(|n| i128::from(n - 3) << 63).collect(), nulls)),
        11 => Arc::new(words.collect::<StringViewArray>()),
        12 => Arc::new(words.collect::<BinaryArray>()),
        13 => Arc::new(words.collect::<StringArray>()),
        14 => Arc::new(Decimal256Array::new(all.map(|n| i256::from_i128(n.into())).collect(), nulls)),
        15 => {
            let lists = numbers.iter().map(|n| n.map(|n| vec![Some(float(n)), None]));
            Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(lists.collect::<Vec<_>>()))
        }
        _ => {
            let bytes = numbers.iter().map(|n| n.map(|n| i128::from(n).to_be_bytes()));
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(bytes, 16).unwrap())
        }
    }
}

type Row = Vec<Option<i64>>;

struct Case {
    kind: JoinKind,
    key_types: Vec<usize>,
    nulls_equal: Vec<bool>,
    has_residual: bool,
    probe: Vec<Row>,
    build: Vec<Row>,
}

impl Case {
    fn random(kind: JoinKind, least_keys: usize, rng: &mut Rng) -> Self {
        let keys: usize = [0, 1, 1, 1, 2, 2, 3][rng.usize(least_keys..7)];
        let integers_only = rng.bool();
        let key_types = (0..keys).map(|_| rng.usize(..if integers_only { 7 } else { KEY_TYPES })).collect();
        let stride = [1, 3, 13, 39][rng.usize(keys.saturating_sub(1)..4)];
        let side = |rng: &mut Rng| {
            let (null_share, least) = ([0, 25][rng.usize(..2)], [0, 0, 1][rng.usize(..3)]);
            let count = [0, 1, 7, 40, 90][rng.usize(..5)];
            let mut value = || (rng.u32(..100) >= null_share).then(|| rng.i64(least..=39 / stride) * stride);
            let mut rows: Vec<Row> = (0..count).map(|_| (0..keys).map(|_| value()).collect()).collect();
            if rng.usize(..3) == 0 {
                rows.sort();
                rows.dedup();
                rng.shuffle(&mut rows);
            }
            rows
        };
        let (probe, build) = (side(rng), side(rng));
        let nulls_equal = (0..keys).map(|_| rng.usize(..3) == 0).collect();
        Self { kind, key_types, nulls_equal, has_residual: rng.bool(), probe, build }
    }

    /// What the residual condition compares.
    fn weight(row: usize) -> Option<i64> {
        (row % 7 != 3).then_some(row as i64 * 5 % 11)
    }

    fn matches(&self, probe: usize, build: usize) -> bool {
        let mut keys = self.probe[probe].iter().zip(&self.build[build]).zip(&self.nulls_equal);
        let lighter =
            Self::weight(probe).zip(Self::weight(build)).is_some_and(|(probe, build)| probe < build);
        keys.all(|((probe, build), nulls_equal)| probe == build && (probe.is_some() || *nulls_equal))
            && (!self.has_residual || lighter)
    }

    fn expected(&self) -> Vec<String> {
        let (probe, build) = (0..self.probe.len(), 0..self.build.len());
        let pairs = probe.clone().flat_map(|p| build.clone().map(move |b| (p, b)));
        let pairs: Vec<_> = pairs.filter(|&(p, b)| self.matches(p, b)).collect();
        let mut rows = Vec::new();
        if matches!(self.kind, Inner | ProbeOuter | BuildOuter | Full) {
            rows.extend(pairs.iter().map(|(p, b)| format!("{b} {p}")));
        }
        rows.extend(probe.filter_map(|p| match (self.kind, pairs.iter().any(|pair| pair.0 == p)) {
            (ProbeOuter | Full, false) => Some(format!("NULL {p}")),
            (ProbeSemi, true) | (ProbeAnti, false) => Some(format!("{p}")),
            (ProbeMark, matched) => Some(format!("{matched} {p}")),
            _ => None,
        }));
        rows.extend(build.filter_map(|b| match (self.kind, pairs.iter().any(|pair| pair.1 == b)) {
            (BuildOuter | Full, false) => Some(format!("{b} NULL")),
            (BuildSemi, true) | (BuildAnti, false) => Some(format!("{b}")),
            (BuildMark, matched) => Some(format!("{matched} {b}")),
            _ => None,
        }));
        sorted(rows)
    }

    fn side(&self, name: &str, rows: &[Row], stage: &mut Stage, rng: &mut Rng) -> u32 {
        let mut columns = vec![
            (format!("{name}_row"), longs(0..rows.len() as i64)),
            (format!("{name}_weight"), longs((0..rows.len()).map(Self::weight))),
        ];
        for (key, &key_type) in self.key_types.iter().enumerate() {
            let numbers: Vec<_> = rows.iter().map(|row| row[key]).collect();
            columns.push((format!("{name}_{key}"), key_column(key_type, &numbers, rng)));
        }
        stage.input(&table(columns), [3, 17, 1000][rng.usize(..3)])
    }

    async fn check(&self, merge: bool, seed: u64, rng: &mut Rng) {
        let mut stage = Stage::new();
        let inputs =
            [self.side("p", &self.probe, &mut stage, rng), self.side("b", &self.build, &mut stage, rng)];
        let keys = self.nulls_equal.iter().enumerate().map(|(key, &nulls_equal)| plan::JoinKey {
            probe: encode(&col(format!("p_{key}"))),
            build: encode(&col(format!("b_{key}"))),
            nulls_equal,
        });
        let join = plan::Join {
            kind: self.kind.into(),
            keys: keys.collect(),
            condition: self.has_residual.then(|| encode(&col("p_weight").lt(col("b_weight")))),
            mark: "mark".into(),
            merge,
            nulls_first: seed % 2 == 1,
            ..plan::Join::default()
        };
        let output = match self.kind {
            Inner | ProbeOuter | BuildOuter | Full => bigints(&["b_row", "p_row"]),
            ProbeSemi | ProbeAnti => bigints(&["p_row"]),
            BuildSemi | BuildAnti => bigints(&["b_row"]),
            ProbeMark => schema(&[("mark", DataType::Boolean), ("p_row", DataType::Int64)]),
            BuildMark => schema(&[("mark", DataType::Boolean), ("b_row", DataType::Int64)]),
        };
        stage.add(Operator::Join(join), &inputs, &output);
        let case = format!("seed {seed}: {:?} on key types {:?}", self.kind, self.key_types);
        assert_eq!(stage.try_run().await.map(sorted), Ok(self.expected()), "{case}");
    }
}

#[tokio::test]
async fn hash_joins_of_every_kind_and_key_type_match_a_nested_loop() {
    for seed in 0..2500 {
        let mut rng = Rng::with_seed(seed);
        Case::random(KINDS[seed as usize % 10], 0, &mut rng).check(false, seed, &mut rng).await;
    }
}

#[tokio::test]
async fn merge_joins_match_a_nested_loop() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let mut case =
            Case::random([Inner, ProbeOuter, Full, ProbeSemi, ProbeAnti][seed as usize % 5], 1, &mut rng);
        for side in [&mut case.probe, &mut case.build] {
            let null = if seed % 2 == 1 { i64::MIN } else { i64::MAX };
            side.sort_by_key(|row| row.iter().map(|key| key.unwrap_or(null)).collect::<Vec<_>>());
        }
        case.check(true, seed, &mut rng).await;
    }
}

/// Each multiple of three, twice, is the build side; the keys are stretched so as to get each kind of table.
#[tokio::test]
async fn large_build_sides_give_every_match_once() {
    for stretch in [1, 17, 1 << 33] {
        for (kind, expected) in [(Inner, 20_000), (Full, 40_000), (BuildSemi, 20_000), (BuildAnti, 0)] {
            let mut stage = Stage::new();
            let probe = stage.series("p", 0, stretch, 30_000);
            let build =
                stage.input(&table([("b", longs((0..20_000).map(|n| n % 10_000 * 3 * stretch)))]), 6000);
            stage.add(Operator::Join(join_on(kind, "p", "b")), &[probe, build], &bigints(&[]));
            assert_eq!(stage.run().await.len(), expected, "{kind:?} with a stretch of {stretch}");
        }
    }
}

#[tokio::test]
async fn one_frequent_key_gives_bounded_batches() {
    let mut stage = Stage::new();
    let inputs = [stage.series("p", 7, 0, 300), stage.series("b", 7, 0, 400)];
    stage.add(Operator::Join(join_on(Inner, "p", "b")), &inputs, &bigints(&[]));
    assert_eq!(stage.run().await.len(), 300 * 400);
}

#[tokio::test]
async fn partitions_share_a_broadcast_table_in_any_order() {
    let mut stage = Stage::new();
    let inputs = [stage.series("p", 0, 1, 9), stage.input(&table([("b", longs([1, 4, 8]))]), 2)];
    let join = plan::Join { broadcast: true, ..join_on(Inner, "p", "b") };
    stage.add(Operator::Join(join), &inputs, &bigints(&["b"]));
    let prepared = stage.prepare(3);
    drop(prepared.open(0));
    assert_eq!(read(&prepared, 2).await.unwrap(), ["8"]);
    assert_eq!(read(&prepared, 1).await.unwrap(), ["4"]);
    assert_eq!(prepared.metrics().iter().map(|node| node.rows).collect::<Vec<_>>(), [6, 3, 2]);
}

#[tokio::test]
async fn an_empty_build_side_leaves_the_probe_side_unread() {
    let mut stage = Stage::new();
    let inputs = [stage.series("p", 0, 1, u64::MAX / 2), stage.series("b", 0, 1, 0)];
    stage.add(Operator::Join(join_on(Inner, "p", "b")), &inputs, &bigints(&["p"]));
    assert_eq!(stage.run().await, [""; 0]);
}

#[tokio::test]
async fn a_build_side_that_does_not_fit_is_joined_part_by_part() {
    // The probe side has 0 to 29,999, and the build side each multiple of three below 60,000 twice, and a NULL.
    let counts = [20_000, 40_000, 40_001, 60_001, 10_000, 20_000, 20_000, 20_001, 30_000, 40_001];
    for (kind, expected) in KINDS.into_iter().zip(counts) {
        let mut stage = Stage::with_memory(if kind == Full { 40_000 } else { 500_000 });
        let probe = stage.series("p", 0, 1 << 33, 30_000);
        let keys = (0..40_000).map(|n| Some((n % 20_000 * 3) << 33)).chain([None]);
        let build = stage.input(&table([("b", longs(keys))]), 6000);
        let join = stage.add(Operator::Join(join_on(kind, "p", "b")), &[probe, build], &bigints(&[]));
        let prepared = stage.prepare(1);
        assert_eq!(read(&prepared, 0).await.unwrap().len(), expected, "{kind:?}");
        assert!(prepared.metrics()[join as usize].spilled_bytes > 0);
        assert_eq!(stage.host.reserved(), 0);
    }
}

#[tokio::test]
async fn a_build_side_that_no_hash_splits_is_joined_chunk_by_chunk() {
    // The build side has 0 to 29,999. Of the probe side, 5 is in its first chunk, 29,998 in its last, and -1 in none.
    let counts = [2, 3, 30_000, 30_001, 2, 2, 1, 29_998, 3, 30_000];
    for ((kind, expected), has_key) in
        KINDS.into_iter().zip(counts).flat_map(|case| [(case, true), (case, false)])
    {
        let mut stage = Stage::with_memory(150_000);
        let probe = stage.input(&table([("p", longs([7; 3])), ("x", longs([5, -1, 29_998]))]), 2);
        let build = stage.input(&table([("b", longs(vec![7; 30_000])), ("y", longs(0..30_000))]), 1000);
        let mut join =
            plan::Join { condition: Some(encode(&col("x").eq(col("y")))), ..join_on(kind, "p", "b") };
        join.keys.retain(|_| has_key);
        let join = stage.add(Operator::Join(join), &[probe, build], &bigints(&[]));
        let prepared = stage.prepare(1);
        assert_eq!(read(&prepared, 0).await.unwrap().len(), expected, "{kind:?}");
        assert!(prepared.metrics()[join as usize].spilled_bytes > 0);
        assert_eq!(stage.host.reserved(), 0);
    }
}

#[tokio::test]
async fn a_join_that_emits_nothing_can_be_cancelled() {
    let mut stage = Stage::new();
    let inputs = [stage.series("p", 0, 1, 8000), stage.series("b", 0, 1, 200_000)];
    let never = encode(&(col("p") + col("b")).lt(lit(0i64)));
    stage.add(
        Operator::Join(plan::Join { condition: Some(never), ..plan::Join::default() }),
        &inputs,
        &bigints(&[]),
    );
    let prepared = stage.prepare(1);
    let mut rows = prepared.open(0).unwrap();
    for _ in 0..20 {
        assert!(futures::poll!(rows.next()).is_pending());
    }
    drop(rows);
    assert_eq!(stage.host.reserved(), 0);
}

#[tokio::test]
async fn a_hundred_joins_deep() {
    let mut stage = Stage::new();
    let mut probe = stage.series("p", 0, 1, 200);
    for depth in 0..100 {
        let build = stage.series("b", depth, 1, 1000);
        probe = stage.add(Operator::Join(join_on(Inner, "p", "b")), &[probe, build], &bigints(&["p"]));
    }
    assert_eq!(stage.run().await.len(), 101);
}

#[tokio::test]
async fn null_keys_that_do_not_fit_are_spread_over_the_parts() {
    let mut stage = Stage::with_memory(200_000);
    let probe = stage.series("p", 0, 1, 10);
    let build = stage.input(&table([("b", longs((0..50_000).map(|n| (n < 4).then_some(n))))]), 6000);
    stage.add(Operator::Join(join_on(Full, "p", "b")), &[probe, build], &bigints(&[]));
    assert_eq!(stage.run().await.len(), 50_006);
}

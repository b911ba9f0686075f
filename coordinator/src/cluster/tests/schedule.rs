//! Who reads what.

use arrow::datatypes::{DataType, Schema};
use futures::FutureExt;
use itertools::Itertools;
use linn_common::{PartitionField, ScanFacts, ScanPart, Transform};
use linn_lake::data::{FileFormat, PartitionValue, ScanSpec, Split};
use linn_proto::plan::Placement;
use linn_proto::plan::node::Operator;

use super::plans::Plan;
use super::*;

/// Files in so many buckets, each as its bucket and its size in mebibytes. A file's path is its bucket.
fn files(buckets: u32, files: impl IntoIterator<Item = (i32, u64)>) -> Source {
    let field = PartitionField { column: 0, transform: Transform::Bucket(buckets) };
    let split = |(bucket, size): (i32, u64)| Split {
        partition: vec![PartitionValue { field, value: bucket.into() }],
        ..Split::whole(bucket.to_string(), size << 20, 1)
    };
    let part = ScanPart { layout: vec![field], ..ScanPart::default() };
    Source::Lake(Arc::new(PrunedScan {
        facts: ScanFacts { parts: vec![part], ..ScanFacts::default() },
        spec: ScanSpec::new(Default::default(), Arc::new(Schema::empty()), FileFormat::Parquet),
        splits: files.into_iter().map(split).collect(),
        pin: None,
    }))
}

/// One file in each bucket.
fn table(mebibytes: &[u64]) -> Source {
    files(mebibytes.len() as u32, (0..).zip(mebibytes.iter().copied()))
}

/// The same files on an object store.
fn remote(source: Source) -> Source {
    let Source::Lake(mut scan) = source else { unreachable!() };
    Arc::make_mut(&mut scan).splits.iter_mut().for_each(|split| split.path.insert_str(0, "s3://bucket/"));
    Source::Lake(scan)
}

/// One parallel stage that scans each source, keeping so many buckets together, on executors with these threads.
fn schedule(sources: &[Source], buckets: Option<u32>, threads: &[u32]) -> Schedule {
    schedule_with(sources, buckets, threads, |_| {})
}

/// `mark` may change the first scan's grouping.
fn schedule_with(
    sources: &[Source],
    buckets: Option<u32>,
    threads: &[u32],
    mark: fn(&mut plan::ScanGrouping),
) -> Schedule {
    let mut plan = Plan::default();
    plan.stage(Placement::Parallel);
    for source in 0..sources.len() as u32 {
        let fields = vec![plan::PartFields { fields: vec![0] }];
        let mut grouping = buckets.map(|_| plan::ScanGrouping { fields, ..Default::default() });
        grouping.iter_mut().filter(|_| source == 0).for_each(mark);
        let scan = plan::Scan { source, grouping, parts: vec![0], ..Default::default() };
        plan.add(Operator::Scan(scan), &[], Some(DataType::Int64));
    }
    let bucket =
        buckets.map(|argument| plan::Transform { kind: plan::transform::Kind::Bucket.into(), argument });
    plan.stages[0].groupings.extend(bucket.map(|bucket| plan::Grouping { transforms: vec![bucket] }));
    let peer = |(id, &threads)| Peer { id, address: format!("host{id}:1"), threads };
    let peers = (0..).zip([&1].into_iter().chain(threads)).map(peer).collect_vec();
    Schedule::new(&plan.stages, &peers, sources).now_or_never().unwrap().unwrap()
}

/// What a peer reads, with the partition that must read it.
fn splits(schedule: &Schedule, peer: usize) -> Vec<(Split, Option<u32>)> {
    let pieces = schedule.scans[peer].iter().flat_map(|scan| &scan.pieces);
    pieces.map(|piece| (Split::from_bytes(&piece.content).unwrap(), piece.partition)).collect()
}

fn mebibytes(schedule: &Schedule, peer: usize) -> u64 {
    splits(schedule, peer).iter().map(|(split, _)| split.file_size >> 20).sum()
}

#[test]
fn remote_splits_mostly_stay_put_when_an_executor_joins_or_the_query_changes() {
    for buckets in [None, Some(600)] {
        let readers = |files: i32, executors: usize| {
            let source = remote(self::files(600, (0..files).map(|bucket| (bucket, 8))));
            let schedule = schedule(&[source], buckets, &vec![1; executors]);
            let fair_share = 8 * files as u64 / executors as u64;
            assert!((1..=executors).all(|peer| mebibytes(&schedule, peer) <= fair_share * 116 / 100));
            let of = |peer| splits(&schedule, peer).into_iter().map(move |(split, _)| (split.path, peer));
            (1..=executors).flat_map(of).collect::<HashMap<_, _>>()
        };
        let before = readers(600, 5);
        let moved = |after: HashMap<_, _>| after.iter().filter(|&(path, peer)| before[path] != *peer).count();
        // A sixth executor must get about 100 of the 600. Dealing them out afresh would move 500.
        assert!((70..160).contains(&moved(readers(600, 6))));
        assert!(moved(readers(300, 5)) < 40);
    }
}

#[test]
fn splits_are_shared_by_size_and_threads() {
    let schedule = schedule(&[table(&[10, 10, 10, 10, 20, 60])], None, &[1, 3]);
    assert_eq!([0, 1, 2].map(|peer| mebibytes(&schedule, peer)), [0, 30, 90]);
    assert_eq!(schedule.layouts[0].owners, [1, 2, 2, 2]);
}

#[test]
fn buckets_that_agree_modulo_the_grouping_share_a_partition() {
    let schedule = schedule(&[table(&[1; 12]), table(&[1; 8])], Some(4), &[1, 1]);
    let owners = &schedule.layouts[0].owners;
    let mut places = Vec::new();
    for peer in [1, 2] {
        for (split, partition) in splits(&schedule, peer) {
            assert_eq!(owners[partition.unwrap() as usize], peer as u32);
            places.push((split.path.parse::<u32>().unwrap() % 4, partition));
        }
    }
    assert_eq!((places.len(), places.iter().unique().count(), owners.len()), (20, 4, 4));
}

#[test]
fn groups_are_handed_out_by_size() {
    let schedule = schedule(&[table(&[10, 10, 30, 10])], Some(4), &[1, 1]);
    assert_eq!([1, 2].map(|peer| mebibytes(&schedule, peer)), [30, 30]);
}

#[test]
fn there_is_a_partition_for_each_thread_but_not_for_each_tiny_group() {
    let partitions =
        |sizes: &[u64]| schedule(&[table(sizes)], Some(sizes.len() as u32), &[2, 2]).layouts[0].owners.len();
    assert_eq!([partitions(&[1]), partitions(&[0; 1000]), partitions(&[8; 1000])], [4, 128, 1000]);
}

#[test]
fn a_group_that_an_essential_scan_lacks_is_not_read() {
    let sources = [files(4, [(2, 1)]), table(&[10; 4])];
    assert_eq!(mebibytes(&schedule(&sources, Some(4), &[1]), 1), 41);
    assert_eq!(mebibytes(&schedule_with(&sources, Some(4), &[1], |scan| scan.essential = true), 1), 11);
}

#[test]
fn a_large_group_is_divided_and_each_part_meets_all_of_the_other_side() {
    let sources = [files(2, [(0, 50), (0, 50), (0, 50), (0, 50), (1, 2)]), table(&[1, 1])];
    let divided = schedule_with(&sources, Some(2), &[4], |scan| scan.divisible = true);
    let by_partition = splits(&divided, 1).into_iter().filter(|(split, _)| split.path == "0");
    let by_partition =
        by_partition.map(|(split, partition)| (partition, split.file_size >> 20)).into_group_map();
    assert_eq!(by_partition.into_values().collect_vec(), [[50, 1]; 4]);
    assert_eq!(splits(&divided, 1).iter().filter(|(split, _)| !split.is_repeat).count(), 7);

    let one_thread = schedule_with(&sources, Some(2), &[1], |scan| scan.divisible = true);
    assert_eq!(mebibytes(&one_thread, 1), 204);
}

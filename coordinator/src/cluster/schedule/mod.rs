//! Decides how many partitions each stage has, where they run, and who reads which split.
//!
//! [`groups`] says which splits must be read together. Within that rule, work is dealt out largest first to
//! whoever has the least.

mod groups;
mod ranges;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use bytes::Bytes;
use linn_common::{Error, Result};
use linn_executor::encode_rows;
use linn_lake::PrunedScan;
use linn_lake::data::Split;
use linn_proto::cluster::{GroupMap, Layout, Peer, Piece, ScanWork};
use linn_proto::plan::{self, Placement, node::Operator};

use super::Source;
use groups::{Groups, Job};

/// Up to this many groups for each thread get a partition each, however small they are.
const FREE_PARTITIONS_PER_THREAD: usize = 32;
/// Beyond that, groups share partitions of about this many stored bytes.
const PARTITION_BYTES: u64 = 2 << 20;
const MOST_PARTITIONS_PER_THREAD: usize = 1024;
/// What opening a split costs, as if it were bytes to read.
const SPLIT_OVERHEAD: u64 = 16 << 10;

pub(super) struct Schedule {
    /// For each stage.
    pub layouts: Vec<Layout>,
    /// For each peer.
    pub scans: Vec<Vec<ScanWork>>,
}

/// A stage's work: for each peer, the pieces of each scan by its node id.
type Pieces = BTreeMap<(usize, u32), Vec<Piece>>;

impl Schedule {
    /// The first peer is the coordinator, which runs other stages than its own only if it is alone.
    pub async fn new(stages: &[plan::Stage], peers: &[Peer], sources: &[Source]) -> Result<Self> {
        let workers: Vec<usize> = if peers.len() == 1 { vec![0] } else { (1..peers.len()).collect() };
        let mut schedule = Self { layouts: Vec::new(), scans: vec![Vec::new(); peers.len()] };
        // Over the whole query. It settles ties, so that not all small tables are read by one executor.
        let mut given = vec![0; peers.len()];
        for (position, stage) in stages.iter().enumerate() {
            let slots = match stage.placement() {
                Placement::Coordinator => vec![0],
                Placement::Single => vec![workers[position % workers.len()]],
                Placement::Parallel => thread_slots(&workers, peers),
            };
            let mut groupings = Vec::new();
            for grouping in 0..stage.groupings.len() {
                groupings.push(Groups::new(stage, grouping, sources, slots.len()).await?);
            }
            let mut pieces = Pieces::new();
            schedule.layouts.push(lay_out(stage, groupings, &slots, &mut pieces)?);

            for (node, scan) in scans_of(stage) {
                let source = sources
                    .get(scan.source as usize)
                    .ok_or_else(|| Error::internal("a scan has no source"))?;
                match &scan.grouping {
                    None => deal(node, contents(scan, source)?, &slots, &mut given, &mut pieces),
                    Some(grouping) if (grouping.grouping as usize) < stage.groupings.len() => {}
                    Some(_) => return Err(Error::internal("a scan names a grouping that its stage lacks")),
                }
                let spec = match source {
                    Source::Lake(pruned) => Some(Bytes::from(pruned.spec.to_bytes()?)),
                    Source::Rows(_) => None,
                };
                for peer in Shares::new(&slots).0.into_keys() {
                    let pieces = pieces.remove(&(peer, node)).unwrap_or_default();
                    schedule.scans[peer].push(ScanWork { node, spec: spec.clone(), pieces });
                }
            }
        }
        Ok(schedule)
    }
}

/// Each worker once for each of its threads, with the workers taking turns.
fn thread_slots(workers: &[usize], peers: &[Peer]) -> Vec<usize> {
    let threads = |worker: usize| peers[worker].threads.max(1);
    let rounds = workers.iter().map(|&worker| threads(worker)).max().unwrap_or(1);
    (0..rounds)
        .flat_map(|round| workers.iter().copied().filter(move |&worker| round < threads(worker)))
        .collect()
}

/// Chooses the stage's partitions and their owners, and adds the splits of the groupings to `pieces`.
fn lay_out(
    stage: &plan::Stage,
    groupings: Vec<Groups>,
    slots: &[usize],
    pieces: &mut Pieces,
) -> Result<Layout> {
    let count =
        if stage.placement() == Placement::Parallel { partition_count(&groupings, slots.len()) } else { 1 };
    let mut partitions: Vec<Vec<Job>> = (0..count).map(|_| Vec::new()).collect();
    let mut emptiest: BinaryHeap<_> = (0..count).map(|partition| Reverse((0, partition))).collect();
    let mut maps = Vec::new();
    for Groups { mut groups, cuts } in groupings {
        // The largest groups get the first partitions, which are the first to run.
        groups.sort_by_cached_key(|(_, jobs)| Reverse(jobs.iter().map(Job::bytes).max()));
        let mut map = GroupMap { cuts, ..GroupMap::default() };
        for (key, jobs) in groups {
            // The jobs of one group repeat each other's rows, so no two may share a partition.
            let chosen: Vec<_> = std::iter::from_fn(|| emptiest.pop()).take(jobs.len()).collect();
            debug_assert_eq!(chosen.len(), jobs.len(), "a group has no more jobs than the stage has threads");
            if let [Reverse((_, only))] = chosen[..] {
                map.keys.push(key);
                map.partitions.push(only as u32);
            }
            for (Reverse((bytes, partition)), job) in chosen.into_iter().zip(jobs) {
                emptiest.push(Reverse((bytes + job.bytes(), partition)));
                partitions[partition].push(job);
            }
        }
        maps.push(map);
    }

    let (mut shares, mut owners) = (Shares::new(slots), Vec::new());
    for (partition, jobs) in partitions.into_iter().enumerate() {
        let bytes = jobs.iter().map(Job::bytes).sum();
        let peer = slots.get(partition).copied().unwrap_or_else(|| shares.least_loaded(bytes, |_| 0));
        shares.add(peer, bytes);
        owners.push(peer as u32);
        for (node, split) in jobs.into_iter().flat_map(Job::into_splits) {
            let piece = Piece { content: split.to_bytes()?.into(), partition: Some(partition as u32) };
            pieces.entry((peer, node)).or_default().push(piece);
        }
    }
    Ok(Layout { owners, groupings: maps })
}

fn partition_count(groupings: &[Groups], threads: usize) -> usize {
    let jobs = groupings.iter().map(|grouping| grouping.jobs().count()).max().unwrap_or(0);
    let by_size = groupings.iter().flat_map(Groups::jobs).map(Job::bytes).sum::<u64>() / PARTITION_BYTES;
    let affordable =
        (by_size as usize).clamp(threads * FREE_PARTITIONS_PER_THREAD, threads * MOST_PARTITIONS_PER_THREAD);
    jobs.clamp(threads, affordable)
}

/// The encoded pieces of a scan that has no grouping, with their sizes.
fn contents(scan: &plan::Scan, source: &Source) -> Result<Vec<(Bytes, u64)>> {
    match source {
        Source::Lake(pruned) => {
            let encode =
                |(_, split): (_, &Split)| Ok((split.to_bytes()?.into(), bytes_of(split) + SPLIT_OVERHEAD));
            splits_of(scan, pruned)?.into_iter().map(encode).collect()
        }
        Source::Rows(batches) => {
            let sized = |content: Bytes| (content.clone(), content.len() as u64);
            batches.iter().map(|batch| encode_rows(batch).map(sized)).collect()
        }
    }
}

fn deal(node: u32, mut contents: Vec<(Bytes, u64)>, slots: &[usize], given: &mut [u64], pieces: &mut Pieces) {
    // A lone partition keeps the table's order, which is the least surprising for a small result.
    if slots.len() > 1 {
        contents.sort_by_key(|&(_, bytes)| Reverse(bytes));
    }
    let mut shares = Shares::new(slots);
    for (content, bytes) in contents {
        let peer = shares.least_loaded(bytes, |peer| given[peer]);
        shares.add(peer, bytes);
        given[peer] += bytes;
        pieces.entry((peer, node)).or_default().push(Piece { content, partition: None });
    }
}

/// For each peer of a stage, its threads and the bytes that it has been given.
struct Shares(BTreeMap<usize, (u64, u64)>);

impl Shares {
    fn new(slots: &[usize]) -> Self {
        let mut shares = BTreeMap::<usize, (u64, u64)>::new();
        slots.iter().for_each(|&peer| shares.entry(peer).or_default().0 += 1);
        Self(shares)
    }

    /// The peer that would be done soonest if it were given `bytes` more.
    fn least_loaded(&self, bytes: u64, tie: impl Fn(usize) -> u64) -> usize {
        let best =
            self.0.iter().min_by_key(|&(&peer, &(threads, load))| ((load + bytes) / threads, tie(peer)));
        best.map_or(0, |(&peer, _)| peer)
    }

    fn add(&mut self, peer: usize, bytes: u64) {
        self.0.entry(peer).and_modify(|(_, load)| *load += bytes);
    }
}

/// Each with its node id.
fn scans_of(stage: &plan::Stage) -> impl Iterator<Item = (u32, &plan::Scan)> {
    stage.nodes.iter().filter_map(|node| match &node.operator {
        Some(Operator::Scan(scan)) => Some((node.id, scan)),
        _ => None,
    })
}

/// The splits that a scan reads, each with the position of its part in the scan's `parts`, if that lists any.
fn splits_of<'a>(scan: &plan::Scan, pruned: &'a PrunedScan) -> Result<Vec<(usize, &'a Split)>> {
    if scan.parts.is_empty() {
        return Ok(pruned.splits.iter().map(|split| (0, split)).collect());
    }
    let mut splits = Vec::new();
    for split in &pruned.splits {
        let part = pruned
            .part_of(split)
            .ok_or_else(|| Error::internal(format!("{} has no known layout", split.path)))?;
        splits.extend(
            scan.parts.iter().position(|&listed| listed as usize == part).map(|listed| (listed, split)),
        );
    }
    Ok(splits)
}

fn bytes_of(split: &Split) -> u64 {
    split.end.saturating_sub(split.start)
}

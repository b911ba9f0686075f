//! Decides how many partitions each stage has, where they run, and who reads which split.
//!
//! [`groups`] says which splits must be read together. Within that rule, work is dealt out largest first to
//! whoever has the least, but a remote split goes to where it may be cached: see [`shares`].

mod groups;
mod ranges;
mod shares;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use bytes::Bytes;
use linn_common::{Error, Result};
use linn_executor::{Feed, encode_rows};
use linn_lake::PrunedScan;
use linn_lake::data::Split;
use linn_proto::cluster::{GroupMap, Layout, Peer, Piece, ScanWork};
use linn_proto::plan::{self, Placement, node::Operator};

use super::Source;
use super::affinity::Key;
use groups::{Groups, Job};
use shares::Shares;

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
    /// By the node id of the scan that reads each.
    pub feeds: HashMap<u32, Feed>,
}

/// An encoded piece of a scan that has no grouping.
struct Content {
    encoded: Bytes,
    /// An estimate of what reading it costs.
    bytes: u64,
    key: Option<Key>,
}

/// A stage's work: for each peer, the pieces of each scan by its node id.
type Pieces = BTreeMap<(usize, u32), Vec<Piece>>;

impl Schedule {
    /// The first peer is the coordinator, which runs other stages than its own only if it is alone.
    pub async fn new(stages: &[plan::Stage], peers: &[Peer], sources: &[Source]) -> Result<Self> {
        let workers: Vec<usize> = if peers.len() == 1 { vec![0] } else { (1..peers.len()).collect() };
        let mut schedule =
            Self { layouts: Vec::new(), scans: vec![Vec::new(); peers.len()], feeds: HashMap::new() };
        // Over the whole query. It settles ties, so that not all small tables are read by one executor.
        let mut given = vec![0; peers.len()];
        for (position, stage) in stages.iter().enumerate() {
            let slots = match stage.placement() {
                Placement::Coordinator => vec![0],
                Placement::Single => vec![
                    single_worker(stage, sources, &workers, peers)
                        .unwrap_or(workers[position % workers.len()]),
                ],
                Placement::Parallel => thread_slots(&workers, peers),
            };
            let mut groupings = Vec::new();
            for grouping in 0..stage.groupings.len() {
                groupings.push(Groups::new(stage, grouping, sources, slots.len()).await?);
            }
            let mut pieces = Pieces::new();
            schedule.layouts.push(lay_out(stage, groupings, &slots, peers, &mut pieces)?);

            for (node, scan) in scans_of(stage) {
                let source = sources
                    .get(scan.source as usize)
                    .ok_or_else(|| Error::internal("a scan has no source"))?;
                match &scan.grouping {
                    None => deal(node, contents(scan, source)?, &slots, peers, &mut given, &mut pieces),
                    Some(grouping) if (grouping.grouping as usize) < stage.groupings.len() => {}
                    Some(_) => return Err(Error::internal("a scan names a grouping that its stage lacks")),
                }
                let spec = match source {
                    Source::Lake(pruned) => Some(Bytes::from(pruned.spec.to_bytes()?)),
                    Source::Rows(_) => None,
                    Source::Stream(_)
                        if stages
                            .iter()
                            .flat_map(scans_of)
                            .filter(|(_, other)| other.source == scan.source)
                            .count()
                            > 1 =>
                    {
                        return Err(Error::internal("an upload is read twice"));
                    }
                    Source::Stream(feed) => {
                        schedule.feeds.insert(node, feed.clone());
                        None
                    }
                };
                for peer in Shares::new(&slots, peers, 0).peers() {
                    let pieces = pieces.remove(&(peer, node)).unwrap_or_default();
                    schedule.scans[peer].push(ScanWork { node, spec: spec.clone(), pieces });
                }
            }
        }
        Ok(schedule)
    }
}

/// The worker for a stage of one partition, if it reads remote files.
fn single_worker(
    stage: &plan::Stage,
    sources: &[Source],
    workers: &[usize],
    peers: &[Peer],
) -> Option<usize> {
    let first = |(_, scan): (u32, &plan::Scan)| Key::of(sources.get(scan.source as usize)?.splits().first()?);
    let key = scans_of(stage).find_map(first)?;
    Some(Shares::new(workers, peers, 0).first_partition(Some(key), 0))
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
    peers: &[Peer],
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

    let total = partitions.iter().flatten().map(Job::bytes).sum();
    let (mut shares, mut owners) = (Shares::new(slots, peers, total), Vec::new());
    let is_remote = partitions.iter().flatten().any(|job| job.key().is_some());
    for (partition, jobs) in partitions.into_iter().enumerate() {
        let (bytes, key) = (jobs.iter().map(Job::bytes).sum(), jobs.iter().find_map(Job::key));
        let peer = match slots.get(partition) {
            Some(_) if is_remote => shares.first_partition(key, bytes),
            Some(&peer) => shares.add(peer, bytes),
            None => shares.place(key, bytes, |_| 0),
        };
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

fn contents(scan: &plan::Scan, source: &Source) -> Result<Vec<Content>> {
    match source {
        Source::Lake(pruned) => {
            let encode = |(_, split): (_, &Split)| {
                let bytes = bytes_of(split) + SPLIT_OVERHEAD;
                Ok(Content { encoded: split.to_bytes()?.into(), bytes, key: Key::of(split) })
            };
            splits_of(scan, pruned)?.into_iter().map(encode).collect()
        }
        Source::Rows(batches) => {
            let sized = |encoded: Bytes| Content { bytes: encoded.len() as u64, encoded, key: None };
            batches.iter().map(|batch| encode_rows(batch).map(sized)).collect()
        }
        Source::Stream(_) => Ok(Vec::new()),
    }
}

fn deal(
    node: u32,
    mut contents: Vec<Content>,
    slots: &[usize],
    peers: &[Peer],
    given: &mut [u64],
    pieces: &mut Pieces,
) {
    // A lone partition keeps the table's order, which is the least surprising for a small result.
    if slots.len() > 1 {
        contents.sort_by_key(|content| Reverse(content.bytes));
    }
    let mut shares = Shares::new(slots, peers, contents.iter().map(|content| content.bytes).sum());
    for Content { encoded, bytes, key } in contents {
        let peer = shares.place(key, bytes, |peer| given[peer]);
        given[peer] += bytes;
        pieces.entry((peer, node)).or_default().push(Piece { content: encoded, partition: None });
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

//! Collects the splits of one grouping's scans into groups, each of which one partition reads.
//!
//! Every split lands in exactly one group. A group that only some scans have is kept, because an outer or anti
//! join still draws rows from it, unless the plan says that it yields nothing without the others.

use std::collections::BTreeMap;

use bytes::Bytes;
use linn_common::{Error, Result, Transform};
use linn_executor::{group_key, transforms_of};
use linn_functions::transform::coarsen;
use linn_lake::PrunedScan;
use linn_lake::data::Split;
use linn_proto::plan;

use super::{Key, SPLIT_OVERHEAD, Source, bytes_of, ranges, scans_of, splits_of};

/// A group is divided only if each job then costs at most this share of the whole, in percent.
const WORTHWHILE_PERCENT: u64 = 85;

pub(super) struct Groups {
    /// Each group's key, and its one job or, if it is divided, its several.
    pub groups: Vec<(u64, Vec<Job>)>,
    /// The encoded starts of the ranges, if there are several.
    pub cuts: Option<Bytes>,
}

/// One split for one scan.
#[derive(Clone)]
pub(super) struct Read<'a> {
    pub node: u32,
    pub table: &'a PrunedScan,
    pub split: Split,
    /// An estimate of what reading it costs.
    pub bytes: u64,
    /// The position in the table's schema of the key that ranges are cut from.
    pub range_column: Option<usize>,
}

/// Splits that one partition reads, each with its scan's node id.
pub(super) struct Job {
    splits: Vec<(u32, Split)>,
    bytes: u64,
}

impl Job {
    /// Joins the neighbouring splits of a file again, since nothing is gained by opening it twice.
    fn new<'a>(reads: impl IntoIterator<Item = Read<'a>>) -> Self {
        let mut job = Self { splits: Vec::new(), bytes: 0 };
        for Read { node, split, bytes, .. } in reads {
            job.bytes += bytes;
            if let Some((last_node, last)) = job.splits.last_mut()
                && (*last_node, &last.path, last.end, &last.key_range)
                    == (node, &split.path, split.start, &split.key_range)
            {
                last.end = split.end;
                last.rows += split.rows;
                last.is_repeat &= split.is_repeat;
            } else {
                job.bytes += SPLIT_OVERHEAD;
                job.splits.push((node, split));
            }
        }
        job
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// That of its first split, which stands for all.
    pub fn key(&self) -> Option<Key> {
        self.splits.iter().find_map(|(_, split)| Key::of(split))
    }

    pub fn into_splits(self) -> Vec<(u32, Split)> {
        self.splits
    }
}

impl Groups {
    pub async fn new(
        stage: &plan::Stage,
        grouping: usize,
        sources: &[Source],
        threads: usize,
    ) -> Result<Self> {
        let transforms = transforms_of(&stage.groupings[grouping]);
        let mut groups = BTreeMap::<u64, Vec<Read>>::new();
        let (mut essential, mut divisible) = (Vec::new(), None);
        for (node, scan) in scans_of(stage) {
            let Some(by) = scan.grouping.as_ref().filter(|by| by.grouping as usize == grouping) else {
                continue;
            };
            let Some(Source::Lake(table)) = sources.get(scan.source as usize) else {
                return Err(Error::internal("a scan without files has a grouping"));
            };
            essential.extend(by.essential.then_some(node));
            divisible = divisible.or(by.divisible.then_some(node));
            for (listed, split) in splits_of(scan, table)? {
                let (key, range_column) = locate(split, scan, listed, table, &transforms)?;
                let read = Read { node, table, split: split.clone(), bytes: bytes_of(split), range_column };
                groups.entry(key).or_default().push(read);
            }
        }

        let can_match =
            |reads: &[Read]| essential.iter().all(|&node| reads.iter().any(|read| read.node == node));
        groups.retain(|_, reads| can_match(reads));
        let mut cuts = None;
        if transforms.contains(&None) && stage.placement() == plan::Placement::Parallel {
            cuts = ranges::cut(&mut groups, threads).await?;
            groups.retain(|_, reads| can_match(reads));
        }

        let fair_share = groups.values().map(|reads| cost(reads)).sum::<u64>().div_ceil(threads as u64);
        let jobs = |(key, reads)| match divisible {
            Some(node) => (key, divide(reads, node, fair_share)),
            None => (key, vec![Job::new(reads)]),
        };
        Ok(Self { groups: groups.into_iter().map(jobs).collect(), cuts })
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.groups.iter().flat_map(|(_, jobs)| jobs)
    }
}

/// The key of a split's group under the stored transforms, and the column of the range if there is one.
fn locate(
    split: &Split,
    scan: &plan::Scan,
    listed: usize,
    table: &PrunedScan,
    transforms: &[Option<Transform>],
) -> Result<(u64, Option<usize>)> {
    let misfit =
        || Error::internal(format!("{} lacks a partition value that the plan relies on", split.path));
    let part =
        scan.parts.get(listed).and_then(|&part| table.facts.parts.get(part as usize)).ok_or_else(misfit)?;
    let fields = scan.grouping.as_ref().and_then(|by| by.fields.get(listed));
    let fields = fields.filter(|fields| fields.fields.len() == transforms.len()).ok_or_else(misfit)?;

    let (mut stored, mut values, mut range_column) = (Vec::new(), Vec::new(), None);
    for (&field, &transform) in fields.fields.iter().zip(transforms) {
        let Some(transform) = transform else {
            range_column = Some(field as usize);
            continue;
        };
        let field = part.layout.get(field as usize).ok_or_else(misfit)?;
        let value = split.partition.iter().find(|value| value.field == *field).ok_or_else(misfit)?;
        stored.push(transform);
        values.push(coarsen(field.transform, transform, &value.value)?);
    }
    Ok((group_key(&stored, &values)?, range_column))
}

fn cost(reads: &[Read]) -> u64 {
    reads.iter().map(|read| read.bytes + SPLIT_OVERHEAD).sum()
}

/// Divides the splits of the scan `node`, if the group is more than one thread's fair share of all. Each job
/// reads all the other scans' splits, and there are no more jobs than threads.
fn divide(reads: Vec<Read>, node: u32, fair_share: u64) -> Vec<Job> {
    let whole = cost(&reads);
    let (own, others): (Vec<_>, Vec<_>) = reads.into_iter().partition(|read| read.node == node);
    let (count, own_cost) = (whole.div_ceil(fair_share).clamp(1, own.len().max(1) as u64), cost(&own));
    if (own_cost / count + cost(&others)) * 100 > whole * WORTHWHILE_PERCENT {
        return vec![Job::new(own.into_iter().chain(others))];
    }

    // Runs of neighbours, by where each split's middle falls.
    let mut runs: Vec<Vec<Read>> = vec![Vec::new(); count as usize];
    let mut before = 0;
    for read in own {
        let size = cost(std::slice::from_ref(&read));
        runs[((before + size / 2) * count / own_cost) as usize].push(read);
        before += size;
    }
    let job = |(position, run): (usize, Vec<Read>)| {
        let mut others = others.clone();
        others.iter_mut().for_each(|read| read.split.is_repeat |= position > 0);
        Job::new(run.into_iter().chain(others))
    };
    runs.into_iter().filter(|run| !run.is_empty()).enumerate().map(job).collect()
}

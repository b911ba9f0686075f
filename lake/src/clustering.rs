//! Finds the columns by which a scan's row groups are laid out, whether or not the table declares an order.
//!
//! The middle of a row group's range stands for a typical value, and a few footers tell how many other row
//! groups could hold that value too. Two row groups of one sorted file never could, while two of different
//! files may well. So both kinds of pair are counted apart, and weighed by how many of each the scan has.

use std::sync::LazyLock;

use arrow::datatypes::FieldRef;
use datafusion::common::ScalarValue;
use futures::future::try_join_all;
use itertools::Itertools;
use linn_common::{Clustering, Result};
use moka::sync::Cache;

use crate::PrunedScan;
use crate::data::{self, FileFormat, RowGroup, ScanSpec, Split};
use crate::iceberg::fingerprint;
use crate::prune::Value;

const SAMPLED_FILES: usize = 8;
/// A column is not clustered if more than this share of the other row groups hold a row group's values.
const MAX_SHARED: f64 = 0.5;

/// By the sampled files. The result is only an estimate, so a stale one does no harm.
static FOUND: LazyLock<Cache<u64, Vec<Clustering>>> = LazyLock::new(|| Cache::new(4096));

/// The least and greatest value of a row group; `None` if it may hold any.
type Span = Option<(Value<'static>, Value<'static>)>;

/// A file that cannot be read gives no clustering, and is left for the scan to report.
pub(crate) async fn clustering(scan: &PrunedScan) -> Vec<Clustering> {
    let files: Vec<_> = scan.splits.iter().filter(|split| !split.is_repeat).collect();
    if scan.spec.format != FileFormat::Parquet || files.is_empty() {
        return Vec::new();
    }
    let count = files.len().min(SAMPLED_FILES);
    // Even steps could keep meeting the same bucket of each day.
    let mut random = fastrand::Rng::with_seed(files.len() as u64);
    let runs = (0..count).map(|run| run * files.len() / count..(run + 1) * files.len() / count);
    let sample: Vec<_> = runs.map(|run| files[random.usize(run)]).collect();
    let identities: Vec<_> = sample.iter().map(|file| (&file.path, file.file_size)).collect();
    let key = fingerprint((identities, files.len(), &scan.spec.schema));
    if let Some(found) = FOUND.get(&key) {
        return found;
    }
    let Ok(found) = measure(&scan.spec, &sample, files.len()).await else { return Vec::new() };
    FOUND.insert(key, found.clone());
    found
}

async fn measure(spec: &ScanSpec, sample: &[&Split], files: usize) -> Result<Vec<Clustering>> {
    let has_ranges = |field: &FieldRef| !field.data_type().is_nested() && !field.data_type().is_floating();
    let columns: Vec<_> = spec.schema.fields().iter().positions(has_ranges).collect();
    let mut by_column = vec![Vec::new(); columns.len()];
    let wholes: Vec<_> = sample.iter().map(|file| Split { end: file.file_size, ..(*file).clone() }).collect();
    let footers: Vec<_> = wholes.iter().map(|whole| data::row_groups(spec, whole, &columns)).collect();
    for file in try_join_all(footers).await? {
        for (spans, groups) in by_column.iter_mut().zip(file) {
            spans.push(groups.iter().filter(|group| group.nulls != Some(group.rows)).map(span).collect());
        }
    }
    let found = columns.into_iter().zip(by_column);
    Ok(found
        .filter_map(|(column, spans)| Some(Clustering { column, overlap: overlap(&spans, files)? }))
        .collect())
}

fn span(group: &RowGroup) -> Span {
    let value = |bound: &Option<ScalarValue>| Value::from_scalar(bound.as_ref()?).map(Value::into_owned);
    value(&group.min).zip(value(&group.max))
}

/// The share of the row groups of `files` files that hold a typical value, if it is small.
fn overlap(sample: &[Vec<Span>], files: usize) -> Option<f64> {
    let all = sample.concat();
    let groups = all.len() as f64 * files as f64 / sample.len() as f64;
    if groups < 2.0 {
        return None;
    }
    let within: f64 = sample.iter().map(|file| sharing_pairs(file)).sum();
    let across = sharing_pairs(&all) - within;
    let (files, sampled) = (files as f64, sample.len() as f64);
    let across =
        if sampled > 1.0 { across * files * (files - 1.0) / (sampled * (sampled - 1.0)) } else { 0.0 };
    let others = (within * files / sampled + across) / groups;
    (others <= MAX_SHARED * (groups - 1.0)).then_some((others + 1.0) / groups)
}

/// The ordered pairs of two row groups of which the second may hold the middle value of the first.
fn sharing_pairs(spans: &[Span]) -> f64 {
    let known = || spans.iter().flatten();
    let order = |a: &&Value, b: &&Value| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal);
    let mins: Vec<_> = known().map(|(min, _)| min).sorted_by(order).collect();
    let maxes: Vec<_> = known().map(|(_, max)| max).sorted_by(order).collect();
    let unknown = spans.len() - mins.len();
    let holders = |span: &Span| match span {
        None => spans.len(),
        Some((min, max)) => {
            let middle = middle(min, max);
            let (begun, ended) =
                (mins.partition_point(|min| **min <= middle), maxes.partition_point(|max| **max < middle));
            unknown + begun.saturating_sub(ended)
        }
    };
    spans.iter().map(|span| holders(span).saturating_sub(1) as f64).sum()
}

fn middle(min: &Value<'static>, max: &Value<'static>) -> Value<'static> {
    match (min, max) {
        (Value::Int(min), Value::Int(max)) => Value::Int(min.midpoint(*max)),
        (Value::Bytes(low), Value::Bytes(high)) if low != high => {
            let shared = low.iter().zip(high.iter()).take_while(|(a, b)| a == b).count();
            let rest = |bytes: &[u8]| {
                u64::from_be_bytes(std::array::from_fn(|at| *bytes.get(shared + at).unwrap_or(&0)))
            };
            Value::Bytes([&low[..shared], &rest(low).midpoint(rest(high)).to_be_bytes()].concat().into())
        }
        _ => min.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A file whose `count` row groups cut `from..to` into equal parts.
    fn sorted(from: i128, to: i128, count: i128) -> Vec<Span> {
        let start = |group: i128| from + (to - from) * group / count;
        (0..count).map(|group| Some((Value::Int(start(group)), Value::Int(start(group + 1) - 1)))).collect()
    }

    #[test]
    fn a_sample_tells_files_that_share_a_range_from_files_that_divide_it() {
        // Each of 100 files has one of its 10 row groups for a value.
        assert_eq!(overlap(&vec![sorted(0, 1000, 10); 4], 100), Some(0.1));
        // Only one of all 1,000 row groups has.
        let disjoint: Vec<_> = (0..4).map(|file| sorted(1000 * file, 1000 * (file + 1), 10)).collect();
        assert_eq!(overlap(&disjoint, 100), Some(0.001));
    }

    #[test]
    fn unsorted_or_unknown_row_groups_are_not_clustered() {
        let wide = (0..10).map(|group| Some((Value::Int(group), Value::Int(1000 - group)))).collect();
        assert_eq!(overlap(&[wide], 1), None);
        assert_eq!(overlap(&[vec![None; 10]], 1), None);
    }
}

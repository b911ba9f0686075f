//! Which partitionings are worth asking an input for, and how evenly each divides its rows.

use arrow::datatypes::DataType;
use linn_common::Transform;

use crate::algebra::ColumnId;
use crate::divider::Divider;
use crate::memo::{GroupId, Layout, Memo};
use crate::property::{Partitioning, Scheme};

/// The most keys that are tried alone, as a partitioning that an input may have already.
const MOST_SINGLE_KEYS: usize = 2;
/// About how many logical buckets the scheduler cuts.
const RANGES_PER_THREAD: f64 = 2.0;

/// A scheme, and for each of its keys a position in an operator's own keys.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Choice {
    pub scheme: Scheme,
    pub keys: Vec<usize>,
}

impl Choice {
    fn stored(mut fields: Vec<(usize, Divider)>) -> Option<Self> {
        fields.sort();
        fields.dedup();
        // Ranges are cut for one key only.
        let first_range = fields.iter().copied().find(|(_, divider)| *divider == Divider::Range);
        fields.retain(|field| field.1 != Divider::Range || Some(*field) == first_range);
        let (keys, transforms): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
        (!keys.is_empty()).then_some(Self { scheme: Scheme::Stored(transforms), keys })
    }

    fn fields(&self) -> impl Iterator<Item = (usize, Divider)> + Clone {
        self.keys.iter().copied().zip(self.scheme.dividers().iter().copied())
    }

    /// The finest layout that both `self` and `other` can be merged into.
    pub fn meet(&self, other: &Self, is_number: impl Fn(usize) -> bool) -> Option<Self> {
        let same_key = itertools::iproduct!(self.fields(), other.fields()).filter(|(a, b)| a.0 == b.0);
        let common = same_key.filter_map(|((key, a), (_, b))| Some((key, a.meet(b, is_number(key))?)));
        Self::stored(common.collect())
    }
}

/// Hashing all `keys`, and hashing one alone where one of the `inputs` may be partitioned by it already.
/// Each input comes with its own names for the keys.
pub(super) fn hashed(memo: &Memo, inputs: &[(GroupId, &[ColumnId])]) -> Vec<Choice> {
    let count = inputs.first().map_or(0, |(_, keys)| keys.len());
    let mut choices = vec![Choice { scheme: Scheme::Hash, keys: (0..count).collect() }];
    if count > 1 {
        let is_keyed = |at: &usize| {
            inputs.iter().any(|(input, keys)| memo.properties(*input).keyed.contains(&keys[*at]))
        };
        let mut alone: Vec<usize> = (0..count).filter(is_keyed).collect();
        let values = |at: &usize| memo.key_estimate(inputs[0].0, inputs[0].1[*at]).distinct;
        alone.sort_by(|a, b| values(b).total_cmp(&values(a)));
        choices.extend(
            alone
                .into_iter()
                .take(MOST_SINGLE_KEYS)
                .map(|at| Choice { scheme: Scheme::Hash, keys: vec![at] }),
        );
    }
    choices
}

/// The layouts that `input` offers, cut down to the fields that are on one of `keys`.
pub(super) fn stored(memo: &Memo, input: GroupId, keys: &[ColumnId]) -> Vec<Choice> {
    let on_keys = |layout: &Layout| {
        let key_of =
            |column: &ColumnId| keys.iter().position(|key| memo.terms.sources(*key).contains(column));
        Choice::stored(
            layout.iter().filter_map(|(column, transform)| Some((key_of(column)?, *transform))).collect(),
        )
    };
    let mut choices: Vec<Choice> = memo.properties(input).layouts.iter().filter_map(on_keys).collect();
    // Several tables or specs in one input all stay in place only in a layout that they have in common.
    let is_number = |key: usize| memo.columns.data_type(keys[key]).is_numeric();
    let common =
        choices.iter().cloned().reduce(|common, next| common.meet(&next, is_number).unwrap_or(common));
    choices.extend(common);
    without_repeats(choices)
}

pub(super) fn without_repeats(all: Vec<Choice>) -> Vec<Choice> {
    let mut choices = Vec::new();
    for choice in all {
        if !choices.contains(&choice) {
            choices.push(choice);
        }
    }
    choices
}

/// About how many groups of rows a partitioning can tell apart.
pub(super) fn count_values(memo: &Memo, group: GroupId, partitioning: &Partitioning) -> f64 {
    let values = partitioning.keys.iter().enumerate().map(|(at, key)| {
        let distinct = memo.key_estimate(group, *key).distinct;
        let transform = match partitioning.scheme.dividers().get(at) {
            None => return distinct,
            Some(Divider::Range) => return distinct.min(RANGES_PER_THREAD * memo.model.threads),
            Some(Divider::Transform(transform)) => *transform,
        };
        // A timestamp column is taken to cover about a year.
        let days =
            if memo.columns.data_type(*key) == &DataType::Date32 { distinct } else { distinct.min(365.0) };
        match transform {
            Transform::Identity => distinct,
            Transform::Bucket(count) => distinct.min(f64::from(count)),
            Transform::Truncate(width) => distinct / f64::from(width),
            Transform::Hour => distinct.min(days * 24.0),
            Transform::Day => days,
            Transform::Month => days / 30.0,
            Transform::Year => days / 365.0,
        }
        .ceil()
    });
    values.product::<f64>().clamp(1.0, 1e18)
}

pub(super) fn busiest_share(memo: &Memo, group: GroupId, partitioning: &Partitioning) -> f64 {
    if matches!(partitioning.scheme, Scheme::Skewed { .. }) {
        return memo.model.even_share();
    }
    let heaviest = partitioning.keys.iter().map(|key| {
        let column = memo.key_estimate(group, *key);
        let nulls = if partitioning.nulls_together { column.null_share } else { 0.0 };
        column.frequent().first().map_or(0.0, |(_, share)| *share).max(nulls)
    });
    memo.model.keyed_share(count_values(memo, group, partitioning), heaviest.product())
}

/// Into how many hash tables an operator's state is divided.
pub(super) fn count_tables(memo: &Memo, group: GroupId, partitioning: &Partitioning) -> f64 {
    match partitioning.scheme {
        Scheme::Stored(_) => count_values(memo, group, partitioning),
        Scheme::Hash | Scheme::Skewed { .. } => memo.model.threads,
    }
}

//! The rows of a join.

use std::rc::Rc;

use datafusion::common::ScalarValue;
use itertools::Itertools;
use linn_common::ColumnStatistics;

use super::{ColumnEstimate, Estimate};
use crate::algebra::{ColumnId, Columns, Expr, JoinKind};

/// How many of each side's frequent values are compared.
const FREQUENT_COMPARED: usize = 8;

/// The least share of rows that an anti join is taken to keep. People write one because they expect it to
/// find something, even where the statistics say that every key has a match.
const LEAST_UNMATCHED: f64 = 0.1;

/// One equality of a join. The ids may be those of no column.
pub(crate) struct KeyEstimate {
    pub ids: [ColumnId; 2],
    pub sides: [ColumnEstimate; 2],
    pub nulls_equal: bool,
}

impl KeyEstimate {
    /// One over the chance that a value of each side is the same.
    ///
    /// The side with fewer values is normally contained in the other. Two cases differ. If both were thinned
    /// from one domain, they meet by chance within it. And if a thinned side still has more values than the
    /// other's whole domain, as the Novembers of two centuries have against five years of sales, it was not
    /// picked to fit, and they meet by chance within the larger domain.
    fn spread(&self) -> f64 {
        let [a, b] = &self.sides;
        let (wide, narrow) = if a.domain >= b.domain { (a, b) } else { (b, a) };
        if wide.distinct > narrow.domain {
            wide.domain
        } else {
            narrow.domain.max(a.distinct).max(b.distinct)
        }
    }

    /// The values that are frequent on either side, each with the share of all pairs of rows that match on it,
    /// and the share of pairs that match on any other. `spread` is that of the ordinary values.
    fn matches(&self, spread: f64) -> (Vec<(&ScalarValue, f64)>, f64) {
        let frequent = self
            .sides
            .each_ref()
            .map(|side| &side.frequent()[..side.frequent().len().min(FREQUENT_COMPARED)]);
        let rest = [0, 1].map(|side| {
            (1.0 - self.sides[side].null_share - frequent[side].iter().map(|(_, share)| share).sum::<f64>())
                .max(0.0)
        });
        let listed = |side: usize, value| {
            frequent[side].iter().find(|(known, _)| known == value).map(|(_, share)| *share)
        };
        let share = |side: usize, value| listed(side, value).unwrap_or(rest[side] / spread);
        let only_right = frequent[1].iter().filter(|(value, _)| listed(0, value).is_none());
        let by_value =
            frequent[0].iter().chain(only_right).map(|(value, _)| (value, share(0, value) * share(1, value)));
        let nulls = if self.nulls_equal { self.sides[0].null_share * self.sides[1].null_share } else { 0.0 };
        (by_value.collect(), nulls + rest[0] * rest[1] / spread)
    }

    /// The share of pairs of rows that match.
    fn selectivity(&self, spread: f64) -> f64 {
        let (by_value, others) = self.matches(spread);
        by_value.iter().map(|(_, share)| share).sum::<f64>() + others
    }

    /// The distribution of the key over the matching pairs, if any value stands out in it.
    fn values_of_pairs(&self, spread: f64) -> Option<Rc<ColumnStatistics>> {
        let all = self.selectivity(spread);
        let by_value = self.matches(spread).0.into_iter().filter(|(_, share)| *share > 0.0);
        let mut frequent: Vec<_> = by_value.map(|(value, share)| (value.clone(), share / all)).collect();
        frequent.sort_by(|a, b| b.1.total_cmp(&a.1));
        (!frequent.is_empty()).then(|| Rc::new(ColumnStatistics { frequent, ..ColumnStatistics::default() }))
    }
}

/// Two inputs and the keys that they are joined on.
pub(crate) struct JoinEstimate<'a> {
    inputs: [&'a Estimate; 2],
    keys: Vec<KeyEstimate>,
    spreads: Vec<f64>,
}

impl<'a> JoinEstimate<'a> {
    pub fn new(inputs: [&'a Estimate; 2], keys: Vec<KeyEstimate>) -> Self {
        Self { inputs, spreads: spreads(&keys, inputs[0].rows.max(inputs[1].rows)), keys }
    }

    /// The pairs of rows with equal keys, on which the other conditions have to be tried.
    pub fn pairs(&self) -> f64 {
        let shares = self.keys.iter().zip(&self.spreads).map(|(key, spread)| key.selectivity(*spread));
        self.inputs[0].rows * self.inputs[1].rows * shares.product::<f64>()
    }

    /// The share of one side's rows whose keys occur on the other.
    pub fn key_matches(&self, side: usize) -> f64 {
        let on_offer = self.keys.iter().map(|key| key.sides[1 - side].distinct).product::<f64>();
        let found = on_offer.min(self.inputs[1 - side].rows) / self.spreads.iter().product::<f64>();
        let not_null =
            self.keys.iter().filter(|key| !key.nulls_equal).map(|key| 1.0 - key.sides[side].null_share);
        found.min(1.0) * not_null.product::<f64>()
    }

    pub fn output<'e>(
        &self,
        kind: JoinKind,
        conditions: impl IntoIterator<Item = &'e Expr>,
        columns: &Columns,
    ) -> Estimate {
        let (inputs @ [left, right], keys, spreads) = (self.inputs, &self.keys, &self.spreads);
        let pairs = self.pairs();
        let key_matches = [0, 1].map(|side| self.key_matches(side));
        let paired = Estimate::new(pairs, left.columns.iter().chain(&right.columns).cloned());
        let passing = paired.selectivity(conditions, columns);
        let matches = [0, 1].map(|side| {
            let partners = (pairs / (inputs[side].rows * key_matches[side]).max(1.0)).max(1.0);
            key_matches[side] * (1.0 - (1.0 - passing).powf(partners))
        });
        let matched = pairs * passing;
        let unmatched = [0, 1].map(|side| inputs[side].rows * (1.0 - matches[side]));

        match kind {
            JoinKind::Inner => {
                let sides =
                    [0, 1].map(|side| matching_rows(inputs[side], matches[side], keys, spreads, side));
                let mut output = Estimate::new(matched, sides.into_iter().flat_map(|side| side.columns));
                // Both columns of a key now hold the same values, and either may stand for the other above.
                for (key, spread) in keys.iter().zip(spreads) {
                    let values = key.values_of_pairs(*spread);
                    let ids = key.ids.iter().filter_map(|id| Some((*id, output.column(*id)?.clone())));
                    for (id, column) in ids.collect::<Vec<_>>() {
                        output.set(id, ColumnEstimate { values: values.clone(), ..column });
                    }
                }
                output
            }
            JoinKind::Left => {
                let rows = (matched + unmatched[0]).max(left.rows);
                let right = padded(matching_rows(right, matches[1], keys, spreads, 1), unmatched[0] / rows);
                Estimate::new(rows, left.columns.iter().cloned().chain(right))
            }
            JoinKind::Full => {
                let rows = (matched + unmatched[0] + unmatched[1]).max(left.rows).max(right.rows);
                let left = padded(left.clone(), unmatched[1] / rows);
                Estimate::new(rows, left.chain(padded(right.clone(), unmatched[0] / rows)))
            }
            JoinKind::Semi => matching_rows(left, matches[0], keys, spreads, 0),
            JoinKind::Anti => left.keep_share((1.0 - matches[0]).max(LEAST_UNMATCHED)),
            JoinKind::Mark(mark) => left.with([(mark, ColumnEstimate::with_distinct(2.0))]),
        }
    }
}

/// Each key's [`KeyEstimate::spread`], allowing for correlation.
///
/// Several keys between the same two tables are usually one composite key of the smaller table. Its columns
/// then have as many combinations as it has rows, far fewer than their product.
/// Keys from several tables are taken to have no more combinations than the larger input has `rows`.
fn spreads(keys: &[KeyEstimate], rows: f64) -> Vec<f64> {
    let own: Vec<f64> = keys.iter().map(KeyEstimate::spread).collect();
    let tables = |key: &KeyEstimate| key.sides.each_ref().map(|side| side.origin);
    let allow_for_partners = |(key, spread): (&KeyEstimate, &f64)| {
        let partners = || keys.iter().zip(&own).filter(|(other, _)| tables(other) == tables(key));
        let combinations = key.sides[0].table_rows.min(key.sides[1].table_rows);
        spread.powf(shrinkage(partners().map(|(_, spread)| *spread), combinations))
    };
    let by_table: Vec<f64> = keys.iter().zip(&own).map(allow_for_partners).collect();
    if keys.iter().map(tables).all_equal() {
        return by_table;
    }
    let exponent = shrinkage(by_table.iter().copied(), rows);
    by_table.into_iter().map(|spread| spread.powf(exponent)).collect()
}

/// The power that brings the product of `spreads` down to `most`, but not below the widest of them.
fn shrinkage(spreads: impl Iterator<Item = f64>, most: f64) -> f64 {
    let (logarithm, widest) =
        spreads.fold((0.0, 1.0), |(sum, widest), spread| (sum + spread.ln(), spread.max(widest)));
    (most.max(widest).ln() / logarithm).min(1.0)
}

/// The `share` of one side's rows that match. Their keys are those that both sides have.
fn matching_rows(
    input: &Estimate,
    share: f64,
    keys: &[KeyEstimate],
    spreads: &[f64],
    side: usize,
) -> Estimate {
    let mut output = input.keep_share(share);
    for (key, spread) in keys.iter().zip(spreads) {
        let [a, b] = &key.sides;
        let Some(column) = output.column(key.ids[side]) else { continue };
        let distinct =
            (a.distinct * b.distinct / spread).min(a.distinct).min(b.distinct).clamp(1.0, output.rows);
        let null_share = if key.nulls_equal { column.null_share } else { 0.0 };
        output.set(
            key.ids[side],
            ColumnEstimate { distinct, domain: a.domain.min(b.domain), null_share, ..column.clone() },
        );
    }
    output
}

/// A side's columns when a `share` of the join's rows has NULLs in their place.
fn padded(side: Estimate, share: f64) -> impl Iterator<Item = (ColumnId, ColumnEstimate)> {
    side.columns.into_iter().map(move |(id, column)| {
        (id, ColumnEstimate { null_share: share + (1.0 - share) * column.null_share, ..column })
    })
}

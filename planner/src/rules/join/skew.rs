//! The repartition join for a key with a few very frequent values.

use super::Joining;
use crate::JoinStrategy;
use crate::property::{Distribution, Required, Scheme};

/// Spreads the probe rows that have a frequent key over all partitions, and copies their matches to each.
///
/// Wrong when a build row can be emitted on its own, as for a broadcast. The output is not partitioned by the
/// key, so the rule serves only a goal that does not ask for that.
pub(in crate::rules) const SKEW_JOIN: &str = "SkewJoin";

/// A value is frequent if it alone would add this much to a partition's even share of the rows.
const OVERLOAD: f64 = 0.15;

impl Joining<'_> {
    pub(super) fn offer_skewed(&mut self) {
        if self.goal.required.distribution != Distribution::Spread {
            return;
        }
        let memo = self.goal.memo;
        let least_share = OVERLOAD * memo.model.even_share();
        for build in [1, 0] {
            let probe = &memo.properties(self.inputs[1 - build]).estimate;
            // Hashing several keys is uneven only if each of them is, and then the worst one alone will do.
            let is_skewed = |key: &crate::memo::JoinKey| {
                let heaviest =
                    probe.column(key.sides[1 - build]).and_then(|column| column.frequent().first());
                heaviest.is_some_and(|(_, share)| *share >= least_share)
            };
            let Some(key) = self
                .join
                .keys
                .first()
                .filter(|_| !self.emits_alone(build) && self.join.keys.iter().all(is_skewed))
            else {
                continue;
            };
            let column = memo.key_estimate(self.inputs[1 - build], key.sides[1 - build]);
            let frequent = column.frequent().iter().take_while(|(_, share)| *share >= least_share);
            let frequent: Vec<_> = frequent.map(|(value, _)| value.clone()).collect();
            let required = [0, 1].map(|side| {
                let scheme = Scheme::Skewed { frequent: frequent.clone(), replicate: side == build };
                Required::new(Distribution::partitioned(scheme, vec![key.sides[side]], key.nulls_equal))
            });
            self.offer_hash(SKEW_JOIN, JoinStrategy::Repartition, build, required);
        }
    }
}

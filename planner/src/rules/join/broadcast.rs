//! The join that leaves one side where it is.

use super::Joining;
use crate::JoinStrategy;
use crate::algebra::{ColumnId, JoinKind};
use crate::property::{Distribution, Required};

/// Joins by sending the whole build side to every executor.
///
/// Wrong when a build row can be emitted without a probe row. In `a FULL JOIN b`, with `b` copied to three
/// executors, a row of `b` that matches nothing would come out three times.
pub(in crate::rules) const BROADCAST_JOIN: &str = "BroadcastJoin";

impl Joining<'_> {
    pub(super) fn offer_broadcasts(&mut self) {
        for build in [1, 0] {
            if self.emits_alone(build) {
                continue;
            }
            // The output lies as the probe side does.
            let probe = match &self.goal.required.distribution {
                Distribution::Partitioned(wanted) => wanted.translate(|key| self.on_probe_side(key, build)),
                other => Some(other.clone()),
            };
            let Some(probe) = probe else { continue };
            let mut required = [Required::new(probe), Required::new(Distribution::Replicated)];
            required.rotate_left(1 - build);
            self.offer_hash(BROADCAST_JOIN, JoinStrategy::Broadcast, build, required);
        }
    }

    /// Something of the probe side that equals `key` in every output row.
    fn on_probe_side(&self, key: ColumnId, build: usize) -> Option<ColumnId> {
        let memo = self.goal.memo;
        if memo.terms.is_within(key, &memo.properties(self.inputs[1 - build]).columns) {
            return Some(key);
        }
        let built = memo.properties(self.inputs[build]);
        let joined_on = self.join.keys.iter().find(|ours| built.are_equal(ours.sides[build], key))?;
        (self.join.kind == JoinKind::Inner).then_some(joined_on.sides[1 - build])
    }
}

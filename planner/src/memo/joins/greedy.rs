//! Builds whole join trees one best step at a time, for graphs that are too large to list or not connected.

use std::collections::HashMap;

use itertools::Itertools;
use linn_common::{Error, Result};

use super::graph::{Step, Vertices, members};
use super::{GREEDY, JoinOrders};
use crate::algebra::JoinKind;
use crate::memo::{GroupId, Memo};
use crate::rules::share_a_layout;

/// What makes a step the best. Each gives one tree, and the search picks among their parts.
#[derive(Clone, Copy)]
enum Preference {
    FewestRows,
    /// Joins that move no rows come first, since any other join may scatter the layout.
    ColocatedFirst,
    AsWritten,
}

/// The lowest is taken. Its first part keeps cross products for when nothing else is left.
type Rank = (bool, u32, f64);

impl JoinOrders {
    pub(super) fn add_greedy_trees(&mut self, memo: &mut Memo) -> Result<GroupId> {
        for preference in [Preference::FewestRows, Preference::ColocatedFirst, Preference::AsWritten] {
            self.add_greedy_tree(memo, preference)?;
        }
        Ok(self.groups[&self.graph.all()])
    }

    fn add_greedy_tree(&mut self, memo: &mut Memo, preference: Preference) -> Result<()> {
        let mut parts: Vec<Vertices> = members(self.graph.all()).map(|vertex| 1 << vertex).collect();
        let mut ranks: HashMap<(Vertices, Vertices), Option<Rank>> = HashMap::new();
        while parts.len() > 1 {
            let ranked = parts.iter().copied().array_combinations().filter_map(|[a, b]| {
                let rank = || self.graph.step(a, b).map(|step| self.rank(memo, &step, preference));
                ranks.entry((a, b)).or_insert_with(rank).map(|rank| (rank, a, b))
            });
            let best = ranked.reduce(|best, next| if next.0 < best.0 { next } else { best });
            let step = best.and_then(|(_, a, b)| self.graph.step(a, b));
            let step = step.ok_or_else(|| Error::internal("a join graph has no legal order"))?;
            parts.retain(|part| !step.sides.contains(part));
            parts.push(step.sides[0] | step.sides[1]);
            self.add(memo, step, GREEDY);
        }
        Ok(())
    }

    fn rank(&self, memo: &Memo, step: &Step, preference: Preference) -> Rank {
        let inputs = step.sides.map(|side| self.groups[&side]);
        let left_rows = memo.properties(inputs[0]).estimate.rows;
        let pairs = memo.join_estimate(&step.join.keys, inputs).pairs()
            * 0.5f64.powi(step.join.conditions.len() as i32);
        let rows = match step.join.kind {
            JoinKind::Inner => pairs,
            JoinKind::Left | JoinKind::Full => pairs.max(left_rows),
            JoinKind::Semi => pairs.min(left_rows),
            JoinKind::Anti | JoinKind::Mark(_) => left_rows,
        };
        let tier = match preference {
            Preference::FewestRows => 0,
            Preference::ColocatedFirst => u32::from(!share_a_layout(memo, &step.join, inputs)),
            Preference::AsWritten => Vertices::BITS - (step.sides[0] | step.sides[1]).leading_zeros(),
        };
        (!step.connected, tier, rows)
    }
}

//! Lists the orders in which a tree of joins can be done, with one group for each set of its inputs.
//!
//! The tree is first taken apart into a [`JoinGraph`], which knows which two sets of inputs may be joined and
//! on what. All pairs of connected sets then enter the memo, or only a few greedy trees if those are too many.

mod connected;
mod flatten;
mod graph;
mod greedy;

use std::collections::HashMap;

use linn_common::Result;

pub(super) use self::flatten::is_reorderable;
use self::graph::{Condition, JoinGraph, Step, Vertices, members};
use super::{GroupId, Join, Logical, Memo};
use crate::algebra::{ColumnId, ColumnSet, Expr, JoinKind, Rel, columns_of};

/// Every bushy order without a cross product.
pub(super) const EXHAUSTIVE: &str = "JoinOrders";
/// A few orders, each built by always taking the best next join.
pub(super) const GREEDY: &str = "GreedyJoinOrders";

/// The most pairs of sets that are listed. A chain of 39 tables fits, as does a star of 11 and a clique of 9.
const MOST_PAIRS: usize = 10_000;

/// A join graph, and the groups made so far for sets of its vertices.
pub(super) struct JoinOrders {
    graph: JoinGraph,
    groups: HashMap<Vertices, GroupId>,
}

impl JoinOrders {
    /// Adds the orders to the memo, and returns the group that joins all the inputs.
    pub fn enumerate(&mut self, memo: &mut Memo) -> Result<GroupId> {
        let pairs = connected::pairs(&self.graph.neighbours(), MOST_PAIRS);
        let listed_all = pairs.is_some();
        let mut pairs = pairs.unwrap_or_default();

        // A group's first expression fixes its estimate. Always adding the smallest input last makes that the
        // same however the query was written, and builds it outwards from the largest table, as keys point.
        let rank = self.ranks(memo);
        let preference = |side: Vertices| {
            if side.is_power_of_two() { rank[side.trailing_zeros() as usize] } else { usize::MAX }
        };
        pairs.sort_by_key(|(a, b)| ((a | b).count_ones(), a | b, preference(*a).min(preference(*b))));
        for (a, b) in pairs {
            if self.groups.contains_key(&a)
                && self.groups.contains_key(&b)
                && let Some(step) = self.graph.step(a, b).filter(|step| step.connected)
            {
                self.add(memo, step, EXHAUSTIVE);
            }
        }
        match self.groups.get(&self.graph.all()) {
            Some(group) if listed_all => Ok(*group),
            _ => self.add_greedy_trees(memo),
        }
    }

    /// Each vertex's place when they are ordered by size, with the attached ones first.
    fn ranks(&self, memo: &Memo) -> Vec<usize> {
        let size = |vertex: usize| {
            let rows = memo.properties(self.groups[&(1 << vertex)]).estimate.rows;
            (self.graph.attachments[vertex].is_none(), rows.to_bits(), vertex)
        };
        let all = || members(self.graph.all());
        all().map(|vertex| all().filter(|other| size(*other) < size(vertex)).count()).collect()
    }

    fn add(&mut self, memo: &mut Memo, step: Step, rule: &'static str) {
        let set = step.sides[0] | step.sides[1];
        let inputs = step.sides.map(|side| self.groups[&side]).to_vec();
        let Some(group) = self.groups.get(&set).copied() else {
            let mark = match step.join.kind {
                JoinKind::Mark(mark) => Some(mark),
                _ => None,
            };
            let wanted = self.graph.wanted_of(set);
            let on_offer =
                inputs.iter().flat_map(|input| &memo.properties(*input).columns).copied().chain(mark);
            let columns = on_offer.filter(|id| wanted.contains(id)).collect();
            self.groups.insert(set, memo.new_group(Logical::Join(step.join), inputs, columns, Some(rule)));
            return;
        };
        let is_known =
            |known: &[GroupId]| known.len() == 2 && inputs.iter().all(|input| known.contains(input));
        if !memo.group(group).expressions.iter().any(|expression| is_known(&expression.inputs)) {
            memo.add(group, Logical::Join(step.join), inputs, Some(rule));
        }
    }

    /// The inputs whose columns reach the output: each one's vertex, its group, and whether a join may pad it.
    pub fn visible_inputs(&self) -> impl Iterator<Item = (usize, GroupId, bool)> {
        self.graph.attachments.iter().enumerate().filter_map(|(vertex, attachment)| {
            let kind = attachment.as_ref().map(|attachment| attachment.kind);
            matches!(kind, None | Some(JoinKind::Left))
                .then(|| (vertex, self.groups[&(1 << vertex)], kind.is_some()))
        })
    }

    /// The columns that any condition reads.
    pub fn compared_columns(&self) -> impl Iterator<Item = ColumnId> {
        self.graph.compared_columns()
    }

    /// The same joins over another input. The groups of the sets without that input still serve.
    pub fn replace_input(mut self, vertex: usize, input: GroupId, needed: ColumnSet) -> Self {
        self.groups.retain(|set, _| set & (1 << vertex) == 0);
        self.groups.insert(1 << vertex, input);
        self.graph.needed = needed;
        self
    }
}

impl Memo<'_> {
    pub(super) fn insert_join_tree(
        &mut self,
        rel: &Rel,
        needed: &ColumnSet,
    ) -> Result<(JoinOrders, GroupId)> {
        let (graph, inputs) = flatten::flatten(rel, needed, self)?;
        let wanted: ColumnSet = graph.compared_columns().chain(needed.iter().copied()).collect();
        let mut groups = HashMap::new();
        for (vertex, input) in inputs.into_iter().enumerate() {
            let columns = input.output().into_iter().filter(|id| wanted.contains(id)).collect();
            groups.insert(1 << vertex, self.insert(input, &columns)?);
        }
        let mut orders = JoinOrders { graph, groups };
        let group = orders.enumerate(self)?;
        Ok((orders, group))
    }

    /// Inserts a join that stays where it was written.
    pub(super) fn insert_fixed_join(
        &mut self,
        kind: JoinKind,
        sides: [&Rel; 2],
        conditions: &[Expr],
        needed: &ColumnSet,
    ) -> Result<GroupId> {
        let wanted: ColumnSet =
            conditions.iter().flat_map(columns_of).chain(needed.iter().copied()).collect();
        let mut vertex_of = HashMap::new();
        let mut inputs = Vec::new();
        for (vertex, side) in sides.into_iter().enumerate() {
            let columns: ColumnSet = side.output().into_iter().filter(|id| wanted.contains(id)).collect();
            vertex_of.extend(columns.iter().map(|id| (*id, vertex)));
            inputs.push(self.insert(side, &columns)?);
        }
        let mut join = Join { kind, keys: vec![], conditions: vec![], afterwards: vec![] };
        for condition in conditions {
            Condition::new(condition, &vertex_of, self)?.add_to(&mut join, [0b01, 0b10]);
        }
        Ok(self.new_group(Logical::Join(join), inputs, needed.clone(), None))
    }
}

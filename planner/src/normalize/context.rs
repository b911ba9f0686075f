//! What the rules share while one query is rewritten.

use std::collections::BTreeSet;

use super::rule::Rule;
use super::scalar::Renames;
use crate::algebra::{ColumnId, Columns, Cte, CteId, Query, Rel};

pub(super) struct Context {
    pub columns: Columns,
    /// The shared CTEs, in no order.
    pub ctes: Vec<Cte>,
    /// Columns that are gone because they only copied another. Their readers have yet to be told.
    pub replaced: Renames,
    next_id: u32,
    fired: BTreeSet<&'static str>,
    firings: usize,
}

impl Context {
    /// Takes the columns and the CTEs out of `query`.
    pub fn new(query: &mut Query) -> Self {
        let trees = query.ctes.iter().map(|cte| &cte.rel).chain([&query.root]);
        let recursions = trees.flat_map(Rel::nodes).filter_map(|node| match node {
            Rel::Recursive { id, .. } => Some(*id),
            _ => None,
        });
        let next_id = recursions.chain(query.ctes.iter().map(|cte| cte.id.0)).max().map_or(0, |id| id + 1);
        Self {
            columns: std::mem::take(&mut query.columns),
            ctes: std::mem::take(&mut query.ctes),
            replaced: Renames::new(),
            next_id,
            fired: BTreeSet::new(),
            firings: 0,
        }
    }

    pub fn fire(&mut self, rule: Rule) {
        self.fired.insert(rule.name());
        self.firings += 1;
    }

    /// Grows whenever a rule fires.
    pub fn firings(&self) -> usize {
        self.firings
    }

    /// The column that stands for `id` now.
    pub fn current(&self, mut id: ColumnId) -> ColumnId {
        while let Some(next) = self.replaced.get(&id) {
            id = *next;
        }
        id
    }

    pub fn new_recursion(&mut self) -> u32 {
        self.next_id += 1;
        self.next_id - 1
    }

    pub fn share(&mut self, name: &str, rel: Rel) -> CteId {
        let id = CteId(self.new_recursion());
        self.ctes.push(Cte { id, name: name.to_owned(), rel });
        id
    }

    pub fn finish(self) -> (Columns, BTreeSet<&'static str>) {
        (self.columns, self.fired)
    }
}

//! The planner's two steps, between which the caller prunes the scans.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::lit;
use linn_common::{Error, Result, ScanFacts};

use crate::algebra::{CteId, Expr, Query, Rel, Scan, Table, substitute};
use crate::cost::CostModel;
use crate::memo::Memo;
use crate::metadata::{self, Oracle};
use crate::normalize::{normalize, shareable};
use crate::search::search;
use crate::{ClusterSize, Plan, Settings};

/// A scan for the caller to prune.
#[derive(Clone, Debug, PartialEq)]
pub struct ScanRequest {
    pub table: Arc<Table>,
    /// Conditions on the table's columns, under their own unqualified names.
    pub filters: Vec<Expr>,
}

impl ScanRequest {
    pub(crate) fn of(scan: &Scan) -> Result<Self> {
        let by_name = |id| {
            let (_, position) = scan.columns.iter().find(|(ours, _)| *ours == id)?;
            Some(Expr::Column(Column::new_unqualified(scan.table.schema.field(*position).name())))
        };
        let filters = scan.filters.iter().map(|filter| substitute(filter.clone(), by_name));
        Ok(Self { table: Arc::clone(&scan.table), filters: filters.collect::<Result<_>>()? })
    }
}

/// A normalized query, waiting to hear what its scans will read.
#[derive(Debug)]
pub struct Prepared {
    /// The same query with different CTEs computed once. Sharing a CTE saves work, but hides it from its
    /// readers' filters and joins, and that changes the whole tree; so each choice gets a search of its own.
    variants: Vec<Query>,
    scans: Vec<ScanRequest>,
}

/// Applies the rewrites that always win.
pub fn prepare(query: Query) -> Result<Prepared> {
    let mut variants = Vec::new();
    for shared in sharing_choices(shareable(&query)) {
        variants.push(normalize(query.clone(), &shared)?);
    }
    variants.insert(0, normalize(query, &BTreeSet::new())?);
    Ok(Prepared { scans: scans_of(&variants)?, variants })
}

fn scans_of(variants: &[Query]) -> Result<Vec<ScanRequest>> {
    let mut scans = Vec::new();
    let roots = variants.iter().flat_map(|query| query.ctes.iter().map(|cte| &cte.rel).chain([&query.root]));
    for rel in roots.flat_map(Rel::nodes) {
        if let Rel::Scan(scan) = rel {
            let request = ScanRequest::of(scan)?;
            if !scans.contains(&request) {
                scans.push(request);
            }
        }
    }
    Ok(scans)
}

/// The sets of CTEs worth trying to share: all of them and, if there are two, each alone.
fn sharing_choices(ctes: Vec<CteId>) -> Vec<BTreeSet<CteId>> {
    match ctes[..] {
        [] => vec![],
        [a, b] => vec![[a, b].into(), [a].into(), [b].into()],
        _ => vec![ctes.into_iter().collect()],
    }
}

impl Prepared {
    /// The scans to prune. `plan::Scan::source` is a position in this list.
    pub fn scans(&self) -> &[ScanRequest] {
        &self.scans
    }

    /// Puts what `ask` can tell from metadata in the place of aggregates, and drops their scans.
    pub fn answer_from_metadata(&mut self, ask: &mut Oracle) -> Result<()> {
        self.variants.iter_mut().try_for_each(|query| metadata::answer(query, ask))?;
        self.scans = scans_of(&self.variants)?;
        Ok(())
    }

    /// If the query has one row for each that a single scan lets through, that scan's filters.
    pub fn whole_condition(&self) -> Result<Option<Vec<Expr>>> {
        let mut root = self.variants.first().map(|query| &query.root);
        while let Some(Rel::Project { input, .. }) = root {
            root = Some(input);
        }
        Ok(match root {
            Some(Rel::Scan(scan)) => Some(ScanRequest::of(scan)?.filters),
            Some(Rel::Values { rows, .. }) if rows.is_empty() => Some(vec![lit(false)]),
            _ => None,
        })
    }

    /// Finds the cheapest plan. `facts` has an entry for each of [`Self::scans`].
    pub fn optimize(&self, facts: &[ScanFacts], cluster: ClusterSize, settings: Settings) -> Result<Plan> {
        if facts.len() != self.scans.len() {
            return Err(Error::internal("the planner was not told about every scan"));
        }
        let variants = match settings.random_plan {
            Some(seed) => std::slice::from_ref(&self.variants[seed as usize % self.variants.len()]),
            None => &self.variants[..],
        };
        let model = CostModel::new(cluster);
        let mut searched = Vec::new();
        for query in variants {
            let memo = Memo::build(query, &self.scans, facts, model)?;
            let outcome = search(&memo, settings)?;
            searched.push((memo, outcome));
        }
        let best = searched.into_iter().reduce(|a, b| if b.1.score < a.1.score { b } else { a });
        let (memo, outcome) = best.ok_or_else(|| Error::internal("a query has no variant"))?;
        Plan::new(&memo, outcome, self.scans.clone(), cluster, settings)
    }
}

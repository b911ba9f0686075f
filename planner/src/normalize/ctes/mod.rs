//! Common table expressions: each is either put in the place of its readers, or computed once for all.
//!
//! Which is cheaper is for the search to say, since sharing saves work but hides the CTE from its readers'
//! filters and joins. [`shareable`] lists the choices that it has.

mod filter_shared_cte;
mod inline_cte;

use std::collections::{HashMap, HashSet};

pub(super) use inline_cte::inline;
use linn_common::Result;

use super::context::Context;
use super::facts::{is_repeatable, reads_enclosing_recursion};
use crate::algebra::{ColumnSet, Cte, CteId, Query, Rel};

/// The CTEs that may be shared or not, and do enough work for it to matter.
pub fn shareable(query: &Query) -> Vec<CteId> {
    let reads = count_reads(&query.root, &query.ctes);
    let mut costly = HashSet::new();
    let mut choices = Vec::new();
    for Cte { id, rel, .. } in &query.ctes {
        let is_costly = rel.nodes().any(|node| match node {
            Rel::Join { .. } | Rel::Apply { .. } | Rel::Aggregate { .. } | Rel::Window { .. } => true,
            Rel::Recursive { .. } => true,
            Rel::CteRead { cte, .. } => costly.contains(cte),
            _ => false,
        });
        if is_costly {
            costly.insert(*id);
            if reads.get(id) > Some(&1)
                && is_repeatable(rel, &query.columns)
                && !reads_enclosing_recursion(rel)
            {
                choices.push(*id);
            }
        }
    }
    choices
}

/// How many places read each CTE, not counting those in a CTE that nothing reads.
fn count_reads(root: &Rel, ctes: &[Cte]) -> HashMap<CteId, usize> {
    let mut reads = HashMap::new();
    let count =
        |rel, reads: &mut HashMap<_, _>| read_by(rel).for_each(|id| *reads.entry(id).or_default() += 1);
    count(root, &mut reads);
    for cte in ctes.iter().rev() {
        if reads.contains_key(&cte.id) {
            count(&cte.rel, &mut reads);
        }
    }
    reads
}

fn read_by(rel: &Rel) -> impl Iterator<Item = CteId> {
    rel.nodes().filter_map(|node| match node {
        Rel::CteRead { cte, .. } => Some(*cte),
        _ => None,
    })
}

/// Settles each shared CTE for what its readers want, so readers go first. In the result they come last.
pub(super) fn settle_shared(root: &mut Rel, cx: &mut Context) -> Result<Vec<Cte>> {
    let mut waiting = Vec::new();
    sort(root, &mut std::mem::take(&mut cx.ctes), &mut waiting);
    let mut settled: Vec<Cte> = Vec::new();
    while let Some(mut cte) = waiting.pop() {
        let readers: Vec<&Rel> =
            settled.iter().map(|cte| &cte.rel).chain([&*root]).flat_map(Rel::nodes).collect();
        let mut wanted = None;
        for reader in &readers {
            if let Rel::CteRead { cte: id, columns } = reader
                && *id == cte.id
            {
                wanted.get_or_insert_with(ColumnSet::new).extend(columns.iter().map(|(_, source)| source));
            }
        }
        let Some(wanted) = wanted else { continue };
        filter_shared_cte::apply(&mut cte, &readers, cx)?;
        super::settle(&mut cte.rel, &wanted, cx)?;
        settled.push(cte);
    }
    for tree in settled.iter_mut().map(|cte| &mut cte.rel).chain([root]) {
        tree.top_down(&mut |node| {
            if let Rel::CteRead { columns, .. } = node {
                columns.iter_mut().for_each(|(_, source)| *source = cx.current(*source));
            }
            Ok(())
        })?;
    }
    settled.reverse();
    Ok(settled)
}

/// Moves the CTEs that `rel` needs to `sorted`, each after those that it reads.
fn sort(rel: &Rel, unsorted: &mut Vec<Cte>, sorted: &mut Vec<Cte>) {
    for id in read_by(rel) {
        if let Some(position) = unsorted.iter().position(|cte| cte.id == id) {
            let cte = unsorted.swap_remove(position);
            sort(&cte.rel, unsorted, sorted);
            sorted.push(cte);
        }
    }
}

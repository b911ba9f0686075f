//! Makes a tree readable in a second place.

use std::collections::HashMap;

use linn_common::{Error, Result};

use super::context::Context;
use super::facts::{is_repeatable, reads_enclosing_recursion};
use super::scalar::Renames;
use crate::algebra::Rel;

/// A copy of `rel` that defines columns of its own, and which of them stands for which of the original.
pub(super) fn copy(rel: &Rel, cx: &mut Context) -> Result<(Rel, Renames)> {
    let renames: Renames =
        rel.nodes().flat_map(Rel::defines).map(|id| (id, cx.columns.add_like(id))).collect();
    let mut recursions = HashMap::new();
    let mut copy = rel.clone();
    copy.top_down(&mut |node| {
        match node {
            Rel::Recursive { id, .. } => *id = *recursions.entry(*id).insert_entry(cx.new_recursion()).get(),
            Rel::WorkTable { id, .. } => *id = recursions.get(id).copied().unwrap_or(*id),
            _ => {}
        }
        node.rename(&|id| renames.get(&id).copied())
    })?;
    Ok((copy, renames))
}

/// Like [`copy`], but the two are sure to give the same rows: if a second run might not, as with `random()` or
/// an unordered LIMIT, both read a shared CTE. `rel` must read no column of an enclosing query.
pub(super) fn twin(rel: &mut Rel, cx: &mut Context) -> Result<(Rel, Renames)> {
    if !is_repeatable(rel, &cx.columns) {
        if reads_enclosing_recursion(rel) {
            return Err(Error::unsupported(
                "in a recursive CTE, this subquery cannot depend on rows that may differ from run to run",
            ));
        }
        let (shared, renames) = copy(rel, cx)?;
        let columns = rel.output().into_iter().map(|id| (id, renames[&id])).collect();
        *rel = Rel::CteRead { cte: cx.share("subquery", shared), columns };
    }
    copy(rel, cx)
}

//! A column that only copies another is replaced by it everywhere above, and a `Project` that is left with
//! nothing to compute goes. That brings together the joins on either side of a subquery in FROM.
//!
//! This cannot be wrong, because an id means one thing in the whole query and no operator finds a column by
//! position. Even an outer join pads the copy and its source in the same rows.

use std::collections::HashSet;

use linn_common::Result;

use crate::algebra::{ColumnId, Rel};
use crate::normalize::build::passes;
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;

pub fn apply(rel: &mut Rel, cx: &mut Context) -> Result<()> {
    let Rel::Project { input, items } = rel else { return Ok(()) };
    for (id, expr) in items.iter_mut() {
        if let Some(source) = ColumnId::of(expr).filter(|source| source != id) {
            cx.replaced.insert(std::mem::replace(id, source), source);
            cx.fire(Rule::DropRenames);
        }
    }
    if items.iter().all(passes) {
        *rel = input.take();
    } else {
        dedup(items, |(id, _)| *id);
    }
    Ok(())
}

/// Makes an operator read the columns that have replaced its own. Two of its keys may become one.
pub fn catch_up(rel: &mut Rel, cx: &Context) -> Result<()> {
    rel.rename(&|id| cx.replaced.contains_key(&id).then(|| cx.current(id)))?;
    match rel {
        Rel::Project { items, .. } => dedup(items, |(id, _)| *id),
        Rel::Aggregate { keys, .. } => dedup(keys, |id| *id),
        Rel::Limit { order_by, .. } => dedup(order_by, |key| key.column),
        Rel::Window { partition_by, .. } => dedup(partition_by, |id| *id),
        _ => {}
    }
    Ok(())
}

fn dedup<T>(list: &mut Vec<T>, id: impl Fn(&T) -> ColumnId) {
    let mut seen = HashSet::new();
    list.retain(|element| seen.insert(id(element)));
}

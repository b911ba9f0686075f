//! Stops scanning and computing the columns that nothing reads.
//!
//! Wrong for the keys of an `Aggregate` and the lists of an `Unnest`, which decide how many rows there are, and
//! for the columns of a recursion, which its next round may read.

use linn_common::Result;

use super::drop_unused_join;
use crate::algebra::{ColumnId, ColumnSet, Rel, columns_of};
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;

pub fn apply(rel: &mut Rel, wanted: &ColumnSet, cx: &mut Context) -> Result<()> {
    // Only the operators above a column can read it, and they are visited first. So one set serves the tree.
    let mut read: ColumnSet = wanted.iter().map(|id| cx.current(*id)).collect();
    rel.top_down(&mut |node| {
        loop {
            if prune(node, &read) {
                cx.fire(Rule::PruneColumns);
            }
            if !drop_unused_join::apply(node, &read, cx) && !drop_if_idle(node) {
                break;
            }
        }
        read.extend(node.reads());
        Ok(())
    })
}

/// Returns whether `node` lost a column.
fn prune(node: &mut Rel, read: &ColumnSet) -> bool {
    match node {
        Rel::Scan(scan) => {
            let filtered: ColumnSet = scan.filters.iter().flat_map(columns_of).collect();
            keep(&mut scan.columns, |id| read.contains(id) || filtered.contains(id))
        }
        Rel::Project { items, .. }
        | Rel::Aggregate { functions: items, .. }
        | Rel::Window { functions: items, .. } => keep(items, |id| read.contains(id)),
        Rel::CteRead { columns, .. } => keep(columns, |id| read.contains(id)),
        Rel::Values { columns, rows } | Rel::Expand { columns, rows, .. } => {
            keep_positions(columns, rows, read)
        }
        Rel::Union { columns, inputs } => {
            keep_positions(columns, inputs.iter_mut().map(|(_, own)| own), read)
        }
        _ => false,
    }
}

fn keep<T>(items: &mut Vec<(ColumnId, T)>, is_read: impl Fn(&ColumnId) -> bool) -> bool {
    items.extract_if(.., |(id, _)| !is_read(id)).count() > 0
}

/// Prunes `columns`, and the same positions of each of `lists`.
fn keep_positions<'a, T: 'a>(
    columns: &mut Vec<ColumnId>,
    lists: impl IntoIterator<Item = &'a mut Vec<T>>,
    read: &ColumnSet,
) -> bool {
    if columns.iter().all(|id| read.contains(id)) {
        return false;
    }
    for list in lists {
        let mut ids = columns.iter();
        list.retain(|_| ids.next().is_some_and(|id| read.contains(id)));
    }
    columns.retain(|id| read.contains(id));
    true
}

/// Replaces an operator that has no function left to compute. Returns whether it did.
fn drop_if_idle(node: &mut Rel) -> bool {
    *node = match node {
        Rel::Window { input, functions, .. } if functions.is_empty() => input.take(),
        Rel::Aggregate { keys, functions, .. } if keys.is_empty() && functions.is_empty() => {
            Rel::Values { columns: vec![], rows: vec![vec![]] }
        }
        _ => return false,
    };
    true
}

//! Puts a copy of a CTE in the place of each reader, where it can meet that reader's filters and joins.
//!
//! Wrong if two runs can give different rows. Every reader of `WITH t AS (SELECT * FROM big LIMIT 10)` must
//! see the same ten.

use std::collections::{BTreeSet, HashMap};

use linn_common::Result;

use super::count_reads;
use crate::algebra::{ColumnId, CteId, Rel};
use crate::normalize::build::project;
use crate::normalize::context::Context;
use crate::normalize::copy::copy;
use crate::normalize::facts::{is_repeatable, reads_enclosing_recursion};
use crate::normalize::rule::Rule;
use crate::normalize::scalar::Renames;

/// The most operators that the copies of one CTE may add. A chain of CTEs that each read the last one twice
/// doubles with every link.
const MOST_COPIED: usize = 1000;

/// Leaves in `cx.ctes` only those that are shared.
pub fn inline(root: &mut Rel, shared: &BTreeSet<CteId>, cx: &mut Context) -> Result<()> {
    let reads = count_reads(root, &cx.ctes);
    let mut inlined = HashMap::new();
    for mut cte in std::mem::take(&mut cx.ctes) {
        let Some(&reads) = reads.get(&cte.id) else { continue };
        replace_reads(&mut cte.rel, &mut inlined, cx)?;
        let is_too_large = || cte.rel.nodes().count() * (reads - 1) > MOST_COPIED;
        let stays = reads > 1
            && (shared.contains(&cte.id) || is_too_large() || !is_repeatable(&cte.rel, &cx.columns))
            && !reads_enclosing_recursion(&cte.rel);
        if stays {
            cx.ctes.push(cte);
        } else {
            inlined.insert(cte.id, (cte.rel, reads));
        }
    }
    replace_reads(root, &mut inlined, cx)
}

/// Each of `inlined` comes with the number of its readers that are left. The last one gets the original.
fn replace_reads(rel: &mut Rel, inlined: &mut HashMap<CteId, (Rel, usize)>, cx: &mut Context) -> Result<()> {
    rel.bottom_up(&mut |node| {
        let Rel::CteRead { cte, columns } = node else { return Ok(()) };
        let Some((body, readers)) = inlined.get_mut(cte) else { return Ok(()) };
        *readers -= 1;
        let (body, renames) = if *readers == 0 { (body.take(), Renames::new()) } else { copy(body, cx)? };
        let item = |(id, source): &(ColumnId, ColumnId)| (*id, renames.get(source).unwrap_or(source).expr());
        *node = project(body, columns.iter().map(item).collect());
        cx.fire(Rule::InlineCte);
        Ok(())
    })
}

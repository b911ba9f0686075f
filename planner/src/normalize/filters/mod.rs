//! Moves conditions towards the scans, and draws conclusions from them on the way.
//!
//! One walk from the root carries two things: the conditions that still look for their place, and the columns
//! that some condition above, wherever it stopped, needs not to be NULL.
//!
//! [`push_filter`] says how far a condition may go. At a join it first gives the other rules their turn: three
//! that make the join a cheaper kind, and three that derive conditions for its sides.

mod condition;
mod copy_leniently;
mod factor_or;
mod imply_from_or;
mod left_to_anti;
mod mark_to_semi;
mod outer_to_inner;
mod push_filter;
mod push_into_join;
mod transfer_restrictions;

pub(super) use condition::conjuncts;
use linn_common::Result;

use super::context::Context;
use crate::algebra::{ColumnSet, Rel};

/// A condition stays where it is when weaker ones are derived from it, so only the `first` walk derives them.
pub(super) fn push_down(rel: &mut Rel, first: bool, cx: &mut Context) -> Result<()> {
    *rel = Pusher { cx, first }.push(rel.take(), Vec::new(), ColumnSet::new())?;
    Ok(())
}

struct Pusher<'a> {
    cx: &'a mut Context,
    first: bool,
}

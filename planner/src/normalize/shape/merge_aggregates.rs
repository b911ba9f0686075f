//! An aggregate function that is called twice with the same arguments is computed once.
//!
//! Wrong for a volatile argument: two `sum(random())` are two sums.

use std::collections::HashMap;

use linn_common::Result;

use crate::algebra::{ColumnId, Expr, Rel};
use crate::normalize::build::extend;
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;

pub fn apply(rel: &mut Rel, cx: &mut Context) -> Result<()> {
    let Rel::Aggregate { functions, .. } = rel else { return Ok(()) };
    let mut first: HashMap<&Expr, ColumnId> = HashMap::new();
    let mut copies = Vec::new();
    for (id, call) in functions.iter().filter(|(_, call)| !call.is_volatile()) {
        let original = *first.entry(call).or_insert(*id);
        if original != *id {
            copies.push((*id, original.expr()));
            cx.fire(Rule::MergeAggregates);
        }
    }
    functions.retain(|(id, _)| copies.iter().all(|(copy, _)| copy != id));
    *rel = extend(rel.take(), copies);
    Ok(())
}

//! Moves a `Limit` below a `Project`, which then computes only the rows that are kept.
//!
//! Wrong if the order is by something that the `Project` computes.

use linn_common::Result;

use crate::algebra::Rel;
use crate::normalize::build::{pass, project};
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;

pub fn apply(rel: &mut Rel, cx: &mut Context) -> Result<()> {
    let Rel::Limit { input, order_by, .. } = rel else { return Ok(()) };
    let Rel::Project { input: below, items } = input.as_mut() else { return Ok(()) };
    if order_by.iter().all(|key| items.contains(&pass(key.column))) {
        let items = std::mem::take(items);
        **input = below.take();
        *rel = project(rel.take(), items);
        cx.fire(Rule::PushLimit);
    }
    Ok(())
}

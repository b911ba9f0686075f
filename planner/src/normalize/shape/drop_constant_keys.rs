//! A constant tells no groups apart, so it is added after the grouping.
//!
//! Wrong for the last key: with a key, no rows make no groups, and without one they make one.

use linn_common::Result;

use crate::algebra::Rel;
use crate::normalize::build::extend;
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;
use crate::normalize::scalar::substitute;

pub fn apply(rel: &mut Rel, cx: &mut Context) -> Result<()> {
    let Rel::Aggregate { input, keys, functions } = rel else { return Ok(()) };
    let Rel::Project { items, .. } = input.as_mut() else { return Ok(()) };
    let constants = items.extract_if(.., |(id, expr)| {
        let goes = expr.as_literal().is_some() && keys.len() > 1 && keys.contains(id);
        if goes {
            keys.retain(|key| key != id);
        }
        goes
    });
    let constants: Vec<_> = constants.collect();
    if !constants.is_empty() {
        let value =
            |id| constants.iter().find(|(constant, _)| *constant == id).map(|(_, value)| value.clone());
        for (_, call) in functions {
            *call = substitute(std::mem::take(call), value)?;
        }
        *rel = extend(rel.take(), constants);
        cx.fire(Rule::DropConstantKeys);
    }
    Ok(())
}

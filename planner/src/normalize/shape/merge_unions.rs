//! A `Union` takes over the branches of a `Union` directly below it.
//!
//! Wrong across a UNION without ALL, whose `Aggregate` lies between the two and so keeps them apart.

use linn_common::{Error, Result};

use crate::algebra::Rel;
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;

pub fn apply(rel: &mut Rel, cx: &mut Context) -> Result<()> {
    let Rel::Union { inputs, .. } = rel else { return Ok(()) };
    for (input, taken) in std::mem::take(inputs) {
        let Rel::Union { columns, inputs: mut branches } = input else {
            inputs.push((input, taken));
            continue;
        };
        if taken != columns {
            let positions: Option<Vec<_>> =
                taken.iter().map(|id| columns.iter().position(|own| own == id)).collect();
            let positions =
                positions.ok_or_else(|| Error::internal("a union reads a column that its input lacks"))?;
            for (_, ids) in &mut branches {
                *ids = positions.iter().map(|position| ids[*position]).collect();
            }
        }
        // A chain of unions leans left, and this way its list of branches is not moved at every link.
        if inputs.is_empty() {
            *inputs = branches;
        } else {
            inputs.append(&mut branches);
        }
        cx.fire(Rule::MergeUnions);
    }
    Ok(())
}

//! Moves the top operator of a lateral subquery above the join, where the outer columns are ordinary ones.
//!
//! It holds for operators that take one row at a time, and for an inner join. Wrong for an outer join: a row
//! that the subquery's filter rejects must turn into NULLs, not vanish, and `SELECT 1` must be NULL there too.

use crate::algebra::{ApplyKind, Rel};
use crate::normalize::build::{self, pass};
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;

pub fn applies_to(subquery: &Rel) -> bool {
    matches!(
        subquery,
        Rel::Values { .. }
            | Rel::Project { .. }
            | Rel::Filter { .. }
            | Rel::Unnest { .. }
            | Rel::Expand { .. }
            | Rel::Apply { .. }
    )
}

pub fn apply(input: Rel, mut subquery: Rel, cx: &mut Context) -> Rel {
    cx.fire(Rule::HoistFromLateral);
    match &mut subquery {
        Rel::Values { columns, rows } => {
            return Rel::Expand {
                input: Box::new(input),
                columns: columns.clone(),
                rows: std::mem::take(rows),
            };
        }
        Rel::Project { items, .. } => {
            let outer = input.output();
            items.retain(|(id, _)| !outer.contains(id));
            items.splice(..0, outer.into_iter().map(pass));
        }
        _ => {}
    }
    if let Some(below) = subquery.inputs_mut().into_iter().next() {
        *below = build::apply(ApplyKind::Lateral { outer: false }, input, below.take());
    }
    subquery
}

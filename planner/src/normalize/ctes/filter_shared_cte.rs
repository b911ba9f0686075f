//! Keeps a shared CTE from making rows that none of its readers wants: it gets the OR of their filters, and
//! each reader keeps its own.
//!
//! Wrong if one reader has no filter, for that one wants every row.

use datafusion::logical_expr::Operator;
use linn_common::Result;
use linn_functions::can_fail;

use crate::algebra::{Cte, Rel};
use crate::normalize::build::filter;
use crate::normalize::context::Context;
use crate::normalize::filters::conjuncts;
use crate::normalize::rule::Rule;
use crate::normalize::scalar::{Renames, chain, rename};

/// `nodes` are all the operators that may read `cte`.
pub fn apply(cte: &mut Cte, nodes: &[&Rel], cx: &mut Context) -> Result<()> {
    let reads_it = |node: &Rel| matches!(node, Rel::CteRead { cte: id, .. } if *id == cte.id);
    let mut wishes = Vec::new();
    for node in nodes {
        if let Rel::Filter { input, conditions } = node
            && let Rel::CteRead { columns, .. } = input.as_ref()
            && reads_it(input)
        {
            let sources: Renames = columns.iter().copied().collect();
            let movable =
                conditions.iter().filter(|expr| !expr.is_volatile() && !can_fail(expr, &cx.columns));
            let movable = movable.map(|expr| rename(expr.clone(), &sources)).collect::<Result<Vec<_>>>()?;
            if !movable.is_empty() {
                wishes.push(chain(movable, Operator::And));
            }
        }
    }
    if wishes.len() == nodes.iter().filter(|node| reads_it(node)).count() {
        cte.rel = filter(cte.rel.take(), conjuncts(chain(wishes, Operator::Or), cx)?);
        cx.fire(Rule::FilterSharedCte);
    }
    Ok(())
}

//! EXISTS becomes a mark join, on the conditions that tied the subquery to the outer row.
//!
//! First goes whatever cannot change whether there is a row: the select list, GROUP BY, a LIMIT. That would be
//! wrong for an OFFSET, and for an aggregate without keys, which makes a row out of none.

use linn_common::Result;

use super::correlation;
use super::decorrelate::join_subquery;
use crate::algebra::{ColumnId, JoinKind, Rel};
use crate::normalize::build::join;
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;

pub fn apply(input: Rel, subquery: Rel, mark: ColumnId, cx: &mut Context) -> Result<Rel> {
    cx.fire(Rule::ExistsToMark);
    let subquery = strip(subquery);
    if correlation(&input, &subquery).is_empty() {
        let first = Rel::Limit { input: Box::new(subquery), order_by: vec![], offset: 0, fetch: Some(1) };
        return Ok(join(JoinKind::Mark(mark), input, first, vec![]));
    }
    join_subquery(JoinKind::Mark(mark), input, subquery, cx)
}

fn strip(subquery: Rel) -> Rel {
    match subquery {
        Rel::Project { input, .. } | Rel::Window { input, .. } => strip(*input),
        Rel::Limit { input, offset: 0, fetch: None | Some(1..), .. } => strip(*input),
        Rel::Aggregate { input, keys, .. } if !keys.is_empty() => strip(*input),
        other => other,
    }
}

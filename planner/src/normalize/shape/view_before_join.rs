//! A binary column that a function reads as a view, as those of bitmaps do, becomes one below the joins.
//!
//! A join copies a plain binary value for every match, but only the sixteen bytes of a view. An index of a
//! megabyte that meets a hundred bitmaps thus stays one megabyte.
//!
//! The cast cannot fail and keeps NULL, so it is right on either side of an outer join too. It goes no further
//! than through operators that hand the column on as it is.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use linn_common::Result;

use crate::algebra::{ColumnId, Expr, Rel};
use crate::normalize::build::{Item, extend, pass};
use crate::normalize::context::Context;
use crate::normalize::rule::Rule;

pub fn apply(rel: &mut Rel, cx: &mut Context) -> Result<()> {
    let mut casts = Vec::new();
    for expr in rel.expressions() {
        expr.exists(|node| {
            casts.extend(viewed_column(node).map(|column| (column, node.clone())));
            Ok(false)
        })?;
    }
    let (mut views, is_join) = (HashMap::new(), matches!(rel, Rel::Join { .. }));
    for (column, cast) in casts {
        let Some(input) = input_with(rel, column).filter(|_| !views.contains_key(&column)) else { continue };
        let view = cx.columns.add(cx.columns.label(column).to_owned(), DataType::BinaryView);
        if compute_at_source(input, column, (view, cast), is_join) {
            views.insert(column, view);
            cx.fire(Rule::ViewBeforeJoin);
        }
    }
    for expr in rel.expressions_mut().into_iter().filter(|_| !views.is_empty()) {
        let replaced = std::mem::take(expr).transform_down(|node| {
            let view = viewed_column(&node).and_then(|column| views.get(&column));
            Ok(view.map_or(Transformed::no(node), |view| Transformed::yes(view.expr())))
        });
        *expr = replaced?.data;
    }
    Ok(())
}

fn viewed_column(expr: &Expr) -> Option<ColumnId> {
    match expr {
        Expr::Cast(cast) if cast.field.data_type() == &DataType::BinaryView => ColumnId::of(&cast.expr),
        _ => None,
    }
}

fn input_with(rel: &mut Rel, column: ColumnId) -> Option<&mut Rel> {
    rel.inputs_mut().into_iter().find(|input| input.output().contains(&column))
}

/// Makes `rel` output `view` too, unless no join lies between its reader and the source of `column`.
fn compute_at_source(rel: &mut Rel, column: ColumnId, view: Item, is_below_join: bool) -> bool {
    let (id, is_join) = (view.0, matches!(rel, Rel::Join { .. }));
    let hands_on = is_join || matches!(rel, Rel::Filter { .. } | Rel::Project { .. });
    let Some(input) = input_with(rel, column).filter(|_| hands_on) else {
        if is_below_join {
            *rel = extend(rel.take(), vec![view]);
        }
        return is_below_join;
    };
    let is_computed = compute_at_source(input, column, view, is_below_join || is_join);
    if let (true, Rel::Project { items, .. }) = (is_computed, rel) {
        items.push(pass(id));
    }
    is_computed
}

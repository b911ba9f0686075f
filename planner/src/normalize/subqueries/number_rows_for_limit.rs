//! A correlated LIMIT becomes a filter on `row_number()`, counted apart for each outer row.
//!
//! Keeping the LIMIT would be wrong: it would take the first rows of all outer rows together.

use arrow::datatypes::DataType;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{WindowFrame, lit};
use linn_common::Result;

use super::decorrelate::{Decorrelated, Decorrelator};
use crate::algebra::Rel;
use crate::normalize::build::filter;
use crate::normalize::rule::Rule;

impl Decorrelator<'_> {
    pub fn limit(&mut self, mut limit: Rel) -> Result<Decorrelated> {
        let (tie, partition_by) = self.pull_partitioned(&mut limit)?;
        let rel = match limit {
            Rel::Limit { input, order_by, offset, fetch } if !partition_by.is_empty() => {
                self.cx.fire(Rule::NumberRowsForLimit);
                let number = self.cx.columns.add("row_number", DataType::UInt64);
                let mut call = WindowFunction::new(row_number_udwf(), vec![]);
                call.params.window_frame = WindowFrame::new(Some(true));
                let numbered =
                    Rel::Window { input, partition_by, order_by, functions: vec![(number, call.into())] };
                let from = (offset > 0).then(|| number.expr().gt(lit(offset)));
                let to = fetch.map(|fetch| number.expr().lt_eq(lit(offset.saturating_add(fetch))));
                filter(numbered, from.into_iter().chain(to).collect())
            }
            other => other,
        };
        Ok(Decorrelated { rel, tie })
    }
}

//! The text of EXPLAIN.

mod memo;
mod operator;
mod tree;

use std::collections::HashMap;
use std::time::Duration;

pub(crate) use memo::{Effort, MemoReport};
pub(crate) use operator::{describe, describe_conditions, describe_exchange};
pub(crate) use tree::Explanation;
pub use tree::Line;

/// What a run measured, by `plan::Node::id`.
pub type Actuals = HashMap<u32, NodeActuals>;

/// One operator's figures, summed over its partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NodeActuals {
    /// Rows emitted.
    pub rows: u64,
    /// CPU time in the operator itself.
    pub time: Duration,
    /// Read from files by a scan, or sent to an exchange's `Input`.
    pub bytes: u64,
    /// For an `Input`: the rows of its largest partition over the mean of all.
    pub busiest: Option<f64>,
    /// For a scan: rows dropped by runtime filters.
    pub filtered_rows: u64,
    pub spilled_bytes: u64,
}

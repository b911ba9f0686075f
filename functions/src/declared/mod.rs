//! Makes a SQL function of a list of parameters and the code for one row.
//!
//! The statistics and the bitmaps are declared so. This module checks their arguments' types, skips NULLs,
//! applies FILTER, keeps the groups and counts their memory.

mod aggregate;
mod parameters;
mod scalar;
mod state;

pub(crate) use aggregate::{Aggregation, Constants, aggregate, grouped};
pub(crate) use parameters::{Kind, Parameters};
pub(crate) use scalar::{Rows, scalar};
pub(crate) use state::{Reader, State, Writer, binary_array};

//! The error type, and the plain data that `lake` produces and `planner` consumes.
//!
//! Those two crates must not know each other, so what they share lives here.

mod error;
mod layout;
mod nearest;
mod secret;
mod sendable;
mod statistics;
mod units;

pub use error::{Error, ErrorKind, Result};
pub use layout::{Clustering, PartitionField, PartitionGroup, ScanPart, SortColumn, Transform};
pub use nearest::{did_you_mean, nearest};
pub use secret::Secret;
pub use sendable::Sendable;
pub use statistics::{ColumnStatistics, ScanFacts};
pub use units::{Bytes, Period};

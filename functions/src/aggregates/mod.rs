//! The aggregate functions that linn adds to DataFusion's, or has in their place.

mod addend;
mod grouped;
mod single_value;
mod sum;
mod ungrouped;

use std::sync::Arc;

use datafusion::logical_expr::AggregateUDF;
pub(crate) use single_value::more_than_one_row;
pub use single_value::single_value;

pub(crate) fn all() -> [Arc<AggregateUDF>; 3] {
    let function = |outcome| Arc::new(AggregateUDF::new_from_impl(sum::Sum::new(outcome)));
    [function(addend::Outcome::Sum), function(addend::Outcome::Average), Arc::clone(&single_value::FUNCTION)]
}

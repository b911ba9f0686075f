//! Scalar functions that the binder and the optimizer call, and operators that DataFusion runs differently.

mod arithmetic;
mod coalesce;
mod date_trunc;
mod floats;
mod guard;
mod in_place;
mod only_row;
mod quotient;
mod scale_interval;

use std::sync::Arc;

pub(crate) use arithmetic::Arithmetic;
pub(crate) use coalesce::Coalesce;
use datafusion::logical_expr::ScalarUDF;
pub(crate) use floats::{FloatFix, FloatStep};
pub(crate) use guard::Guard;
pub use in_place::in_place;
pub use only_row::only_row;
pub(crate) use quotient::QUOTIENT;
pub use quotient::quotient;
pub use scale_interval::scale_interval;

pub(crate) fn all() -> [Arc<ScalarUDF>; 5] {
    [
        &date_trunc::FUNCTION,
        &in_place::FUNCTION,
        &only_row::FUNCTION,
        &quotient::FUNCTION,
        &scale_interval::FUNCTION,
    ]
    .map(|function| Arc::clone(function))
}

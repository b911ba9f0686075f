//! How many rows a two-sided test of two means needs, and what it can detect, by the normal approximation.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array};
use arrow::datatypes::DataType;
use datafusion::logical_expr::ScalarUDF;
use linn_common::{Error, Result};

use super::distributions::{normal_below, normal_critical, normal_density};
use super::inference::strictly_a_share;
use crate::declared::Kind::Number;
use crate::declared::{Parameters, Rows, scalar};

const SAMPLE_SIZE: &str = "sample_size";
const DETECTABLE_EFFECT: &str = "minimum_detectable_effect";

pub(crate) fn is_named(name: &str) -> bool {
    matches!(name, SAMPLE_SIZE | DETECTABLE_EFFECT)
}

pub(crate) fn scalars() -> [Arc<ScalarUDF>; 2] {
    let parameters = |name, first| {
        let optional = [("alpha", Number), ("power", Number), ("ratio", Number)];
        Parameters::new(name, &[(first, Number), ("std_dev", Number)], &optional)
    };
    [
        scalar(parameters(SAMPLE_SIZE, "effect"), DataType::Int64, sample_size),
        scalar(parameters(DETECTABLE_EFFECT, "size"), DataType::Float64, detectable_effect),
    ]
}

fn sample_size(rows: &Rows) -> Result<ArrayRef> {
    rows.column::<Int64Array, _>(|row| {
        let effect = rows.number(0, row);
        let Some(reach) = effect_at_one_row(rows, row)?.filter(|_| effect.is_finite() && effect != 0.0)
        else {
            return Ok(None);
        };
        match (reach / effect).powi(2).ceil().max(1.0) {
            size if size < i64::MAX as f64 => Ok(Some(size as i64)),
            size => Err(Error::overflow(format!("a size of {size:e} does not fit a bigint"))),
        }
    })
}

fn detectable_effect(rows: &Rows) -> Result<ArrayRef> {
    rows.column::<Float64Array, _>(|row| {
        let size = not_negative("size", rows.number(0, row))?;
        Ok(effect_at_one_row(rows, row)?.zip(size).map(|(reach, size)| reach / size.sqrt()))
    })
}

/// `None` for zero, as of an empty group or a constant metric, and for what is not finite.
fn not_negative(name: &str, value: f64) -> Result<Option<f64>> {
    if value < 0.0 {
        return Err(Error::bad_value(format!("`{name}` must not be negative, and is {value}")));
    }
    Ok((value > 0.0 && value.is_finite()).then_some(value))
}

/// The least effect that a control group of one row would detect. It falls with the root of the size.
fn effect_at_one_row(rows: &Rows, row: usize) -> Result<Option<f64>> {
    let optional = |argument, default| if rows.has(argument) { rows.number(argument, row) } else { default };
    let alpha = strictly_a_share("alpha", optional(2, 0.05))?;
    let power = strictly_a_share("power", optional(3, 0.8))?;
    if power <= alpha {
        return Err(Error::bad_value(format!(
            "`power` must be above `alpha`, and is {power} against {alpha}"
        )));
    }
    let (std_dev, ratio) =
        (not_negative("std_dev", rows.number(1, row))?, not_negative("ratio", optional(4, 1.0))?);
    Ok(std_dev
        .zip(ratio)
        .map(|(std_dev, ratio)| shift_for(alpha, power) * std_dev * (1.0 + 1.0 / ratio).sqrt()))
}

/// By how many standard errors an effect must shift the statistic for the test to have this power.
fn shift_for(alpha: f64, power: f64) -> f64 {
    let critical = normal_critical(alpha);
    let beyond = normal_critical(2.0 * power.min(1.0 - power)).copysign(power - 0.5);
    // That is the textbook's answer. Newton's steps add the rejections in the far tail.
    let mut shift = critical + beyond;
    for _ in 0..100 {
        let excess = (1.0 - power) - normal_below(critical - shift) + normal_below(-shift - critical);
        let step = excess / (normal_density(shift - critical) - normal_density(shift + critical));
        shift -= step;
        if step.abs() <= 1e-10 * shift {
            break;
        }
    }
    shift
}

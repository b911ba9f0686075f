//! What every test returns.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, StructArray};
use arrow::datatypes::{DataType, Field, Fields};
use linn_common::{Error, Result};

use super::distributions::{normal_critical, normal_tails, student_critical, student_tails};
use crate::declared::Constants;

/// The level of a confidence interval.
#[derive(Clone, Copy)]
pub(super) struct Confidence {
    pub alpha: f64,
    /// How many standard errors a normal interval reaches to each side.
    normal_reach: f64,
}

impl Confidence {
    pub fn of(call: &Constants) -> Result<Self> {
        let level = call.get("confidence")?.unwrap_or(0.95);
        let alpha = 1.0 - strictly_a_share("confidence", level)?;
        Ok(Self { alpha, normal_reach: normal_critical(alpha) })
    }
}

pub(super) fn strictly_a_share(name: &str, value: f64) -> Result<f64> {
    if value > 0.0 && value < 1.0 {
        return Ok(value);
    }
    Err(Error::bad_value(format!("`{name}` must be above 0 and below 1, and is {value}")))
}

/// A field that is not finite is NULL in SQL. So what cannot be computed needs no case of its own.
#[derive(Clone, Copy)]
pub(super) struct Inference {
    pub estimate: f64,
    pub std_error: f64,
    pub statistic: f64,
    pub p_value: f64,
    pub ci_low: f64,
    pub ci_high: f64,
}

const FIELDS: [&str; 6] = ["estimate", "std_error", "statistic", "p_value", "ci_low", "ci_high"];

impl Inference {
    pub const UNKNOWN: Self = Self::only(f64::NAN);

    pub const fn only(estimate: f64) -> Self {
        let none = f64::NAN;
        Self { estimate, std_error: none, statistic: none, p_value: none, ci_low: none, ci_high: none }
    }

    /// Tests a normally distributed estimate against zero.
    pub fn normal(estimate: f64, variance: f64, level: Confidence) -> Self {
        Self::symmetric(estimate, variance, |z| (normal_tails(z), level.normal_reach))
    }

    pub fn student(estimate: f64, variance: f64, degrees: f64, level: Confidence) -> Self {
        Self::symmetric(estimate, variance, |t| {
            (student_tails(t, degrees), student_critical(level.alpha, degrees, level.normal_reach))
        })
    }

    /// `judge` gives a statistic's p-value, and the interval's reach in standard errors.
    fn symmetric(estimate: f64, variance: f64, judge: impl FnOnce(f64) -> (f64, f64)) -> Self {
        if !(estimate.is_finite() && variance.is_finite() && variance > 0.0) {
            return Self::only(estimate);
        }
        let std_error = variance.sqrt();
        let statistic = estimate / std_error;
        let (p_value, reach) = judge(statistic);
        let (ci_low, ci_high) = (estimate - reach * std_error, estimate + reach * std_error);
        Self { estimate, std_error, statistic, p_value, ci_low, ci_high }
    }

    pub fn fields() -> Fields {
        FIELDS.iter().map(|name| Field::new(*name, DataType::Float64, true)).collect()
    }

    pub fn data_type() -> DataType {
        DataType::Struct(Self::fields())
    }

    pub fn columns(rows: &[Self]) -> Vec<ArrayRef> {
        let column = |field: usize| {
            let values = rows.iter().map(|row| {
                [row.estimate, row.std_error, row.statistic, row.p_value, row.ci_low, row.ci_high][field]
            });
            // Adding zero turns -0 into 0.
            Arc::new(values.map(|value| value.is_finite().then_some(value + 0.0)).collect::<Float64Array>())
                as _
        };
        (0..FIELDS.len()).map(column).collect()
    }

    pub fn array(rows: impl Iterator<Item = Self>) -> Result<ArrayRef> {
        let columns = Self::columns(&rows.collect::<Vec<_>>());
        Ok(Arc::new(StructArray::try_new(Self::fields(), columns, None)?))
    }
}

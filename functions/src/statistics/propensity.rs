//! The average effect of a treatment that each row received with a known chance, its score.

use arrow::array::ArrayRef;
use linn_common::{Error, Result};

use super::groups::{Sample, doubles};
use super::inference::{Confidence, Inference, strictly_a_share};
use super::moments::Moments;
use crate::declared::{Aggregation, Reader, State, Writer};

/// A row's group, 1 if it was treated, and the inverse of its chance to be in that group.
fn group_and_weight(treated: f64, score: f64) -> Result<(usize, f64)> {
    let score = strictly_a_share("score", score)?;
    match treated {
        0.0 => Ok((0, 1.0 / (1.0 - score))),
        1.0 => Ok((1, 1.0 / score)),
        _ => Err(Error::bad_value(format!(
            "`treated` must be a boolean, 0 or 1, and there is a third group: {treated}"
        ))),
    }
}

/// Some moments, and how many rows each group has.
#[derive(Default)]
pub(super) struct Counted<M> {
    rows: [u64; 2],
    moments: M,
}

impl<const N: usize> State for Counted<[Moments<1>; N]>
where
    Self: Default,
{
    fn write(&mut self, out: &mut Writer) -> Result<()> {
        self.rows.iter().for_each(|rows| out.word(*rows));
        self.moments.iter_mut().try_for_each(|moments| moments.write(out))
    }

    fn merge(&mut self, other: &mut Reader) -> Result<()> {
        for rows in &mut self.rows {
            *rows += other.word()?;
        }
        self.moments.iter_mut().try_for_each(|moments| moments.merge(other))
    }
}

impl<M> Counted<M> {
    fn infer(&self, estimate: f64, variance: f64, level: Confidence) -> Inference {
        match self.rows[0].min(self.rows[1]) {
            0 => Inference::UNKNOWN,
            1 => Inference::only(estimate),
            _ => Inference::normal(estimate, variance, level),
        }
    }
}

/// The difference of the groups' weighted means (Hájek), with the sandwich variance.
pub(super) struct Weighting(pub Confidence);

impl Aggregation for Weighting {
    /// Each group under its weights, then each under their squares.
    type State = Counted<[Moments<1>; 4]>;

    fn adder(&self, arguments: &[ArrayRef]) -> impl FnMut(&mut Self::State, usize) -> Result<()> {
        let [values, treated, scores] = doubles(arguments);
        move |state, row| {
            let (group, weight) = group_and_weight(treated[row], scores[row])?;
            state.rows[group] += 1;
            state.moments[group].add_weighted([values[row]], weight);
            state.moments[2 + group].add_weighted([values[row]], weight * weight);
            Ok(())
        }
    }

    fn finish(&self, states: &mut [Self::State]) -> Result<ArrayRef> {
        // The sum of (weight * (value - mean))², over the squared sum of the weights.
        let variance = |plain: &Moments<1>, squared: &Moments<1>| {
            (squared.products[0][0] + squared.weight * squared.above(plain)[0].powi(2)) / plain.weight.powi(2)
        };
        Inference::array(states.iter().map(|state| {
            let [control, treatment, control_squared, treatment_squared] = &state.moments;
            let variance = variance(control, control_squared) + variance(treatment, treatment_squared);
            state.infer(treatment.above(control)[0], variance, self.0)
        }))
    }
}

/// Augmented weighting: the mean of each row's predicted effect, corrected by its weighted residual.
pub(super) struct DoublyRobust(pub Confidence);

impl Aggregation for DoublyRobust {
    type State = Counted<[Moments<1>; 1]>;

    fn adder(&self, arguments: &[ArrayRef]) -> impl FnMut(&mut Self::State, usize) -> Result<()> {
        let [values, treated, scores, if_treated, if_untreated] = doubles(arguments);
        move |state, row| {
            let (group, weight) = group_and_weight(treated[row], scores[row])?;
            let residual = [if_untreated[row] - values[row], values[row] - if_treated[row]][group];
            state.rows[group] += 1;
            state.moments[0].add([if_treated[row] - if_untreated[row] + weight * residual])
        }
    }

    fn finish(&self, states: &mut [Self::State]) -> Result<ArrayRef> {
        Inference::array(states.iter().map(|state| {
            let [effects] = &state.moments;
            state.infer(effects.means()[0], effects.variance_of_mean([1.0]), self.0)
        }))
    }
}

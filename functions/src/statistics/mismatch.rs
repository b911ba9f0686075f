//! The test for a sample ratio mismatch: Pearson's chi-square of the groups' sizes against the planned ones.

use arrow::array::ArrayRef;
use linn_common::{Error, Result};

use super::distributions::chi_square_tail;
use super::groups::{Label, Labels};
use super::inference::{Confidence, Inference};
use super::lists::Lists;
use crate::declared::{Aggregation, Reader, State, Writer};

const EVEN: [f64; 2] = [1.0, 1.0];

pub(super) struct Mismatch(pub Confidence);

#[derive(Default)]
pub(super) struct Sizes {
    /// One for each group, in the order of their labels. Empty until there is a row.
    weights: Vec<f64>,
    /// Sorted by label.
    groups: Vec<(Label<'static>, u64)>,
    labels_size: usize,
}

impl Sizes {
    fn add(&mut self, label: Label, rows: u64, weights: &[f64]) -> Result<()> {
        if self.weights.is_empty() {
            if weights.len() < 2 || !weights.iter().all(|weight| weight.is_finite() && *weight > 0.0) {
                return Err(Error::bad_value(format!(
                    "`weights` must be an array with a positive number for each group, such as [9, 1], \
                     and is {weights:?}"
                )));
            }
            self.weights = weights.to_vec();
        } else if self.weights != weights {
            return Err(Error::bad_value(format!(
                "`weights` must be the same in all rows of a test, and is both {:?} and {weights:?}",
                self.weights
            )));
        }
        match self.groups.binary_search_by(|(known, _)| known.cmp(&label)) {
            Ok(at) => self.groups[at].1 += rows,
            Err(_) if self.groups.len() == weights.len() => {
                return Err(Error::bad_value(format!(
                    "there are more groups than the {} that have a weight; \
                     give one for each, such as [1, 1, 1] for three",
                    weights.len()
                )));
            }
            Err(at) => {
                self.labels_size += label.heap_size();
                self.groups.insert(at, (label.into_owned(), rows));
            }
        }
        Ok(())
    }

    /// Of two groups, the estimate is how far the treatment's share of the rows is above its planned share.
    fn test(&self, level: Confidence) -> Inference {
        if self.groups.is_empty() || self.groups.len() < self.weights.len() {
            return Inference::UNKNOWN;
        }
        let sizes: Vec<f64> = self.groups.iter().map(|(_, rows)| *rows as f64).collect();
        let (rows, weight): (f64, f64) = (sizes.iter().sum(), self.weights.iter().sum());
        let planned: Vec<f64> = self.weights.iter().map(|own| rows * own / weight).collect();
        let statistic =
            sizes.iter().zip(&planned).map(|(size, planned)| (size - planned).powi(2) / planned).sum();
        let share = match sizes[..] {
            [control, treatment] => {
                Inference::normal((treatment - planned[1]) / rows, control * treatment / rows.powi(3), level)
            }
            _ => Inference::UNKNOWN,
        };
        Inference { statistic, p_value: chi_square_tail(statistic, sizes.len() as f64 - 1.0), ..share }
    }
}

impl State for Sizes {
    fn write(&mut self, out: &mut Writer) -> Result<()> {
        out.numbers(&self.weights);
        out.length(self.groups.len());
        for (label, rows) in &self.groups {
            label.write(out);
            out.word(*rows);
        }
        Ok(())
    }

    fn merge(&mut self, other: &mut Reader) -> Result<()> {
        let weights = other.numbers()?;
        (0..other.length()?).try_for_each(|_| self.add(Label::read(other)?, other.word()?, &weights))
    }

    fn heap_size(&self) -> usize {
        size_of_val(&self.weights[..]) + self.groups.capacity() * size_of::<(Label, u64)>() + self.labels_size
    }
}

impl Aggregation for Mismatch {
    type State = Sizes;

    fn adder(&self, arguments: &[ArrayRef]) -> impl FnMut(&mut Sizes, usize) -> Result<()> {
        let (labels, weights) = (Labels::of(&arguments[0]), arguments.get(1).map(Lists::of));
        move |sizes, row| match weights.as_ref().map_or(Some(&EVEN[..]), |weights| weights.get(row)) {
            Some(weights) => sizes.add(labels.get(row), 1, weights),
            None => Ok(()),
        }
    }

    fn finish(&self, states: &mut [Sizes]) -> Result<ArrayRef> {
        Inference::array(states.iter().map(|sizes| sizes.test(self.0)))
    }
}

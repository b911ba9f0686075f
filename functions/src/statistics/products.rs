//! The sums over rows of every product of four variables: the state of a regression.
//!
//! Robust errors weigh each row by its squared residual, which is unknown until all rows are in. But their sum
//! is a polynomial of degree four in the variables, so these sums give it in one pass. That polynomial cancels
//! heavily where the fit is good. So the variables are measured from the first row, and summed as [`Wide`].
//!
//! Variable 0 is the constant one, which makes the products of fewer variables part of the same list.

use linn_common::Result;

use super::wide::Wide;
use crate::declared::{Reader, Writer};

/// Rows wait until there are this many, so that a small group's state is no larger than its rows.
const WAITING_ROWS: usize = 32;

#[derive(Default)]
pub(super) struct Products {
    /// Rows that are not in `sums` yet, end to end and without the constant.
    waiting: Vec<f64>,
    /// What is taken from each variable. Empty while `sums` is.
    origin: Vec<f64>,
    /// In the order of [`quadruples`].
    sums: Vec<Wide>,
}

/// Every choice of four among `count` variables, each in rising order.
fn quadruples(count: usize) -> impl Iterator<Item = [usize; 4]> {
    let pairs = |count| (0..count).flat_map(|b| (0..=b).map(move |a| (a, b)));
    pairs(count).flat_map(move |(c, d)| pairs(c + 1).map(move |(a, b)| [a, b, c, d]))
}

fn position_of(mut variables: [usize; 4]) -> usize {
    variables.sort_unstable();
    let [a, b, c, d] = variables;
    a + b * (b + 1) / 2 + c * (c + 1) * (c + 2) / 6 + d * (d + 1) * (d + 2) * (d + 3) / 24
}

impl Products {
    /// Adds whole rows of `width` numbers.
    pub fn add(&mut self, rows: impl Iterator<Item = f64>, width: usize) {
        self.waiting.extend(rows);
        if self.waiting.len() >= WAITING_ROWS * width {
            self.settle(width);
        }
    }

    /// Moves the waiting rows into the sums. It must precede [`Self::sum`] and [`Self::origin`].
    pub fn settle(&mut self, width: usize) {
        if self.waiting.is_empty() {
            return;
        }
        if self.sums.is_empty() {
            self.origin = [&[0.0], &self.waiting[..width]].concat();
            self.sums = vec![Wide::default(); position_of([width; 4]) + 1];
        }
        let (mut variables, mut pairs) = (vec![Wide::from(1.0); width + 1], Vec::new());
        for row in self.waiting.chunks_exact(width) {
            pairs.clear();
            for b in 0..=width {
                if b > 0 {
                    variables[b] = (row[b - 1] - self.origin[b]).into();
                }
                pairs.extend(variables[..=b].iter().map(|a| *a * variables[b]));
            }
            // The pair (c, d) goes with each pair up to (c, c), and those come first in `pairs`.
            let (mut sums, mut pair) = (&mut self.sums[..], pairs.iter());
            for d in 0..=width {
                for (c, upper) in (0..=d).zip(&mut pair) {
                    let (these, rest) = sums.split_at_mut((c + 1) * (c + 2) / 2);
                    these.iter_mut().zip(&pairs).for_each(|(sum, lower)| *sum = *sum + *lower * *upper);
                    sums = rest;
                }
            }
        }
        self.waiting.clear();
    }

    pub fn sum(&self, variables: [usize; 4]) -> Wide {
        self.sums[position_of(variables)]
    }

    pub fn origin(&self) -> &[f64] {
        &self.origin
    }

    pub fn write(&self, out: &mut Writer) {
        out.numbers(&self.waiting);
        out.numbers(&self.origin);
        out.length(self.sums.len());
        self.sums.iter().flat_map(|sum| [sum.high, sum.low]).for_each(|part| out.number(part));
    }

    pub fn merge(&mut self, other: &mut Reader, width: usize) -> Result<()> {
        let (waiting, origin) = (other.numbers()?, other.numbers()?);
        let sums = (0..other.length()?).map(|_| Ok(Wide { high: other.number()?, low: other.number()? }));
        let sums = sums.collect::<Result<Vec<_>>>()?;
        if self.sums.is_empty() {
            (self.origin, self.sums) = (origin, sums);
        } else if !sums.is_empty() {
            let shifts =
                origin.iter().zip(&self.origin).map(|(&theirs, &ours)| Wide::from(theirs) - ours.into());
            let shifts: Vec<_> = shifts.collect();
            for (sum, variables) in self.sums.iter_mut().zip(quadruples(width + 1)) {
                *sum = *sum + shifted(&sums, &shifts, variables, 0);
            }
        }
        self.add(waiting.into_iter(), width);
        Ok(())
    }

    pub fn heap_size(&self) -> usize {
        (self.waiting.capacity() + self.origin.capacity() + 2 * self.sums.capacity()) * size_of::<f64>()
    }
}

/// The sum of the product of `variables`, where each of those from the position `from` on has its shift added.
fn shifted(sums: &[Wide], shifts: &[Wide], mut variables: [usize; 4], from: usize) -> Wide {
    let Some(&variable) = variables.get(from) else { return sums[position_of(variables)] };
    let itself = shifted(sums, shifts, variables, from + 1);
    if variable == 0 {
        return itself;
    }
    variables[from] = 0;
    itself + shifts[variable] * shifted(sums, shifts, variables, from + 1)
}

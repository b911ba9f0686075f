//! The distinct values of a sample, each with its count: all that a test of ranks or quantiles needs.

use linn_common::Result;

use super::groups::Sample;
use crate::declared::{Reader, State, Writer};

#[derive(Default)]
pub(super) struct Tally {
    /// Sorted and distinct up to where it was last compacted.
    counts: Vec<(f64, u64)>,
}

impl Tally {
    fn push(&mut self, value: f64, count: u64) {
        // The room doubles only if the distinct values need it.
        if self.counts.len() == self.counts.capacity() && self.counts.len() >= 256 {
            self.compact();
            self.counts.reserve_exact(self.counts.len());
        }
        self.counts.push((value, count));
    }

    fn compact(&mut self) {
        // The stable sort merges runs that are in order already.
        self.counts.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        self.counts.dedup_by(|(value, count), (kept, total)| {
            let is_same = value.to_bits() == kept.to_bits();
            *total += if is_same { *count } else { 0 };
            is_same
        });
    }

    /// The values in rising order. `None` if there are none, or if one is NaN.
    pub fn sorted(&mut self) -> Option<Sorted<'_>> {
        self.compact();
        let ends = [self.counts.first()?, self.counts.last()?];
        let rows = self.counts.iter().map(|(_, count)| count).sum();
        ends.iter().all(|(value, _)| !value.is_nan()).then_some(Sorted { counts: &self.counts, rows })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sorted<'a> {
    pub counts: &'a [(f64, u64)],
    pub rows: u64,
}

impl Sorted<'_> {
    /// For each value of either sample, in rising order, how often the two have it.
    pub fn beside(self, other: Self) -> impl Iterator<Item = [u64; 2]> {
        let mut rests = [self.counts, other.counts];
        std::iter::from_fn(move || {
            let least = rests.iter().filter_map(|rest| Some(rest.first()?.0)).reduce(f64::min)?;
            Some(rests.each_mut().map(|rest| match *rest {
                [(value, count), after @ ..] if *value == least => {
                    *rest = after;
                    *count
                }
                _ => 0,
            }))
        })
    }
}

impl Sample<1> for Tally {
    fn add(&mut self, [value]: [f64; 1]) -> Result<()> {
        // Adding zero turns -0 into 0.
        self.push(value + 0.0, 1);
        Ok(())
    }
}

impl State for Tally {
    fn write(&mut self, out: &mut Writer) -> Result<()> {
        self.compact();
        out.length(self.counts.len());
        for (value, count) in &self.counts {
            out.number(*value);
            out.word(*count);
        }
        Ok(())
    }

    fn merge(&mut self, other: &mut Reader) -> Result<()> {
        for _ in 0..other.length()? {
            self.push(other.number()?, other.word()?);
        }
        Ok(())
    }

    fn heap_size(&self) -> usize {
        self.counts.capacity() * size_of::<(f64, u64)>()
    }
}

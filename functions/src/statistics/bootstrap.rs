//! The difference of two groups' quantiles, with its error by the Poisson bootstrap.
//!
//! A resample holds each row a Poisson(1) number of times. That is the same as a Poisson(n) number of uniform
//! draws from the sorted rows, and the r-th least of N uniform draws is Beta(r, N - r + 1). So a resample's
//! quantile is drawn at once, whatever the number of rows, and depends on the seed but not on their order.

use std::f64::consts::TAU;

use linn_common::{Error, Result};

use super::inference::{Confidence, Inference, strictly_a_share};
use super::moments::Moments;
use super::tally::{Sorted, Tally};
use crate::declared::Constants;

const RESAMPLES: std::ops::RangeInclusive<i64> = 100..=100_000;

#[derive(Clone, Copy)]
pub(super) struct Bootstrap {
    quantile: f64,
    seed: i64,
    resamples: usize,
}

impl Bootstrap {
    pub fn of(call: &Constants) -> Result<Self> {
        let quantile = strictly_a_share("quantile", call.get("quantile")?.unwrap_or(f64::NAN))?;
        let resamples = call.get("resamples")?.unwrap_or(2000);
        if !RESAMPLES.contains(&resamples) {
            let (least, most) = RESAMPLES.into_inner();
            return Err(Error::bad_value(format!(
                "`resamples` must be from {least} to {most}, and is {resamples}"
            )));
        }
        Ok(Self { quantile, seed: call.get("seed")?.unwrap_or(0), resamples: resamples as usize })
    }

    /// The test is normal, unless rows tie at a quantile. That then moves in jumps, and a normal test would reject
    /// far too often. So the resamples' percentiles are used, which for other data would reject too seldom.
    pub fn compare(&self, samples: [&mut Tally; 2], level: Confidence) -> Inference {
        let [Some(control), Some(treatment)] = samples.map(|sample| sample.sorted().map(Population::new))
        else {
            return Inference::UNKNOWN;
        };
        // Measured from one of the values, so that interpolating rounds away nothing of a small difference.
        let origin = control.at(((control.rows - 1) as f64 * self.quantile) as u64);
        let observed = |of: &Population| interpolate(of.rows, self.quantile, |rank| of.at(rank) - origin);
        let estimate = observed(&treatment) - observed(&control);

        // With the same draws, all the tests of one query would err in the same direction.
        let mut random =
            Random::of([self.seed.cast_unsigned(), control.rows, treatment.rows, origin.to_bits()]);
        let mut drawn = |from: &Population| from.resampled_quantile(self.quantile, origin, &mut random);
        let mut gaps: Vec<f64> = (0..self.resamples).map(|_| drawn(&treatment) - drawn(&control)).collect();
        let mut moments = Moments::default();
        gaps.iter().for_each(|gap| moments.add_weighted([*gap], 1.0));
        let std_error = (moments.products[0][0] / (moments.weight - 1.0)).sqrt();
        if control.rows.min(treatment.rows) < 2 || !std_error.is_normal() {
            return Inference::only(estimate);
        }
        if !control.ties_at(self.quantile) && !treatment.ties_at(self.quantile) {
            return Inference::normal(estimate, std_error * std_error, level);
        }
        gaps.sort_unstable_by(f64::total_cmp);
        let (up_to_zero, negative) =
            (gaps.partition_point(|gap| *gap <= 0.0), gaps.partition_point(|gap| *gap < 0.0));
        let beyond = up_to_zero.min(gaps.len() - negative);
        let percentile = |share| interpolate(gaps.len() as u64, share, |rank| gaps[rank as usize]);
        Inference {
            estimate,
            std_error,
            statistic: estimate / std_error,
            p_value: (2.0 * (beyond + 1) as f64 / (gaps.len() + 1) as f64).min(1.0),
            ci_low: percentile(level.alpha / 2.0),
            ci_high: percentile(1.0 - level.alpha / 2.0),
        }
    }
}

/// The quantile of `rows` sorted values, as `percentile_cont` has it. `at` is asked for one rank, counted from
/// zero, and then perhaps for the next.
fn interpolate(rows: u64, quantile: f64, mut at: impl FnMut(u64) -> f64) -> f64 {
    let place = (rows - 1) as f64 * quantile;
    let lower = at(place as u64);
    if place.fract() == 0.0 { lower } else { lower + place.fract() * (at(place as u64 + 1) - lower) }
}

/// A sample to draw from.
struct Population<'a> {
    counts: &'a [(f64, u64)],
    rows: u64,
    /// For each distinct value, the rows up to and with it.
    ends: Vec<u64>,
    /// The least size of a resample. Sizes further from `rows` are too unlikely for a double to draw them.
    least_size: u64,
    /// The running sum of the chances of the sizes from there on, times some factor.
    size_chances: Vec<f64>,
}

impl<'a> Population<'a> {
    fn new(Sorted { counts, rows }: Sorted<'a>) -> Self {
        let running = |end: &mut u64, (_, count): &(f64, u64)| {
            *end += count;
            Some(*end)
        };
        let reach = 9 * rows.isqrt() + 20;
        let least_size = rows.saturating_sub(reach).max(1);
        let (mut chance, mut total) = (1.0, 0.0);
        let size_chances = (least_size..=rows + reach).map(|size| {
            chance *= rows as f64 / size as f64;
            total += chance;
            total
        });
        let ends = counts.iter().scan(0, running).collect();
        Self { counts, rows, ends, least_size, size_chances: size_chances.collect() }
    }

    /// The value at this rank, and how many rows have it.
    fn entry(&self, rank: u64) -> (f64, u64) {
        self.counts[self.ends.partition_point(|end| *end <= rank).min(self.counts.len() - 1)]
    }

    fn at(&self, rank: u64) -> f64 {
        self.entry(rank).0
    }

    fn ties_at(&self, quantile: f64) -> bool {
        let place = (self.rows - 1) as f64 * quantile;
        [place.floor(), place.ceil()].into_iter().any(|rank| self.entry(rank as u64).1 > 1)
    }

    fn resampled_quantile(&self, quantile: f64, origin: f64, random: &mut Random) -> f64 {
        let chance = random.uniform() * self.size_chances[self.size_chances.len() - 1];
        let size = self.least_size + self.size_chances.partition_point(|total| *total < chance) as u64;
        let mut last = None;
        interpolate(size, quantile, |rank| {
            let above = (size - rank) as f64;
            let place = match last {
                None => {
                    let below = random.gamma(rank as f64 + 1.0);
                    below / (below + random.gamma(above))
                }
                // The least of the draws that lie above the last one.
                Some(last) => last - (1.0 - last) * (random.uniform().ln() / above).exp_m1(),
            };
            last = Some(place);
            self.at((place * self.rows as f64) as u64) - origin
        })
    }
}

/// SplitMix64. It is written out because a seed must give the same result in every version.
struct Random(u64);

impl Random {
    fn of(seeds: [u64; 4]) -> Self {
        seeds.into_iter().fold(Self(0), |mut random, seed| Self(random.bits() ^ seed))
    }

    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }

    /// Above zero and below one.
    fn uniform(&mut self) -> f64 {
        ((self.bits() >> 12) as f64 + 0.5) * f64::EPSILON
    }

    /// By Marsaglia and Tsang (2000), for a shape of one or more.
    fn gamma(&mut self, shape: f64) -> f64 {
        let scale = shape - 1.0 / 3.0;
        loop {
            let normal = (-2.0 * self.uniform().ln()).sqrt() * (TAU * self.uniform()).cos();
            let cube = (1.0 + normal / (9.0 * scale).sqrt()).powi(3);
            if cube > 0.0 && self.uniform().ln() < normal * normal / 2.0 + scale * (1.0 - cube + cube.ln()) {
                return scale * cube;
            }
        }
    }
}

//! The tests that look only at the order of the values.

use super::distributions::normal_tails;
use super::inference::{Confidence, Inference};
use super::kolmogorov;
use super::moments::Moments;
use super::tally::{Sorted, Tally};

/// `None` if a sample is empty, or if all values of both are the same.
fn ordered(samples: [&mut Tally; 2]) -> Option<[Sorted<'_>; 2]> {
    let [control, treatment] = samples.map(Tally::sorted);
    let (control, treatment) = (control?, treatment?);
    control.beside(treatment).nth(1).map(|_| [control, treatment])
}

/// The statistic is the treatment's U. Its p-value is the normal one, corrected for ties and for continuity.
///
/// The estimate is the chance that a treated value is above a control's, with a tie as half. Its variance is
/// DeLong's, from the share of the other group that lies below each value.
pub(super) fn mann_whitney(samples: [&mut Tally; 2], level: Confidence) -> Inference {
    let Some([control, treatment]) = ordered(samples) else { return Inference::UNKNOWN };
    let sizes = [control.rows as f64, treatment.rows as f64];
    let (pairs, rows) = (sizes[0] * sizes[1], sizes[0] + sizes[1]);
    let (mut below, mut twice_u, mut untied) = ([0_u64; 2], 0_u128, 0.0);
    let mut placements = [Moments::<1>::default(); 2];
    for counts in control.beside(treatment) {
        twice_u += u128::from(counts[1]) * u128::from(2 * below[0] + counts[0]);
        for (own, other) in [(0, 1), (1, 0)].into_iter().filter(|(own, _)| counts[*own] > 0) {
            let share = (below[other] as f64 + counts[other] as f64 / 2.0) / sizes[other];
            placements[own].add_weighted([share], counts[own] as f64);
        }
        // This adds up to n³ less the cubes of the ties, without the cancellation where nearly all rows tie.
        let (before, tied) = ((below[0] + below[1]) as f64, (counts[0] + counts[1]) as f64);
        untied += 3.0 * before * tied * (before + tied);
        below = [below[0] + counts[0], below[1] + counts[1]];
    }
    let statistic = twice_u as f64 / 2.0;
    let excess = twice_u.abs_diff(u128::from(control.rows) * u128::from(treatment.rows)) as f64 / 2.0;
    let spread = (pairs / 12.0 * untied / (rows * (rows - 1.0))).sqrt();
    let variance = placements.iter().map(|shares| shares.variance_of_mean([1.0])).sum();
    let p_value = normal_tails((excess - 0.5).max(0.0) / spread);
    Inference { statistic, p_value, ..Inference::normal(statistic / pairs, variance, level) }
}

/// The estimate and the statistic are the largest distance between the two distribution functions.
pub(super) fn kolmogorov_smirnov(samples: [&mut Tally; 2], _: Confidence) -> Inference {
    let Some([control, treatment]) = ordered(samples) else { return Inference::UNKNOWN };
    let (m, n) = (u128::from(control.rows), u128::from(treatment.rows));
    let (mut i, mut j, mut gap) = (0, 0, 0);
    for counts in control.beside(treatment) {
        (i, j) = (i + u128::from(counts[0]), j + u128::from(counts[1]));
        gap = gap.max((i * n).abs_diff(j * m));
    }
    let statistic = gap as f64 / (m * n) as f64;
    let p_value = kolmogorov::two_sample_tail(control.rows, treatment.rows, gap);
    Inference { statistic, p_value, ..Inference::only(statistic) }
}

//! The distribution of the Kolmogorov-Smirnov distance. Each method is used where SciPy's `ks_2samp` uses it.

use std::f64::consts::{E, PI, TAU};

use statrs::function::gamma::ln_gamma;

/// The largest sample whose p-value is exact.
const EXACT_ROWS: u64 = 10_000;

/// The chance that samples of `m` and `n` rows from one distribution are `gap / (m * n)` or more apart.
pub(super) fn two_sample_tail(m: u64, n: u64, gap: u128) -> f64 {
    let tail = if gap == 0 {
        1.0
    } else if m.max(n) <= EXACT_ROWS {
        share_of_paths_that_stray(m as usize, n as usize, gap as usize)
    } else {
        let (m, n) = (m as f64, n as f64);
        one_sample_tail((m * n / (m + n)).round_ties_even(), gap as f64 / (m * n))
    };
    tail.clamp(0.0, 1.0)
}

/// Each order of the rows is a path from (0, 0) to (m, n). It strays where `|i * n - j * m|` reaches `gap`.
fn share_of_paths_that_stray(m: usize, n: usize, gap: usize) -> f64 {
    // For the current `i`: of the paths to (i, j), the share that has strayed. It is one outside the band.
    let mut strayed = vec![1.0; n + 1];
    let mut last_start = 0;
    for i in 0..=m {
        let start = (i * n).checked_sub(gap).map_or(0, |below| below / m + 1);
        let end = (i * n + gap).div_ceil(m).min(n + 1);
        strayed[last_start..start].fill(1.0);
        last_start = start;
        let mut before = 1.0;
        for (j, share) in (start..end).zip(&mut strayed[start..]) {
            let (i, j) = (i as f64, j as f64);
            *share = if i + j == 0.0 { 0.0 } else { *share * (i / (i + j)) + before * (j / (i + j)) };
            before = *share;
        }
    }
    strayed[n]
}

/// The same for one sample against its own distribution, by the regions of Simard and L'Ecuyer (2011).
fn one_sample_tail(n: f64, distance: f64) -> f64 {
    let square = n * distance * distance;
    if n * distance <= 0.5 {
        1.0
    } else if distance >= 0.5 || square > if n <= 140.0 { 4.0 } else { 2.2 } {
        2.0 * one_sided_tail(n, distance)
    } else if n <= 140.0 || (n <= 1e4 && n * distance.powf(1.5) <= 1.4) {
        1.0 - durbin_matrix(n, distance)
    } else {
        1.0 - pelz_good_series(n, distance)
    }
}

/// The logarithm of `n!` over Stirling's formula for it.
fn stirling_error(n: f64) -> f64 {
    if n < 50.0 {
        return ln_gamma(n + 1.0) - (n * n.ln() - n + (TAU * n).ln() / 2.0);
    }
    (1.0 / 12.0 - (1.0 / 360.0 - 1.0 / (1260.0 * n * n)) / (n * n)) / n
}

/// The sum of Birnbaum and Tingey, whose terms are binomial probabilities, or its limit for a huge sample.
fn one_sided_tail(n: f64, distance: f64) -> f64 {
    let reach = n * distance;
    if n > 1e6 {
        return (-(6.0 * reach + 1.0).powi(2) / (18.0 * n)).exp();
    }
    let term = |j: f64| {
        let powers = j * (reach / j).ln_1p() + (n - j) * (-reach / (n - j)).ln_1p();
        let errors = stirling_error(n) - stirling_error(j) - stirling_error(n - j);
        reach / (reach + j) * (powers + errors).exp() * (n / (TAU * j * (n - j))).sqrt()
    };
    let others = (1..).map(f64::from).take_while(|j| n - j > reach).map(term);
    (n * (-distance).ln_1p()).exp() + others.sum::<f64>()
}

/// The exact chance of a smaller distance: an entry of the `n`th power of Durbin's matrix.
fn durbin_matrix(n: f64, distance: f64) -> f64 {
    let steps = (n * distance).ceil();
    let (slack, middle) = (steps - n * distance, steps as usize - 1);
    let size = 2 * middle + 1;
    let entry = |i: usize, j: usize| {
        let jump = (i + 1 - j) as i32;
        let edges = u8::from(j == 0) + u8::from(i == size - 1);
        let corner = if edges == 2 { (2.0 * slack - 1.0).max(0.0).powi(jump) } else { 0.0 };
        // Dividing by e at each step keeps the powers in range.
        (1.0 - f64::from(edges) * slack.powi(jump) + corner) / (1..=jump).map(f64::from).product::<f64>() / E
    };
    let matrix: Vec<Vec<f64>> =
        (0..size).map(|i| (0..size.min(i + 2)).map(|j| entry(i, j)).collect()).collect();
    let mut column = vec![0.0; size];
    column[middle] = 1.0;
    for _ in 0..n as usize {
        column = matrix.iter().map(|row| row.iter().zip(&column).map(|(a, b)| a * b).sum()).collect();
    }
    column[middle] * stirling_error(n).exp() * (TAU * n).sqrt()
}

/// The chance of a smaller distance, to the fourth term of the series of Pelz and Good (1976).
fn pelz_good_series(n: f64, distance: f64) -> f64 {
    let z = n.sqrt() * distance;
    let [z2, z4, z6, z8] = [2, 4, 6, 8].map(|power| z.powi(power));
    let term = |k: f64| {
        let (half, whole) = ((PI * (k - 0.5)).powi(2), (PI * k).powi(2));
        let (at_half, at_whole) = ((-half / (2.0 * z2)).exp(), (-whole / (2.0 * z2)).exp());
        let polynomial =
            |factors: &[f64]| at_half * factors.iter().rfold(0.0, |sum, factor| sum * half + factor);
        let first = polynomial(&[-z2, 1.0]) / (6.0 * z4);
        let second = polynomial(&[6.0 * z6 + 2.0 * z4, 2.0 * z4 - 5.0 * z2, 1.0 - 2.0 * z2])
            / (72.0 * z6 * z)
            - at_whole * whole / (36.0 * z2 * z);
        let factors =
            [-30.0 * z6 - 90.0 * z8, 135.0 * z4 - 96.0 * z6, 212.0 * z4 - 60.0 * z2, 5.0 - 30.0 * z2];
        let third =
            polynomial(&factors) / (6480.0 * z8 * z2) + at_whole * whole * (3.0 * z2 - whole) / (216.0 * z6);
        at_half / z + first / n.sqrt() + second / n + third / (n * n.sqrt())
    };
    TAU.sqrt() * (1..=10).map(f64::from).map(term).sum::<f64>()
}

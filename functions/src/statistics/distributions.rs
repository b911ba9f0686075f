//! Tail probabilities and critical values, good to ten digits far into the tails. NaN goes through as NaN.

use std::f64::consts::{PI, SQRT_2};

use statrs::function::beta::checked_beta_reg;
use statrs::function::erf::{erfc, erfc_inv};
use statrs::function::gamma::{checked_gamma_ur, ln_gamma};

/// From here on the incomplete beta function loses digits, and Hill's series has all of them.
const MANY_DEGREES: f64 = 2e4;

/// The chance that a chi-square variable passes `x`.
pub(super) fn chi_square_tail(x: f64, degrees: f64) -> f64 {
    match x {
        _ if degrees == 1.0 => normal_tails(x.sqrt()),
        0.0 => 1.0,
        f64::INFINITY => 0.0,
        _ => checked_gamma_ur(degrees / 2.0, x / 2.0).unwrap_or(f64::NAN),
    }
}

/// The chance that a standard normal variable is further from zero than `z`.
pub(super) fn normal_tails(z: f64) -> f64 {
    // Between these bounds, the `erfc` of statrs has only ten digits.
    if (0.5..40.0).contains(&z.abs()) {
        return checked_gamma_ur(0.5, z * z / 2.0).unwrap_or(f64::NAN);
    }
    erfc(z.abs() / SQRT_2)
}

pub(super) fn normal_below(z: f64) -> f64 {
    if z < 0.0 { normal_tails(z) / 2.0 } else { 1.0 - normal_tails(z) / 2.0 }
}

pub(super) fn normal_density(z: f64) -> f64 {
    (-z * z / 2.0).exp() / (2.0 * PI).sqrt()
}

/// The inverse of [`normal_tails`].
pub(super) fn normal_critical(alpha: f64) -> f64 {
    let z = SQRT_2 * erfc_inv(alpha);
    z + (normal_tails(z) - alpha) / (2.0 * normal_density(z))
}

/// The chance that a Student's t variable is further from zero than `t`.
pub(super) fn student_tails(t: f64, degrees: f64) -> f64 {
    let square = t * t;
    if degrees >= MANY_DEGREES {
        // G. W. Hill, Algorithm 395, CACM 13(10). Past the cap, no double is small enough for the answer.
        let a = degrees - 0.5;
        let (b, y) = (48.0 * a * a, (a * (square / degrees).ln_1p()).clamp(0.0, 2e3));
        let series = (((-0.4 * y - 3.3) * y - 24.0) * y - 85.5) / (0.8 * y * y + 100.0 + b);
        return normal_tails(((series + y + 3.0) / b + 1.0) * y.sqrt());
    }
    let beta = |a, b, x| checked_beta_reg(a, b, x).unwrap_or(f64::NAN);
    if square < 1.0 {
        1.0 - beta(0.5, degrees / 2.0, square / (degrees + square))
    } else {
        beta(degrees / 2.0, 0.5, degrees / (degrees + square))
    }
}

/// The inverse of [`student_tails`]. That is convex, so Newton's steps rise to it from the normal's value.
pub(super) fn student_critical(alpha: f64, degrees: f64, normal_critical: f64) -> f64 {
    let n = degrees.min(1e6);
    let peak = (ln_gamma((n + 1.0) / 2.0) - ln_gamma(n / 2.0)).exp() / (n * PI).sqrt();
    let mut t = normal_critical;
    for _ in 0..200 {
        let density = peak * (-(n + 1.0) / 2.0 * (t * t / n).ln_1p()).exp();
        let step = (student_tails(t, degrees) - alpha) / (2.0 * density);
        t += step;
        if step.abs() <= 1e-8 * t {
            break;
        }
    }
    t
}

//! Numbers of about 32 digits, each the sum of two doubles (Dekker, 1971).

use std::iter::Sum;
use std::ops::{Add, Div, Mul, Sub};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Wide {
    /// The nearest double.
    pub high: f64,
    pub low: f64,
}

impl Wide {
    /// `large + small`, exactly.
    fn renormalized(large: f64, small: f64) -> Self {
        let high = large + small;
        Self { high, low: small - (high - large) }
    }
}

/// Two parts of at most 26 bits, whose products are exact.
fn split(number: f64) -> (f64, f64) {
    let scaled = number * 134_217_729.0;
    let upper = scaled - (scaled - number);
    (upper, number - upper)
}

impl From<f64> for Wide {
    fn from(high: f64) -> Self {
        Self { high, low: 0.0 }
    }
}

impl Add for Wide {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        let sum = self.high + other.high;
        let taken = sum - self.high;
        let error = (self.high - (sum - taken)) + (other.high - taken);
        Self::renormalized(sum, error + (self.low + other.low))
    }
}

impl Sub for Wide {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(Self { high: -other.high, low: -other.low })
    }
}

impl Mul for Wide {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        let ((a, b), (c, d)) = (split(self.high), split(other.high));
        let product = self.high * other.high;
        let error = ((a * c - product) + a * d + b * c) + b * d;
        Self::renormalized(product, error + (self.high * other.low + self.low * other.high))
    }
}

impl Div for Wide {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let rough = self.high / other.high;
        Self::renormalized(rough, (self - other * rough.into()).high / other.high)
    }
}

impl Sum for Wide {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::default(), Self::add)
    }
}

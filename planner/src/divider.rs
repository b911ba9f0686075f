//! Pairs the stored groups of two tables, so that their join moves no rows.
//!
//! With `bucket(12, id)` on one side and `bucket(8, id)` on the other, a key's two bucket numbers agree
//! modulo 4, so both tables can be read in four groups. Numbers truncated to widths of 100 and of 250 agree on
//! their multiple of 500. Whether that beats a shuffle is for [`crate::cost`] to say.

use arrow::datatypes::DataType;
use linn_common::Transform;

/// Whether equal keys of this type are stored alike. 0.0 and -0.0 are equal keys but different partitions.
pub(crate) fn can_be_grouped(data_type: &DataType) -> bool {
    !data_type.is_floating() && !data_type.is_nested()
}

/// A function of one key that a table's rows can be read in groups of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Divider {
    Transform(Transform),
    /// A logical bucket: a range of the key, cut from row-group bounds when the query runs. Any table can be
    /// read so and give the right rows, but only a clustered one without being read many times over.
    Range,
}

impl Divider {
    /// Whether groups of `self` can be merged into groups of `coarse`.
    pub fn refines(self, coarse: Self, key_is_number: bool) -> bool {
        self.meet(coarse, key_is_number) == Some(coarse)
    }

    /// The finest divider that both refine, if it tells any two keys apart.
    pub fn meet(self, other: Self, key_is_number: bool) -> Option<Self> {
        use Transform::*;
        let (Self::Transform(a), Self::Transform(b)) = (self, other) else {
            return (self == other).then_some(self);
        };
        let common = match (a, b) {
            _ if a == b => a,
            (Identity, other) | (other, Identity) => other,
            (Bucket(a), Bucket(b)) => Bucket(Some(gcd(a, b)).filter(|count| *count > 1)?),
            (Truncate(a), Truncate(b)) if key_is_number => Truncate(
                a.checked_div(gcd(a, b))?.checked_mul(b).filter(|width| i32::try_from(*width).is_ok())?,
            ),
            (Truncate(a), Truncate(b)) => Truncate(a.min(b)),
            (Year | Month | Day | Hour, Year | Month | Day | Hour) => a.min(b),
            _ => return None,
        };
        Some(Self::Transform(common))
    }

    /// Whether it puts an int and the equal bigint into the same group.
    pub fn ignores_width(self) -> bool {
        matches!(self, Self::Transform(Transform::Identity | Transform::Bucket(_)))
    }

    pub fn to_sql(self, column: &str) -> String {
        match self {
            Self::Transform(transform) => transform.to_sql(column),
            Self::Range => format!("ranges({column})"),
        }
    }
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use linn_common::Transform::{self, *};

    use super::Divider;

    fn meet(a: Transform, b: Transform, key_is_number: bool) -> Option<Divider> {
        Divider::Transform(a).meet(Divider::Transform(b), key_is_number)
    }

    #[test]
    fn unequal_layouts_meet_at_their_finest_common_transform() {
        assert_eq!(meet(Bucket(12), Bucket(8), true), Some(Divider::Transform(Bucket(4))));
        assert_eq!(meet(Bucket(9), Bucket(8), true), None);
        assert_eq!(meet(Truncate(100), Truncate(250), true), Some(Divider::Transform(Truncate(500))));
        assert_eq!(meet(Truncate(3), Truncate(2), false), Some(Divider::Transform(Truncate(2))));
        assert_eq!(meet(Hour, Month, false), Some(Divider::Transform(Month)));
        assert_eq!(meet(Day, Bucket(4), false), None);
        assert_eq!(Divider::Range.meet(Divider::Transform(Identity), true), None);
    }
}

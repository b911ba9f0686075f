//! The physical properties: where rows are, and in what order.

use std::rc::Rc;

use datafusion::common::ScalarValue;

use crate::algebra::{ColumnId, SortKey};
use crate::divider::Divider;

/// How rows are divided among the partitions of a stage.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Distribution {
    /// The stage has one partition.
    Single,
    /// The stage has many, and a row may be in any of them.
    Spread,
    /// Every executor has every row.
    Replicated,
    Partitioned(Rc<Partitioning>),
}

/// A row's partition is a function of its keys. Two inputs with equal schemes are *co-partitioned*: rows
/// whose keys are equal, position by position, are in the same partition.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Partitioning {
    pub scheme: Scheme,
    /// Columns, or [terms](crate::memo::Terms) over them. One may be listed twice.
    pub keys: Vec<ColumnId>,
    /// If false, a row with a NULL key may be anywhere. An equi-join can live with that, and it is all that an
    /// outer join can promise for the side that it pads; GROUP BY cannot.
    pub nulls_together: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scheme {
    /// The engine's hash of all keys.
    Hash,
    /// The way that a table is stored, with a divider for each key.
    Stored(Vec<Divider>),
    /// The hash of one key, except that rows with a `frequent` one are spread, or copied everywhere if
    /// `replicate`. Only an exchange delivers this, and only the join above it may rely on it.
    Skewed { frequent: Vec<ScalarValue>, replicate: bool },
}

impl Distribution {
    pub fn partitioned(scheme: Scheme, keys: Vec<ColumnId>, nulls_together: bool) -> Self {
        Self::Partitioned(Rc::new(Partitioning { scheme, keys, nulls_together }))
    }

    pub fn dividers(&self) -> Option<&[Divider]> {
        match self {
            Self::Partitioned(partitioning) => {
                Some(partitioning.scheme.dividers()).filter(|all| !all.is_empty())
            }
            _ => None,
        }
    }
}

impl Scheme {
    /// Empty unless the scheme is a stored one.
    pub fn dividers(&self) -> &[Divider] {
        match self {
            Self::Stored(dividers) => dividers,
            Self::Hash | Self::Skewed { .. } => &[],
        }
    }
}

impl Partitioning {
    /// The same partitioning, said of other columns. `None` if a key has no counterpart.
    pub fn translate(&self, counterpart: impl FnMut(ColumnId) -> Option<ColumnId>) -> Option<Distribution> {
        let keys = self.keys.iter().copied().map(counterpart).collect::<Option<_>>()?;
        Some(Distribution::partitioned(self.scheme.clone(), keys, self.nulls_together))
    }
}

/// What an operator asks of its input.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Required {
    pub distribution: Distribution,
    /// Within each partition.
    pub order: Vec<SortKey>,
    /// The input's own operator must deliver the distribution. An exchange asks for this, so that no exchange
    /// ever feeds another and the search cannot go round in circles.
    pub without_exchange: bool,
}

impl Required {
    pub fn new(distribution: Distribution) -> Self {
        Self { distribution, order: vec![], without_exchange: false }
    }

    pub fn ordered(self, order: Vec<SortKey>) -> Self {
        Self { order, ..self }
    }

    pub fn without_exchange(self) -> Self {
        Self { without_exchange: true, ..self }
    }
}

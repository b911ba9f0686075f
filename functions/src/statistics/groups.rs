//! Divides rows between the two groups of a test. The group with the greater label is the treatment.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use linn_common::{Error, Result};

use super::inference::{Confidence, Inference};
use crate::declared::{Aggregation, Constants, Reader, State, Writer};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Label<'a> {
    /// Booleans are 0 and 1.
    Integer(i64),
    Text(Cow<'a, str>),
}

impl<'a> Label<'a> {
    pub fn into_owned(self) -> Label<'static> {
        match self {
            Self::Integer(number) => Label::Integer(number),
            Self::Text(text) => Label::Text(text.into_owned().into()),
        }
    }

    pub fn heap_size(&self) -> usize {
        if let Self::Text(text) = self { text.len() } else { 0 }
    }

    pub fn write(&self, out: &mut Writer) {
        out.word(matches!(self, Self::Text(_)).into());
        match self {
            Self::Integer(number) => out.word(number.cast_unsigned()),
            Self::Text(text) => out.bytes(text.as_bytes()),
        }
    }

    pub fn read(from: &mut Reader<'a>) -> Result<Self> {
        Ok(match from.word()? {
            0 => Self::Integer(from.word()?.cast_signed()),
            _ => Self::Text(String::from_utf8_lossy(from.bytes()?)),
        })
    }
}

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => write!(f, "{number}"),
            Self::Text(text) => write!(f, "'{text:.60}'"),
        }
    }
}

pub(super) enum Labels<'a> {
    Booleans(&'a BooleanBuffer),
    Integers(&'a [i64]),
    Texts(&'a StringViewArray),
}

impl<'a> Labels<'a> {
    pub fn of(column: &'a ArrayRef) -> Self {
        match column.data_type() {
            DataType::Boolean => Self::Booleans(column.as_boolean().values()),
            DataType::Int64 => Self::Integers(column.as_primitive::<Int64Type>().values()),
            _ => Self::Texts(column.as_string_view()),
        }
    }

    pub fn get(&self, row: usize) -> Label<'a> {
        match self {
            Self::Booleans(labels) => Label::Integer(labels.value(row).into()),
            Self::Integers(labels) => Label::Integer(labels[row]),
            Self::Texts(labels) => Label::Text(labels.value(row).into()),
        }
    }
}

/// The first `N` arguments, which are doubles.
pub(super) fn doubles<const N: usize>(arguments: &[ArrayRef]) -> [&[f64]; N] {
    std::array::from_fn(|at| arguments[at].as_primitive::<Float64Type>().values().as_ref())
}

/// What a test keeps of one group's rows, each of `N` numbers.
pub(super) trait Sample<const N: usize>: State {
    fn add(&mut self, row: [f64; N]) -> Result<()>;
}

#[derive(Default)]
pub(super) struct Pair<S> {
    samples: [S; 2],
    /// Those of `samples`, as they were met. Booleans need none: they are the positions.
    labels: Vec<Label<'static>>,
    labels_size: usize,
}

impl<S> Pair<S> {
    #[inline]
    fn position_of(&mut self, label: Label) -> Result<usize> {
        // Groups alternate at random, so the usual case has no branch on which of the two it is.
        if let ([Label::Integer(first), Label::Integer(second)], Label::Integer(number)) =
            (&self.labels[..], &label)
            && (number == first) | (number == second)
        {
            return Ok(usize::from(number == second));
        }
        self.find_or_add(label)
    }

    fn find_or_add(&mut self, label: Label) -> Result<usize> {
        if let Some(position) = self.labels.iter().position(|known| *known == label) {
            return Ok(position);
        }
        if let [first, second] = &self.labels[..] {
            let mut all = [first, second, &label];
            all.sort();
            let [a, b, c] = all;
            return Err(Error::bad_value(format!(
                "the test compares two groups, and there is a third: it met {a}, {b} and {c}; \
                 choose two with WHERE or FILTER"
            )));
        }
        self.labels.reserve_exact(2 - self.labels.len());
        self.labels_size += size_of::<Label>() + label.heap_size();
        self.labels.push(label.into_owned());
        Ok(self.labels.len() - 1)
    }

    /// The control, then the treatment.
    fn in_order(&mut self) -> [&mut S; 2] {
        let [first, second] = &mut self.samples;
        if self.labels.is_sorted() { [first, second] } else { [second, first] }
    }
}

impl<S: State> State for Pair<S> {
    fn write(&mut self, out: &mut Writer) -> Result<()> {
        out.length(self.labels.len());
        self.labels.iter().for_each(|label| label.write(out));
        self.samples.iter_mut().try_for_each(|sample| sample.write(out))
    }

    fn merge(&mut self, other: &mut Reader) -> Result<()> {
        // Unless the labels are booleans, a sample that has none is empty, and may go anywhere.
        let mut positions = [0, 1];
        for position in positions.iter_mut().take(other.length()?) {
            *position = self.position_of(Label::read(other)?)?;
        }
        positions.into_iter().try_for_each(|position| self.samples[position].merge(other))
    }

    fn heap_size(&self) -> usize {
        self.labels_size + self.samples[0].heap_size() + self.samples[1].heap_size()
    }
}

/// A test whose arguments are `N` numbers and then the group.
pub(super) struct TwoSamples<S, F, const N: usize> {
    compare: F,
    level: Confidence,
    sample: PhantomData<S>,
}

/// `compare` is given the control, then the treatment. Either may be empty.
pub(super) fn two_samples<S: Sample<N>, F: Fn([&mut S; 2], Confidence) -> Inference, const N: usize>(
    call: &Constants,
    compare: F,
) -> Result<TwoSamples<S, F, N>> {
    Ok(TwoSamples { compare, level: Confidence::of(call)?, sample: PhantomData })
}

impl<S: Sample<N>, F, const N: usize> Aggregation for TwoSamples<S, F, N>
where
    F: Fn([&mut S; 2], Confidence) -> Inference + Send + Sync + 'static,
{
    type State = Pair<S>;

    fn adder(&self, arguments: &[ArrayRef]) -> impl FnMut(&mut Pair<S>, usize) -> Result<()> {
        let (columns, labels) = (doubles::<N>(arguments), Labels::of(&arguments[N]));
        move |pair, row| {
            let position = match labels {
                Labels::Booleans(labels) => usize::from(labels.value(row)),
                _ => pair.position_of(labels.get(row))?,
            };
            pair.samples[position].add(std::array::from_fn(|at| columns[at][row]))
        }
    }

    fn finish(&self, pairs: &mut [Pair<S>]) -> Result<ArrayRef> {
        Inference::array(pairs.iter_mut().map(|pair| (self.compare)(pair.in_order(), self.level)))
    }
}

//! Least squares in one stage or two, with an intercept and with HC1 errors.
//!
//! The variables are the constant, the value, the regressors, the instruments and the controls. The plain
//! regression is the case in which there are only controls, each of which is its own instrument.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use linn_common::{Error, Result};

use super::groups::doubles;
use super::inference::{Confidence, Inference};
use super::lists::Lists;
use super::products::Products;
use super::wide::Wide;
use crate::declared::{Aggregation, Reader, State, Writer};

/// A state, and the work for a row, grow with the fourth power of this.
const MOST_VARIABLES: usize = 20;
const CONSTANT: usize = 0;
const VALUE: usize = 1;

type Matrix = Vec<Vec<Wide>>;

fn coefficient_field() -> FieldRef {
    Arc::new(Field::new_list_field(Inference::data_type(), true))
}

/// Those of a test, for the first regressor, and then the whole fit.
fn fields() -> Fields {
    let whole = [
        Field::new("intercept", Inference::data_type(), true),
        Field::new("coefficients", DataType::List(coefficient_field()), true),
    ];
    Inference::fields().iter().cloned().chain(whole.map(Arc::new)).collect()
}

pub(super) fn data_type() -> DataType {
    DataType::Struct(fields())
}

pub(super) struct Regression {
    pub is_instrumented: bool,
    pub level: Confidence,
}

#[derive(Default)]
pub(super) struct Design {
    /// How many regressors, instruments and controls a row has. All zero until there is one.
    shape: [usize; 3],
    products: Products,
}

impl Design {
    fn width(&self) -> usize {
        1 + self.shape.iter().sum::<usize>()
    }

    fn take_shape(&mut self, shape: [usize; 3]) -> Result<()> {
        if self.shape != [0; 3] && self.shape != shape {
            return Err(Error::bad_value("an array of variables must have the same length in all rows"));
        }
        self.shape = shape;
        if self.width() - 1 > MOST_VARIABLES {
            return Err(Error::too_complex(format!("a regression takes at most {MOST_VARIABLES} variables")));
        }
        Ok(())
    }

    fn dot(&self, a: usize, b: usize) -> Wide {
        self.products.sum([CONSTANT, CONSTANT, a, b])
    }

    /// A sum of squares that rounding could leave of a variable, in the sums or in the values as they were given.
    fn noise(&self, variable: usize) -> f64 {
        let rows = self.dot(CONSTANT, CONSTANT).high;
        1e-22 * self.dot(variable, variable).high + 1e-30 * rows * self.products.origin()[variable].powi(2)
    }

    /// Solves `gram * X = right` by elimination. `None` if one of `variables` follows from those before it.
    fn solve(&self, mut gram: Matrix, variables: &[usize], mut right: Matrix) -> Option<Matrix> {
        for (at, variable) in variables.iter().enumerate() {
            let pivot = Some(gram[at][at]).filter(|pivot| pivot.high > self.noise(*variable))?;
            let factors: Vec<_> = gram.iter().map(|row| row[at]).collect();
            for matrix in [&mut gram, &mut right] {
                let unit: Vec<_> = matrix[at].iter().map(|entry| *entry / pivot).collect();
                for (row, factor) in matrix.iter_mut().zip(&factors) {
                    row.iter_mut().zip(&unit).for_each(|(entry, unit)| *entry = *entry - *factor * *unit);
                }
                matrix[at] = unit;
            }
        }
        Some(right)
    }

    /// The intercept, then the regressors and the controls. `None` if the design is singular.
    fn fit(&mut self, level: Confidence) -> Option<Vec<Inference>> {
        let width = Some(self.width()).filter(|width| *width > 1)?;
        self.products.settle(width);
        let (instruments, controls) = (2 + self.shape[0], 2 + self.shape[0] + self.shape[1]);
        let with_controls =
            |own| [CONSTANT].into_iter().chain(own).chain(controls..=width).collect::<Vec<_>>();
        let (xs, zs) = (with_controls(2..instruments), with_controls(instruments..controls));

        // Each coefficient is its row of `influence` times the instruments' dot products with the value.
        let dots = |left: &[usize], right: &[usize]| tabulate(left, right, |a, b| self.dot(*a, *b));
        let first_stage = self.solve(dots(&zs, &zs), &zs, dots(&zs, &xs))?;
        let first_stage: Matrix =
            (0..xs.len()).map(|x| first_stage.iter().map(|row| row[x]).collect()).collect();
        let fitted = tabulate(&first_stage, &dots(&xs, &zs), |a, b| inner(a, b));
        let mut influence = self.solve(fitted, &xs, first_stage)?;
        let with_value = dots(&[VALUE], &zs).concat();
        let mut estimates: Vec<_> = influence.iter().map(|row| inner(row, &with_value)).collect();

        // The residual is the sum of these variables, each times its factor.
        let terms = [&[VALUE], &xs[..]].concat();
        let negated = estimates.iter().map(|estimate| Wide::default() - *estimate);
        let factors: Vec<_> = [Wide::from(1.0)].into_iter().chain(negated).collect();
        let weighted =
            |a, b| quadratic(&tabulate(&terms, &terms, |c, d| self.products.sum([a, b, *c, *d])), &factors);
        let meat = tabulate(&zs, &zs, |a, b| weighted(*a, *b));

        // So far the intercept is that at the origin of the sums.
        let origin: Vec<Wide> = xs.iter().map(|x| self.products.origin()[*x].into()).collect();
        estimates[0] = estimates[0] + self.products.origin()[VALUE].into() - inner(&estimates, &origin);
        for z in 0..zs.len() {
            let column: Vec<_> = influence.iter().map(|row| row[z]).collect();
            influence[0][z] = column[0] - inner(&column, &origin);
        }

        let (rows, gram) = (self.dot(CONSTANT, CONSTANT).high, dots(&zs, &zs));
        let infer = |(estimate, influence): (&Wide, &Vec<Wide>)| {
            let variance = quadratic(&meat, influence).high;
            if variance <= quadratic(&gram, influence).high * self.noise(VALUE) / rows {
                return Inference::only(estimate.high);
            }
            Inference::normal(estimate.high, variance * rows / (rows - xs.len() as f64), level)
        };
        Some(estimates.iter().zip(&influence).map(infer).collect())
    }
}

fn tabulate<A, B>(rows: &[A], columns: &[B], entry: impl Fn(&A, &B) -> Wide) -> Matrix {
    rows.iter().map(|row| columns.iter().map(|column| entry(row, column)).collect()).collect()
}

fn inner(left: &[Wide], right: &[Wide]) -> Wide {
    left.iter().zip(right).map(|(left, right)| *left * *right).sum()
}

fn quadratic(matrix: &Matrix, vector: &[Wide]) -> Wide {
    matrix.iter().zip(vector).map(|(row, factor)| inner(row, vector) * *factor).sum()
}

impl State for Design {
    fn write(&mut self, out: &mut Writer) -> Result<()> {
        self.shape.iter().for_each(|count| out.length(*count));
        self.products.write(out);
        Ok(())
    }

    fn merge(&mut self, other: &mut Reader) -> Result<()> {
        let shape = [other.length()?, other.length()?, other.length()?];
        if shape != [0; 3] {
            self.take_shape(shape)?;
        }
        self.products.merge(other, self.width())
    }

    fn heap_size(&self) -> usize {
        self.products.heap_size()
    }
}

impl Aggregation for Regression {
    type State = Design;

    fn adder(&self, arguments: &[ArrayRef]) -> impl FnMut(&mut Design, usize) -> Result<()> {
        let [values] = doubles(arguments);
        let positions =
            if self.is_instrumented { [Some(1), Some(2), Some(3)] } else { [None, None, Some(1)] };
        let lists = positions.map(|position| arguments.get(position?).map(Lists::of));
        move |design, row| {
            let parts =
                lists.each_ref().map(|list| list.as_ref().map_or(Some(&[][..]), |list| list.get(row)));
            let [Some(regressors), Some(instruments), Some(controls)] = parts else { return Ok(()) };
            if (if self.is_instrumented { regressors } else { controls }).is_empty() {
                return Err(Error::bad_value("`regressors` must not be empty"));
            }
            design.take_shape([regressors.len(), instruments.len(), controls.len()])?;
            let variables = [&values[row..=row], regressors, instruments, controls];
            design.products.add(variables.into_iter().flatten().copied(), design.width());
            Ok(())
        }
    }

    fn finish(&self, designs: &mut [Design]) -> Result<ArrayRef> {
        let fits: Vec<_> = designs.iter_mut().map(|design| design.fit(self.level)).collect();
        let nth =
            |at: usize| fits.iter().map(move |fit| fit.as_ref().map_or(Inference::UNKNOWN, |fit| fit[at]));
        let slopes = fits.iter().map(|fit| fit.as_ref().map_or(&[][..], |fit| &fit[1..]));
        let coefficients = ListArray::try_new(
            coefficient_field(),
            OffsetBuffer::from_lengths(slopes.clone().map(<[_]>::len)),
            Inference::array(slopes.flatten().copied())?,
            Some(fits.iter().map(Option::is_some).collect()),
        )?;
        let mut columns = Inference::columns(&nth(1).collect::<Vec<_>>());
        columns.extend([Inference::array(nth(0))?, Arc::new(coefficients)]);
        Ok(Arc::new(StructArray::try_new(fields(), columns, None)?))
    }
}

//! Finds the one type in which values of several types meet.
//!
//! A constant gives way to a column where it can. So `day <= DATE '1998-12-01' - INTERVAL '90' DAY` compares two
//! dates, and the scan can prune by it, although the right side is a timestamp.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::type_coercion::binary::{comparison_coercion, type_union_coercion};
use linn_common::{Error, Result};

use super::binder::Binder;
use super::cast::engine_type;
use super::literal;
use super::scalar::Typed;
use crate::algebra::Expr;
use crate::sql::type_name;
use crate::sql::types::{STRING, UTC};

/// Why values must have one type.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mixing<'a> {
    Compared,
    /// They are the possible results of the named construct, so the type that they meet in shows.
    Results(&'a str),
}

/// The precision and scale of the smallest decimal that holds every value of an exact numeric type.
pub(super) fn as_decimal(data_type: &DataType) -> Option<(u8, i8)> {
    Some(match *data_type {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::Decimal128(precision, scale) => (precision, scale),
        _ => return None,
    })
}

pub(super) fn common_type(a: &DataType, b: &DataType, mixing: Mixing) -> Result<DataType> {
    use DataType::{Date32, FixedSizeBinary, Null, Timestamp, Utf8View};
    let common = match (a, b, as_decimal(a).zip(as_decimal(b))) {
        _ if a == b => Some(a.clone()),
        (Null, other, _) | (other, Null, _) => Some(other.clone()),
        (_, _, Some((a_digits, b_digits))) if a.is_integer() && b.is_integer() => {
            Some(if a_digits > b_digits { a } else { b }.clone())
        }
        (_, _, Some(((a_precision, a_scale), (b_precision, b_scale)))) => {
            let scale = a_scale.max(b_scale);
            let whole_digits = (a_precision as i8 - a_scale).max(b_precision as i8 - b_scale);
            Some(DataType::Decimal128(((whole_digits + scale) as u8).min(DECIMAL128_MAX_PRECISION), scale))
        }
        _ if a.is_numeric() && b.is_numeric() => Some(DataType::Float64),
        _ if (a.is_numeric() && b.is_temporal()) || (a.is_temporal() && b.is_numeric()) => None,
        (zoned @ Timestamp(_, Some(_)), Date32 | Timestamp(..), _)
        | (Date32 | Timestamp(..), zoned @ Timestamp(_, Some(_)), _) => Some(zoned.clone()),
        (stronger @ Timestamp(..), Date32, _) | (Date32, stronger @ Timestamp(..), _) => {
            Some(stronger.clone())
        }
        (stronger @ (Date32 | Timestamp(..) | FixedSizeBinary(16)), Utf8View, _)
        | (Utf8View, stronger @ (Date32 | Timestamp(..) | FixedSizeBinary(16)), _) => Some(stronger.clone()),
        _ if mixing == Mixing::Compared => comparison_coercion(a, b).as_ref().map(engine_type),
        _ => type_union_coercion(a, b).as_ref().map(engine_type),
    };
    common.ok_or_else(|| {
        let (a, b) = (type_name(a), type_name(b));
        Error::invalid(match mixing {
            Mixing::Compared => format!("cannot compare {a} with {b}"),
            Mixing::Results(construct) => format!("{construct} cannot mix {a} with {b}"),
        })
    })
}

/// The literal that a constant comes to. One that fails is left to fail when it runs, which may be never.
pub(super) fn folded(value: Typed) -> Typed {
    if value.value().is_some() || value.expr.any_column_refs() || value.expr.is_volatile() {
        return value;
    }
    match linn_functions::simplify(value.expr.clone(), &DFSchema::empty()) {
        Ok(Expr::Literal(constant, _)) if constant.data_type() == value.data_type => Typed::literal(constant),
        _ => value,
    }
}

impl Binder<'_> {
    /// Casts all `values` to one type, and returns that type too.
    pub fn unify(&self, mut values: Vec<Typed>, mixing: Mixing) -> Result<(Vec<Expr>, DataType)> {
        let first = values.first().map_or(DataType::Null, |value| value.data_type.clone());
        if values.iter().all(|value| value.data_type == first) {
            return Ok((values.into_iter().map(|value| value.expr).collect(), first));
        }
        if mixing == Mixing::Compared {
            values = values.into_iter().map(folded).collect();
        }
        let gives_way =
            |value: &Typed| value.is_bare || (mixing == Mixing::Compared && value.value().is_some());
        let is_text = |value: &Typed| gives_way(value) && value.text().is_some();

        let mut common = DataType::Null;
        for value in values.iter().filter(|value| !gives_way(value)) {
            common = common_type(&common, &value.data_type, mixing)?;
        }
        let is_anchored = common != DataType::Null;
        // A quoted number counts with its own digits: '1.25' must not be rounded to meet a decimal(9,1).
        if common != STRING && values.iter().any(|value| value.data_type.is_numeric()) {
            for value in values.iter_mut().filter(|value| is_text(value)) {
                *value = literal::number(value.text().unwrap_or_default().trim())?;
            }
        }
        for value in values.iter().filter(|value| gives_way(value) && !is_text(value)) {
            if !is_anchored || self.fitted(value, &common, mixing).is_none() {
                common = common_type(&common, &value.data_type, mixing)?;
            }
        }
        if common == DataType::Null {
            common = STRING;
        }
        let convert = |value: Typed| match self.fitted(&value, &common, mixing) {
            Some(fitted) => Ok(Expr::Literal(fitted, None)),
            None => Ok(self.cast(value, &common)?.expr),
        };
        Ok((values.into_iter().map(convert).collect::<Result<_>>()?, common))
    }

    fn fitted(&self, value: &Typed, to: &DataType, mixing: Mixing) -> Option<ScalarValue> {
        match value.value()? {
            // `CASE ... THEN n ELSE 1.0 END / 2` must not become an integer division.
            ScalarValue::Decimal128(..) if to.is_integer() && mixing != Mixing::Compared => None,
            ScalarValue::TimestampMicrosecond(Some(micros), Some(_)) if self.context.time_zone == UTC => {
                let local = ScalarValue::TimestampMicrosecond(Some(*micros), None);
                if local.data_type() == *to { Some(local) } else { literal::fit(&local, to) }
            }
            other => literal::fit(other, to),
        }
    }

    pub fn unify_pair(&self, left: Typed, right: Typed, mixing: Mixing) -> Result<(Expr, Expr, DataType)> {
        let (both, data_type) = self.unify(vec![left, right], mixing)?;
        let [left, right] =
            <[Expr; 2]>::try_from(both).map_err(|_| Error::internal("a pair lost a value"))?;
        Ok((left, right, data_type))
    }
}

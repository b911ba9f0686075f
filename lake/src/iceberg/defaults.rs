//! Default values, between Iceberg's literals and the engine's scalars.
//!
//! A field has two: one for the rows that are older than it, which never changes, and one for writes.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use iceberg::spec::{Literal, NestedField, PrimitiveLiteral, PrimitiveType, Type};
use linn_common::{Error, Result};

use super::types;
use crate::data::engine_type;
use crate::prune::Value;

/// The years 1 to 9999, which is what every engine can parse.
const DAYS: std::ops::RangeInclusive<i128> = -719_162..=2_932_896;
const MICROS_PER_DAY: i128 = 86_400_000_000;

/// Picks one of a field's two defaults.
type Which = fn(&NestedField) -> Option<&Literal>;

pub(super) fn for_old_rows(field: &NestedField) -> Result<Option<ScalarValue>> {
    of_field(field, |field| field.initial_default.as_ref())
}

pub(super) fn for_writes(field: &NestedField) -> Result<Option<ScalarValue>> {
    of_field(field, |field| field.write_default.as_ref())
}

fn of_field(field: &NestedField, which: Which) -> Result<Option<ScalarValue>> {
    let value = which(field).map(|literal| to_scalar(Some(literal), field, which)).transpose();
    value.map_err(|error| error.context(format!("the default of `{}`", field.name)))
}

fn to_scalar(literal: Option<&Literal>, field: &NestedField, which: Which) -> Result<ScalarValue> {
    let data_type = engine_type(types::field_to_arrow(field)?.data_type());
    let misfit = || Error::storage("it does not fit its type");
    let children = types::children(&field.field_type);
    let array = |items: Vec<Option<&Literal>>, field: &NestedField| -> Result<ArrayRef> {
        if items.is_empty() {
            return Ok(new_empty_array(&engine_type(types::field_to_arrow(field)?.data_type())));
        }
        let items = items.into_iter().map(|item| to_scalar(item, field, which));
        Ok(ScalarValue::iter_to_array(items.collect::<Result<Vec<_>>>()?)?)
    };
    Ok(match (literal, &data_type, &children[..]) {
        (None, ..) => ScalarValue::try_new_null(&data_type)?,
        (Some(Literal::Primitive(value)), ..) => {
            to_value(value).and_then(|value| value.to_scalar(&data_type)).ok_or_else(misfit)?
        }
        (Some(Literal::Struct(values)), DataType::Struct(fields), members) => {
            // A member that the struct's default leaves out has its own.
            let columns = values
                .iter()
                .zip(members)
                .map(|(value, member)| array(vec![value.or(which(member))], member));
            ScalarValue::Struct(Arc::new(StructArray::try_new(
                fields.clone(),
                columns.collect::<Result<_>>()?,
                None,
            )?))
        }
        (Some(Literal::List(items)), DataType::List(item), [element]) => {
            let values = array(items.iter().map(Option::as_ref).collect(), element)?;
            let offsets = OffsetBuffer::from_lengths([items.len()]);
            ScalarValue::List(Arc::new(ListArray::try_new(item.clone(), offsets, values, None)?))
        }
        (Some(Literal::Map(map)), DataType::Map(entries, _), [key, value]) => {
            let DataType::Struct(pair) = entries.data_type() else { return Err(misfit()) };
            let pairs: Vec<_> = map.clone().into_iter().collect();
            let (keys, values) = pairs.iter().map(|(key, value)| (Some(key), value.as_ref())).unzip();
            let columns =
                StructArray::try_new(pair.clone(), vec![array(keys, key)?, array(values, value)?], None)?;
            let offsets = OffsetBuffer::from_lengths([pairs.len()]);
            ScalarValue::Map(Arc::new(MapArray::try_new(entries.clone(), offsets, columns, None, false)?))
        }
        _ => return Err(misfit()),
    })
}

fn to_value(literal: &PrimitiveLiteral) -> Option<Value<'_>> {
    Some(match literal {
        PrimitiveLiteral::Boolean(value) => Value::Int((*value).into()),
        PrimitiveLiteral::Int(value) => Value::Int((*value).into()),
        PrimitiveLiteral::Long(value) => Value::Int((*value).into()),
        PrimitiveLiteral::Int128(value) => Value::Int(*value),
        PrimitiveLiteral::Float(value) => Value::Float(value.0.into()),
        PrimitiveLiteral::Double(value) => Value::Float(value.0),
        PrimitiveLiteral::String(text) => Value::Bytes(text.as_bytes().into()),
        PrimitiveLiteral::Binary(bytes) => Value::Bytes(bytes.into()),
        PrimitiveLiteral::UInt128(uuid) => Value::Bytes(uuid.to_be_bytes().to_vec().into()),
        PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin => return None,
    })
}

/// `value` as a default of `field`. NULL is the same as none.
pub(super) fn to_literal(value: &ScalarValue, field: &NestedField) -> Result<Option<Literal>> {
    if value.is_null() {
        return Ok(None);
    }
    let (name, data_type) = (&field.name, &field.field_type);
    let Type::Primitive(primitive) = data_type.as_ref() else {
        return Err(Error::unsupported(format!(
            "`{name}` is a list, map or struct, so its default can only be NULL"
        )));
    };
    let cast = match (primitive, value.try_as_str().flatten().map(uuid::Uuid::try_parse)) {
        (PrimitiveType::Uuid, Some(Ok(uuid))) => {
            Ok(ScalarValue::FixedSizeBinary(16, Some(uuid.as_bytes().to_vec())))
        }
        _ => value.cast_to(&types::primitive_to_arrow(primitive)?),
    };
    let literal = cast.ok().and_then(|cast| from_value(Value::from_scalar(&cast)?, primitive));
    let refusal = || {
        Error::bad_value(format!("`{value}` cannot be the default of `{name}`, whose type is {data_type}"))
    };
    literal.map(|literal| Some(Literal::Primitive(literal))).ok_or_else(refusal)
}

/// The same default for a field that has been widened to `to`.
pub(super) fn widen(literal: &Literal, to: &PrimitiveType) -> Option<Literal> {
    from_value(to_value(&literal.as_primitive_literal()?)?, to).map(Literal::Primitive)
}

/// `None` for what metadata, which is JSON, cannot hold.
fn from_value(value: Value, data_type: &PrimitiveType) -> Option<PrimitiveLiteral> {
    use PrimitiveType::*;
    Some(match (value, data_type) {
        (Value::Int(days), Date) if !DAYS.contains(&days) => return None,
        (Value::Int(micros), Timestamp | Timestamptz)
            if !DAYS.contains(&micros.div_euclid(MICROS_PER_DAY)) =>
        {
            return None;
        }
        // The library panics when it writes a fraction of a second before 1970.
        (Value::Int(micros), Timestamptz) if micros % 1_000_000 < 0 => return None,
        (Value::Int(micros), Time) if !(0..MICROS_PER_DAY).contains(&micros) => return None,
        (Value::Float(value), _) if !value.is_finite() => return None,
        (Value::Int(value), Boolean) => PrimitiveLiteral::Boolean(value != 0),
        (Value::Int(value), Int | Date) => PrimitiveLiteral::Int(value.try_into().ok()?),
        (Value::Int(value), Decimal { .. }) => PrimitiveLiteral::Int128(value),
        (Value::Int(value), _) => PrimitiveLiteral::Long(value.try_into().ok()?),
        (Value::Float(value), Float) => PrimitiveLiteral::Float((value as f32).into()),
        (Value::Float(value), _) => PrimitiveLiteral::Double(value.into()),
        (Value::Bytes(bytes), String) => PrimitiveLiteral::String(str::from_utf8(&bytes).ok()?.into()),
        (Value::Bytes(bytes), Uuid) => {
            PrimitiveLiteral::UInt128(u128::from_be_bytes(bytes[..].try_into().ok()?))
        }
        (Value::Bytes(bytes), _) => PrimitiveLiteral::Binary(bytes.into()),
    })
}

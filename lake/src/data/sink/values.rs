//! Iceberg's single-value serialization: the bytes by which other engines, too, sketch a value.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType};
use linn_common::Result;
use linn_functions::transform::decimal_bytes;

/// Calls `visit` with the bytes of each value that is not NULL, but may leave out repeats. Nested values have
/// no such bytes.
pub fn for_each_distinct(values: &ArrayRef, mut visit: impl FnMut(&[u8])) -> Result<()> {
    match (values.data_type(), values.data_type().primitive_width()) {
        (DataType::Boolean, _) => {
            values.as_boolean().iter().flatten().for_each(|value| visit(&[value.into()]))
        }
        (DataType::Decimal128(..), _) => {
            fresh(values, |value: u128| visit(decimal_bytes(&value.to_be_bytes())), |value, _| value);
        }
        (_, Some(4)) => fresh(values, |value: u32| visit(&value.to_le_bytes()), |value, _| value),
        (_, Some(8)) => fresh(values, |value: u64| visit(&value.to_le_bytes()), |value, _| value),
        (_, Some(1 | 2)) => for_each_int(values, &mut visit)?,
        (DataType::Utf8View, _) => {
            // Equal views are equal strings. The reverse holds for short ones, and those of one dictionary.
            let strings = values.as_string_view();
            fresh(values, |text: &str| visit(text.as_bytes()), |_: u128, row| strings.value(row));
        }
        (DataType::FixedSizeBinary(_), _) => values.as_fixed_size_binary().iter().flatten().for_each(visit),
        (other, _) if other.is_string() || other.is_binary() => {
            cast(values, &DataType::BinaryView)?.as_binary_view().iter().flatten().for_each(visit);
        }
        _ => {}
    }
    Ok(())
}

fn for_each_int(values: &ArrayRef, visit: &mut impl FnMut(&[u8])) -> Result<()> {
    fresh(&cast(values, &DataType::Int32)?, |value: u32| visit(&value.to_le_bytes()), |value, _| value);
    Ok(())
}

/// Visits the rows whose bits, in the array's first buffer, are not among those seen lately.
fn fresh<T: ArrowNativeType + Into<u128>, V>(
    values: &ArrayRef,
    mut visit: impl FnMut(V),
    value: impl Fn(T, usize) -> V,
) {
    const SLOTS: usize = 1024;
    let data = values.to_data();
    let bits = ScalarBuffer::<T>::new(data.buffers()[0].clone(), data.offset(), data.len());
    let mut rows = (0..bits.len()).filter(|row| data.is_valid(*row));
    let Some(first) = rows.next() else { return };
    visit(value(bits[first], first));
    let mut seen = [bits[first]; SLOTS];
    for row in rows {
        let wide: u128 = bits[row].into();
        let mixed = (wide as u64 ^ (wide >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &mut seen[(mixed >> (64 - SLOTS.ilog2())) as usize];
        if std::mem::replace(slot, bits[row]) != bits[row] {
            visit(value(bits[row], row));
        }
    }
}

//! Iceberg's single-value binary form, in which bounds and partition values are stored.

use arrow::datatypes::DataType;

use crate::prune::Value;

/// Also reads a value that was written before its column was widened. `None` if the bytes fit no such type.
pub(super) fn decode<'a>(bytes: &'a [u8], data_type: &DataType) -> Option<Value<'a>> {
    use DataType::*;
    Some(match (data_type, bytes.len()) {
        (Boolean, 1) => Value::Int((bytes != [0]).into()),
        (Int32 | Int64 | Date32, 4) => Value::Int(i32::from_le_bytes(bytes.try_into().ok()?).into()),
        (Int32 | Int64 | Time64(_) | Timestamp(..), 8) => {
            Value::Int(i64::from_le_bytes(bytes.try_into().ok()?).into())
        }
        (Float32 | Float64, 4) => Value::Float(f32::from_le_bytes(bytes.try_into().ok()?).into()),
        (Float64, 8) => Value::Float(f64::from_le_bytes(bytes.try_into().ok()?)),
        (Decimal128(..), 1..=16) => {
            let sign = i128::from(bytes[0].cast_signed());
            Value::Int(bytes[1..].iter().fold(sign, |high, byte| (high << 8) | i128::from(*byte)))
        }
        (Utf8View | Binary | FixedSizeBinary(_), _) => Value::Bytes(bytes.into()),
        _ => return None,
    })
}

pub(super) fn encode(value: &Value, data_type: &DataType) -> Vec<u8> {
    match (value, data_type) {
        (Value::Int(value), DataType::Decimal128(..)) => {
            let sign_bits = if *value < 0 { value.leading_ones() } else { value.leading_zeros() };
            value.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
        }
        (Value::Int(value), _) => value.to_le_bytes()[..data_type.primitive_width().unwrap_or(1)].to_vec(),
        (Value::Float(value), DataType::Float32) => (*value as f32).to_le_bytes().to_vec(),
        (Value::Float(value), _) => value.to_le_bytes().to_vec(),
        (Value::Bytes(bytes), _) => bytes.to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_takes_the_fewest_bytes_that_keep_its_sign() {
        let decimal = DataType::Decimal128(38, 2);
        let cases: [(i128, &[u8]); 6] =
            [(0, &[0]), (127, &[127]), (128, &[0, 128]), (-1, &[255]), (-128, &[128]), (-129, &[255, 127])];
        for (value, bytes) in cases {
            assert_eq!(encode(&Value::Int(value), &decimal), bytes);
            assert_eq!(decode(bytes, &decimal), Some(Value::Int(value)));
        }
    }

    #[test]
    fn a_bound_from_before_a_widening_keeps_its_value() {
        assert_eq!(decode(&(-7_i32).to_le_bytes(), &DataType::Int64), Some(Value::Int(-7)));
        assert_eq!(decode(&1.5_f32.to_le_bytes(), &DataType::Float64), Some(Value::Float(1.5)));
        assert_eq!(decode(&[1, 2, 3], &DataType::Int64), None);
    }
}

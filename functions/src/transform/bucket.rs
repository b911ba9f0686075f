//! The bucket transform: 32-bit Murmur3 over the bytes that the specification gives each type.

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, TimeUnit};
use linn_common::Result;

pub fn buckets(values: &ArrayRef, count: u32) -> Result<Int32Array> {
    let mut hashes = hashes(values)?;
    if count.is_power_of_two() {
        hashes.iter_mut().for_each(|hash| *hash &= (count - 1) as i32);
    } else {
        hashes.iter_mut().for_each(|hash| *hash = ((*hash & i32::MAX) as u32 % count) as i32);
    }
    Ok(Int32Array::new(hashes.into(), values.nulls().cloned()))
}

pub fn hashes(values: &ArrayRef) -> Result<Vec<i32>> {
    let hash = |bytes: &[u8]| mur3::murmurhash3_x86_32(bytes, 0) as i32;
    Ok(match values.data_type() {
        DataType::Decimal128(..) => {
            let unscaled = values.as_primitive::<Decimal128Type>().values();
            unscaled.iter().map(|value| hash(decimal_bytes(&value.to_be_bytes()))).collect()
        }
        DataType::Utf8View => values.as_string_view().bytes_iter().map(hash).collect(),
        DataType::FixedSizeBinary(_) => {
            values.as_fixed_size_binary().iter().map(|bytes| bytes.map_or(0, hash)).collect()
        }
        DataType::Utf8 | DataType::LargeUtf8 => hashes(&cast(values, &DataType::Utf8View)?)?,
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
            cast(values, &DataType::BinaryView)?.as_binary_view().bytes_iter().map(hash).collect()
        }
        integer => {
            let longs = cast(values, &DataType::Int64)?;
            let longs = longs.as_primitive::<Int64Type>().values().iter();
            // Timestamps of every precision hash as microseconds.
            match integer {
                DataType::Timestamp(TimeUnit::Second, _) => {
                    longs.map(|seconds| hash_long(seconds.wrapping_mul(1_000_000))).collect()
                }
                DataType::Timestamp(TimeUnit::Millisecond, _) => {
                    longs.map(|millis| hash_long(millis.wrapping_mul(1_000))).collect()
                }
                DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                    longs.map(|nanos| hash_long(nanos.div_euclid(1_000))).collect()
                }
                _ => longs.map(|long| hash_long(*long)).collect(),
            }
        }
    })
}

/// A decimal as Iceberg hashes and stores it: the fewest big-endian bytes that keep its value and sign.
pub fn decimal_bytes(unscaled: &[u8; 16]) -> &[u8] {
    let value = i128::from_be_bytes(*unscaled);
    let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
    &unscaled[(sign_bits as usize - 1) / 8..]
}

/// Murmur3 of eight little-endian bytes, spelled out so that a loop over it is vectorized.
#[inline]
fn hash_long(value: i64) -> i32 {
    let absorb = |state: u32, word: u32| {
        let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (state ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    };
    let state = absorb(absorb(0, value as u32), (value >> 32) as u32) ^ 8;
    let state = (state ^ (state >> 16)).wrapping_mul(0x85eb_ca6b);
    let state = (state ^ (state >> 13)).wrapping_mul(0xc2b2_ae35);
    (state ^ (state >> 16)) as i32
}

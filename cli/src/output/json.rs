//! One JSON object a line, with a key for every column.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{FieldRef, Float32Type, Float64Type, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder,
};

use super::Layout;

pub struct Json {
    keys: Vec<String>,
}

impl Json {
    /// Parsers keep one value for each key, so a second column `a` becomes `a_2`.
    pub fn new(schema: &Schema) -> Self {
        let names = || schema.fields().iter().map(|field| field.name());
        let (mut taken, mut seen): (HashSet<_>, _) = (names().cloned().collect(), HashSet::new());
        let keys = names().filter_map(|name| match seen.insert(name) {
            true => Some(name.clone()),
            false => (2_u32..).map(|n| format!("{name}_{n}")).find(|key| taken.insert(key.clone())),
        });
        Self { keys: keys.collect() }
    }
}

impl Layout for Json {
    fn batch(&mut self, batch: &RecordBatch) -> Result<String, ArrowError> {
        let builder = WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats));
        let mut writer = builder.build::<_, LineDelimited>(Vec::new());
        writer.write(&RecordBatch::try_from_iter(self.keys.iter().zip(batch.columns().iter().cloned()))?)?;
        String::from_utf8(writer.into_inner()).map_err(|error| ArrowError::JsonError(error.to_string()))
    }
}

/// JSON has no number for NaN or infinity. Arrow would write `null`, which is another value; these are strings.
#[derive(Debug)]
struct Floats;

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        _field: &'a FieldRef,
        array: &'a dyn Array,
        _options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = if let Some(doubles) = array.as_primitive_opt::<Float64Type>() {
            Box::new(FloatEncoder(doubles.values()))
        } else if let Some(floats) = array.as_primitive_opt::<Float32Type>() {
            Box::new(FloatEncoder(floats.values()))
        } else {
            return Ok(None);
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

struct FloatEncoder<'a, T>(&'a [T]);

impl<T: Copy + Into<f64> + std::fmt::Debug> Encoder for FloatEncoder<'_, T> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.0[row].into() {
            f64::INFINITY => out.extend(b"\"Infinity\""),
            f64::NEG_INFINITY => out.extend(b"\"-Infinity\""),
            value if value.is_nan() => out.extend(b"\"NaN\""),
            _ => _ = write!(out, "{:?}", self.0[row]),
        }
    }
}

//! Rows as CSV and as JSON lines, such that reading them back loses nothing.
//!
//! Arrow's CSV writer cannot tell NULL from the empty string, and its JSON writer turns NaN into null.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder, make_encoder,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use linn_common::Result;

use super::Csv;

pub(super) fn header(schema: &Schema, csv: &Csv) -> Vec<u8> {
    let mut text = Vec::new();
    for field in schema.fields() {
        push_field(&mut text, field.name().as_bytes(), csv);
        text.push(csv.delimiter);
    }
    end_row(&mut text);
    text
}

/// Lists, structs and maps are written as JSON.
pub(super) fn csv(batch: &RecordBatch, csv: &Csv) -> Result<Vec<u8>> {
    let (display, json) = (FormatOptions::new().with_display_error(false), EncoderOptions::default());
    let json = json.with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats));
    let fields = batch.schema_ref().fields();
    let mut columns = Vec::new();
    for (values, field) in batch.columns().iter().zip(fields) {
        let nested = field.data_type().is_nested().then(|| make_encoder(field, values, &json)).transpose()?;
        columns.push((values.logical_nulls(), ArrayFormatter::try_new(values, &display)?, nested));
    }
    // A row of only delimiters would pass for a blank one. Outside a text column, `""` is NULL too.
    let is_text =
        |values: &ArrayRef| values.data_type().is_string() || values.data_type() == &DataType::Binary;
    let marked = batch
        .columns()
        .iter()
        .position(|values| !is_text(values))
        .filter(|_| csv.null.is_empty() && fields.len() > 1);
    let is_null = |nulls: &Option<NullBuffer>, row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
    let (mut text, mut value, mut nested_value) = (Vec::new(), String::new(), Vec::new());
    for row in 0..batch.num_rows() {
        let marked = marked.filter(|_| columns.iter().all(|(nulls, ..)| is_null(nulls, row)));
        for (position, (nulls, formatter, nested)) in columns.iter_mut().enumerate() {
            if is_null(nulls, row) {
                text.extend(if marked == Some(position) { b"\"\"" } else { csv.null.as_bytes() });
            } else if let Some(nested) = nested {
                nested_value.clear();
                nested.encode(row, &mut nested_value);
                push_field(&mut text, &nested_value, csv);
            } else {
                value.clear();
                formatter.value(row).write(&mut value)?;
                push_field(&mut text, value.as_bytes(), csv);
            }
            text.push(csv.delimiter);
        }
        end_row(&mut text);
    }
    Ok(text)
}

fn end_row(text: &mut Vec<u8>) {
    text.pop();
    text.push(b'\n');
}

/// Other delimiters are quoted too, so that no reader has to doubt which one the file uses.
fn push_field(text: &mut Vec<u8>, value: &[u8], csv: &Csv) {
    let is_special = |byte: &u8| {
        *byte == csv.delimiter || matches!(byte, b'"' | b'\r' | b'\n' | b',' | b';' | b'|' | b'\t')
    };
    if !(value.is_empty()
        || value == csv.null.as_bytes()
        || value.starts_with(b" ")
        || value.iter().any(is_special))
    {
        return text.extend(value);
    }
    text.push(b'"');
    for piece in value.split_inclusive(|byte| *byte == b'"') {
        text.extend(piece);
        text.extend(piece.last().filter(|byte| **byte == b'"'));
    }
    text.push(b'"');
}

pub(super) fn json(batch: &RecordBatch) -> Result<Vec<u8>> {
    let builder = WriterBuilder::new().with_explicit_nulls(true).with_encoder_factory(Arc::new(Floats));
    let mut writer = builder.build::<_, LineDelimited>(Vec::new());
    writer.write(batch)?;
    writer.finish()?;
    Ok(writer.into_inner())
}

/// Writes NaN and the infinities as strings, since JSON has no such numbers.
#[derive(Debug)]
struct Floats;

impl EncoderFactory for Floats {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        values: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let is_float = matches!(values.data_type(), DataType::Float32 | DataType::Float64);
        Ok(is_float.then(|| NullableEncoder::new(Box::new(FloatEncoder(values)), values.logical_nulls())))
    }
}

struct FloatEncoder<'a>(&'a dyn Array);

impl Encoder for FloatEncoder<'_> {
    fn encode(&mut self, row: usize, text: &mut Vec<u8>) {
        let number = match self.0.as_primitive_opt::<Float32Type>() {
            Some(singles) => format!("{:?}", singles.value(row)),
            None => format!("{:?}", self.0.as_primitive::<Float64Type>().value(row)),
        };
        text.extend(
            match number.as_str() {
                "NaN" => "\"NaN\"",
                "inf" => "\"Infinity\"",
                "-inf" => "\"-Infinity\"",
                finite => finite,
            }
            .as_bytes(),
        );
    }
}

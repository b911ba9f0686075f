//! An aggregate's state, and its bytes on the way between executors. No table stores these.

use std::sync::Arc;

use arrow::array::{ArrayRef, GenericBinaryBuilder, OffsetSizeTrait};
use linn_common::{Error, Result};

/// What an aggregate knows of some rows. The default stands for no rows.
pub(crate) trait State: Default + Send + Sync + 'static {
    /// May compact the state first.
    fn write(&mut self, out: &mut Writer) -> Result<()>;

    /// Takes in the rows of a state that was written.
    fn merge(&mut self, other: &mut Reader) -> Result<()>;

    /// The bytes that it holds outside itself. This is asked for every row.
    fn heap_size(&self) -> usize {
        0
    }
}

#[derive(Default)]
pub(crate) struct Writer(pub(super) Vec<u8>);

impl Writer {
    pub fn word(&mut self, word: u64) {
        self.0.extend_from_slice(&word.to_le_bytes());
    }

    pub fn number(&mut self, number: f64) {
        self.word(number.to_bits());
    }

    pub fn length(&mut self, length: usize) {
        self.word(length as u64);
    }

    pub fn numbers(&mut self, numbers: &[f64]) {
        self.length(numbers.len());
        numbers.iter().for_each(|number| self.number(*number));
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.length(bytes.len());
        self.0.extend_from_slice(bytes);
    }
}

pub(crate) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub fn word(&mut self) -> Result<u64> {
        let (word, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*word))
    }

    pub fn number(&mut self) -> Result<f64> {
        self.word().map(f64::from_bits)
    }

    pub fn length(&mut self) -> Result<usize> {
        Ok(self.word()? as usize)
    }

    pub fn numbers(&mut self) -> Result<Vec<f64>> {
        (0..self.length()?).map(|_| self.number()).collect()
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.length()?;
        self.0.split_off(..length).ok_or_else(cut_short)
    }
}

fn cut_short() -> Error {
    Error::internal("the state of an aggregate is cut short")
}

/// A binary column, or an error where Arrow would panic because its offsets cannot count the bytes.
pub(crate) fn binary_array<Offset: OffsetSizeTrait>(
    values: impl Iterator<Item = Result<Option<Vec<u8>>>>,
) -> Result<ArrayRef> {
    let mut column = GenericBinaryBuilder::<Offset>::with_capacity(values.size_hint().0, 0);
    for value in values {
        let value = value?;
        if column.values_slice().len() + value.as_ref().map_or(0, Vec::len) > Offset::MAX_OFFSET {
            return Err(Error::resources("the binary values of one batch of rows pass 2 GiB"));
        }
        column.append_option(value);
    }
    Ok(Arc::new(column.finish()))
}

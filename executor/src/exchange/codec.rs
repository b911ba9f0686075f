//! Batches as bytes, and batches cut loose from the buffers that they no longer need.
//!
//! An encoded batch is a whole Arrow IPC stream, with its schema and dictionaries. So the same bytes can go to
//! several consumers or to disk, and be read in any order.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions, UInt64Array, make_array,
};
use arrow::buffer::Buffer;
use arrow::compute::take;
use arrow::datatypes::{ByteViewType, DataType, SchemaRef};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow::ipc::{CompressionType, MetadataVersion};
use bytes::Bytes;
use linn_common::{Error, Result};

/// Encodes a batch for [`linn_proto::cluster::Piece`].
pub fn encode_rows(batch: &RecordBatch) -> Result<Bytes> {
    encode(&compact(batch, Waste::Little)?, false)
}

pub(crate) fn encode(batch: &RecordBatch, compress: bool) -> Result<Bytes> {
    let options = IpcWriteOptions::try_new(16, false, MetadataVersion::V5)?
        .try_with_compression(compress.then_some(CompressionType::LZ4_FRAME))?;
    // IPC gives every column a validity bitmap, and takes some hundred bytes to describe it.
    let capacity = size_of(batch) + (batch.num_columns() + 1) * (batch.num_rows() / 8 + 384);
    let buffer = Vec::with_capacity(if compress { 0 } else { capacity });
    let mut writer = StreamWriter::try_new_with_options(buffer, batch.schema_ref(), options)?;
    writer.write(batch)?;
    Ok(writer.into_inner()?.into())
}

pub(crate) fn decode(bytes: Bytes) -> Result<RecordBatch> {
    let batch = StreamDecoder::new().decode(&mut Buffer::from(bytes))?;
    batch.ok_or_else(|| Error::internal("an exchange message holds no batch"))
}

/// The bytes that a batch's own rows take, with all the buffers that its views point into.
pub(crate) fn size_of(batch: &RecordBatch) -> usize {
    let size = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8View => column.len() * 16 + held_bytes(column.as_string_view()),
        DataType::BinaryView => column.len() * 16 + held_bytes(column.as_binary_view()),
        other => match other.primitive_width() {
            Some(width) => column.len() * width,
            None => {
                column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_array_memory_size())
            }
        },
    };
    batch.columns().iter().map(size).sum()
}

/// How much of a view array's buffers may be bytes that no row uses.
#[derive(Clone, Copy)]
pub(crate) enum Waste {
    /// Up to a quarter: for rows that leave the task.
    Little,
    /// Up to three quarters: for rows that are about to be copied again.
    Much,
}

/// The same rows, without the values that a slice, a filter or a `take` left behind.
pub(crate) fn compact(batch: &RecordBatch, waste: Waste) -> Result<RecordBatch> {
    let column = |column: &ArrayRef| {
        if column.data_type().is_nested() {
            // A slice of a list keeps all the elements of the whole.
            let every_row = UInt64Array::from_iter_values(0..column.len() as u64);
            compact_views(take(column, &every_row, None)?, waste)
        } else {
            compact_views(Arc::clone(column), waste)
        }
    };
    batch_of(batch.schema(), batch.columns().iter().map(column).collect::<Result<_>>()?, batch.num_rows())
}

/// A batch that keeps its row count even with no columns.
pub(super) fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

fn compact_views(array: ArrayRef, waste: Waste) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Utf8View => Ok(collected(array.as_string_view(), waste).unwrap_or(array)),
        DataType::BinaryView => Ok(collected(array.as_binary_view(), waste).unwrap_or(array)),
        other if other.is_nested() || matches!(other, DataType::Dictionary(..)) => {
            let data = array.to_data();
            let children =
                data.child_data().iter().map(|child| compact_views(make_array(child.clone()), waste));
            let children = children.map(|child| Ok(child?.to_data())).collect::<Result<_>>()?;
            Ok(make_array(data.into_builder().child_data(children).build()?))
        }
        _ => Ok(array),
    }
}

fn collected<T: ByteViewType>(array: &GenericByteViewArray<T>, waste: Waste) -> Option<ArrayRef> {
    let held = held_bytes(array);
    let least_used = match waste {
        Waste::Little => held - held / 4,
        Waste::Much => held / 4,
    };
    (held > 0 && array.total_buffer_bytes_used() < least_used).then(|| Arc::new(array.gc()) as ArrayRef)
}

fn held_bytes<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    array.data_buffers().iter().map(Buffer::len).sum()
}

#[cfg(test)]
mod tests {
    use arrow::array::{DictionaryArray, ListArray, StringViewArray, StructArray};
    use arrow::buffer::OffsetBuffer;
    use arrow::datatypes::{Field, Int8Type, Schema};

    use super::*;

    #[test]
    fn a_slice_is_sent_without_the_strings_of_the_whole() {
        let texts: ArrayRef =
            Arc::new(StringViewArray::from_iter_values((0..1000).map(|i| format!("{i:0200}"))));
        let field = Arc::new(Field::new("text", DataType::Utf8View, true));
        let lists: ArrayRef = Arc::new(ListArray::new(
            field.clone(),
            OffsetBuffer::from_lengths([1; 1000]),
            texts.clone(),
            None,
        ));
        let nested = Arc::new(Field::new("list", lists.data_type().clone(), true));
        let structs = Arc::new(StructArray::from(vec![(field, texts.clone()), (nested, lists.clone())]));
        let batch =
            RecordBatch::try_from_iter([("a", texts), ("b", lists), ("c", structs as ArrayRef)]).unwrap();

        let slice = batch.slice(500, 2);
        let bytes = encode_rows(&slice).unwrap();
        assert!(bytes.len() < 5000, "two rows took {} bytes", bytes.len());
        assert_eq!(decode(bytes).unwrap(), slice);
    }

    #[test]
    fn dictionaries_and_batches_without_columns_survive() {
        let words: DictionaryArray<Int8Type> = ["a", "b", "a"].into_iter().collect();
        let words = RecordBatch::try_from_iter([("words", Arc::new(words) as ArrayRef)]).unwrap();
        let no_columns = batch_of(Arc::new(Schema::empty()), vec![], 7).unwrap();
        for batch in [words, no_columns] {
            for compress in [false, true] {
                let bytes = encode(&compact(&batch, Waste::Little).unwrap(), compress).unwrap();
                assert_eq!(decode(bytes).unwrap(), batch);
            }
        }
    }
}

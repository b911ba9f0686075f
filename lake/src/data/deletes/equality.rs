//! Deletes by value: a row is gone if a delete file has its values in the compared fields. NULL equals NULL.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::row::{RowConverter, Rows, SortField};
use futures::TryStreamExt;
use hashbrown::{DefaultHashBuilder, HashTable};
use linn_common::{Error, Result};

use super::cache::Counted;
use crate::data::{DeleteFile, MappedField, ScanSpec, field_id};
use crate::storage::Storage;

/// One for all sets, so that a row is hashed once however many files apply.
static HASHER: LazyLock<DefaultHashBuilder> = LazyLock::new(DefaultHashBuilder::default);

/// The distinct keys of one delete file, in Arrow's row form.
#[derive(Default)]
pub(super) struct Keys {
    encoded: Vec<u8>,
    table: HashTable<Range<usize>>,
}

impl Keys {
    pub async fn read(
        storage: &Storage,
        file: &DeleteFile,
        fields: &[FieldRef],
        mapping: Vec<MappedField>,
        memory: &Counted,
    ) -> Result<Self> {
        // A field that the file lacked would read as NULL, and so delete rows that it never meant.
        let mut batches =
            super::scan(storage, file, fields.iter().map(|field| required(field)).collect(), mapping)?;
        let mut keys = Self::default();
        while let Some(batch) = batches.try_next().await? {
            encode(batch.columns())?.iter().for_each(|key| keys.insert(key.data()));
            memory.resize(keys.bytes())?;
        }
        keys.encoded.shrink_to_fit();
        Ok(keys)
    }

    pub fn bytes(&self) -> usize {
        self.encoded.capacity() + self.table.allocation_size()
    }

    fn insert(&mut self, key: &[u8]) {
        let hash = HASHER.hash_one(key);
        if !self.contains(hash, key) {
            let start = self.encoded.len();
            self.encoded.extend_from_slice(key);
            let rehash = |known: &Range<usize>| HASHER.hash_one(&self.encoded[known.clone()]);
            self.table.insert_unique(hash, start..self.encoded.len(), rehash);
        }
    }

    fn contains(&self, hash: u64, key: &[u8]) -> bool {
        self.table.find(hash, |known| self.encoded[known.clone()] == *key).is_some()
    }
}

/// For each row of `columns`, which are of the types that [`key_field`] gave, whether no set has it.
pub(super) fn in_none(columns: &[ArrayRef], sets: &[&Keys]) -> Result<BooleanBuffer> {
    let keys = encode(columns)?;
    Ok(BooleanBuffer::collect_bool(keys.num_rows(), |row| {
        let key = keys.row(row).data();
        let hash = HASHER.hash_one(key);
        !sets.iter().any(|set| set.contains(hash, key))
    }))
}

/// The column that holds a compared field, with every other member of its structs left out.
pub(super) fn key_field(spec: &ScanSpec, id: i32) -> Result<FieldRef> {
    let mut columns = spec.schema.fields().iter().chain(spec.former_columns.fields());
    columns.find_map(|column| leading_to(column, id)).ok_or_else(|| {
        Error::unsupported(format!(
            "a delete file compares field {id}, which is a list, map or struct, or in a list or map"
        ))
    })
}

fn leading_to(field: &Field, id: i32) -> Option<FieldRef> {
    let data_type = match field.data_type() {
        DataType::Struct(members) => {
            DataType::Struct([members.iter().find_map(|member| leading_to(member, id))?].into())
        }
        plain if !plain.is_nested() && field_id(field) == Some(id) => plain.clone(),
        _ => return None,
    };
    Some(Arc::new(field.clone().with_data_type(data_type).with_nullable(true)))
}

fn required(field: &Field) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(members) => {
            DataType::Struct(members.iter().map(|member| required(member)).collect())
        }
        plain => plain.clone(),
    };
    Arc::new(field.clone().with_data_type(data_type).with_nullable(false))
}

fn encode(columns: &[ArrayRef]) -> Result<Rows> {
    let leaves = columns.iter().map(leaf).collect::<Result<Vec<_>>>()?;
    let fields = leaves.iter().map(|values| SortField::new(values.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(&leaves)?)
}

/// The one value within each struct. It is NULL if any struct around it is.
fn leaf(values: &ArrayRef) -> Result<ArrayRef> {
    match values.as_struct_opt() {
        Some(parent) => Ok(nullif(&leaf(parent.column(0))?, &is_null(parent)?)?),
        None => Ok(values.clone()),
    }
}

//! As much of Avro's container format as manifests need.
//!
//! Reading follows the schema in the file's own header, and hands each field over under its Iceberg id,
//! without building generic values first. No length in a file is trusted beyond the bytes that are there.

use std::collections::HashMap;

use apache_avro::Codec;
use linn_common::{Error, Result};
use serde_json::Value as Json;
use uuid::Uuid;

const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;

/// How a value is encoded.
#[derive(Clone, Debug)]
pub(super) enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Bytes,
    /// A UUID as text, which Iceberg does not allow but some writers produce.
    UuidText,
    /// Floats too: their bytes are also their single-value form.
    Fixed(usize),
    /// Each field with its id, if it has one.
    Record(Vec<(Option<i32>, Shape)>),
    Array(Box<Shape>),
    Union(Vec<Shape>),
}

impl Shape {
    fn parse(json: &Json, named: &mut HashMap<String, Shape>) -> Option<Self> {
        if let Some(branches) = json.as_array() {
            return branches
                .iter()
                .map(|branch| Self::parse(branch, named))
                .collect::<Option<_>>()
                .map(Self::Union);
        }
        let kind = json.get("type").unwrap_or(json);
        let Some(name) = kind.as_str() else { return Self::parse(json.get("type")?, named) };
        Some(match name {
            "null" => Self::Null,
            "boolean" => Self::Boolean,
            "int" | "enum" => Self::Int,
            "long" => Self::Long,
            "float" => Self::Fixed(4),
            "double" => Self::Fixed(8),
            "string" if json["logicalType"] == "uuid" => Self::UuidText,
            "string" | "bytes" => Self::Bytes,
            "fixed" => {
                let shape = Self::Fixed(json["size"].as_u64()?.try_into().ok()?);
                named.insert(json["name"].as_str()?.to_string(), shape.clone());
                shape
            }
            "array" => Self::Array(Self::parse(json.get("items")?, named)?.into()),
            "map" => {
                let pair = vec![(None, Self::Bytes), (None, Self::parse(json.get("values")?, named)?)];
                Self::Array(Self::Record(pair).into())
            }
            "record" => {
                let fields = json["fields"].as_array()?.iter().map(|field| {
                    let id = field["field-id"].as_i64().and_then(|id| id.try_into().ok());
                    Some((id, Self::parse(field.get("type")?, named)?))
                });
                Self::Record(fields.collect::<Option<_>>()?)
            }
            other => named.get(other)?.clone(),
        })
    }

    /// The fields of a record, or of the record in an optional one.
    pub fn fields(&self) -> &[(Option<i32>, Shape)] {
        match self {
            Self::Record(fields) => fields,
            Self::Union(branches) => branches.iter().map(Self::fields).find(|f| !f.is_empty()).unwrap_or(&[]),
            _ => &[],
        }
    }

    pub fn field(&self, id: i32) -> Option<&Shape> {
        self.fields().iter().find(|(known, _)| *known == Some(id)).map(|(_, shape)| shape)
    }
}

pub(super) fn corrupt(what: &str) -> Error {
    Error::storage(format!("the file is corrupt ({what})"))
}

pub(super) struct Reader<'a> {
    pub shape: Shape,
    codec: Codec,
    sync: &'a [u8],
    blocks: Cursor<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let mut cursor = Cursor(bytes.strip_prefix(MAGIC).ok_or_else(|| corrupt("it is not Avro"))?);
        let mut header = HashMap::new();
        cursor.items(|cursor| {
            header.insert(cursor.sized()?, cursor.sized()?);
            Ok(())
        })?;
        let schema = header.get(&b"avro.schema"[..]).and_then(|json| serde_json::from_slice(json).ok());
        let shape = schema.and_then(|schema| Shape::parse(&schema, &mut HashMap::new()));
        let codec = String::from_utf8_lossy(header.get(&b"avro.codec"[..]).copied().unwrap_or(b"null"));
        Ok(Self {
            shape: shape.ok_or_else(|| corrupt("its schema cannot be read"))?,
            codec: codec
                .parse()
                .map_err(|_| Error::unsupported(format!("the codec `{codec}` is not supported")))?,
            sync: cursor.take(SYNC_BYTES)?,
            blocks: cursor,
        })
    }

    /// Calls `read` at the start of each record, which it must consume.
    pub fn each(mut self, mut read: impl FnMut(&mut Cursor, &Shape) -> Result<()>) -> Result<()> {
        while !self.blocks.0.is_empty() {
            let records = self.blocks.long()?;
            let mut block = self.blocks.sized()?.to_vec();
            // The library slices a checksum off a Snappy block without looking.
            if self.blocks.take(SYNC_BYTES)? != self.sync || (self.codec == Codec::Snappy && block.len() < 4)
            {
                return Err(corrupt("a block is broken"));
            }
            self.codec.decompress(&mut block).map_err(|error| corrupt(&error.to_string()))?;
            let mut cursor = Cursor(&block);
            for _ in 0..cursor.count(records)? {
                read(&mut cursor, &self.shape)?;
            }
            if !cursor.0.is_empty() {
                return Err(corrupt("a block is longer than its records"));
            }
        }
        Ok(())
    }
}

/// The bytes not yet read. A method that takes a shape gives `None`, or does nothing, for a null.
pub(super) struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    pub fn integer(&mut self, shape: &Shape) -> Result<Option<i64>> {
        match self.branch(shape)? {
            Shape::Null => Ok(None),
            Shape::Int | Shape::Long => self.long().map(Some),
            Shape::Boolean => Ok(Some((self.take(1)? != [0]).into())),
            _ => Err(corrupt("a number has another type")),
        }
    }

    pub fn bytes(&mut self, shape: &Shape) -> Result<Option<&'a [u8]>> {
        match self.branch(shape)? {
            Shape::Null => Ok(None),
            Shape::Bytes | Shape::UuidText => self.sized().map(Some),
            Shape::Fixed(size) => self.take(*size).map(Some),
            _ => Err(corrupt("a string has another type")),
        }
    }

    pub fn text(&mut self, shape: &Shape) -> Result<&'a str> {
        str::from_utf8(self.bytes(shape)?.unwrap_or_default()).map_err(|_| corrupt("a string is not UTF-8"))
    }

    /// A value of any primitive type, in Iceberg's single-value form.
    pub fn single_value(&mut self, shape: &Shape) -> Result<Option<Box<[u8]>>> {
        Ok(match self.branch(shape)? {
            Shape::Boolean => Some(self.take(1)?.into()),
            Shape::Int => Some(self.long()?.to_le_bytes()[..4].into()),
            Shape::Long => Some(self.long()?.to_le_bytes().into()),
            Shape::UuidText => {
                let bytes = self.sized()?;
                Some(
                    Uuid::try_parse_ascii(bytes)
                        .map_or_else(|_| bytes.into(), |uuid| uuid.into_bytes().into()),
                )
            }
            other => self.bytes(other)?.map(Box::from),
        })
    }

    /// Calls `read` at each field, which it must consume or skip.
    pub fn record(
        &mut self,
        shape: &Shape,
        mut read: impl FnMut(&mut Self, Option<i32>, &Shape) -> Result<()>,
    ) -> Result<()> {
        match self.branch(shape)? {
            Shape::Null => Ok(()),
            Shape::Record(fields) => fields.iter().try_for_each(|(id, shape)| read(self, *id, shape)),
            _ => Err(corrupt("a record has another type")),
        }
    }

    pub fn array(
        &mut self,
        shape: &Shape,
        mut read: impl FnMut(&mut Self, &Shape) -> Result<()>,
    ) -> Result<()> {
        match self.branch(shape)? {
            Shape::Null => Ok(()),
            Shape::Array(item) => self.items(|cursor| read(cursor, item)),
            _ => Err(corrupt("a list has another type")),
        }
    }

    /// Calls `read` at each value of a map whose keys are field ids.
    pub fn by_field_id(
        &mut self,
        shape: &Shape,
        mut read: impl FnMut(&mut Self, i32, &Shape) -> Result<()>,
    ) -> Result<()> {
        self.array(shape, |cursor, pair| {
            let Shape::Record(pair) = pair else { return Err(corrupt("a map has another type")) };
            let [(_, key), (_, value)] = &pair[..] else { return Err(corrupt("a map has another type")) };
            let id = cursor.integer(key)?.and_then(|id| id.try_into().ok());
            read(cursor, id.ok_or_else(|| corrupt("a field id is missing"))?, value)
        })
    }

    pub fn skip(&mut self, shape: &Shape) -> Result<()> {
        match self.branch(shape)? {
            shape @ (Shape::Boolean | Shape::Int | Shape::Long) => self.integer(shape).map(drop),
            shape @ Shape::Record(_) => self.record(shape, |cursor, _, field| cursor.skip(field)),
            shape @ Shape::Array(_) => self.array(shape, Self::skip),
            shape => self.bytes(shape).map(drop),
        }
    }

    /// The shape that the next value has, which for a union depends on the value.
    pub fn branch<'s>(&mut self, shape: &'s Shape) -> Result<&'s Shape> {
        let Shape::Union(branches) = shape else { return Ok(shape) };
        let branch = usize::try_from(self.long()?).ok().and_then(|position| branches.get(position));
        branch.ok_or_else(|| corrupt("a value has no type"))
    }

    /// Items come in counted runs. A negative count is followed by the run's size, and zero ends them.
    fn items(&mut self, mut read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = self.long()?;
            match count {
                0 => return Ok(()),
                ..0 => drop(self.long()?),
                _ => {}
            }
            for _ in 0..self.count(count.saturating_abs())? {
                read(self)?;
            }
        }
    }

    fn count(&self, count: i64) -> Result<usize> {
        usize::try_from(count)
            .ok()
            .filter(|count| *count <= self.0.len())
            .ok_or_else(|| corrupt("it ends early"))
    }

    fn sized(&mut self) -> Result<&'a [u8]> {
        let size = self.long()?;
        self.take(self.count(size)?)
    }

    fn take(&mut self, size: usize) -> Result<&'a [u8]> {
        self.0.split_off(..size).ok_or_else(|| corrupt("it ends early"))
    }

    fn long(&mut self) -> Result<i64> {
        let mut zigzag = 0_u64;
        for (position, byte) in self.0.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * position);
            if byte & 0x80 == 0 {
                self.0 = &self.0[position + 1..];
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(corrupt("it ends early"))
    }
}

/// Encoded values. The caller keeps them in step with its schema.
#[derive(Default)]
pub(super) struct Encoder(Vec<u8>);

impl Encoder {
    pub fn long(&mut self, value: i64) {
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.0.push(zigzag as u8);
    }

    pub fn boolean(&mut self, value: bool) {
        self.0.push(value.into());
    }

    pub fn fixed(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.fixed(bytes);
    }

    /// A value of the type `["null", T]`.
    pub fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.long(value.is_some().into());
        if let Some(value) = value {
            write(self, value);
        }
    }

    pub fn array<T>(&mut self, items: impl Iterator<Item = T> + Clone, mut write: impl FnMut(&mut Self, T)) {
        let count = items.clone().count();
        if count > 0 {
            self.long(count as i64);
            items.for_each(|item| write(self, item));
        }
        self.long(0);
    }

    /// A file that holds what was encoded, which is `records` values of `schema`.
    pub fn into_file(self, records: usize, schema: &Json, properties: &[(&str, String)]) -> Vec<u8> {
        let sync = Uuid::new_v4().into_bytes();
        let own = [("avro.schema", schema.to_string()), ("avro.codec", "null".to_string())];
        let mut file = Self(MAGIC.to_vec());
        file.array(own.iter().chain(properties), |file, (key, value)| {
            file.bytes(key.as_bytes());
            file.bytes(value.as_bytes());
        });
        file.fixed(&sync);
        if records > 0 {
            file.long(records as i64);
            file.bytes(&self.0);
            file.fixed(&sync);
        }
        file.0
    }
}

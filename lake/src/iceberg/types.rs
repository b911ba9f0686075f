//! Iceberg's types and transforms, to and from the engine's.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema as ArrowSchema, TimeUnit};
use iceberg::spec::{self, ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type};
use itertools::Itertools;
use linn_common::{Error, Result, Transform};

use super::invalid;
use crate::COMMENT_KEY;
use crate::data::{as_uuid, with_field_id};

/// Metadata is parsed as JSON, to a depth of 128, and each level of a type takes up to three.
const MAX_NESTING: usize = 32;

/// The schema with field ids and nullability at every level, as scans and sinks need it.
pub(super) fn to_arrow(schema: &spec::Schema) -> Result<ArrowSchema> {
    let fields = schema.as_struct().fields().iter();
    let fields =
        fields.map(|field| field_to_arrow(field).map_err(|error| error.context(column(&field.name))));
    Ok(ArrowSchema::new(fields.collect::<Result<Fields>>()?))
}

pub(super) fn field_to_arrow(field: &NestedField) -> Result<Field> {
    let data_type = match field.field_type.as_ref() {
        Type::Primitive(primitive) => primitive_to_arrow(primitive)?,
        Type::Struct(members) => DataType::Struct(
            members.fields().iter().map(|member| field_to_arrow(member)).collect::<Result<_>>()?,
        ),
        Type::List(list) => DataType::List(field_to_arrow(&list.element_field)?.into()),
        Type::Map(map) => {
            let pair = vec![field_to_arrow(&map.key_field)?, field_to_arrow(&map.value_field)?];
            DataType::Map(Field::new_struct("key_value", pair, false).into(), false)
        }
        Type::Variant(_) => return Err(unreadable("variant")),
    };
    let arrow = with_field_id(Field::new(&field.name, data_type, !field.required), field.id);
    Ok(if *field.field_type == Type::Primitive(PrimitiveType::Uuid) { as_uuid(arrow) } else { arrow })
}

pub(super) fn primitive_to_arrow(primitive: &PrimitiveType) -> Result<DataType> {
    Ok(match *primitive {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision: precision @ 1..=38, scale } if scale <= precision => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(TimeUnit::Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        PrimitiveType::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        PrimitiveType::String => DataType::Utf8View,
        PrimitiveType::Uuid => DataType::FixedSizeBinary(16),
        PrimitiveType::Fixed(size @ 1..=0xff_ffff) => DataType::FixedSizeBinary(size as i32),
        PrimitiveType::Binary => DataType::Binary,
        _ => return Err(unreadable(primitive)),
    })
}

pub(super) fn unreadable(type_name: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("linn does not read the Iceberg type `{type_name}`"))
}

/// The nearest schema that Iceberg can store, with new field ids above `last_id`.
pub(super) fn from_arrow(schema: &ArrowSchema, last_id: i32) -> Result<spec::Schema> {
    if schema.fields().is_empty() {
        return Err(Error::invalid("a table needs at least one column"));
    }
    refuse_duplicates(schema.fields())?;
    let mut nested = Numbering { last_id: last_id + schema.fields().len() as i32 };
    let columns = schema.fields().iter().zip(last_id + 1..).map(|(field, id)| nested.column(id, field, 0));
    let columns = columns.map_ok(Arc::new).collect::<Result<Vec<_>>>()?;
    spec::Schema::builder().with_fields(columns).build().map_err(invalid)
}

/// A field to add `depth` levels down. It takes its ids from above `last_id`, which is moved on.
pub(super) fn new_field(field: &Field, depth: usize, last_id: &mut i32) -> Result<NestedField> {
    let mut numbering = Numbering { last_id: *last_id + 1 };
    let stored = numbering.column(*last_id + 1, field, depth)?;
    *last_id = numbering.last_id;
    Ok(stored)
}

/// The nearest type that Iceberg can store. Its field ids mean nothing.
pub(super) fn nearest(data_type: &DataType) -> Result<Type> {
    Numbering { last_id: 0 }.convert(data_type, 0)
}

/// The fields of a struct, the element of a list, or the key and value of a map.
pub(super) fn children(data_type: &Type) -> Vec<&NestedFieldRef> {
    match data_type {
        Type::Struct(members) => members.fields().iter().collect(),
        Type::List(list) => vec![&list.element_field],
        Type::Map(map) => vec![&map.key_field, &map.value_field],
        Type::Primitive(_) | Type::Variant(_) => Vec::new(),
    }
}

/// A field and all those within it, parents first.
pub(super) fn descendants(field: &NestedField) -> Vec<&NestedField> {
    let within = children(&field.field_type).into_iter().flat_map(|child| descendants(child));
    [field].into_iter().chain(within).collect()
}

pub(super) fn is_storable(data_type: &DataType) -> bool {
    nearest(data_type).is_ok()
}

struct Numbering {
    last_id: i32,
}

impl Numbering {
    fn column(&mut self, id: i32, field: &Field, depth: usize) -> Result<NestedField> {
        let stored =
            self.convert(field.data_type(), depth).map_err(|error| error.context(column(field.name())))?;
        let mut stored = NestedField::new(id, field.name(), stored, !field.is_nullable());
        stored.doc = field.metadata().get(COMMENT_KEY).map(ToString::to_string);
        Ok(stored)
    }

    fn convert(&mut self, data_type: &DataType, depth: usize) -> Result<Type> {
        use DataType::*;
        if depth > MAX_NESTING {
            return Err(Error::too_complex(format!(
                "a type can be nested at most {MAX_NESTING} levels deep"
            )));
        }
        let primitive = match data_type {
            Boolean => PrimitiveType::Boolean,
            Int8 | Int16 | Int32 | UInt8 | UInt16 => PrimitiveType::Int,
            Int64 | UInt32 | UInt64 => PrimitiveType::Long,
            Float16 | Float32 => PrimitiveType::Float,
            Float64 => PrimitiveType::Double,
            Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale)
                if (0..=i16::from(*precision)).contains(&i16::from(*scale)) =>
            {
                PrimitiveType::Decimal { precision: (*precision).into(), scale: *scale as u32 }
            }
            Date32 | Date64 => PrimitiveType::Date,
            Time32(_) | Time64(_) => PrimitiveType::Time,
            Timestamp(_, None) => PrimitiveType::Timestamp,
            Timestamp(_, Some(_)) => PrimitiveType::Timestamptz,
            Utf8 | LargeUtf8 | Utf8View => PrimitiveType::String,
            Binary | LargeBinary | BinaryView => PrimitiveType::Binary,
            FixedSizeBinary(16) => PrimitiveType::Uuid,
            FixedSizeBinary(size @ 1..) => PrimitiveType::Fixed(*size as u64),
            Dictionary(_, values) => return self.convert(values, depth),
            List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
                return Ok(Type::List(ListType::new(self.member("element", item, false, depth)?)));
            }
            Struct(fields) if !fields.is_empty() => {
                refuse_duplicates(fields)?;
                let members =
                    fields.iter().map(|field| self.member(field.name(), field, !field.is_nullable(), depth));
                return Ok(Type::Struct(StructType::new(members.collect::<Result<_>>()?)));
            }
            Map(entries, _) => match entries.data_type() {
                Struct(pair) if pair.len() == 2 => {
                    let key = self.member("key", &pair[0], true, depth)?;
                    return Ok(Type::Map(MapType::new(key, self.member("value", &pair[1], false, depth)?)));
                }
                _ => return Err(Error::internal("a map has no keys and values")),
            },
            Null => return Err(Error::invalid("NULL has no type of its own; cast it to one")),
            Interval(_) | Duration(_) => return Err(Error::unsupported("Iceberg has no type for intervals")),
            other => return Err(Error::unsupported(format!("Iceberg has no type for {other}"))),
        };
        Ok(Type::Primitive(primitive))
    }

    fn member(&mut self, name: &str, field: &Field, required: bool, depth: usize) -> Result<NestedFieldRef> {
        self.last_id += 1;
        let id = self.last_id;
        Ok(Arc::new(NestedField::new(id, name, self.convert(field.data_type(), depth + 1)?, required)))
    }
}

/// Names that differ only in case would be ambiguous to most engines.
fn refuse_duplicates(fields: &Fields) -> Result<()> {
    match fields.iter().map(|field| field.name()).duplicates_by(|name| name.to_lowercase()).next() {
        Some(name) => Err(Error::invalid(format!("the name `{name}` is given to more than one column"))),
        None => Ok(()),
    }
}

fn column(name: &str) -> String {
    format!("column `{name}`")
}

/// `None` for `void` and for what linn does not know, neither of which says anything about a row.
pub(super) fn transform_from_iceberg(transform: spec::Transform) -> Option<Transform> {
    Some(match transform {
        spec::Transform::Identity => Transform::Identity,
        spec::Transform::Bucket(count @ 1..) => Transform::Bucket(count),
        spec::Transform::Truncate(width @ 1..) => Transform::Truncate(width),
        spec::Transform::Year => Transform::Year,
        spec::Transform::Month => Transform::Month,
        spec::Transform::Day => Transform::Day,
        spec::Transform::Hour => Transform::Hour,
        _ => return None,
    })
}

pub(super) fn transform_to_iceberg(transform: Transform) -> spec::Transform {
    match transform {
        Transform::Identity => spec::Transform::Identity,
        Transform::Bucket(count) => spec::Transform::Bucket(count),
        Transform::Truncate(width) => spec::Transform::Truncate(width),
        Transform::Year => spec::Transform::Year,
        Transform::Month => spec::Transform::Month,
        Transform::Day => spec::Transform::Day,
        Transform::Hour => spec::Transform::Hour,
    }
}

//! The form in which specs, splits and reports travel between processes of one version of linn.

use linn_common::{Error, Result};
use serde::de::Error as _;
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{ScanSpec, SinkReport, SinkSpec, Split};

macro_rules! travels_as_bytes {
    ($($message:ident),*) => {$(
        impl $message {
            pub fn to_bytes(&self) -> Result<Vec<u8>> {
                serde_json::to_vec(self).map_err(|error| {
                    Error::internal(format!("cannot encode a {}: {error}", stringify!($message)))
                })
            }

            pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
                serde_json::from_slice(bytes).map_err(|error| {
                    Error::internal(format!("cannot decode a {}: {error}", stringify!($message)))
                })
            }
        }
    )*};
}

travels_as_bytes!(ScanSpec, Split, SinkSpec, SinkReport);

/// Bytes, as a string of hexadecimal digits.
struct Hex(Vec<u8>);

impl Serialize for Hex {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let digit = |half: u8| char::from(b"0123456789abcdef"[usize::from(half)]);
        let text: String = self.0.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect();
        serializer.serialize_str(&text)
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let half = |digit: &u8| char::from(*digit).to_digit(16);
        let byte = |pair: &[u8]| Some((half(pair.first()?)? << 4 | half(pair.get(1)?)?) as u8);
        let bytes: Option<_> = String::deserialize(deserializer)?.as_bytes().chunks(2).map(byte).collect();
        bytes.map(Self).ok_or_else(|| D::Error::custom("expected hexadecimal digits"))
    }
}

pub mod bytes {
    use super::*;

    pub fn serialize<S: Serializer>(bytes: &Option<Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
        bytes.clone().map(Hex).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u8>>, D::Error> {
        Ok(Option::<Hex>::deserialize(deserializer)?.map(|hex| hex.0))
    }
}

pub mod positions {
    use roaring::RoaringTreemap;

    use super::*;

    pub fn serialize<S: Serializer>(positions: &RoaringTreemap, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(positions.serialized_size());
        positions.serialize_into(&mut bytes).map_err(S::Error::custom)?;
        Hex(bytes).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RoaringTreemap, D::Error> {
        RoaringTreemap::deserialize_from(Hex::deserialize(deserializer)?.0.as_slice())
            .map_err(D::Error::custom)
    }
}

pub mod schema {
    use arrow::datatypes::{Schema, SchemaRef};
    use datafusion_proto::protobuf;
    use prost::Message;

    use super::*;

    pub fn serialize<S: Serializer>(schema: &SchemaRef, serializer: S) -> Result<S::Ok, S::Error> {
        let message = protobuf::Schema::try_from(schema.as_ref()).map_err(S::Error::custom)?;
        Hex(message.encode_to_vec()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SchemaRef, D::Error> {
        let bytes = Hex::deserialize(deserializer)?.0;
        let message = protobuf::Schema::decode(bytes.as_slice()).map_err(D::Error::custom)?;
        Ok(Schema::try_from(&message).map_err(D::Error::custom)?.into())
    }
}

pub mod scalar {
    use datafusion::common::ScalarValue;
    use datafusion_proto::protobuf;
    use prost::Message;

    use super::*;

    pub fn serialize<S: Serializer>(value: &ScalarValue, serializer: S) -> Result<S::Ok, S::Error> {
        let message = protobuf::ScalarValue::try_from(value).map_err(S::Error::custom)?;
        Hex(message.encode_to_vec()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ScalarValue, D::Error> {
        let bytes = Hex::deserialize(deserializer)?.0;
        let message = protobuf::ScalarValue::decode(bytes.as_slice()).map_err(D::Error::custom)?;
        ScalarValue::try_from(&message).map_err(D::Error::custom)
    }
}

pub mod scalars {
    use datafusion::common::ScalarValue;

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct One(#[serde(with = "scalar")] ScalarValue);

    pub fn serialize<S: Serializer>(values: &[ScalarValue], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(values.iter().cloned().map(One))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ScalarValue>, D::Error> {
        Ok(Vec::<One>::deserialize(deserializer)?.into_iter().map(|one| one.0).collect())
    }
}

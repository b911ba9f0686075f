//! Metadata files: reading them, naming the next one, and applying updates to them.

use std::io::{Cursor, Read};

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use iceberg::TableUpdate;
use iceberg::spec::{FormatVersion, TableMetadata, TableMetadataBuilder, Type, ViewMetadata};
use linn_common::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use uuid::Uuid;

use super::{invalid, types};
use crate::catalog::{TableCommit, Versioned};
use crate::storage;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(crate) async fn read_table(location: String) -> Result<Versioned<TableMetadata>> {
    read(location).await
}

pub(crate) async fn read_view(location: String) -> Result<Versioned<ViewMetadata>> {
    read(location).await
}

async fn read<M: DeserializeOwned + Send + 'static>(location: String) -> Result<Versioned<M>> {
    let path = storage::local_path(&location)?.to_owned();
    let metadata = storage::read("the metadata file", path, |bytes| {
        let bytes = decompress(bytes)?;
        serde_json::from_slice(&bytes).map_err(|error| explain(&bytes, &error))
    });
    Ok(Versioned { metadata: metadata.await?, location })
}

fn decompress(bytes: Vec<u8>) -> Result<Vec<u8>> {
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Ok(bytes);
    }
    let mut json = Vec::new();
    let read = FileCompressionType::GZIP.convert_read(Cursor::new(bytes))?.read_to_end(&mut json);
    read.map(|_| json).map_err(|error| Error::storage(error.to_string()))
}

/// The library says only that the text fits no format version. This looks for the reason.
fn explain(bytes: &[u8], error: &serde_json::Error) -> Error {
    let Ok(json) = serde_json::from_slice::<Json>(bytes) else {
        return Error::storage(format!("it is not JSON: {error}"));
    };
    let each = |key: &str| json[key].as_array().into_iter().flatten();
    if let Some(version) = json["format-version"].as_u64().filter(|version| *version > 3) {
        Error::unsupported(format!("linn does not read Iceberg format version {version}"))
    } else if let Some(refusal) = each("schemas").chain([&json["schema"]]).find_map(refuse_type) {
        refusal
    } else if each("snapshots").any(|snapshot| snapshot.get("manifests").is_some()) {
        Error::unsupported("linn does not read snapshots that have no manifest list")
    } else {
        Error::storage(format!("it is not valid Iceberg metadata: {error}"))
    }
}

/// Defaults belong to version 3, but some writers put them into version 2.
fn refuse_type(json: &Json) -> Option<Error> {
    if let Some(name) = json.as_str() {
        return serde_json::from_value::<Type>(json.clone()).is_err().then(|| types::unreadable(name));
    }
    let fields = || json["fields"].as_array().into_iter().flatten();
    if let Some(field) = fields().find(|field| !field["initial-default"].is_null()) {
        return Some(types::unread_default(field["name"].as_str().unwrap_or_default()));
    }
    let members = fields().map(|field| &field["type"]);
    members.chain(["element", "key", "value"].iter().filter_map(|key| json.get(key))).find_map(refuse_type)
}

/// The number in a name such as `00012-uuid.metadata.json` or `v12.metadata.json`.
pub(super) fn version_number(location: &str) -> Option<u64> {
    let name = location.rsplit('/').next()?;
    name.strip_prefix('v').unwrap_or(name).split(['-', '.']).next()?.parse().ok()
}

pub(crate) fn next_location(folder: &str, previous: Option<&str>) -> String {
    let version = previous.and_then(version_number).map_or(0, |version| version.saturating_add(1));
    format!("{folder}/metadata/{version:05}-{}.metadata.json", Uuid::new_v4())
}

/// Whether the commit was prepared against a table that `base` still is.
pub(crate) fn accepts(base: Option<&Versioned<TableMetadata>>, commit: &TableCommit) -> bool {
    let base = base.map(|base| &base.metadata);
    // A commit to another branch breaks no requirement, but uses up a sequence number.
    let is_outrun = |update: &TableUpdate| match (update, base) {
        (TableUpdate::AddSnapshot { snapshot }, Some(base)) => {
            snapshot.sequence_number() <= base.last_sequence_number()
        }
        _ => false,
    };
    commit.requirements.iter().all(|requirement| requirement.check(base).is_ok())
        && !commit.updates.iter().any(is_outrun)
}

/// The metadata after `updates`. With no `base`, they must create a whole table.
pub(crate) fn apply(
    base: Option<&Versioned<TableMetadata>>,
    updates: Vec<TableUpdate>,
) -> Result<TableMetadata> {
    let builder = match base {
        Some(base) => base.metadata.clone().into_builder(Some(base.location.clone())),
        None => seed(&updates)?,
    };
    let builder = updates.into_iter().try_fold(builder, |builder, update| update.apply(builder));
    Ok(builder.and_then(TableMetadataBuilder::build).map_err(invalid)?.metadata)
}

/// The library cannot start from nothing, so it starts from the parts that the updates then add again.
fn seed(updates: &[TableUpdate]) -> Result<TableMetadataBuilder> {
    let (mut schema, mut spec, mut order) = (None, Default::default(), Default::default());
    for update in updates.iter().rev() {
        match update {
            TableUpdate::AddSchema { schema: added } => schema = Some(added.clone()),
            TableUpdate::AddSpec { spec: added } => spec = added.clone(),
            TableUpdate::AddSortOrder { sort_order } => order = sort_order.clone(),
            _ => {}
        }
    }
    let schema = schema.ok_or_else(|| Error::internal("a new table has no schema"))?;
    TableMetadataBuilder::new(schema, spec, order, String::new(), FormatVersion::V2, Default::default())
        .map_err(invalid)
}

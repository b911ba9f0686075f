//! The JSON of the REST protocol that the `iceberg` crate has no types for.

use std::collections::{BTreeMap, HashMap};

use iceberg::spec::ViewMetadata;
use linn_common::{Error, Result, Secret};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::catalog::Ident;
use crate::storage::Grants;

/// The values should all be text, but servers also send nulls and numbers.
pub(super) type Settings = HashMap<String, Json>;

/// A table or view as a server returns it, without the metadata, which is large and often known.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Loaded {
    /// A staged table has none.
    pub metadata_location: Option<String>,
    config: Option<Settings>,
    storage_credentials: Option<Vec<Credential>>,
}

#[derive(Deserialize)]
struct Credential {
    prefix: String,
    config: Settings,
}

#[derive(Deserialize)]
pub(super) struct WithMetadata {
    pub metadata: Json,
}

/// One page of namespaces, tables or views.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Page {
    namespaces: Option<Vec<Vec<String>>>,
    identifiers: Option<Vec<Named>>,
    pub next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl Loaded {
    /// Over `shared`, the settings for the whole catalog.
    pub fn grants(&self, shared: &BTreeMap<String, Secret>) -> Grants {
        let mut own = shared.clone();
        own.extend(self.config.iter().flat_map(secrets));
        let scoped = self.storage_credentials.iter().flatten();
        let scoped = scoped.map(|credential| (credential.prefix.clone(), secrets(&credential.config)));
        Grants::new([(String::new(), own)].into_iter().chain(scoped))
    }
}

impl Page {
    pub fn names(self) -> impl Iterator<Item = String> {
        let namespaces = self.namespaces.into_iter().flatten().map(|levels| levels.join("."));
        namespaces.chain(self.identifiers.into_iter().flatten().map(|named| named.name))
    }
}

pub(super) fn secrets(settings: &Settings) -> BTreeMap<String, Secret> {
    texts(settings).map(|(key, value)| (key, value.into())).collect()
}

pub(super) fn texts(settings: &Settings) -> impl Iterator<Item = (String, String)> {
    let present = settings.iter().filter(|(_, value)| !value.is_null());
    present.map(|(key, value)| (key.clone(), value.as_str().map_or_else(|| value.to_string(), String::from)))
}

pub(super) fn encode(value: impl Serialize) -> Result<Json> {
    serde_json::to_value(value).map_err(|error| Error::internal(format!("cannot encode metadata: {error}")))
}

pub(super) fn levels(namespace: &str) -> Vec<&str> {
    namespace.split('.').collect()
}

pub(super) fn identifier(ident: &Ident) -> Json {
    json!({"namespace": levels(&ident.namespace), "name": ident.name})
}

pub(super) fn new_view(ident: &Ident, view: &ViewMetadata) -> Result<Json> {
    let (schema, version) =
        (encode(view.current_schema().as_ref())?, encode(view.current_version().as_ref())?);
    Ok(
        json!({"name": ident.name, "schema": schema, "view-version": version, "properties": view.properties()}),
    )
}

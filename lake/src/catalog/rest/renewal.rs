//! Asks a catalog again for a table's storage credentials. This is all that an executor ever asks of one.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use linn_common::{Result, Secret};
use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::client::{Access, Client, Request};
use super::messages::Loaded;
use crate::storage::Grants;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Renewal {
    pub(super) access: Access,
    /// Loading a table is the one way to its credentials that every server has.
    pub(super) table_url: String,
    /// Tells apart the tables that have had one name.
    pub(super) table_location: String,
    /// For a table that may not exist yet: the URL and the body that stage it once more.
    pub(super) staging: Option<(String, String)>,
    /// What the server says of storage for all its tables.
    pub(super) shared: BTreeMap<String, Secret>,
}

impl Renewal {
    pub fn fetch(&self) -> BoxFuture<'_, Result<Grants>> {
        Box::pin(async {
            let client = Client::shared(&self.access)?;
            // `snapshots=refs` would be less to send, but Iceberg's own server fails on it if a table has statistics.
            let mut answer = client.send(Request::new(Method::GET, self.table_url.clone())).await?;
            if let Some((url, body)) = self.staging.as_ref().filter(|_| answer.status == 404) {
                let request = Request::post(url.clone(), serde_json::from_str(body).unwrap_or_default());
                answer = client.send(Request { is_repeatable: true, ..request }).await?;
            }
            Ok(answer.json::<Loaded>()?.grants(&self.shared))
        })
    }
}

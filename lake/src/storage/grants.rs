//! Credentials that a REST catalog hands out with a table, and their renewal.
//!
//! They expire, and a task can outlast them. So a handle also says where to get new ones, and each process
//! does that for itself: shortly before they expire, or when the store refuses them.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use linn_common::{Result, Secret};
use moka::sync::Cache;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::canonical;
use super::connect::Settings;
use crate::catalog::Renewal;

const RENEW_AHEAD_MS: i64 = 5 * 60_000;
/// Whatever the clocks say, the catalog is not asked more often for the sake of expiry.
const SHORTEST_USE_MS: i64 = 500;

type Properties = BTreeMap<String, Secret>;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vended {
    pub grants: Grants,
    pub renewal: Renewal,
}

/// Iceberg's storage properties, each set for the locations that start with a prefix.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grants {
    /// The shortest prefix first.
    scopes: Vec<(String, Properties)>,
    received_ms: i64,
}

impl Grants {
    /// Keeps only the properties that are about storage.
    pub fn new(scopes: impl IntoIterator<Item = (String, Properties)>) -> Self {
        let is_wanted =
            |key: &str| ["s3.", "gcs.", "adls.", "client.region"].iter().any(|p| key.starts_with(p));
        let mut scopes: Vec<_> = scopes.into_iter().collect();
        scopes.iter_mut().for_each(|(_, properties)| properties.retain(|key, _| is_wanted(key)));
        scopes.retain(|(_, properties)| !properties.is_empty());
        scopes.sort_by_key(|(prefix, _)| prefix.len());
        Self { scopes, received_ms: now_ms() }
    }

    pub fn is_empty(&self) -> bool {
        self.scopes.is_empty()
    }

    fn expires_ms(&self) -> Option<i64> {
        let all = self.scopes.iter().flat_map(|(_, properties)| properties);
        all.filter(|(key, _)| key.contains("-expires-at"))
            .filter_map(|(_, at)| at.expose().parse().ok())
            .min()
    }

    fn is_due(&self) -> bool {
        self.expires_ms().is_some_and(|expires| {
            let ahead = RENEW_AHEAD_MS.min(expires.saturating_sub(self.received_ms) / 4);
            now_ms() >= expires.saturating_sub(ahead).max(self.received_ms + SHORTEST_USE_MS)
        })
    }

    /// Credentials from the catalog replace the config's. An endpoint in the config stays, since the catalog
    /// may know the store by an address that only it can reach.
    pub(super) fn apply(&self, location: &str, settings: &mut Settings) {
        let plain = canonical(location);
        let covers = |prefix: &str| {
            let slash = if prefix.ends_with('/') { "/" } else { "" };
            location.starts_with(prefix)
                || format!("{plain}/").starts_with(&format!("{}{slash}", canonical(prefix)))
        };
        let scopes = self.scopes.iter().filter(|(prefix, _)| covers(prefix));
        let scopes: Vec<_> = scopes.map(|(_, properties)| properties).rev().collect();
        let scope_of = |key: &str| scopes.iter().copied().find(|properties| properties.contains_key(key));
        let secret = |key: &str| scope_of(key).and_then(|properties| properties.get(key)).cloned();
        let text = |key: &str| secret(key).map(String::from);
        match settings {
            Settings::S3(_, s3) => {
                if s3.endpoint.is_none() {
                    s3.endpoint = text("s3.endpoint");
                    s3.path_style = s3.path_style.or(text("s3.path-style-access").map(|flag| flag == "true"));
                }
                s3.region = text("s3.region").or(text("client.region")).or(s3.region.take());
                if let Some(keys) = scope_of("s3.access-key-id") {
                    s3.access_key_id = keys.get("s3.access-key-id").cloned();
                    s3.secret_access_key = keys.get("s3.secret-access-key").cloned();
                    s3.session_token = keys.get("s3.session-token").cloned();
                }
            }
            Settings::Gcs(_, gcs) => {
                gcs.endpoint = gcs.endpoint.take().or(text("gcs.service.host"));
                gcs.token = secret("gcs.oauth2.token").or(gcs.token.take());
            }
            Settings::Azure { account, suffix, config, .. } => {
                let names =
                    [format!("{account}.dfs.{suffix}"), format!("{account}.blob.{suffix}"), account.clone()];
                let token = names.iter().find_map(|name| secret(&format!("adls.sas-token.{name}")));
                config.sas_token = token.or(secret("adls.sas-token")).or(config.sas_token.take());
            }
        }
    }
}

impl Vended {
    /// The newest grants that this process has for the table; new ones if those are due, or are `refused`.
    pub(super) async fn current(&self, refused: Option<&Grants>) -> Result<Arc<Grants>> {
        static NEWEST: LazyLock<Cache<Renewal, Arc<Mutex<Arc<Grants>>>>> =
            LazyLock::new(|| Cache::builder().time_to_idle(Duration::from_secs(3600)).build());
        let own = || Arc::new(self.grants.clone());
        let slot = NEWEST.get_with_by_ref(&self.renewal, || Arc::new(Mutex::new(own())));
        let mut newest = slot.lock().await;
        if newest.received_ms < self.grants.received_ms && refused.is_none() {
            *newest = own();
        }
        let is_refused = refused == Some(newest.as_ref());
        if is_refused || newest.is_due() {
            match self.renewal.fetch().await {
                // The handle's own were timed by another machine's clock, and must never look newer.
                Ok(grants) => {
                    *newest =
                        Arc::new(Grants { received_ms: now_ms().max(self.grants.received_ms), ..grants });
                }
                Err(error) if !is_refused && newest.expires_ms() > Some(now_ms()) => {
                    tracing::warn!(%error, "cannot renew storage credentials yet");
                }
                Err(error) => return Err(error.context("cannot renew the credentials from the catalog")),
            }
        }
        Ok(newest.clone())
    }
}

fn now_ms() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

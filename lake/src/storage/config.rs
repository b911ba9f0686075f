//! The `[storage]` section of the config file.

use linn_common::{Error, Result, Secret};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct StorageConfig {
    s3: Option<S3>,
    gcs: Option<Gcs>,
    azure: Option<Azure>,
    /// Where the files of temporary tables go.
    pub(crate) temporary: Option<String>,
}

/// How to reach each kind of store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Clouds {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) s3: Option<S3>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) gcs: Option<Gcs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) azure: Option<Azure>,
}

/// What stands in for keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Credentials {
    /// Each process uses the identity of its machine or pod. Only then is a metadata service ever asked.
    Instance,
    /// Requests are not signed.
    Anonymous,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct S3 {
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub path_style: Option<bool>,
    pub access_key_id: Option<Secret>,
    pub secret_access_key: Option<Secret>,
    pub session_token: Option<Secret>,
    pub credentials: Option<Credentials>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Gcs {
    pub endpoint: Option<String>,
    /// The JSON text of the key.
    pub service_account_key: Option<Secret>,
    pub token: Option<Secret>,
    pub credentials: Option<Credentials>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Azure {
    pub endpoint: Option<String>,
    pub account_key: Option<Secret>,
    pub sas_token: Option<Secret>,
    pub credentials: Option<Credentials>,
}

impl StorageConfig {
    /// A section of `own` replaces the one of the same name here. AWS's variables fill what S3's leaves out.
    pub(crate) fn clouds(&self, own: &Clouds) -> Result<Clouds> {
        let mut s3 = own.s3.clone().or(self.s3.clone()).unwrap_or_default();
        s3.fill(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
        let (gcs, azure) = (own.gcs.clone().or(self.gcs.clone()), own.azure.clone().or(self.azure.clone()));
        if s3.access_key_id.is_some() != s3.secret_access_key.is_some() {
            return Err(Error::invalid(
                "[storage.s3] needs both access-key-id and secret-access-key, or neither",
            ));
        }
        check_endpoint("s3", s3.endpoint.as_deref())?;
        check_endpoint("gcs", gcs.as_ref().and_then(|gcs| gcs.endpoint.as_deref()))?;
        check_endpoint("azure", azure.as_ref().and_then(|azure| azure.endpoint.as_deref()))?;
        Ok(Clouds { s3: Some(s3).filter(|s3| *s3 != S3::default()), gcs, azure })
    }
}

impl S3 {
    fn fill(&mut self, variable: impl Fn(&str) -> Option<String>) {
        let either = |first, second| variable(first).or_else(|| variable(second));
        self.endpoint = self.endpoint.take().or_else(|| either("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"));
        self.region = self.region.take().or_else(|| either("AWS_REGION", "AWS_DEFAULT_REGION"));
        if self.credentials.is_none() && self.secret_access_key.is_none() {
            let secret = |name| variable(name).map(Secret::from);
            self.access_key_id = self.access_key_id.take().or_else(|| secret("AWS_ACCESS_KEY_ID"));
            self.secret_access_key = secret("AWS_SECRET_ACCESS_KEY");
            self.session_token = secret("AWS_SESSION_TOKEN");
        }
    }
}

/// An endpoint is shown in messages, so it may hold no secret, and a bad one is not repeated.
pub(super) fn check_endpoint(section: &str, endpoint: Option<&str>) -> Result<()> {
    let is_plain = |url: url::Url| {
        matches!(url.scheme(), "http" | "https") && !url.authority().contains('@') && url.query().is_none()
    };
    let is_valid =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic()) && text.parse().is_ok_and(is_plain);
    match endpoint.is_none_or(is_valid) {
        true => Ok(()),
        false => Err(Error::invalid(format!(
            "the endpoint for [storage.{section}] must be a URL like http://HOST:PORT, without a user or query"
        ))),
    }
}

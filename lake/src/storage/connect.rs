//! Makes the client of a bucket from its settings, once a process.
//!
//! Given no credentials, `object_store` asks the cloud's metadata service for some. Every builder here is
//! therefore given credentials, or is refused, unless the config says `credentials = "instance"`.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use linn_common::{Error, Result, Secret};
use moka::sync::Cache;
use object_store::aws::AmazonS3Builder;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};

use super::config::{Azure, Clouds, Credentials, Gcs, S3, check_endpoint};
use super::location::Bucket;
use super::use_ring;

const CACHED_CLIENTS: u64 = 256;

pub(super) trait Store: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Store for T {}

/// All that a client is made from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Settings {
    S3(String, S3),
    Gcs(String, Gcs),
    Azure { container: String, account: String, suffix: String, config: Azure },
}

impl Settings {
    pub fn of(bucket: &Bucket, clouds: &Clouds) -> Self {
        match bucket.clone() {
            Bucket::S3(name) => Self::S3(name, clouds.s3.clone().unwrap_or_default()),
            Bucket::Gcs(name) => Self::Gcs(name, clouds.gcs.clone().unwrap_or_default()),
            Bucket::Azure { container, account, suffix } => {
                Self::Azure { container, account, suffix, config: clouds.azure.clone().unwrap_or_default() }
            }
        }
    }

    /// The name of the store's section in the config.
    pub fn section(&self) -> &'static str {
        match self {
            Self::S3(..) => "s3",
            Self::Gcs(..) => "gcs",
            Self::Azure { .. } => "azure",
        }
    }

    pub fn bucket(&self) -> &str {
        match self {
            Self::S3(name, _) | Self::Gcs(name, _) | Self::Azure { container: name, .. } => name,
        }
    }

    /// `None` for the cloud's own.
    pub fn endpoint(&self) -> Option<&str> {
        match self {
            Self::S3(_, S3 { endpoint, .. })
            | Self::Gcs(_, Gcs { endpoint, .. })
            | Self::Azure { config: Azure { endpoint, .. }, .. } => {
                endpoint.as_deref().map(|url| url.trim_end_matches('/'))
            }
        }
    }

    pub fn client(&self) -> Result<Arc<dyn Store>> {
        static CLIENTS: LazyLock<Cache<Settings, Arc<dyn Store>>> = LazyLock::new(|| {
            Cache::builder().max_capacity(CACHED_CLIENTS).time_to_idle(Duration::from_secs(600)).build()
        });
        CLIENTS.try_get_with_by_ref(self, || self.build()).map_err(Arc::unwrap_or_clone)
    }

    fn build(&self) -> Result<Arc<dyn Store>> {
        check_endpoint(self.section(), self.endpoint())?;
        use_ring();
        let store: object_store::Result<Arc<dyn Store>> = match self {
            Self::S3(bucket, config) => self.s3(bucket, config)?.build().map(|store| Arc::new(store) as _),
            Self::Gcs(bucket, config) => self.gcs(bucket, config)?.build().map(|store| Arc::new(store) as _),
            Self::Azure { container, account, suffix, config } => {
                let own = format!("https://{account}.blob.{suffix}");
                let builder = self.azure(config)?.with_account(account).with_container_name(container);
                let builder = builder.with_endpoint(self.endpoint().map_or(own, String::from));
                builder.build().map(|store| Arc::new(store) as _)
            }
        };
        // The library's words may quote the key that it could not parse.
        store.map_err(|_| {
            Error::storage(format!(
                "cannot use [storage.{}]: a key is malformed, or this machine has no CA certificates",
                self.section()
            ))
        })
    }

    fn s3(&self, bucket: &str, config: &S3) -> Result<AmazonS3Builder> {
        let mut builder = match (&config.access_key_id, &config.secret_access_key, config.credentials) {
            (Some(id), Some(key), _) => {
                let builder = AmazonS3Builder::new().with_access_key_id(header(id)?);
                let builder = builder.with_secret_access_key(key.expose());
                match &config.session_token {
                    Some(token) => builder.with_token(header(token)?),
                    None => builder,
                }
            }
            (.., Some(Credentials::Instance)) => AmazonS3Builder::from_env(),
            (.., Some(Credentials::Anonymous)) => AmazonS3Builder::new()
                .with_access_key_id("")
                .with_secret_access_key("")
                .with_skip_signature(true),
            _ => return Err(self.lacks("access-key-id and secret-access-key")),
        };
        // A certificate for *.s3.amazonaws.com does not cover a bucket with a dot in its name.
        let is_path_style = config.path_style.unwrap_or(config.endpoint.is_some() || bucket.contains('.'));
        if let Some(endpoint) = self.endpoint() {
            builder = builder.with_endpoint(match is_path_style {
                true => endpoint.to_string(),
                false => endpoint.replacen("://", &format!("://{bucket}."), 1),
            });
        }
        if let Some(region) = &config.region {
            if !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
                return Err(Error::invalid(format!("`{region}` is not the name of a region")));
            }
            builder = builder.with_region(region);
        }
        let builder = builder.with_bucket_name(bucket).with_virtual_hosted_style_request(!is_path_style);
        Ok(builder.with_client_options(self.options()).with_retry(retries()))
    }

    fn gcs(&self, bucket: &str, config: &Gcs) -> Result<GoogleCloudStorageBuilder> {
        let builder = GoogleCloudStorageBuilder::new();
        let builder = match (&config.token, &config.service_account_key, config.credentials) {
            (Some(token), ..) => builder.with_bearer_token(header(token)?),
            (_, Some(key), _) => builder.with_service_account_key(key.expose()),
            (.., Some(Credentials::Instance)) => GoogleCloudStorageBuilder::from_env(),
            (.., Some(Credentials::Anonymous)) => builder.with_bearer_token("").with_skip_signature(true),
            _ => return Err(self.lacks("service-account-key")),
        };
        let builder =
            builder.with_bucket_name(bucket).with_client_options(self.options()).with_retry(retries());
        Ok(match self.endpoint() {
            Some(endpoint) => builder.with_base_url(endpoint),
            None => builder,
        })
    }

    fn azure(&self, config: &Azure) -> Result<MicrosoftAzureBuilder> {
        let builder = MicrosoftAzureBuilder::new();
        let builder = match (&config.sas_token, &config.account_key, config.credentials) {
            (Some(token), ..) => builder.with_config(AzureConfigKey::SasKey, token.expose()),
            (_, Some(key), _) => builder.with_access_key(key.expose()),
            (.., Some(Credentials::Instance)) => MicrosoftAzureBuilder::from_env(),
            (.., Some(Credentials::Anonymous)) => {
                builder.with_bearer_token_authorization("").with_skip_signature(true)
            }
            _ => return Err(self.lacks("account-key or sas-token")),
        };
        Ok(builder.with_client_options(self.options()).with_retry(retries()))
    }

    fn options(&self) -> ClientOptions {
        let is_plain = self.endpoint().is_some_and(|endpoint| endpoint.starts_with("http://"));
        // Loading the system's certificates is most of the cost of a client. A key of GCS and an instance's
        // identity are traded for tokens elsewhere, perhaps over TLS.
        let needs_no_tls = is_plain && matches!(self, Self::S3(_, S3 { access_key_id: Some(_), .. }));
        ClientOptions::new()
            .with_allow_http(is_plain)
            .with_no_system_certificates(needs_no_tls)
            .with_timeout(Duration::from_secs(120))
            .with_read_timeout(Duration::from_secs(30))
    }

    fn lacks(&self, keys: &str) -> Error {
        Error::storage(format!(
            "there are no credentials for it; under [storage.{}] set {keys}, or credentials = \"instance\" or \
             \"anonymous\"",
            self.section()
        ))
    }
}

/// The library panics on a credential that cannot be sent in a header.
fn header(secret: &Secret) -> Result<&str> {
    match secret.expose().bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(secret.expose()),
        false => {
            Err(Error::invalid("a storage credential has a space, a line break or a character beyond ASCII"))
        }
    }
}

fn retries() -> RetryConfig {
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_secs(4),
        base: 3.,
    };
    RetryConfig { backoff, max_retries: 8, retry_timeout: Duration::from_secs(60) }
}

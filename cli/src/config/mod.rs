//! The config file, whose keys are the flags' names, and the defaults that apply when it too is silent.

mod file;
mod processes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use linn_common::{Bytes, Period, Secret};
use linn_coordinator::{AdmissionConfig, ClusterOptions, CoordinatorOptions, User};
use linn_executor::{Tls, TlsFiles};
use linn_lake::{CatalogConfig, StorageConfig};
use serde::Deserialize;

use crate::arguments::{Engine, Process, Service, Trust};
use crate::failure::Failure;
use crate::logs::LogFormat;
use crate::output::Format;
pub use processes::{Processes, Share};

/// A missing file or variable under one of these fails only the commands that use it. So an executor can share
/// its coordinator's config without being given the catalog's password.
const RESOLVED_ON_USE: [&str; 5] = ["secret", "password", "users", "catalogs", "storage"];
/// Whoever holds a token can test guesses at the secret offline.
const SHORTEST_SECRET: usize = 16;

/// One file can serve all commands: each reads the keys that it has flags for.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    threads: Option<NonZeroUsize>,
    memory: Option<Bytes>,
    spill_dir: Option<PathBuf>,
    spill_limit: Option<Bytes>,
    cache_dir: Option<PathBuf>,
    cache_limit: Option<Bytes>,
    warehouse: Option<PathBuf>,
    executors: Option<u8>,
    pub format: Option<Format>,
    pub url: Option<String>,
    pub user: Option<String>,
    password: Option<Secret>,
    pub listen: Option<String>,
    pub http: Option<String>,
    #[serde(alias = "allow_path", deserialize_with = "one_or_many")]
    pub allow_path: Vec<String>,
    #[serde(alias = "session_timeout")]
    pub session_timeout: Option<Period>,
    pub token_lifetime: Option<Period>,
    pub insecure: Option<bool>,
    #[serde(deserialize_with = "one_or_many")]
    pub coordinator: Vec<String>,
    pub advertise: Option<String>,
    pub drain_timeout: Option<Period>,
    pub log_format: Option<LogFormat>,
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
    tls_ca: Option<PathBuf>,
    tls_name: Option<String>,
    secret: Option<Secret>,
    users: BTreeMap<String, User>,
    catalogs: BTreeMap<String, CatalogConfig>,
    storage: StorageConfig,
    admission: AdmissionConfig,
    /// The config file, and those that it takes values from.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
    #[serde(skip)]
    unresolved: Vec<(String, String)>,
}

/// How the processes of one cluster reach and recognise each other.
#[derive(Default)]
pub struct Link {
    /// Empty if any executor may join.
    pub secret: Secret,
    pub tls: Tls,
    /// What `tls` was made from.
    pub files: TlsFiles,
}

impl Config {
    /// Reads the file that `--config` names, if any.
    pub fn load(flags: &Process) -> Result<Self, Failure> {
        let Some(path) = &flags.config else { return Ok(Self::default()) };
        let text = std::fs::read_to_string(path);
        Self::parse(
            path,
            &text.map_err(|error| Failure::Usage(format!("cannot read {}: {error}", path.display())))?,
        )
    }

    /// Relative paths start at the file's own folder.
    pub fn parse(path: &Path, text: &str) -> Result<Self, Failure> {
        let file::Parsed { value, mut files, unresolved } =
            file::parse(path, text).map_err(Failure::Usage)?;
        if let Some((_, cause)) = unresolved.iter().find(|(key, _)| !RESOLVED_ON_USE.contains(&key.as_str()))
        {
            return Err(Failure::Usage(cause.clone()));
        }
        files.push(path.to_owned());
        let mut config = Self { files, unresolved, ..value };
        let folder = path.parent().unwrap_or(Path::new(""));
        let Self { warehouse, spill_dir, cache_dir, tls_cert, tls_key, tls_ca, .. } = &mut config;
        for path in [warehouse, spill_dir, cache_dir, tls_cert, tls_key, tls_ca].into_iter().flatten() {
            if !path.to_string_lossy().contains("://") {
                *path = folder.join(&path);
            }
        }
        for root in config.allow_path.iter_mut().filter(|root| !root.contains("://")) {
            *root = folder.join(&root).to_string_lossy().into_owned();
        }
        Ok(config)
    }

    fn require(&self, key: &str) -> Result<(), Failure> {
        let missing = self.unresolved.iter().find(|(unresolved, _)| unresolved == key);
        missing.map_or(Ok(()), |(_, cause)| Err(Failure::Usage(cause.clone())))
    }

    pub fn executors(&self, flags: &Engine) -> usize {
        flags.executors.or(self.executors).unwrap_or(0).into()
    }

    /// The options of a coordinator that has no users and reaches every path.
    pub fn coordinator(&self, flags: &Engine) -> Result<CoordinatorOptions, Failure> {
        self.require("catalogs").and(self.require("storage"))?;
        let warehouse = flags.warehouse.clone().or_else(|| self.warehouse.clone());
        let warehouse = warehouse.unwrap_or_else(|| "warehouse".into());
        if warehouse.to_string_lossy().contains("://") {
            let advice = "set `warehouse` under [catalogs.lake] to keep tables in object storage";
            return Err(Failure::Usage(format!("--warehouse takes a local folder; {advice}")));
        }
        Ok(CoordinatorOptions {
            warehouse,
            catalogs: self.catalogs.clone(),
            storage: self.storage.clone(),
            cluster: ClusterOptions { admission: self.admission.clone(), ..ClusterOptions::default() },
            ..CoordinatorOptions::default()
        })
    }

    pub fn users(&self) -> Result<BTreeMap<String, User>, Failure> {
        self.require("users").map(|()| self.users.clone())
    }

    pub fn password(&self) -> Result<Option<Secret>, Failure> {
        self.secret_in("LINN_PASSWORD", "password", self.password.as_ref())
    }

    /// Secrets have no flags, since anybody on the machine can read a process's arguments.
    fn secret_in(&self, variable: &str, key: &str, own: Option<&Secret>) -> Result<Option<Secret>, Failure> {
        match std::env::var(variable) {
            Ok(text) if !text.is_empty() => Ok(Some(text.into())),
            _ => self.require(key).map(|()| own.cloned()),
        }
    }

    pub fn link(&self, flags: &Service) -> Result<Link, Failure> {
        let secret = self.secret_in("LINN_SECRET", "secret", self.secret.as_ref())?;
        if secret.as_ref().is_some_and(|secret| secret.expose().len() < SHORTEST_SECRET) {
            return Err(Failure::Usage(format!(
                "the cluster's secret needs at least {SHORTEST_SECRET} characters; `openssl rand -hex 32` makes one"
            )));
        }
        let files = TlsFiles {
            cert: flags.tls_cert.clone().or_else(|| self.tls_cert.clone()),
            key: flags.tls_key.clone().or_else(|| self.tls_key.clone()),
            ..self.trust(&flags.trust)
        };
        let tls = Tls::for_server(&files).map_err(Failure::usage)?;
        Ok(Link { secret: secret.unwrap_or_default(), tls, files })
    }

    pub fn trust(&self, flags: &Trust) -> TlsFiles {
        TlsFiles {
            ca: flags.tls_ca.clone().or_else(|| self.tls_ca.clone()),
            name: flags.tls_name.clone().or_else(|| self.tls_name.clone()),
            ..TlsFiles::default()
        }
    }
}

fn one_or_many<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Either<T> {
        One(T),
        Many(Vec<T>),
    }
    Ok(match Either::deserialize(input)? {
        Either::One(value) => vec![value],
        Either::Many(values) => values,
    })
}

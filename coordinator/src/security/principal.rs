//! A user's rights. What is not granted is refused.

use std::sync::Arc;

use linn_common::{Error, Result};
use linn_lake::CATALOG;
use serde::Deserialize;

use super::PasswordHash;

/// The config's `[users.NAME]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct User {
    pub password_hash: PasswordHash,
    #[serde(default)]
    pub admin: bool,
    #[serde(default)]
    pub read: Vec<Grant>,
    #[serde(default)]
    pub write: Vec<Grant>,
    #[serde(default)]
    pub read_paths: bool,
    #[serde(default)]
    pub write_paths: bool,
}

/// Namespaces: `sales` (in the default catalog), `prod.sales`, `prod.*` or `*`.
///
/// Names match exactly, since a catalog can hold both `sales` and `Sales`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Grant {
    /// `None` is any.
    catalog: Option<String>,
    namespace: Option<String>,
}

impl TryFrom<String> for Grant {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (catalog, namespace) = match text.split_once('.') {
            Some(parts) => parts,
            None if text == "*" => ("*", "*"),
            None => (CATALOG, text.as_str()),
        };
        let part = |part: &str| match part {
            "*" => Ok(None),
            name if !name.is_empty() && !name.contains('*') => Ok(Some(name.to_owned())),
            _ => Err(format!("`{text}` is not NAMESPACE, CATALOG.NAMESPACE, CATALOG.* or *")),
        };
        Ok(Self { catalog: part(catalog)?, namespace: part(namespace)? })
    }
}

impl Grant {
    fn covers_catalog(&self, catalog: &str) -> bool {
        self.catalog.as_ref().is_none_or(|granted| granted == catalog)
    }

    fn covers(&self, catalog: &str, namespace: &str) -> bool {
        self.covers_catalog(catalog) && self.namespace.as_ref().is_none_or(|granted| granted == namespace)
    }
}

/// Whoever a session belongs to. Cheap to clone. Give it names as the catalog spells them.
#[derive(Clone, Debug)]
pub struct Principal {
    name: Arc<str>,
    /// `None` where there are no users, and everybody may do everything.
    user: Option<Arc<User>>,
}

impl Principal {
    /// The one user of `linn sql`, and of a server without users.
    pub fn anonymous() -> Self {
        Self { name: "anonymous".into(), user: None }
    }

    pub(super) fn new(name: &str, user: User) -> Self {
        Self { name: name.into(), user: Some(Arc::new(user)) }
    }

    pub(super) fn password_hash(&self) -> Option<&PasswordHash> {
        self.user.as_ref().map(|user| &user.password_hash)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// An admin has every right, and sees and kills anybody's queries.
    pub fn is_admin(&self) -> bool {
        self.has(|_| false)
    }

    fn has(&self, right: impl FnOnce(&User) -> bool) -> bool {
        self.user.as_ref().is_none_or(|user| user.admin || right(user))
    }

    /// Whether any right concerns this catalog.
    pub fn may_see_catalog(&self, catalog: &str) -> bool {
        self.has(|user| user.read.iter().chain(&user.write).any(|grant| grant.covers_catalog(catalog)))
    }

    pub fn may_read(&self, catalog: &str, namespace: &str) -> bool {
        self.has(|user| user.read.iter().chain(&user.write).any(|grant| grant.covers(catalog, namespace)))
    }

    /// Covers rows, tables and views, and making or dropping the namespace itself.
    pub fn may_write(&self, catalog: &str, namespace: &str) -> bool {
        self.has(|user| user.write.iter().any(|grant| grant.covers(catalog, namespace)))
    }

    /// Whether the queries of `user` can be seen and killed.
    pub fn may_see_queries_of(&self, user: &str) -> bool {
        self.is_admin() || *self.name == *user
    }

    pub fn check_read(&self, catalog: &str, namespace: &str) -> Result<()> {
        self.require(self.may_read(catalog, namespace), format_args!("read {catalog}.{namespace}"))
    }

    pub fn check_write(&self, catalog: &str, namespace: &str) -> Result<()> {
        self.require(self.may_write(catalog, namespace), format_args!("write to {catalog}.{namespace}"))
    }

    /// `action` completes "user `x` may not ...".
    pub fn check_admin(&self, action: &str) -> Result<()> {
        self.require(self.is_admin(), format_args!("{action}: only admins may"))
    }

    pub(crate) fn check_read_paths(&self) -> Result<()> {
        let action = format_args!("read files by path: that takes the right `read-paths`");
        self.require(self.has(|user| user.read_paths), action)
    }

    pub(crate) fn check_write_paths(&self) -> Result<()> {
        let action = format_args!("write files by path: that takes the right `write-paths`");
        self.require(self.has(|user| user.write_paths), action)
    }

    fn require(&self, is_allowed: bool, action: std::fmt::Arguments<'_>) -> Result<()> {
        if is_allowed { Ok(()) } else { Err(Error::denied(format!("user `{}` may not {action}", self.name))) }
    }
}

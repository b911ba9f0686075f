//! Namespaces. `catalog` is everywhere a spelling that [`Warehouse::catalog`] or a scratch catalog gave.

use linn_common::{Error, ErrorKind, Result, did_you_mean};

use super::excuse;
use crate::catalog::Properties;
use crate::names::SCRATCH_PREFIX;
use crate::{CATALOG, DEFAULT_NAMESPACE, Name, RelationKind, Warehouse};

impl Warehouse {
    /// Of every depth, sorted.
    pub async fn namespaces(&self, catalog: &str) -> Result<Vec<String>> {
        let mut all = self.catalog_of(catalog)?.namespaces().await?;
        if let Err(place) = all.binary_search_by(|name| name.as_str().cmp(DEFAULT_NAMESPACE))
            && is_given(catalog, DEFAULT_NAMESPACE)
        {
            all.insert(place, DEFAULT_NAMESPACE.to_string());
        }
        Ok(all)
    }

    /// The stored spelling of a namespace that exists.
    pub async fn namespace(&self, catalog: &str, name: &Name) -> Result<String> {
        // Most names are written as they are stored, and then no listing is needed.
        if is_given(catalog, &name.text)
            || (name.check_storable().is_ok()
                && self.catalog_of(catalog)?.namespace_properties(&name.text).await?.is_some())
        {
            return Ok(name.text.clone());
        }
        let mut all = self.namespaces(catalog).await?;
        match name.find(all.iter().map(String::as_str))? {
            Some(position) => Ok(all.swap_remove(position)),
            None => Err(Error::unknown_object(format!(
                "namespace `{name}` does not exist{}",
                did_you_mean(&name.text, all)
            ))),
        }
    }

    /// Like [`Self::namespace`], for something that is about to be stored in it.
    pub(super) async fn stored_namespace(&self, catalog: &str, name: &Name) -> Result<String> {
        let (namespace, store) = (self.namespace(catalog, name).await?, self.catalog_of(catalog)?);
        if is_given(catalog, &namespace) && store.namespace_properties(&namespace).await?.is_none() {
            store.create_namespace(&namespace, &Properties::new()).await?;
        }
        Ok(namespace)
    }

    /// A dot nests it in another, which must exist.
    pub async fn create_namespace(
        &self,
        catalog: &str,
        name: &Name,
        properties: &Properties,
        if_not_exists: bool,
    ) -> Result<()> {
        name.check_storable()?;
        if name.text.split('.').any(str::is_empty) {
            return Err(Error::invalid(format!(
                "the namespace `{name}` cannot be created, because the catalog takes a dot to mean nesting"
            )));
        }
        let is_new = name.find(self.namespaces(catalog).await?.iter().map(String::as_str))?.is_none();
        let text = match name.text.rsplit_once('.') {
            Some((parent, level)) if is_new => {
                let parent = Name { text: parent.to_string(), quoted: name.quoted };
                let parent = self.stored_namespace(catalog, &parent).await.map_err(|error| {
                    error.context(format!("cannot create `{name}`, in which a dot means nesting"))
                })?;
                format!("{parent}.{level}")
            }
            _ => name.text.clone(),
        };
        if (is_new && self.catalog_of(catalog)?.create_namespace(&text, properties).await?) || if_not_exists {
            Ok(())
        } else {
            Err(Error::already_exists(format!("namespace `{name}` already exists")))
        }
    }

    /// With `cascade`, its tables and views are dropped too. Their files stay. Nested namespaces have rights of
    /// their own, so they never go with it.
    pub async fn drop_namespace(
        &self,
        catalog: &str,
        name: &Name,
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        let namespace = match self.namespace(catalog, name).await {
            Ok(namespace) => namespace,
            Err(error) => return excuse(error, ErrorKind::UnknownObject, if_exists),
        };
        if is_given(catalog, &namespace) {
            return Err(Error::invalid(format!("the namespace `{DEFAULT_NAMESPACE}` cannot be dropped")));
        }
        let inside = format!("{namespace}.");
        if let Some(nested) = self.namespaces(catalog).await?.iter().find(|other| other.starts_with(&inside))
        {
            return Err(Error::invalid(format!(
                "namespace `{namespace}` is not empty: it holds namespace `{nested}`; drop that first"
            )));
        }
        self.catalog_of(catalog)?.drop_namespace(&namespace, cascade).await
    }

    /// Sorted by name.
    pub async fn list(&self, catalog: &str, namespace: &Name) -> Result<Vec<(String, RelationKind)>> {
        let namespace = self.namespace(catalog, namespace).await?;
        self.catalog_of(catalog)?.list(&namespace).await
    }
}

/// Whether the namespace exists without being created. The catalog hears of it when it is first written to.
fn is_given(catalog: &str, namespace: &str) -> bool {
    namespace == DEFAULT_NAMESPACE && (catalog == CATALOG || catalog.starts_with(SCRATCH_PREFIX))
}

//! USE: the catalog and the namespace in which a session's short names are looked up.

use linn_common::{ErrorKind, Result};
use linn_lake::{DEFAULT_NAMESPACE, Name};
use linn_planner::sql;

use crate::Session;
use crate::names::{self, Access, Home};

impl Session {
    /// As in Spark, the namespace goes back to `default` if the catalog is another one.
    pub(crate) async fn use_catalog(&self, name: &Name) -> Result<()> {
        let catalog = names::catalog(&self.planner(), name)?;
        let mut scope = self.scope.lock();
        if scope.catalog != catalog {
            (scope.catalog, scope.namespace) = (catalog, DEFAULT_NAMESPACE.to_owned());
        }
        Ok(())
    }

    /// In the current catalog.
    pub(crate) async fn use_namespace(&self, name: &Name) -> Result<()> {
        let catalog = self.scope.lock().catalog.clone();
        self.enter(catalog, name).await
    }

    /// A single name is a catalog's only if no namespace has it.
    pub(super) async fn use_name(&self, name: &sql::Name) -> Result<()> {
        let (catalog, namespace) = {
            let planner = self.planner();
            names::split_namespace(&planner, Home::of(&planner), &name.0)?
        };
        match self.enter(catalog, &namespace).await {
            Err(error)
                if name.0.len() == 1
                    && matches!(error.kind, ErrorKind::UnknownObject | ErrorKind::Denied) =>
            {
                self.use_catalog(&namespace).await.map_err(|_| error)
            }
            other => other,
        }
    }

    async fn enter(&self, catalog: String, namespace: &Name) -> Result<()> {
        let namespace = names::namespace(&self.planner(), &catalog, namespace, Access::Read).await?;
        let mut scope = self.scope.lock();
        (scope.catalog, scope.namespace) = (catalog, namespace);
        Ok(())
    }
}

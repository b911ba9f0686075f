//! The catalog as statements see it: names in, tables and views out.

use std::path::Path;
use std::sync::Arc;

use linn_common::{Error, ErrorKind, Result, did_you_mean};
use moka::sync::Cache;

use crate::catalog::{Catalog, CommitError, EmbeddedCatalog, Entry, Ident, Versioned};
use crate::data::{self, FileSet};
use crate::iceberg::{self, Alter, Files, IcebergTable, Premise};
use crate::lease::Leases;
use crate::write::Target;
use crate::{
    Alteration, Analysis, CATALOG, DEFAULT_NAMESPACE, IfExists, Name, RelationKind, Table, TableDefinition,
    TableName, ViewDefinition, WarehouseIdentity, Write, storage,
};

const CACHED_TABLES: u64 = 1024;

/// Is asked about every file that a table opened by path leads to. An error refuses the table.
pub type PathCheck = Arc<dyn Fn(&Path) -> Result<()> + Send + Sync>;

/// A catalog and its tables. Clones share caches and commit queues; other processes may use it at once.
#[derive(Clone)]
pub struct Warehouse {
    identity: Arc<WarehouseIdentity>,
    pub(crate) catalog: Arc<dyn Catalog>,
    /// The version last seen under each name. The catalog is asked every time whether it is still the newest.
    tables: Cache<Ident, Arc<IcebergTable>>,
    files: Files,
    leases: Arc<Leases>,
}

#[derive(Clone, Debug)]
pub enum Relation {
    Table(Table),
    View(Arc<View>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct View {
    /// `lake.namespace.view`.
    pub name: String,
    /// Changes whenever the view is replaced or made anew.
    pub version: u64,
    pub definition: ViewDefinition,
}

impl Warehouse {
    /// Opens the warehouse in `folder`, and makes it if it is not there.
    pub async fn open(folder: &Path) -> Result<Self> {
        let folder = folder.to_owned();
        let identity = storage::blocking(move || {
            WarehouseIdentity::establish(&folder)
                .map_err(|error| storage::failure("open the warehouse", &folder, error))
        });
        let identity = identity.await?;
        Ok(Self {
            catalog: Arc::new(EmbeddedCatalog::open(&identity.folder).await?),
            identity: Arc::new(identity),
            tables: Cache::new(CACHED_TABLES),
            files: Files::new(),
            leases: Arc::default(),
        })
    }

    /// Absolute, with links resolved.
    pub fn folder(&self) -> &Path {
        &self.identity.folder
    }

    pub fn identity(&self) -> &WarehouseIdentity {
        &self.identity
    }

    /// Sorted.
    pub async fn namespaces(&self) -> Result<Vec<String>> {
        self.catalog.namespaces().await
    }

    /// The stored spelling of a namespace that exists.
    pub async fn namespace(&self, name: &Name) -> Result<String> {
        let mut all = self.namespaces().await?;
        match name.find(all.iter().map(String::as_str))? {
            Some(position) => Ok(all.swap_remove(position)),
            None => Err(Error::unknown_object(format!(
                "namespace `{name}` does not exist{}",
                did_you_mean(&name.text, all)
            ))),
        }
    }

    pub async fn create_namespace(&self, name: &Name, if_not_exists: bool) -> Result<()> {
        name.check_storable()?;
        if name.text.contains('.') {
            return Err(Error::invalid(format!(
                "the namespace `{name}` cannot be created, because the catalog takes a dot to mean nesting"
            )));
        }
        let is_new = name.find(self.namespaces().await?.iter().map(String::as_str))?.is_none();
        if (is_new && self.catalog.create_namespace(&name.text).await?) || if_not_exists {
            Ok(())
        } else {
            Err(Error::already_exists(format!("namespace `{name}` already exists")))
        }
    }

    /// With `cascade`, its tables and views are dropped too. Their files stay.
    pub async fn drop_namespace(&self, name: &Name, if_exists: bool, cascade: bool) -> Result<()> {
        match self.namespace(name).await {
            Ok(name) if name == DEFAULT_NAMESPACE => {
                Err(Error::invalid(format!("the namespace `{DEFAULT_NAMESPACE}` cannot be dropped")))
            }
            Ok(name) => self.catalog.drop_namespace(&name, cascade).await,
            Err(error) => excuse(error, ErrorKind::UnknownObject, if_exists),
        }
    }

    /// Sorted by name.
    pub async fn list(&self, namespace: &Name) -> Result<Vec<(String, RelationKind)>> {
        self.catalog.list(&self.namespace(namespace).await?).await
    }

    /// Pins the newest snapshot. An unknown namespace is also an [`ErrorKind::UnknownTable`].
    pub async fn load(&self, name: &TableName) -> Result<Relation> {
        // Most names are written as they are stored, and then one look-up is enough.
        let mut ident = Ident { namespace: name.namespace.text.clone(), name: name.table.text.clone() };
        let mut entry = self.catalog.load(&ident).await?;
        if entry.is_none() {
            ident = self.resolve(name, RelationKind::Table).await?.0;
            entry = self.catalog.load(&ident).await?;
        }
        match entry.ok_or_else(|| Error::unknown_table(format!("table `{name}` does not exist")))? {
            Entry::View(view) => Ok(Relation::View(Arc::new(iceberg::describe_view(&ident, &view)?))),
            Entry::Table(source) => {
                let table =
                    match self.tables.get(&ident).filter(|table| table.source.location == source.location) {
                        Some(table) => table,
                        None => {
                            let table = IcebergTable::new(source, self.files.clone());
                            let table =
                                Arc::new(table.map_err(|error| error.context(format!("table `{ident}`")))?);
                            self.tables.insert(ident.clone(), table.clone());
                            table
                        }
                    };
                let lease = self.leases.take(table.metadata().uuid());
                Ok(Relation::Table(Table::iceberg(&ident.to_string(), table, Some(ident), lease)))
            }
        }
    }

    /// Like [`Self::load`], but a view is an error.
    pub async fn table(&self, name: &TableName) -> Result<Table> {
        match self.load(name).await? {
            Relation::Table(table) => Ok(table),
            Relation::View(view) => Err(Error::invalid(format!("`{}` is a view, not a table", view.name))),
        }
    }

    /// An Iceberg table outside the catalog, by its folder or one of its metadata files.
    pub async fn open_iceberg(&self, path: &str, check: PathCheck) -> Result<Table> {
        let (location, guard) = (path.to_string(), check.clone());
        let file = storage::blocking(move || iceberg::find_metadata(&location, &guard)).await?;
        let source = iceberg::metadata::read_table(file.to_string_lossy().into_owned()).await?;
        let files = self.files.for_path(&file, source.metadata.location(), check);
        let lease = self.leases.take(source.metadata.uuid());
        let table = IcebergTable::new(source.into(), files)
            .map_err(|error| error.context(format!("table `{path}`")))?;
        Ok(Table::iceberg(path, table.into(), None, lease))
    }

    /// Parquet or CSV files, by path, folder or glob.
    pub async fn open_files(&self, pattern: &str, check: PathCheck) -> Result<Table> {
        let paths = data::list_files(pattern).await?;
        paths.iter().try_for_each(|path| check(Path::new(path)))?;
        Ok(Table::files(pattern, FileSet::open(paths).await?))
    }

    pub async fn create_table(
        &self,
        name: &TableName,
        definition: &TableDefinition,
        if_exists: IfExists,
    ) -> Result<()> {
        let Some(target) = self.stage(name, definition, if_exists).await? else { return Ok(()) };
        let created = target.commit_to_the_end("create", Alter(None)).await;
        created.or_else(|error| excuse(error, ErrorKind::AlreadyExists, if_exists == IfExists::Skip))
    }

    /// Starts a table that appears, with its rows, only when the write commits. `None` if it is to be skipped.
    pub async fn begin_create(
        &self,
        name: &TableName,
        definition: &TableDefinition,
        if_exists: IfExists,
    ) -> Result<Option<Write>> {
        let target = self.stage(name, definition, if_exists).await?;
        target.map(|target| Write::new(target, if_exists == IfExists::Skip)).transpose()
    }

    pub async fn begin_insert(&self, table: &Table) -> Result<Write> {
        Write::new(self.target(table)?, false)
    }

    /// `columns` are positions in the schema; none mean all.
    pub async fn begin_analyze(&self, table: &Table, columns: &[usize]) -> Result<Analysis> {
        let all = 0..table.schema().fields().len();
        let columns = all.filter(|column| columns.is_empty() || columns.contains(column)).collect();
        Ok(Analysis::new(self.target(table)?, columns, table.prune(&[]).await?))
    }

    pub async fn alter_table(&self, table: &Table, alteration: Alteration) -> Result<()> {
        self.target(table)?.commit_to_the_end("alter", Alter(Some(alteration))).await
    }

    /// As in Spark, the table's files stay unless `purge`. Then they go when this process stops reading them.
    pub async fn drop_table(&self, name: &TableName, if_exists: bool, purge: bool) -> Result<()> {
        let dropped = async {
            let ident = self.resolve_as(name, RelationKind::Table).await?;
            let purged = if purge { self.catalog.load(&ident).await? } else { None };
            let purged = match &purged {
                Some(Entry::Table(table)) => Some(&table.metadata),
                _ => None,
            };
            // Another engine's folder may hold anything, even other tables.
            if let Some(table) =
                purged.filter(|table| table.location() != self.catalog.new_location(&ident, table.uuid()))
            {
                return Err(Error::unsupported(format!(
                    "cannot purge `{ident}`, because linn did not make its folder `{}`; drop it without PURGE",
                    table.location()
                )));
            }
            self.catalog.remove(&ident, RelationKind::Table).await?;
            self.tables.invalidate(&ident);
            if let Some(table) = purged {
                self.leases.take(table.uuid()).purge(table.location().into());
            }
            Ok(())
        };
        dropped.await.or_else(|error| excuse(error, ErrorKind::UnknownTable, if_exists))
    }

    pub async fn create_view(
        &self,
        name: &TableName,
        definition: &ViewDefinition,
        if_exists: IfExists,
    ) -> Result<()> {
        loop {
            let Some((ident, replaced)) = self.claim(name, RelationKind::View, if_exists).await? else {
                return Ok(());
            };
            let replaced = match &replaced {
                Some(Entry::View(view)) => Some(view),
                _ => None,
            };
            let old = replaced.map(|view| &view.metadata);
            let metadata = iceberg::view_metadata(self.catalog.as_ref(), &ident, definition, old)?;
            match self
                .catalog
                .commit_view(&ident, replaced.map(|view| view.location.as_str()), metadata)
                .await
            {
                Ok(()) => return Ok(()),
                Err(CommitError::Stale) => {}
                Err(CommitError::Failed(error) | CommitError::Unknown(error)) => return Err(error),
            }
        }
    }

    pub async fn drop_view(&self, name: &TableName, if_exists: bool) -> Result<()> {
        let kind = RelationKind::View;
        let dropped = async { self.catalog.remove(&self.resolve_as(name, kind).await?, kind).await };
        dropped.await.or_else(|error| excuse(error, ErrorKind::UnknownTable, if_exists))
    }

    /// The stored name of something that exists. `wanted` only words the error.
    async fn resolve(&self, name: &TableName, wanted: RelationKind) -> Result<(Ident, RelationKind)> {
        let namespace = self.namespace(&name.namespace).await.map_err(|error| match error.kind {
            ErrorKind::UnknownObject => {
                Error::unknown_table(format!("{wanted} `{name}` does not exist: {error}"))
            }
            _ => error,
        })?;
        let mut all = self.catalog.list(&namespace).await?;
        let names = || all.iter().map(|(name, _)| name.as_str());
        let Some(position) = name.table.find(names())? else {
            let (table, near) = (&name.table, did_you_mean(&name.table.text, names()));
            return Err(Error::unknown_table(format!(
                "{wanted} `{CATALOG}.{namespace}.{table}` does not exist{near}"
            )));
        };
        let (name, kind) = all.swap_remove(position);
        Ok((Ident { namespace, name }, kind))
    }

    async fn resolve_as(&self, name: &TableName, wanted: RelationKind) -> Result<Ident> {
        match self.resolve(name, wanted).await? {
            (ident, kind) if kind == wanted => Ok(ident),
            (ident, kind) => Err(Error::invalid(format!("`{ident}` is a {kind}, not a {wanted}"))),
        }
    }

    /// The name under which to create something, and what it replaces there. `None` if it is to be skipped.
    async fn claim(
        &self,
        name: &TableName,
        kind: RelationKind,
        if_exists: IfExists,
    ) -> Result<Option<(Ident, Option<Entry>)>> {
        name.table.check_storable()?;
        let namespace = self.namespace(&name.namespace).await?;
        let mut all = self.catalog.list(&namespace).await?;
        let Some(position) = name.table.find(all.iter().map(|(name, _)| name.as_str()))? else {
            return Ok(Some((Ident { namespace, name: name.table.text.clone() }, None)));
        };
        let (name, found) = all.swap_remove(position);
        let ident = Ident { namespace, name };
        match if_exists {
            IfExists::Skip => Ok(None),
            IfExists::Replace if found == kind => {
                self.catalog.load(&ident).await.map(|entry| Some((ident, entry)))
            }
            _ => Err(ident.taken_by(found)),
        }
    }

    async fn stage(
        &self,
        name: &TableName,
        definition: &TableDefinition,
        if_exists: IfExists,
    ) -> Result<Option<Target>> {
        let Some((ident, replaced)) = self.claim(name, RelationKind::Table, if_exists).await? else {
            return Ok(None);
        };
        let replaced = match &replaced {
            Some(Entry::Table(table)) => Some(table.as_ref()),
            _ => None,
        };
        let doing = format!("cannot create `{ident}`");
        let staged = iceberg::stage(self.catalog.as_ref(), ident, definition, replaced);
        let (premise, metadata) = staged.map_err(|error| error.context(doing))?;
        let lease = self.leases.take(metadata.uuid());
        let table =
            IcebergTable::new(Versioned { location: String::new(), metadata }.into(), self.files.clone())?;
        Ok(Some(Target { catalog: self.catalog.clone(), table: table.into(), lease, premise }))
    }

    fn target(&self, table: &Table) -> Result<Target> {
        let (table, ident, lease) = table.in_catalog()?;
        let premise = Premise::unchanged(ident.clone(), table.metadata());
        Ok(Target { catalog: self.catalog.clone(), table: table.clone(), lease: lease.clone(), premise })
    }
}

/// For `IF EXISTS` and `IF NOT EXISTS`.
fn excuse(error: Error, kind: ErrorKind, is_excused: bool) -> Result<()> {
    if is_excused && error.kind == kind { Ok(()) } else { Err(error) }
}

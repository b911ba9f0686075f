//! A table as one statement sees it, whatever its format.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use linn_common::{Error, PartitionGroup, Result, ScanFacts, ScanPart};

use crate::TableDefinition;
use crate::catalog::Ident;
use crate::clustering::clustering;
use crate::data::{self, FileFormat, FileSet, PartitionValue, ScanSpec, Split};
use crate::iceberg::{IcebergTable, fingerprint};
use crate::lease::Lease;

/// One snapshot of a table. It is cheap to clone, and while it lives this process removes none of its files.
#[derive(Clone)]
pub struct Table {
    name: Arc<str>,
    schema: SchemaRef,
    source: Source,
}

#[derive(Clone)]
enum Source {
    /// The name is that in the catalog, unless the table was opened by path.
    Iceberg(Arc<IcebergTable>, Option<Ident>, Arc<Lease>),
    Files(Arc<FileSet>),
}

/// What DESCRIBE and SHOW CREATE TABLE say.
#[derive(Clone, Debug, PartialEq)]
pub struct TableDescription {
    pub definition: TableDefinition,
    /// `iceberg`, `parquet` or `csv`.
    pub format: &'static str,
    pub location: String,
    pub snapshot_id: Option<i64>,
}

/// The parts of a table that may hold rows which pass a scan's filters.
#[derive(Clone, Debug)]
pub struct PrunedScan {
    pub facts: ScanFacts,
    pub spec: ScanSpec,
    /// Each has the partition values of its file, and so those of its group in `facts`.
    pub splits: Vec<Split>,
}

impl PrunedScan {
    /// The position of a split's part in `facts.parts`.
    pub fn part_of(&self, split: &Split) -> Option<usize> {
        self.facts
            .parts
            .iter()
            .position(|part| part.layout.iter().eq(grouping(split).map(|value| &value.field)))
    }
}

/// Sorted by layout. Groups come in the order of their first files.
pub(crate) fn parts<'a>(splits: impl Iterator<Item = &'a Split>) -> Vec<ScanPart> {
    let mut parts: BTreeMap<Vec<_>, (ScanPart, HashMap<Vec<&ScalarValue>, usize>)> = BTreeMap::new();
    for split in splits {
        let key = grouping(split).map(|value| (value.field.column, value.field.transform)).collect();
        let (part, positions) = parts.entry(key).or_insert_with(|| {
            let layout = grouping(split).map(|value| value.field).collect();
            (ScanPart { layout, ..ScanPart::default() }, HashMap::new())
        });
        let values = grouping(split).map(|part| &part.value).collect();
        let group = *positions.entry(values).or_insert_with_key(|values| {
            part.groups.push(PartitionGroup { values: values.iter().copied().cloned().collect(), rows: 0 });
            part.groups.len() - 1
        });
        part.groups[group].rows = part.groups[group].rows.saturating_add(split.rows);
        part.files += u64::from(!split.is_repeat);
    }
    parts.into_values().map(|(part, _)| part).collect()
}

/// The partition values that make a split's group. Floats do not: 0.0 and -0.0 are equal, yet are stored apart.
fn grouping(split: &Split) -> impl Iterator<Item = &PartitionValue> {
    split
        .partition
        .iter()
        .filter(|part| !matches!(part.value, ScalarValue::Float32(_) | ScalarValue::Float64(_)))
}

impl Table {
    pub(crate) fn iceberg(
        name: &str,
        table: Arc<IcebergTable>,
        ident: Option<Ident>,
        lease: Arc<Lease>,
    ) -> Self {
        Self { name: name.into(), schema: table.schema.clone(), source: Source::Iceberg(table, ident, lease) }
    }

    pub(crate) fn files(name: &str, files: FileSet) -> Self {
        Self {
            name: name.into(),
            schema: data::engine_schema(&files.spec.schema),
            source: Source::Files(files.into()),
        }
    }

    /// `lake.namespace.table`, or the path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// In the engine's types. A column that is not nullable holds no NULL.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn description(&self) -> Result<TableDescription> {
        Ok(match &self.source {
            Source::Iceberg(table, ..) => table.description(),
            Source::Files(files) => TableDescription {
                definition: TableDefinition::new(self.schema.clone()),
                format: if files.spec.format == FileFormat::Parquet { "parquet" } else { "csv" },
                location: self.name.to_string(),
                snapshot_id: None,
            },
        })
    }

    /// A plan made for one snapshot suits another of the same version. It changes with the table's identity,
    /// schema, partition spec and sort order, with ANALYZE, and when the table has grown about fourfold.
    pub fn version(&self) -> u64 {
        match &self.source {
            Source::Iceberg(table, ..) => table.version,
            Source::Files(files) => {
                fingerprint((&self.name, &self.schema, files.facts.table_rows.max(1).ilog(4)))
            }
        }
    }

    /// `filters` must all hold, and name columns exactly as the schema does. The scan must still apply them.
    pub async fn prune(&self, filters: &[Expr]) -> Result<PrunedScan> {
        let mut scan = match &self.source {
            Source::Iceberg(table, ..) => table
                .prune(filters)
                .await
                .map_err(|error| error.context(format!("cannot scan `{}`", self.name)))?,
            Source::Files(files) => {
                let FileSet { spec, splits, facts } = files.as_ref().clone();
                PrunedScan { facts, spec, splits }
            }
        };
        scan.facts.clustering = clustering(&scan).await;
        Ok(scan)
    }

    /// The parts of a table that can be changed.
    pub(crate) fn in_catalog(&self) -> Result<(&Arc<IcebergTable>, &Ident, &Arc<Lease>)> {
        match &self.source {
            Source::Iceberg(table, Some(ident), lease) => Ok((table, ident, lease)),
            _ => Err(Error::unsupported(format!(
                "`{}` is not in the catalog, so it can only be read",
                self.name
            ))),
        }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.name).finish()
    }
}

//! From a snapshot and filters to splits: first manifests are ruled out, then files.
//!
//! Each file is judged by the partition spec that it was written under, never by the table's current one.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use linn_common::{Error, Result, ScanFacts, ScanPart, SortColumn};

use super::files::Loaded;
use super::manifest::{DataFile, Manifest, ManifestFile, PartitionSummary};
use super::statistics::TableStatistics;
use super::table::{IcebergTable, SpecField};
use super::values;
use crate::PrunedScan;
use crate::data::{PartitionValue, Split};
use crate::prune::{Extent, Predicate};
use crate::table::parts;

/// Files are cut so that a scan has about this many splits, to keep every thread busy until the end.
const SPLITS_WANTED: u64 = 256;
const MIN_SPLIT_BYTES: u64 = 2 << 20;
const MAX_SPLIT_BYTES: u64 = 128 << 20;

/// A partition field, and where one manifest's files hold its value.
type Placed<'a> = (&'a SpecField, usize);

impl IcebergTable {
    pub async fn prune(&self, filters: &[Expr]) -> Result<PrunedScan> {
        let spec = self.scan_spec()?;
        let statistics = self.statistics.get_or_try_init(|| TableStatistics::gather(self)).await?;
        let predicate = Predicate::new(filters, &self.schema, &self.all_partition_fields());
        let manifests = self.load_manifests(&predicate).await?;
        let (mut kept, mut orders) = (Vec::new(), BTreeSet::new());
        for (entry, manifest) in &manifests {
            let fields = self.place(entry, manifest)?;
            for file in manifest.files.iter().filter(|file| file.rows > 0) {
                if predicate.may_match(&|column| self.file_extent(file, &fields, column)) {
                    orders.insert(file.sort_order_id);
                    kept.push((self.whole_split(file, entry.spec_id, &fields)?, &file.split_offsets));
                }
            }
        }
        let bytes = kept.iter().fold(0, |sum: u64, (split, _)| sum.saturating_add(split.file_size));
        let target = (bytes / SPLITS_WANTED).clamp(MIN_SPLIT_BYTES, MAX_SPLIT_BYTES);
        let mut parts = parts(kept.iter().map(|(file, _)| file));
        if kept.is_empty() {
            let metadata = self.metadata();
            let fields = self.spec_fields(metadata.default_partition_spec_id()).iter();
            let layout =
                fields.filter(|known| !known.data_type.is_floating()).map(|known| known.field).collect();
            parts.push(ScanPart { layout, ..ScanPart::default() });
            orders.insert(Some(metadata.default_sort_order_id()));
        }
        let facts = ScanFacts {
            table_rows: statistics.rows,
            table_files: statistics.files,
            kept_rows: kept.iter().fold(0, |rows: u64, (file, _)| rows.saturating_add(file.rows)),
            kept_files: kept.len() as u64,
            columns: statistics.columns.clone(),
            parts,
            sort_order: self.common_order(orders),
            clustering: Vec::new(),
        };
        let splits = kept.into_iter().flat_map(|(file, offsets)| file.divide(offsets, target)).collect();
        Ok(PrunedScan { facts, spec, splits })
    }

    /// The manifests whose partition summaries leave room for a row that passes.
    pub(super) async fn load_manifests(&self, predicate: &Predicate) -> Result<Vec<Loaded<'_>>> {
        let Some(snapshot) = self.metadata().current_snapshot() else { return Ok(Vec::new()) };
        let list = self.manifest_list.get_or_try_init(|| self.files.manifest_list(snapshot)).await?;
        let live = || list.iter().filter(|entry| entry.may_have_live_files());
        if live().any(|entry| entry.holds_deletes) {
            return Err(Error::unsupported(
                "the table has delete files, and linn does not read delete files; rewrite its data files with \
                 the engine that wrote them",
            ));
        }
        let may_match =
            |entry: &&ManifestFile| predicate.may_match(&|column| self.manifest_extent(entry, column));
        self.files.manifests(live().filter(may_match).collect()).await
    }

    fn manifest_extent<'a>(&self, entry: &'a ManifestFile, column: usize) -> Extent<'a> {
        let source = self.schema.field(column).data_type();
        let fields = self.spec_fields(entry.spec_id).iter().filter(|known| known.field.column == column);
        let extents = fields.filter_map(|known| {
            let summary = entry.partitions.as_ref()?.get(known.position)?;
            Some(summary_extent(summary, &known.data_type).before(known.field.transform, source))
        });
        extents.fold(Extent::anything(source), Extent::intersect)
    }

    fn file_extent<'a>(&self, file: &'a DataFile, fields: &[Placed], column: usize) -> Extent<'a> {
        let source = self.schema.field(column).data_type();
        let extents =
            fields.iter().filter(|(known, _)| known.field.column == column).filter_map(|(known, at)| {
                let value = match file.partition.get(*at)? {
                    Some(bytes) => Some(values::decode(bytes, &known.data_type)?),
                    None => None,
                };
                Some(Extent::exactly(value).before(known.field.transform, source))
            });
        extents.fold(self.metrics_extent(file, column), Extent::intersect)
    }

    pub(super) fn metrics_extent<'a>(&self, file: &'a DataFile, column: usize) -> Extent<'a> {
        let data_type = self.schema.field(column).data_type();
        let anything = Extent::anything(data_type);
        let Some(metrics) = file.metrics(self.field_ids[column]).filter(|_| !data_type.is_nested()) else {
            return anything;
        };
        let nulls = metrics.nulls.unwrap_or(0);
        let [lower, upper] = file.bounds(metrics).map(|bound| values::decode(bound?, data_type));
        let counted = Extent {
            nulls: metrics.nulls != Some(0),
            nans: anything.nans && metrics.nans != Some(0) && nulls != file.rows,
            values: nulls.saturating_add(metrics.nans.unwrap_or(0)) != file.rows,
            ..anything
        };
        counted.bounded(lower, upper, data_type)
    }

    /// Finds the spec's fields by id. Early writers recorded no ids, but the order is the spec's.
    fn place(&self, entry: &ManifestFile, manifest: &Manifest) -> Result<Vec<Placed<'_>>> {
        let ids = &manifest.partition_ids;
        let width = self.metadata().partition_spec_by_id(entry.spec_id).map(|spec| spec.fields().len());
        let fields = self.spec_fields(entry.spec_id).iter();
        let by_id =
            fields.clone().map(|known| Some((known, ids.iter().position(|id| *id == Some(known.id))?)));
        match by_id.collect::<Option<_>>() {
            Some(placed) => Ok(placed),
            None if width == Some(ids.len()) => Ok(fields.map(|known| (known, known.position)).collect()),
            None => {
                Err(Error::storage(format!("the manifest `{}` does not fit its partition spec", entry.path)))
            }
        }
    }

    fn whole_split(&self, file: &DataFile, spec_id: i32, fields: &[Placed]) -> Result<Split> {
        let partition = fields.iter().map(|(known, at)| {
            let value = file.partition.get(*at).and_then(|stored| match stored {
                Some(bytes) => values::decode(bytes, &known.data_type)?.to_scalar(&known.data_type),
                None => ScalarValue::try_from(&known.data_type).ok(),
            });
            let value = value.ok_or_else(|| {
                let column = self.schema.field(known.field.column).name();
                Error::storage(format!(
                    "`{}` has a partition value that does not fit column `{column}`",
                    file.path
                ))
            })?;
            Ok(PartitionValue { field: known.field, value })
        });
        let path = self.files.path(&file.path)?.to_string_lossy().into_owned();
        Ok(Split {
            spec_id,
            partition: partition.collect::<Result<_>>()?,
            ..Split::whole(path, file.size, file.rows)
        })
    }

    /// The keys that all the orders start with. Engines disagree on where NaN and -0.0 go, so floats end them.
    fn common_order(&self, order_ids: BTreeSet<Option<i64>>) -> Vec<SortColumn> {
        let orders = order_ids.into_iter().map(|id| id.map_or(Vec::new(), |id| self.sort_columns(id)));
        let shared = |a: Vec<SortColumn>, b: Vec<SortColumn>| {
            a.into_iter().zip(b).map_while(|(a, b)| (a == b).then_some(a)).collect()
        };
        let keys = orders.reduce(shared).into_iter().flatten();
        keys.take_while(|key| !self.schema.field(key.column).data_type().is_floating()).collect()
    }
}

fn summary_extent<'a>(summary: &'a PartitionSummary, data_type: &DataType) -> Extent<'a> {
    let anything = Extent::anything(data_type);
    let [lower, upper] =
        [&summary.lower, &summary.upper].map(|bound| values::decode(bound.as_ref()?, data_type));
    let nans = anything.nans && summary.has_nan != Some(false);
    Extent { nulls: summary.has_null, nans, ..anything }.bounded(lower, upper, data_type)
}

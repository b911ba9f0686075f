//! Counts and bounds from manifests alone. Unlike statistics they become a query's answer, so whatever is in
//! doubt is left unknown.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use linn_common::{Result, Transform};

use super::IcebergTable;
use super::manifest::DataFile;
use super::scan::Placed;
use crate::prune::{Extent, Value};
use crate::{Exact, ExactColumn};

impl IcebergTable {
    /// See [`crate::Table::exact`].
    pub async fn exact(&self, filters: &[Expr], columns: &[usize]) -> Result<Option<Exact>> {
        let (files, deletes) = self.files_and_deletes(&self.predicate(filters)).await?;
        let strict = self.strict(filters);
        let mut rows = 0_u64;
        let mut totals = vec![Totals::NO_ROWS; columns.len()];
        for of_manifest in files.chunk_by(|a, b| std::ptr::eq(a.entry, b.entry)) {
            let fields = self.place(of_manifest[0].entry, &of_manifest[0].manifest)?;
            for selected in of_manifest.iter().filter(|selected| selected.file().rows > 0) {
                let file = selected.file();
                // A file of position deletes may repeat a row, so only a vector's size is a count.
                let deleted = match deletes.matching(selected.entry, file)[..] {
                    [] => 0,
                    [only] if only.file().is_vector() && only.file().rows <= file.rows => only.file().rows,
                    _ => return Ok(None),
                };
                if strict.may_match(&|column| self.file_extent(file, &fields, column)) {
                    return Ok(None);
                }
                rows = rows.saturating_add(file.rows - deleted);
                for (totals, column) in totals.iter_mut().zip(columns) {
                    match deleted {
                        0 => self.add_file(totals, file, &fields, *column),
                        _ => *totals = Totals::UNKNOWN,
                    }
                }
            }
        }
        let columns = totals.into_iter().zip(columns).map(|(totals, column)| self.finish(totals, *column));
        Ok(Some(Exact { rows, columns: columns.collect() }))
    }

    fn add_file<'a>(&self, totals: &mut Totals<'a>, file: &'a DataFile, fields: &[Placed], column: usize) {
        let Some(field) = self.schema.fields().get(column).filter(|field| !field.data_type().is_nested())
        else {
            return *totals = Totals::UNKNOWN;
        };
        let is_identity = |(known, _): &&Placed| {
            known.field.column == column && known.field.transform == Transform::Identity
        };
        let identity = fields.iter().find(is_identity).copied();
        // Any other transform gives bounds that no value need reach.
        let extent = self.file_extent(file, identity.as_slice(), column);
        let metrics = file.metrics(self.field_ids[column]);
        let (nulls, nans) = match extent {
            Extent { nulls: true, nans: false, values: false, .. } => (Some(file.rows), Some(0)),
            Extent { nulls: false, nans: true, values: false, .. } => (Some(0), Some(file.rows)),
            _ => (
                if extent.nulls && field.is_nullable() { metrics.and_then(|m| m.nulls()) } else { Some(0) },
                if extent.nans { metrics.and_then(|m| m.nans()) } else { Some(0) },
            ),
        };
        totals.nulls = totals.nulls.zip(nulls).map(|(all, these)| all.saturating_add(these));
        totals.has_nan |= nans.is_some_and(|nans| nans > 0);
        totals.is_bounded &= nans.is_some();
        match extent.lower.zip(extent.upper) {
            _ if !extent.values => {}
            // Strings are cut short, unless both bounds are the same.
            Some((lower, upper)) if lower == upper || !matches!(lower, Value::Bytes(_)) => {
                totals.min.take_if(|min| lower < *min);
                totals.max.take_if(|max| upper > *max);
                totals.min.get_or_insert(lower);
                totals.max.get_or_insert(upper);
            }
            _ => totals.is_bounded = false,
        }
    }

    fn finish(&self, totals: Totals, column: usize) -> ExactColumn {
        let nan = totals.has_nan.then_some(Value::Float(f64::NAN));
        let [min, max] = [totals.min.or(nan.clone()), nan.or(totals.max)].map(|bound| {
            let data_type = self.schema.fields().get(column).filter(|_| totals.is_bounded)?.data_type();
            match bound {
                None => ScalarValue::try_new_null(data_type).ok(),
                // Writers give a bound of zero whichever sign is safe.
                Some(Value::Float(0.0)) => None,
                Some(bound) => bound.to_scalar(data_type),
            }
        });
        ExactColumn { nulls: totals.nulls, min, max }
    }
}

/// One column over the files so far.
#[derive(Clone)]
struct Totals<'a> {
    nulls: Option<u64>,
    has_nan: bool,
    /// Whether `has_nan`, `min` and `max` are exact.
    is_bounded: bool,
    min: Option<Value<'a>>,
    max: Option<Value<'a>>,
}

impl Totals<'_> {
    const NO_ROWS: Self = Self { nulls: Some(0), has_nan: false, is_bounded: true, min: None, max: None };
    const UNKNOWN: Self = Self { nulls: None, has_nan: false, is_bounded: false, min: None, max: None };
}

//! Reads files that claim a sort order, and merges them into that order.
//!
//! The claim is checked on every row read, because a merge join over rows out of order loses matches silently.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::kernels::cmp::{gt, lt};
use arrow::compute::{LexicographicalComparator, SortColumn, concat};
use datafusion::physical_expr::LexOrdering;
use futures::{StreamExt, stream};
use linn_common::{Error, Result};
use linn_lake::data::{Scanner, Split};
use linn_proto::plan;

use crate::BatchStream;
use crate::batch::map_batches;
use crate::expression::{compile_order, evaluate};
use crate::node::Task;
use crate::sort::merge;

pub(crate) fn read(
    scanner: &Scanner,
    mut splits: Vec<Split>,
    keys: &[plan::SortKey],
    task: &Task,
) -> Result<BatchStream> {
    let schema = scanner.schema();
    let order =
        compile_order(keys, &schema)?.ok_or_else(|| Error::internal("an ordered scan has no order"))?;
    let order = Arc::new(order);
    splits.sort_by(|left, right| (&left.path, left.start).cmp(&(&right.path, right.start)));
    // The successive splits of a file are one run, of which only one split is open at a time.
    let runs = splits.chunk_by(|left, right| left.path == right.path && left.end <= right.start).map(|run| {
        let (scanner, path) = (scanner.clone(), run[0].path.clone());
        let rows = stream::iter(run.to_vec()).flat_map(move |split| scanner.read(split));
        checked(rows.boxed(), order.clone(), path)
    });
    merge(runs.collect(), &schema, &order, task)
}

/// `rows`, which fail at the first batch that is out of order. None may be empty.
pub(crate) fn checked(rows: BatchStream, order: Arc<LexOrdering>, path: String) -> BatchStream {
    let mut last = None;
    map_batches(rows, move |batch| {
        if !continues(&mut last, &batch, &order)? {
            return Err(Error::storage(format!(
                "cannot read {path}: its rows are not in the sort order that the table's metadata gives for it"
            )));
        }
        Ok(batch)
    })
}

/// Whether `batch` is in order and follows the keys in `last`, which then become its own last ones.
fn continues(last: &mut Option<Vec<ArrayRef>>, batch: &RecordBatch, order: &LexOrdering) -> Result<bool> {
    let keys = order.iter().map(|key| evaluate(&key.expr, batch)).collect::<Result<Vec<_>>>()?;
    let before = last.replace(keys.iter().map(|key| key.slice(batch.num_rows() - 1, 1)).collect());
    if let Some(before) = before {
        let seam = before.iter().zip(&keys).map(|(before, key)| concat(&[before.as_ref(), &key.slice(0, 1)]));
        if !is_sorted(seam.collect::<Result<_, _>>()?, order)? {
            return Ok(false);
        }
    }
    is_sorted(keys, order)
}

fn is_sorted(keys: Vec<ArrayRef>, order: &LexOrdering) -> Result<bool> {
    let steps = keys[0].len() - 1;
    if let [key] = keys.as_slice()
        && key.null_count() == 0
        && !key.data_type().is_nested()
    {
        let is_wrong = if order.first().options.descending { lt } else { gt };
        return Ok(is_wrong(&key.slice(0, steps), &key.slice(1, steps))?.true_count() == 0);
    }
    let columns = keys
        .into_iter()
        .zip(order.iter())
        .map(|(values, key)| SortColumn { values, options: Some(key.options) });
    let comparator = LexicographicalComparator::try_new(&columns.collect::<Vec<_>>())?;
    Ok((0..steps).all(|row| comparator.compare(row, row + 1).is_le()))
}

//! The tables of the `system` namespace. Their rows are made when a query reads them.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use arrow::datatypes::SchemaRef;
use linn_common::{Error, Result, did_you_mean};
use linn_lake::TableName;

use crate::cluster::{ExecutorInfo, QueryMetrics};
use crate::coordinator::Engine;
use crate::history::Record;
use crate::names;

pub const NAMESPACE: &str = "system";

#[derive(Clone, Copy)]
pub enum SystemTable {
    Executors,
    Queries,
}

impl SystemTable {
    pub const ALL: [Self; 2] = [Self::Executors, Self::Queries];

    /// `None` if the name is in another namespace.
    pub fn find(name: &TableName) -> Result<Option<Self>> {
        if !names::means(&name.namespace, NAMESPACE) {
            return Ok(None);
        }
        let found = Self::ALL.into_iter().find(|table| names::means(&name.table, table.name()));
        found.map(Some).ok_or_else(|| {
            let hint = did_you_mean(&name.table.text, Self::ALL.map(Self::name));
            Error::unknown_table(format!("there is no table `{NAMESPACE}.{}`{hint}", name.table))
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Executors => "executors",
            Self::Queries => "queries",
        }
    }

    pub fn schema(self) -> Result<SchemaRef> {
        let empty = match self {
            Self::Executors => executors(&[]),
            Self::Queries => queries(&[]),
        };
        Ok(empty?.schema())
    }

    pub fn rows(self, engine: &Engine) -> Result<RecordBatch> {
        match self {
            Self::Executors => executors(&engine.workers()),
            Self::Queries => queries(&engine.history.records()),
        }
    }
}

fn executors(all: &[ExecutorInfo]) -> Result<RecordBatch> {
    batch([
        ("executor_id", count(all, |executor| executor.id.into())),
        ("address", text(all, |executor| Some(executor.address.as_str()))),
        ("pid", count(all, |executor| executor.pid.into())),
        ("state", text(all, |_| Some("active"))),
        ("threads", count(all, |executor| executor.threads as u64)),
        ("memory_bytes", count(all, |executor| executor.memory_bytes)),
        ("running_tasks", count(all, |executor| executor.running_tasks)),
        ("reserved_bytes", count(all, |executor| executor.reserved_bytes)),
    ])
}

fn queries(all: &[Record]) -> Result<RecordBatch> {
    let metrics: Vec<QueryMetrics> = all
        .iter()
        .map(|query| query.monitor.as_ref().map(|monitor| monitor.metrics()).unwrap_or_default())
        .collect();
    let started_at =
        TimestampMicrosecondArray::from_iter_values(all.iter().map(|q| q.started_at.timestamp_micros()));
    batch([
        ("query_id", text(all, |query| Some(query.id.to_string()))),
        ("sql", text(all, |query| Some(&*query.sql))),
        ("state", text(all, |query| Some(query.state()))),
        ("error", text(all, Record::error)),
        ("started_at", Arc::new(started_at.with_timezone("UTC"))),
        ("planning_ms", millis(all, |query| query.planning)),
        ("elapsed_ms", millis(all, Record::elapsed)),
        ("result_rows", count(all, |query| query.rows)),
        ("shuffled_bytes", count(&metrics, |metrics| metrics.shuffled_bytes)),
        ("scanned_files", count(&metrics, |metrics| metrics.scanned_files)),
        ("scanned_bytes", count(&metrics, |metrics| metrics.scanned_bytes)),
        ("spilled_bytes", count(&metrics, |metrics| metrics.spilled_bytes)),
        ("peak_memory_bytes", count(&metrics, |metrics| metrics.peak_memory_bytes)),
        ("executor_tasks", count(&metrics, |metrics| metrics.executor_tasks)),
        ("plan_cached", Arc::new(all.iter().map(|query| Some(query.plan_cached)).collect::<BooleanArray>())),
    ])
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?)
}

fn text<'a, T, S: AsRef<str>>(rows: &'a [T], value: impl Fn(&'a T) -> Option<S>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringViewArray>())
}

fn count<T>(rows: &[T], value: impl Fn(&T) -> u64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| value(row).try_into().unwrap_or(i64::MAX))))
}

fn millis<T>(rows: &[T], value: impl Fn(&T) -> std::time::Duration) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| value(row).as_micros() as f64 / 1000.0)))
}

//! Applies a scan's filters to rows, the one that drops most for its cost first.
//!
//! Each filter decodes its columns only for the rows that the ones before it left. On a dictionary-encoded
//! column it tests each distinct value once, and rows only look their code up. Filters that can fail come
//! last and keep their order, so that `b <> 0 AND a / b > 1` never divides by zero.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use linn_common::{Error, Result};
use parking_lot::Mutex;

use super::prune::Backoff;
use super::{KeySet, RuntimeFilter, Scan};
use crate::data::decode::{BATCH_ROWS, ColumnReader, Rows, common_type};

/// A runtime filter that passes a greater share of rows costs more than the join saves.
const USELESS_SHARE: f64 = 0.8;
/// How many rows a runtime filter is judged on, and for how many windows it then rests if useless. It is
/// tried again because the keys that it would drop may lie further on.
const TRIAL_ROWS: f64 = 2.0 * BATCH_ROWS as f64;
const REST_WINDOWS: u32 = 64;

/// For each step, the keys that it tests against, if it is a runtime filter and they are known.
pub type Keys = Vec<Option<Arc<dyn KeySet>>>;

pub struct Filters {
    pub steps: Vec<Step>,
    /// The steps before this one cannot fail, and run in any order.
    movable: usize,
    records: Mutex<Vec<Record>>,
}

pub struct Step {
    pub columns: Vec<usize>,
    pub test: Test,
    pub page_pruning: Backoff,
}

pub enum Test {
    Exact(Predicate),
    Runtime(Arc<dyn RuntimeFilter>),
}

pub struct Predicate {
    /// The step's columns.
    pub schema: SchemaRef,
    pub pruning: Option<Box<PruningPredicate>>,
    expression: Arc<dyn PhysicalExpr>,
    is_volatile: bool,
}

/// How a step has done lately.
#[derive(Clone, Copy, Default)]
struct Record {
    tested: f64,
    passed: f64,
    seconds: f64,
    resting_windows: u32,
}

impl Filters {
    pub fn new(columns: &Schema, exact: &[Expr], runtime: Vec<Arc<dyn RuntimeFilter>>) -> Result<Self> {
        let mut safe: Vec<(Vec<usize>, Expr)> = Vec::new();
        let mut risky = Vec::new();
        for filter in exact.iter().flat_map(split_conjunction) {
            let used = filter.column_refs().into_iter().map(|column| columns.index_of(column.name()));
            let mut used = used.collect::<Result<Vec<_>, _>>()?;
            used.sort_unstable();
            if can_fail(filter, columns) {
                risky.push((used, filter.clone()));
            } else if let Some((_, same)) =
                safe.iter_mut().find(|(other, _)| used.len() == 1 && *other == used)
            {
                *same = same.clone().and(filter.clone());
            } else {
                safe.push((used, filter.clone()));
            }
        }
        // Until they are measured, filters on few and fixed-width columns are taken to be the cheap ones.
        let width = |column: &usize| columns.field(*column).data_type().primitive_width().unwrap_or(64);
        safe.sort_by_key(|(used, _)| used.iter().map(width).sum::<usize>());
        let step = |columns, test| Step { columns, test, page_pruning: Backoff::default() };
        let compile = |(used, filter): (Vec<usize>, Expr)| {
            let predicate = Predicate::new(&filter, columns.project(&used)?.into())?;
            Ok(step(used, Test::Exact(predicate)))
        };
        let mut steps = safe.into_iter().map(compile).collect::<Result<Vec<_>>>()?;
        for filter in runtime {
            steps.push(step(vec![columns.index_of(filter.column())?], Test::Runtime(filter)));
        }
        let movable = steps.len();
        for filter in risky {
            steps.push(compile(filter)?);
        }
        Ok(Self { records: Mutex::new(vec![Record::default(); steps.len()]), steps, movable })
    }

    pub fn keys(&self) -> Keys {
        let keys = |step: &Step| match &step.test {
            Test::Exact(_) => None,
            Test::Runtime(filter) => filter.keys(),
        };
        self.steps.iter().map(keys).collect()
    }

    /// The steps for the next window, in order.
    fn order(&self, keys: &Keys) -> Vec<usize> {
        let mut records = self.records.lock();
        let mut order: Vec<usize> = (0..self.steps.len()).collect();
        order[..self.movable]
            .sort_by(|a, b| records[*a].cost_of_a_drop().total_cmp(&records[*b].cost_of_a_drop()));
        order.retain(|step| {
            let resting = &mut records[*step].resting_windows;
            *resting = resting.saturating_sub(1);
            matches!(self.steps[*step].test, Test::Exact(_)) || keys[*step].is_some() && *resting == 0
        });
        order
    }

    fn record(&self, step: usize, tested: usize, passed: usize, started: Instant) {
        let seconds = started.elapsed().as_secs_f64();
        let record = &mut self.records.lock()[step];
        let kept = if record.tested > 16.0 * BATCH_ROWS as f64 { 0.5 } else { 1.0 };
        record.tested = record.tested * kept + tested as f64;
        record.passed = record.passed * kept + passed as f64;
        record.seconds = record.seconds * kept + seconds;
        let is_useless = record.tested >= TRIAL_ROWS && record.passed > record.tested * USELESS_SHARE;
        if is_useless && matches!(self.steps[step].test, Test::Runtime(_)) {
            *record = Record { resting_windows: REST_WINDOWS, ..Record::default() };
        }
    }
}

impl Record {
    fn cost_of_a_drop(&self) -> f64 {
        if self.tested > self.passed { self.seconds / (self.tested - self.passed) } else { f64::INFINITY }
    }
}

impl Predicate {
    fn new(filter: &Expr, schema: SchemaRef) -> Result<Self> {
        let expression = linn_functions::physical(filter, &schema)?;
        let is_volatile = filter.is_volatile();
        // Statistics are only ever a shortcut, so a filter that DataFusion cannot rewrite just has none.
        let pruning = (!is_volatile && keeps_order(filter, &schema))
            .then(|| PruningPredicateBuilder::new().with_file_schema(Arc::clone(&schema)))
            .and_then(|builder| builder.try_build(Arc::clone(&expression)).ok())
            .filter(|pruning| !pruning.always_true());
        Ok(Self { schema, pruning: pruning.map(Box::new), expression, is_volatile })
    }

    fn evaluate(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?;
        let result = cast(&self.expression.evaluate(&batch)?.into_array(rows)?, &DataType::Boolean)?;
        let result = as_boolean_array(&result)?;
        Ok(result.nulls().map_or_else(|| result.values().clone(), |known| result.values() & known.inner()))
    }
}

/// What a step has made of the dictionary of its column.
#[derive(Clone)]
enum Verdicts {
    Untested,
    Known(Vec<bool>),
    /// The test fails on some entry, which perhaps no row that gets this far has.
    Failed,
}

/// The filters' state within one row group.
pub struct GroupFilters {
    keys: Keys,
    verdicts: Vec<Verdicts>,
    rows_left: usize,
}

impl GroupFilters {
    pub fn new(keys: Keys, rows: usize) -> Self {
        Self { verdicts: vec![Verdicts::Untested; keys.len()], keys, rows_left: rows }
    }

    /// Those of `rows` that pass. They are what is left of the next `window` rows of the group.
    pub fn apply(
        &mut self,
        scan: &Scan,
        columns: &mut [ColumnReader],
        mut rows: Rows,
        window: usize,
    ) -> Result<Rows> {
        let windows_left = self.rows_left.div_ceil(window.max(1));
        self.rows_left -= window;
        for index in scan.filters.order(&self.keys) {
            if rows.is_empty() {
                break;
            }
            let step = &scan.filters.steps[index];
            // A page is decompressed whether few or many of its rows are left, so that is not timed.
            step.columns.iter().try_for_each(|column| columns[*column].load(&rows))?;
            let (tested, started) = (rows.len(), Instant::now());
            rows = self.narrow(index, step, columns, rows, tested * windows_left)?;
            scan.filters.record(index, tested, rows.len(), started);
            if matches!(step.test, Test::Runtime(_)) {
                scan.metrics.runtime_filtered_rows.fetch_add((tested - rows.len()) as u64, Ordering::Relaxed);
            }
        }
        Ok(rows)
    }

    /// `expected` is the number of rows that the step is likely to see in the rest of the row group.
    fn narrow(
        &mut self,
        index: usize,
        step: &Step,
        columns: &mut [ColumnReader],
        rows: Rows,
        expected: usize,
    ) -> Result<Rows> {
        let test = |values: Vec<ArrayRef>, count: usize| match (&step.test, &self.keys[index], &values[..]) {
            (Test::Exact(predicate), ..) => predicate.evaluate(values, count),
            (Test::Runtime(_), Some(keys), [values]) => {
                let found = keys.may_contain(values)?;
                Ok(values.nulls().map_or_else(|| found.clone(), |known| &found & known.inner()))
            }
            _ => Err(Error::internal("a runtime filter has no keys")),
        };
        let read = |columns: &mut [ColumnReader], rows: &Rows| {
            step.columns.iter().map(|column| columns[*column].read(rows)).collect::<Result<Vec<_>>>()
        };
        let is_repeatable = !matches!(&step.test, Test::Exact(predicate) if predicate.is_volatile);
        if is_repeatable && step.columns.iter().all(|c| matches!(columns[*c], ColumnReader::Constant(_))) {
            let passes = test(read(columns, &Rows::Range(0..1))?, 1)?.value(0);
            return Ok(if passes { rows } else { Rows::NONE });
        }
        if let (true, [column]) = (is_repeatable, &step.columns[..])
            && let Some(coded) = columns[*column].coded()
        {
            let verdicts = &mut self.verdicts[index];
            if matches!(verdicts, Verdicts::Untested) && coded.entries <= expected {
                let tested = coded.dictionary().and_then(|entries| test(vec![entries], coded.entries));
                *verdicts =
                    tested.map_or(Verdicts::Failed, |passes| Verdicts::Known(passes.iter().collect()));
            }
            if let Verdicts::Known(passes) = verdicts {
                return Ok(coded.select(&rows, passes));
            }
        }
        let keep = test(read(columns, &rows)?, rows.len())?;
        Ok(rows.filter(&keep))
    }
}

/// Whether some row could make the filter an error. Whatever is not known to be safe could, overflow included:
/// steps are ordered by their timing, and that must not decide whether a query fails.
fn can_fail(filter: &Expr, columns: &Schema) -> bool {
    let is_safe = |node: &Expr| match node {
        Expr::BinaryExpr(binary) => {
            use Operator::*;
            matches!(
                binary.op,
                Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or | IsDistinctFrom | IsNotDistinctFrom
            )
        }
        Expr::Like(like) => matches!(*like.pattern, Expr::Literal(..)),
        Expr::Cast(cast) => widens(&cast.expr, cast.field.data_type(), columns),
        Expr::ScalarFunction(call) => matches!(call.name(), "starts_with" | "ends_with" | "contains"),
        Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_) | Expr::Not(_) => true,
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Between(_) | Expr::InList(_) => true,
        Expr::IsTrue(_) | Expr::IsNotTrue(_) | Expr::IsFalse(_) | Expr::IsNotFalse(_) => true,
        _ => false,
    };
    filter.exists(|node| Ok(!is_safe(node))).unwrap_or(true)
}

/// Whether what the filter does to its columns maps their bounds to bounds. A cast to text does not, and
/// neither does negation, under which NaN stays on top.
fn keeps_order(filter: &Expr, columns: &Schema) -> bool {
    let reorders = |node: &Expr| match node {
        Expr::Cast(cast) => !widens(&cast.expr, cast.field.data_type(), columns),
        Expr::TryCast(_) | Expr::Negative(_) => true,
        _ => false,
    };
    !filter.exists(|node| Ok(reorders(node))).unwrap_or(true)
}

/// Whether `operand` is a column all of whose values fit `to`.
fn widens(operand: &Expr, to: &DataType, columns: &Schema) -> bool {
    let Expr::Column(column) = operand else { return false };
    let common = |field: &Field| common_type(field.data_type(), to);
    columns.field_with_name(column.name()).is_ok_and(|field| common(field).as_ref() == Some(to))
}

//! Window functions. Those with the same partitions and order share one [`Rel::Window`].

use arrow::datatypes::DataType;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::WindowFunctionDefinition;
use datafusion::logical_expr::expr::{Sort, WindowFunction};
use datafusion::sql::sqlparser::ast::{self, NamedWindowDefinition, NamedWindowExpr, WindowSpec, WindowType};
use itertools::Itertools;
use linn_common::{Error, Result, did_you_mean};
use linn_functions::registry;

use super::binder::Binder;
use super::function::call_name;
use super::library::in_engine_type;
use super::scalar::Typed;
use super::scope::Clause;
use crate::algebra::{ColumnId, Expr, Rel, SortKey, columns_of};
use crate::sql::{Identifier, limits};

/// The definition of the window `name`. A definition may build on those before it.
fn named_window(name: &ast::Ident, known: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let names = known.iter().map(|definition| &definition.0.value);
    let Some(position) = Identifier::from(name).position_in(names.clone()) else {
        let near = did_you_mean(&name.value, names);
        return Err(Error::unknown_object(format!("unknown window `{}`{near}", name.value)));
    };
    match &known[position].1 {
        NamedWindowExpr::NamedWindow(other) => named_window(other, &known[..position]),
        NamedWindowExpr::WindowSpec(spec) => completed(spec.clone(), &known[..position]),
    }
}

fn completed(mut spec: WindowSpec, known: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = spec.window_name.take() else { return Ok(spec) };
    let mut base = named_window(&name, known)?;
    if !spec.partition_by.is_empty()
        || (!spec.order_by.is_empty() && !base.order_by.is_empty())
        || (spec.window_frame.is_some() && base.window_frame.is_some())
    {
        let name = name.value;
        return Err(Error::invalid(format!(
            "a window can only add an order or a frame that `{name}` does not have"
        )));
    }
    base.order_by.extend(spec.order_by);
    base.window_frame = base.window_frame.or(spec.window_frame);
    Ok(base)
}

impl Binder<'_> {
    pub fn window_function(&mut self, call: &ast::Function, name: &str) -> Result<Typed> {
        let frame = self.frame();
        if !frame.clause.follows_windows() {
            let advice =
                if matches!(frame.clause, Clause::Where | Clause::Having) { "; use QUALIFY" } else { "" };
            let clause = frame.clause.name();
            return Err(Error::invalid(format!(
                "the window function `{name}` cannot stand in {clause}{advice}"
            )));
        }
        limits::WINDOWS.check(frame.named_windows.len())?;
        let mut resolved = call.clone();
        resolved.over = Some(WindowType::WindowSpec(match resolved.over.take() {
            Some(WindowType::NamedWindow(window)) => named_window(&window, &frame.named_windows)?,
            Some(WindowType::WindowSpec(spec)) => completed(spec, &frame.named_windows)?,
            None => return Err(Error::internal("a window function has no window")),
        }));
        let Typed { expr, data_type, .. } = self.plan_call(resolved, name)?;
        let frame = self.frame();
        if columns_of(&expr).into_iter().any(|id| frame.is_window(id) || frame.is_unnest(id)) {
            return Err(Error::invalid(format!(
                "`{name}` cannot hold a window function or `unnest`; use a subquery"
            )));
        }
        let Expr::WindowFunction(function) = expr else {
            return Err(Error::internal("a window function got lost"));
        };
        if function.params.filter.is_some() && matches!(function.fun, WindowFunctionDefinition::WindowUDF(_))
        {
            return Err(Error::invalid(format!("`{name}` is not an aggregate, so it cannot have FILTER")));
        }
        let known = frame.windows.iter().find(|(_, known)| *known == *function).map(|(id, _)| *id);
        let id = known.unwrap_or_else(|| {
            let id = self.columns.add(call_name(&ast::Function { over: None, ..call.clone() }), data_type);
            self.frame().windows.push((id, *function));
            id
        });
        in_engine_type(self.column(id))
    }

    /// Adds the frame's window functions to `input`.
    pub fn add_windows(&mut self, mut input: Rel) -> Result<Rel> {
        type Functions = Vec<(ColumnId, Expr)>;
        let mut windows: Vec<(Vec<Expr>, Vec<Sort>, Functions)> = Vec::new();
        for (id, mut function) in std::mem::take(&mut self.frame().windows) {
            let partition_by = std::mem::take(&mut function.params.partition_by);
            let order_by = std::mem::take(&mut function.params.order_by);
            match windows.iter_mut().find(|window| window.0 == partition_by && window.1 == order_by) {
                Some(window) => window.2.push((id, function.into())),
                None => windows.push((partition_by, order_by, vec![(id, function.into())])),
            }
            limits::WINDOWS.check(windows.len())?;
        }
        for (mut keys, sorts, functions) in windows {
            let partition_count = keys.len();
            keys.extend(sorts.iter().map(|sort| sort.expr.clone()));
            input = self.attach(input, keys.iter().chain(functions.iter().map(|(_, function)| function)));
            let (keyed, mut partition_by) = self.materialize(input, keys)?;
            let key = |(column, sort): (ColumnId, &Sort)| SortKey {
                column,
                descending: !sort.asc,
                nulls_first: sort.nulls_first,
            };
            let order_by = partition_by.split_off(partition_count).into_iter().zip(&sorts).map(key).collect();
            let partition_by = partition_by.into_iter().unique().collect();
            input = Rel::Window { input: Box::new(keyed), partition_by, order_by, functions };
        }
        Ok(input)
    }

    /// Numbers the rows of each partition from 1. The number is a bigint.
    pub fn number_rows(
        &mut self,
        input: Rel,
        partition_by: &[ColumnId],
        order_by: Vec<SortKey>,
    ) -> Result<(Rel, Typed)> {
        let function = WindowFunction::new(registry().udwf("row_number")?, Vec::new());
        let number = self.columns.add("row_number()", DataType::UInt64);
        let partition_by = partition_by.iter().copied().unique().collect();
        let window = Rel::Window {
            input: Box::new(input),
            partition_by,
            order_by,
            functions: vec![(number, function.into())],
        };
        Ok((window, in_engine_type(self.column(number))?))
    }
}

//! Function calls. Aggregates, window functions and `unnest` become columns that the SELECT computes.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use linn_common::{Error, Result, did_you_mean};
use linn_functions::registry;

use super::binder::{Binder, refuse_any, rename_columns, unsupported};
use super::coerce::Mixing;
use super::library::{self, in_engine_type};
use super::scalar::Typed;
use super::scope::Clause;
use super::select_list::written_name;
use crate::algebra::{ColumnId, Expr, columns_of};
use crate::sql::Name;
use crate::sql::types::{TIME, TIMESTAMP, UTC};

const CLOCKS: [&str; 7] =
    ["now", "current_timestamp", "localtimestamp", "current_date", "today", "current_time", "localtime"];

/// The planner's own functions are registered only so that executors can find them.
fn is_public(function: &str) -> bool {
    !["in_place", "only_row"].contains(&function)
}

/// The arguments of a call that has nothing but unnamed arguments.
fn plain_arguments<'c>(call: &'c ast::Function, name: &str) -> Result<Vec<&'c ast::Expr>> {
    check_scalar_call(call, name)?;
    match &call.args {
        FunctionArguments::List(list) => unnamed_arguments(&list.args, name),
        _ => Ok(Vec::new()),
    }
}

pub(super) fn unnamed_arguments<'c>(
    arguments: &'c [FunctionArg],
    function: &str,
) -> Result<Vec<&'c ast::Expr>> {
    let unnamed = |argument: &'c FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(value),
        other => Err(Error::invalid(format!("the function `{function}` does not take `{other}`"))),
    };
    arguments.iter().map(unnamed).collect()
}

fn check_scalar_call(call: &ast::Function, name: &str) -> Result<()> {
    let list = if let FunctionArguments::List(list) = &call.args { Some(list) } else { None };
    let clauses = [
        (call.over.is_some(), "OVER"),
        (call.filter.is_some(), "FILTER"),
        (!call.within_group.is_empty(), "WITHIN GROUP"),
        (call.null_treatment.is_some(), "IGNORE NULLS"),
        (list.is_some_and(|list| list.duplicate_treatment.is_some()), "DISTINCT"),
        (list.is_some_and(|list| !list.clauses.is_empty()), "a clause after its arguments"),
    ];
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, clause)) => {
            Err(Error::invalid(format!("`{name}` is not an aggregate, so it cannot have {clause}")))
        }
        None => Ok(()),
    }
}

/// Only `count(*)` has a star, and only ORDER BY and the treatment of NULLs may follow the arguments.
fn check_argument_list(call: &ast::Function, name: &str) -> Result<()> {
    refuse_any(&[(call.parameters != FunctionArguments::None, "a second list of arguments")])?;
    let list = match &call.args {
        FunctionArguments::List(list) => list,
        FunctionArguments::None => return Ok(()),
        FunctionArguments::Subquery(_) => return Err(unsupported(format!("{name}(SELECT ...)"))),
    };
    for argument in &list.args {
        match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(_))
            | FunctionArg::Named { arg: FunctionArgExpr::Expr(_), .. } => {}
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard)
                if name == "count" && list.args.len() == 1 && list.duplicate_treatment.is_none() => {}
            other => {
                return Err(Error::invalid(format!("the function `{name}` does not take `{other}` here")));
            }
        }
    }
    let is_known = |clause: &&_| {
        matches!(
            clause,
            ast::FunctionArgumentClause::OrderBy(_) | ast::FunctionArgumentClause::IgnoreOrRespectNulls(_)
        )
    };
    list.clauses
        .iter()
        .find(|clause| !is_known(clause))
        .map_or(Ok(()), |clause| Err(unsupported(format!("`{clause}`"))))
}

impl Binder<'_> {
    pub fn function(&mut self, call: &ast::Function) -> Result<Typed> {
        let path = Name::try_from(&call.name)?.0;
        // `user` and `current_date` parse as calls, but a table may have a column of that name.
        if call.args == FunctionArguments::None
            && let Some(column) = self.try_resolve(&path)?
        {
            return Ok(column);
        }
        let name = match path.as_slice() {
            [name] => name.folded(),
            _ => call.name.to_string(),
        };
        let name = name.as_str();
        let functions = registry().task_context();
        let is_aggregate = functions.aggregate_functions().contains_key(name);
        let is_window = functions.window_functions().contains_key(name);
        let is_scalar =
            (functions.scalar_functions().contains_key(name) && is_public(name)) || name == "make_map";
        check_argument_list(call, name)?;
        match name {
            _ if CLOCKS.contains(&name) => self.clock(call, name),
            "grouping" | "grouping_id" => self.grouping(call, name),
            "unnest" => self.unnest(call),
            "version" if plain_arguments(call, name)?.is_empty() => {
                Ok(Typed::string(concat!("linn ", env!("CARGO_PKG_VERSION"))))
            }
            _ if call.over.is_some() && (is_aggregate || is_window) => self.window_function(call, name),
            _ if is_scalar => self.scalar_function(call, name),
            _ if is_aggregate => self.aggregate(call, name),
            _ if is_window => {
                Err(Error::invalid(format!("the window function `{name}` needs an OVER clause")))
            }
            _ if call.args == FunctionArguments::None => self.resolve(&path),
            _ if functions.higher_order_functions().contains_key(name) => {
                Err(unsupported(format!("`{name}`, like every function that takes a lambda,")))
            }
            _ => {
                let known = functions.scalar_functions().keys().chain(functions.aggregate_functions().keys());
                let known = known.chain(functions.window_functions().keys());
                let near = did_you_mean(name, known.filter(|known| is_public(known)));
                Err(Error::unknown_object(format!("unknown function `{name}`{near}")))
            }
        }
    }

    fn clock(&mut self, call: &ast::Function, name: &str) -> Result<Typed> {
        if !plain_arguments(call, name)?.is_empty() {
            return Err(Error::invalid(format!("the function `{name}` takes no arguments")));
        }
        self.repeatable = false;
        let micros = self.context.now.timestamp_micros();
        let now = Typed::literal(ScalarValue::TimestampMicrosecond(Some(micros), Some(UTC.into())));
        match name {
            "localtimestamp" => self.cast(now, &TIMESTAMP),
            "current_date" | "today" => self.cast(now, &DataType::Date32),
            "current_time" | "localtime" => self.cast(now, &TIME),
            _ => Ok(now),
        }
    }

    fn scalar_function(&mut self, call: &ast::Function, name: &str) -> Result<Typed> {
        check_scalar_call(call, name)?;
        if matches!(name, "coalesce" | "ifnull" | "nvl" | "greatest" | "least" | "nullif") {
            let arguments = self.scalars(plain_arguments(call, name)?)?;
            return self.call_in_one_type(name, arguments);
        }
        let mut node = ast::Expr::Function(call.clone());
        let arguments = self.take_operands(&mut node, false)?;
        let adapt = |argument: Typed| match (name, &argument.data_type) {
            // DataFusion would go through nanoseconds, which end in the year 2262.
            ("date_trunc" | "datetrunc" | "date_bin", DataType::Date32) => self.cast(argument, &TIMESTAMP),
            ("date_part" | "datepart", DataType::Null) => self.cast(argument, &TIMESTAMP),
            ("concat" | "concat_ws", DataType::Timestamp(..) | DataType::FixedSizeBinary(16)) => {
                self.cast(argument, &DataType::Utf8View)
            }
            _ => self.in_session_zone(argument),
        };
        let arguments = arguments.into_iter().map(adapt).collect::<Result<_>>()?;
        in_engine_type(library::plan(node, arguments)?)
    }

    /// Calls a function whose result is one of its arguments.
    pub fn call_in_one_type(&self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let (arguments, data_type) = self.unify(arguments, Mixing::Results(&format!("`{name}`")))?;
        if data_type == DataType::Null && !arguments.is_empty() {
            return Ok(Typed::literal(ScalarValue::Null));
        }
        let arguments =
            arguments.into_iter().map(|argument| Typed::new(argument, data_type.clone())).collect();
        let result = self.call(name, arguments)?;
        self.cast(result, &data_type)
    }

    /// Binds the call of an aggregate or a window function, with its FILTER, ORDER BY and OVER.
    pub fn plan_call(&mut self, mut call: ast::Function, name: &str) -> Result<Typed> {
        let filter = call.filter.take().map(|filter| self.condition(&filter, "FILTER")).transpose()?;
        // In `lag(abs(x) IGNORE NULLS)` the parser gives the clause to the inner call.
        if let FunctionArguments::List(list) = &mut call.args
            && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Function(inner)))) =
                list.args.last_mut()
            && call.null_treatment.is_none()
        {
            call.null_treatment = inner.null_treatment.take();
        }
        // The offsets of a frame are DataFusion's to read.
        let frame = spec_of(&mut call).and_then(|spec| spec.window_frame.take());
        let measures_range = frame.as_ref().is_some_and(measures_range);
        let has_default = matches!(name, "lag" | "lead")
            && matches!(&call.args, FunctionArguments::List(list) if list.args.len() == 3);
        let mut node = ast::Expr::Function(call);
        let mut operands = self.take_operands(&mut node, false)?;
        if let ast::Expr::Function(call) = &mut node
            && let Some(spec) = spec_of(call)
        {
            spec.window_frame = frame;
        }
        // The order's key is the last operand. An offset too large for its type would count as UNBOUNDED.
        if let Some(key) = operands.last_mut().filter(|key| measures_range && key.data_type.is_integer()) {
            *key = self.cast(key.clone(), &DataType::Int64)?;
        }
        if let ([value, _, default, ..], true) = (operands.as_mut_slice(), has_default) {
            let (left, right, data_type) =
                self.unify_pair(value.clone(), default.clone(), Mixing::Results(name))?;
            (*value, *default) = (Typed::new(left, data_type.clone()), Typed::new(right, data_type));
        }
        // The middle of two integers need not be an integer.
        if name == "median" && operands.first().is_some_and(|value| value.data_type.is_integer()) {
            let value = self.cast(operands.remove(0), &DataType::Float64)?;
            operands.insert(0, value);
        }
        let mut planned = library::plan(node, operands)?;
        match &mut planned.expr {
            Expr::AggregateFunction(function) => function.params.filter = filter.map(Box::new),
            Expr::WindowFunction(function) => function.params.filter = filter.map(Box::new),
            _ => return Err(unsupported(format!("this use of `{name}`"))),
        }
        Ok(planned)
    }

    fn aggregate(&mut self, call: &ast::Function, name: &str) -> Result<Typed> {
        let first_read = self.outer_reads.len();
        let was_inside = std::mem::replace(&mut self.frame().inside_aggregate, true);
        let planned = self.plan_call(call.clone(), name);
        self.frame().inside_aggregate = was_inside;
        let Typed { mut expr, data_type, .. } = planned?;

        // An aggregate of nothing but an enclosing query's columns belongs to that query.
        let innermost = self.frames.len() - 1;
        let reads = &self.outer_reads[first_read..];
        let depth_of = |id| reads.iter().find(|(_, read)| *read == id).map_or(innermost, |(depth, _)| *depth);
        let depth = columns_of(&expr).into_iter().map(depth_of).max().unwrap_or(innermost).min(innermost);
        let frame = &mut self.frames[depth];
        if !frame.clause.follows_aggregation() {
            let advice = if frame.clause == Clause::Where { "; use HAVING" } else { "" };
            return Err(Error::invalid(format!(
                "the aggregate `{name}` cannot stand in {}{advice}",
                frame.clause.name()
            )));
        }
        if let Some(regrouped) = frame.regrouped.as_ref().filter(|_| depth < innermost) {
            expr =
                rename_columns(expr, |id| regrouped.iter().find(|(_, new)| *new == id).map(|(old, _)| *old))?;
        }
        if columns_of(&expr).into_iter().any(|id| frame.is_aggregate(id) || frame.is_window(id)) {
            return Err(Error::invalid(format!(
                "the aggregate `{name}` cannot hold an aggregate or a window function"
            )));
        }
        let id = match frame.aggregates.iter().find(|(_, known)| *known == expr) {
            Some((id, _)) => *id,
            None => {
                let id = self.columns.add(call_name(call), data_type);
                frame.aggregates.push((id, expr));
                id
            }
        };
        if depth < innermost {
            let own_reads = self.outer_reads.split_off(first_read);
            self.outer_reads.extend(own_reads.into_iter().filter(|(read_depth, _)| *read_depth < depth));
            self.outer_reads.push((depth, id));
        }
        in_engine_type(self.column(id))
    }

    fn grouping(&mut self, call: &ast::Function, name: &str) -> Result<Typed> {
        let clause = self.frame().clause;
        if !clause.follows_aggregation() {
            return Err(Error::invalid(format!("`{name}` cannot stand in {}", clause.name())));
        }
        let keys = self.scalars(plain_arguments(call, name)?)?;
        if !(1..32).contains(&keys.len()) {
            return Err(Error::invalid(format!("`{name}` takes 1 to 31 expressions of GROUP BY")));
        }
        let keys: Vec<_> = keys.into_iter().map(|key| key.expr).collect();
        let known = self.frame().groupings.iter().find(|(_, known)| *known == keys).map(|(id, _)| *id);
        let id = known.unwrap_or_else(|| {
            let id = self.columns.add(call_name(call), DataType::Int32);
            self.frame().groupings.push((id, keys));
            id
        });
        Ok(self.column(id))
    }

    fn unnest(&mut self, call: &ast::Function) -> Result<Typed> {
        let clause = self.frame().clause;
        if !matches!(clause, Clause::Select | Clause::GroupBy | Clause::OrderBy) {
            return Err(Error::invalid(format!(
                "`unnest` cannot stand in {}; put it in FROM",
                clause.name()
            )));
        }
        let [list] = plain_arguments(call, "unnest")?[..] else {
            return Err(Error::invalid("in an expression, `unnest` takes one array"));
        };
        let list = self.scalar(list)?;
        let (id, list) = self.elements_of(list, "unnest")?;
        let unnests = &mut self.frame().unnests;
        let known: Option<ColumnId> = unnests.iter().find(|(_, known)| *known == list).map(|(id, _)| *id);
        if known.is_none() {
            unnests.push((id, list));
        }
        Ok(self.column(known.unwrap_or(id)))
    }
}

/// Whether a frame reaches a distance from the current row's value, as `RANGE 10 PRECEDING` does.
fn measures_range(frame: &ast::WindowFrame) -> bool {
    use ast::WindowFrameBound::{Following, Preceding};
    let mut bounds = [&frame.start_bound].into_iter().chain(&frame.end_bound);
    frame.units == ast::WindowFrameUnits::Range
        && bounds.any(|bound| matches!(bound, Preceding(Some(_)) | Following(Some(_))))
}

fn spec_of(call: &mut ast::Function) -> Option<&mut ast::WindowSpec> {
    if let Some(ast::WindowType::WindowSpec(spec)) = &mut call.over { Some(spec) } else { None }
}

pub(super) fn call_name(call: &ast::Function) -> String {
    written_name(ast::Expr::Function(call.clone()))
}

//! Hands one node of an expression to DataFusion, which knows the functions and their special syntax.
//!
//! The node's operands are bound here and stand in as the columns `p0`, `p1` and so on. So DataFusion never sees
//! a name or a subquery, and does not coerce again what lies below the node.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, DataFusionError, ScalarValue, TableReference};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner};
use datafusion::logical_expr::{
    AggregateUDF, ExprSchemable, HigherOrderUDF, Operator, ScalarUDF, TableSource, WindowUDF, binary_expr,
};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, VisitMut, VisitorMut};
use itertools::Itertools;
use linn_common::{Error, ErrorKind, Result};
use linn_functions::registry;

use super::binder::Binder;
use super::cast::{engine_type, plain_cast};
use super::scalar::Typed;
use crate::algebra::Expr;
use crate::sql::type_name;

impl Binder<'_> {
    /// Binds a scalar that is not a plain function call, such as `substring(s FROM 2)` or `[1, 2]`.
    pub fn by_library(&mut self, node: &ast::Expr) -> Result<Typed> {
        let mut node = node.clone();
        let keeps_strings = matches!(node, ast::Expr::AtTimeZone { .. } | ast::Expr::SimilarTo { .. });
        let mut operands = self.take_operands(&mut node, keeps_strings)?;
        if matches!(node, ast::Expr::Extract { .. }) {
            operands =
                operands.into_iter().map(|operand| self.in_session_zone(operand)).collect::<Result<_>>()?;
        }
        in_engine_type(plan(node, operands)?)
    }

    /// Binds a node that has no operands.
    pub fn library_constant(&self, node: ast::Expr) -> Result<Typed> {
        in_engine_type(plan(node, Vec::new())?)
    }

    pub fn library_operator(&self, left: Typed, op: Operator, right: Typed) -> Result<Typed> {
        let operands = vec![left, right];
        in_engine_type(complete(binary_expr(stand_in(0), op, stand_in(1)), &schema_of(&operands)?, operands)?)
    }

    pub fn subscript(&mut self, value: Typed, step: &ast::AccessExpr) -> Result<Typed> {
        // The library would look a literal up without giving it the type of the map's keys.
        if let (DataType::Map(..), ast::AccessExpr::Subscript(ast::Subscript::Index { index })) =
            (&value.data_type, step)
        {
            let key = self.scalar(index)?;
            let found = self.call("map_extract", vec![value, key])?;
            return self.call("array_element", vec![found, Typed::literal(1_i64.into())]);
        }
        // DataFusion takes a string in brackets for a field's name, and wants a constant of the keys' exact type.
        if let (DataType::Map(..), ast::AccessExpr::Subscript(ast::Subscript::Index { index })) =
            (&value.data_type, step)
        {
            let key = self.scalar(index)?;
            let found = self.call("map_extract", vec![value, key])?;
            return self.call("array_element", vec![found, Typed::literal(ScalarValue::Int64(Some(1)))]);
        }
        let mut step = step.clone();
        let operands = self.take_from(&mut step, vec![value], true, true)?;
        let root = Box::new(ast::Expr::Identifier(ast::Ident::new(stand_in_name(0))));
        in_engine_type(plan(ast::Expr::CompoundFieldAccess { root, access_chain: vec![step] }, operands)?)
    }

    /// Calls a scalar function by its name.
    pub fn call(&self, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
        let call = registry().udf(name)?.call((0..arguments.len()).map(stand_in).collect());
        in_engine_type(complete(call, &schema_of(&arguments)?, arguments)?)
    }

    /// Binds the operands of `node` and leaves stand-ins in their places. Where the syntax
    /// itself asks for a string, such as a zone, `keeps_strings` leaves it in place.
    pub fn take_operands(&mut self, node: &mut ast::Expr, keeps_strings: bool) -> Result<Vec<Typed>> {
        self.take_from(node, Vec::new(), keeps_strings, false)
    }

    fn take_from(
        &mut self,
        tree: &mut impl VisitMut,
        operands: Vec<Typed>,
        keeps_strings: bool,
        is_inside: bool,
    ) -> Result<Vec<Typed>> {
        let mut taker = OperandTaker { binder: self, operands, keeps_strings, is_inside };
        match tree.visit(&mut taker) {
            ControlFlow::Break(error) => Err(error),
            ControlFlow::Continue(()) => Ok(taker.operands),
        }
    }
}

struct OperandTaker<'b, 'a> {
    binder: &'b mut Binder<'a>,
    operands: Vec<Typed>,
    keeps_strings: bool,
    /// False until the node itself, which is not its own operand, has been entered.
    is_inside: bool,
}

impl VisitorMut for OperandTaker<'_, '_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, node: &mut ast::Expr) -> ControlFlow<Error> {
        let is_operand = std::mem::replace(&mut self.is_inside, true);
        let stays = match node {
            ast::Expr::Named { .. } => true,
            ast::Expr::Value(literal) => {
                self.keeps_strings && matches!(literal.value, ast::Value::SingleQuotedString(_))
            }
            _ => false,
        };
        if is_operand && !stays {
            match self.binder.scalar(node) {
                Ok(operand) => self.operands.push(operand),
                Err(error) => return ControlFlow::Break(error),
            }
            *node = ast::Expr::Identifier(ast::Ident::new(stand_in_name(self.operands.len() - 1)));
        }
        ControlFlow::Continue(())
    }
}

fn stand_in_name(position: usize) -> String {
    format!("p{position}")
}

fn stand_in(position: usize) -> Expr {
    Expr::Column(Column::new_unqualified(stand_in_name(position)))
}

fn position_of(expr: &Expr) -> Option<usize> {
    let Expr::Column(column) = expr else { return None };
    column.name.strip_prefix('p')?.parse().ok()
}

fn schema_of(operands: &[Typed]) -> Result<DFSchema> {
    let field = |(position, operand): (usize, &Typed)| {
        Field::new(stand_in_name(position), operand.data_type.clone(), true)
    };
    Ok(DFSchema::from_unqualified_fields(operands.iter().enumerate().map(field).collect(), HashMap::new())?)
}

pub(super) fn in_engine_type(value: Typed) -> Result<Typed> {
    let data_type = engine_type(&value.data_type);
    plain_cast(value, &data_type)
}

/// Plans a node whose operands have been taken.
pub(super) fn plan(node: ast::Expr, operands: Vec<Typed>) -> Result<Typed> {
    static FUNCTIONS: LazyLock<Functions> =
        LazyLock::new(|| Functions { planners: registry().expr_planners() });
    let schema = schema_of(&operands)?;
    let planned = SqlToRel::new(&*FUNCTIONS).sql_to_expr(node, &schema, &mut PlannerContext::new());
    complete(planned.map_err(users_mistake)?, &schema, operands)
}

/// Coerces and types a node over stand-ins, and puts the operands in their places.
fn complete(node: Expr, schema: &DFSchema, operands: Vec<Typed>) -> Result<Typed> {
    // Literals go in first, since a result's type can depend on them. DataFusion's own are plain strings.
    let with_literals = node.transform_up(|node| {
        let literal = position_of(&node).and_then(|position| operands.get(position)?.value());
        Ok(match (literal, node) {
            (Some(ScalarValue::Utf8View(text)), _) => {
                Transformed::yes(Expr::Literal(ScalarValue::Utf8(text.clone()), None))
            }
            (Some(value), _) => Transformed::yes(Expr::Literal(value.clone(), None)),
            (None, Expr::Alias(alias)) => Transformed::yes(*alias.expr),
            (None, other) => Transformed::no(other),
        })
    })?;
    let function = called_function(&with_literals.data, &operands);
    let coerced = with_literals.data.rewrite(&mut TypeCoercionRewriter::new(schema)).map_err(|error| {
        function.map_or_else(|| users_mistake(error), |name| wrong_arguments(&name, &operands))
    })?;
    let data_type = coerced.data.get_type(schema).map_err(users_mistake)?;

    let mut uses = vec![0_usize; operands.len()];
    for (column, count) in coerced.data.column_refs_counts() {
        if let Some(uses) =
            position_of(&Expr::Column(column.clone())).and_then(|position| uses.get_mut(position))
        {
            *uses = count;
        }
    }
    let mut operands: Vec<_> = operands.into_iter().map(|operand| operand.expr).collect();
    let filled = coerced.data.transform_up(|node| {
        let Some(position) = position_of(&node).filter(|position| *position < operands.len()) else {
            return Ok(Transformed::no(node));
        };
        uses[position] -= 1;
        let operand = &mut operands[position];
        Ok(Transformed::yes(if uses[position] == 0 { std::mem::take(operand) } else { operand.clone() }))
    })?;
    Ok(Typed::new(filled.data, data_type))
}

/// The name of the function, if `node` is one whose coercion can fail only on its arguments.
fn called_function(node: &Expr, operands: &[Typed]) -> Option<String> {
    match node {
        Expr::ScalarFunction(call) => Some(call.name().to_owned()),
        Expr::AggregateFunction(call) if call.params.args.len() == operands.len() => {
            Some(call.func.name().to_owned())
        }
        _ => None,
    }
}

fn wrong_arguments(function: &str, arguments: &[Typed]) -> Error {
    let types = arguments.iter().take(20).map(|argument| type_name(&argument.data_type)).join(", ");
    let scalar = registry().udf(function).ok().and_then(|function| function.documentation().cloned());
    let manual = scalar.or_else(|| registry().udaf(function).ok()?.documentation().cloned());
    let usage = manual
        .map(|manual| format!("; it is called as {}", manual.syntax_example.split_whitespace().join(" ")));
    Error::invalid(format!("the function `{function}` does not take ({types}){}", usage.unwrap_or_default()))
}

/// DataFusion calls some mistakes in a query internal errors, and follows others with long lists.
fn users_mistake(error: DataFusionError) -> Error {
    let Error { kind, message } = Error::from(error);
    let kind = if kind == ErrorKind::Internal { ErrorKind::Invalid } else { kind };
    Error { kind, message: message.lines().next().unwrap_or_default().to_owned() }
}

/// linn's functions, and no tables.
struct Functions {
    planners: Vec<Arc<dyn ExprPlanner>>,
}

impl ContextProvider for Functions {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>, DataFusionError> {
        Err(Error::unsupported(format!("a function cannot take a query over {name} as its argument")).into())
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.planners
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        registry().task_context().scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        registry().task_context().aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        registry().task_context().window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        registry().config()
    }

    fn udf_names(&self) -> Vec<String> {
        registry().udfs().into_iter().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        registry().udafs().into_iter().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        registry().udwfs().into_iter().collect()
    }
}

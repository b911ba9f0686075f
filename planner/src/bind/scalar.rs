//! Binds an expression, from its leaves up. Each node is typed once, when it is made.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Case, Like, Operator};
use datafusion::sql::sqlparser::ast::{self, AccessExpr, Spanned};
use linn_common::{Error, Result, did_you_mean};

use super::binder::{Binder, refuse_any, unsupported};
use super::coerce::Mixing;
use super::literal;
use super::parameters::Parameters;
use crate::algebra::{ColumnId, Expr};
use crate::sql::types::{STRING, arrow_type};
use crate::sql::{Identifier, type_name};

/// An expression with its type.
#[derive(Clone)]
pub(super) struct Typed {
    pub expr: Expr,
    pub data_type: DataType,
    /// A literal written without a type, which takes the type of what it meets if it can.
    pub is_bare: bool,
}

impl Typed {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, data_type, is_bare: false }
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, DataType::Boolean)
    }

    pub fn literal(value: ScalarValue) -> Self {
        Self { data_type: value.data_type(), expr: Expr::Literal(value, None), is_bare: false }
    }

    pub fn bare(value: ScalarValue) -> Self {
        Self { is_bare: true, ..Self::literal(value) }
    }

    pub fn string(text: &str) -> Self {
        Self::bare(ScalarValue::Utf8View(Some(text.to_owned())))
    }

    pub fn value(&self) -> Option<&ScalarValue> {
        if let Expr::Literal(value, _) = &self.expr { Some(value) } else { None }
    }

    /// The text of a string literal.
    pub fn text(&self) -> Option<&str> {
        self.value()?.try_as_str()?
    }

    pub fn negated_if(self, negated: bool) -> Self {
        if negated { Self::boolean(!self.expr) } else { self }
    }
}

impl Binder<'_> {
    pub fn column(&self, id: ColumnId) -> Typed {
        Typed::new(id.expr(), self.columns.data_type(id).clone())
    }

    pub fn copy(&mut self, value: &Typed) -> Result<Typed> {
        self.count_copy(&value.expr)?;
        Ok(value.clone())
    }

    pub fn scalar(&mut self, node: &ast::Expr) -> Result<Typed> {
        self.count_terms(1)?;
        self.scalar_node(node).map_err(|error| self.locate(error, || node.span()))
    }

    pub fn scalars<'n>(&mut self, nodes: impl IntoIterator<Item = &'n ast::Expr>) -> Result<Vec<Typed>> {
        nodes.into_iter().map(|node| self.scalar(node)).collect()
    }

    /// An expression that must be true, false or NULL. `user` is what asks for it.
    pub fn condition(&mut self, node: &ast::Expr, user: &str) -> Result<Expr> {
        let value = self.scalar(node)?;
        let condition =
            if matches!(value.data_type, DataType::Boolean | DataType::Null) || value.text().is_some() {
                self.cast(value, &DataType::Boolean)
            } else {
                Err(Error::invalid(format!(
                    "{user} needs a boolean, but this is of type {}",
                    type_name(&value.data_type)
                )))
            };
        condition.map(|value| value.expr).map_err(|error| self.locate(error, || node.span()))
    }

    fn scalar_node(&mut self, node: &ast::Expr) -> Result<Typed> {
        use ast::Expr as Sql;
        match node {
            Sql::Nested(inner) => self.scalar(inner),
            Sql::Identifier(name) => self.resolve(&[name.into()]),
            Sql::CompoundIdentifier(path) => {
                self.resolve(&path.iter().map(Identifier::from).collect::<Vec<_>>())
            }
            Sql::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain),
            Sql::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) => {
                self.parameter(name)
            }
            Sql::Value(value) => literal::value(&value.value),
            Sql::TypedString(typed) => {
                self.cast(literal::value(&typed.value.value)?, &arrow_type(&typed.data_type)?)
            }
            Sql::Interval(interval) => self.interval(node, interval),
            Sql::Cast { kind, expr, data_type, format } => {
                refuse_any(&[(format.is_some(), "CAST ... FORMAT")])?;
                let (value, to) = (self.scalar(expr)?, arrow_type(data_type)?);
                match kind {
                    ast::CastKind::Cast | ast::CastKind::DoubleColon => self.cast(value, &to),
                    ast::CastKind::TryCast | ast::CastKind::SafeCast => self.try_cast(value, &to),
                }
            }
            Sql::UnaryOp { op, expr } => self.unary(op, expr),
            Sql::BinaryOp { left, op, right } => self.binary(node, left, op, right),
            Sql::IsDistinctFrom(left, right) => self.comparison(left, Operator::IsDistinctFrom, right),
            Sql::IsNotDistinctFrom(left, right) => self.comparison(left, Operator::IsNotDistinctFrom, right),
            Sql::IsNull(inner) => Ok(Typed::boolean(self.scalar(inner)?.expr.is_null())),
            Sql::IsNotNull(inner) => Ok(Typed::boolean(self.scalar(inner)?.expr.is_not_null())),
            Sql::IsTrue(inner) => self.test(inner, "IS TRUE", Expr::is_true),
            Sql::IsNotTrue(inner) => self.test(inner, "IS NOT TRUE", Expr::is_not_true),
            Sql::IsFalse(inner) => self.test(inner, "IS FALSE", Expr::is_false),
            Sql::IsNotFalse(inner) => self.test(inner, "IS NOT FALSE", Expr::is_not_false),
            Sql::IsUnknown(inner) => self.test(inner, "IS UNKNOWN", Expr::is_null),
            Sql::IsNotUnknown(inner) => self.test(inner, "IS NOT UNKNOWN", Expr::is_not_null),
            Sql::Between { expr, negated, low, high } => self.between(expr, low, high, *negated),
            Sql::InList { expr, list, negated } => self.in_list(expr, list, *negated),
            Sql::Like { negated, any, expr, pattern, escape_char }
            | Sql::ILike { negated, any, expr, pattern, escape_char } => {
                refuse_any(&[(*any, "LIKE ANY")])?;
                self.like(expr, pattern, escape_char.as_deref(), *negated, matches!(node, Sql::ILike { .. }))
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Sql::Function(call) => self.function(call),
            Sql::Subquery(query) => self.scalar_subquery(query),
            Sql::Exists { subquery, negated } => Ok(self.exists(subquery)?.negated_if(*negated)),
            Sql::InSubquery { expr, subquery, negated } => {
                Ok(self.any_subquery(expr, Operator::Eq, subquery)?.negated_if(*negated))
            }
            Sql::AnyOp { left, compare_op, right, .. } | Sql::AllOp { left, compare_op, right } => {
                self.quantified(node, left, compare_op, right)
            }
            Sql::Extract { .. } | Sql::Ceil { .. } | Sql::Floor { .. } | Sql::Position { .. } => {
                self.by_library(node)
            }
            Sql::Substring { .. } | Sql::Trim { .. } | Sql::Overlay { .. } => self.by_library(node),
            Sql::SimilarTo { .. } | Sql::AtTimeZone { .. } | Sql::Tuple(_) => self.by_library(node),
            Sql::Array(_) | Sql::Struct { .. } | Sql::Dictionary(_) | Sql::Map(_) => self.by_library(node),
            Sql::Rollup(_) | Sql::Cube(_) | Sql::GroupingSets(_) => {
                Err(Error::invalid("ROLLUP, CUBE and GROUPING SETS can only stand in GROUP BY"))
            }
            Sql::Collate { .. } => Err(unsupported("COLLATE")),
            other => Err(unsupported(format!("the expression `{other}`"))),
        }
    }

    fn test(&mut self, operand: &ast::Expr, name: &str, build: fn(Expr) -> Expr) -> Result<Typed> {
        Ok(Typed::boolean(build(self.condition(operand, name)?)))
    }

    fn like(
        &mut self,
        text: &ast::Expr,
        pattern: &ast::Expr,
        escape: Option<&ast::Expr>,
        negated: bool,
        ignores_case: bool,
    ) -> Result<Typed> {
        let mut string = |node| {
            let value = self.scalar(node)?;
            match &value.data_type {
                DataType::Utf8View | DataType::Null => self.cast(value, &STRING),
                other => Err(Error::invalid(format!(
                    "LIKE needs strings, but this is of type {}",
                    type_name(other)
                ))),
            }
        };
        let (text, mut pattern) = (string(text)?, string(pattern)?);
        if let Some(escape) = escape {
            let escape = string(escape)?;
            let Some(Ok(escape)) = escape.text().map(|text| itertools::Itertools::at_most_one(text.chars()))
            else {
                return Err(Error::invalid("ESCAPE needs one character in single quotes"));
            };
            let is_unknown = pattern.value().is_some_and(ScalarValue::is_null)
                || matches!(self.parameters, Parameters::Unknown(_));
            if escape != Some('\\') && !is_unknown {
                let written = pattern.text().ok_or_else(|| unsupported("ESCAPE with a computed pattern"))?;
                pattern = Typed::string(&escaped_by_backslash(written, escape)?);
            }
        }
        let like = Like::new(negated, Box::new(text.expr), Box::new(pattern.expr), None, ignores_case);
        Ok(Typed::boolean(Expr::Like(like)))
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Typed> {
        let tests = branches.iter().map(|branch| &branch.condition);
        let (operand, tests): (_, Vec<_>) = match operand {
            Some(operand) => {
                let compared = self.scalars([operand].into_iter().chain(tests))?;
                let mut compared = self.unify(compared, Mixing::Compared)?.0.into_iter();
                (compared.next().map(Box::new), compared.collect())
            }
            None => (None, tests.map(|test| self.condition(test, "WHEN")).collect::<Result<_>>()?),
        };
        let results = self.scalars(branches.iter().map(|branch| &branch.result).chain(otherwise))?;
        let (results, data_type) = self.unify(results, Mixing::Results("CASE"))?;
        let mut results = results.into_iter().map(Box::new);
        let branches = tests.into_iter().map(Box::new).zip(results.by_ref()).collect();
        Ok(Typed::new(Expr::Case(Case::new(operand, branches, results.next())), data_type))
    }

    /// `root.field`, `root[index]` and `root[from:to]`, any number of times.
    fn access(&mut self, root: &ast::Expr, mut chain: &[AccessExpr]) -> Result<Typed> {
        crate::sql::limits::BRACKETS.check(chain.len())?;
        let mut value = if let ast::Expr::Identifier(first) = root {
            let mut path = vec![Identifier::from(first)];
            while let [AccessExpr::Dot(ast::Expr::Identifier(part)), rest @ ..] = chain {
                path.push(part.into());
                chain = rest;
            }
            self.resolve(&path)?
        } else {
            self.scalar(root)?
        };
        for step in chain {
            value = match step {
                AccessExpr::Dot(ast::Expr::Identifier(field)) => self.field(value, &field.into())?,
                AccessExpr::Dot(other) => return Err(unsupported(format!("`.{other}`"))),
                AccessExpr::Subscript(_) => self.subscript(value, step)?,
            };
        }
        Ok(value)
    }

    pub fn field(&self, value: Typed, name: &Identifier) -> Result<Typed> {
        let DataType::Struct(fields) = &value.data_type else {
            let data_type = type_name(&value.data_type);
            return Err(Error::invalid(format!("a value of type {data_type} has no field `{}`", name.text)));
        };
        let names = fields.iter().map(|field| field.name());
        let Some(position) = name.position_in(names.clone()) else {
            let near = did_you_mean(&name.text, names);
            return Err(Error::unknown_column(format!("unknown field `{}`{near}", name.text)));
        };
        let field = Typed::string(fields[position].name());
        self.call("get_field", vec![value, field])
    }
}

/// The same LIKE pattern with the backslash as its escape, which is the only one that the kernels know.
fn escaped_by_backslash(pattern: &str, escape: Option<char>) -> Result<String> {
    let mut result = String::with_capacity(pattern.len());
    let mut letters = pattern.chars();
    while let Some(mut letter) = letters.next() {
        let is_escaped = Some(letter) == escape;
        if is_escaped {
            letter =
                letters.next().ok_or_else(|| Error::invalid("a LIKE pattern cannot end with its escape"))?;
        }
        if letter == '\\' || (is_escaped && matches!(letter, '%' | '_')) {
            result.push('\\');
        }
        result.push(letter);
    }
    Ok(result)
}

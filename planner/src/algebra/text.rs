//! Expressions as SQL, for EXPLAIN and for the labels of computed columns.

use std::fmt::{Result, Write};

use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Case, Like, Operator};

use super::{ColumnId, Columns, Expr};
use crate::sql::type_name;

const LONGEST: usize = 200;

/// `expr` as a user would write it, cut short if it is long. The work stops where the text does.
pub(super) fn sql_text(expr: &Expr, columns: &Columns) -> String {
    let mut writer = Writer { columns, text: String::new() };
    if writer.expr(expr).is_err() {
        writer.text.push('…');
    }
    writer.text
}

struct Writer<'a> {
    columns: &'a Columns,
    text: String,
}

/// Fails when the text is full.
impl Write for Writer<'_> {
    fn write_str(&mut self, more: &str) -> Result {
        let fits = more.floor_char_boundary(LONGEST - self.text.len());
        self.text.push_str(&more[..fits]);
        if fits == more.len() { Ok(()) } else { Err(std::fmt::Error) }
    }
}

/// How tightly an expression holds together, from the loosest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    Or,
    And,
    Not,
    Test,
    Other,
    Sum,
    Product,
    Atom,
}

fn binding(expr: &Expr) -> Binding {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(BinaryExpr { op, .. }) => match op {
            Or => Binding::Or,
            And => Binding::And,
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => Binding::Test,
            Plus | Minus => Binding::Sum,
            Multiply | Divide | Modulo => Binding::Product,
            _ => Binding::Other,
        },
        Expr::Not(_) => Binding::Not,
        Expr::Negative(_) => Binding::Product,
        Expr::Like(_) | Expr::SimilarTo(_) | Expr::InList(_) | Expr::Between(_) => Binding::Test,
        _ if postfix_test(expr).is_some() => Binding::Test,
        _ => Binding::Atom,
    }
}

fn postfix_test(expr: &Expr) -> Option<(&Expr, &'static str)> {
    Some(match expr {
        Expr::IsNull(operand) | Expr::IsUnknown(operand) => (operand, "NULL"),
        Expr::IsNotNull(operand) | Expr::IsNotUnknown(operand) => (operand, "NOT NULL"),
        Expr::IsTrue(operand) => (operand, "TRUE"),
        Expr::IsNotTrue(operand) => (operand, "NOT TRUE"),
        Expr::IsFalse(operand) => (operand, "FALSE"),
        Expr::IsNotFalse(operand) => (operand, "NOT FALSE"),
        _ => return None,
    })
}

impl Writer<'_> {
    fn expr(&mut self, expr: &Expr) -> Result {
        let own = binding(expr);
        let not = |negated| if negated { " NOT" } else { "" };
        if let Some((operand, test)) = postfix_test(expr) {
            self.operand(operand, own)?;
            return write!(self, " IS {test}");
        }
        match expr {
            Expr::Column(column) => {
                self.write_str(ColumnId::named(column).map_or(&column.name, |id| self.columns.label(id)))
            }
            Expr::Literal(value, _) => self.literal(value),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                // AND inside OR needs no brackets, but reads better with them.
                let loosest = if own <= Binding::And { Binding::And } else { own };
                let chains = |side| binding(side) == own && !matches!(own, Binding::Test | Binding::Other);
                if chains(left) { self.expr(left) } else { self.operand(left, loosest) }?;
                write!(self, " {op} ")?;
                if chains(right) && own <= Binding::And {
                    self.expr(right)
                } else {
                    self.operand(right, loosest)
                }
            }
            Expr::Not(operand) => {
                self.write_str("NOT ").and_then(|()| self.operand(operand, Binding::Product))
            }
            Expr::Negative(operand) => self.write_str("-").and_then(|()| self.operand(operand, own)),
            Expr::Like(like) => self.pattern(like, if like.case_insensitive { "ILIKE" } else { "LIKE" }),
            Expr::SimilarTo(like) => self.pattern(like, "SIMILAR TO"),
            Expr::InList(list) => {
                self.operand(&list.expr, own)?;
                write!(self, "{} IN ", not(list.negated))?;
                self.call("", false, &list.list)
            }
            Expr::Between(between) => {
                self.operand(&between.expr, own)?;
                write!(self, "{} BETWEEN ", not(between.negated))?;
                self.operand(&between.low, own)?;
                self.write_str(" AND ")?;
                self.operand(&between.high, own)
            }
            Expr::Case(case) => self.case(case),
            Expr::Cast(cast) => self.cast("CAST", &cast.expr, cast.field.data_type()),
            Expr::TryCast(cast) => self.cast("TRY_CAST", &cast.expr, cast.field.data_type()),
            Expr::ScalarFunction(call) => self.call(call.name(), false, &call.args),
            Expr::HigherOrderFunction(call) => self.call(call.func.name(), false, &call.args),
            Expr::Lambda(lambda) => {
                write!(self, "({}) -> ", lambda.params.join(", ")).and_then(|()| self.expr(&lambda.body))
            }
            Expr::AggregateFunction(call) => {
                self.call(call.func.name(), call.params.distinct, &call.params.args)?;
                self.filter(call.params.filter.as_deref())
            }
            Expr::WindowFunction(call) => {
                self.call(call.fun.name(), call.params.distinct, &call.params.args)?;
                self.filter(call.params.filter.as_deref())
            }
            other => write!(self, "{other}"),
        }
    }

    /// Writes `expr`, in brackets unless it binds more tightly than `parent`.
    fn operand(&mut self, expr: &Expr, parent: Binding) -> Result {
        if binding(expr) > parent { self.expr(expr) } else { self.between("(", expr, ")") }
    }

    fn between(&mut self, before: &str, expr: &Expr, after: &str) -> Result {
        self.write_str(before)?;
        self.expr(expr)?;
        self.write_str(after)
    }

    fn call(&mut self, name: &str, distinct: bool, arguments: &[Expr]) -> Result {
        if name == "count" && !distinct && matches!(arguments, [Expr::Literal(value, _)] if !value.is_null())
        {
            return self.write_str("count(*)");
        }
        write!(self, "{name}({}", if distinct { "DISTINCT " } else { "" })?;
        for (position, argument) in arguments.iter().enumerate() {
            self.between(if position == 0 { "" } else { ", " }, argument, "")?;
        }
        self.write_str(")")
    }

    fn filter(&mut self, condition: Option<&Expr>) -> Result {
        condition.map_or(Ok(()), |condition| self.between(" FILTER (WHERE ", condition, ")"))
    }

    fn pattern(&mut self, like: &Like, keyword: &str) -> Result {
        self.operand(&like.expr, Binding::Test)?;
        write!(self, " {}{keyword} ", if like.negated { "NOT " } else { "" })?;
        self.operand(&like.pattern, Binding::Test)
    }

    fn case(&mut self, case: &Case) -> Result {
        self.write_str("CASE")?;
        case.expr.iter().try_for_each(|subject| self.between(" ", subject, ""))?;
        for (when, then) in &case.when_then_expr {
            self.between(" WHEN ", when, "")?;
            self.between(" THEN ", then, "")?;
        }
        case.else_expr.iter().try_for_each(|otherwise| self.between(" ELSE ", otherwise, ""))?;
        self.write_str(" END")
    }

    fn cast(&mut self, keyword: &str, operand: &Expr, to: &DataType) -> Result {
        self.write_str(keyword)?;
        self.between("(", operand, " AS ")?;
        write!(self, "{})", type_name(to))
    }

    fn literal(&mut self, value: &ScalarValue) -> Result {
        if value.is_null() {
            return self.write_str("NULL");
        }
        let shown = value.to_array().ok().and_then(|array| array_value_to_string(&array, 0).ok());
        let shown = shown.unwrap_or_else(|| value.to_string());
        match value.data_type() {
            DataType::Date32 | DataType::Date64 => write!(self, "DATE '{shown}'"),
            DataType::Time32(_) | DataType::Time64(_) => write!(self, "TIME '{shown}'"),
            DataType::Timestamp(..) => write!(self, "TIMESTAMP '{}'", shown.replacen('T', " ", 1)),
            DataType::Interval(_) | DataType::Duration(_) => write!(self, "INTERVAL '{shown}'"),
            of if of.is_string() => write!(self, "'{}'", shown.replace('\'', "''")),
            of if of.is_binary() => write!(self, "X'{shown}'"),
            _ => self.write_str(&shown),
        }
    }
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::{cast, lit};

    use super::*;

    #[test]
    fn the_text_reads_back_as_the_same_expression() {
        let mut columns = Columns::default();
        let [a, b] = ["a", "b"].map(|label| columns.add(label, DataType::Int32));
        let (a, b) = (|| a.expr(), || b.expr());
        for (expr, text) in [
            (a() * (lit(1) - b()) - a(), "a * (1 - b) - a"),
            (a() - (b() - a()), "a - (b - a)"),
            (a().gt(b()).or(a().is_null()).and(b().not_eq(lit(2))), "(a > b OR a IS NULL) AND b != 2"),
            (cast(a(), DataType::Int64).in_list(vec![lit(1_i64)], true), "CAST(a AS bigint) NOT IN (1)"),
            (lit("it's"), "'it''s'"),
            (lit(ScalarValue::Decimal128(Some(150), 3, 2)), "1.50"),
            (lit(ScalarValue::Date32(Some(1))), "DATE '1970-01-02'"),
        ] {
            assert_eq!(sql_text(&expr, &columns), text);
        }
    }

    #[test]
    fn a_long_text_is_cut_between_characters() {
        let text = sql_text(&lit("é".repeat(LONGEST)), &Columns::default());
        assert_eq!(text, format!("'{}…", "é".repeat(LONGEST / 2 - 1)));
    }
}

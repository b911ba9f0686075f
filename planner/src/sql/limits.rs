//! How large a statement may be. The limits lie above real use, and below what would exhaust the planner's stack.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use linn_common::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub most: usize,
    what: &'static str,
}

pub(crate) const TEXT: Limit = Limit { most: 4 << 20, what: "bytes of text" };
pub(crate) const BRACKETS: Limit = Limit { most: 128, what: "levels of brackets" };
pub(crate) const RECURSION: Limit = Limit { most: 512, what: "levels of nested expressions and queries" };
pub(crate) const CHAIN: Limit = Limit { most: 100_000, what: "words and symbols in one chain of operators" };
pub(crate) const EXPRESSION_DEPTH: Limit =
    Limit { most: 1_024, what: "levels of operators in an expression" };
pub(crate) const TYPE_DEPTH: Limit = Limit { most: 16, what: "levels in a type" };
pub(crate) const SET_OPERATIONS: Limit = Limit { most: 2_000, what: "UNION, INTERSECT and EXCEPT operators" };
pub(crate) const SET_LEVELS: Limit = Limit { most: 256, what: "INTERSECT and EXCEPT operators in one chain" };
pub(crate) const QUERY_DEPTH: Limit = Limit { most: 128, what: "levels of subqueries and views" };
pub(crate) const JOINED: Limit = Limit { most: 256, what: "tables in one FROM clause" };
pub(crate) const SUBQUERIES: Limit = Limit { most: 256, what: "subqueries in the expressions of one SELECT" };
pub(crate) const WINDOWS: Limit = Limit { most: 256, what: "windows in one SELECT" };
pub(crate) const CTES: Limit = Limit { most: 1_000, what: "WITH queries" };
pub(crate) const COLUMNS: Limit = Limit { most: 10_000, what: "columns in one SELECT" };
pub(crate) const PARAMETERS: Limit = Limit { most: 65_535, what: "parameters" };
pub(crate) const GROUPING_SETS: Limit = Limit { most: 4_096, what: "grouping sets" };
pub(crate) const RELATIONS: Limit =
    Limit { most: 10_000, what: "tables and SELECTs once its views and WITH queries are written out" };
pub(crate) const TERMS: Limit =
    Limit { most: 2_500_000, what: "columns and terms once its views and aliases are written out" };

impl Limit {
    pub fn check(self, count: usize) -> Result<()> {
        if count > self.most { Err(self.passed()) } else { Ok(()) }
    }

    pub fn passed(self) -> Error {
        Error::too_complex(format!(
            "the statement is too complex: it has more than {} {}",
            self.most, self.what
        ))
    }
}

/// Bounds the depth of the syntax tree before it is built.
///
/// The parser counts its own recursion, but builds `a + b + ...` and `a UNION b UNION ...` in a loop, one level
/// for each operator, and even dropping such a tree recurses.
pub(super) fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    /// The text between one pair of brackets.
    #[derive(Default)]
    struct Level {
        /// Tokens since the last comma, and the deepest bracket among them.
        run: usize,
        deepest_inner: usize,
        deepest: usize,
    }
    let mut enclosing = Vec::new();
    let mut level = Level::default();
    let (mut set_operations, mut open_types) = (0, 0_usize);
    let mut previous = Keyword::NoKeyword;
    for token in tokens {
        let keyword = if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword };
        level.run += 1;
        match token.token {
            Token::LParen | Token::LBracket | Token::LBrace => enclosing.push(std::mem::take(&mut level)),
            Token::RParen | Token::RBracket | Token::RBrace => {
                let inner = level.deepest;
                level = enclosing.pop().unwrap_or(level);
                level.deepest_inner = level.deepest_inner.max(inner);
            }
            Token::Comma => (level.run, level.deepest_inner) = (0, 0),
            Token::Lt if matches!(previous, Keyword::ARRAY | Keyword::STRUCT | Keyword::MAP) => {
                open_types += 1
            }
            Token::Gt => open_types = open_types.saturating_sub(1),
            Token::ShiftRight => open_types = open_types.saturating_sub(2),
            _ if matches!(
                keyword,
                Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT | Keyword::MINUS
            ) =>
            {
                set_operations += 1;
            }
            _ => {}
        }
        previous = keyword;
        level.deepest = level.deepest.max(level.run + level.deepest_inner);
        CHAIN.check(level.deepest)?;
        BRACKETS.check(enclosing.len() + open_types)?;
    }
    SET_OPERATIONS.check(set_operations)
}

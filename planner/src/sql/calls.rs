//! CALL, with arguments by position and by name.

use std::sync::Arc;

use datafusion::sql::sqlparser::tokenizer::Token;
use itertools::Itertools;
use linn_common::{Error, Result};

use super::parser::Parser;
use super::{Argument, Call, Constant, Statement};

impl Parser<'_> {
    pub fn call(&mut self) -> Result<Statement> {
        let procedure = self.name()?;
        let mut names = Vec::new();
        let arguments = self.items(Token::LParen, Token::RParen, |parser| {
            let at = parser.index();
            let name = parser.argument_name()?;
            let fault = match &name {
                Some(name) if names.contains(name) => format!("the argument `{name}` is given twice"),
                None if !names.is_empty() => {
                    "an argument without a name cannot follow one with a name".into()
                }
                _ => {
                    names.extend(name.clone());
                    return Ok((name, parser.argument()?));
                }
            };
            Err(parser.at_token(at, Error::invalid(fault)))
        })?;
        let parameter_count = self.parameter_count;
        Ok(Statement::Call(Call { procedure, arguments, parameter_count, values: Arc::default() }))
    }

    fn argument_name(&mut self) -> Result<Option<String>> {
        if self.rest().get(1).is_none_or(|second| second.token != Token::RArrow) {
            return Ok(None);
        }
        let name = self.identifier()?.text.to_lowercase();
        self.advance();
        Ok(Some(name))
    }

    fn argument(&mut self) -> Result<Argument> {
        let at = self.index();
        if self.at_call() && self.words("MAP") {
            let items = self.constants(Token::LParen, Token::RParen)?;
            if !items.len().is_multiple_of(2) {
                return Err(self.at_token(at, Error::invalid("map takes a value after each key")));
            }
            Ok(Argument::Map(items.into_iter().tuples().collect()))
        } else if self.at_call() && self.words("ARRAY") {
            self.constants(Token::LParen, Token::RParen).map(Argument::List)
        } else if self.words("ARRAY") || self.peek() == &Token::LBracket {
            self.constants(Token::LBracket, Token::RBracket).map(Argument::List)
        } else {
            self.constant().map(Argument::One)
        }
    }

    fn constants(&mut self, open: Token, close: Token) -> Result<Vec<Constant>> {
        self.items(open, close, Self::constant)
    }

    /// A list that may be empty.
    fn items<T>(
        &mut self,
        open: Token,
        close: Token,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect_symbol(&open)?;
        let items = if self.peek() == &close { Vec::new() } else { self.separated(&Token::Comma, item)? };
        self.expect_symbol(&close)?;
        Ok(items)
    }
}

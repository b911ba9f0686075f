//! Line editing, with history and colours. A statement is edited, and kept in the history, as a whole.

use std::borrow::Cow;
use std::path::PathBuf;

use console::Style;
use linn_coordinator::{LexemeKind, lexemes, split};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::history::DefaultHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, CompletionType, Config, Context, Helper};

use super::{Command, complete, words};
use crate::connection::Connection;
use crate::failure::Failure;

const HISTORY_FILE: &str = ".linn_history";
const HISTORY_ENTRIES: usize = 5000;

pub struct Editor<'a> {
    inner: rustyline::Editor<Sql<'a>, DefaultHistory>,
    /// The shell also works where this cannot be read or written.
    history: Option<PathBuf>,
}

/// What the editor knows of SQL.
struct Sql<'a>(&'a Connection);

impl<'a> Editor<'a> {
    pub fn new(connection: &'a Connection) -> Result<Self, Failure> {
        let config = Config::builder()
            // The prompt stays on the terminal when the rows go to a pipe.
            .behavior(Behavior::PreferTerm)
            .completion_type(CompletionType::List)
            .completion_show_all_if_ambiguous(true)
            .history_ignore_space(true)
            .max_history_size(HISTORY_ENTRIES);
        let mut inner = rustyline::Editor::with_config(config.map_err(broken)?.build()).map_err(broken)?;
        inner.set_helper(Some(Sql(connection)));
        let history = std::env::home_dir().map(|home| home.join(HISTORY_FILE));
        let _ = history.as_ref().map(|file| inner.load_history(file));
        Ok(Self { inner, history })
    }

    /// Whole statements or a command, and `None` at the end of the input. It blocks the main thread, which is not
    /// one of the runtime's workers.
    pub fn read(&mut self, prompt: &str) -> Result<Option<String>, Failure> {
        let input = match self.inner.readline(prompt) {
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => String::new(),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(broken(error)),
        };
        if Command::of(&input).is_none() && matches!(self.inner.add_history_entry(input.trim_end()), Ok(true))
        {
            let _ = self.history.as_ref().map(|file| self.inner.append_history(file));
        }
        Ok(Some(input))
    }
}

fn broken(error: ReadlineError) -> Failure {
    Failure::failed("cannot use the terminal", error)
}

impl Helper for Sql<'_> {}

impl Hinter for Sql<'_> {
    type Hint = String;
}

impl Validator for Sql<'_> {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let is_whole = split(context.input()).rest.is_none() || Command::of(context.input()).is_some();
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Completer for Sql<'_> {
    type Candidate = String;

    fn complete(
        &self,
        text: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let completing = complete::at(self.0, text, cursor);
        Ok(tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(completing)))
    }
}

impl Highlighter for Sql<'_> {
    fn highlight<'l>(&self, text: &'l str, _: usize) -> Cow<'l, str> {
        let styled = lexemes(text).map(|lexeme| {
            // The editor asks only where colours are wanted.
            let plain = Style::new().force_styling(true);
            let style = match lexeme.kind {
                LexemeKind::Word if words::is_keyword(lexeme.text) => plain.blue().bold(),
                LexemeKind::String => plain.green(),
                LexemeKind::Number => plain.magenta(),
                LexemeKind::Comment => plain.dim(),
                _ => plain,
            };
            style.apply_to(lexeme.text).to_string()
        });
        Cow::Owned(styled.collect())
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        kind != CmdKind::MoveCursor
    }
}
